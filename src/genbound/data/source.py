"""This module is the entry point for data, whether passed in Python or named on the command line.

`as_dataset` takes anything that a user may pass as X. It leaves files, folders and built-in sets
to `read_dataset`.
"""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genbound.data.build import MISSING_LABELS, in_pandas, make_dataset, one_column, plain_features
from genbound.data.builtin import BUILT_IN, read_built_in
from genbound.data.columns import ColumnReader
from genbound.data.dataset import Dataset, Features, TaskKind
from genbound.data.files import File, ReadOptions, Remarks
from genbound.data.folders import read_folder
from genbound.data.formats import read_content
from genbound.data.grid import Grid
from genbound.data.idx import find_images_file
from genbound.data.layout import separate_header
from genbound.data.parquet import parquet_files
from genbound.data.published import NAMED_SETS, read_named
from genbound.data.structures import image_columns, unpacked
from genbound.data.table import table_dataset
from genbound.data.torch_data import from_torch_dataset, is_torch_dataset
from genbound.data.wording import find_column, folded, quoted, suggestion
from genbound.errors import GenboundError

__all__ = ["ReadOptions", "Source", "as_dataset", "as_features", "read_cells", "read_dataset"]

NO_TARGET = "An unsupervised task has no target. Leave out y (--target)."


@dataclass(frozen=True)
class Source:
    """This holds the command line's DATA argument with its flags, so that it can be read later.

    Reading waits until the learner has shown whether the task is classification or regression.
    """

    location: str
    options: ReadOptions


def names_labels(X: Any, y: Any) -> bool:
    """Return whether the user gave labels or named their column. Data may also bring its own."""
    return y is not None or (isinstance(X, Source) and X.options.target is not None)


def as_dataset(
    X: Any,
    y: Any,
    *,
    task: TaskKind | None,
    groups: Any = None,
    unpack: bool = True,
    labels_optional: bool = False,
) -> Dataset:
    """Return the checked Dataset of whatever a user passes as X, y and groups.

    Args:
        X: an array, a table, a PyTorch data set, a path, a built-in name, a Source or a Dataset.
        y: a label for each row, or the name of a column of X.
        task: the task, or None to let the labels decide. With "unsupervised", any labels that the
            data brings itself, as a built-in set does, are left out.
        groups: a group for each row, or the name of a column of X.
        unpack: whether lists and images in the cells of X become numbers. Pass False for a
            learner that takes such cells itself. Cells in a file are always converted.
        labels_optional: whether data that has no labels is accepted.
    """
    if task == "unsupervised" and names_labels(X, y):
        raise GenboundError(NO_TARGET)
    if isinstance(X, Dataset):
        return X
    if isinstance(X, str | os.PathLike):
        if not all(name is None or isinstance(name, str) for name in (y, groups)):
            raise GenboundError("X is a file or a built-in set, so y and groups must name columns.")
        X = Source(os.fspath(X), ReadOptions(target=y, groups=groups))
    if isinstance(X, Source):
        options = replace(X.options, task=task, labels_optional=labels_optional)
        return read_dataset(X.location, options)
    if is_torch_dataset(X):
        if y is not None or groups is not None:
            raise GenboundError("A PyTorch data set brings its own labels. Leave out y and groups.")
        return from_torch_dataset(X, task=task)
    if y is None and not (labels_optional or task == "unsupervised"):
        raise GenboundError(MISSING_LABELS)
    X, kind = in_pandas(X)
    named = {}  # the columns of X that are not features
    names = [name for name in X if isinstance(name, str)] if isinstance(X, pd.DataFrame) else []
    if isinstance(y, str):
        name = find_column(y, names, "y")
        y = named[name] = X[name]
    if isinstance(groups, str):
        name = find_column(groups, names, "groups")
        groups = named[name] = X[name]
    dataset = make_dataset(X.drop(columns=list(named)) if named else X, y, task=task, groups=groups)
    remarks = Remarks()
    features = _unpacked(dataset.X, remarks) if unpack else dataset.X
    # The columns of labels and groups stay available by name, through these functions.
    aside = {name: column.copy for name, column in named.items()}
    # `kind` says how to turn rows back into a Polars or an Arrow table, which images rule out.
    table_kind = kind if kind and features.ndim == 2 and not image_columns(features) else None
    return remarks.attach(dataset, X=features, aside=aside, table_kind=table_kind)


def as_columns(
    given: Any, argument: str, index: pd.Index, dataset: Dataset | None = None
) -> pd.DataFrame | None:
    """Return the value of an argument such as `slices` as a table, or None if it is empty.

    Args:
        given: names of the data's columns, a value for each row, or a table or dict of such values.
        argument: the argument's name, for messages.
        index: the IDs of the data's rows. The result has these rows, numbered from 0.
        dataset: where names are looked up. With None, names are refused.
    """
    given = [given] if isinstance(given, str) else in_pandas(given)[0]
    if given is None or (isinstance(given, list | tuple) and not given):
        return None
    # A list is taken for names of columns, unless it has an item for each row.
    if isinstance(given, list | tuple) and len(given) != len(index):
        if dataset is None:
            raise GenboundError(
                f"A run keeps no features, so {argument} needs their values, as in X[['sex']]."
            )
        flag = f"{argument}= / --{argument.removesuffix('s').replace('_', '-')}"
        given = {name: dataset.column(name, flag) for name in given}
    elif not isinstance(given, pd.DataFrame | dict):
        given = {getattr(given, "name", None) or argument: given}
    columns = {str(name): one_column(given[name], argument, len(index), index) for name in given}
    return pd.DataFrame({name: column.reset_index(drop=True) for name, column in columns.items()})


def split_off_weights(dataset: Dataset, given: Any) -> tuple[Dataset, NDArray[np.float64] | None]:
    """Return the data without its column of weights, if `given` names one, and the weights.

    `given` is the user's `sample_weight`: a column's name, or a number for each row. If `given` is
    None, the weights are None.
    """
    without_codes = replace(dataset, codes={})  # the weights 0.5 and 0.50 are one number
    table = as_columns(given, "sample_weight", dataset.index, without_codes)
    if table is None:
        return dataset, None
    weights = pd.to_numeric(table.iloc[:, 0], errors="coerce").to_numpy(float, na_value=np.nan)
    if table.shape[1] > 1 or not (np.isfinite(weights) & (weights >= 0)).all():
        raise GenboundError(
            "sample_weight= / --sample-weight must be one column of numbers, each 0 or more. "
            "Correct it, and fill in any missing values."
        )
    # Weights that were given by a column's name must not also be a feature.
    if isinstance(given, str | list | tuple) and np.size(given) == 1:
        name = dataset.column(table.columns[0], "--sample-weight").name
        if isinstance(dataset.X, pd.DataFrame):
            dataset = replace(dataset, X=dataset.X.loc[:, dataset.X.columns.map(str) != name])
    return dataset, weights


def as_features(X: Any, unpack: bool = True) -> Features:
    """Return rows without labels in the form that `as_dataset` gives its X."""
    features = plain_features(X)
    return _unpacked(features, Remarks()) if unpack else features


def _unpacked(X: Features, remarks: Remarks) -> Features:
    """Return the features with the lists and images in their cells turned into numbers."""
    if isinstance(X, pd.DataFrame):
        return unpacked(X, remarks)
    if X.ndim == 1 and X.dtype == object:  # a Series becomes such an array
        column = pd.DataFrame({"X": X}, dtype=object)
        result = unpacked(column, remarks)
        if result is not column:
            return np.asarray(result)
    return X


def read_dataset(source: str | Path, options: ReadOptions) -> Dataset:
    """Return the Dataset of a file, a folder or a built-in set.

    A file that has the name of a built-in set is read in place of that set.
    """
    try:
        return _read(str(source), Path(source), options)
    except OSError as error:
        raise GenboundError(
            f"Cannot read {str(error.filename or source)!r}: {error.strerror or error}. "
            "Check that it is whole and that you may read it."
        ) from error
    except MemoryError as error:
        raise GenboundError(
            f"Reading {str(source)!r} takes more memory than this process may have. "
            "Use a sample of its rows, fewer columns, or a larger machine."
        ) from error


def _read(name: str, path: Path, options: ReadOptions) -> Dataset:
    """Find out what kind of source `name` is, and call its reader.

    `BUILT_IN` has the tables that come with scikit-learn, and `NAMED_SETS` the published sets of
    images, such as MNIST. A folder is tried as IDX files (MNIST's format), then as images or text
    files, and last as the parts of a Parquet table.
    """
    if name in BUILT_IN and not path.is_file():
        return read_built_in(name, options)
    if path.is_dir():
        path = find_images_file(path) or path
    if path.is_dir():
        title = path.resolve().name
        if title in NAMED_SETS:  # Other code recognizes a built-in set by its name.
            title += " (image folder)"
        # Text files beside a published set, or beside the parts of a table, only describe those.
        may_be_texts = name not in NAMED_SETS and (options.needs_labels or not parquet_files(path))
        dataset = read_folder(path, title, options, texts=may_be_texts)
        if dataset is not None:
            return dataset
    if name in NAMED_SETS and not path.is_file():
        return read_named(name, options)
    if path.is_dir() and not parquet_files(path):
        texts = "a folder of .txt files for each class" if options.needs_labels else ".txt files"
        raise GenboundError(
            f"{quoted(name)} is a folder without images or Parquet files, and without {texts}. "
            "Name a file in it."
        )
    if not path.exists():
        raise _not_found(path)
    file = File(path, options)
    content = read_content(file)
    return content if isinstance(content, Dataset) else table_dataset(content, file)


def read_cells(path: Path, options: ReadOptions) -> pd.DataFrame:
    """Return the data rows of a table as text, under their header.

    Only the target of a regression is read as numbers. A format without named columns gives an
    empty table.
    """
    file = File(path, options)
    grid = read_content(file)
    # Only a Grid holds cells as text. Other formats give a DataFrame, or arrays without names.
    if not isinstance(grid, Grid):
        return pd.DataFrame(grid if isinstance(grid, pd.DataFrame) else None).astype(str)
    header = separate_header(grid, options, file.remarks)
    reader = ColumnReader(options, file.remarks, grid.point_is_usual)
    columns = [
        pd.Series(reader.read(grid, {name: place})[name])
        if options.task == "regression" and folded(name) == options.target
        else grid.column(place).written.to_pandas()
        for place, name in enumerate(header)
    ]
    return pd.concat(columns, axis=1, keys=header)


def _not_found(path: Path) -> GenboundError:
    """Return the error for a path that does not exist, with the nearest name that does."""
    names = [*BUILT_IN, *NAMED_SETS]
    neighbours = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
    return GenboundError(
        f"There is no file {str(path)!r}.{suggestion(path.name, [*neighbours, *names])} "
        f"Name a data file, a folder of classes or a built-in set: {', '.join(names)}."
    )
