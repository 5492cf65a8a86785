"""Read the features column by column, whether they are a DataFrame, an array or a sparse matrix.

A column's *place* is its position, counted from 0. The columns of an array or a sparse matrix have
their places for names. An array of more than two dimensions has a column for each cell of a row.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from genbound.data.dataset import Features

Rows = NDArray[np.intp]  # the positions of some rows, or an integer for each row


def as_table(X: Features) -> Features:
    """Return an array as a DataFrame that shares its memory, and any other features unchanged."""
    if not isinstance(X, np.ndarray):
        return X
    if not X.dtype.isnative:  # pandas refuses the other byte order, so such an array is copied.
        X = X.astype(X.dtype.newbyteorder())
    return pd.DataFrame(X.reshape(len(X), -1), copy=False)


def feature_columns(X: Features, places: Any = slice(None)) -> Iterator[pd.Series]:
    """Yield the columns at these places one at a time, each as a Series that bears its name.

    An array of objects has no types of its own, so each column gets the type that its values have.
    """
    table = as_table(X)
    places = np.arange(table.shape[1])[places].tolist()
    if sparse.issparse(table):
        by_column = table[:, places].T.tocsr()
        for line, place in enumerate(places):
            yield pd.Series(by_column[line : line + 1].toarray().ravel(), name=place)
    else:
        for place in places:
            column = table.iloc[:, place]
            yield column.infer_objects() if isinstance(X, np.ndarray) else column


def sift_columns(
    X: Features, rows: Any, test: Callable[[NDArray[Any]], NDArray[np.bool_]], nonzeros: Any
) -> NDArray[np.bool_]:
    """Return, for each column, whether it is worth a closer look.

    There may be millions of columns, so those of numbers are tested all at once, on a few rows.
    Columns of any other type always pass.

    Args:
        X: the features, of at most two dimensions.
        rows: the rows on which to test.
        test: takes these rows as (rows, columns) numbers, and returns which columns pass.
        nonzeros: a sparse column is tested only if its count of nonzero cells is one of these.
    """
    table = as_table(X)
    if sparse.issparse(table):
        counts = np.bincount(table.indices[table.data != 0], minlength=table.shape[1])
        passed = np.isin(counts, nonzeros)
        passed[passed] = test(table[rows][:, passed].toarray().astype(np.float64))
        return passed
    is_numeric = np.array([dtype.kind in "biuf" for dtype in table.dtypes])
    passed = ~is_numeric
    passed[is_numeric] = test(table.iloc[rows, is_numeric].to_numpy(np.float64, na_value=np.nan))
    return passed
