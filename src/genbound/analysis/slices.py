"""On whom do the models err, overfit and leak? The figures for each value of a column."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genbound.analysis.audit import Audit, AuditTally, Curves, Roc
from genbound.analysis.differences import (
    Contrast,
    Difference,
    Measured,
    against_the_rest,
)
from genbound.analysis.influence import Codes, Partition
from genbound.analysis.intervals import Spread, holm
from genbound.analysis.losses import Sides
from genbound.analysis.metrics import Figures, Metric
from genbound.analysis.positive import positive_class
from genbound.analysis.question import Found
from genbound.analysis.small_cells import FEWEST, rows_of_rare_classes, units_by_class
from genbound.analysis.withholding import false_loss_names
from genbound.runs.evidence import Evidence, Trainings
from genbound.runs.spec import RunSpec

LEAST_ROWS = 20
MOST_VALUES = 20
MOST_NUMBERS = 10  # a column with more distinct numbers is cut at its quartiles
MISSING, OTHER = "(missing)", "(other)"
_SMALL_CELL = "It is left out here, since some class has few rows in this subgroup."
_TOO_FEW = f"Too few rows: figures need {LEAST_ROWS} in a supersample, or as many groups."


@dataclass(frozen=True)
class Slice:
    column: str
    value: str
    rows: int
    train_loss: Spread | None = None
    heldout_loss: Spread | None = None
    gap: Spread | None = None
    metrics: dict[str, Metric] = field(default_factory=dict)
    audit: Audit | None = None
    differences: dict[str, Difference] = field(default_factory=dict)
    reason: str | None = None  # why it has no figures
    groups: int | None = None  # that have rows in it


@dataclass(frozen=True)
class SliceFindings:
    slices: list[Slice]
    # The same without the rows of rare classes, whose losses would show which slices hold them.
    shareable_slices: list[Slice]


class SliceTally:
    def __init__(self, evidence: Evidence, options: RunSpec) -> None:
        self._evidence = evidence
        self._positive = positive_class(evidence.classes, evidence.labels, options.positive)

    def add(self, trainings: Trainings) -> None:
        """Nothing yet: the slices' pass needs the finished attack."""

    def finish(self, found: Found) -> SliceFindings:
        if found.slices is None:
            return SliceFindings([], [])
        evidence, table = self._evidence, found.slices
        left_out = np.zeros(len(evidence.labels), dtype=bool)
        slices = shareable = self._slices(found, table, left_out)
        if evidence.classes:
            left_out = rows_of_rare_classes(evidence.labels, evidence.groups)
            if left_out.any():
                shareable = self._slices(found, table, left_out)
            shareable = self._without_small_cells(shareable, table, left_out)
        return SliceFindings(slices, shareable)

    def _without_small_cells(
        self, slices: list[Slice], table: pd.DataFrame, left_out: NDArray[np.bool_]
    ) -> list[Slice]:
        """Drop the metrics of any slice that holds fewer than ten rows of some class."""
        labels, groups = self._evidence.labels, self._evidence.groups
        classes, is_small = np.unique(labels[~left_out]), []
        for _, column in table.items():
            codes, values = cut(column)
            is_small += [
                (units_by_class(labels, groups, codes == place)[classes] < FEWEST).any()
                for place in range(len(values))
            ]
        hidden = Metric(None, None, None, _SMALL_CELL)
        return [
            replace(each, metrics=dict.fromkeys(each.metrics, hidden)) if small else each
            for each, small in zip(slices, is_small, strict=True)
        ]

    def _slices(
        self, found: Found, table: pd.DataFrame, left_out: NDArray[np.bool_]
    ) -> list[Slice]:
        """Return every column's slices. The rows that are `left_out` enter no figure."""
        audit = found.of(AuditTally)
        columns = [
            _Column(str(name), values, self._evidence, self._positive, left_out)
            for name, values in table.items()
        ]
        for trainings in self._evidence:
            for column in columns:
                column.add(trainings)
            for guesses in audit.attack(trainings):
                for column in columns:
                    column.curves.add(guesses)
            del trainings  # before the next is read
        slices = [each for column in columns for each in column.slices(audit, found.rows)]
        tests = [test for column in columns for test in column.contrasts()]
        adjusted = holm([contrast.p_value for _, _, contrast in tests]).tolist()
        sound = not false_loss_names(found.warnings)
        for (part, name, contrast), p in zip(tests, adjusted, strict=True):
            part.differences[name] = contrast.judged(p, sound=sound)
        return slices


class _Column:
    def __init__(
        self,
        name: str,
        column: pd.Series,
        evidence: Evidence,
        positive: int | None,
        left_out: NDArray[np.bool_],
    ) -> None:
        self._name, (codes, self._values) = name, cut(column)
        self._sizes = np.bincount(codes).tolist()
        self._groups: list[Any] = [None] * len(self._sizes)
        if evidence.groups is not None:
            self._groups = units_by_class(codes, evidence.groups).tolist()
        # Rows that are left out go to one more slice, which is never reported.
        self._codes = np.where(left_out, len(self._values), codes)
        partition = Partition(self._codes, len(self._values) + int(left_out.any()))
        self._losses = Sides(partition.count)
        self._figures = Figures(evidence, partition, positive)
        self.curves = Curves(partition)
        self._measured: dict[str, list[tuple[Slice, Measured]]] = defaultdict(list)

    def add(self, trainings: Trainings) -> None:
        self._losses.add_rows(trainings, self._codes[trainings.rows])
        self._figures.add(trainings)

    def slices(self, attack: AuditTally, rows: pd.DataFrame) -> list[Slice]:
        sizes, found = self._sizes, []
        for place, (value, units) in enumerate(
            zip(self._values, self._figures.units, strict=False)
        ):
            if units < LEAST_ROWS:
                found.append(
                    Slice(
                        self._name, value, sizes[place], reason=_TOO_FEW, groups=self._groups[place]
                    )
                )
                continue
            loss = self._losses.losses(place)
            audit = replace(self.curves.audit(place, attack, rows), roc=Roc())
            figures = {**vars(loss), "metrics": self._figures.metrics(place), "audit": audit}
            found.append(
                Slice(self._name, value, sizes[place], groups=self._groups[place], **figures)
            )
            train_error, heldout_error = (self._losses.error(side, place)[0] for side in (0, 1))
            for name, mean, error in (
                ("heldout_loss", loss.heldout_loss.mean, heldout_error),
                ("gap", loss.gap.mean, float(np.hypot(train_error, heldout_error))),
                ("audit", audit.auc, audit.standard_error),
            ):
                if mean is not None and error is not None:
                    self._measured[name].append((found[-1], Measured(mean, error, float(units))))
        return found

    def contrasts(self) -> Iterator[tuple[Slice, str, Contrast]]:
        """Yield a slice, a figure's name, and its contrast with the column's other slices."""
        for name, measured in self._measured.items():
            if len(measured) > 1:
                contrasts = against_the_rest([figure for _, figure in measured])
                for (part, _), contrast in zip(measured, contrasts, strict=True):
                    yield part, name, contrast


def cut(column: pd.Series) -> tuple[Codes, list[str]]:
    """Each row's slice, and the slices' names. None of them is empty."""
    ordered = column.dtype.kind in "iufmM"
    if ordered and column.nunique() > MOST_NUMBERS:
        codes, names = _quartiles(column)
    else:
        codes, values = pd.factorize(column if ordered else column.map(str, "ignore"), sort=True)
        names = [_name(value, digits=6) for value in values]
        names = names if len(set(names)) == len(names) else [_name(value) for value in values]
    sizes = np.bincount(codes[codes >= 0], minlength=len(names))
    if len(names) > MOST_VALUES:
        common = np.argsort(-sizes, kind="stable")[: MOST_VALUES - 1]
        codes = np.where(np.isin(codes, common[sizes[common] >= LEAST_ROWS]), codes, len(names))
    names += [OTHER, MISSING]
    used, codes = np.unique(np.where(column.isna(), len(names) - 1, codes), return_inverse=True)
    return codes, [names[code] for code in used]


def _quartiles(column: pd.Series) -> tuple[Codes, list[str]]:
    values = column.dropna().sort_values()
    edges = sorted({_round_edge(values, share) for share in (0.25, 0.5, 0.75)})
    codes = np.sum([(column > edge).fillna(False).to_numpy(bool) for edge in edges], axis=0)
    ends = [_name(edge) for edge in edges]
    between = (f"> {low}, ≤ {high}" for low, high in pairwise(ends))
    return codes, [f"≤ {ends[0]}", *between, f"> {ends[-1]}"]


def _round_edge(values: pd.Series, share: float) -> Any:
    """The roundest value that cuts off this share of the sorted values, to within 0.2% of them."""
    place = min(int(share * (len(values) - 1)), (values < values.iloc[-1]).sum() - 1)
    slack = min(len(values) // 500, place)
    low, edge, high = values.iloc[[place - slack, place, place + slack + 1]].tolist()
    if isinstance(edge, pd.Timestamp):
        rounded = [high.normalize()]
    elif isinstance(edge, pd.Timedelta):
        rounded = []
    else:
        rounded = [type(edge)(float(f"{(low + high) / 2:.{digits}g}")) for digits in range(1, 16)]
    return next((each for each in rounded if low <= each < high), edge)


def _name(value: object, digits: int | None = None) -> str:
    if isinstance(value, float | np.floating):
        return np.format_float_positional(
            value, None if value.is_integer() else digits, fractional=False, trim="-"
        )
    return str(value).removesuffix(" 00:00:00") if isinstance(value, pd.Timestamp) else str(value)
