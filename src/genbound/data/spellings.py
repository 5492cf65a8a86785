"""This module parses the ways in which files write text, missing values, numbers and dates.

Nothing here guesses. Where a cell can be read in two ways, as 1.234 and 01/02/2024 can, a function
returns both readings, and the module `columns` chooses between them. The *decimal mark* is the
point or comma before a number's fraction.
"""

import itertools
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Text = Any  # an Arrow array of strings, without nulls: an empty cell is ""
Mask = NDArray[np.bool_]
Numbers = NDArray[np.float64]
Times = NDArray[np.datetime64]

MISSING_MARKS = (
    "", "na", "n/a", "n.a.", "nan", "-nan", "nat", "<na>", "null", "none", "nil", "missing", "?",
    ".", "..", "-", "--", "–", "—", "\\n", "#n/a", "#nv", "#div/0!", "#value!", "#ref!", "#num!",
    "#name?", "#null!",
)  # fmt: skip

OTHER_MARK = {".": ",", ",": "."}  # for each decimal mark, the mark that groups thousands
CURRENCY = "[$€£¥₹]"
BARE_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"  # as a program writes it
# Whatever looks like a number, with any sign, currency, percent sign and grouping of digits.
ANY_NUMBER = (
    r"[-+−(]?\s?[$€£¥₹]?\s?[-−]?[.,]?\p{Nd}[\p{Nd}.,'’\p{Zs}]*(e[-+−]?\d+)?\s?[$€£¥₹%]?[-)]?"
)
# For each decimal mark, this matches digits grouped by the other mark: 1,000, or India's 1,00,000.
_GROUPED_DIGITS = {
    ".": r"[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3}",
    ",": r"[1-9]\d{0,2}(?:\.\d{3})+",
}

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


def matches(cells: Text, pattern: str) -> Mask:
    """Mark the cells that match a regular expression from start to end, in any letter case."""
    return np.asarray(pc.match_substring_regex(cells, f"^(?:{pattern})$", ignore_case=True))


def is_blank(cells: Text) -> Mask:
    """Mark the cells that are empty or hold only white space."""
    return np.asarray(pc.or_(pc.equal(cells, ""), pc.utf8_is_space(cells)))


def is_missing_mark(cells: Text) -> Mask:
    """Mark the cells that are empty, or hold a sign for a missing value such as NA or ?."""
    return np.asarray(pc.is_in(pc.ascii_lower(cells), pa.array(MISSING_MARKS)))


def looks_numeric(cells: Sequence[str]) -> Mask:
    """Mark the strings that look like numbers, however these are written."""
    return matches(pa.array(cells, pa.string()), ANY_NUMBER)


def sample(cells: Text) -> Text:
    """Return 20 evenly spread stretches of ten cells, or the whole column if it is short."""
    if len(cells) <= 400:
        return cells
    starts = np.linspace(0, len(cells) - 10, 20, dtype=int)
    return cells.take(np.add.outer(starts, np.arange(10)).ravel())


def as_series(cells: Text, missing: Mask) -> pd.Series:
    """Return the cells as a Series of text, with a missing value wherever `missing` is true."""
    return pc.if_else(missing, None, cells).to_pandas()


def tidy(cells: Text) -> Text:
    """Return the cells without stray spaces, and with plain accents, spaces and line ends."""
    cells = pc.utf8_trim_whitespace(cells)
    if pc.all(pc.ascii_is_printable(cells)).as_py():
        return cells
    cells = pc.replace_substring_regex(cells, "\r\n?", "\n")
    cells = pc.replace_substring_regex(cells, "[\u00a0\u202f\u2009]", " ")
    return _normalized(pc.utf8_trim(cells, "\0\ufeff\u200b "), "NFC")


def tidy_series(cells: Any) -> pd.Series:
    """Return Arrow text, which may have nulls, as a tidied Series in which blanks are missing."""
    cells = tidy(cells.cast(pa.large_string()).fill_null(""))
    return as_series(cells, is_blank(cells))


def _normalized(cells: Text, form: Literal["NFC", "NFKC"]) -> Text:
    """Return the cells in one of Unicode's normal forms."""
    # Arrow's own utf8_normalize does not compose accents in every version.
    distinct = pc.unique(cells)
    forms = [unicodedata.normalize(form, text) for text in distinct.to_pylist()]
    return pa.array(forms, cells.type).take(pc.index_in(cells, distinct))


def number_readings(cells: Text) -> dict[str, Numbers]:
    """Return the values of `tidy` cells for the decimal marks "." and ",". A non-number is NaN.

    >>> number_readings(pa.array(["1.234", "2,5", "(50)"]))[","].tolist()
    [1234.0, 2.5, -50.0]
    """
    cells, divisors = _without_symbols(cells)
    return {mark: _parse_numbers(cells, mark) / divisors for mark in OTHER_MARK}


def floats(cells: Text, among: Mask) -> Numbers:
    """Return the cells marked by `among`, which are plain numbers, as floats. Others are NaN."""
    return np.asarray(pc.if_else(among, cells, None).cast(pa.float64()))


def _parse_numbers(cells: Text, mark: str) -> Numbers:
    """Return the values of cells without symbols, given the decimal mark. A non-number is NaN."""
    decimal, grouped = re.escape(mark), _GROUPED_DIGITS[mark]
    digits = rf"\d+|(?:\d+|{grouped}){decimal}\d*|{decimal}\d+"  # 1.234e5 has no thousands
    fits = matches(cells, rf"[-+]?(?:(?:{digits})(?:e[-+]?\d+)?|{grouped}|inf|infinity)")
    cells = pc.replace_substring(pc.replace_substring(cells, OTHER_MARK[mark], ""), mark, ".")
    return floats(cells, fits)


def _without_symbols(cells: Text) -> tuple[Text, Numbers | float]:
    """Strip numbers of their currency, percent signs and inner spaces, and put any minus first.

    Returns:
        The stripped cells, and what to divide their values by: 100 for a percentage, or else 1.
    """
    if (matches(cells, r"[-+]?[\d.,]+(?:e[-+]?\d+)?") | is_missing_mark(cells)).all():
        return cells, 1.0
    # This turns variants, such as full-width digits, into the plain characters.
    cells = _normalized(cells, "NFKC")
    symbols = [sign for sign in CURRENCY[1:-1] if pc.any(pc.match_substring(cells, sign)).as_py()]
    if len(symbols) == 1:  # amounts in two currencies are not one column of numbers
        cells = pc.replace_substring_regex(cells, rf" ?{CURRENCY} ?", "")
    is_percentage = np.asarray(pc.ends_with(cells, "%"))
    cells = pc.replace_substring_regex(cells, "[−–]", "-")
    cells = pc.replace_substring_regex(cells, r" ?%$", "")
    # Accountants write -50 as (50) or as 50-.
    cells = pc.replace_substring_regex(cells, r"^\(([\d.,' ]+)\)$", r"-\1")
    cells = pc.replace_substring_regex(cells, r"^([\d.,' ]+)-$", r"-\1")
    # Spaces and apostrophes are dropped only where they group thousands, as in 1 234.
    spaced = matches(cells, r"[-+]?[1-9]\d{0,2}(?:[ '’]\d{3})+(?:[.,]\d*)?")
    cells = pc.if_else(spaced, pc.replace_substring_regex(cells, "[ '’]", ""), cells)
    return cells, np.where(is_percentage, 100.0, 1.0)


def date_readings(cells: Text) -> tuple[Times, Times]:
    """Return the cells as times in UTC, read with the day first and with the month first.

    A date whose order is certain, such as 2024-01-02, is the same in both. A cell that is not a
    date in one of the two orders is NaT (not a time) in that result.
    """
    distinct = pc.unique(cells)
    texts = np.array(distinct.to_pylist(), dtype=object)

    def fill(times: Times, pattern: str, formats: list[str]) -> Times:
        """Return a copy of `times`, in which each NaT is parsed if its text matches the pattern."""
        among, times = matches(distinct, f"(?:{pattern}){TIME}"), times.copy()
        for spelling in formats:
            if (left := among & np.isnat(times)).any():
                parsed = pd.to_datetime(texts[left], format=spelling, errors="coerce", utc=True)
                times[left] = parsed.tz_localize(None).to_numpy()
        return times

    sure = fill(np.full(len(texts), np.datetime64("NaT", "us")), YEAR_FIRST, ["ISO8601", "mixed"])
    sure = fill(sure, NAMED_MONTH, ["mixed"])
    codes = np.asarray(pc.index_in(cells, distinct))
    day_first, month_first = (
        fill(sure, YEAR_LAST, [day + time for time, day in itertools.product(TIMES, days + DOTTED)])
        for days in (DAY_FIRST, MONTH_FIRST)
    )
    return day_first[codes], month_first[codes]
