"""Each guarantee's exact chance of failing, summed over a binomial law."""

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
        bounds.pac_bayes_kl_bound(errors / n, 0, n=n, delta=DELTA),
    ):
        assert (binom.pmf(errors, n, RISKS) * (guarantee < RISKS)).sum(axis=1).max() <= DELTA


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
