"""Bounds on the expected gap and on its square, from mutual information."""

import numpy as np
from numpy.typing import ArrayLike

from genbound.bounds._numbers import Result, nonnegative, result, together, whole


def sqrt_gap_bound(information: ArrayLike, *, m: ArrayLike = 1) -> Result:
    """The CMI and f-CMI bound, for one subset of m pairs at one supersample.

        |E gap| ≤ the mean, over subsets and supersamples, of √(2I/m)

    Assumes a loss in [0, 1]. I is the information, in nats, between the subset's coins and
    the hypothesis, the subset's predictions, its losses or its loss differences. Average the
    results, not the informations. m = 1 is the tightest.

    >>> sqrt_gap_bound(0.02)
    0.2

    Reference: Harutyunyan et al. (2021), Theorems 2.6 and 3.1.
    """
    information, m = together(nonnegative("information", information), whole("m", m))
    return result(np.sqrt(2 * information / m))
