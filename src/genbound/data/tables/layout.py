"""Find the header in a grid, and set aside the rows that are not data."""

import re
import statistics

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genbound.data.options import ReadOptions
from genbound.data.tables.grid import Grid, Mask, Remarks, flags, is_blank, tidy
from genbound.data.tables.numbers import is_missing_mark, looks_numeric, readings
from genbound.data.wording import counted, folded, quoted
from genbound.errors import Caution, GenboundError

HEAD_ROWS = 100
FOOTER_ROWS = 10
TOTAL = re.compile(
    r"(grand |sub)?(totals?|totale|totaal|sum|summe|somme|suma|gesamt|mean|average):?", re.I
)


def separate_header(grid: Grid, options: ReadOptions, remarks: Remarks) -> list[str]:
    """The columns' names, "" where there is none. Only the data rows stay in the grid."""
    grid.skip(_blank_in(grid, range(len(grid.columns))), f"empty {grid.unit}", remarks)
    if not len(grid.lines):
        raise GenboundError("The file holds no table: it is empty. Save or export it again.")
    if options.header_row == 0:
        names = [f"column_{place + 1}" for place in range(len(grid.columns))]
        if grid.widths is not None:
            _refuse_ragged_rows(grid, int(grid.widths[0]), int(grid.widths[0]))
        return names

    row = _find_header(grid, options)
    if row:
        title = next(cell for cell in grid.rows(0, 1)[0] if cell)
        above = grid.places(np.arange(len(grid.lines)) < row)
        remarks.skipped.append(f"{above} above the header ({quoted(title)})")
    header = grid.rows(row, row + 1)[0]
    width = len(header) if grid.widths is None else int(grid.widths[row])
    grid.keep(np.arange(len(grid.lines)) > row)
    if not len(grid.lines):
        raise GenboundError(
            f"The table has a header ({quoted(', '.join(header))}) but no rows below it. "
            "Add rows, or set --header-row."
        )
    grid.skip(_repeats_of(header, grid), "repeated header", remarks)
    if len(grid.lines) > 1:
        _skip_units(grid, remarks)
        _skip_footer(grid, header, remarks)
    _refuse_ragged_rows(grid, width, max(i + 1 for i, name in enumerate(header) if name))
    return list(tidy(pa.array(header)).to_pylist())


def _blank_in(grid: Grid, places: range) -> Mask:
    blank = np.ones(len(grid.lines), dtype=bool)
    for place in places:
        if blank.any():
            blank &= is_blank(grid.columns[place])
    return blank


def _find_header(grid: Grid, options: ReadOptions) -> int:
    if options.header_row is not None:
        found = np.flatnonzero(grid.lines == options.header_row)
        if not len(found):
            raise GenboundError(
                f"--header-row is {options.header_row}, but that {grid.unit} is empty or does not "
                "exist. Count from 1, or give 0 if there is no header."
            )
        return int(found[0])
    if grid.lines[0] == 0:  # the keys of JSON objects
        return 0
    rows = [[folded(cell) for cell in row] for row in grid.rows(0, HEAD_ROWS)]
    filled = [sum(map(bool, row)) for row in rows]
    usual = statistics.median_low(filled[len(rows) // 2 :])
    # A header may lack one name, over the row numbers.
    candidates = [i for i, count in enumerate(filled) if count >= max(usual - 1, min(usual, 2))]
    target = folded(options.target or "")
    for row, cells in enumerate(rows):
        if target and target in cells and not looks_numeric([target]).any():
            # A name that recurs in its column is a label, unless it heads the table.
            column = [other[cells.index(target)] for other in rows]
            full = filled[row] > max(1, usual / 2)
            only_names = column.count(target) == 1 and not looks_numeric(cells).any()
            if full and (row <= candidates[0] or only_names):
                return row
    row = candidates[0]
    if rows[row][0] and filled[row] < usual:
        row = next((i for i in candidates[:2] if not looks_numeric(rows[i]).any()), row)
    _refuse_numeric_header(grid, row)
    return row


def _refuse_numeric_header(grid: Grid, row: int) -> None:
    cells = [cell for cell in grid.rows(row, row + 1)[0] if cell]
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
    same = np.full(len(grid.lines), not looks_numeric([name for name in header if name]).all())
    for name, cells in zip(header, grid.columns, strict=True):
        if same.any():
            same &= flags(pc.equal(pc.utf8_trim(cells, " \t\ufeff"), name))
    return same


def _skip_units(grid: Grid, remarks: Remarks) -> None:
    """A first row with no number, and words over columns of numbers, gives their units."""
    first, *below = grid.rows(0, 20)
    if looks_numeric(first).any():
        return
    units = []
    for cell, cells in zip(first, zip(*below, strict=True), strict=True):
        numbers, marks = looks_numeric(cells), is_missing_mark(pa.array([cell, *cells]))
        if (cell == "-" or not marks[0]) and numbers.any() and (numbers | marks[1:]).all():
            units.append(cell)
    if len(units) > 1 or (units and units[0][0] in "(["):
        remarks.skipped.append(f"units in {grid.unit} {grid.lines[0]} ({quoted(units[0])})")
        grid.keep(np.arange(len(grid.lines)) > 0)


def _skip_footer(grid: Grid, header: list[str], remarks: Remarks) -> None:
    for _ in range(min(FOOTER_ROWS, len(grid.lines) - 1)):
        rows = len(grid.lines)
        last = grid.rows(rows - 1, rows)[0]
        cells = [cell for cell in last if cell]
        where = f"{grid.unit} {grid.lines[-1]} ({quoted(cells[0])})"
        if TOTAL.fullmatch(cells[0]) and _last_row_sums_up(grid):
            remarks.skipped.append(f"totals in {where}")
        elif len(cells) == 1 and sum(map(bool, header)) > 2 and _is_remark(cells[0]):
            remarks.skipped.append(f"a remark in {where}")
        else:
            column = grid.columns[last.index(cells[0])]
            if TOTAL.fullmatch(cells[0]) and flags(pc.equal(column, cells[0])).sum() == 1:
                message = f"The last row, {where}, was read as data. Delete it if it holds totals."
                remarks.cautions.append(Caution("possible_totals", message))
            return
        grid.keep(np.arange(rows) < rows - 1)


def _is_remark(cell: str) -> bool:
    return cell.startswith(("#", "```")) or re.search(r"[^\W\d]{2}:? ", cell) is not None


def _last_row_sums_up(grid: Grid) -> bool:
    for place in range(len(grid.columns)):
        for values in readings(grid.column(place, "")).values():
            above, last = values[:-1][np.isfinite(values[:-1])], values[-1]
            summaries = [above.sum(), above.mean()] if len(above) else []
            if last not in above and np.isclose(last, summaries, rtol=1e-4).any():
                return True
    return False


def _refuse_ragged_rows(grid: Grid, width: int, named: int) -> None:
    """Rows may differ from the header only by empty fields after its last name."""
    if grid.widths is None:
        return
    spills = ~_blank_in(grid, range(named, len(grid.columns)))
    ragged = (grid.widths < named) | ((grid.widths > width) & spills)
    if ragged.any():
        row = int(np.argmax(ragged))
        fields = grid.rows(row, row + 1)[0][: grid.widths[row]]
        others = f" In all, {int(ragged.sum()):,} lines differ." if ragged.sum() > 1 else ""
        raise GenboundError(
            f"Line {grid.lines[row]} has {counted(len(fields), 'field')} where the first row has "
            f"{width}: {quoted(' | '.join(fields))}.{others} Give each column a name and each row "
            "all its fields, with quotes around any that holds the separator. Or set --separator "
            "or --header-row."
        )
