"""The losses, the metrics and the attack's success in each slice of a column.

A slice is a subgroup: the rows that have one value, or one range of values, in the column.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from genbound.evidence import Evidence, Trainings
from genbound.stats.arrays import Floats, Mask
from genbound.stats.attack import Guesses
from genbound.stats.cutting import LEAST_ROWS, Slicing
from genbound.stats.differences import Contrast, Difference, Measured, against_the_rest
from genbound.stats.influence import RowParts
from genbound.stats.intervals import Spread
from genbound.stats.metrics import RATES, Metric, MetricTally
from genbound.stats.roc import Audit, Roc, RocTally
from genbound.stats.sides import HELD_OUT, TRAINED, LossTally
from genbound.stats.small_cells import units_by_class

# Why a small slice has no figures.
_TOO_FEW = (
    f"Too few rows: figures need {LEAST_ROWS // 2} in training and {LEAST_ROWS // 2} held out, or "
    "as many groups."
)


@dataclass(frozen=True)
class Slice:
    """The figures of a subgroup: the rows that have one `value` in a `column`.

    Attributes:
        column: the column's name. Crossed columns are named as in "sex+race", and their values as
            in "Female & White".
        differences: how `heldout_loss`, `gap` and the `audit`'s AUC differ from the rest of the
            column. With two classes, it also has the held-out `recall`, `false_positive_rate`,
            `precision` and `selection_rate`.
        reason: why the slice has no figures.
        groups: how many groups have rows in the slice, if there are groups.
    """

    column: str
    value: str
    rows: int
    train_loss: Spread | None = None
    heldout_loss: Spread | None = None
    gap: Spread | None = None
    metrics: dict[str, Metric] = field(default_factory=dict)
    audit: Audit | None = None
    differences: dict[str, Difference] = field(default_factory=dict)
    reason: str | None = None
    groups: int | None = None


class SliceTally:
    """Keeps the figures of every slice of one column.

    Args:
        slicing: the column's slices.
        evidence: the source of the batches.
        positive: the positive class, if there are two classes.
        left_out: the rows that enter no figure.
    """

    def __init__(
        self, slicing: Slicing, evidence: Evidence, positive: int | None, left_out: Mask
    ) -> None:
        """Count each slice's rows, and start empty tallies of losses, metrics and guesses."""
        codes, names = slicing.codes, slicing.names
        sizes, units = np.bincount(codes).tolist(), units_by_class(codes, evidence.groups).tolist()
        has_groups = evidence.groups is not None
        self._blank_slices = [
            Slice(slicing.title, name, rows, groups=groups if has_groups else None)
            for name, rows, groups in zip(names, sizes, units, strict=True)
        ]
        # Rows that are left out go to one more slice, which is never reported.
        self._codes = np.where(left_out, len(names), codes)
        parts = RowParts(self._codes, len(names) + int(left_out.any()))
        self._losses = LossTally(parts.count)
        self._metrics = MetricTally(evidence, parts, positive)
        self._roc = RocTally(parts)

    def add(self, trainings: Trainings) -> None:
        """Add a batch of trainings."""
        self._losses.add_rows(trainings, self._codes[trainings.rows])
        self._metrics.add(trainings)

    def add_guesses(self, guesses: Guesses) -> None:
        """Add the attack's guesses at one block of trainings."""
        self._roc.add(guesses)

    def slices(self, blank_audit: Audit, exposure: Floats, exposed: Mask | None) -> list[Slice]:
        """Return the slices, still without differences. The arguments are `RocTally.audit`'s."""
        slices = []
        for part, blank in enumerate(self._blank_slices):
            if self._metrics.units[part].min() < LEAST_ROWS / 2:
                slices.append(replace(blank, reason=_TOO_FEW))
                continue
            audit = replace(self._roc.audit(blank_audit, exposure, exposed, part), roc=Roc())
            losses, metrics = self._losses.losses(part), self._metrics.metrics(part)
            slices.append(replace(blank, **vars(losses), metrics=metrics, audit=audit))
        return slices

    def contrasts(self, slices: list[Slice]) -> Iterator[tuple[Slice, str, Contrast]]:
        """Yield a slice, a figure's name, and that figure's contrast with the other slices'.

        `slices` has every slice in order. A figure that is None there enters no contrast.

        A contrast is a difference and its standard error. The figures are the held-out loss, the
        gap, the membership attack's AUC (named "audit"), and with two classes, rates such as the
        recall.
        """
        measured: dict[str, dict[int, Measured]] = defaultdict(dict)
        for part, each in enumerate(slices):
            if not (each.heldout_loss and each.gap and each.audit):
                continue
            units = float(self._metrics.units[part, HELD_OUT])
            train_error, _ = self._losses.error(TRAINED, part)
            heldout_error, _ = self._losses.error(HELD_OUT, part)
            gap_error = float(np.hypot(train_error, heldout_error))
            losses = {
                "heldout_loss": Measured(each.heldout_loss.mean, heldout_error, units),
                "gap": Measured(each.gap.mean, gap_error, units),
            }
            for name, loss in losses.items():
                if not np.isnan(loss.mean):  # as it is if some loss is infinite
                    measured[name][part] = loss
            if each.audit.auc is not None and each.audit.standard_error is not None:
                # An AUC of 1 has no variance, although a single row could change it.
                error = max(each.audit.standard_error, 1 / units)
                measured["audit"][part] = Measured(each.audit.auc, error, units)
            for name in RATES:
                heldout = each.metrics[name].heldout if name in each.metrics else None
                rate = self._metrics.to_compare(name, part, heldout) if heldout else None
                if rate:
                    measured[name][part] = rate
        for name, by_part in measured.items():
            if len(by_part) > 1:
                contrasts = against_the_rest(list(by_part.values()))
                for part, contrast in zip(by_part, contrasts, strict=True):
                    yield slices[part], name, contrast
