"""Upper inverses of the divergences, rounded so that a bound is never too small."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize.elementwise import find_root

from genbound.bounds._divergence import raw_kl, raw_psi
from genbound.bounds._numbers import Floats, Result, nonnegative, result, together, unit

Divergence = Callable[[Floats, Floats], Floats]

# The level is raised by more than the error in evaluating a divergence, and kept clear of
# underflow, so a q that reaches it in floating point is above the true root.
_MARGIN = 1 + 2.0**-44
_LEAST_LEVEL = 1e-300
_BELOW_ONE = np.nextafter(1.0, 0.0)
_CHUNK = 16_384  # keeps the root finder's arrays in cache


def upper_inverse(divergence: Divergence, p: Floats, c: Floats) -> Floats:
    """The largest q in [p, 1] with divergence(p, q) ≤ c, for p and c of one shape.

    The divergence must grow with q and be at least (q−p)² / (2(p+q)).
    """
    q = np.array(p)
    unknown = (c > 0) & (p < 1)
    # One complex number for each problem lets np.unique drop the repeats.
    packed = np.stack([p[unknown], c[unknown]], axis=-1).view(np.complex128).ravel()
    problems, position = np.unique(packed, return_inverse=True)
    roots = np.empty(len(problems))
    for start in range(0, len(problems), _CHUNK):
        chunk = problems[start : start + _CHUNK]
        roots[start : start + _CHUNK] = _solve(divergence, chunk.real, chunk.imag)
    q[unknown] = roots[position]
    return q


def _solve(divergence: Divergence, p: Floats, c: Floats) -> Floats:
    def overshoot(q: Floats, p: Floats, level: Floats) -> Floats:
        # On the scale of square roots the function is nearly a line.
        return np.sqrt(divergence(p, q)) - level

    # No finite divergence between floats in [0, 1] reaches 1000.
    level = np.sqrt(np.clip(c, _LEAST_LEVEL, 1000) * _MARGIN)
    reach = 1.01 * level * (level + np.sqrt(level**2 + 4 * p))
    top = np.minimum(np.nextafter(p + reach, 2), _BELOW_ONE)
    inside = overshoot(top, p, level) >= 0
    roots = np.ones_like(p)
    if inside.any():
        found = find_root(
            overshoot,
            (p[inside], top[inside]),
            args=(p[inside], level[inside]),
            tolerances={"xatol": 0, "xrtol": 1e-15, "fatol": 0, "frtol": 0},
        )
        ends_above = np.where(np.stack(found.f_bracket) >= 0, np.stack(found.bracket), 1.0)
        roots[inside] = ends_above.min(axis=0)
    return roots


def kl_inverse(p: ArrayLike, c: ArrayLike) -> Result:
    """The largest q in [p, 1] with kl(p, q) ≤ c, rounded upward.

    Assumes p in [0, 1] and c ≥ 0. It is exactly p at c = 0, and 1 at infinite c.

    >>> round(kl_inverse(0.1, 0.05), 4)
    0.2201

    Reference: Maurer (2004), for its use in bounds.
    """
    return result(upper_inverse(raw_kl, *together(unit("p", p), nonnegative("c", c))))


def psi_inverse(p: ArrayLike, c: ArrayLike) -> Result:
    """The largest q in [p, 1] with Ψ(p, q) ≤ c, rounded upward.

    Assumes p in [0, 1] and c ≥ 0. It is exactly p at c = 0, and min(c / log 2, 1) at p = 0.

    >>> round(psi_inverse(0, 0.1), 4)
    0.1443

    Reference: "The Ψ bound" in docs/theory.md.
    """
    return result(upper_inverse(raw_psi, *together(unit("p", p), nonnegative("c", c))))
