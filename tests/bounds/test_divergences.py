"""kl, Ψ and their inverses against mpmath."""

import itertools

import mpmath as mp
import numpy as np
import pytest

from genbound import bounds


@pytest.fixture(autouse=True)
def enough_digits_for_subnormals():
    with mp.workdps(360):
        yield


def xlog(x, y):
    return 0 if x == 0 else mp.inf if y == 0 else x * mp.log(x / y)


def kl(p, q):
    return xlog(p, q) + xlog(1 - p, 1 - q)


def psi(p, q):
    return xlog(p, (p + q) / 2) + xlog(q, (p + q) / 2)


INVERTED = {
    "kl_inverse": kl,
    "psi_inverse": psi,
    "psi_bound": lambda p, q: max(psi(p, q), psi(1 - p, 1 - q)),
    "binary_kl_bound": lambda p, q: kl(p, (p + q) / 2),
}
LOSSES = [0, 5e-324, 1e-200, 1e-12, 0.003, 0.1, 0.5, 0.77, 1 - 1e-9, 1 - 2**-53, 1]
LEVELS = [5e-324, 1e-250, 1e-40, 1e-17, 1e-9, 1e-3, 0.1, np.log(2), 5, 36, 1e9, 1e308]


@pytest.mark.parametrize(("function", "exact"), [(bounds.kl, kl), (bounds.psi, psi)])
def test_divergences_keep_their_digits(function, exact):
    rng = np.random.default_rng(0)
    near = [
        (p, p * (1 + s * 10.0**-k)) for p in (1e-9, 0.3, 0.9) for k in range(1, 16) for s in (-1, 1)
    ]
    for p, q in [*itertools.product(LOSSES, LOSSES), *near, *rng.random((300, 2))]:
        expected = float(exact(mp.mpf(p), mp.mpf(q)))
        assert function(p, q) == pytest.approx(expected, rel=1e-14, abs=1e-320), (p, q)


@pytest.mark.parametrize("name", INVERTED)
def test_inverses_round_upward_and_only_just(name):
    rng = np.random.default_rng(1)
    drawn = zip(rng.random(250) ** 3, 10 ** rng.uniform(-12, 0.5, 250), strict=True)
    p, c = np.array([*itertools.product(LOSSES, LEVELS), *drawn]).T
    for loss, level, q in zip(p, c, getattr(bounds, name)(p, c), strict=True):
        assert loss <= q <= 1
        assert q == 1 or INVERTED[name](mp.mpf(loss), mp.mpf(q)) >= level, (loss, level)
        lower = max(loss, q * (1 - 1e-12) - 1e-240)
        assert INVERTED[name](mp.mpf(loss), mp.mpf(lower)) <= level, (loss, level)


@pytest.mark.parametrize("name", INVERTED)
def test_no_information_gives_exactly_the_training_loss(name):
    assert getattr(bounds, name)(LOSSES, 0).tolist() == LOSSES
    assert (getattr(bounds, name)(LOSSES, np.inf) == 1).all()


def test_a_long_array_with_repeats_gets_each_its_own_root():
    rng = np.random.default_rng(2)
    p, c = rng.integers(200, size=(2, 40_000)) / 400
    q = bounds.kl_inverse(p, c)
    assert np.allclose(bounds.kl(p, q), c, rtol=1e-10, atol=0)


def test_psi_bound_is_at_least_as_tight_as_the_others():
    p, information = np.meshgrid(np.linspace(0, 1, 41), np.geomspace(1e-8, np.log(2), 40))
    tightest = bounds.psi_bound(p, information) * (1 - 1e-12)
    for other in (bounds.slow_rate_bound, bounds.fast_rate_bound, bounds.binary_kl_bound):
        assert (tightest <= other(p, information)).all()
    assert (tightest[:, 0] <= bounds.interpolating_bound(information[:, 0])).all()
