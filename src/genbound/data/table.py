"""A table as a Dataset: which column is the target, the groups or the ID, and what each holds."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd

from genbound.data.build import make_dataset
from genbound.data.columns import ColumnReader, as_codes, has_few_values
from genbound.data.dataset import Aside, Dataset
from genbound.data.files import File, ReadOptions, Remarks
from genbound.data.grid import Column, Grid, separate_header
from genbound.data.rereading import reread
from genbound.data.structures import image_columns, unpacked
from genbound.data.wording import LISTED_COLUMNS, counted, find_column, listing, quoted
from genbound.errors import GenboundError

ROW_NUMBER_NAMES = ("", "Unnamed: 0")  # what pandas and R write over their index


@dataclass(frozen=True)
class Roles:
    target: str
    groups: str | None
    id_column: str | None
    ignored: tuple[str, ...]
    features: tuple[str, ...]


@dataclass(frozen=True)
class Columns:
    """A table's columns, divided by their roles. `aside` and `codes` are those of a Dataset."""

    X: pd.DataFrame
    aside: Aside
    codes: Aside
    roles: Roles
    places: dict[str, int]  # of each column in the file, counted from 0


def table_dataset(table: Grid | pd.DataFrame, file: File) -> Dataset:
    """The step that every table ends in. A DataFrame's columns have their types already."""
    options, remarks = file.options, file.remarks
    if isinstance(table, Grid):
        columns, lines = _typed(table, options, remarks), table.lines
    else:
        columns, lines = _divided(table, options, remarks), None
    X, aside, roles = columns.X, columns.aside, columns.roles
    places = {name: columns.places[name] for name in roles.features}
    if roles.id_column is not None:
        X.index = pd.Index(aside[roles.id_column](), name=roles.id_column)
    dataset = make_dataset(
        unpacked(X, remarks, options.image_size, file.path.parent),
        pd.Series(aside[roles.target]()).set_axis(X.index),
        task=options.task,
        groups=None if roles.groups is None else aside[roles.groups]().set_axis(X.index),
        name=file.path.name,
    )
    features = _describe_features(dataset.X) if isinstance(dataset.X, pd.DataFrame) else None
    return replace(
        dataset,
        index=X.index,
        notes=(*remarks.notes(), *filter(None, [features]), _describe(roles, dataset)),
        cautions=(*remarks.cautions, *dataset.cautions),
        corrections=tuple(remarks.corrections),
        aside=aside,
        codes=columns.codes,
        reread=partial(reread, file.path.absolute(), options, places, lines),
    )


def _divided(frame: pd.DataFrame, options: ReadOptions, remarks: Remarks) -> Columns:
    roles = _assign_roles(list(frame), set(frame.columns[frame.isna().all()]), options, remarks)
    others = frame.loc[:, ~frame.columns.isin(roles.features)]
    aside = {name: column.copy for name, column in others.items()}
    places = {name: place for place, name in enumerate(frame)}
    return Columns(frame[list(roles.features)].copy(), aside, {}, roles, places)


def _typed(grid: Grid, options: ReadOptions, remarks: Remarks) -> Columns:
    header = separate_header(grid, options, remarks)
    empty = grid.empty_columns(len(header))
    named = [(n or f"column_{i + 1}", i) for i, n in enumerate(header) if n or i not in empty]
    roles = _assign_roles(
        [n for n, _ in named], {n for n, i in named if i in empty}, options, remarks
    )
    places, reader = dict(named), ColumnReader(options, grid.point_is_usual, remarks)

    first, place = named[0]
    may_be_index = header[place] in ROW_NUMBER_NAMES and first in roles.features
    if may_be_index and roles.id_column is None and reader.identifier(grid.column(place)).is_unique:
        roles = replace(roles, id_column=first, features=roles.features[1:])

    wanted = {roles.target, *roles.features}
    columns = reader.read(grid, {n: i for n, i in named if n in wanted}, roles.target)
    others = {roles.target: pd.Series(columns.pop(roles.target))}
    for name, read in ((roles.id_column, reader.identifier), (roles.groups, reader.groups)):
        if name is not None:
            others[name] = read(grid.column(places[name], name))
    for needed, what in ((roles.target, "label"), (roles.groups, "group")):
        if needed is not None and others[needed].hasnans:
            raise GenboundError(
                f"The {what} (column {quoted(needed)}) is missing in "
                f"{grid.where(others[needed].isna().to_numpy())}. "
                "Fill it in, or remove those rows."
            )
    unread = {n: grid.column(i, n) for n, i in named if n not in wanted and n not in others}
    aside = {name: partial(reader.leniently, column) for name, column in unread.items()}
    codes = {name: partial(_ignored_codes, reader, column) for name, column in unread.items()}
    for name, values in columns.items():
        if values.dtype.kind == "f" and has_few_values(values):
            written = as_codes(grid.column(places[name], name), values)
            if written is not None:
                codes[name] = written.copy
    grid.cells = None  # the text is larger than the values
    # Built in one call, a frame has one block for each type, and its rows are quick to select.
    X = pd.DataFrame(columns, index=pd.RangeIndex(len(grid)))
    aside |= {name: values.copy for name, values in others.items()}
    return Columns(X, aside, codes, roles, places)


def _ignored_codes(reader: ColumnReader, column: Column) -> pd.Series | None:
    values = reader.leniently(column)
    return as_codes(column, values) if has_few_values(values) else None


def _assign_roles(
    names: Sequence[str], empty: set[str], options: ReadOptions, remarks: Remarks
) -> Roles:
    counts = Counter(names)
    columns = list(counts)
    if options.target is None:
        raise GenboundError(
            "Name the column to predict with --target. "
            f"The columns are {listing(columns, LISTED_COLUMNS)}."
        )
    target = find_column(options.target, columns, "--target")
    groups, ids = (
        None if name is None else find_column(name, columns, flag)
        for name, flag in ((options.groups, "--groups"), (options.id_column, "--id-column"))
    )
    ignored = tuple(dict.fromkeys(find_column(n, columns, "--ignore") for n in options.ignore))
    for flag, given in (("--groups", [groups]), ("--id-column", [ids]), ("--ignore", ignored)):
        if target in given:
            raise GenboundError(
                f"Column {quoted(target)} is given to both --target and {flag}. "
                "Give one of them another column."
            )
    if twice := [name for name, count in counts.items() if count > 1 and name not in ignored]:
        raise GenboundError(
            f"The header has {listing(twice)} more than once. Rename those columns, leave them "
            "out with --ignore, or set --header-row if the names are in another row."
        )
    taken = {target, groups, ids, *ignored}
    if unused := [name for name in columns if name in empty and name not in taken]:
        remarks.skipped.append(f"columns without values ({listing(unused, 3)})")
    features = tuple(name for name in columns if name not in taken and name not in empty)
    return Roles(target, groups, ids, ignored, features)


def _describe_features(X: pd.DataFrame) -> str:
    kinds = dict.fromkeys("iuf", "numbers") | {"b": "true/false", "M": "dates"}
    names, images = defaultdict(list), image_columns(X)
    for name, dtype in zip(X.columns.tolist(), X.dtypes.tolist(), strict=True):
        names["images" if name in images else kinds.get(dtype.kind, "text")].append(name)
    parts = [f"{len(of)} as {kind} ({listing(of, 3)})" for kind, of in names.items()]
    gaps = int(X.isna().to_numpy().sum())
    parts += [f"{counted(gaps, 'value')} missing"] if gaps else []
    return f"{counted(len(X), 'row')}, {counted(X.shape[1], 'feature')}: {'; '.join(parts)}."


def _describe(roles: Roles, dataset: Dataset) -> str:
    kind = "numbers" if dataset.classes is None else f"{len(dataset.classes):,} classes"
    parts = [f"Target {quoted(roles.target)}: {kind}, for {dataset.task}"]
    parts += [f"groups from {quoted(roles.groups)}"] if roles.groups else []
    parts += [f"row IDs from {quoted(roles.id_column)}"] if roles.id_column else []
    parts += [f"ignored {listing(roles.ignored)}"] if roles.ignored else []
    return "; ".join(parts) + "."
