"""The binary kl divergence and Ψ, evaluated without cancellation."""

import numpy as np
from numpy.typing import ArrayLike

from genbound.bounds._numbers import Floats, Result, result, together, unit

_SERIES_BELOW = 0.25
# The series' coefficients 1/27, ..., 1/5, 1/3: enough for float64 below that threshold.
_SERIES = 1 / np.arange(27, 2, -2)


def deviance(x: Floats, mean: Floats, excess: Floats) -> Floats:
    """x log(x/mean) − x + mean, which is never negative, given excess = x − mean.

    The caller knows the excess better than a subtraction here would.
    """
    with np.errstate(all="ignore"):
        v = excess / (x + mean)
        square = v * v
        # log(x/mean) = 2 artanh(v), whose first term cancels against the excess.
        series = excess * v + 2 * x * v * square * np.polyval(_SERIES, square)
        log_ratio = np.log(x / mean)
        if not np.isfinite(log_ratio).all():
            log_ratio = np.where(np.isfinite(log_ratio), log_ratio, np.log(x) - np.log(mean))
        direct = np.where(x > 0, x * log_ratio, 0.0) - excess
        return np.where(np.abs(v) < _SERIES_BELOW, series, direct)


def raw_kl(p: Floats, q: Floats) -> Floats:
    return deviance(p, q, p - q) + deviance(1 - p, 1 - q, q - p)


def _psi(p: Floats, q: Floats, excess: Floats) -> Floats:
    return (deviance(2 * p, p + q, -excess) + deviance(2 * q, p + q, excess)) / 2


def raw_psi(p: Floats, q: Floats) -> Floats:
    return _psi(p, q, q - p)


def larger_psi(p: Floats, q: Floats) -> Floats:
    """max{Ψ(p, q), Ψ(1−p, 1−q)}: at one difference, the smaller sum has the larger Ψ."""
    mirror = p > 1 - q
    return _psi(np.where(mirror, 1 - q, p), np.where(mirror, 1 - p, q), q - p)


def kl(p: ArrayLike, q: ArrayLike) -> Result:
    """The divergence between coins of bias p and q, in nats.

        kl(p, q) = p log(p/q) + (1−p) log((1−p)/(1−q)),  with 0 log 0 = 0

    Assumes p and q in [0, 1]. It is infinite where q is 0 or 1 and p differs from it.

    >>> round(kl(0.1, 0.5), 4)
    0.3681

    Reference: Kullback and Leibler (1951).
    """
    return result(raw_kl(*together(unit("p", p), unit("q", q))))


def psi(p: ArrayLike, q: ArrayLike) -> Result:
    """The least information, in nats, that lets a training loss p and a held-out loss q differ.

        Ψ(p, q) = p log(2p/(p+q)) + q log(2q/(p+q)),  with 0 log 0 = 0

    Assumes p and q in [0, 1]. Ψ is symmetric, jointly convex and homogeneous.

    >>> round(psi(0, 1), 4)
    0.6931

    Reference: "The Ψ bound" in docs/theory.md.
    """
    return result(raw_psi(*together(unit("p", p), unit("q", q))))
