"""Numbers as they are spelt in files. Nothing here guesses: each spelling is tried in full."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from genbound.data.tables.grid import Column, Mask, Text, flags, matches, normalized, sample

Numbers = NDArray[np.float64]

MISSING_MARKS = (
    "", "na", "n/a", "n.a.", "nan", "-nan", "nat", "<na>", "null", "none", "nil", "missing", "?",
    ".", "..", "-", "--", "–", "—", "\\n", "#n/a", "#nv", "#div/0!", "#value!", "#ref!", "#num!",
    "#name?", "#null!",
)  # fmt: skip
LONGEST_MARK = max(map(len, MISSING_MARKS))
OTHER_MARK = {".": ",", ",": "."}
CURRENCY = "[$€£¥₹]"
PLAIN_NUMBER = r"[-+]?[\d.,]+(?:e[-+]?\d+)?"
ANY_NUMBER = (
    r"[-+−(]?\s?[$€£¥₹]?\s?[-−]?[.,]?\p{Nd}[\p{Nd}.,'’\p{Zs}]*(e[-+−]?\d+)?\s?[$€£¥₹%]?[-)]?"
)


def is_missing_mark(cells: Text) -> Mask:
    if (pc.min(pc.utf8_length(cells)).as_py() or 0) > LONGEST_MARK:
        return np.zeros(len(cells), dtype=bool)
    return flags(pc.is_in(pc.ascii_lower(cells), pa.array(MISSING_MARKS)))


def looks_numeric(cells: Sequence[str]) -> Mask:
    return matches(pa.array(cells, pa.string()), ANY_NUMBER)


def readings(column: Column, both: bool = False) -> dict[str, Numbers]:
    """The column under each decimal mark, with NaN for each cell that is then not a number.

    Unless `both` is set, the comma is left out where plain numbers rule it out.
    """
    cells = pc.utf8_trim_whitespace(column.cells)
    plain = _plain_numbers(cells)
    if plain is not None and not pc.any(pc.match_substring(cells, ".")).as_py():
        return {".": plain, ",": plain}
    if plain is not None and column.stored is None and not both:
        some = sample(cells)
        if np.isnan(_read(some, ",")).sum() > np.isnan(_read(some, ".")).sum():
            return {".": plain}
    cells, scale = _undecorated(cells)
    result = {mark: _read(cells, mark) / scale for mark in OTHER_MARK}
    if column.stored is not None:
        result[","] = np.where(column.stored, result["."], result[","])
    return result


def _plain_numbers(cells: Text) -> Numbers | None:
    try:
        _floats(sample(cells), ~is_missing_mark(sample(cells)))  # a failing cast is slow
        return _floats(cells, ~is_missing_mark(cells))
    except pa.ArrowInvalid:
        return None


def _floats(cells: Text, among: Mask) -> Numbers:
    kept = cells if among.all() else pc.if_else(among, cells, None)
    return np.asarray(kept.cast(pa.float64()).to_numpy(zero_copy_only=False), dtype=np.float64)


def _read(cells: Text, mark: str) -> Numbers:
    decimal, group = re.escape(mark), re.escape(OTHER_MARK[mark])
    grouped = rf"[1-9]\d{{0,2}}(?:{group}\d{{3}})+|[1-9]\d?(?:{group}\d\d)+{group}\d{{3}}"
    if mark == ",":  # only commas are put every two digits, as in 1,00,000
        grouped = grouped.split("|")[0]
    digits = rf"(?:\d+|{grouped})(?:{decimal}\d*)?|{decimal}\d+"
    fits = matches(cells, rf"[-+]?(?:(?:{digits})(?:e[-+]?\d+)?|inf|infinity)")
    if not fits.any():
        return np.full(len(cells), np.nan)
    cells = pc.replace_substring(pc.replace_substring(cells, OTHER_MARK[mark], ""), mark, ".")
    return _floats(cells, fits)


def _undecorated(cells: Text) -> tuple[Text, Numbers | float]:
    """The cells with a plain minus in front and no spaces or units, and 100 for percentages."""
    if (matches(cells, PLAIN_NUMBER) | is_missing_mark(cells)).all():
        return cells, 1.0
    cells = normalized(cells, "NFKC")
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
