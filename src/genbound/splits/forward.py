"""Forward splits train on all rows before a point in time, and hold out the period after it.

The time is cut at its quantiles 0.5, 0.6, … 0.9. The rows before the first cut are period 0, and
only ever train. Each later period is held out once, from a model of all the periods before it.
"""

from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genbound.data.build import one_column
from genbound.data.dataset import Dataset
from genbound.data.wording import counted, listing
from genbound.errors import GenboundError
from genbound.splits import Split
from genbound.stats.small_cells import FEWEST

_OPTION = "time= / --time"  # how messages name the option
_CUT_TENTHS = (5, 6, 7, 8, 9)  # the quantiles of the time at which it is cut, in tenths
# Where many rows share a time, a cut moves far back. A model of so few rows would do badly for
# that reason alone.
_LEAST_TRAINING_SHARE = 0.25


class Period(msgspec.Struct, frozen=True):
    """A period is a stretch of time that one forward split holds out.

    Attributes:
        key: the name under which the split's result is stored.
        start, end: the times of the period's first and last rows, as text.
        train_rows: the number of rows before the period, all of which train.
        rows: the number of rows in the period.
    """

    key: str
    start: str
    end: str
    train_rows: int
    rows: int


class Timeline(msgspec.Struct, frozen=True):
    """A timeline is what a run's manifest records of its forward splits.

    Attributes:
        column: the name of the column of times, or None if the user gave the times as values.
        periods: the held-out periods, earliest first.
    """

    column: str | None
    periods: list[Period]


@dataclass(frozen=True)
class ForwardPlan:
    """A forward plan has a timeline, and for each row of the data the number of its period."""

    timeline: Timeline
    period_of_row: NDArray[np.int64]

    def splits(self, seed: int) -> list[Split]:
        """Return a split for each held-out period. Rows after that period are left out of it."""
        generator = np.random.default_rng(seed)
        splits = []
        for number, period in enumerate(self.timeline.periods, start=1):
            rows = generator.permutation(np.flatnonzero(self.period_of_row <= number))
            own_seed = int(generator.integers(2**31))
            splits.append(Split(period.key, own_seed, rows, self.period_of_row[rows] < number))
        return splits


def plan_forward(dataset: Dataset, time: Any) -> ForwardPlan:
    """Cut the rows into periods, by the user's `time`: a column's name, or a value for each row.

    `period_of_row` numbers each row's period, from 0 for the rows that only ever train.

    Raises:
        GenboundError: if a time is missing or cannot be read, or if no cut is possible.
    """
    name = None
    if isinstance(time, str):
        column = replace(dataset, codes={}).column(time, _OPTION)  # 0.5 and 0.50 are one time.
        name = str(column.name)
    else:
        column = one_column(time, "time", len(dataset), dataset.index)
    times = _read_times(column)
    period_of_row = np.searchsorted(_cuts(times, dataset.groups), times, side="right")
    periods = []
    for number in range(1, period_of_row.max() + 1):
        held_out, before = times[period_of_row == number], int((period_of_row < number).sum())
        start, end = _as_text(held_out.min()), _as_text(held_out.max())
        periods.append(Period(f"forward{number}", start, end, before, len(held_out)))
    return ForwardPlan(Timeline(name, periods), period_of_row.astype(np.int64))


def without_time_feature(dataset: Dataset, name: str | None) -> Dataset:
    """Return the data with the named column of times set aside, if that column is a feature.

    On a random split, a model could look up a row's neighbours in time by this column. Later rows
    have no such neighbours.
    """
    X = dataset.X
    if name is None or not isinstance(X, pd.DataFrame) or name not in X.columns.map(str):
        return dataset
    is_time = X.columns.map(str) == name
    if is_time.all():
        raise GenboundError(
            f"The column {name!r} orders the rows ({_OPTION}), and so is not a feature. No other "
            "feature is left. Add one, or add a copy of that column under another name."
        )
    note = (
        f"The column {name!r} orders the rows, and was taken out of the features. To learn from "
        "the time too, add a copy of the column under another name."
    )
    # `aside` has a function that reads each column which is no feature, so it can still be named.
    aside = {**dataset.aside, name: X.loc[:, is_time].iloc[:, 0].copy}
    return replace(dataset, X=X.loc[:, ~is_time], aside=aside, notes=(*dataset.notes, note))


def _read_times(column: pd.Series) -> NDArray[Any]:
    """Return the times as numbers, durations or dates in UTC, which NumPy can sort."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    column = column.infer_objects()
    if column.dtype.kind == "f":
        column = column.replace([np.inf, -np.inf], np.nan)
    missing = np.flatnonzero(column.isna())
    if len(missing):
        raise GenboundError(
            f"The time is missing in {counted(len(missing), 'row')}: {listing(missing)} (counted "
            f"from 0). Such a row is neither past nor future. Fill in {_OPTION} there, or remove "
            "those rows."
        )
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind in "iufm":
        return np.asarray(column.to_numpy())
    # Any other spelling could be read with the day and the month swapped.
    readable = column if column.dtype.kind == "M" else column.astype(str)
    dates = pd.to_datetime(readable, utc=True, format="ISO8601", errors="coerce")
    if dates.hasnans:
        row = int(np.argmax(dates.isna()))
        raise GenboundError(
            f"{_OPTION} needs dates or numbers, but row {row} (counted from 0) has "
            f"{str(column.iloc[row])!r:.60}. Give numbers, or write the dates as in 2024-01-31. In "
            "Python, pandas.to_datetime converts other spellings."
        )
    return np.asarray(dates.dt.tz_localize(None).to_numpy())


def _cuts(times: NDArray[Any], groups: NDArray[np.int64] | None) -> NDArray[Any]:
    """Return the time at which each held-out period starts, in rising order.

    A cut is left out unless ten rows, or groups, lie on each side of it. So no period's figures
    are those of a few rows.
    """
    units = np.arange(len(times)) if groups is None else groups
    quantiles = np.sort(times)[[len(times) * tenths // 10 for tenths in _CUT_TENTHS]]
    kept = []
    is_free = np.ones(len(times), bool)  # whether a row lies before every cut that was kept
    for cut in np.unique(quantiles)[::-1]:
        before = times < cut
        fewest = min(len(np.unique(units[side])) for side in (before, is_free & ~before))
        if fewest >= FEWEST and before.mean() >= _LEAST_TRAINING_SHARE:
            kept.append(cut)
            is_free = before
    if not kept:
        unit = "rows" if groups is None else "groups"
        distinct = counted(len(np.unique(times)), "distinct time")
        raise GenboundError(
            f"These {len(times):,} rows, with {distinct}, cannot be cut into past and future. A "
            f"cut needs {FEWEST} {unit} on each side, and from 25% to 90% of the rows before it. "
            f"Rows of one time stay together. Give {_OPTION} finer times, or add {unit}."
        )
    return np.array(kept[::-1])


def _as_text(time: np.generic) -> str:
    """Return a time as a report shows it. A date at midnight is shown without its clock time."""
    if isinstance(time, np.datetime64):
        return str(pd.Timestamp(time).floor("s")).removesuffix(" 00:00:00")
    if isinstance(time, np.timedelta64):
        return str(pd.Timedelta(time))
    return str(time).removesuffix(".0")
