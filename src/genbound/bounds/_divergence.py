"""This module computes two divergences between losses p and q, `kl` and `psi` (Ψ).

The formulas avoid subtracting nearly equal numbers, which would lose digits. The inverses round
upward, so that rounding never makes a bound too low.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize.elementwise import find_root

from genbound.bounds._numbers import Floats, Result, nonnegative, result, together, unit

# `deviance` uses a series where |x − mean| / (x + mean) is below this threshold.
_SERIES_BELOW = 0.25
# The series has the coefficients 1/27, ..., 1/5, 1/3, which are enough for float64.
_SERIES = 1 / np.arange(27, 2, -2)


def deviance(x: Floats, mean: Floats, excess: Floats) -> Floats:
    """Return x log(x/mean) − x + mean, which is never negative.

    `excess` is x − mean. The caller passes it, since a subtraction here could lose digits.
    """
    with np.errstate(all="ignore"):
        v = excess / (x + mean)
        square = v * v
        # Near x = mean the direct formula loses digits, so use the series of log(x/mean) =
        # 2 artanh(v). Its first term is combined with −excess, which leaves excess · v.
        series = excess * v + 2 * x * v * square * np.polyval(_SERIES, square)
        log_ratio = np.log(x / mean)
        if not np.isfinite(log_ratio).all():
            log_ratio = np.where(np.isfinite(log_ratio), log_ratio, np.log(x) - np.log(mean))
        direct = np.where(x > 0, x * log_ratio, 0.0) - excess
        return np.where(np.abs(v) < _SERIES_BELOW, series, direct)


def raw_kl(p: Floats, q: Floats) -> Floats:
    """Return kl(p, q) for arrays that have been checked already."""
    return deviance(p, q, p - q) + deviance(1 - p, 1 - q, q - p)


def _psi(p: Floats, q: Floats, excess: Floats) -> Floats:
    """Return Ψ(p, q), given excess = q − p."""
    return (deviance(2 * p, p + q, -excess) + deviance(2 * q, p + q, excess)) / 2


def raw_psi(p: Floats, q: Floats) -> Floats:
    """Return Ψ(p, q) for arrays that have been checked already."""
    return _psi(p, q, q - p)


def larger_psi(p: Floats, q: Floats) -> Floats:
    """Return max{Ψ(p, q), Ψ(1−p, 1−q)}.

    Both terms have the same |q − p|, so the term whose arguments have the smaller sum is larger.
    """
    mirror = p > 1 - q
    return _psi(np.where(mirror, 1 - q, p), np.where(mirror, 1 - p, q), q - p)


def kl(p: ArrayLike, q: ArrayLike) -> Result:
    """Return the divergence between coins of bias p and q, in nats.

        kl(p, q) = p log(p/q) + (1−p) log((1−p)/(1−q)),  with 0 log 0 = 0

    Assumes p and q in [0, 1]. It is infinite where q is 0 or 1 and p differs from it.

    >>> round(kl(0.1, 0.5), 4)
    0.3681

    Reference: Kullback and Leibler (1951).
    """
    return result(raw_kl(*together(unit("p", p), unit("q", q))))


def psi(p: ArrayLike, q: ArrayLike) -> Result:
    """Return the least information, in nats, that lets training loss p and held-out loss q differ.

        Ψ(p, q) = p log(2p/(p+q)) + q log(2q/(p+q)),  with 0 log 0 = 0

    Assumes p and q in [0, 1]. Ψ is symmetric, jointly convex and homogeneous.

    >>> round(psi(0, 1), 4)
    0.6931

    Reference: "The Ψ bound" in docs/theory/proofs.md.
    """
    return result(raw_psi(*together(unit("p", p), unit("q", q))))


Divergence = Callable[[Floats, Floats], Floats]

# `_solve` aims a little above c, so that its q is never below the true root. It multiplies c by
# _MARGIN, which outweighs the rounding in a divergence, and raises a tiny c to _LEAST_LEVEL.
_MARGIN = 1 + 2.0**-44
_LEAST_LEVEL = 1e-300
_BELOW_ONE = np.nextafter(1.0, 0.0)


def upper_inverse(divergence: Divergence, p: Floats, c: Floats) -> Floats:
    """Return the largest q in [p, 1] with divergence(p, q) ≤ c, for p and c of one shape.

    The divergence must grow with q and be at least (q−p)² / (2(p+q)).
    """
    q = np.array(p)
    unknown = (c > 0) & (p < 1)
    # Packing each (p, c) into one complex number lets np.unique drop the repeats.
    packed = np.stack([p[unknown], c[unknown]], axis=-1).view(np.complex128).ravel()
    problems, position = np.unique(packed, return_inverse=True)
    q[unknown] = _solve(divergence, problems.real, problems.imag)[position]
    return q


def _solve(divergence: Divergence, p: Floats, c: Floats) -> Floats:
    """Return a q just above each root of divergence(p, q) = c, or 1 if no root lies below 1."""

    def overshoot(q: Floats, p: Floats, level: Floats) -> Floats:
        # The square root of a divergence is nearly linear in q, which suits the root finder.
        return np.sqrt(divergence(p, q)) - level

    # c may be infinite. Capping it changes no root, as no finite divergence here reaches 1000.
    level = np.sqrt(np.clip(c, _LEAST_LEVEL, 1000) * _MARGIN)
    # The divergence is at least (q−p)² / (2(p+q)), so the root lies within `reach` of p.
    reach = 1.01 * level * (level + np.sqrt(level**2 + 4 * p))
    top = np.minimum(np.nextafter(p + reach, 2), _BELOW_ONE)
    inside = overshoot(top, p, level) >= 0  # where the root lies below 1
    roots = np.ones_like(p)
    if inside.any():
        found = find_root(
            overshoot,
            (p[inside], top[inside]),
            args=(p[inside], level[inside]),
            tolerances={"xatol": 0, "xrtol": 1e-15, "fatol": 0, "frtol": 0},
        )
        # The search ends with an interval around the root. Take the end that lies above the root.
        ends_above = np.where(np.stack(found.f_bracket) >= 0, np.stack(found.bracket), 1.0)
        roots[inside] = ends_above.min(axis=0)
    return roots


def kl_inverse(p: ArrayLike, c: ArrayLike) -> Result:
    """Return the largest q in [p, 1] with kl(p, q) ≤ c, rounded upward.

    Assumes p in [0, 1] and c ≥ 0. It is exactly p at c = 0, and 1 at infinite c.

    >>> round(kl_inverse(0.1, 0.05), 4)
    0.2201

    Reference: Maurer (2004), for its use in bounds.
    """
    return result(upper_inverse(raw_kl, *together(unit("p", p), nonnegative("c", c))))


def psi_inverse(p: ArrayLike, c: ArrayLike) -> Result:
    """Return the largest q in [p, 1] with Ψ(p, q) ≤ c, rounded upward.

    Assumes p in [0, 1] and c ≥ 0. It is exactly p at c = 0, and min(c / log 2, 1) at p = 0.

    >>> round(psi_inverse(0, 0.1), 4)
    0.1443

    Reference: "The Ψ bound" in docs/theory/proofs.md.
    """
    return result(upper_inverse(raw_psi, *together(unit("p", p), nonnegative("c", c))))
