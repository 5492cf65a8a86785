"""The grids of σ."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

SIGMA_RANGE = (1e-12, 1e6)  # so that K and the noise stay finite
_ONE_DIGIT = [float(f"{digit}e{power}") for power in range(-9, 3) for digit in range(1, 10)]


def around(sigma: float) -> NDArray[np.float64]:
    """Thirteen values about the σ that the network was trained under."""
    return sigma * 2.0 ** (np.arange(-8, 5) / 4)


def three_decades(sigma: float) -> NDArray[np.float64]:
    """The 27 published candidates: one digit, in σ's decade and in those beside it."""
    decade = math.floor(math.log10(sigma) + 1e-9)
    return np.array(
        [float(f"{a}e{b}") for b in range(decade - 1, decade + 2) for a in range(1, 10)]
    )


def largest_tolerated(change: Callable[[float], float], threshold: float) -> float:
    """The largest σ of one digit at which the loss changes by no more than the threshold.

    The change grows with σ, so the search walks from 0.01 to the first value on the other side.
    """
    place = _ONE_DIGIT.index(0.01)
    if change(_ONE_DIGIT[place]) <= threshold:
        while place + 1 < len(_ONE_DIGIT) and change(_ONE_DIGIT[place + 1]) <= threshold:
            place += 1
        return _ONE_DIGIT[place]
    place -= 1
    while place and change(_ONE_DIGIT[place]) > threshold:
        place -= 1
    return _ONE_DIGIT[place]
