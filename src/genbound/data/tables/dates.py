"""Dates as they are spelt in files."""

import itertools
import re
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from genbound.data.tables.grid import Column, Mask, Remarks, Text, matches, sample
from genbound.errors import GenboundError

MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
YEAR_FIRST = r"\d{4}[-/.]\d\d?[-/.]\d\d?"
YEAR_LAST = r"\d\d?[-/.]\d\d?[-/.]\d{4}|\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d"
NAMED_MONTH = rf"\d\d?[- ]{MONTH}[- ]\d\d(?:\d\d)?|{MONTH} \d\d?,? \d{{4}}"
TIME = r"(?:[T ]\d\d?:\d\d[-+:.\d ]*(?:z|utc|am|pm)?)?"
DATE = f"(?:{YEAR_FIRST}|{YEAR_LAST}|{NAMED_MONTH}){TIME}"

DAY_FIRST = ("%d/%m/%Y", "%d-%m-%Y", "%d/%m/%y")
MONTH_FIRST = ("%m/%d/%Y", "%m-%d-%Y", "%m/%d/%y")
DOTTED = ("%d.%m.%Y", "%d.%m.%y")  # no country puts the month first between points
TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S.%f", " %I:%M %p", " %I:%M:%S %p")
MOSTLY = 0.9

Times = NDArray[np.datetime64]


def read_dates(column: Column, missing: Mask, order: str | None, remarks: Remarks) -> Times | None:
    """The column's dates, in UTC if they have a zone, or None if it is not a column of dates."""
    present = column.cells.filter(pa.array(~missing))
    if not len(present) or matches(sample(present), DATE).mean() < MOSTLY / 2:
        return None
    distinct = pc.unique(column.cells)
    codes = pc.index_in(column.cells, distinct).to_numpy(zero_copy_only=False)
    day_first, month_first = (times[codes] for times in _both_orders(distinct))
    failed_day, failed_month = np.isnat(day_first) & ~missing, np.isnat(month_first) & ~missing
    by_day = order == "day" if order else failed_day.sum() <= failed_month.sum()
    times, failed = (day_first, failed_day) if by_day else (month_first, failed_month)
    if (failed_day & failed_month).sum() > max(1, (1 - MOSTLY) * len(present)):
        return None
    remedy = "or leave the column out with --ignore."
    if failed.any():
        unlike = f"with the {order} first (--date-order)" if order else "like the others"
        raise GenboundError(
            f"{column.example(failed)}, which is not a date {unlike}. Correct it, {remedy}"
        )
    differ = (day_first != month_first) & ~missing
    if differ.any() and not order and not (failed_day | failed_month).any():
        first = np.argmax(differ)
        raise GenboundError(
            f"{column.example(differ)}, which may be {day_first[first].astype('M8[D]')} or "
            f"{month_first[first].astype('M8[D]')}, and no other date there settles it. "
            f"Say which comes first with --date-order day or --date-order month, {remedy}"
        )
    if differ.any():
        remarks.spelling(f"the {'day' if by_day else 'month'} to come first", column.name)
    return np.asarray(times)


def are_day_counts(column: Column, values: NDArray[Any]) -> bool:
    """Whether a column named as a date holds a spreadsheet's numbers for 1954 to 2064."""
    named = (
        re.search(r"(?<![A-Za-z])(date|DATE)(?![A-Za-z])|Date(?![a-z])", column.name) is not None
    )
    return named and not ((values < 20_000) | (values > 60_000)).any()


def from_day_counts(days: NDArray[Any]) -> Times:
    times = pd.to_datetime(days, unit="D", origin="1899-12-30").round("s")
    return np.asarray(times, dtype="datetime64[us]")


def _both_orders(distinct: Text) -> tuple[Times, Times]:
    texts = np.array(distinct.to_pylist(), dtype=object)
    times = np.full(len(texts), np.datetime64("NaT", "us"))
    _fill(times, texts, matches(distinct, YEAR_FIRST + TIME), ["ISO8601", "mixed"])
    _fill(times, texts, matches(distinct, f"(?:{NAMED_MONTH}){TIME}"), ["mixed"])
    year_last = matches(distinct, f"(?:{YEAR_LAST}){TIME}")
    day_first, month_first = times, times.copy()
    for result, days in ((day_first, DAY_FIRST), (month_first, MONTH_FIRST)):
        formats = [day + time for time, day in itertools.product(TIMES, days + DOTTED)]
        _fill(result, texts, year_last, formats)
    return day_first, month_first


def _fill(times: Times, texts: NDArray[Any], among: Mask, formats: list[str]) -> None:
    for spelling in formats:
        left = among & np.isnat(times)
        if left.any():
            parsed = pd.to_datetime(texts[left], format=spelling, errors="coerce", utc=True)
            times[left] = parsed.tz_localize(None).to_numpy()
