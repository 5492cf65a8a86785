"""Intervals for a mean that a few large values make, such as a squared error or a log loss.

A sample usually holds too few of those values, and then understates both the mean and its
standard error. docs/theory/methods.md explains the remedies.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from genbound.stats.intervals import Spread, Z

HEAVY_TAIL = 0.7  # above this index a sample's mean is unreliable (Vehtari et al. 2024)
_FEWEST_VALUES = 16  # from which a tail is estimated


def tail_index(values: NDArray[Any]) -> float:
    """Return Hill's estimate of how heavy the upper tail is, from the largest √n of n values.

    The values must not be negative. An index of 0.5 or more means an infinite variance, and 1 or
    more an infinite mean. It is infinite if nearly all values are 0, and 0 if all are, or if there
    are too few to tell.

    Examples:
        >>> pareto = np.random.default_rng(0).random(10**6) ** -0.5
        >>> round(tail_index(pareto), 1)
        0.5
    """
    if len(values) < _FEWEST_VALUES or not values.any():
        return 0.0
    threshold, *largest = np.sort(values)[-math.isqrt(len(values)) - 1 :]
    if threshold == 0 or np.isinf(largest[-1]):
        return math.inf
    return float(np.mean(np.log(largest) - np.log(threshold)))


def margin_towards_tail(error: float, step: float) -> float:
    """Return how far a 95% interval reaches on the side of the long tail.

    It allows for one more large value than was seen, as Fay and Feuer (1997) do for a weighted sum
    of counts. Such a value would move the mean by `step`, and add to its standard `error`.
    """
    return step + Z * math.hypot(error, step)


def tail_step(values: NDArray[Any]) -> float:
    """Return how far one of the most outlying values moves their mean, with its sign.

    That is the mean of the values' influences, each weighted by its share of the variance. It is
    near 0 unless the values are skewed.
    """
    deviations = values - values.mean()
    size = np.abs(deviations).max()
    if not size:
        return 0.0
    deviations = deviations / size  # This keeps the cubes from overflowing.
    return float(size * np.sum(deviations**3) / np.sum(deviations**2) / len(values))


def widened_towards_tail(figure: Spread, step: float) -> Spread:
    """Return the figure with its interval stretched on the side of the outlying values.

    The given interval must be symmetric. `step` is how far one more outlying value would move the
    mean, as `tail_step` gives it.
    """
    if figure.interval is None:
        return figure
    error = figure.margins()[1] / Z
    low = figure.mean - margin_towards_tail(error, max(-step, 0))
    high = figure.mean + margin_towards_tail(error, max(step, 0))
    return replace(figure, interval=[low, high])
