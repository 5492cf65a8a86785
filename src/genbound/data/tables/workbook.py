"""One sheet of an Excel or OpenDocument workbook, as a grid."""

import io
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from genbound.data.options import ReadOptions
from genbound.data.tables.grid import Grid, Remarks, grid_of_values
from genbound.data.tables.layout import HEAD_ROWS
from genbound.data.wording import folded, listing, quoted, suggestion
from genbound.errors import GenboundError


def read_workbook(data: bytes, options: ReadOptions, remarks: Remarks) -> Grid:
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        names = book.sheet_names if options.sheet is None else [_named(book, options.sheet)]
        sheets = {n: book.get_sheet_by_name(n).to_python(skip_empty_area=False) for n in names}
    except CalamineError as error:
        raise GenboundError(
            f"Cannot read the workbook: {error}. Save it again, without a password."
        ) from error
    name = _choose([name for name in names if sheets[name]] or names[:1], sheets, options.target)
    others = f" of {len(book.sheet_names)}" if len(book.sheet_names) > 1 else ""
    remarks.file.append(f"a workbook, sheet {quoted(name)}{others}")
    rows = sheets[name]
    return grid_of_values(zip(*rows, strict=True), range(1, len(rows) + 1), "row")


def _named(book: CalamineWorkbook, wanted: str) -> str:
    names = book.sheet_names
    for name in names:
        if folded(name) == folded(wanted):
            return name
    if wanted.isdecimal() and 1 <= int(wanted) <= len(names):
        return names[int(wanted) - 1]
    raise GenboundError(
        f"There is no sheet {quoted(wanted)} (--sheet).{suggestion(wanted, names)} "
        f"The sheets are {listing(names, 20)}."
    )


def _choose(names: list[str], sheets: dict[str, list[list[Any]]], target: str | None) -> str:
    def has_target(name: str) -> bool:
        cells = (folded(str(cell)) for row in sheets[name][:HEAD_ROWS] for cell in row)
        return target is not None and folded(target) in cells

    fitting = [name for name in names if has_target(name)] or names
    if len(fitting) > 1:
        raise GenboundError(
            f"The table could be in any of the sheets {listing(fitting, 20)}. "
            "Choose one with --sheet."
        )
    return fitting[0]
