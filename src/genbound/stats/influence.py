"""Means and rank statistics of many trainings and subgroups at once, with standard errors.

A cell is one row in one training, and a segment is a set of cells that share a figure, such as
one subgroup's held-out rows in one training. A cell's influence is how far that cell moves its
segment's figure. To first order a figure's error is the sum of its cells' influences. So its
variance is the sum of their squares, after adding up those of each group. For an AUC this is
DeLong's variance.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genbound.stats.arrays import Codes, Floats, Mask, ratio


@dataclass(frozen=True)
class RowParts:
    """A division of the data's rows into `count` parts. `codes` gives each row's part."""

    codes: Codes
    count: int

    @classmethod
    def whole(cls, rows: int) -> "RowParts":
        """Return the division that has all rows in a single part."""
        return cls(np.zeros(rows, dtype=np.intp), 1)


@dataclass(frozen=True)
class Estimate:
    """A statistic of each segment.

    Attributes:
        values: each segment's figure, or NaN where it has none.
        fewest: how many cells each segment has, or how many its rarest class has.
        influence: each cell's influence, or 0.0 if the influences were not asked for.
        among: the cells that enter the figures, or None if all do.
    """

    values: Floats
    fewest: NDArray[Any]
    influence: Floats | float
    among: Mask | None = None


class Segments:
    """Cells that are divided into segments.

    Attributes:
        codes: the number of each cell's segment, of shape (trainings, rows).
        count: the number of segments.
        with_influence: whether the estimates include the influences, which cost time.
        sizes: the number of cells in each segment.
    """

    def __init__(self, codes: Codes, count: int, *, with_influence: bool) -> None:
        self.codes, self.count, self.with_influence = codes, count, with_influence
        self.sizes = np.bincount(codes.ravel(), minlength=count)

    def at_cells(self, values: Floats) -> Floats | float:
        """Spread the segments' values over their cells, to scale influences. Undefined is 0."""
        if not self.with_influence:
            return 0.0
        return np.nan_to_num(values, posinf=0, neginf=0)[self.codes]

    def mean(self, values: NDArray[Any]) -> Estimate:
        """Return each segment's mean of the cells' values."""
        means = ratio(np.bincount(self.codes.ravel(), values.ravel(), self.count), self.sizes)
        if not self.with_influence:
            return Estimate(means, self.sizes, 0.0)
        return Estimate(means, self.sizes, (values - means[self.codes]) / self.sizes[self.codes])

    def share(self, is_hit: Mask, among: Mask) -> Estimate:
        """Return each segment's share of hits, counting only the cells that are `among`."""
        is_hit, among, _ = np.broadcast_arrays(is_hit, among, self.codes)
        # A cell's kind is 0 if it does not count, 1 for a miss, and 2 for a hit.
        kinds = among.astype(np.int8) + (among & is_hit)
        counts = np.bincount((3 * self.codes + kinds).ravel(), minlength=3 * self.count)
        _, misses, hits = counts.reshape(-1, 3).T
        sizes = misses + hits
        shares = ratio(hits, sizes)
        if not self.with_influence:
            return Estimate(shares, sizes, 0.0, among)
        influence = np.where(among, ratio(is_hit - shares[self.codes], sizes[self.codes]), 0.0)
        return Estimate(shares, sizes, influence, among)

    def ranking(self, scores: NDArray[Any], is_positive: Mask) -> tuple[Estimate, Estimate]:
        """Return each segment's AUC and average precision, for telling the positive cells.

        One sort orders all cells by segment and then by score. For each positive cell, `beaten`
        counts the negatives below it, with ties as half. Its alarms are the cells that score at
        least as high: true if positive, and otherwise false. `on_auc` and `on_average` are the
        cells' influences.
        """
        keys = _sort_keys(self.codes, scores)
        is_positive = np.broadcast_to(is_positive, keys.shape)
        positives, negatives = np.sort(keys[is_positive]), np.sort(keys[~is_positive])
        lowest_keys = (np.arange(self.count + 1) << 32) - 2**31
        positive_starts = positives.searchsorted(lowest_keys)
        negative_starts = negatives.searchsorted(lowest_keys)
        positive_count, negative_count = np.diff(positive_starts), np.diff(negative_starts)
        fewest = np.minimum(positive_count, negative_count)
        contests, ranked_positives = positive_count * negative_count, positive_count * (fewest > 0)

        # These arrays have an entry for each positive cell, in sorted order.
        segment = np.repeat(np.arange(self.count), positive_count)
        below = negatives.searchsorted(positives)
        beaten = (below + negatives.searchsorted(positives, "right")) / 2 - negative_starts[segment]
        true_alarms = positive_starts[segment + 1] - positives.searchsorted(positives)
        false_alarms = negative_starts[segment + 1] - below
        alarms = true_alarms + false_alarms
        precision = true_alarms / alarms
        auc = ratio(np.bincount(segment, beaten, self.count), contests)
        average = ratio(np.bincount(segment, precision, self.count), ranked_positives)
        if not self.with_influence:
            return Estimate(auc, fewest, 0.0), Estimate(average, fewest, 0.0)

        of_positives, of_negatives = self.codes[is_positive], self.codes[~is_positive]
        tie_start, tie_end = positives.searchsorted(keys), positives.searchsorted(keys, "right")
        own_place = tie_start[is_positive]
        on_auc, on_average = np.empty(keys.shape), np.empty(keys.shape)
        on_auc[is_positive] = beaten[own_place] - (auc * negative_count)[of_positives]
        beaten_by = positive_starts[of_negatives + 1] - (tie_start + tie_end)[~is_positive] / 2
        on_auc[~is_positive] = beaten_by - (auc * positive_count)[of_negatives]
        # A cell moves the precision at every positive that it ties with or outranks.
        gain = np.append(0, np.cumsum(false_alarms / alarms**2))
        cost = np.append(0, np.cumsum(true_alarms / alarms**2))
        gained = gain[tie_end[is_positive]] - gain[positive_starts[of_positives]]
        on_average[is_positive] = precision[own_place] - average[of_positives] + gained
        on_average[~is_positive] = cost[positive_starts[of_negatives]] - cost[tie_end[~is_positive]]
        on_auc = np.nan_to_num(ratio(on_auc, contests[self.codes]), copy=False)
        on_average = np.nan_to_num(ratio(on_average, ranked_positives[self.codes]), copy=False)
        return Estimate(auc, fewest, on_auc), Estimate(average, fewest, on_average)


def _sort_keys(segments: Codes, scores: NDArray[Any]) -> NDArray[np.int64]:
    """Return integers that sort by segment and then by score, so that one sort serves all segments.

    The upper half of a key is the segment, and the lower half holds the bits of the score as a
    float32. Those bits rise with a positive score. For a negative score they are inverted.
    """
    bits = (scores.astype(np.float32) + 0).view(np.int32)  # Adding 0 turns -0.0 into 0.0.
    return (segments.astype(np.int64) << 32) + (bits ^ (bits >> 31 & 0x7FFFFFFF))


class Units:
    """The independent units in each part of a batch's rows.

    A unit is a row, or if there are groups, those rows of one group that lie in one part.

    Args:
        units: each row's unit in the whole batch.
        parts: each row's part.
        count: the number of parts.
    """

    def __init__(self, units: Codes, parts: Codes, count: int) -> None:
        self._unit_of_row, keys = pd.factorize(units * count + parts)
        self._part_of_unit, self._count = keys % count, count
        self.sizes = self._sum_by_part(None)

    def count(self, cells: Mask) -> Floats:
        """Return how many units of each part have one of these cells, in an average training."""
        by_unit = (np.bincount(self._unit_of_row, line) > 0 for line in cells)
        return np.asarray(np.mean([self._sum_by_part(line) for line in by_unit], axis=0))

    def effective_sizes(self) -> Floats:
        """Return how many independent rows each part is worth, if a group's rows are all alike."""
        rows = np.bincount(self._unit_of_row)
        return np.nan_to_num(ratio(self._sum_by_part(rows) ** 2, self._sum_by_part(rows**2)))

    def variances(self, influence: NDArray[Any]) -> Floats:
        """Return variances of shape (trainings, parts), from influences of (trainings, rows)."""
        return self._power_sums(influence, 2)

    def steps(self, influence: NDArray[Any]) -> Floats:
        """Return how far each part's most influential units move its figure, with the sign.

        That is the mean of the units' influences, each weighted by its share of the variance,
        over all trainings. It is near 0 unless the influences are skewed.
        """
        size = np.abs(influence).max() or 1.0  # This keeps the cubes from overflowing.
        cubes, squares = (self._power_sums(influence / size, power).sum(axis=0) for power in (3, 2))
        return np.asarray(size * np.nan_to_num(ratio(cubes, squares)))

    def means(self, values: Floats) -> list[Floats]:
        """Return, for each part, its units' means of the rows' values."""
        means = np.bincount(self._unit_of_row, values) / np.bincount(self._unit_of_row)
        return [means[self._part_of_unit == part] for part in range(self._count)]

    def _power_sums(self, influence: NDArray[Any], power: int) -> Floats:
        by_unit = (np.bincount(self._unit_of_row, line) for line in influence)
        return np.stack([self._sum_by_part(line**power) for line in by_unit])

    def _sum_by_part(self, values: NDArray[Any] | None) -> NDArray[Any]:
        return np.bincount(self._part_of_unit, values, self._count)
