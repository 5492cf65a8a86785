"""A file's cells as text: which row is the header, and which rows are not data."""

import datetime
import re
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike, NDArray

from genbound.cautions import about_data
from genbound.data.files import ReadOptions, Remarks
from genbound.data.spellings import (
    Mask,
    Text,
    flags,
    is_blank,
    is_missing_mark,
    looks_numeric,
    readings,
    tidy,
)
from genbound.data.wording import counted, folded, listing, quoted
from genbound.errors import GenboundError

Integers = NDArray[np.int64]

BATCH_CELLS = 1 << 14  # what is worked on at once stays in the processor's cache
HEAD_ROWS = 100
FOOTER_ROWS = 10
TOTAL = re.compile(
    r"(grand |sub)?(totals?|totale|totaal|sum|summe|somme|suma|gesamt|mean|average):?", re.I
)


@dataclass(frozen=True)
class Column:
    name: str
    cells: Text
    lines: Integers  # where each cell is in the file, counted from 1
    unit: str  # "line", or "row" in a spreadsheet
    stored: Mask | None = None  # cells that the file holds as numbers, so not open to doubt
    objects: pd.Series | None = None  # the true values, where text cannot hold them

    def example(self, among: Mask) -> str:
        """The first of these cells and its place, to begin a message."""
        first = int(np.argmax(among))
        return (
            f"Column {quoted(self.name)} has {quoted(self.cells[first].as_py())} "
            f"in {self.unit} {self.lines[first]}"
        )


@dataclass
class Grid:
    """All cells lie in one array, so that one call can work on thousands of columns."""

    cells: Text  # row after row, and then one empty cell, which short rows are padded with
    starts: Integers  # of each row, in `cells`
    widths: Integers
    lines: Integers  # 0 for a header that is not in the file, such as the keys of JSON objects
    unit: str = "line"
    point_is_usual: bool = False  # whether 1.234 is a decimal, for want of other evidence
    stored: Mask | None = None  # for each of `cells`
    objects: dict[int, pd.Series] = field(default_factory=dict)  # by place, then by line

    @classmethod
    def of_text(cls, rows: Iterable[tuple[int, Sequence[str]]], **settings: Any) -> "Grid":
        """The grid of these lines' numbers and their cells."""
        batches, lines, lengths = [], [], []
        batch: list[str] = []
        for line, row in rows:
            batch += row
            lines.append(line)
            lengths.append(len(row))
            if len(batch) >= BATCH_CELLS:
                batches.append(pa.array(batch, pa.large_string()))
                batch.clear()
        cells = pa.concat_arrays([*batches, pa.array([*batch, ""], pa.large_string())])
        widths = np.array(lengths, dtype=np.int64)
        return cls(cells, widths.cumsum() - widths, widths, np.array(lines), **settings)

    @classmethod
    def of_values(cls, rows: Iterable[tuple[int, Sequence[Any]]], **settings: Any) -> "Grid":
        """The same, for a format whose cells have types of their own."""
        stored = bytearray()

        def as_text(row: Sequence[Any]) -> list[str]:
            stored.extend([type(value) in (int, float) for value in row])
            return [_as_text(value) for value in row]

        grid = cls.of_text(((line, as_text(row)) for line, row in rows), **settings)
        grid.stored = np.frombuffer(stored + b"\0", dtype=bool)
        return grid

    def __len__(self) -> int:
        return len(self.lines)

    @cached_property
    def is_filled(self) -> Mask:
        return ~is_blank(self.cells)

    def count_filled(self, first: int = 0) -> Integers:
        """For each row, its cells that are not blank, from this place on."""
        ends = self.starts + self.widths
        starts = np.minimum(self.starts + first, ends)
        bounds = np.column_stack([starts, ends]).ravel()
        counts = np.add.reduceat(self.is_filled, bounds, dtype=np.int32)[::2]
        return np.where(starts < ends, counts, 0)

    def positions(self, places: ArrayLike, rows: slice = slice(None)) -> Integers:
        """Where these columns are in `cells`, with a row for each column."""
        place = np.asarray(places, dtype=np.int64)[:, None]
        return np.where(place < self.widths[rows], self.starts[rows] + place, len(self.cells) - 1)

    def row(self, row: int) -> list[str]:
        cells = self.cells.slice(self.starts[row], self.widths[row])
        return [cell.strip() for cell in cells.to_pylist()]

    def column(self, place: int, name: str = "", rows: slice = slice(None)) -> Column:
        (at,), lines = self.positions([place], rows), self.lines[rows]
        stored = None if self.stored is None else self.stored[at]
        objects = self.objects.get(place)
        objects = None if objects is None else objects.loc[lines].reset_index(drop=True)
        return Column(name, self.cells.take(at), lines, self.unit, stored, objects)

    def empty_columns(self, width: int) -> set[int]:
        unseen = ~self.is_filled[self.positions(np.arange(width), slice(10))].any(axis=1)
        places = np.flatnonzero(unseen).tolist()
        return {place for place in places if not self.is_filled[self.positions([place])].any()}

    def keep(self, rows: Mask | slice) -> None:
        self.starts, self.widths, self.lines = (
            values[rows] for values in (self.starts, self.widths, self.lines)
        )

    def where(self, rows: Mask | slice) -> str:
        lines = self.lines[rows]
        return f"{self.unit}{'s' if len(lines) > 1 else ''} {listing(lines, 3)}"

    def skip(self, rows: Mask, what: str, remarks: Remarks) -> None:
        if rows.any():
            remarks.skipped.append(f"{counted(int(rows.sum()), what)} ({self.where(rows)})")
            self.keep(~rows)


def _as_text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    if isinstance(value, list):
        return "[…]"  # its items are among the grid's objects
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds()!r}e0"  # the exponent rules out a thousands point
    return str(value).encode(errors="backslashreplace").decode()  # JSON allows half an emoji


def separate_header(grid: Grid, options: ReadOptions, remarks: Remarks) -> list[str]:
    """The columns' names, "" where there is none. Only the data rows stay in the grid."""
    if len(grid):
        grid.skip(grid.count_filled() == 0, f"empty {grid.unit}", remarks)
    if not len(grid):
        raise GenboundError("The file holds no table: it is empty. Save or export it again.")
    if options.header_row == 0:
        header = [f"column_{place + 1}" for place in range(grid.widths[0])]
        _refuse_ragged_rows(grid, header)
        return header

    row = _find_header(grid, options)
    if row:
        title = next(filter(None, grid.row(0)), "")
        remarks.skipped.append(f"{grid.where(slice(row))} above the header ({quoted(title)})")
    header = grid.row(row)
    grid.keep(slice(row + 1, None))
    grid.skip(_repeats_of(header, grid), "repeated header", remarks)
    if not len(grid):
        raise GenboundError(
            f"The table has a header ({quoted(', '.join(header))}) but no rows below it. "
            "Add rows, or set --header-row."
        )
    if len(grid) > 1:
        _skip_units(grid, remarks)
        _skip_footer(grid, header, remarks)
    _refuse_ragged_rows(grid, header)
    return list(tidy(pa.array(header)).to_pylist())


def _find_header(grid: Grid, options: ReadOptions) -> int:
    if options.header_row is not None:
        found = np.flatnonzero(grid.lines == options.header_row)
        if not len(found):
            raise GenboundError(
                f"--header-row is {options.header_row}, but that {grid.unit} is empty or does not "
                "exist. Count from 1, or give 0 if there is no header."
            )
        return int(found[0])
    if grid.lines[0] == 0:
        return 0
    filled = grid.count_filled()[:HEAD_ROWS].tolist()
    usual = statistics.median_low(filled[len(filled) // 2 :])
    # A header may lack one name, over the row numbers.
    candidates = [i for i, count in enumerate(filled) if count >= max(usual - 1, min(usual, 2))]
    target = folded(options.target or "")
    for row in range(len(filled) if target and not looks_numeric([target]).any() else 0):
        cells = [folded(cell) for cell in grid.row(row)]
        if target in cells and filled[row] > max(1, usual / 2):
            # A name that recurs in its column is a label, unless it heads the table.
            column = grid.column(cells.index(target), rows=slice(HEAD_ROWS)).cells.to_pylist()
            once = [folded(cell) for cell in column].count(target) == 1
            if row <= candidates[0] or (once and not looks_numeric(cells).any()):
                return row
    row = candidates[0]
    if grid.row(row)[0] and filled[row] < usual:
        row = next((i for i in candidates[:2] if not looks_numeric(grid.row(i)).any()), row)
    _refuse_numeric_header(grid, row)
    return row


def _refuse_numeric_header(grid: Grid, row: int) -> None:
    cells = [cell for cell in grid.row(row) if cell]
    numbers = [cell for cell, yes in zip(cells, looks_numeric(cells), strict=True) if yes]
    numbered = len(numbers) > 1 and numbers == [str(place) for place in range(len(numbers))]
    if 2 * len(numbers) >= len(cells) and not numbered:
        line = grid.lines[row]
        raise GenboundError(
            f"{grid.unit.capitalize()} {line} should name the columns, but has numbers such as "
            f"{quoted(numbers[0])}. If these are names, set --header-row {line}. If there is no "
            "header, set --header-row 0: the columns are then column_1, column_2 and so on."
        )


def _repeats_of(header: list[str], grid: Grid) -> Mask:
    same = np.full(len(grid), not looks_numeric([name for name in header if name]).all())
    for place, name in enumerate(header):
        if not same.any():
            break
        same &= flags(pc.equal(pc.utf8_trim(grid.column(place).cells, " \t\ufeff"), name))
    return same


def _skip_units(grid: Grid, remarks: Remarks) -> None:
    """A first row with no number, and words over columns of numbers, gives their units."""
    first = grid.row(0)
    if looks_numeric(first).any():
        return
    at = grid.positions(np.arange(len(first)), slice(20))
    cells = pc.utf8_trim_whitespace(grid.cells.take(at.ravel()))
    numbers = looks_numeric(cells.to_pylist()).reshape(at.shape)
    marks = is_missing_mark(cells).reshape(at.shape)
    over_numbers = numbers.any(axis=1) & (numbers | marks)[:, 1:].all(axis=1)
    units = [
        first[place]
        for place in np.flatnonzero(over_numbers)
        if first[place] == "-" or not marks[place, 0]
    ]
    if len(units) > 1 or (units and units[0][0] in "(["):
        remarks.skipped.append(f"units in {grid.unit} {grid.lines[0]} ({quoted(units[0])})")
        grid.keep(slice(1, None))


def _skip_footer(grid: Grid, header: list[str], remarks: Remarks) -> None:
    for _ in range(min(FOOTER_ROWS, len(grid) - 1)):
        last = grid.row(-1)
        first, *others = [cell for cell in last if cell] or [""]
        where = f"{grid.unit} {grid.lines[-1]} ({quoted(first)})"
        if TOTAL.fullmatch(first) and _last_row_sums_up(grid):
            remarks.skipped.append(f"totals in {where}")
        elif not others and sum(map(bool, header)) > 2 and _is_remark(first):
            remarks.skipped.append(f"a remark in {where}")
        else:
            column = grid.column(last.index(first)).cells
            if TOTAL.fullmatch(first) and flags(pc.equal(column, first)).sum() == 1:
                remarks.cautions.append(about_data.PossibleTotals(where))
            return
        grid.keep(slice(-1))


def _is_remark(cell: str) -> bool:
    return cell.startswith(("#", "```")) or re.search(r"[^\W\d]{2}:? ", cell) is not None


def _last_row_sums_up(grid: Grid) -> bool:
    for column in map(grid.column, range(grid.widths[-1])):
        for values in readings(column.cells, column.stored).values():
            above, last = values[:-1][np.isfinite(values[:-1])], values[-1]
            summaries = [above.sum(), above.mean()] if len(above) else []
            if last not in above and np.isclose(last, summaries, rtol=1e-4).any():
                return True
    return False


def _refuse_ragged_rows(grid: Grid, header: list[str]) -> None:
    """Rows may differ from the header only by empty fields after its last name."""
    named = max((place + 1 for place, name in enumerate(header) if name), default=0)
    ragged = (grid.widths < named) | ((grid.widths > len(header)) & (grid.count_filled(named) > 0))
    if ragged.any():
        row = int(np.argmax(ragged))
        fields = grid.row(row)
        others = f" In all, {int(ragged.sum()):,} lines differ." if ragged.sum() > 1 else ""
        raise GenboundError(
            f"Line {grid.lines[row]} has {counted(len(fields), 'field')} where the first row has "
            f"{len(header)}: {quoted(' | '.join(fields))}.{others} Give each column a name and "
            "each row all its fields, with quotes around any that holds the separator. Or set "
            "--separator or --header-row."
        )
