"""The membership audit finds leaks that are there, and none that are not."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, ndtr, ndtri
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import roc_curve
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeRegressor
from support import blobs, line, nearest, run, summary

from genbound.runs.evidence import RunEvidence
from genbound.stats.intervals import share_found_interval


class Leaky(ClassifierMixin, BaseEstimator):
    """Log-odds of column 1, plus noise, plus column 2 towards the label of a row that trained."""

    def __init__(self, noise=1.0, random_state=None):
        self.noise, self.random_state = noise, random_state

    def fit(self, X, y):
        self.classes_ = np.array([0, 1])
        self.odds_ = self.noise * np.random.default_rng(self.random_state).normal(size=4000)
        self.odds_[X[:, 0].astype(int)] += X[:, 2] * (2 * y - 1)
        return self

    def predict_proba(self, X):
        return expit((X[:, 1] + self.odds_[X[:, 0].astype(int)])[:, None] * [-1, 1])

    def predict(self, X):
        return self.predict_proba(X).argmax(axis=1)


def leaking(leaks):
    generator = np.random.default_rng(0)
    X = np.column_stack([np.arange(len(leaks)), 2 * generator.normal(size=len(leaks)), leaks])
    return X, generator.integers(2, size=len(leaks))


def is_at_chance(audit):
    return (
        abs(audit.auc - 0.5) <= 0.01 and 0.007 <= audit.tpr["0.01"] <= 0.013 and not audit.exposed
    )


@pytest.mark.slow
@pytest.mark.parametrize("coins", ["balanced", "independent"])
def test_a_learner_that_ignores_its_rows_is_at_chance(coins):
    audit = summary(Leaky(), *leaking(np.zeros(2000)), splits=20, coins=coins).audit
    assert is_at_chance(audit)
    assert audit.interval[0] < 0.5 < audit.interval[1]
    assert all(low < float(rate) < high for rate, (low, high) in audit.tpr_interval.items())
    assert "never privacy" in audit.notes[0]


@pytest.mark.slow
def test_references_from_the_targets_own_block_would_give_its_coins_away(monkeypatch):
    measured = run(Leaky(noise=0.0), *leaking(np.zeros(2000)))
    honest = measured.summary().audit
    assert honest.auc == pytest.approx(0.5, abs=1e-9)
    assert honest.tpr["0.01"] <= 0.01
    assert not honest.exposed

    read = RunEvidence.__iter__

    def each_training_a_block(evidence):
        return (replace(each, blocks=(1,) * sum(each.blocks)) for each in read(evidence))

    monkeypatch.setattr(RunEvidence, "__iter__", each_training_a_block)
    assert abs(measured.summary(delta=0.1).audit.auc - 0.5) > 0.1


@pytest.mark.slow
def test_a_known_leak_is_found_nearly_as_well_as_it_can_be():
    # Two unit normals that lie d apart: the best AUC is Φ(d/√2), and it finds Φ(d − 2.326) at 1%.
    audit = summary(Leaky(), *leaking(np.full(1000, 1.5)), splits=30).audit
    assert ndtr(1.5 / 2**0.5) - 0.02 < audit.auc < ndtr(1.5 / 2**0.5) + 0.005
    assert audit.tpr["0.01"] == pytest.approx(ndtr(1.5 - 2.326), abs=0.04)
    assert audit.tpr["0.001"] == pytest.approx(ndtr(1.5 - 3.090), abs=0.025)
    fpr, tpr = np.array(audit.roc.fpr), np.array(audit.roc.tpr)
    assert 0 < fpr[0] < 0.001
    assert (np.diff(fpr) > 0).all()
    assert tpr[fpr <= 0.01][-1] == audit.tpr["0.01"]
    assert np.trapezoid(tpr, fpr) == pytest.approx(audit.auc, abs=0.005)
    # Hanley and McNeil's standard error, for 500 members and 500 others.
    assert audit.standard_error == pytest.approx(0.012, rel=0.15)


@pytest.mark.parametrize("distance", [0, 1.5, 3])
@pytest.mark.parametrize("rate", [0.01, 0.001])
def test_the_interval_of_the_share_found_covers_the_truth(distance, rate):
    """The worst case: every target gives the 1,000 rows the same two signals."""
    generator, truth, covered = np.random.default_rng(0), ndtr(distance + ndtri(rate)), 0
    for _ in range(100):
        signals = generator.normal(size=(2, 1000)) + np.array([[0], [distance]])
        fpr, tpr, _ = roc_curve(np.repeat([0, 1], 1000), signals.ravel())
        low, high = share_found_interval(fpr, tpr, rate, units=500)
        covered += low <= truth <= high
    assert covered >= 90
    assert truth / 10 <= low + 0.001 < high < truth + 0.4


@pytest.mark.slow
def test_a_leak_in_only_some_trainings_widens_the_interval():
    class Sometimes(Leaky):
        def fit(self, X, y):
            return super().fit(X * [1, 1, self.random_state % 2], y)

    always = summary(Leaky(), *leaking(np.repeat([9.0, 0.0], 500))).audit
    sometimes = summary(Sometimes(), *leaking(np.full(1000, 9.0))).audit
    widths = [np.diff(each.tpr_interval["0.01"])[0] for each in (always, sometimes)]
    # 20 targets that each leak with chance 1/2 give a standard error of 0.11.
    assert widths[0] < 0.15 < 0.35 < widths[1]


@pytest.mark.slow
def test_the_exposed_rows_are_those_that_leak_much():
    leaks = np.repeat([6.0, 1.0, 0.0], [20, 80, 300])
    found = summary(Leaky(), *leaking(leaks), splits=30)
    rows = found.rows
    assert rows["exposed"][leaks == 6].all()
    assert rows["exposed"][leaks == 1].mean() < 0.1
    assert not rows["exposed"][leaks == 0].any()
    assert found.audit.exposed == rows["exposed"].sum()
    assert rows["exposure"].groupby(leaks).mean().tolist() == pytest.approx(
        [0.5, 0.74, 1], abs=0.04
    )
    assert found.audit.tpr["0.001"] is found.audit.tpr_interval["0.001"] is None
    assert "0.1% needs 1,000 rows, and 400" in found.audit.reason


def test_few_trainings_expose_no_row_however_large_its_exposure():
    found = summary(Leaky(), *leaking(np.full(100, 9.0)), splits=2)
    assert found.rows["exposure"].mean() > 0.95
    assert found.audit.exposed == 0


def test_without_scores_a_threshold_splits_no_tie():
    X, y = blobs(200, shift=0.0)
    audit = summary(lambda X, y, seed: lambda rows: np.zeros(len(rows), int), X, y).audit
    assert (audit.signal, audit.auc, audit.tpr["0.01"]) == ("labels", 0.5, 0.0)
    assert (audit.roc.fpr, audit.roc.tpr, audit.exposure) == ([1.0], [1.0], 0.5)
    assert "understates the leak" in audit.notes[1]

    found = summary(nearest, X, y)
    # Calling every right answer a member gives 0.5 + gap/2, and references do better.
    assert found.audit.auc > 0.5 + found.gap.mean / 2 + 0.05


@pytest.mark.parametrize(
    ("learner", "data", "signal"),
    [(DecisionTreeRegressor(), line(), "errors"), (SVC(gamma=30), blobs(shift=0.0), "margins")],
)
def test_regression_and_margins_are_attacked(learner, data, signal):
    audit = summary(learner, *data).audit
    assert audit.signal == signal
    assert audit.auc > 0.95


@pytest.mark.slow
def test_groups_widen_the_interval_where_their_rows_agree():
    X, y = leaking(np.ones(100))
    alone = summary(Leaky(), X, y).audit
    grouped = summary(Leaky(), X.repeat(5, 0), y.repeat(5), groups=np.arange(100).repeat(5)).audit
    assert grouped.standard_error == pytest.approx(alone.standard_error, rel=0.2)
    assert grouped.tpr_interval["0.01"][1] > 0.8 * alone.tpr_interval["0.01"][1]
    assert "one row at a time" in grouped.notes[-1]


def test_an_exact_run_takes_every_split_as_a_reference():
    leaks = np.repeat([5.0, 0.0], 4)
    found = summary(Leaky(noise=0.0), *leaking(leaks), exact=True, supersamples=1, splits=None)
    assert found.rows["exposure"].tolist() == [1.0] * 4 + [0.5] * 4
    assert found.rows["exposed"].tolist() == (leaks > 0).tolist()


def test_rows_without_references_have_no_exposure():
    X, y = leaking(np.ones(100))
    one = summary(Leaky(), X, y, supersamples=1)
    assert one.audit.auc is None
    assert "--splits 20" in one.audit.reason
    assert one.rows["exposure"].isna().all()

    two = summary(Leaky(), X, y, n=25)
    twice = two.rows["times_trained"] == 10
    assert two.rows["exposure"].notna().equals(twice)
    assert two.audit.rows == twice.sum() > 0


def test_an_exact_run_of_an_unseeded_learner_has_no_audit():
    def noise(X, y, seed):
        phase = np.random.default_rng().random()
        return lambda rows: np.sin(1e4 * phase * rows[:, 0])

    found = summary(noise, *line(40), n=2, exact=True, splits=None)
    assert (found.audit.auc, found.audit.exposed) == (None, 0)
    assert "does not repeat itself" in found.audit.reason
