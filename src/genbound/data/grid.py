"""This module holds a file's cells as text, before the header and the columns' types are known."""

import datetime
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from genbound.data import spellings
from genbound.data.spellings import Mask, Numbers, Text
from genbound.data.wording import listing, quoted

Integers = NDArray[np.int64]

BATCH_CELLS = 1 << 14  # cells are worked on in batches that fit the processor's cache


@dataclass(frozen=True)
class Column:
    """A column holds its cells as text, and knows where each is in the file.

    Attributes:
        written: the cells exactly as the file has them.
        lines: the number of each cell's line, counted from 1.
        unit: what messages call a line, such as "row" in a spreadsheet.
        stored: marks the cells that the file stores as numbers and not as text, as Excel can.
        objects: the cells as Python objects, if some are lists, which text cannot hold.
    """

    name: str
    written: Text
    lines: Integers
    unit: str
    stored: Mask | bool = False
    objects: pd.Series | None = None

    @cached_property
    def cells(self) -> Text:
        """Return the cells without stray spaces, and with one spelling of each accent."""
        return spellings.tidy(self.written)

    @cached_property
    def missing(self) -> Mask:
        """Mark the cells that are empty, or hold a sign for a missing value such as NA."""
        return spellings.is_missing_mark(self.cells)

    @cached_property
    def numbers(self) -> dict[str, Numbers]:
        """Return the cells' values for the decimal marks "." and ",". A non-number gives NaN."""
        values = spellings.number_readings(self.cells)
        return values | {",": np.where(self.stored, values["."], values[","])}

    def example(self, among: Mask) -> str:
        """Return the start of a message that shows the first marked cell and its line."""
        first = int(np.argmax(among))
        cell = quoted(self.written[first].as_py())
        return f"Column {quoted(self.name)} has {cell} in {self.unit} {self.lines[first]}"


@dataclass
class Grid:
    """A grid holds the rows of a file as text. The rows may differ in length.

    All cells lie in one Arrow array, so that one call can work on thousands of columns. A *place*
    is the number of a column, counted from 0, and a *position* is an index into that array.

    Attributes:
        cells: the rows one after another, and then one empty cell, which pads the short rows.
        stored: marks the cells that the file stores as numbers.
        starts: the position of each row's first cell.
        widths: the number of cells in each row.
        lines: each row's line in the file, counted from 1. The keys of JSON objects make a header
            that has no line, and its number is 0.
        unit: what messages call a line, such as "row" in a spreadsheet.
        point_is_usual: whether 1.234 is a decimal in this format, if nothing shows otherwise.
        objects: for the place of each column that holds lists, its cells as Python objects. Each
            Series is indexed by line.
    """

    cells: Text
    stored: Mask
    starts: Integers
    widths: Integers
    lines: Integers
    unit: str = "line"
    point_is_usual: bool = False
    objects: dict[int, pd.Series] = field(default_factory=dict)

    @classmethod
    def of_text(cls, rows: Iterable[tuple[int, Sequence[str]]], **settings: Any) -> "Grid":
        """Build a grid from pairs of a line's number and its cells.

        `settings` sets further attributes of the grid, such as `unit`.
        """
        batches, lines, lengths = [], [], []
        batch: list[str] = []
        for line, row in rows:
            batch += row
            lines.append(line)
            lengths.append(len(row))
            if len(batch) >= BATCH_CELLS:  # Python's strings take far more memory than Arrow's
                batches.append(pa.array(batch, pa.large_string()))
                batch.clear()
        cells = pa.concat_arrays([*batches, pa.array([*batch, ""], pa.large_string())])
        stored, widths = np.zeros(len(cells), dtype=bool), np.array(lengths, dtype=np.int64)
        return cls(cells, stored, widths.cumsum() - widths, widths, np.array(lines), **settings)

    @classmethod
    def of_values(cls, rows: Sequence[tuple[int, Sequence[Any]]], **settings: Any) -> "Grid":
        """Build a grid as `of_text` does, for a format whose cells have types of their own."""
        grid = cls.of_text(((line, list(map(_as_text, row))) for line, row in rows), **settings)
        grid.stored[:-1] = [type(value) in (int, float) for _, row in rows for value in row]
        return grid

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def is_filled(self) -> Mask:
        """Mark the positions whose cell is not blank."""
        return ~spellings.is_blank(self.cells)

    def count_filled(self, first: int = 0) -> Integers:
        """Count each row's cells that are not blank, from the place `first` on."""
        ends = self.starts + self.widths
        starts = np.minimum(self.starts + first, ends)
        # reduceat sums from each bound to the next, so every second sum is that of a row.
        bounds = np.column_stack([starts, ends]).ravel()
        counts = np.add.reduceat(self.is_filled, bounds, dtype=np.int32)[::2]
        return np.where(starts < ends, counts, 0)

    def positions(self, places: ArrayLike, rows: slice = slice(None)) -> Integers:
        """Return the positions of these columns' cells, with the shape (columns, rows)."""
        place = np.asarray(places, dtype=np.int64)[:, None]
        return np.where(place < self.widths[rows], self.starts[rows] + place, len(self.cells) - 1)

    def row(self, row: int) -> list[str]:
        """Return a row's cells without their surrounding spaces."""
        cells = self.cells.slice(self.starts[row], self.widths[row])
        return [cell.strip() for cell in cells.to_pylist()]

    def column(self, place: int, name: str = "") -> Column:
        """Return a copy of the column at this place. `name` is what messages call the column."""
        (at,) = self.positions([place])
        objects = self.objects.get(place)
        if objects is not None:
            objects = objects.loc[self.lines].reset_index(drop=True)
        return Column(name, self.cells.take(at), self.lines, self.unit, self.stored[at], objects)

    def empty_columns(self, width: int) -> set[int]:
        """Return the places below `width` at which every row is blank."""
        # Looking at ten rows first rules out most columns cheaply.
        starts_blank = ~self.is_filled[self.positions(np.arange(width), slice(10))].any(axis=1)
        places = np.flatnonzero(starts_blank).tolist()
        return {place for place in places if not self.is_filled[self.positions([place])].any()}

    def keep(self, rows: Mask | slice) -> None:
        """Drop every row but these."""
        self.starts = self.starts[rows]
        self.widths = self.widths[rows]
        self.lines = self.lines[rows]

    def where(self, rows: Mask | slice) -> str:
        """Return the lines of these rows as a message names them, as in "lines 3, 7"."""
        lines = self.lines[rows]
        return f"{self.unit}{'s' if len(lines) > 1 else ''} {listing(lines, 3)}"


def _as_text(value: object) -> str:
    """Return a spreadsheet's cell or a JSON field as text that parses to the same value."""
    if value is None:
        return ""
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, list):
        return "[…]"  # the list itself is among the grid's objects
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds()!r}e0"  # With e0, 1.234 cannot be read as 1234.
    # JSON can hold half of a surrogate pair, which is not valid text and so is escaped.
    return str(value).encode(errors="backslashreplace").decode()
