"""Define the Dataset, which holds rows and labels that are checked and ready to be split."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from genbound.cautions import Caution
from genbound.data.dictionaries import Layout
from genbound.data.wording import find_column
from genbound.errors import Correction

# A *task* is one of these three. It is "unsupervised" if the rows have no labels.
TaskKind = Literal["classification", "regression", "unsupervised"]
Features = Any  # a NumPy array with rows first, a DataFrame, or a CSR matrix
Aside = Mapping[str, Callable[[], Any]]  # a function that reads each column, by its name

CHANNEL_COUNTS = (1, 3, 4)  # grey, colour, and colour with transparency


@dataclass(frozen=True)
class TableKind:
    """This records a table's library and column types, which conversion to pandas loses.

    Attributes:
        library: the library of the table that the user gave.
        types: each column's type, as that library has it.
    """

    library: Literal["polars", "pyarrow"]
    types: Mapping[str, Any]

    def restore(self, rows: pd.DataFrame) -> Any:
        """Return these rows as the kind of table that the user gave."""
        import pyarrow as pa

        table = pa.Table.from_pandas(rows, preserve_index=False).replace_schema_metadata()
        types = {name: self.types[name] for name in rows if name in self.types}
        if self.library == "pyarrow":
            return table.cast(pa.schema((f.name, types.get(f.name, f.type)) for f in table.schema))
        import polars

        return polars.DataFrame(table).cast(types)  # type: ignore[arg-type, unused-ignore]


@dataclass(frozen=True)
class Rereading:
    """This holds a file's features as pandas would read them, with the column names of X.

    genbound's own reading trims spaces and parses numbers and dates. A model that was fitted
    elsewhere may instead have been given the file in one of these forms.

    Attributes:
        by_pandas: the features with pandas' own types and missing values, and every space kept.
        as_text: the same, but with digits left as text.
    """

    by_pandas: pd.DataFrame
    as_text: pd.DataFrame


@dataclass(frozen=True)
class Dataset:
    """A Dataset holds the user's rows and labels, and what was learnt while reading them.

    Attributes:
        X: the features.
        y: the labels as the user gave them, or None if there are none. A learner sees these.
        targets: the labels as int64 positions in `classes`, or as float64 values for regression.
            Without labels they are all 0, so that rows differ in their features alone.
        classes: the sorted classes, each a str, int, float or bool. None if there are none.
        index: the rows' IDs.
        groups: each row's group as 0, 1, …, numbered in order of first appearance.
        name: what reports call the data.
        notes: sentences that tell the user how the data was read.
        cautions: the warnings that reading gave.
        corrections: the fixes to genbound's readers that changed how these rows are read. A run
            that began before such a fix cannot be resumed.
        aside: for each column that is not a feature, a function that reads its values.
        codes: for each column with codes that are equal as numbers, such as 250.1 and 250.10, a
            function that returns the column as text, in which the codes differ.
        reread: a function that reads the file of X again, as pandas would.
        table_kind: the kind of table that X was, if it was a Polars or an Arrow table.
        y_is_column: whether the user's y had the shape (rows, 1).
        layout: if the user gave a dictionary of tensors, how its entries lie in a row of X.
        no_labels: None if the rows have labels, and otherwise a message that says how to give them.
    """

    X: Features
    y: NDArray[Any] | None
    targets: NDArray[Any]
    classes: tuple[Any, ...] | None
    index: pd.Index
    groups: NDArray[np.int64] | None = None
    name: str = ""
    notes: tuple[str, ...] = ()
    cautions: tuple[Caution, ...] = ()
    corrections: tuple[Correction, ...] = ()
    aside: Aside = field(default_factory=dict, repr=False)
    codes: Aside = field(default_factory=dict, repr=False)
    reread: Callable[[], Rereading | None] | None = field(default=None, repr=False)
    table_kind: TableKind | None = None
    y_is_column: bool = False
    layout: Layout = ()
    no_labels: str | None = None

    @property
    def task(self) -> TaskKind:
        """The task, which follows from whether there are labels, and whether they are classes."""
        if self.no_labels:
            return "unsupervised"
        return "regression" if self.classes is None else "classification"

    @property
    def labels(self) -> NDArray[Any]:
        """The same as `y`, for code that runs only on data with labels."""
        assert self.y is not None
        return self.y

    def __len__(self) -> int:
        return len(self.targets)

    def __getstate__(self) -> dict[str, Any]:
        """Leave the readers of other columns out of a pickle: they can be large."""
        return vars(self) | {"aside": {}, "codes": {}, "reread": None}

    def column(self, name: str, flag: str) -> pd.Series:
        """Return any column of the user's table, a feature or not.

        `flag` is the option that named the column, for messages. Codes such as 250.1 and 250.10
        come as text.
        """
        features = {str(each): each for each in self.X} if isinstance(self.X, pd.DataFrame) else {}
        ids = {} if self.index.name is None else {str(self.index.name): lambda: self.index}
        others = {**ids, **self.aside}
        name = find_column(name, list(features | others), flag)
        values = self.codes[name]() if name in self.codes else None
        if values is None:
            values = self.X[features[name]] if name in features else others[name]()
        return pd.Series(values, name=name).set_axis(self.index)


def take_rows(X: Features, rows: NDArray[np.integer[Any]]) -> Features:
    """Return a writable copy of these rows, which a learner may change as it likes."""
    if isinstance(X, pd.DataFrame):
        return X.take(rows).copy()
    # take() is faster than indexing, but would copy a whole array that is not in C order.
    if isinstance(X, np.ndarray) and X.flags.c_contiguous:
        return np.asarray(X.take(rows, axis=0))
    return X[rows] if sparse.issparse(X) else np.asarray(X[rows])


def class_labels(dataset: Dataset) -> NDArray[Any]:
    """Return the classes in sorted order, each as the user wrote it."""
    return dataset.labels[np.unique(dataset.targets, return_index=True)[1]]


def as_texts(X: Features) -> NDArray[Any] | None:
    """Return each row's text, or None if X holds no texts. A missing text is empty.

    Of a table's columns of strings, that with the most characters counts. A column in which many
    values recur holds categories, and not texts.
    """
    if isinstance(X, np.ndarray) and X.shape[1:] in ((), (1,)):
        X = pd.DataFrame(X)
    if not isinstance(X, pd.DataFrame):
        return None
    columns = [
        column.astype(object).where(column.notna(), "").to_numpy()
        for _, column in X.items()
        if pd.api.types.infer_dtype(column) == "string" and 2 * column.nunique() > len(column)
    ]
    return max(columns, key=lambda texts: sum(map(len, texts)), default=None)


def as_images(X: Features) -> NDArray[Any] | None:
    """Return a view of X as (rows, height, width, channels), or None if X holds no images."""
    if not isinstance(X, np.ndarray) or X.dtype.kind not in "uif":
        return None
    if X.ndim == 3:
        return X[..., None]
    if X.ndim == 4 and X.shape[3] in CHANNEL_COUNTS:
        return X
    if X.ndim == 4 and X.shape[1] in CHANNEL_COUNTS:
        return X.transpose(0, 2, 3, 1)
    return None
