"""Rows and labels, checked and ready to be split."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from genbound.cautions import Caution
from genbound.data.wording import find_column, quoted
from genbound.errors import Correction, GenboundError

TaskKind = Literal["classification", "regression"]
Features = Any  # a NumPy array with rows first, a DataFrame, or a CSR matrix
Aside = Mapping[str, Callable[[], Any]]  # a column's name -> what reads its values

CHANNEL_COUNTS = (1, 3, 4)


@dataclass(frozen=True)
class TableKind:
    """The library and the column types of a user's table, which a Dataset holds in pandas."""

    library: Literal["polars", "pyarrow"]
    types: Mapping[str, Any]  # as that library has them

    def restore(self, rows: pd.DataFrame) -> Any:
        """These rows as the user's kind of table."""
        import pyarrow as pa

        table = pa.Table.from_pandas(rows, preserve_index=False).replace_schema_metadata()
        types = {name: self.types[name] for name in rows if name in self.types}
        if self.library == "pyarrow":
            return table.cast(pa.schema((f.name, types.get(f.name, f.type)) for f in table.schema))
        import polars

        return polars.DataFrame(table).cast(types)  # type: ignore[arg-type, unused-ignore]


@dataclass(frozen=True)
class Rereading:
    """A file's features with none of genbound's tidying, under the names that they have in X."""

    by_pandas: pd.DataFrame  # with pandas' own types and missing values, and every space kept
    as_text: pd.DataFrame  # the same, but with digits left as text


@dataclass(frozen=True)
class Dataset:
    X: Features
    y: NDArray[Any]  # the labels as the user gave them: this is what a learner sees
    targets: NDArray[Any]  # int64 positions in `classes`, or float64 values for regression
    classes: tuple[Any, ...] | None  # sorted str, int, float or bool; None for regression
    index: pd.Index  # the rows' IDs
    groups: NDArray[np.int64] | None = None  # 0, 1, ... in order of first appearance
    name: str = ""
    notes: tuple[str, ...] = ()  # what was read as what
    cautions: tuple[Caution, ...] = ()
    corrections: tuple[Correction, ...] = ()  # where an earlier version read these rows otherwise
    aside: Aside = field(default_factory=dict, repr=False)  # the columns that are not features
    # What reads a column as codes, such as 250.1 and 250.10, or returns None if it holds none.
    codes: Aside = field(default_factory=dict, repr=False)
    # Reads X's file again, as a model that was fitted elsewhere may have been given it.
    reread: Callable[[], Rereading | None] | None = field(default=None, repr=False)
    table_kind: TableKind | None = None  # None unless X was a Polars or an Arrow table
    y_is_column: bool = False  # whether the user's y had the shape (rows, 1)

    @property
    def task(self) -> TaskKind:
        return "regression" if self.classes is None else "classification"

    def __len__(self) -> int:
        return len(self.y)

    def __getstate__(self) -> dict[str, Any]:
        # No worker needs these, and they can be large.
        return vars(self) | {"aside": {}, "codes": {}, "reread": None}

    def column(self, name: str, flag: str) -> pd.Series:
        """Return any column of the user's table, a feature or not.

        `flag` is the option that named the column. Codes such as 250.1 and 250.10 come as text.
        """
        features = {str(each): each for each in self.X} if isinstance(self.X, pd.DataFrame) else {}
        ids = {} if self.index.name is None else {str(self.index.name): lambda: self.index}
        others = {**ids, **self.aside}
        if not features and not others:
            raise GenboundError(
                f"There is no column {quoted(name)} ({flag}): this data has no named columns. "
                "Give the data as a table."
            )
        name = find_column(name, list(features | others), flag)
        values = self.codes[name]() if name in self.codes else None
        if values is None:
            values = self.X[features[name]] if name in features else others[name]()
        return pd.Series(values, name=name).set_axis(self.index)


def take_rows(X: Features, rows: NDArray[np.integer[Any]]) -> Features:
    """A writable copy of these rows, which a learner may change as it likes."""
    if isinstance(X, pd.DataFrame):
        return X.take(rows).copy()
    return X[rows] if sparse.issparse(X) else np.asarray(X[rows])


def class_labels(dataset: Dataset) -> NDArray[Any]:
    """Each class as the user wrote it."""
    return dataset.y[np.unique(dataset.targets, return_index=True)[1]]


def as_images(X: Features) -> NDArray[Any] | None:
    """A view of shape (rows, height, width, channels), or None if X holds no images."""
    if not isinstance(X, np.ndarray) or X.dtype.kind not in "uif":
        return None
    if X.ndim == 3:
        return X[..., None]
    if X.ndim == 4 and X.shape[3] in CHANNEL_COUNTS:
        return X
    if X.ndim == 4 and X.shape[1] in CHANNEL_COUNTS:
        return X.transpose(0, 2, 3, 1)
    return None
