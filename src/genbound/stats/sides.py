"""The mean loss on the two sides of a split: the rows that trained, and those held out.

A unit is what is independent: a row, or a group of rows.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from genbound.evidence import Trainings
from genbound.information.indexing import chunks
from genbound.stats.arrays import Floats, Mask, ratio
from genbound.stats.intervals import (
    Spread,
    Z,
    gap_between,
    p_value,
    standard_error,
    student_widening,
)

TRAINED, HELD_OUT = 0, 1  # the places of the two sides, along an array's axis


@dataclass(frozen=True)
class Losses:
    """The training loss, the held-out loss, and the gap, which is the second minus the first."""

    train_loss: Spread
    heldout_loss: Spread
    gap: Spread


class LossTally:
    """Keeps each training's mean loss on each side, and the sampling variance of that mean.

    The rows may fall into several parts, such as classes or subgroups, which are kept apart. A
    mean that includes an infinite loss is NaN, and has no interval.
    """

    def __init__(self, parts: int = 1) -> None:
        """Start with no batch added, for rows that fall into this many parts."""
        self._parts = parts
        self._batch_means: list[Floats] = []  # each of shape (parts, 2)
        # Each has the means, their variances and the numbers of units: (3, trainings, parts, 2).
        self._by_training: list[Floats] = []
        self._own_units = False
        self._has_infinite = np.zeros((parts, 2), dtype=bool)

    def add(
        self,
        losses: Floats,
        trained: Mask,
        parts: NDArray[Any] | int = 0,
        weights: NDArray[Any] | None = None,
        *,
        own_units: bool = False,
    ) -> None:
        """Add a batch of trainings.

        A cell here is one side of one part in one training. Its weighted sums give its mean loss,
        and the sampling variance of that mean.

        Args:
            losses: the loss of each independent unit, of shape (trainings, units).
            trained: whether the unit trained, of the same shape.
            parts: the part that each unit belongs to.
            weights: each unit's weight in the mean. By default all weigh the same.
            own_units: whether the losses may lie outside [0, 1], or be infinite.
        """
        self._own_units = own_units
        if own_units and (is_infinite := ~np.isfinite(losses)).any():
            self._has_infinite.flat[(2 * parts + ~trained)[is_infinite]] = True
            losses = np.where(is_infinite, 0, losses)
        sums = np.empty((6, len(losses), self._parts, 2))
        for chunk in chunks(*losses.shape):
            shape = sums[0, chunk].shape
            lines = np.arange(shape[0])[:, None]
            cells = (2 * (lines * self._parts + parts) + ~trained[chunk]).ravel()
            sums[:, chunk] = _weighted_sums(losses[chunk], weights, cells, shape)
        units, total, squares, weight, weight_squares, cross = sums
        mean = ratio(total, weight)
        deviations = np.maximum(squares - 2 * mean * cross + mean**2 * weight_squares, 0)
        variance = ratio(deviations * units, weight**2 * np.maximum(units - 1, 1))
        self._batch_means.append(ratio(total.sum(axis=0), weight.sum(axis=0)))
        self._by_training.append(np.stack([mean, variance, units]))

    def add_units(self, trainings: Trainings) -> None:
        """Add a batch in which every unit weighs the same, however many rows it has."""
        units = trainings.by_unit()
        self.add(units.losses, units.trained, own_units=trainings.own_units)

    def add_rows(self, trainings: Trainings, parts: NDArray[Any]) -> None:
        """Add a batch in which every row weighs the same. `parts` gives each row's part."""
        units = trainings.by_unit(parts)
        parts = parts[units.first_rows]
        self.add(units.losses, units.trained, parts, units.sizes, own_units=trainings.own_units)

    def by_batch(self, part: int = 0) -> Floats:
        """Return a part's mean losses as (2, batches), without the batches that lack a side."""
        means = np.array([each[part] for each in self._batch_means])
        return np.where(self._has_infinite[part], np.nan, means[~np.isnan(means).any(axis=1)]).T

    def heldout_by_training(self) -> Floats:
        """Return each training's mean held-out loss."""
        return np.concatenate([means[:, 0, HELD_OUT] for means, _, _ in self._by_training])

    def error(self, side: int, part: int = 0) -> tuple[float, float]:
        """Return the standard error of a side's mean, and the units that a training has there."""
        figures = np.concatenate([each[:, :, part, side] for each in self._by_training], axis=1)
        means, variances, units = figures[:, figures[2] > 0]
        if self._has_infinite[part, side]:
            return math.nan, float(units.mean())
        # One unit shows no spread, so its variance is the most that the mean allows. A loss in its
        # own units has no such limit, and takes the variance between the trainings.
        of_one = means.var() if self._own_units else abs(means.mean() * (1 - means.mean()))
        return standard_error(np.where(units > 1, variances, of_one), means), float(units.mean())

    def spread(self, means: Floats | list[float], side: int, part: int = 0) -> Spread:
        """Summarize a side's `means`, with a score interval, or in own units with Student's."""
        error, units = self.error(side, part)
        if not self._own_units:
            return Spread.of(means, error, units)
        return Spread.of(means, error * student_widening(units))

    def losses(self, part: int = 0) -> Losses:
        """Return a part's training loss, held-out loss and gap, with their intervals."""
        train_means, heldout_means = self.by_batch(part)
        train = self.spread(train_means, TRAINED, part)
        heldout = self.spread(heldout_means, HELD_OUT, part)
        return Losses(train, heldout, gap_between(train, heldout, heldout_means - train_means))


def _weighted_sums(
    losses: Floats, weights: NDArray[Any] | None, cells: NDArray[Any], shape: tuple[int, ...]
) -> list[NDArray[Any]]:
    """Return each cell's sums of 1, wx, (wx)², w, w² and w²x, for losses x and weights w."""

    def sum_by_cell(terms: NDArray[Any] | None) -> NDArray[Any]:
        return np.bincount(cells, terms, math.prod(shape)).reshape(shape)

    x = losses.ravel()
    if weights is None:
        count, total = sum_by_cell(None), sum_by_cell(x)
        return [count, total, sum_by_cell(x * x), count, count, total]
    w = np.tile(weights, len(losses))
    return [sum_by_cell(terms) for terms in (None, w * x, (w * x) ** 2, w, w * w, w * w * x)]


class LossDifferenceTally:
    """Keeps the differences between two learners' losses, on the same units and splits.

    Args:
        own_units: whether the losses may lie outside [0, 1], or be infinite.
    """

    def __init__(self, *, own_units: bool = False) -> None:
        self._differences, self._own_units = LossTally(), own_units
        self._lowest = self._highest = self._usual = 0.0  # of the differences

    def add(self, first: Floats, second: Floats, trained: Mask) -> None:
        """Add a batch. All three arrays have the shape (trainings, units)."""
        with np.errstate(invalid="ignore"):  # Both losses may be infinite.
            differences = second - first
        self._differences.add(differences, trained, own_units=self._own_units)
        nonzero = differences[np.isfinite(differences) & (differences != 0)]
        self._lowest = float(nonzero.min(initial=self._lowest))
        self._highest = float(nonzero.max(initial=self._highest))
        if self._own_units and len(nonzero):
            self._usual = max(self._usual, float(np.median(np.abs(nonzero))))

    def losses(self) -> Losses:
        """Return the second learner's figures minus the first's, with their intervals."""
        train, heldout = self._differences.by_batch()
        errors = self._error(TRAINED), self._error(HELD_OUT)
        gap = Spread.of(heldout - train, math.hypot(*errors))
        return Losses(Spread.of(train, errors[TRAINED]), Spread.of(heldout, errors[HELD_OUT]), gap)

    def p_value(self) -> float:
        """Return the p-value of the hypothesis that the two held-out losses are equal.

        It is 1 if an infinite loss leaves their difference without a value.
        """
        difference = float(self._differences.by_batch()[HELD_OUT].mean())
        return 1.0 if math.isnan(difference) else p_value(difference, self._error(HELD_OUT))

    def _error(self, side: int) -> float:
        """Return the standard error of the mean difference on the training or the held-out side.

        It is widened by what a few more rows could change, so that a difference on only a few rows
        does not count as significant. An unbounded loss has huge outliers, which cast doubt only if
        they go against the mean.
        """
        error, units = self._differences.error(side)
        step = max(self._highest, -self._lowest) or 1
        if self._own_units:
            is_positive = self._differences.by_batch()[side].mean() > 0
            step = max(self._usual, -self._lowest if is_positive else self._highest)
        return math.hypot(error, Z * step / units)
