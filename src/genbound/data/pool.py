"""Read a model's training table and test table alike, as one *pool* of rows.

Each table alone might be read in its own way: a column could be numbers in one and text in the
other. A model would then seem worse on the test rows, and an attack would seem to work. So the
tables are joined in one of two ways:

- Two text files of one style are joined before any cell has a type, and are read as one file.
- Any other tables are read apart, and the test table's values get the training table's types.
"""

import io
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray
from scipy import sparse

from genbound.cautions import about_data
from genbound.data.build import make_dataset, one_column
from genbound.data.dataset import Dataset, Features, Rereading, TaskKind, take_rows
from genbound.data.files import File, ReadOptions
from genbound.data.formats import read_content
from genbound.data.grid import Grid
from genbound.data.layout import separate_header
from genbound.data.source import NO_TARGET, Source, as_dataset, as_features, names_labels
from genbound.data.table import table_dataset
from genbound.data.torch_data import is_torch_dataset
from genbound.data.wording import folded, listing, quoted, suggestion
from genbound.errors import GenboundError


@dataclass(frozen=True)
class Pool:
    """A pool holds the training rows and the test rows, with the same columns, types and classes.

    Attributes:
        dataset: the training rows, then the test rows. Each keeps its ID, so IDs may repeat.
        members: True for the training rows.
        train: the training rows alone. They have the pool's `classes`, even if they lack one.
        test: the test rows alone, also with the pool's `classes`, or None if there are none.
    """

    dataset: Dataset
    members: NDArray[np.bool_]
    train: Dataset
    test: Dataset | None


def read_pool(
    X_train: Any,
    y_train: Any,
    X_test: Any,
    y_test: Any,
    *,
    task: TaskKind | None,
    groups: Any,
    unpack: bool,
) -> Pool:
    """Return the pool of two tables, each in any form that `as_dataset` takes.

    Args:
        X_train: the training table. It decides the columns, their order and the task.
        y_train: its labels, or the name of their column.
        X_test: the test table, or None. Columns that the training table lacks are left out.
        y_test: its labels. They may be left out if `y_train` names a column.
        task: the task, or None to let the training labels decide.
        groups: the name of a column, or a pair with the groups of each table's rows.
        unpack: as for `as_dataset`.
    """
    if task == "unsupervised" and (names_labels(X_train, y_train) or names_labels(X_test, y_test)):
        raise GenboundError(NO_TARGET)
    train_groups, test_groups = _groups_of_each(groups, has_test=X_test is not None)
    if X_test is None:
        if y_test is not None:
            raise GenboundError("There are test labels but no test rows. Pass X_test as well.")
        train = as_dataset(X_train, y_train, task=task, groups=train_groups, unpack=unpack)
        return Pool(train, np.ones(len(train), dtype=bool), train, None)
    if y_test is None and isinstance(y_train, str):
        y_test = y_train
    given_train = _Given(X_train, y_train, train_groups)
    given_test = _Given(X_test, y_test, test_groups)
    # This stays None unless both tables are files that can be read as one.
    joined = None
    with suppress(OSError, MemoryError):  # reading the tables apart explains these errors
        joined = _read_as_one_file(given_train, given_test, task)
    dataset, size = joined or _read_apart(given_train, given_test, task, unpack)
    members = np.arange(len(dataset)) < size
    dataset = _with_classes_compared(dataset, members)
    train, test = (select_rows(dataset, np.flatnonzero(side)) for side in (members, ~members))
    return Pool(dataset, members, train, test)


def select_rows(dataset: Dataset, rows: NDArray[np.intp]) -> Dataset:
    """Return the Dataset of these rows. It keeps every class, and numbers its groups anew.

    A Dataset also holds functions that read more on demand: `aside` for columns that are not
    features, `codes` for columns as text, and `reread` for the file as pandas would read it. Each
    is wrapped, so that it gives only these rows.
    """

    def column(read: Callable[[], Any]) -> pd.Series | None:
        values = read()
        return None if values is None else pd.Series(values).iloc[rows]

    def reread() -> Rereading | None:
        whole = dataset.reread() if dataset.reread else None
        return whole and Rereading(whole.by_pandas.iloc[rows], whole.as_text.iloc[rows])

    index = dataset.index[rows]
    if isinstance(dataset.index, pd.RangeIndex):
        index = pd.RangeIndex(len(rows))
    X = take_rows(dataset.X, rows)
    return replace(
        dataset,
        X=X.set_axis(index) if isinstance(X, pd.DataFrame) else X,
        y=None if dataset.y is None else dataset.y[rows],
        targets=dataset.targets[rows],
        index=index,
        groups=None if dataset.groups is None else pd.factorize(dataset.groups[rows])[0],
        aside={name: partial(column, read) for name, read in dataset.aside.items()},
        codes={name: partial(column, read) for name, read in dataset.codes.items()},
        reread=reread if dataset.reread else None,
    )


@dataclass(frozen=True)
class _Given:
    """A table is given as its rows, labels and groups, in any form that `as_dataset` takes."""

    X: Any
    y: Any
    groups: Any

    def source(self) -> Source | None:
        """Return the table's location and options, or None if the table is in memory."""
        are_names = all(name is None or isinstance(name, str) for name in (self.y, self.groups))
        if isinstance(self.X, str | os.PathLike) and are_names:
            return Source(os.fspath(self.X), ReadOptions(target=self.y, groups=self.groups))
        return self.X if isinstance(self.X, Source) else None


def _groups_of_each(groups: Any, *, has_test: bool) -> tuple[Any, Any]:
    """Return the `groups` argument for the training table, and that for the test table."""
    if groups is None or isinstance(groups, str):
        return groups, groups
    if isinstance(groups, tuple | list) and len(groups) == 2:
        return groups[0], groups[1]
    if has_test:
        raise GenboundError(
            "groups must cover both tables. Name a column, or pass a pair, as in "
            "groups=(groups_train, groups_test)."
        )
    return groups, None


@contextmanager
def _reading(table: str) -> Iterator[None]:
    """Say in which table an error within the `with` block arose."""
    try:
        yield
    except GenboundError as error:
        raise GenboundError(f"In the {table} table: {error}") from error


def _matching_names(wanted: Sequence[Any], offered: Sequence[Any]) -> list[Any]:
    """Return the test table's name for each wanted column, whatever its case and stray spaces."""
    exact, taken = set(offered), set(wanted)
    spare = {folded(str(name)): name for name in offered if name not in taken}
    names = [name if name in exact else spare.get(folded(str(name))) for name in wanted]
    missing = [name for name, found in zip(wanted, names, strict=True) if found is None]
    if missing:
        raise GenboundError(
            f"The test table lacks {listing(missing)}, which the training table has."
            f"{suggestion(str(missing[0]), map(str, spare.values()))} Give both tables the same "
            "columns, or leave out (--ignore) those that the model does not use."
        )
    return names


def _with_classes_compared(dataset: Dataset, members: NDArray[np.bool_]) -> Dataset:
    """Refuse tables that name their classes differently, and note classes new in the test table."""
    if dataset.classes is None:
        return dataset
    trained, tested = (
        [dataset.classes[code] for code in np.unique(dataset.targets[side])]
        for side in (members, ~members)
    )
    new = sorted(set(tested) - set(trained))
    if not new:
        return dataset
    spellings = {folded(str(label)).rstrip(".") for label in trained}
    is_respelled = any(folded(str(label)).rstrip(".") in spellings for label in new)
    # A new class is taken for a renamed one if it differs only in case, spaces or a final point, if
    # the tables share no class, or if each table has just two classes.
    if is_respelled or len(new) == len(tested) or len(trained) == len(tested) == 2:
        raise GenboundError(
            f"The tables name their classes differently: the test table has {listing(new)}, and "
            f"the training table has {listing(trained)}. Write each class the same way in both."
        )
    return replace(dataset, notes=(*dataset.notes, f"Only the test table has {listing(new)}."))


def _joined_index(train: pd.Index, test: pd.Index) -> pd.Index:
    """Return both tables' IDs. Rows that were only numbered are numbered through the pool."""
    if all(
        index.name is None and index.equals(pd.RangeIndex(len(index))) for index in (train, test)
    ):
        return pd.RangeIndex(len(train) + len(test))
    if train.nlevels > 1 or test.nlevels > 1:
        return train.append(test)
    ids = _joined_column(train.to_series(), test.to_series(), None)
    return pd.Index(ids, name=train.name)


# Joining two files before their cells have types


@dataclass(frozen=True, slots=True)
class _Line:
    """A line of a joined grid knows its file, so that a message can name both."""

    number: int
    file: str

    def __str__(self) -> str:
        return f"{self.number} of {quoted(self.file)}"


def _read_as_one_file(
    train: _Given, test: _Given, task: TaskKind | None
) -> tuple[Dataset, int] | None:
    """Return the pooled rows and the number of training rows, or None if not two such files.

    Both files must name the same target and groups. They must both read as a `Grid`, which holds
    cells as text without types, or be in the sparse format libsvm. A grid with `objects` has cells
    that hold lists, and is not joined.
    """
    first, second = train.source(), test.source()
    if first is None or second is None:
        return None
    files = [
        File(Path(each.location), replace(each.options, task=task)) for each in (first, second)
    ]
    names = [(file.options.target, file.options.groups) for file in files]
    if names[0] != names[1] or not all(file.path.is_file() for file in files):
        return None
    with _reading("training"):
        content = read_content(files[0])
    if isinstance(content, Dataset) and sparse.issparse(content.X):
        return _read_libsvm_files(files, content), len(content)
    if not isinstance(content, Grid) or content.objects:
        return None
    with _reading("test"):
        other = read_content(files[1])
    # Files of different styles, such as commas and semicolons, may differ in their decimal marks.
    if (
        not isinstance(other, Grid)
        or other.objects
        or other.point_is_usual != content.point_is_usual
    ):
        return None
    return _read_grids(files, [content, other]), len(content)


def _read_libsvm_files(files: list[File], train: Dataset) -> Dataset:
    """Return the rows of two libsvm files. Alone, neither shows its width or its first index."""
    both = File(files[0].path, replace(files[0].options, task=train.task, encoding="utf-8"))
    with _reading("test"):
        both.content = "\n".join(file.text().read() for file in files).encode()
        dataset = read_content(both)
    assert isinstance(dataset, Dataset)
    return replace(dataset, cautions=train.cautions)


def _read_grids(files: list[File], grids: list[Grid]) -> Dataset:
    """Return the Dataset of two files' grids, whose headers are still to be found.

    A grid holds a file's cells as text. The test rows go below the training rows, with their
    columns in the same order, and the result is read as one table. `files` and `grids` each have
    the training table first.
    """
    headers = []
    for table, file, grid in zip(("training", "test"), files, grids, strict=True):
        with _reading(table):
            headers.append(separate_header(grid, file.options, file.remarks))
    # For each file, `places` says where it has each of the training file's columns.
    header, places = headers[0], [list(range(len(headers[0]))), _test_places(headers, files[0])]
    remarks = files[0].remarks
    remarks.cautions += files[1].remarks.cautions
    remarks.skipped += [f"in the test table, {what}" for what in files[1].remarks.skipped]
    options = replace(files[0].options, header_row=None)
    # Row numbers without a name are IDs if they are unique, which they need only be in each file.
    has_row_numbers = header[0] in ("", "Unnamed: 0") and options.id_column is None
    if has_row_numbers and len(grids[0].column(0).cells.unique()) == len(grids[0]):
        options = replace(options, id_column=header[0] or "column_1")

    joined = _joined_grid(header, files, grids, places)
    dataset = table_dataset(joined, File(files[0].path, options, remarks))
    # Reading the joined grid must drop no row, or `size` would not show where the tables meet.
    size = len(grids[0])
    if len(dataset) != size + len(grids[1]):
        raise GenboundError(
            "The tables have rows that may be units, totals or a second header. Remove those rows."
        )
    with _reading("training"):
        # Only the training labels may decide the task, so they are read alone, with dummy features.
        # If they give another task, both files are read again for that task.
        labels = None if dataset.y is None else dataset.y[:size]
        alone = make_dataset(np.zeros(size), labels, task=options.task)
    if alone.task != dataset.task:
        again = [File(file.path, replace(file.options, task=alone.task)) for file in files]
        contents: list[Any] = [read_content(file) for file in again]
        dataset = _read_grids(again, contents)
    cautions = [each for each in dataset.cautions if not isinstance(each, about_data.TaskGuessed)]
    cautions += [each for each in alone.cautions if isinstance(each, about_data.TaskGuessed)]

    # Reading the files again needs each feature's place in both. `aside` has the other columns.
    features = {
        name or f"column_{place + 1}": (place, places[1][place])
        for place, name in enumerate(header)
        if (name or f"column_{place + 1}") not in dataset.aside
    }
    sources = [(file.path.absolute(), file.options) for file in files]
    reread = partial(_reread_grids, sources, [grid.lines for grid in grids], features)
    return replace(dataset, cautions=tuple(cautions), reread=reread)


def _test_places(headers: list[list[str]], file: File) -> list[int]:
    """Return the place in the test file of each column of the training file.

    The test file may lack a column that is ignored or has no name. That column's place is then
    beyond the end of the rows, where a grid has empty cells.
    """
    train, test = headers
    if train == test:
        return list(range(len(train)))
    ignored = {folded(name) for name in file.options.ignore}
    needed = [name for name in train if name and folded(name) not in ignored]
    names = dict(zip(needed, _matching_names(needed, test), strict=True))
    if twice := [name for name in names.values() if test.count(name) > 1]:
        raise GenboundError(f"The test table has {listing(twice)} more than once. Keep one.")
    places = {name: place for place, name in reversed(list(enumerate(test)))}
    return [places.get(names.get(name, name), len(test)) for name in train]


def _joined_grid(
    header: list[str], files: list[File], grids: list[Grid], places: list[list[int]]
) -> Grid:
    """Return one grid with this header, and then the cells at these places of each grid's rows.

    A `Grid` holds a file's cells as text, row after row in one flat array, and `stored` marks those
    that the file stores as numbers. For each grid, `places` lists the numbers of the columns to
    take, in the header's order. The first grid gives the word for a line in messages (`unit`), and
    says whether 1.234 is a decimal by default (`point_is_usual`).
    """
    cells = [pa.array(header, pa.large_string())]
    stored = [np.zeros(len(header), dtype=bool)]
    lines: list[Any] = [0]  # a row numbered 0 is always the header
    for file, grid, wanted in zip(files, grids, places, strict=True):
        positions = grid.positions(wanted).T.ravel()
        cells.append(grid.cells.take(positions))
        stored.append(grid.stored[positions])
        lines += [_Line(number, file.path.name) for number in grid.lines.tolist()]
    return Grid(
        # Every grid ends with one empty cell, which stands in for the cells that a row lacks.
        cells=pa.concat_arrays([*cells, pa.array([""], pa.large_string())]),
        stored=np.concatenate([*stored, [False]]),
        starts=np.arange(len(lines)) * len(header),
        widths=np.full(len(lines), len(header)),
        lines=np.array(lines, dtype=object),
        unit=grids[0].unit,
        point_is_usual=grids[0].point_is_usual,
    )


def _reread_grids(
    sources: list[tuple[Path, ReadOptions]],
    lines: list[NDArray[np.int64]],
    features: dict[str, tuple[int, int]],
) -> Rereading | None:
    """Return the features of both files as pandas would read them if they were one file.

    `lines` has each file's lines of data, and `features` each feature's place in each file.

    A model that was fitted elsewhere may expect that reading. The result is None if a file can no
    longer be read, or has lost some of those lines.
    """
    text = ""
    for side, (path, options) in enumerate(sources):
        try:
            grid = read_content(File(path, options, verbatim=True))
        except (GenboundError, OSError):
            return None
        assert isinstance(grid, Grid)
        grid.keep(np.isin(grid.lines, lines[side]))
        if len(grid) != len(lines[side]):
            return None
        cells = {name: grid.column(at[side]).written.to_pandas() for name, at in features.items()}
        # The cells go through plain CSV as they were written, so that pandas chooses their types.
        text += pd.DataFrame(cells).to_csv(index=False, header=False)
    parse = partial(pd.read_csv, names=list(features), skip_blank_lines=False, low_memory=False)
    return Rereading(parse(io.StringIO(text)), as_text=parse(io.StringIO(text), dtype=str))


# Joining two tables whose values have types


def _read_apart(
    given_train: _Given, given_test: _Given, task: TaskKind | None, unpack: bool
) -> tuple[Dataset, int]:
    """Return the pooled rows of tables that are read one by one, and the number that trained.

    `unpack` says whether lists and images in the cells become numbers. The result's `aside` and
    `codes` read columns on demand: those that are not features, and those that must be text to keep
    codes such as 250.1 and 250.10 apart. Both are made to cover the two tables.
    """
    with _reading("training"):
        train = as_dataset(
            given_train.X, given_train.y, task=task, groups=given_train.groups, unpack=unpack
        )
        train_groups = _group_values(train, given_train)
    with _reading("test"):
        test = _read_test_table(given_test, train.task, unpack)
        test_groups = _group_values(test, given_test)
    if (train_groups is None) != (test_groups is None):
        raise GenboundError(
            "Only one of the tables has groups. Give them for both, or for neither."
        )

    index = _joined_index(train.index, test.index)
    X = _joined_features(train.X, test)
    # `_joined_column` refuses values of unlike types under the name that it is given, such as "The
    # label". Given None, it turns both columns into text instead.
    dataset = make_dataset(
        X.set_axis(index) if isinstance(X, pd.DataFrame) else X,
        None if train.y is None else _joined_column(train.y, test.y, "The label").to_numpy(),
        task=train.task,
        groups=None
        if train_groups is None
        else _joined_column(train_groups, test_groups, None).array,
    )

    def column(name: str) -> pd.Series:
        others = test.aside[name]() if name in test.aside else np.full(len(test), np.nan)
        return _joined_column(train.aside[name](), others, None)

    def codes(name: str) -> pd.Series:
        return _joined_column(train.column(name, name), test.column(name, name), None)

    test_cautions = [each for each in test.cautions if each not in train.cautions]
    pooled = replace(
        train,
        X=dataset.X,
        y=dataset.y,
        targets=dataset.targets,
        classes=dataset.classes,
        groups=dataset.groups,
        index=index,
        notes=(*train.notes, *(f"Test table: {note}" for note in test.notes)),
        cautions=(*train.cautions, *test_cautions),
        corrections=(
            *train.corrections,
            *(c for c in test.corrections if c not in train.corrections),
        ),
        aside={name: partial(column, name) for name in train.aside},
        codes={name: partial(codes, name) for name in train.codes},
        reread=partial(_reread_apart, train.reread, test.reread) if train.reread else None,
    )
    return pooled, len(train)


def _read_test_table(given: _Given, task: TaskKind, unpack: bool) -> Dataset:
    """Return the test table as a Dataset.

    A table in memory may have few rows or one class, so its labels are checked only in the pool.
    Its `targets` and `classes` then mean nothing.
    """
    X, y = given.X, given.y
    if isinstance(X, Dataset | Source | str | os.PathLike) or is_torch_dataset(X):
        return as_dataset(X, y, task=task, groups=given.groups, unpack=unpack)
    if y is None and task != "unsupervised":
        raise GenboundError("The labels are missing. Pass them as y_test.")
    table = as_features(X, unpack=False)
    rows = table.shape[0]
    if not rows:
        raise GenboundError("There are no rows. Add rows, or leave the test table out.")
    has_index = isinstance(X, pd.Series) or isinstance(table, pd.DataFrame)
    index = (X if isinstance(X, pd.Series) else table).index if has_index else None
    # Labels and groups may be given as names of columns, which are then set aside from the
    # features. `aside` holds a function that returns each such column.
    wanted = [name for name in (y, given.groups) if isinstance(name, str)]
    names = _matching_names(wanted, list(getattr(table, "columns", [])))
    aside = {name: table[found].copy for name, found in zip(wanted, names, strict=True)}
    labels = None
    if y is not None:
        labels = aside[y]() if isinstance(y, str) else one_column(y, "y_test", rows, index)
    if labels is not None and labels.isna().any():
        raise GenboundError(
            f"The label is missing in these rows: {listing(np.flatnonzero(labels.isna()))} "
            "(counted from 0). Fill it in, or remove those rows."
        )
    return Dataset(
        X=as_features(table.drop(columns=names) if names else table, unpack),
        y=None if labels is None else labels.to_numpy(),
        targets=np.zeros(rows),
        classes=None,
        index=pd.RangeIndex(rows) if index is None else index,
        aside=aside,
    )


def _group_values(dataset: Dataset, given: _Given) -> pd.Series | None:
    """Return each row's group ID as the user wrote it, or None if the table has no groups.

    A Dataset numbers its groups from 0, so two tables' numbers cannot be compared. The original IDs
    are in a column that the user named, in values that the user passed, or in the file's own field.

    Args:
        given: what the user passed for this table: a file with its options, or data in memory.
    """
    source = given.source()
    groups = given.groups if source is None else source.options.groups
    if isinstance(groups, str):
        # Clearing `codes` reads 7 and 7.0 as one number, however each file spells it.
        return replace(dataset, codes={}).column(groups, "groups")
    if groups is not None:
        return one_column(groups, "groups", len(dataset), dataset.index)
    if dataset.groups is None:
        return None
    for name in ("groups", "qid"):  # as NPZ and libsvm files call them
        if name in dataset.aside:
            return dataset.column(name, "groups")
    raise GenboundError("The groups' own values are not known. Pass them as groups=.")


def _joined_features(train: Features, test: Dataset) -> Features:
    """Return the training features with the test rows below them, in the training table's form."""
    rows = test.X
    if isinstance(train, pd.DataFrame) and isinstance(rows, pd.DataFrame):
        # A file's column without values is no feature, and is found among those set aside.
        unused = [name for name in test.aside if name in train and name not in rows]
        rows = rows.assign(**{name: pd.Series(test.aside[name]()).array for name in unused})
        return _joined_frames(train, rows)
    if isinstance(train, pd.DataFrame) or isinstance(rows, pd.DataFrame):
        raise GenboundError(
            "Only one of the tables has named columns, so their columns cannot be matched. "
            "Give both as tables, or both as arrays."
        )
    if train.shape[1:] != rows.shape[1:]:
        raise GenboundError(
            f"A training row has the shape {train.shape[1:]}, but a test row {rows.shape[1:]}. "
            "Give both tables the same columns. Images need the same channels and --image-size."
        )
    if sparse.issparse(train):
        return sparse.vstack([train, type(train)(rows)], format="csr")
    rows = rows.toarray() if sparse.issparse(rows) else rows
    if train.ndim > 2 and (train.dtype == np.uint8) != (rows.dtype == np.uint8):
        raise GenboundError(
            f"The training images are of type {train.dtype}, but the test images {rows.dtype}, so "
            "their pixels may be on different scales. Give both the same type."
        )
    if train.dtype.kind in "biuf" and rows.dtype.kind in "biuf":
        return np.concatenate([train, _cast_if_exact(rows, train.dtype)])
    # Arrays that are not all numbers are joined column by column, as tables are.
    frames = (pd.DataFrame(each.reshape(len(each), -1)).infer_objects() for each in (train, rows))
    kind = train.dtype if train.dtype.kind == "f" else object
    return _joined_frames(*frames).to_numpy(kind).reshape(-1, *train.shape[1:])


def _joined_frames(train: pd.DataFrame, test: pd.DataFrame) -> pd.DataFrame:
    """Return the training table's columns with the test table's below them, matched by name."""
    if not train.columns.equals(test.columns):
        test = test[_matching_names(list(train), list(test))]
        if test.shape[1] != train.shape[1] or not train.columns.is_unique:
            raise GenboundError(
                "Several columns have one name, and cannot be matched. Rename them."
            )
    # Equal types need no conversion, but a column of objects could hold anything.
    if list(train.dtypes) == list(test.dtypes) and all(each.kind != "O" for each in train.dtypes):
        return pd.concat([train, test.set_axis(train.columns, axis=1)], ignore_index=True)
    columns = {
        place: _joined_column(train.iloc[:, place], test.iloc[:, place], f"Column {quoted(name)}")
        for place, name in enumerate(train)
    }
    return pd.DataFrame(columns).set_axis(train.columns, axis=1)


def _joined_column(train_values: Any, test_values: Any, subject: str | None) -> pd.Series:
    """Return a training column with the test column below it, in the training column's type.

    If the test values cannot have that type, the error begins with `subject`. With None, as for
    IDs and groups, both columns become text instead.
    """
    train, test = (pd.Series(each).reset_index(drop=True) for each in (train_values, test_values))
    if isinstance(test.dtype, pd.CategoricalDtype):
        test = pd.Series(np.asarray(test))
    if isinstance(train.dtype, pd.CategoricalDtype):
        # The training categories keep their codes, which a fitted model may rely on.
        known = train.cat.categories
        added = _joined_column(known, test, subject).iloc[len(known) :]
        categories = known.append(pd.Index(added.dropna().unique())).unique()
        values = np.concatenate([train.to_numpy(object), added.to_numpy(object)])
        return pd.Series(pd.Categorical(values, categories, ordered=train.cat.ordered))
    # If one column has no values, the other decides the type, and is padded with missing values.
    if test.isna().all():
        return train.reindex(range(len(train) + len(test)))
    if train.isna().all():
        return test.set_axis(test.index + len(train)).reindex(range(len(train) + len(test)))
    try:
        test = _in_type_of(train, test)
    except (ValueError, TypeError) as error:
        if subject is not None:
            raise GenboundError(
                f"{subject} holds {_kind(train)} in the training table, but {_kind(test)} in the "
                f"test table ({error!s:.100}). Give it the same type in both."
            ) from error
        train, test = _as_text(train), _as_text(test)
    return pd.concat([train, test], ignore_index=True)


def _kind(column: pd.Series) -> str:
    """Return what a column holds, as messages say it: numbers, dates, text or other values."""
    kind = pd.api.types.infer_dtype(column.dropna())
    if kind in ("integer", "floating", "mixed-integer-float", "boolean", "decimal"):
        return "numbers"
    if kind in ("datetime64", "datetime", "date"):
        return "dates"
    return "text" if kind == "string" else "other values"


def _in_type_of(train: pd.Series, test: pd.Series) -> pd.Series:
    """Return the test column in the training column's type, or raise ValueError or TypeError."""
    wanted, found = _kind(train), _kind(test)
    if wanted == "numbers" and found != "dates":
        if found != "numbers":
            test = pd.to_numeric(test.astype(object).where(test.notna(), np.nan))
        return pd.Series(_cast_if_exact(test, train.dtype))
    if wanted == "text" and found == "numbers":
        # A number is written as the training table writes it, such as 007 for 7.
        texts = pd.Series(train.dropna().unique(), dtype=object)
        spellings = pd.Series(texts.array, pd.to_numeric(texts, errors="coerce"))
        spellings = spellings[spellings.index.isin(test.dropna())]
        if not spellings.index.is_unique:
            raise ValueError("the training table writes one of its numbers in several ways")
        test = test.astype(object).map(spellings.to_dict()).astype(object).fillna(_as_text(test))
    elif train.dtype.kind == "M" and found in ("dates", "text"):
        times = pd.to_datetime(test, format="ISO8601", utc=True)
        return times.dt.tz_convert(train.dt.tz).astype(train.dtype)
    elif wanted != found and "other values" not in (wanted, found):
        raise ValueError("they cannot be converted")
    return test.astype(train.dtype) if wanted == "text" else test


def _cast_if_exact(values: Any, dtype: Any) -> Any:
    """Return numbers in this type if that changes none of them, and otherwise as they are."""
    with suppress(ValueError, TypeError, OverflowError), np.errstate(all="ignore"):
        cast = values.astype(dtype)
        is_gap = pd.isna(values)
        if np.array_equal(is_gap, pd.isna(cast)) and (cast[~is_gap] == values[~is_gap]).all():
            return cast
    return values


def _as_text(column: pd.Series) -> pd.Series:
    """Return a column as text, in which 1 and 1.0 are both "1" and gaps stay gaps."""

    def text(value: Any) -> str:
        return str(value).removesuffix(".0") if isinstance(value, float) else str(value)

    return column.astype(object).map(text, na_action="ignore").astype(object)


def _reread_apart(*readers: Callable[[], Rereading | None] | None) -> Rereading | None:
    """Return the rereadings of two files as one, or None if they cannot be had or joined."""
    train, test = (read() if read else None for read in readers)
    if train is None or test is None:
        return None
    try:
        by_pandas = _joined_frames(train.by_pandas, test.by_pandas)
        return Rereading(by_pandas, _joined_frames(train.as_text, test.as_text))
    except GenboundError:
        return None
