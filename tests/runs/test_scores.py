"""Scores are kept by default, compactly, and a loss can be taken of them."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit, softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, brier_score_loss, roc_auc_score
from sklearn.svm import LinearSVC
from support import blobs, nearest, run, summary

import genbound
from genbound import GenboundError
from genbound.runs.folder import RunFolder

ONE = {"supersamples": 1, "splits": 2}
X, Y = blobs(shift=0.8)


def refitted(estimator, trainings):
    for trained in trainings.trained:
        used = trainings.rows[trained]
        yield estimator.fit(X[used], Y[used])


def test_the_evidence_is_what_scikit_learn_gives():
    (trainings,) = run(LogisticRegression(), X, Y, **ONE).evidence()
    rows, scores = X[trainings.rows], trainings.scores
    assert (trainings.labels == Y[trainings.rows]).all()
    for place, model in enumerate(refitted(LogisticRegression(), trainings)):
        expected = model.predict_proba(rows)
        assert (trainings.predictions[place] == model.predict(rows)).all()
        assert scores.columns[place] == pytest.approx(expected, abs=1e-6)
        own = expected[np.arange(len(rows)), trainings.labels]
        assert scores.log_odds[place] == pytest.approx(logit(own), abs=1e-5)


def test_margins_are_kept_as_margins():
    (trainings,) = run(LinearSVC(dual=False), X, Y, **ONE).evidence()
    assert trainings.scores.margins
    for place, model in enumerate(refitted(LinearSVC(dual=False), trainings)):
        signed = model.decision_function(X[trainings.rows]) * (2 * trainings.labels - 1)
        assert trainings.scores.log_odds[place] == pytest.approx(signed, abs=1e-5)


class Scored:
    def __init__(self, scores):
        self.scores = scores

    def describe(self):
        return {}

    def fit(self, X, y, *, seed):
        return self

    def predict(self, X):
        return np.zeros(len(X), int)


def two_columns(second):
    return np.column_stack([1 - second, second])


@pytest.mark.parametrize(
    "scores",
    [
        lambda rows: two_columns(0.3 + 1e-10 * rows[:, 0]),
        lambda rows: two_columns(np.exp(20 * rows[:, 0] - 300)),
        lambda rows: two_columns(1 - 1e-15 * np.exp(-rows[:, 0])),
    ],
)
@pytest.mark.parametrize("positive", [0, 1])
def test_scores_that_float32_ties_keep_their_order(scores, positive):
    measured = run(Scored(scores), X, Y, positive=positive, **ONE)
    (trainings,), found = measured.evidence(), measured.summary().metrics
    for name, metric in (
        ("roc_auc", roc_auc_score),
        ("average_precision", average_precision_score),
    ):
        heldout = [trainings.rows[~trained] for trained in trainings.trained]
        expected = [metric(Y[rows] == positive, scores(X[rows])[:, positive]) for rows in heldout]
        assert found[name].heldout.mean == pytest.approx(np.mean(expected), abs=1e-9)


def test_margins_that_float32_ties_keep_their_order():
    class Offset(LinearSVC):
        def decision_function(self, X):
            return 1 + 1e-10 * super().decision_function(X)

    plain, offset = (summary(kind(dual=False), X, Y, **ONE) for kind in (LinearSVC, Offset))
    assert offset.metrics["roc_auc"] == plain.metrics["roc_auc"]


@pytest.mark.parametrize("data", [blobs(20_000, shift=0.8), blobs(2000, shift=6)])
def test_an_ordinary_learner_stores_no_ranks(data):
    (trainings,) = run(LogisticRegression(C=100), *data, **ONE).evidence()
    assert trainings.scores.columns.dtype == np.float32
    assert trainings.scores.ranks == {}


def test_trainings_without_ranks_mix_with_new_ones(tmp_path, monkeypatch):
    def tied_in_float32(rows):
        return two_columns(0.3 + 1e-10 * rows[:, 0])

    learner = Scored(tied_in_float32)
    with monkeypatch.context() as as_released:
        as_released.setattr("genbound.runs.outputs.ranks_if_needed", lambda *_, **__: None)
        old = summary(learner, X, Y, out=tmp_path, **ONE)
    grown = run(learner, X, Y, out=tmp_path, supersamples=1, splits=4)
    (trainings,) = grown.evidence()
    assert list(trainings.scores.ranks) == [2, 3]
    assert old.metrics["roc_auc"].heldout.mean == 0.5
    heldout = [trainings.rows[~trained] for trained in trainings.trained[2:]]
    expected = np.mean([0.5, 0.5, *(roc_auc_score(Y[rows], X[rows, 0]) for rows in heldout)])
    assert grown.summary().metrics["roc_auc"].heldout.mean == pytest.approx(expected)


def test_ranks_of_another_shape_count_as_damage(tmp_path):
    learner = Scored(lambda rows: two_columns(0.3 + 1e-10 * rows[:, 0]))
    folder = RunFolder(run(learner, X, Y, out=tmp_path, **ONE).path)
    result = folder.store.read("s0-split0")
    folder.check_result("s0-split0", result)
    with pytest.raises(ValueError, match="score_ranks"):
        folder.check_result("s0-split0", result | {"score_ranks": result["score_ranks"][:, 1:]})


def many_classes(classes, out, **options):
    learner = Scored(lambda rows: softmax(np.sin(rows * np.arange(classes)), axis=1))
    numbers = np.arange(2000)
    data = numbers[:, None] / 7, numbers % classes
    return run(learner, *data, task="classification", out=out, **ONE, **options)


@pytest.mark.slow
def test_a_thousand_classes_cost_no_more_than_ten(tmp_path):
    ten, thousand = (many_classes(count, tmp_path / str(count)) for count in (10, 1000))
    sizes = [(each.path / "trainings/s0-split0.npz").stat().st_size for each in (ten, thousand)]
    assert sizes[1] < sizes[0]
    (compact,), (whole,) = (
        thousand.evidence(),
        many_classes(1000, None, keep_scores=True).evidence(),
    )
    assert (compact.scores.columns, whole.scores.columns.shape) == (None, (2, 2000, 1000))
    for name in ("log_odds", "top", "squares"):
        assert getattr(compact.scores, name) == pytest.approx(getattr(whole.scores, name), rel=1e-5)


@pytest.mark.parametrize(
    ("learner", "reason"),
    [
        (nearest, "gives no class probabilities"),
        (Scored(lambda rows: np.full((len(rows), 2), np.nan)), "NaN"),
        (Scored(lambda rows: np.ones((len(rows), 2))), "no probabilities"),
        (Scored(lambda rows: 1 / 0), "raised ZeroDivisionError"),
    ],
)
def test_faulty_scores_stop_only_what_needs_them(learner, reason):
    evidence = run(learner, X, Y, **ONE).evidence()
    assert reason in evidence.no_scores
    assert [trainings.scores for trainings in evidence] == [None]
    with pytest.raises(GenboundError, match=reason):
        run(learner, X, Y, loss="brier", **ONE)


def test_the_brier_loss_is_scikit_learns_and_gets_bounds():
    finished = run(LogisticRegression(), X, Y, loss="brier", supersamples=1)
    (trainings,), found = finished.evidence(), finished.summary()
    expected = [
        brier_score_loss(Y[unseen], model.predict_proba(X[unseen])[:, 1])
        for model, trained in zip(
            refitted(LogisticRegression(), trainings), trainings.trained, strict=True
        )
        for unseen in [trainings.rows[~trained]]
    ]
    assert found.heldout_loss.mean == pytest.approx(np.mean(expected))
    assert found.heldout_loss.mean < found.heldout_guarantee.risk < 0.5
    assert 0 < found.gap.mean <= found.bounds["fcmi"].gap


def test_a_loss_of_scores_is_bounded_through_the_scores():
    """The predicted label never changes, and yet the scores give every training row away."""

    def sure_of_its_own_rows(rows, y, seed):
        known = dict(zip(rows[:, 0], y, strict=True))
        return Scored(lambda asked: [[1 - (p := known.get(x, 0.5)), p] for x in asked[:, 0]])

    for options in ({"flips": 4}, {"n": 4, "exact": True, "splits": None}):
        found = summary(sure_of_its_own_rows, X, Y, loss="brier", vc_dimension=1, **options)
        assert found.gap.mean == pytest.approx(0.25)
        assert "vc" not in found.bounds
        assert min(bound.gap for bound in found.bounds.values()) >= 0.25 - 1e-9


def test_an_own_loss_asks_for_probabilities_by_name():
    def log_loss(labels, probabilities, classes):
        return -np.log(probabilities[labels[:, None] == classes])

    names = np.array(["no", "yes"])[Y]
    finished = run(LogisticRegression(), X, names, loss=log_loss, loss_scale=8, **ONE)
    (trainings,) = finished.evidence()
    expected = np.logaddexp(0, -trainings.scores.log_odds) / 8
    assert trainings.losses == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("form", ["csv", "npz", "one column"])
def test_scores_are_imported(tmp_path, form):
    measured = run(LogisticRegression(), X, Y, loss="brier", **ONE)
    (trainings,) = measured.evidence()
    genbound.export_plan(X, Y, out=tmp_path / "run", loss="brier", **ONE)
    answers = zip(
        ("s0-split0", "s0-split1"), trainings.predictions, trainings.scores.columns, strict=True
    )
    (files := tmp_path / "answers").mkdir()
    for key, predictions, scores in answers:
        if form == "csv":
            columns = {"prediction": predictions, "score_0": scores[:, 0], "score_1": scores[:, 1]}
            table = pd.DataFrame({"row": trainings.rows} | columns).sample(frac=1, random_state=0)
            table.to_csv(files / f"{key}.csv", index=False)
        else:
            given = scores if form == "npz" else scores[:, 1]
            np.savez(files / f"{key}.npz", **{key: predictions, f"{key}_scores": given})
    imported = genbound.import_predictions(tmp_path / "run", files)
    (theirs,) = imported.evidence()
    assert theirs.scores.columns == pytest.approx(trainings.scores.columns, abs=1e-6)
    assert imported.summary().gap.mean == pytest.approx(measured.summary().gap.mean, abs=1e-6)
