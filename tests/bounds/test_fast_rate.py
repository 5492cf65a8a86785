import numpy as np
import pytest

from genbound import bounds
from genbound.errors import GenboundError

LAM, GAMMA = (a.ravel() for a in np.meshgrid(np.linspace(0.01, 0.9, 60), np.geomspace(0.5, 30, 60)))


def test_the_exact_condition_is_when_the_exponential_inequality_holds():
    a, b = (x.reshape(-1, 1) for x in np.meshgrid(*[np.linspace(0, 1, 11)] * 2))
    mean = (np.exp(LAM * (a - GAMMA * b)) + np.exp(LAM * (b - GAMMA * a))) / 2
    assert np.array_equal(bounds.fast_rate_condition(LAM, GAMMA), mean.max(axis=0) <= 1)


def test_the_published_condition_is_stricter():
    published = bounds.fast_rate_condition(LAM, GAMMA, published=True)
    assert np.array_equal(
        published, LAM * (1 - GAMMA) + (np.exp(LAM) - 1 - LAM) * (1 + GAMMA**2) <= 0
    )
    assert bounds.fast_rate_condition(LAM[published], GAMMA[published]).all()
    assert 0.35 < LAM[published].max() < 0.37
    assert bounds.fast_rate_condition(1 / 2.98, [1.79, 1.795], published=True).tolist() == [0, 1]
    assert bounds.fast_rate_condition(1 / 2.98, [1.515, 1.516]).tolist() == [0, 1]
    assert bounds.fast_rate_condition(1e-4, [1.00009, 1.00011], published=True).tolist() == [0, 1]


def test_the_best_constants_are_valid_and_none_do_better():
    p, information = np.meshgrid([0, 1e-9, 0.05, 0.5, 1], [0, 1e-20, 1e-4, 0.1, 3, 500])
    best = bounds.fast_rate_bound(p, information, n=2)
    lam, gamma = bounds.fast_rate_constants(p, information, n=2)
    reached = bounds.fast_rate_bound(p, information, n=2, lam=lam, gamma=gamma)
    np.testing.assert_allclose(reached, best, rtol=1e-9)
    valid = bounds.fast_rate_condition(LAM, GAMMA)
    others = bounds.fast_rate_bound(
        p[..., None], information[..., None], n=2, lam=LAM[valid], gamma=GAMMA[valid]
    )
    assert (best <= others.min(axis=-1)).all()
    assert best.max() > 1


@pytest.mark.parametrize(("lam", "gamma"), [(0.7, 100), (0.3, 1.2), (1e-20, 1), ([0.3, 0.6], 2)])
def test_constants_that_break_the_condition_are_refused(lam, gamma):
    with pytest.raises(GenboundError, match="fast-rate condition"):
        bounds.fast_rate_bound(0.1, 1, lam=lam, gamma=gamma)
    with pytest.raises(GenboundError, match="fast-rate condition"):
        bounds.pac_bayes_fast_bound(0.1, 1, n=100, delta=0.05, lam=lam, gamma=gamma)


def test_one_constant_alone_is_refused():
    with pytest.raises(GenboundError, match="both, or neither"):
        bounds.fast_rate_bound(0.1, 1, lam=0.3)
