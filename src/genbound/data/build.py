"""Turn whatever a user passes as X, y and groups into one checked Dataset."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from genbound.cautions import Caution
from genbound.data.dataset import Dataset, Features, TableKind, TaskKind
from genbound.data.dictionaries import joined
from genbound.data.labels import ONE_LABEL_A_ROW, read_labels, refuse_rows
from genbound.data.wording import counted
from genbound.errors import GenboundError

_FEWEST_ROWS = 4
MISSING_LABELS = "The labels are missing. Pass them as y, after X."


def make_dataset(
    X: Any, y: Any, *, task: TaskKind | None = None, groups: Any = None, name: str = ""
) -> Dataset:
    """Return the rows and labels as a Dataset, or refuse them with a message that says why.

    Args:
        X: the features, in any form that `plain_features` takes. An array is not copied.
        y: a label for each row, or None if there are no labels.
        task: the task, or None to choose by the labels. With "unsupervised", y is not read.
        groups: a value for each row. Rows that share a value train, or are held out, together.
        name: what reports call the data.
    """
    X, _ = in_pandas(X)
    index = X.index if isinstance(X, pd.DataFrame | pd.Series) else None
    is_dictionary = isinstance(X, Mapping) and not sparse.issparse(X)  # as SciPy's dok_array is
    features, layout = joined(X) if is_dictionary else (plain_features(X), ())
    rows = features.shape[0]
    has_labels = y is not None and task != "unsupervised"
    if has_labels:
        y, _ = in_pandas(y)
        _require_no_label_matrix(y)
        label_column = one_column(y, "y", rows, index)
    if rows < _FEWEST_ROWS:
        raise GenboundError(
            f"The data has {counted(rows, 'row')}, and at least {_FEWEST_ROWS} are needed to make "
            "pairs of training and held-out rows. Add rows."
        )
    if 0 in features.shape[1:]:
        raise GenboundError(
            "X has no columns, so there is nothing to learn from. Give at least one feature "
            "besides the target, the groups and the ID."
        )
    cautions: list[Caution] = []
    # `labels` are as the user gave them. `targets` are positions in `classes`, or for regression,
    # which has no classes, the labels as floats.
    labels, targets, classes = None, np.zeros(rows), None
    if has_labels:
        labels, targets, classes = read_labels(label_column, task, cautions)
    return Dataset(
        X=features,
        y=labels,
        targets=targets,
        classes=classes,
        index=pd.RangeIndex(rows) if index is None else index,
        groups=None if groups is None else _group_codes(one_column(groups, "groups", rows, index)),
        name=name,
        cautions=tuple(cautions),
        layout=layout,
        y_is_column=has_labels and np.ndim(y) == 2,
        no_labels=None if has_labels else MISSING_LABELS,
    )


def _require_no_label_matrix(y: Any) -> None:
    """Refuse labels that have a column of zeros and ones for each class, and say what to do."""
    try:
        matrix = y if sparse.issparse(y) else np.asarray(y)
        if matrix.ndim != 2 or matrix.shape[1] < 2:
            return
        matrix = sparse.csr_array(matrix.astype(np.float64))
    except (TypeError, ValueError):  # Later checks report text, and rows of several lengths.
        return
    if not np.isin(matrix.data, (0, 1)).all():
        return
    ones = matrix.sum(axis=1)  # how many ones each row has
    if (ones == 1).all():
        raise GenboundError(
            f"y has the shape {matrix.shape}, but must be a single column. Turn one-hot columns "
            "into one with argmax(axis=1)."
        )
    row = int(np.argmax(ones) if ones.max() > 1 else np.argmin(ones))
    raise GenboundError(
        f"y is multi-label: row {row} (counted from 0) has {counted(int(ones[row]), 'one')} in its "
        f"{matrix.shape[1]:,} columns. {ONE_LABEL_A_ROW}"
    )


def in_pandas(X: Any) -> tuple[Any, TableKind | None]:
    """Return another library's table or column in pandas, and anything else unchanged.

    For a Polars or an Arrow table, the second result says how to convert rows back to that library.
    For anything else it is None.
    """
    library, name = type(X).__module__.partition(".")[0], type(X).__name__
    if (library, name) == ("polars", "LazyFrame"):
        return in_pandas(X.collect())
    if (library, name) == ("polars", "DataFrame"):
        return X.to_pandas(), TableKind("polars", dict(X.schema))
    if library == "pyarrow" and name in ("Table", "RecordBatch"):
        return X.to_pandas(), TableKind("pyarrow", {field.name: field.type for field in X.schema})
    return (X.to_pandas() if hasattr(type(X), "to_pandas") else X), None


def plain_features(X: Any) -> Features:
    """Return the features as a DataFrame, a CSR matrix or a NumPy array with rows first.

    X may also be a list, a Series, a masked or structured array, or a table of another library.
    """
    X, _ = in_pandas(X)
    if isinstance(X, pd.DataFrame):
        return _frame_for_row_selection(X)
    if sparse.issparse(X):
        return (X if X.ndim == 2 else X.reshape((-1, 1))).tocsr()
    if isinstance(X, np.ma.MaskedArray) and np.ma.is_masked(X):
        return np.where(np.ma.getmaskarray(X), np.nan, X.data)
    array = _list_as_array(X) if isinstance(X, list | tuple) else np.asarray(X)
    if array.ndim == 0:
        raise GenboundError(
            f"X is a {type(X).__name__}, which has no rows. Pass an array, a list, a DataFrame "
            "or a sparse matrix."
        )
    return pd.DataFrame(array) if array.dtype.names else array


def _frame_for_row_selection(X: pd.DataFrame) -> pd.DataFrame:
    """Return a DataFrame with the same values, stored so that pandas selects rows quickly."""
    # pandas cannot index by float16.
    if float16_names := [name for name, dtype in X.dtypes.items() if dtype == np.float16]:
        X = X.astype(dict.fromkeys(float16_names, np.float32))
    # pandas may hold each column in a block of its own, and then spends most of its time going
    # from block to block if the table is wide and short. A copy joins the blocks.
    return X.copy() if X.shape[1] > 50 and len(X) < 20_000 else X


def _list_as_array(rows: list[Any] | tuple[Any, ...]) -> NDArray[Any]:
    """Return a list of rows as an array, in which text stays text and numbers stay numbers."""
    if rows and isinstance(rows[0], str):  # fixed-width text would pad all to the longest
        return np.array(rows, dtype=object)
    try:
        array = np.asarray(rows)
    except ValueError as error:
        raise GenboundError(
            "The rows of X differ in length. Pad them, or pass a one-dimensional array of "
            "objects if the learner takes such rows."
        ) from error
    # NumPy would turn the numbers of [[1.5, "a"]] into text.
    return np.array(rows, dtype=object) if array.dtype.kind in "US" else array


def one_column(values: Any, argument: str, rows: int, index: pd.Index | None) -> pd.Series:
    """Return an argument that must have one value for each row, as a Series.

    Args:
        values: a list, a Series, or an array, matrix or table of one column.
        argument: the argument's name, for messages.
        rows: the number of rows of X.
        index: the index of X, if it has one. Rows are matched by position, so a Series that has
            this index in another order is refused.
    """
    values, _ = in_pandas(values)
    if isinstance(values, list | tuple):
        values = np.array(values, dtype=object)
    elif isinstance(values, np.ma.MaskedArray):
        values = np.array(values.tolist(), dtype=object)
    elif not sparse.issparse(values) and not hasattr(values, "isna"):
        values = np.asarray(values)
    shape = values.shape
    if not shape or any(size != 1 for size in shape[1:]):
        raise GenboundError(
            f"{argument} must be a single column, with one value for each row, but has the shape "
            f"{shape}. Choose one, as in {argument}=table['name']."
        )
    if shape[0] != rows:
        raise GenboundError(
            f"X has {counted(rows, 'row')} but {argument} has {shape[0]:,}. "
            f"Give {argument} one value for each row of X."
        )
    if isinstance(values, pd.DataFrame):
        values = values.iloc[:, 0]
    if isinstance(values, pd.Series):
        if index is not None and _is_reordered(values.index, index):
            raise GenboundError(
                f"{argument} has the index of X in another order, and rows are matched by "
                f"position. Pass {argument}.loc[X.index] to match them by index, or "
                f"{argument}.to_numpy() if the positions are right."
            )
        return values
    if sparse.issparse(values):
        values = values.toarray()
    return pd.Series(values.reshape(-1) if isinstance(values, np.ndarray) else values)


def _is_reordered(index: pd.Index, other: pd.Index) -> bool:
    """Return whether two indexes hold the same values in different orders."""
    if index.nlevels != other.nlevels or index.equals(other):
        return False
    same_values = index.isin(other).all() and other.isin(index).all()
    # equals() can also be false for the same values in another dtype.
    return bool(same_values) and index.tolist() != other.tolist()


def _group_codes(groups: pd.Series) -> NDArray[np.int64]:
    """Return each row's group as 0, 1, …, numbered in order of first appearance."""
    try:
        codes = np.asarray(pd.factorize(groups.to_numpy())[0], dtype=np.int64)
    except TypeError as error:
        raise GenboundError(
            f"A group must be one value, not a structure ({error}). Check groups= (--groups)."
        ) from error
    refuse_rows(codes < 0, "The group is missing", "groups= (--groups)")
    return codes
