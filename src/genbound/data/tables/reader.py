"""A table in any supported format, as a Dataset."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import pandas as pd

from genbound.data.dataset import Dataset
from genbound.data.options import ReadOptions
from genbound.data.roles import Roles, assign_roles, table_dataset
from genbound.data.tables.columns import ColumnReader
from genbound.data.tables.content import as_utf8, unpacked
from genbound.data.tables.delimited import read_delimited
from genbound.data.tables.grid import Grid, Remarks, is_blank
from genbound.data.tables.layout import separate_header
from genbound.data.tables.parquet import read_parquet
from genbound.data.tables.records import looks_like_json, read_records
from genbound.data.tables.workbook import read_workbook
from genbound.data.wording import folded, listing, quoted
from genbound.errors import GenboundError

WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
JSON_SUFFIXES = {".json", ".jsonl", ".ndjson"}
ROW_NUMBER_NAMES = ("", "Unnamed: 0")  # what pandas and R write over their index


def read_table(path: Path, options: ReadOptions) -> Dataset:
    remarks = Remarks()
    content = _read_content(path, options, remarks)
    if isinstance(content, Grid):
        frame, roles = _typed_frame(content, options, remarks)
    else:
        frame = content
        empty = {name for name, column in frame.items() if column.isna().all()}
        roles = _roles(list(frame.columns), empty, options, remarks)
    dataset = table_dataset(frame, roles, options.task, path.name, remarks.notes())
    return replace(dataset, cautions=(*remarks.cautions, *dataset.cautions))


def read_cells(path: Path, options: ReadOptions) -> pd.DataFrame:
    """A table's cells as text. Only a regression's target is read as numbers."""
    remarks = Remarks()
    grid = _read_content(path, options, remarks)
    if not isinstance(grid, Grid):
        return grid.astype(str)
    header = separate_header(grid, options, remarks)
    columns = [cells.to_pandas() for cells in grid.columns]
    reader = ColumnReader(options, grid.point_is_usual, remarks)
    for place, name in enumerate(header):
        if options.task == "regression" and folded(name) == options.target:
            columns[place] = pd.Series(
                reader.settle(name, reader.feature(grid.column(place, name)))
            )
    return pd.concat(columns, axis=1, keys=header)


def _read_content(path: Path, options: ReadOptions, remarks: Remarks) -> Grid | pd.DataFrame:
    data = unpacked(path)
    if data.startswith(b"PAR1") and b"\0" in data[:4096]:
        return read_parquet(data, options, remarks)
    if data.startswith(WORKBOOK_STARTS):
        return read_workbook(data, options, remarks)
    data = as_utf8(data, options.encoding, remarks)
    if not data or data.isspace():
        raise GenboundError(f"{quoted(path.name)} is empty. Save or export it again.")
    if looks_like_json(data) or JSON_SUFFIXES.intersection(map(str.lower, path.suffixes)):
        return read_records(data, remarks)
    return read_delimited(data, options, remarks)


def _roles(names: list[str], empty: set[str], options: ReadOptions, remarks: Remarks) -> Roles:
    roles = assign_roles(list(dict.fromkeys(names)), options)
    twice = [n for n, count in Counter(names).items() if count > 1 and n not in roles.ignored]
    if twice:
        raise GenboundError(
            f"The header has {listing(twice)} more than once. Rename those columns, leave them "
            "out with --ignore, or set --header-row if the names are in another row."
        )
    if unused := [name for name in roles.features if name in empty]:
        remarks.skipped.append(f"columns without values ({listing(unused, 3)})")
    return replace(roles, features=tuple(name for name in roles.features if name not in empty))


def _typed_frame(grid: Grid, options: ReadOptions, remarks: Remarks) -> tuple[pd.DataFrame, Roles]:
    header = separate_header(grid, options, remarks)
    blank = [is_blank(cells[:100]).all() and is_blank(cells).all() for cells in grid.columns]
    places = [place for place, name in enumerate(header) if name or not blank[place]]
    names = [header[place] or f"column_{place + 1}" for place in places]
    empty = {name for name, place in zip(names, places, strict=True) if blank[place]}
    roles = _roles(names, empty, options, remarks)
    reader = ColumnReader(options, grid.point_is_usual, remarks)

    first = names[0]
    may_be_index = header[places[0]] in ROW_NUMBER_NAMES and first in roles.features
    if may_be_index and roles.id_column is None:
        ids = reader.identifier(grid.column(places[0], first))
        if ids.is_unique:
            roles = replace(roles, id_column=first, features=roles.features[1:])

    columns, features = {}, set(roles.features)
    for name, place in zip(names, places, strict=True):
        column = grid.column(place, name)
        if name == roles.target:
            columns[name] = reader.label(column, as_classes=options.task == "classification")
        elif name in (roles.groups, roles.id_column):
            columns[name] = reader.identifier(column)
        elif name in features:
            columns[name] = reader.feature(column)
        else:
            try:
                columns[name] = ColumnReader(options, True, Remarks()).settle(
                    name, ColumnReader(options, True, Remarks()).feature(column)
                )
            except GenboundError:
                columns[name] = reader.identifier(column)
        grid.columns[place] = None  # a column's text is larger than its values
    frame = pd.DataFrame({n: reader.settle(n, values) for n, values in columns.items()}, copy=False)

    for needed, what in ((roles.target, "label"), (roles.groups, "group")):
        if needed is not None and frame[needed].hasnans:
            raise GenboundError(
                f"The {what} (column {quoted(needed)}) is missing in "
                f"{grid.places(frame[needed].isna().to_numpy())}. "
                "Fill it in, or remove those rows."
            )
    return frame, roles
