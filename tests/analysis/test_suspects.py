"""A label is suspect where it is likely to be wrong, and not where it is only rare or large."""

import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeRegressor
from support import blobs, line, summary

from genbound.stats import suspects

ONE = {"supersamples": 1, "splits": 10}
IS_RARE = np.arange(2000) < 80
X_RARE = np.random.default_rng(0).normal(size=(2000, 3)) + 0.9 * IS_RARE[:, None]


def without_scores(X, y, seed):
    return GaussianNB().fit(X, y).predict


def labels_finding(found):
    return next(each for each in found.findings if each.topic == "labels")


def test_suspect_is_mostly_missed_and_under_a_quarter_of_the_classes_probability():
    rows = summary(LogisticRegression(), X_RARE, IS_RARE, n=700, **ONE).rows
    usual = rows.groupby("label")["label_quality"].transform("mean")
    expected = (rows["heldout_loss"] > 0.799) & (rows["label_quality"] < usual / 4)
    assert expected.any()
    assert rows["suspect"].tolist() == expected.tolist()


@pytest.mark.parametrize("learner", [LogisticRegression(), RidgeClassifier(), without_scores])
def test_most_right_labels_of_a_rare_class_are_spared(learner):
    rows = summary(learner, X_RARE, IS_RARE, **ONE).rows[IS_RARE]
    assert (rows["heldout_loss"] > 0.799).mean() > 0.68
    assert rows["suspect"].mean() < 0.4  # cleanlab 2.9 accuses 0.4, with the first learner


@pytest.mark.parametrize("classes", [2, 6, 24])
@pytest.mark.parametrize("learner", [GaussianNB(), RidgeClassifier(), without_scores])
def test_flipped_labels_are_found_whatever_the_learner_gives(learner, classes):
    true = np.arange(40 * 24) % classes
    X = 8 * np.eye(classes)[true] + np.random.default_rng(0).normal(size=(len(true), classes))
    y = np.where(np.arange(len(true)) < 10, (true + 1) % classes, true)
    rows = summary(learner, X, y, supersamples=1, splits=4, task="classification").rows
    assert np.flatnonzero(rows["suspect"]).tolist() == list(range(10))


def test_the_loss_does_not_change_which_labels_are_suspect():
    def cost(labels, predictions):
        return 0.1 * (labels != predictions)

    plain, own = (summary(GaussianNB(), *blobs(300), loss=loss, **ONE) for loss in (None, cost))
    assert plain.rows["suspect"].any()
    assert own.rows["suspect"].equals(plain.rows["suspect"])


def test_the_scale_of_margins_does_not_matter():
    X, y = blobs(300)
    margins = X.sum(axis=1)[:, None] * [-1, 1]
    small, large = (suspects.probability_from_margins(y, margins * k) for k in (1e-6, 1e6))
    assert small.tolist() == large.tolist()
    assert np.corrcoef(small, LogisticRegression().fit(X, y).predict_proba(X)[range(300), y])[
        0, 1
    ] == pytest.approx(1, abs=0.1)


def test_labels_that_cannot_be_judged_get_no_clean_bill():
    finding = labels_finding(summary(without_scores, X_RARE, IS_RARE, **ONE))
    assert finding.level == "unknown"
    assert "The models miss True too often to judge those labels" in finding.statement
    useless = summary(GaussianNB(), *blobs(400, shift=0), **ONE)
    assert labels_finding(useless).level == "unknown"


@pytest.mark.parametrize("learner", [Ridge(), KNeighborsRegressor(), DecisionTreeRegressor()])
def test_labels_a_hundred_times_too_large_come_first(learner):
    generator = np.random.default_rng(1)
    X = generator.normal(size=(1000, 3))
    y = np.exp(0.8 * X[:, 0] + 0.3 * generator.normal(size=1000))
    wrong = [100, 300, 500, 700, 900]
    y[wrong] *= 100
    rows = summary(learner, X, y, **ONE).rows
    assert sorted(rows["label_quality"].nsmallest(5).index) == wrong
    assert rows["label_quality"].nsmallest(50).is_unique
    assert rows["suspect"][wrong].all()
    assert rows["suspect"].sum() < 25


def test_a_wrong_number_inside_the_labels_range_is_suspect():
    X, y = line(400)
    y = 10 * X[:, 0] + (y - 3 * X[:, 0]) / 2
    y[7] += 6
    assert np.flatnonzero(summary(Ridge(), X, y, **ONE).rows["suspect"]).tolist() == [7]


@pytest.mark.parametrize("kind", ["noisy", "perfect", "mostly zero"])
def test_right_numbers_are_spared(kind):
    X, noisy = line(600)
    y = {"noisy": noisy, "perfect": X @ [0.1, 3], "mostly zero": (X[:, 1] > 1.7) * abs(noisy)}[kind]
    rows = summary(LinearRegression(), X, y, n=250, task="regression", **ONE).rows
    assert not rows["suspect"].any()
    assert rows["label_quality"].isna().equals(rows["times_heldout"] == 0)
    assert rows["label_quality"].dropna().between(0.2, 1).all()
