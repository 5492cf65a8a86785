"""On whom do the models err, overfit and leak? The figures for each value of a column."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from genbound.analysis.audit import Audit, AuditTally, Curves, Roc
from genbound.analysis.differences import (
    Contrast,
    Difference,
    Measured,
    against_the_rest,
    unsound_because,
)
from genbound.analysis.influence import Codes, Partition
from genbound.analysis.intervals import Spread, holm
from genbound.analysis.losses import Sides
from genbound.analysis.metrics import Figures, Metric
from genbound.analysis.positive import positive_class
from genbound.analysis.question import Found
from genbound.runs.evidence import Evidence, Trainings
from genbound.runs.spec import RunSpec

LEAST_ROWS = 20
MOST_VALUES = 20
MOST_NUMBERS = 10  # a column with more distinct numbers is cut at its quartiles
MISSING, OTHER = "(missing)", "(other)"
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


@dataclass(frozen=True)
class SliceFindings:
    slices: list[Slice]


class SliceTally:
    def __init__(self, evidence: Evidence, options: RunSpec) -> None:
        self._evidence = evidence
        self._positive = positive_class(evidence.classes, evidence.labels, options.positive)

    def add(self, trainings: Trainings) -> None:
        """Nothing yet: the slices' pass needs the finished attack."""

    def finish(self, found: Found) -> SliceFindings:
        if found.slices is None:
            return SliceFindings([])
        audit = found.of(AuditTally)
        columns = [
            _Column(str(name), values, self._evidence, self._positive)
            for name, values in found.slices.items()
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
        sound = not unsound_because(found.warnings)
        for (part, name, contrast), p in zip(tests, adjusted, strict=True):
            part.differences[name] = contrast.judged(p, sound=sound)
        return SliceFindings(slices)


class _Column:
    def __init__(
        self, name: str, column: pd.Series, evidence: Evidence, positive: int | None
    ) -> None:
        self._name, (self._codes, self._values) = name, cut(column)
        partition = Partition(self._codes, len(self._values))
        self._losses = Sides(partition.count)
        self._figures = Figures(evidence, partition, positive)
        self.curves = Curves(partition)
        self._measured: dict[str, list[tuple[Slice, Measured]]] = defaultdict(list)

    def add(self, trainings: Trainings) -> None:
        self._losses.add_rows(trainings, self._codes[trainings.rows])
        self._figures.add(trainings)

    def slices(self, attack: AuditTally, rows: pd.DataFrame) -> list[Slice]:
        sizes, found = np.bincount(self._codes).tolist(), []
        for place, (value, units) in enumerate(zip(self._values, self._figures.units, strict=True)):
            if units < LEAST_ROWS:
                found.append(Slice(self._name, value, sizes[place], reason=_TOO_FEW))
                continue
            loss = self._losses.losses(place)
            audit = replace(self.curves.audit(place, attack, rows), roc=Roc())
            figures = {**vars(loss), "metrics": self._figures.metrics(place), "audit": audit}
            found.append(Slice(self._name, value, sizes[place], **figures))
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
