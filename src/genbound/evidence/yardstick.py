"""A yardstick says what counts as a large difference, for a loss that is in its own units.

A density's loss moves by a constant when a column's unit changes, and a loss in bits is a multiple
of that in nats. So a finding cannot judge such a loss by a fixed limit, or by a ratio.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_ROUNDING = 1e-6  # Losses that differ by less than this share of their size count as equal.


@dataclass(frozen=True)
class Yardstick:
    """The median of the held-out losses, and their `spread`, which is the interquartile range."""

    median: float
    spread: float

    @classmethod
    def of(cls, losses: NDArray[np.float64], trained: NDArray[np.bool_]) -> "Yardstick":
        """Measure the finite held-out losses, or if there are none, the finite training losses."""
        finite = np.isfinite(losses)
        sample = losses[finite & ~trained] if (finite & ~trained).any() else losses[finite]
        if not sample.size:
            return cls(0.0, 1.0)
        low, median, high = np.quantile(sample, [0.25, 0.5, 0.75]).tolist()
        # Where most losses are equal, the spread is that of the others.
        spreads = (high - low, float(np.abs(sample - median).mean()))
        rounding = _ROUNDING * abs(median)
        return cls(median, next((each for each in spreads if each > rounding), abs(median) or 1.0))

    @property
    def unit(self) -> float:
        """The difference that a finding weighs as it would weigh 1, for a loss from 0 to 1."""
        return 2 * self.spread

    def standardize(self, losses: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return the losses in [0, 1], in the same order. The median gives 0.5, and ∞ gives 1.

        This is the distribution function of a Cauchy law with this median and spread. So the result
        is roughly the share of held-out losses that are lower, and no outlier can dominate a mean.

        Examples:
            >>> Yardstick(median=4.0, spread=2.0).standardize(np.array([3, 4, 5, np.inf])).tolist()
            [0.25, 0.5, 0.75, 1.0]
        """
        return 0.5 + np.arctan(2 * (losses - self.median) / self.spread) / np.pi
