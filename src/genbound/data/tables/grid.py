"""A file's cells as text, before anything is known of its header or its columns' types."""

import datetime
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from genbound.data.wording import counted, listing, quoted
from genbound.errors import Caution

Text = Any  # an Arrow array of strings, without nulls: an empty cell is ""
Mask = NDArray[np.bool_]


@dataclass
class Remarks:
    """What the user is to be told of how the file was read."""

    file: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    spellings: dict[str, list[str]] = field(default_factory=dict)  # a spelling -> its columns
    cautions: list[Caution] = field(default_factory=list)

    def spelling(self, what: str, column: str) -> None:
        self.spellings.setdefault(what, []).append(column)

    def notes(self) -> list[str]:
        spellings = [f"{what} in {listing(names, 3)}" for what, names in self.spellings.items()]
        lines = (
            ("Read as", ", ".join(self.file)),
            ("Skipped", "; ".join(self.skipped)),
            ("Took", "; ".join(spellings)),
        )
        return [f"{verb} {text}." for verb, text in lines if text]


@dataclass(frozen=True)
class Column:
    name: str
    cells: Text
    lines: NDArray[np.int64]  # where each cell is in the file, counted from 1
    unit: str  # "line", or "row" in a spreadsheet
    stored: Mask | None = None  # cells that the file holds as numbers, so not open to doubt

    def example(self, among: Mask) -> str:
        """The first of these cells and its place, to begin a message."""
        first = int(np.argmax(among))
        return (
            f"Column {quoted(self.name)} has {quoted(self.cells[first].as_py())} "
            f"in {self.unit} {self.lines[first]}"
        )


@dataclass
class Grid:
    columns: list[Text]
    lines: NDArray[np.int64]
    unit: str = "line"
    stored: list[Mask] | None = None
    widths: NDArray[np.int64] | None = None  # each row's fields, where rows can differ in that
    point_is_usual: bool = False  # whether 1.234 is a decimal, for want of other evidence

    def rows(self, start: int, stop: int) -> list[list[str]]:
        parts = [column[start:stop].to_pylist() for column in self.columns]
        return [[cell.strip() for cell in row] for row in zip(*parts, strict=True)]

    def column(self, place: int, name: str) -> Column:
        stored = None if self.stored is None else self.stored[place]
        return Column(name, self.columns[place], self.lines, self.unit, stored)

    def keep(self, rows: Mask) -> None:
        if rows.all():
            return
        kept = np.flatnonzero(rows)
        contiguous = len(kept) and kept[-1] - kept[0] + 1 == len(kept)
        for place, cells in enumerate(self.columns):  # one at a time, to hold one copy at most
            self.columns[place] = cells[kept[0] : kept[-1] + 1] if contiguous else cells.take(kept)
        self.lines = self.lines[rows]
        self.stored = None if self.stored is None else [mask[rows] for mask in self.stored]
        self.widths = None if self.widths is None else self.widths[rows]

    def places(self, rows: Mask) -> str:
        lines = self.lines[rows]
        return f"{self.unit}{'s' if len(lines) > 1 else ''} {listing(lines, 3)}"

    def skip(self, rows: Mask, what: str, remarks: Remarks) -> None:
        if rows.any():
            remarks.skipped.append(f"{counted(int(rows.sum()), what)} ({self.places(rows)})")
            self.keep(~rows)


def grid_of_values(columns: Iterable[Sequence[Any]], lines: Sequence[int], unit: str) -> Grid:
    """The grid of a format whose cells have types of their own."""
    texts, stored = [], []
    for values in columns:
        texts.append(pa.array([_as_text(value) for value in values], pa.string()))
        stored.append(np.array([type(value) in (int, float) for value in values], dtype=bool))
    return Grid(texts, np.array(lines, dtype=np.int64), unit, stored)


def _as_text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds()!r}e0"  # the exponent rules out a thousands point
    return str(value).encode(errors="backslashreplace").decode()  # JSON allows half an emoji


def flags(array: Any) -> Mask:
    return np.asarray(array.to_numpy(zero_copy_only=False), dtype=bool)


def matches(cells: Text, pattern: str) -> Mask:
    return flags(pc.match_substring_regex(cells, f"^(?:{pattern})$", ignore_case=True))


def is_blank(cells: Text) -> Mask:
    return flags(pc.or_(pc.equal(cells, ""), pc.utf8_is_space(cells)))


def sample(cells: Text, size: int = 200) -> Text:
    """Cells spread evenly over the column."""
    if len(cells) <= 2 * size:
        return cells
    # Slices, as take() would first join all the chunks of a long column.
    starts = np.linspace(0, len(cells) - 10, size // 10, dtype=int)
    return pa.array([text for at in starts for text in cells[at : at + 10].to_pylist()], cells.type)


def tidy(cells: Text) -> Text:
    """Text with no stray spaces, and one spelling of each accent, space and line end."""
    cells = pc.utf8_trim_whitespace(cells)
    if not pc.all(pc.ascii_is_printable(cells)).as_py():
        cells = pc.replace_substring_regex(cells, "\r\n?", "\n")
        cells = pc.replace_substring_regex(cells, "[\u00a0\u202f\u2009]", " ")
        cells = pc.utf8_trim(cells, "\0\ufeff\u200b ")
        cells = normalized(cells, "NFC")
    return cells


def normalized(cells: Text, form: Literal["NFC", "NFKC"]) -> Text:
    # Arrow's own utf8_normalize does not compose accents in every version.
    if pc.all(pc.string_is_ascii(cells)).as_py():
        return cells
    distinct = pc.unique(cells)
    forms = [unicodedata.normalize(form, text) for text in distinct.to_pylist()]
    return pa.array(forms, cells.type).take(pc.index_in(cells, distinct))
