"""This module finds the header in a file's cells, and drops the rows that are not data.

People save tables with titles above the header, a row of units below it, and totals or footnotes
at the end. Every row that is dropped is named in the notes.
"""

import re
import statistics
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from genbound.cautions import about_data
from genbound.data.files import ReadOptions, Remarks
from genbound.data.grid import Grid
from genbound.data.spellings import Mask, is_missing_mark, looks_numeric, tidy
from genbound.data.wording import counted, folded, quoted
from genbound.errors import GenboundError

HEAD_ROWS = 100  # the header is looked for among the first rows
FOOTER_ROWS = 10  # the most rows of totals and footnotes that are dropped
TOTAL = re.compile(
    r"(grand |sub)?(totals?|totale|totaal|sum|summe|somme|suma|gesamt|mean|average):?", re.I
)
FOOTNOTE = re.compile(r"^#|^```|[^\W\d]{2}:? ")  # a comment, a code fence, or several words
# In a table of one column, these lines cannot be told from the header by their number of cells.
_ABOVE_ONE_COLUMN = re.compile(r"#|```|sep=")
_MOST_WORDS = 3  # in the name of a table's only column


def separate_header(grid: Grid, options: ReadOptions, remarks: Remarks) -> list[str]:
    """Return the columns' names, with "" for an unnamed column, and leave only data in the grid.

    The grid holds the file's cells as text, and is changed in place. A `header_row` of 0 means that
    the file has no header. `remarks` collects the notes on what was skipped.
    """
    _skip_rows(grid, grid.count_filled() == 0, f"empty {grid.unit}", remarks)
    if not len(grid):
        raise GenboundError("The file holds no table: it is empty. Save or export it again.")
    if options.header_row == 0:
        header = [f"column_{place + 1}" for place in range(grid.widths[0])]
        _require_equal_widths(grid, header)
        return header

    row = _find_header(grid, options)
    if row:
        title = next(filter(None, grid.row(0)), "")
        remarks.skipped.append(f"{grid.where(slice(row))} above the header ({quoted(title)})")
    header = grid.row(row)
    grid.keep(slice(row + 1, None))
    _skip_rows(grid, _header_repeats(header, grid), "repeated header", remarks)
    if not len(grid):
        raise GenboundError(
            f"The table has a header ({quoted(', '.join(header))}) but no rows below it. "
            "Add rows, or set --header-row."
        )
    if len(grid) > 1:
        _skip_units(grid, remarks)
        _skip_footer(grid, header, remarks)
    _require_equal_widths(grid, header)
    return list(tidy(pa.array(header)).to_pylist())


def _skip_rows(grid: Grid, rows: Mask, noun: str, remarks: Remarks) -> None:
    """Drop the marked rows, and count them in the notes under this noun."""
    if rows.any():
        remarks.skipped.append(f"{counted(int(rows.sum()), noun)} ({grid.where(rows)})")
        grid.keep(~rows)


def _find_header(grid: Grid, options: ReadOptions) -> int:
    """Return the index of the row that names the columns.

    --header-row decides if it is given. Otherwise the header is the row that names the target,
    or failing that, the first row that has about as many filled cells as the data rows.
    """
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
    filled = grid.count_filled()[:HEAD_ROWS].tolist()
    usual = statistics.median_low(filled[len(filled) // 2 :])  # the filled cells of a data row
    # A header may have one cell fewer, since a column of row numbers often has no name.
    candidates = [row for row, count in enumerate(filled) if count >= max(usual - 1, min(usual, 2))]
    target = folded(options.target or "")
    if target and not looks_numeric([target]).any():
        for row, count in enumerate(filled):
            cells = [folded(cell) for cell in grid.row(row)]
            if target in cells and count > max(1, usual / 2):
                # The match may be a class that is named like the target. It is the header if no
                # candidate is above it, or if it is unique in its column and the row has no number.
                column = grid.column(cells.index(target)).written[:HEAD_ROWS].to_pylist()
                occurs_once = [folded(cell) for cell in column].count(target) == 1
                if row <= candidates[0] or (occurs_once and not looks_numeric(cells).any()):
                    return row
    row = candidates[0]
    if usual == 1 and options.target is None:
        return _header_of_one_column(grid, candidates)
    # Over row numbers and one other column, the header has a single name, as pandas writes it.
    if row and usual == 2 and not grid.row(row - 1)[0] and looks_numeric(grid.row(row)[:1]).all():
        return row - 1
    if grid.row(row)[0] and filled[row] < usual:  # it may be a title, such as "Rows,8"
        row = next((i for i in candidates[:2] if not looks_numeric(grid.row(i)).any()), row)
    _require_text_header(grid, row)
    return row


def _header_of_one_column(grid: Grid, candidates: list[int]) -> int:
    """Return the first of these rows that is no comment, unless it is a number or a sentence."""
    named = (row for row in candidates if not _ABOVE_ONE_COLUMN.match(grid.row(row)[0]))
    row = next(named, candidates[0])
    _require_text_header(grid, row)
    name, line = grid.row(row)[0], grid.lines[row]
    if len(name.split()) > _MOST_WORDS:
        raise GenboundError(
            f"{grid.unit.capitalize()} {line} should name the table's only column, but reads like "
            f"a text or a title: {quoted(name)}. Give the header's line with --header-row, or 0 "
            "if there is no header."
        )
    return row


def _require_text_header(grid: Grid, row: int) -> None:
    """Refuse a header if half or more of it is numbers, other than pandas' names 0, 1, 2, …."""
    cells = [cell for cell in grid.row(row) if cell]
    numbers = list(compress(cells, looks_numeric(cells)))
    is_numbering = len(numbers) > 1 and numbers == [str(place) for place in range(len(numbers))]
    if 2 * len(numbers) >= len(cells) and not is_numbering:
        line = grid.lines[row]
        raise GenboundError(
            f"{grid.unit.capitalize()} {line} should name the columns, but has numbers such as "
            f"{quoted(numbers[0])}. If these are names, set --header-row {line}. If there is no "
            "header, set --header-row 0: the columns are then column_1, column_2 and so on."
        )


def _header_repeats(header: list[str], grid: Grid) -> Mask:
    """Mark the rows that equal the header, as happens where files were joined end to end."""
    # A row that equals a header of numbers may well be data.
    same = np.full(len(grid), not looks_numeric([name for name in header if name]).all())
    for place, name in enumerate(header):
        if same.any():
            cells = pc.utf8_trim(grid.column(place).written, " \t\ufeff")
            same &= np.asarray(pc.equal(cells, name))
    return same


def _skip_units(grid: Grid, remarks: Remarks) -> None:
    """Drop the first row if it gives units: it has no number, and words over numeric columns."""
    first = grid.row(0)
    if looks_numeric(first).any():
        return
    at = grid.positions(np.arange(len(first)), slice(20))  # The first 20 rows are enough to judge.
    cells = pc.utf8_trim_whitespace(grid.cells.take(at.ravel()))
    # These masks have the shape (columns, rows), so [:, 0] is the row that may give units.
    numeric = looks_numeric(cells.to_pylist()).reshape(at.shape)
    missing = is_missing_mark(cells).reshape(at.shape)
    is_over_numbers = numeric.any(axis=1) & (numeric | missing)[:, 1:].all(axis=1)
    is_unit = ~missing[:, 0] | [cell == "-" for cell in first]  # a dash says "no unit"
    units = list(compress(first, is_over_numbers & is_unit))
    # A single word may be a typing error, unless it is in brackets.
    if len(units) > 1 or (units and units[0][0] in "(["):
        remarks.skipped.append(f"units in {grid.unit} {grid.lines[0]} ({quoted(units[0])})")
        grid.keep(slice(1, None))


def _skip_footer(grid: Grid, header: list[str], remarks: Remarks) -> None:
    """Drop the totals and footnotes at the end. Keep a total that does not add up, and warn."""
    is_wide = sum(map(bool, header)) > 2
    for _ in range(min(FOOTER_ROWS, len(grid) - 1)):
        last = grid.row(-1)
        # `first` is the last row's first filled cell. Totals begin with a word such as "Total", and
        # a footnote is a single cell of prose under a header of three or more names.
        first, *others = [cell for cell in last if cell] or [""]
        where = f"{grid.unit} {grid.lines[-1]} ({quoted(first)})"
        if TOTAL.fullmatch(first) and _last_row_sums_up(grid):
            remarks.skipped.append(f"totals in {where}")
        elif not others and (first == "```" or (is_wide and FOOTNOTE.search(first))):
            remarks.skipped.append(f"a remark in {where}")
        else:
            column = grid.column(last.index(first)).written
            if TOTAL.fullmatch(first) and column.to_pylist().count(first) == 1:
                remarks.cautions.append(about_data.PossibleTotals(where))
            return
        grid.keep(slice(-1))


def _last_row_sums_up(grid: Grid) -> bool:
    """Return whether some number in the last row is the sum or the mean of those above it."""
    for column in map(grid.column, range(grid.widths[-1])):
        for values in column.numbers.values():
            above, last = values[:-1][np.isfinite(values[:-1])], values[-1]
            summaries = [above.sum(), above.mean()] if len(above) else []
            if last not in above and np.isclose(last, summaries, rtol=1e-4).any():
                return True
    return False


def _require_equal_widths(grid: Grid, header: list[str]) -> None:
    """Refuse rows of another length than the header, except for empty fields at their end."""
    # This counts the columns up to the last that has a name.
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
