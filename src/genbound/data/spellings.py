"""Text, numbers and dates as files spell them. Nothing here guesses: each spelling is tried."""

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
LONGEST_MARK = max(map(len, MISSING_MARKS))

OTHER_MARK = {".": ",", ",": "."}
CURRENCY = "[$€£¥₹]"
BARE_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"  # as a program writes it
PLAIN_NUMBER = r"[-+]?[\d.,]+(?:e[-+]?\d+)?"
ANY_NUMBER = (
    r"[-+−(]?\s?[$€£¥₹]?\s?[-−]?[.,]?\p{Nd}[\p{Nd}.,'’\p{Zs}]*(e[-+−]?\d+)?\s?[$€£¥₹%]?[-)]?"
)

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


def flags(array: Any) -> Mask:
    return np.asarray(array.to_numpy(zero_copy_only=False), dtype=bool)


def matches(cells: Text, pattern: str) -> Mask:
    return flags(pc.match_substring_regex(cells, f"^(?:{pattern})$", ignore_case=True))


def is_blank(cells: Text) -> Mask:
    return flags(pc.or_(pc.equal(cells, ""), pc.utf8_is_space(cells)))


def is_missing_mark(cells: Text) -> Mask:
    if (pc.min(pc.binary_length(cells)).as_py() or 0) > LONGEST_MARK:
        return np.zeros(len(cells), dtype=bool)
    return flags(pc.is_in(pc.ascii_lower(cells), pa.array(MISSING_MARKS)))


def looks_numeric(cells: Sequence[str]) -> Mask:
    return matches(pa.array(cells, pa.string()), ANY_NUMBER)


def sample(cells: Text, size: int = 200) -> Text:
    """Runs of ten cells, spread evenly over the column."""
    if len(cells) <= 2 * size:
        return cells
    starts = np.linspace(0, len(cells) - 10, size // 10, dtype=int)
    return cells.take(np.add.outer(starts, np.arange(10)).ravel())


def as_series(cells: Text, missing: Mask) -> pd.Series:
    return pc.if_else(missing, None, cells).to_pandas()


def tidy(cells: Text) -> Text:
    """Text with no stray spaces, and one spelling of each accent, space and line end."""
    cells = pc.utf8_trim_whitespace(cells)
    if not pc.all(pc.ascii_is_printable(cells)).as_py():
        cells = pc.replace_substring_regex(cells, "\r\n?", "\n")
        cells = pc.replace_substring_regex(cells, "[\u00a0\u202f\u2009]", " ")
        cells = pc.utf8_trim(cells, "\0\ufeff\u200b ")
        cells = _normalized(cells, "NFC")
    return cells


def tidy_series(cells: Any) -> pd.Series:
    """Return Arrow text, which may have nulls, as a tidied Series in which blanks are missing."""
    cells = tidy(cells.cast(pa.large_string()).fill_null(""))
    return as_series(cells, is_blank(cells))


def _normalized(cells: Text, form: Literal["NFC", "NFKC"]) -> Text:
    # Arrow's own utf8_normalize does not compose accents in every version.
    if pc.all(pc.string_is_ascii(cells)).as_py():
        return cells
    distinct = pc.unique(cells)
    forms = [unicodedata.normalize(form, text) for text in distinct.to_pylist()]
    return pa.array(forms, cells.type).take(pc.index_in(cells, distinct))


def readings(cells: Text, stored: Mask | None) -> dict[str, Numbers]:
    """The cells under each decimal mark, with NaN for each that is then not a number.

    The `stored` cells are those that the file holds as numbers, so their mark is not in doubt.
    """
    cells, scale = _undecorated(pc.utf8_trim_whitespace(cells))
    result = {mark: _read_numbers(cells, mark) / scale for mark in OTHER_MARK}
    if stored is not None:
        result[","] = np.where(stored, result["."], result[","])
    return result


def floats(cells: Text, among: Mask) -> Numbers:
    kept = cells if among.all() else pc.if_else(among, cells, None)
    return np.asarray(kept.cast(pa.float64()).to_numpy(zero_copy_only=False), dtype=np.float64)


def _read_numbers(cells: Text, mark: str) -> Numbers:
    decimal, group = re.escape(mark), re.escape(OTHER_MARK[mark])
    grouped = rf"[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    if mark == ",":  # only commas are put every two digits, as in 1,00,000
        grouped = grouped.split("|")[0]
    digits = rf"\d+|(?:\d+|{grouped}){decimal}\d*|{decimal}\d+"  # 1.234e5 has no thousands
    fits = matches(cells, rf"[-+]?(?:(?:{digits})(?:e[-+]?\d+)?|{grouped}|inf|infinity)")
    if not fits.any():
        return np.full(len(cells), np.nan)
    cells = pc.replace_substring(pc.replace_substring(cells, OTHER_MARK[mark], ""), mark, ".")
    return floats(cells, fits)


def _undecorated(cells: Text) -> tuple[Text, Numbers | float]:
    """The cells with a plain minus in front and no spaces or units, and 100 for percentages."""
    if (matches(cells, PLAIN_NUMBER) | is_missing_mark(cells)).all():
        return cells, 1.0
    cells = _normalized(cells, "NFKC")
    symbols = [sign for sign in CURRENCY[1:-1] if pc.any(pc.match_substring(cells, sign)).as_py()]
    if len(symbols) == 1:  # amounts in two currencies are not one column of numbers
        cells = pc.replace_substring_regex(cells, rf" ?{CURRENCY} ?", "")
    percent = flags(pc.ends_with(cells, "%"))
    for pattern, replacement in (
        ("[−–]", "-"),
        (r" ?%$", ""),
        (r"^\(([\d.,' ]+)\)$", r"-\1"),
        (r"^([\d.,' ]+)-$", r"-\1"),
    ):
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    spaced = matches(cells, r"[-+]?[1-9]\d{0,2}(?:[ '’]\d{3})+(?:[.,]\d*)?")
    cells = pc.if_else(spaced, pc.replace_substring_regex(cells, "[ '’]", ""), cells)
    return cells, np.where(percent, 100.0, 1.0)


def date_readings(cells: Text) -> tuple[Times, Times]:
    """The cells with the day first and with the month first, in UTC; NaT where that fails."""
    distinct = pc.unique(cells)
    texts = np.array(distinct.to_pylist(), dtype=object)

    def fill(times: Times, pattern: str, formats: list[str]) -> Times:
        among, times = matches(distinct, f"(?:{pattern}){TIME}"), times.copy()
        for spelling in formats:
            if (left := among & np.isnat(times)).any():
                parsed = pd.to_datetime(texts[left], format=spelling, errors="coerce", utc=True)
                times[left] = parsed.tz_localize(None).to_numpy()
        return times

    sure = fill(np.full(len(texts), np.datetime64("NaT", "us")), YEAR_FIRST, ["ISO8601", "mixed"])
    sure = fill(sure, NAMED_MONTH, ["mixed"])
    codes = pc.index_in(cells, distinct).to_numpy(zero_copy_only=False)
    day_first, month_first = (
        fill(sure, YEAR_LAST, [day + time for time, day in itertools.product(TIMES, days + DOTTED)])
        for days in (DAY_FIRST, MONTH_FIRST)
    )
    return day_first[codes], month_first[codes]
