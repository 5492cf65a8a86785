"""The one door for the command line's DATA: a file, or the name of a built-in set."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from genbound.data.arrays import read_npz
from genbound.data.build import make_dataset
from genbound.data.builtin import BUILT_IN, read_built_in
from genbound.data.dataset import Dataset, TableKind, TaskKind
from genbound.data.images import NAMED_SETS, from_torch_dataset, is_torch_dataset, read_images
from genbound.data.options import ReadOptions
from genbound.data.tables.reader import read_table
from genbound.data.wording import quoted, suggestion
from genbound.errors import GenboundError

__all__ = ["ReadOptions", "Source", "as_dataset", "read_dataset"]


@dataclass(frozen=True)
class Source:
    """The command line's DATA with its flags. It is read once the task is known."""

    location: str
    options: ReadOptions


def as_dataset(
    X: Any, y: Any, *, task: TaskKind | None, groups: Any = None, unpack: bool = True
) -> Dataset:
    """Check whatever a user passes as X, y and groups."""
    if task not in (None, "classification", "regression"):
        raise GenboundError(f"task is {task!r}. Use 'classification' or 'regression'.")
    if isinstance(X, Dataset):
        return X
    if isinstance(X, str | os.PathLike):
        if not all(name is None or isinstance(name, str) for name in (y, groups)):
            raise GenboundError("X is a file or a built-in set, so y and groups must name columns.")
        X = Source(os.fspath(X), ReadOptions(target=y, groups=groups))
    if isinstance(X, Source):
        return read_dataset(X.location, replace(X.options, task=task))
    if is_torch_dataset(X):
        if y is not None or groups is not None:
            raise GenboundError("A PyTorch data set brings its own labels. Leave out y and groups.")
        return from_torch_dataset(X, task=task)
    if y is None:
        raise GenboundError("The labels are missing. Pass them as y, after X.")
    X, kind = _in_pandas(X)
    named = {
        name: _column(X, name, argument)
        for argument, name in (("y", y), ("groups", groups))
        if isinstance(name, str)
    }
    y, groups = (named[given] if isinstance(given, str) else given for given in (y, groups))
    dataset = make_dataset(X.drop(columns=list(named)) if named else X, y, task=task, groups=groups)
    return replace(dataset, aside={name: named[name].copy for name in named}, table_kind=kind)


def _in_pandas(X: Any) -> tuple[Any, TableKind | None]:
    """A table of another library as a DataFrame, and the way back. Others pass unchanged."""
    library, name = type(X).__module__.partition(".")[0], type(X).__name__
    if (library, name) == ("polars", "LazyFrame"):
        return _in_pandas(X.collect())
    if (library, name) == ("polars", "DataFrame"):
        return X.to_pandas(), TableKind("polars", dict(X.schema))
    if library == "pyarrow" and name in ("Table", "RecordBatch"):
        return X.to_pandas(), TableKind("pyarrow", {field.name: field.type for field in X.schema})
    return (X.to_pandas() if hasattr(type(X), "to_pandas") else X), None


def _column(X: Any, name: str, argument: str) -> pd.Series:
    names = list(X.columns) if isinstance(X, pd.DataFrame) else []
    if name not in names:
        raise GenboundError(
            f"{argument} is {name!r}, and X has no such column."
            f"{suggestion(name, map(str, names))} Name a column, or pass a value for each row."
        )
    return X[name]


def read_dataset(source: str | Path, options: ReadOptions) -> Dataset:
    """Read a table, images, arrays or a built-in set. A file comes before a set of its name."""
    path = Path(source)
    try:
        if str(source) in BUILT_IN and not path.is_file():
            return read_built_in(str(source), options)
        if (images := read_images(source, options)) is not None:
            return images
        if not path.exists():
            raise _not_found(path)
        if path.is_dir():
            raise GenboundError(
                f"{quoted(str(path))} is a folder without images. Name a file in it."
            )
        if options.image_size is not None:
            raise GenboundError("--image-size is for image folders and image sets. Leave it out.")
        if path.suffix.lower() == ".npz":
            return read_npz(path, options)
        return read_table(path, options)
    except OSError as error:
        raise GenboundError(
            f"Cannot read {str(path)!r}: {error.strerror or error}. "
            "Check that the file is whole and that you may read it."
        ) from error


def _not_found(path: Path) -> GenboundError:
    names = [*BUILT_IN, *NAMED_SETS]
    neighbours = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
    return GenboundError(
        f"There is no file {str(path)!r}.{suggestion(path.name, [*neighbours, *names])} "
        f"Name a table, an image folder, an NPZ file or a built-in set: {', '.join(names)}."
    )
