"""Means and rank statistics of many trainings and slices at once, with their standard errors.

A cell is one row in one training. A figure's error is, to first order, the sum of its cells'
influences, so its variance is the sum of their squares, after adding up those of each group. For
an AUC that is DeLong's variance.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genbound.analysis.losses import ratio

Floats = NDArray[np.float64]
Codes = NDArray[np.intp]


@dataclass(frozen=True)
class Partition:
    """Which of `count` slices each row of the data is in."""

    codes: Codes
    count: int

    @classmethod
    def whole(cls, rows: int) -> "Partition":
        return cls(np.zeros(rows, dtype=np.intp), 1)


@dataclass(frozen=True)
class Estimate:
    values: Floats  # of each segment; NaN where it has none
    fewest: NDArray[Any]  # its cells, or those of its rarest class
    influence: Floats | float  # of each cell; 0.0 if not asked for


class Segments:
    """Cells, each numbered by the one of `count` segments that it belongs to."""

    def __init__(self, of: Codes, count: int, *, influence: bool) -> None:
        self.of, self.count, self.influence = of, count, influence
        self.sizes = np.bincount(of.ravel(), minlength=count)

    def at_cells(self, values: Floats) -> Floats | float:
        """A factor for the influences: each cell's segment's value, or 0 where that has none."""
        return np.nan_to_num(values, posinf=0, neginf=0)[self.of] if self.influence else 0.0

    def mean(self, values: NDArray[Any]) -> Estimate:
        means = ratio(np.bincount(self.of.ravel(), values.ravel(), self.count), self.sizes)
        influence = (values - means[self.of]) / self.sizes[self.of] if self.influence else 0.0
        return Estimate(means, self.sizes, influence)

    def ranking(self, scores: NDArray[Any], positive: NDArray[np.bool_]) -> list[Estimate]:
        """The AUC and the average precision. One sort serves all segments."""
        bits = (scores.astype(np.float32) + 0).view(np.int32)  # adding 0 turns -0.0 into 0.0
        keys = (self.of.astype(np.int64) << 32) + (bits ^ (bits >> 31 & 0x7FFFFFFF))
        positive = np.broadcast_to(positive, keys.shape)
        hits, others = np.sort(keys[positive]), np.sort(keys[~positive])
        edges = (np.arange(self.count + 1) << 32) - 2**31
        hit_edges, other_edges = hits.searchsorted(edges), others.searchsorted(edges)
        positives, negatives = np.diff(hit_edges), np.diff(other_edges)
        fewest = np.minimum(positives, negatives)

        of = np.repeat(np.arange(self.count), positives)
        below = others.searchsorted(hits)
        beaten = (below + others.searchsorted(hits, "right")) / 2 - other_edges[of]
        auc = ratio(np.bincount(of, beaten, self.count), positives * negatives)
        true, false = hit_edges[of + 1] - hits.searchsorted(hits), other_edges[of + 1] - below
        precision = true / (true + false)
        average = ratio(np.bincount(of, precision, self.count), positives * (fewest > 0))
        if not self.influence:
            return [Estimate(auc, fewest, 0.0), Estimate(average, fewest, 0.0)]

        up, down = self.of[positive], self.of[~positive]
        place, reach = hits.searchsorted(keys), hits.searchsorted(keys, "right")
        own = place[positive]
        on_auc, on_average = np.empty(keys.shape), np.empty(keys.shape)
        on_auc[positive] = beaten[own] - (auc * negatives)[up]
        outranked = hit_edges[down + 1] - (place + reach)[~positive] / 2
        on_auc[~positive] = outranked - (auc * positives)[down]
        # A cell moves the precision at every positive that it ties with or outranks.
        gain, cost = (np.append(0, np.cumsum(each / (true + false) ** 2)) for each in (false, true))
        on_average[positive] = (
            precision[own] - average[up] + gain[reach[positive]] - gain[hit_edges[up]]
        )
        on_average[~positive] = cost[hit_edges[down]] - cost[reach[~positive]]
        return [
            Estimate(auc, fewest, _scaled(on_auc, (positives * negatives)[self.of])),
            Estimate(average, fewest, _scaled(on_average, (positives * (fewest > 0))[self.of])),
        ]


class Units:
    """What is independent in each slice of a supersample: a row, or a group's rows."""

    def __init__(self, slots: Codes, slices: Codes, count: int) -> None:
        self._unit, keys = pd.factorize(slots * count + slices)
        self._slice, self._count = keys % count, count
        self.sizes = np.bincount(self._slice, minlength=count)

    def effective_sizes(self) -> Floats:
        """Return how many independent rows each slice is worth, if a group's rows are all alike."""
        rows = np.bincount(self._unit)
        totals, squares = (np.bincount(self._slice, each, self._count) for each in (rows, rows**2))
        return np.nan_to_num(ratio(totals**2, squares))

    def variances(self, influence: NDArray[Any]) -> Floats:
        """(trainings, slices), from influences of shape (trainings, rows)."""
        return self._power_sums(influence, 2)

    def steps(self, influence: NDArray[Any]) -> Floats:
        """Return how far each slice's most influential units move its figure, with the sign.

        That is the mean of the units' influences, each weighted by its share of the variance,
        over all trainings. It is near 0 unless the influences are skewed.
        """
        size = np.abs(influence).max() or 1.0  # keeps the cubes from overflowing
        cubes, squares = (self._power_sums(influence / size, power).sum(axis=0) for power in (3, 2))
        return np.asarray(size * np.nan_to_num(ratio(cubes, squares)))

    def means(self, values: Floats) -> list[Floats]:
        """Return, for each slice, its units' means of the rows' values."""
        means = np.bincount(self._unit, values) / np.bincount(self._unit)
        return [means[self._slice == place] for place in range(self._count)]

    def _power_sums(self, influence: NDArray[Any], power: int) -> Floats:
        sums = (np.bincount(self._unit, line) for line in influence)
        return np.stack([np.bincount(self._slice, each**power, self._count) for each in sums])


def _scaled(influence: Floats, size: NDArray[Any]) -> Floats:
    return np.nan_to_num(ratio(influence, size), copy=False)
