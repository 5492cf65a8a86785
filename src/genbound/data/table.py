"""This module makes a Dataset of a table, by finding its features, target, groups and IDs.

A column's *place* is its number, counted from 0.
"""

import io
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from genbound.data.build import make_dataset
from genbound.data.columns import ColumnReader, as_codes, has_few_values, read_ids
from genbound.data.dataset import Aside, Dataset, Rereading
from genbound.data.files import File, ReadOptions, Remarks
from genbound.data.formats import read_content
from genbound.data.grid import Grid, Integers
from genbound.data.layout import separate_header
from genbound.data.structures import image_columns, unpacked
from genbound.data.wording import LISTED_COLUMNS, counted, find_column, listing, quoted
from genbound.errors import GenboundError

ROW_NUMBER_NAMES = ("", "Unnamed: 0")  # what pandas and R write over their index


@dataclass
class Roles:
    """The roles say what each column of a table is for. Columns are named as in the file."""

    target: str | None
    groups: str | None
    id_column: str | None
    ignored: tuple[str, ...]
    features: dict[str, int]  # each feature's place in the file, counted from 0


def table_dataset(table: Grid | pd.DataFrame, file: File) -> Dataset:
    """Return the Dataset of a file's table, with notes on how it was read.

    The Dataset also gets functions that read on demand: `aside` gives the columns that are not
    features, `codes` gives as text the columns in which 250.1 and 250.10 must differ, and `reread`
    reads the file as pandas would.

    Args:
        table: a grid, whose header and types are still to be found, or a DataFrame that has them.
            A grid's cells are deleted afterwards, to free their memory.
        file: the table's file, with the user's options and the remarks so far.
    """
    options, remarks = file.options, file.remarks
    if isinstance(table, Grid):
        roles, columns, codes = _read_grid(table, file)
        index, lines = pd.RangeIndex(len(table)), table.lines
    else:
        roles = _assign_roles(dict(enumerate(table)), set(table.columns[table.isna().all()]), file)
        columns, codes = dict(table.items()), {}
        index, lines = table.index, None
    # Built in one call, a frame has one block for each type, and its rows are quick to select.
    X = pd.DataFrame({name: columns.pop(name) for name in roles.features}, index=index)
    others = {name: pd.Series(values) for name, values in columns.items()}
    if roles.id_column is not None:
        X.index = pd.Index(others[roles.id_column], name=roles.id_column)
    dataset = make_dataset(
        # Vectors and images in the cells become numbers.
        unpacked(X, remarks, options.image_size, file.path.parent),
        None if roles.target is None else others[roles.target].set_axis(X.index),
        task=options.task,
        groups=None if roles.groups is None else others[roles.groups].set_axis(X.index),
        name=file.path.name,
    )
    if dataset.no_labels:
        dataset = replace(dataset, no_labels=_name_the_target([*roles.features, *others]))
    if isinstance(dataset.X, pd.DataFrame):
        remarks.others.append(_describe_features(dataset.X))
    remarks.others.append(_describe_roles(roles, dataset))
    aside = {name: column.copy for name, column in others.items()}
    read_again = partial(_reread, file.path.absolute(), options, roles.features, lines)
    return remarks.attach(dataset, index=X.index, aside=aside, codes=codes, reread=read_again)


def _read_grid(grid: Grid, file: File) -> tuple[Roles, dict[str, Any], Aside]:
    """Return what each column of a grid is for, each column's values, and `Dataset.codes`.

    A grid holds the file's cells as text. The third result has a function for each column of codes
    that are equal as numbers, which returns that column as text.
    """
    header = separate_header(grid, file.options, file.remarks)
    empty = grid.empty_columns(len(header))
    # A column without a name gets one, or is dropped if it is empty too.
    names = {i: n or f"column_{i + 1}" for i, n in enumerate(header) if n or i not in empty}
    places = {name: place for place, name in names.items()}
    roles = _assign_roles(names, {names[place] for place in empty if place in names}, file)

    # An unnamed first column of distinct values holds the rows' IDs, and is not a feature.
    first = min(names)
    may_be_index = header[first] in ROW_NUMBER_NAMES and names[first] in roles.features
    if may_be_index and roles.id_column is None and read_ids(grid.column(first)).is_unique:
        roles.id_column = names[first]
        del roles.features[roles.id_column]

    reader = ColumnReader(file.options, file.remarks, grid.point_is_usual)
    wanted = {roles.target, *roles.features}
    columns = reader.read(grid, {n: i for n, i in places.items() if n in wanted}, roles.target)
    # IDs and groups are kept as they were written, so that 007 and 7 differ.
    for name, read in ((roles.id_column, read_ids), (roles.groups, reader.read_groups)):
        if name is not None:
            columns[name] = read(grid.column(places[name], name))
    for name, noun in ((roles.target, "label"), (roles.groups, "group")):
        if name is not None and pd.isna(columns[name]).any():
            raise GenboundError(
                f"The {noun} (column {quoted(name)}) is missing in "
                f"{grid.where(pd.Series(columns[name]).isna().to_numpy())}. "
                "Fill it in, or remove those rows."
            )

    quiet_reader = replace(reader, remarks=Remarks())  # unused columns need no notes
    unused = (grid.column(place, name) for name, place in places.items() if name not in columns)
    columns = {column.name: quiet_reader.read_leniently(column) for column in unused} | columns
    codes = {}  # the text of each column in which codes such as 250.1 and 250.10 must differ
    for name, values in columns.items():
        if name != roles.target and values.dtype.kind == "f" and has_few_values(values):
            written = as_codes(grid.column(places[name]), values)
            if written is not None:
                codes[name] = written.copy
    grid.cells = None  # the text takes more memory than the values
    return roles, columns, codes


def _assign_roles(names: dict[int, str], empty: set[str], file: File) -> Roles:
    """Return the role that the user's options give to each column.

    Args:
        names: the columns' names, by place.
        empty: the columns that have no values, and so are not features.
        file: has the options, and takes a remark on the empty columns.
    """
    options, counts = file.options, Counter(names.values())
    columns = list(counts)
    if options.target is None and options.needs_labels:
        raise GenboundError(_name_the_target(columns))
    target = None if options.target is None else find_column(options.target, columns, "--target")

    def find(wanted: str, flag: str) -> str:
        """Return the column that a flag names, which must not be the target."""
        name = find_column(wanted, columns, flag)
        if name == target:
            raise GenboundError(
                f"Column {quoted(target)} is given to both --target and {flag}. "
                "Give one of them another column."
            )
        return name

    groups = None if options.groups is None else find(options.groups, "--groups")
    ids = None if options.id_column is None else find(options.id_column, "--id-column")
    ignored = tuple(dict.fromkeys(find(name, "--ignore") for name in options.ignore))
    if twice := [name for name, count in counts.items() if count > 1 and name not in ignored]:
        raise GenboundError(
            f"The header has {listing(twice)} more than once. Rename those columns, leave them "
            "out with --ignore, or set --header-row if the names are in another row."
        )
    taken = {target, groups, ids, *ignored}
    if unused := [name for name in columns if name in empty and name not in taken]:
        file.remarks.skipped.append(f"columns without values ({listing(unused, 3)})")
    features = {name: i for i, name in names.items() if name not in taken and name not in empty}
    return Roles(target, groups, ids, ignored, features)


def _name_the_target(columns: list[str]) -> str:
    """Return the message for a learner that needs labels, when no column was named for them."""
    return (
        "Name the column to predict with --target. "
        f"The columns are {listing(columns, LISTED_COLUMNS)}."
    )


def _reread(
    path: Path, options: ReadOptions, places: dict[str, int], lines: Integers | None
) -> Rereading | None:
    """Read some columns of a file again, as pandas would. Return None if that cannot be done.

    A model that was fitted elsewhere may expect pandas' reading, which keeps stray spaces and takes
    `NA` for a missing value. The package `learners` decides which reading such a model gets.

    Args:
        path: the file, or a folder of Parquet files.
        options: the options of the first reading.
        places: each column's name, and its place in the file.
        lines: the lines that the first reading took for data, or None if the format has no lines.
    """
    if not path.is_file() and not path.is_dir():  # a pipe can be read only once
        return None
    try:
        content = read_content(File(path, options, verbatim=True))
    except GenboundError:
        return None
    if isinstance(content, pd.DataFrame):
        frame = content.iloc[:, list(places.values())].set_axis(list(places), axis=1)
        return Rereading(frame, frame)

    assert isinstance(content, Grid)
    assert lines is not None
    content.keep(np.isin(content.lines, lines))
    if len(content) != len(lines):
        return None
    cells = {name: content.column(place).written.to_pandas() for name, place in places.items()}
    # The cells go through plain CSV, so that pandas itself chooses their types.
    text = pd.DataFrame(cells).to_csv(index=False, header=False)
    parse = partial(pd.read_csv, names=list(places), skip_blank_lines=False, low_memory=False)
    return Rereading(parse(io.StringIO(text)), as_text=parse(io.StringIO(text), dtype=str))


def _describe_features(X: pd.DataFrame) -> str:
    """Return a note that counts the rows, the features of each type and the missing values."""
    kinds = dict.fromkeys("iuf", "numbers") | {"b": "true/false", "M": "dates"}
    by_kind, images = defaultdict(list), image_columns(X)
    for name, dtype in X.dtypes.items():
        by_kind["images" if name in images else kinds.get(dtype.kind, "text")].append(name)
    parts = [f"{len(names)} as {kind} ({listing(names, 3)})" for kind, names in by_kind.items()]
    if missing := int(X.isna().to_numpy().sum()):
        parts.append(f"{counted(missing, 'value')} missing")
    return f"{counted(len(X), 'row')}, {counted(X.shape[1], 'feature')}: {'; '.join(parts)}."


def _describe_roles(roles: Roles, dataset: Dataset) -> str:
    """Return a note that names the target, the task, the groups, the IDs and ignored columns."""
    kind = "numbers" if dataset.classes is None else f"{len(dataset.classes):,} classes"
    parts = [f"Target {quoted(roles.target)}: {kind}, for {dataset.task}"]
    if roles.target is None:
        parts = ["No target: the learner models the rows themselves"]
    if roles.groups:
        parts.append(f"groups from {quoted(roles.groups)}")
    if roles.id_column:
        parts.append(f"row IDs from {quoted(roles.id_column)}")
    if roles.ignored:
        parts.append(f"ignored {listing(roles.ignored)}")
    return "; ".join(parts) + "."
