"""Evidence says which rows each model trained on, and what the model answered.

It is plain arrays, and all that the statistics and the findings see. A run folder is one source
of evidence (`genbound.runs.evidence`), and arrays built by hand are another.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genbound.evidence.loss import Loss
from genbound.evidence.ranks import order_of_rounded
from genbound.evidence.yardstick import Yardstick

LossMap = Callable[[NDArray[np.float64]], NDArray[np.float64]]  # takes losses into [0, 1]


@dataclass(frozen=True)
class Scores:
    """The models' class scores. Arrays have a line for each training, and a column for each row.

    Attributes:
        margins: whether the scores come from `decision_function`, and so are no probabilities.
        log_odds: the log-odds of the row's own label. It is ±inf at a probability of 1 or 0.
        top: the highest probability. It is NaN for margins.
        squares: the sum of the squared probabilities. It is NaN for margins.
        columns: every class's score, of shape (trainings, rows, classes). It is None above 20
            classes, unless the run had `keep_scores`.
        ranks: by a training's line, the (rows, classes) ranks of its scores within each class.
            Only trainings whose order would be lost in float32 have them.
    """

    margins: bool
    log_odds: NDArray[np.float32]
    top: NDArray[np.float32]
    squares: NDArray[np.float32]
    columns: NDArray[np.float32] | None
    ranks: dict[int, NDArray[Any]] = field(default_factory=dict)

    def in_order(self, trainings: slice) -> NDArray[np.float32]:
        """Return numbers shaped like `columns[trainings]`, in the order of the learner's scores."""
        assert self.columns is not None
        ordered = np.array(order_of_rounded(self.columns[trainings], margins=self.margins))
        for place, line in enumerate(range(len(self.columns))[trainings]):
            if line in self.ranks:
                ordered[place] = self.ranks[line]
        return ordered


class UnitLosses(NamedTuple):
    """The losses of a batch, averaged over the rows of each unit.

    Attributes:
        losses: each unit's mean loss, of shape (trainings, units).
        trained: whether the unit trained, of the same shape.
        first_rows: the column of the batch that holds each unit's first row.
        sizes: the number of rows in each unit, or None if every unit is a single row.
    """

    losses: NDArray[np.float64]
    trained: NDArray[np.bool_]
    first_rows: NDArray[np.intp]
    sizes: NDArray[np.intp] | None


@dataclass(frozen=True, kw_only=True)
class Trainings:
    """A batch of trainings that were all scored on the same rows.

    A row of the batch either trained a model or was held out from it. Any other row of the data
    is unused by these models.

    Attributes:
        rows: the place in the data of each of the batch's rows.
        units: for each row, the number of its unit. Units are independent of each other: a unit is
            a single row, or all the rows of a group.
        blocks: how many trainings each block has. Different blocks were split independently.
        trained: (trainings, rows). It is True where the row trained, and False where held out.
        losses: (trainings, rows), in [0, 1] unless `own_units`.
        own_units: whether the losses are the models' own. They may then be negative or infinite.
        clipped: (trainings, rows). It is True where the loss's scale cuts a loss off.
        labels: each row's position among the classes, or its number in regression.
        predictions: (trainings, rows), of the same kind as `labels`.
        scores: the class scores, or None if the learner gave none.
    """

    rows: NDArray[np.intp]
    units: NDArray[np.intp]
    blocks: tuple[int, ...]
    trained: NDArray[np.bool_]
    losses: NDArray[np.float64]
    own_units: bool = False
    clipped: NDArray[np.bool_] | None = None
    labels: NDArray[Any] | None = None
    predictions: NDArray[Any] | None = None
    scores: Scores | None = None

    @cached_property
    def grouped(self) -> bool:
        """Whether some unit has several rows."""
        return bool(np.bincount(self.units).max() > 1)

    def labels_and_predictions(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Return both arrays, for code that runs only on evidence with labels."""
        assert self.labels is not None
        assert self.predictions is not None
        return self.labels, self.predictions

    def mapped(self, into_unit_range: LossMap) -> Self:
        """Return the batch with its losses taken from their own units into [0, 1]."""
        return replace(self, losses=into_unit_range(self.losses), own_units=False)

    def by_unit(self, parts: NDArray[Any] | None = None) -> UnitLosses:
        """Average the losses over each unit's rows.

        Args:
            parts: a number for each row, such as its class. If it is given, the rows of a group
                that lie in different parts are averaged separately.
        """
        if not self.grouped:
            return UnitLosses(self.losses, self.trained, np.arange(len(self.rows)), None)
        keys = self.units if parts is None else self.units * (int(parts.max()) + 1) + parts
        order = np.argsort(keys, kind="stable")
        _, starts, sizes = np.unique(keys[order], return_index=True, return_counts=True)
        with np.errstate(invalid="ignore"):  # A group may have losses of both ∞ and −∞.
            means = np.add.reduceat(self.losses[:, order], starts, axis=1) / sizes
        return UnitLosses(means, self.trained[:, order[starts]], order[starts], sizes)


Batch = TypeVar("Batch", bound=Trainings)  # any kind of batch


@dataclass(kw_only=True, eq=False, repr=False)
class Evidence:
    """Many trainings on one table. Iterating yields a `Trainings` for one batch at a time.

    The evidence of a run reads each batch from disk when it is needed, so that memory stays
    bounded. There, a batch is a supersample.

    Attributes:
        ids: each row's ID.
        loss: the loss that scored the predictions.
        baseline_losses: each row's loss under a constant guess. Without labels it is the loss
            before training, or NaN if the learner is not pretrained.
        batches: the batches, where they are held in memory.
        classes: the sorted labels, or None unless the task is classification.
        labels: each row's position among the classes, or its number. None without labels.
        groups: each row's group, numbered from 0; or None.
        no_scores: why the trainings have no scores, or None if they have.
        margins: whether the scores are margins, and not probabilities.
        loss_of_scores: whether the loss reads the class probabilities, and not the prediction.
        exact: whether a batch holds every possible split, so that nothing is left to chance.
        repeatable: False if the learner was seen to give two answers for one split and seed.
        members: if the evidence is one given model's, on its training and test rows: whether each
            row trained that model.
        references: in an audit, the evidence of the models that were trained for comparison.

    Examples:
        >>> import genbound
        >>> run = genbound.measure("knn", "wine", supersamples=2, splits=4, jobs=1, progress=False)
        >>> [trainings.trained.shape for trainings in run.evidence()]
        [(4, 178), (4, 178)]
    """

    ids: pd.Index
    loss: Loss
    baseline_losses: NDArray[np.float64]
    batches: Sequence[Trainings] = ()
    classes: list[Any] | None = None
    labels: NDArray[Any] | None = None
    groups: NDArray[np.int64] | None = None
    no_scores: str | None = None
    margins: bool = False
    loss_of_scores: bool = False
    exact: bool = False
    repeatable: bool = True
    members: NDArray[np.bool_] | None = None
    references: "Evidence | None" = None

    def __iter__(self) -> Iterator[Trainings]:
        return iter(self.batches)

    @property
    def own_units(self) -> bool:
        """Whether the losses are the models' own, in any units, as they are without labels."""
        return self.labels is None

    @property
    def has_scale(self) -> bool:
        """Whether the loss can be put into [0, 1] as the bounds and the guarantee need."""
        return not self.own_units or self.loss.scale is not None

    @property
    def losses_before_training(self) -> NDArray[np.float64] | None:
        """Each row's loss under the pretrained model, if it is known and there are no labels."""
        is_known = self.own_units and not np.isnan(self.baseline_losses).any()
        return self.baseline_losses if is_known else None

    @cached_property
    def yardstick(self) -> Yardstick:
        """The usual size and spread of a held-out loss, as the first batch shows them."""
        first = next(iter(self))
        return Yardstick.of(first.losses, first.trained)

    @property
    def loss_unit(self) -> float:
        """The number by which a difference in the loss is divided, before a limit judges it."""
        return self.yardstick.unit if self.own_units else 1.0

    def scaled(self, trainings: Batch) -> Batch:
        """Return a batch with its losses in [0, 1], by the scale that the bounds use."""
        return trainings.mapped(self.loss.clip) if self.own_units else trainings

    def standardized(self, trainings: Batch) -> Batch:
        """Return a batch with its losses in [0, 1], in a way that their units do not affect.

        This depends on the rows, so it serves the findings' levels and the checks, and no bound.
        """
        return trainings.mapped(self.yardstick.standardize) if self.own_units else trainings
