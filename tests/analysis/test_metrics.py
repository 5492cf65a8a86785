"""Metrics against scikit-learn's, on models that are fitted again here."""

from functools import partial
from pathlib import Path

import numpy as np
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from support import blobs, line, nearest, run, summary

import genbound

FEW = {"supersamples": 2, "splits": 4}
SCORED = ("roc_auc", "average_precision", "log_loss", "brier")


def classes(count, rows=240):
    y = np.arange(rows) % count
    return np.random.default_rng(0).normal(size=(rows, 3)) + np.sin(y[:, None] * [1, 2, 3]), y


def sides(measured, learner, X, y):
    """For each training, on each side: the model, its rows and their labels."""
    for trainings in measured.evidence():
        for trained in trainings.trained:
            train, heldout = trainings.rows[trained], trainings.rows[~trained]
            model = learner.fit(X[train], y[train])
            yield [(model, X[rows], y[rows]) for rows in (train, heldout)]


def scikit_learn(name, model, X, y):
    if name not in SCORED:
        return {
            "recall": metrics.recall_score,
            "precision": metrics.precision_score,
            "false_positive_rate": lambda y, said: 1 - metrics.recall_score(y, said, pos_label=0),
            "selection_rate": lambda y, said: said.mean(),
            "mae": metrics.mean_absolute_error,
            "rmse": metrics.root_mean_squared_error,
            "r2": metrics.r2_score,
            "balanced_accuracy": metrics.balanced_accuracy_score,
        }[name](y, model.predict(X))
    scores = getattr(model, "predict_proba", None) or model.decision_function
    scores, hot = scores(X), y[:, None] == model.classes_
    if len(model.classes_) == 2:
        scores, hot = scores.reshape(len(y), -1)[:, -1], hot[:, 1]
    return {
        "roc_auc": partial(metrics.roc_auc_score, hot, scores),
        "average_precision": partial(metrics.average_precision_score, hot, scores),
        "log_loss": partial(metrics.log_loss, y, scores),
        "brier": partial(metrics.brier_score_loss, y, scores),
    }[name]()


@pytest.mark.parametrize(
    ("learner", "data", "lacking"),
    [
        (LogisticRegression(), blobs(shift=0.7), []),
        (KNeighborsClassifier(3), blobs(shift=0.7), []),  # ties, and probabilities of 0
        (KNeighborsClassifier(3), classes(4), []),
        (RidgeClassifier(), blobs(shift=0.7), ["log_loss", "brier"]),
        (RidgeClassifier(), classes(3), ["log_loss", "brier"]),
        (Ridge(), line(), []),
        (Ridge(), (line()[0], line()[1] + 1e12), []),
    ],
)
def test_metrics_equal_scikit_learns(learner, data, lacking):
    measured = run(learner, *data, **FEW)
    found = measured.summary().metrics
    assert [name for name, metric in found.items() if metric.reason] == lacking
    assert all("margins" in found[name].reason for name in lacking)
    names = [name for name in found if name not in lacking]
    expected = np.mean(
        [
            [[scikit_learn(name, *side) for side in both] for name in names]
            for both in sides(measured, learner, *data)
        ],
        axis=0,
    )
    for name, (train, heldout) in zip(names, expected, strict=True):
        figures = (found[name].train, found[name].heldout, found[name].gap)
        assert [each.mean for each in figures] == pytest.approx(
            [train, heldout, heldout - train], abs=1e-6
        )
        assert all(each.interval[0] <= each.mean <= each.interval[1] for each in figures)


@pytest.mark.parametrize("eights", [True, False])
def test_probabilities_near_one_tie_as_the_learners_own_do(eights):
    X, y = load_digits(return_X_y=True)
    learner, y = GaussianNB(), (y == 8) * 1 if eights else y
    measured = run(learner, X, y, supersamples=1, splits=2)
    for name in ("roc_auc", "average_precision"):
        expected = [scikit_learn(name, *heldout) for _, heldout in sides(measured, learner, X, y)]
        found = measured.summary().metrics[name].heldout.mean
        assert found == pytest.approx(np.mean(expected), abs=1e-6)


@pytest.mark.parametrize("count", [2, 4])
def test_the_calibration_curve_equals_scikit_learns(count):
    learner, (X, y) = KNeighborsClassifier(10), classes(count)
    measured = run(learner, X, y, **FEW)
    calibration = measured.summary().calibration
    predicted, happened = [], []
    for _, (model, rows, labels) in sides(measured, learner, X, y):
        scores = model.predict_proba(rows)
        predicted += list(scores[:, 1] if count == 2 else scores.max(axis=1))
        happened += list(labels == (1 if count == 2 else scores.argmax(axis=1)))
    observed, means = calibration_curve(happened, predicted, n_bins=10)
    assert [each.observed for each in calibration.heldout] == pytest.approx(observed)
    assert [each.predicted for each in calibration.heldout] == pytest.approx(means, abs=1e-6)
    assert sum(each.share for each in calibration.train) == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("learner", "data"), [(GaussianNB(), classes(3, 600)), (Ridge(), line(600))]
)
def test_an_interval_is_as_wide_as_a_bootstrap_of_one_training_says(learner, data):
    measured = run(learner, *data, **FEW)
    _, (model, X, y) = next(sides(measured, learner, *data))
    draws = np.random.default_rng(0).integers(len(y), size=(60, len(y)))
    for name, metric in measured.summary().metrics.items():
        error = np.std([scikit_learn(name, model, X[rows], y[rows]) for rows in draws])
        assert np.diff(metric.heldout.interval)[0] == pytest.approx(2 * 1.96 * error, rel=0.3), name


def test_no_errors_give_no_interval_of_width_zero():
    found = summary(GaussianNB(), *blobs(shift=30), **FEW).metrics["roc_auc"]
    assert found.heldout.mean == 1
    assert 0.8 < found.heldout.interval[0] < 0.95
    assert found.gap.interval[0] < 0 < found.gap.interval[1]


def test_many_classes_need_every_column_only_for_the_rankings():
    learner, data = KNeighborsClassifier(3), classes(24)
    short, whole = (summary(learner, *data, **FEW, keep_scores=keep) for keep in (False, True))
    assert "--keep-scores" in short.metrics["roc_auc"].reason
    assert whole.metrics["roc_auc"].heldout.mean > 0.5
    for name in ("log_loss", "brier"):
        assert short.metrics[name].heldout.mean == pytest.approx(whole.metrics[name].heldout.mean)
    assert [b.observed for b in short.calibration.heldout] == [
        b.observed for b in whole.calibration.heldout
    ]


class Diverged(GaussianNB):
    def predict_proba(self, X):
        return np.full((len(X), 2), np.nan)


@pytest.mark.parametrize(("learner", "words"), [(Diverged(), "NaN"), (nearest, "predict_proba")])
def test_without_usable_scores_a_reason_stands_for_each_figure(learner, words):
    found = summary(learner, *blobs(), **FEW)
    for record in (*(found.metrics[name] for name in SCORED), found.calibration):
        assert words in record.reason
        assert not record.heldout
    assert words in found.audit.notes[1]
    assert found.metrics["balanced_accuracy"].heldout.mean > 0.7


def test_a_folder_of_the_first_release_says_what_it_lacks():
    found = genbound.load(Path(__file__).parents[1] / "fixtures" / "run-1-no-scores").summary()
    assert "No scores were stored" in found.metrics["roc_auc"].reason
    assert found.metrics["balanced_accuracy"].reason is None


def test_an_auc_needs_both_classes_on_both_sides():
    X, y = blobs()
    found = summary(KNeighborsClassifier(), X, np.arange(len(y)) == 0, **FEW).metrics
    assert "one class" in found["roc_auc"].reason
    assert found["brier"].reason is None
