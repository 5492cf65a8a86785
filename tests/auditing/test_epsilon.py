"""The lower bound on ε and the references' subsets, on arrays."""

import mpmath
import numpy as np
import pytest
from scipy.special import expit

from genbound.splits.references import reference_splits
from genbound.stats.epsilon import chance_if_private, epsilon_lower_bound, pair_at_random


def test_the_chance_is_the_theorems():
    guesses, right, pairs, p = 40, 35, 5000, 1 / (1 + mpmath.exp(-0.7))
    law = [
        mpmath.binomial(guesses, k) * p**k * (1 - p) ** (guesses - k) for k in range(guesses + 1)
    ]
    worst = max(sum(law[right - i : right]) / i for i in range(1, right + 1))
    expected = sum(law[right:]) + 2 * pairs * 1e-5 * worst
    assert chance_if_private(0.7, guesses, right, pairs) == pytest.approx(float(expected))


def randomized_response(epsilon, runs, pairs=1000):
    """Return the bounds of a learner that tells each coin truly with odds of e^ε."""
    generator = np.random.default_rng(0)
    told = np.where(generator.random((runs, pairs)) < expit(epsilon), 1.0, -1.0)
    return np.array([epsilon_lower_bound([leads, leads], generator) for leads in told])


@pytest.mark.slow
def test_randomized_response_gets_nearly_its_epsilon_and_seldom_more():
    bounds = randomized_response(1, runs=200)
    assert np.mean(bounds > 1) <= 0.05
    assert np.median(bounds) >= 0.75


def test_a_learner_that_tells_nothing_gets_zero():
    assert np.mean(randomized_response(0, runs=200) == 0) >= 0.95


def test_ties_are_guessed_at_random():
    assert epsilon_lower_bound([np.zeros(1000)], np.random.default_rng(0)) == 0


def test_a_pair_has_a_member_and_another_row_of_its_class():
    generator = np.random.default_rng(0)
    members, classes = np.arange(100) < 80, np.arange(100) % 3 * (np.arange(100) > 75)
    inside, outside = pair_at_random(members, classes, generator)
    assert members[inside].all()
    assert not members[outside].any()
    assert (classes[inside] == classes[outside]).all()
    table = np.bincount(2 * classes + members).reshape(3, 2)
    assert len(set(inside)) == len(set(outside)) == table.min(axis=1).sum()


@pytest.mark.parametrize(("share", "used"), [(0.8, 0.8), (0.37, 0.37), (1, 0.9), (0.01, 0.1)])
def test_references_have_the_models_size_and_use_every_row_about_equally(share, used):
    rows = np.arange(1003)
    splits = reference_splits(rows, rows, share=share, count=30, seed=0)
    trained = np.array([split.trained for split in splits])
    assert np.abs(trained.sum(axis=1) - used * 1003).max() <= 3
    times = trained.reshape(3, 10, -1).sum(axis=1)
    assert np.floor(10 * used) == times.min() <= times.max() == np.ceil(10 * used)
    fewer = reference_splits(rows, rows, share=share, count=20, seed=0)
    assert np.array_equal([split.trained for split in fewer], trained[:20])


def test_references_draw_whole_groups():
    groups = np.arange(500) % 70
    for split in reference_splits(np.arange(500), groups, share=0.7, count=20, seed=0):
        inside = set(groups[split.rows[split.trained]])
        assert len(inside) == 49
        assert not inside & set(groups[split.rows[~split.trained]])
