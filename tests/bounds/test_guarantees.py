"""Each guarantee's exact chance of failing, summed over a binomial law."""

import itertools

import mpmath as mp
import numpy as np
import pytest
from scipy.special import rel_entr, softmax
from scipy.stats import binom

from genbound import bounds

DELTA = 0.05
RISKS = np.linspace(0.005, 0.995, 199)[:, None]


@pytest.mark.parametrize("n", [1, 2, 7, 50, 400])
def test_guarantees_on_the_risk_cover_it(n):
    errors = np.arange(n + 1)
    for guarantee in (
        bounds.clopper_pearson(errors, n=n, delta=DELTA),
        bounds.heldout_guarantee(errors / n, n=n, delta=DELTA),
        bounds.mean_risk_guarantee(errors / n, n=n, delta=DELTA),
        bounds.pac_bayes_kl_bound(errors / n, 0, n=n, delta=DELTA),
    ):
        assert (binom.pmf(errors, n, RISKS) * (guarantee < RISKS)).sum(axis=1).max() <= DELTA


def mean_guarantees(errors, n, delta=DELTA):
    """Both forms, for errors of shape (cases, models)."""
    distinct, place = np.unique(np.sort(errors), axis=0, return_inverse=True)
    exact = bounds.mean_clopper_pearson(distinct, n=n, delta=delta)[place.ravel()]
    general = bounds.mean_risk_guarantee(errors.mean(axis=1) / n, n=n, delta=delta)
    assert (exact <= general).all()
    return exact, general


def test_identical_models_are_covered_and_counting_every_training_is_not():
    n, models = 40, 30
    errors = np.arange(n + 1)

    def worst_failure(guarantee):
        return (binom.pmf(errors, n, RISKS) * (guarantee < RISKS)).sum(axis=1).max()

    for guarantee in mean_guarantees(np.tile(errors[:, None], models), n):
        assert worst_failure(guarantee) <= DELTA
    pooled = bounds.mean_risk_guarantee(errors / n, n=n * models, delta=DELTA)
    assert worst_failure(pooled) > 5 * DELTA


@pytest.mark.parametrize("shared", [False, True], ids=["independent", "same rows"])
def test_models_of_equal_or_very_unequal_risk_are_covered(shared):
    """Two models' exact chance of failing. On shared rows, the worse has all the other's errors."""
    n, delta = 9, 0.2
    errors = np.array(list(itertools.combinations_with_replacement(range(n + 1), 2)))
    few, many = errors.T
    worst = 0
    for guarantee in mean_guarantees(errors, n, delta):
        for low, high in itertools.combinations_with_replacement(np.linspace(0.01, 0.99, 25), 2):
            if shared:
                chance = binom.pmf(many, n, high) * binom.pmf(few, many, low / high)
            else:
                either = binom.pmf(errors, n, [low, high]), binom.pmf(errors, n, [high, low])
                chance = (either[0].prod(axis=1) + either[1].prod(axis=1)) / (1 + (few == many))
            assert chance.sum() == pytest.approx(1)
            worst = max(worst, chance @ (guarantee < (low + high) / 2))
    assert delta / 20 < worst <= delta


def test_many_models_of_very_unequal_risk_are_covered():
    n, risks = 60, np.r_[[0.001] * 8, [0.5] * 3, 0.97]
    hardness = np.random.default_rng(0).random((60, 1, n))
    errors = (hardness < risks[:, None]).sum(axis=2)
    for guarantee in mean_guarantees(errors, n, delta=0.3):
        assert np.mean(guarantee < risks.mean()) <= 0.3


@pytest.mark.parametrize("delta", [0.3, 0.05, 1e-4])
@pytest.mark.parametrize(
    ("errors", "n"),
    [([0, 3], 10), ([1, 18], 20), ([5, 5], 5), ([2, 7], 7), ([0, 0, 9], 30), ([3, 10, 24], 25)],
)
def test_the_zero_one_form_is_the_largest_mean_risk_that_the_errors_allow(errors, n, delta):
    """Try every grid point for all risks but one, and give that one the rest of the budget."""
    grid, fine = np.linspace(0, 1, 2001 if len(errors) == 2 else 401), np.linspace(0, 1, 20_001)
    risks = np.meshgrid(*[grid] * (len(errors) - 1), sparse=True)
    spent = sum(-binom.logcdf(k, n, risk) for k, risk in zip(errors[1:], risks, strict=True))
    left = len(errors) * (1 - np.log(delta)) - spent
    last = fine[np.searchsorted(-binom.logcdf(errors[0], n, fine), left, side="right") - 1]
    brute = ((sum(risks) + last) / len(errors))[left >= 0].max()
    assert brute <= bounds.mean_clopper_pearson(errors, n=n, delta=delta) <= brute + 5e-4


@pytest.mark.parametrize(("errors", "n"), [(0, 1), (0, 10**7), (3, 50), (49, 50), (40, 10**5)])
@pytest.mark.parametrize("delta", [0.5, 0.05, 1e-12])
def test_clopper_pearson_rounds_upward_and_only_just(errors, n, delta):
    def chance(risk):
        r = mp.mpf(risk)
        return sum(mp.binomial(n, k) * r**k * (1 - r) ** (n - k) for k in range(errors + 1))

    upper = bounds.clopper_pearson(errors, n=n, delta=delta)
    with mp.workdps(50):
        assert chance(upper) <= delta <= chance(upper * (1 - 1e-8))


@pytest.mark.parametrize("heat", [0, 0.02, 0.1, 1])
@pytest.mark.parametrize(
    "bound", [bounds.pac_bayes_slow_bound, bounds.pac_bayes_fast_bound, bounds.pac_bayes_psi_bound]
)
def test_pac_bayes_bounds_fail_with_at_most_their_delta(bound, heat):
    """Two hypotheses, each wrong on one side of every pair; the posterior favours the better."""
    n = 200
    ones = np.arange(n + 1)
    chance = binom.pmf(ones, n, 0.5)
    p = np.stack([ones, n - ones], axis=1) / n
    posterior = softmax(-heat * n * p, axis=1)
    mean = (posterior * p).sum(axis=1)
    averaged = bound(mean, rel_entr(posterior, 0.5).sum(axis=1), n=n, delta=DELTA)
    assert chance @ (1 - mean > averaged) <= DELTA
    drawn = bound(p, np.log(2 * posterior), n=n, delta=DELTA)
    assert chance @ (posterior * (1 - p > drawn)).sum(axis=1) <= DELTA


def test_a_negative_density_ratio_is_clamped_and_a_vacuous_value_kept():
    sizes = {"n": 100, "delta": DELTA}
    for bound in (
        bounds.pac_bayes_slow_bound,
        bounds.pac_bayes_psi_bound,
        bounds.pac_bayes_kl_bound,
    ):
        assert bound(0.1, -1000, **sizes) == 0.1
        assert 0.1 < bound(0.1, -1, **sizes) < bound(0.1, 0, **sizes)
    assert bounds.pac_bayes_fast_bound(0.1, -1000, **sizes) == 0
    assert bounds.pac_bayes_interpolating_bound(-1000, **sizes) == 0
    assert bounds.pac_bayes_slow_bound(0.1, 1000, **sizes) > 4
    assert bounds.pac_bayes_fast_bound(0.1, 1000, **sizes) > 30
    assert bounds.pac_bayes_interpolating_bound(1000, **sizes) > 14
