"""Intervals and verdicts: against plain loops, SciPy, and simulated tables."""

import numpy as np
import pytest
from scipy import stats
from sklearn.dummy import DummyClassifier
from sklearn.tree import DecisionTreeClassifier
from support import blobs, nearest, run, summary

import genbound
from genbound.stats.intervals import holm, interval
from genbound.stats.sides import LossDifferenceTally, LossTally


@pytest.mark.parametrize("errors", [0, 1, 17, 50])
def test_the_interval_of_a_share_is_wilsons(errors):
    share = errors / 50
    expected = stats.binomtest(errors, 50).proportion_ci(method="wilson")
    assert interval(share, np.sqrt(share * (1 - share) / 50), 50) == pytest.approx(list(expected))


def test_holm():
    assert holm([0.01, 0.04, 0.03, 0.005, 0.9]) == pytest.approx([0.04, 0.09, 0.09, 0.025, 0.9])
    assert holm([0.6, 0.7]).tolist() == [1, 1]


def plain_interval(finished, groups, chosen):
    """Of the held-out loss over the chosen rows, with the delta method for a ratio of sums."""
    means, variances, counts = [], [], []
    for trainings in finished.evidence():
        for losses, trained in zip(trainings.losses, trainings.trained, strict=True):
            kept = ~trained & chosen[trainings.rows]
            units = np.unique(groups[trainings.rows][kept], return_inverse=True)[1]
            means.append(losses[kept].mean())
            shares = np.bincount(units, losses[kept] - means[-1]) / kept.sum()
            variances.append(shares.var(ddof=1) * len(shares))
            counts.append(len(shares))
    return np.sqrt(np.mean(variances) + np.var(means, ddof=1) / len(means)), np.mean(counts)


@pytest.mark.parametrize("grouped", [False, True])
def test_each_interval_has_the_standard_error_of_one_training(grouped):
    X, y = blobs(200, shift=0.7)
    groups = np.random.default_rng(1).integers(60, size=200) if grouped else np.arange(200)
    finished = run(DecisionTreeClassifier(max_depth=3), X, y, groups=groups if grouped else None)
    record = finished.summary().to_dict()
    overall = record["by_row"] or record
    for figures, chosen in ((overall, y >= 0), (record["classes"][1], y == 1)):
        heldout = figures["heldout_loss"]
        expected = interval(heldout["mean"], *plain_interval(finished, groups, chosen))
        assert heldout["interval"] == pytest.approx(expected)
    for figures in (record, overall, *record["classes"]):
        for name in ("train_loss", "heldout_loss", "gap"):
            low, high = figures[name]["interval"]
            assert low < figures[name]["mean"] < high


def test_no_errors_do_not_give_a_width_of_zero():
    result = summary(nearest, *blobs(100, shift=20))
    top = stats.binomtest(0, 50).proportion_ci(method="wilson").high
    assert result.heldout_loss.interval == result.train_loss.interval == pytest.approx([0, top])
    assert result.gap.interval == pytest.approx([-top, top])


def balanced(generator, splits, n):
    coins = generator.permuted(np.tile(np.arange(splits)[:, None] % 2 == 0, n), axis=0)
    return np.stack([coins, ~coins], axis=2).reshape(splits, -1)


@pytest.mark.parametrize("risk", [0.01, 0.3])
def test_intervals_cover_the_risk_and_the_gap(risk):
    generator, missed = np.random.default_rng(0), np.zeros(2)
    for _ in range(200):
        sides, trained = LossTally(), balanced(generator, 2, 100)
        sides.add(1.0 * (generator.random(200) < np.where(trained, risk / 2, risk)), trained)
        found = sides.losses()
        for place, (figure, truth) in enumerate(
            [(found.heldout_loss, risk), (found.gap, risk / 2)]
        ):
            missed[place] += not figure.interval[0] <= truth <= figure.interval[1]
    assert missed.max() <= 0.05 * 200


def called_different(risks, rows, tables, seed_noise=0.0):
    """Each learner errs on rows of its own, the same in every training; seeds move its risk."""
    generator, count = np.random.default_rng(0), 0
    trained = balanced(generator, 10, rows // 2)
    for _ in range(tables):
        levels = np.reshape(risks, (2, 1, 1)) + generator.normal(0, seed_noise, (2, 10, 1))
        tally = LossDifferenceTally()
        tally.add(*(1.0 * (generator.random((2, 1, rows)) < levels)), trained)
        count += tally.p_value() <= 0.05
    return count / tables


@pytest.mark.parametrize(
    ("risk", "rows", "seed_noise"), [(0.2, 400, 0), (0.01, 200, 0), (0.3, 1000, 0.08)]
)
def test_equal_learners_are_rarely_called_different(risk, rows, seed_noise):
    assert called_different([risk, risk], rows, 400, seed_noise) <= 0.05


def test_a_true_difference_is_found():
    assert called_different([0.175, 0.225], 4000, 100) >= 0.8


@pytest.mark.slow
def test_verdicts():
    X, y = blobs(300)
    by_column = [lambda X, y, seed, c=c: lambda rows: rows[:, c] > 0.75 for c in (0, 1)]
    learners = [by_column[0], DummyClassifier(), by_column[1]]
    runs = [run(learner, X, y, pretrained_elsewhere=True) for learner in learners]
    paired = genbound.compare(*runs).to_dict()["paired"]
    assert [pair["verdict"] for pair in paired] == ["higher", "cannot_tell", "lower"]

    differences = 1.0 * ((X[:, 1] > 0.75) != y) - ((X[:, 0] > 0.75) != y)
    half = 1.96 * differences.std() / np.sqrt(150)
    assert paired[1]["interval"] == paired[1]["heldout_loss"]["interval"]
    expected = [differences.mean() - half, differences.mean() + half]
    assert paired[1]["interval"] == pytest.approx(expected, abs=half / 10)
    assert paired[1]["gap"]["interval"] == pytest.approx([-half * 2**0.5, half * 2**0.5], rel=0.1)


@pytest.mark.slow
def test_the_difference_in_leakage():
    X, y = blobs(300, shift=0.3)
    stump, tree = (DecisionTreeClassifier(max_depth=depth) for depth in (1, None))
    runs = [run(learner, X, y) for learner in (stump, tree, nearest)]
    leaky, unlike, _ = (pair.leakage for pair in genbound.compare(*runs).paired)
    assert leaky.mean == pytest.approx(runs[1].summary().audit.auc - runs[0].summary().audit.auc)
    assert 0 < leaky.interval[0] < leaky.mean < leaky.interval[1]
    assert (unlike.mean, unlike.interval) == (None, None)
    assert "probabilities and the other labels" in unlike.reason
