"""Skewed and infinite losses, in intervals and in comparisons."""

import numpy as np
import pytest
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import KernelDensity

import genbound
from genbound.stats.intervals import Spread
from genbound.stats.tails import tail_step, widened_towards_tail

SMALL = {"supersamples": 1, "splits": 2, "jobs": 1, "progress": False}


class Squares:
    def losses(self, X):
        return X[:, 0] ** 2


def test_the_interval_of_a_skewed_mean_covers_it_more_often():
    """Squared lognormal values have the mean e². A run has twice the rows that its error counts."""
    covered = []
    for values in np.random.default_rng(0).lognormal(size=(500, 200)) ** 2:
        plain = Spread.of([values.mean()], values[:100].std() / 10)
        widened = widened_towards_tail(plain, tail_step(values[:100]))
        covered.append([each.interval[0] < np.e**2 < each.interval[1] for each in (plain, widened)])
    before, after = np.mean(covered, axis=0)
    assert after > before + 0.05


def test_a_run_reaches_further_towards_the_long_tail():
    X = np.random.default_rng(0).lognormal(size=(200, 1))
    summary = genbound.measure(
        lambda X, y, seed: Squares(), X, task="unsupervised", **SMALL
    ).summary()
    below, above = summary.heldout_loss.margins()
    assert summary.heldout_loss.mean == pytest.approx(np.mean(X**2))
    assert above > 1.1 * below


def test_an_infinite_loss_is_named_in_place_of_a_verdict():
    X = np.random.default_rng(0).normal(size=(200, 2))
    learners = KernelDensity(bandwidth=0.3, kernel="tophat"), GaussianMixture(1)
    text = " ".join(
        str(genbound.compare(*(genbound.measure(each, X, **SMALL) for each in learners))).split()
    )
    assert "Some losses are infinite in KernelDensity, so there is no mean to compare." in text
    assert "cannot tell" not in text
