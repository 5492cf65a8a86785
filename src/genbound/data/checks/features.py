"""Give the checks one view of the features, whether a DataFrame, an array or a sparse matrix.

The features are read column by column, or reduced to a few numbers for each row, its *sketch*, so
that rows of any kind can be compared.

A column's *place* is its position, counted from 0. The columns of an array or a sparse matrix have
their places for names. An array of more than two dimensions has a column for each cell of a row.
"""

import math
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.stats import rankdata

from genbound.data.dataset import Dataset, Features, as_texts
from genbound.data.fingerprint import canonical_column

Rows = NDArray[np.intp]  # the positions of some rows, or an integer for each row

_WIDTH = 32  # the most numbers in a sketch
_HASHED_WORDS = 2**15  # A text's words are hashed into this many columns.
_OUTLIER = 5  # Values are clipped at this many standard deviations.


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


def feature_sketch(
    X: Features, without: Collection[Any] = (), most: int = _WIDTH
) -> NDArray[np.float32]:
    """Return (rows, columns) standardized numbers that are close where the rows are alike.

    Dense features are represented by columns picked at random. A sparse column is mostly zeros, so
    all sparse columns are summed into a few. Constant columns are dropped.

    Args:
        X: the features.
        without: the names, or places, of columns to leave out.
        most: the largest number of columns to return.
    """
    generator = np.random.default_rng(0)
    width = math.prod(X.shape[1:])
    names = X.columns if isinstance(X, pd.DataFrame) else pd.RangeIndex(width)
    is_kept = ~names.isin(without)
    if sparse.issparse(X):
        # Each column is added to one column of the sketch, with a random sign.
        signs = np.where(is_kept, generator.choice([-1.0, 1.0], width), 0)
        places = np.arange(width)
        folding = sparse.csr_array((signs, (places, places % most)), (width, most))
        columns = feature_columns(X @ folding)
    else:
        columns = feature_columns(X, generator.permutation(np.flatnonzero(is_kept))[:most])
    numbers = [_as_numbers(column, generator) for column in columns]
    varying = [_standardized(column) for column in numbers if np.ptp(column) > 0]
    return np.array(varying, dtype=np.float32).reshape(len(varying), X.shape[0]).T


def text_sketch(X: Features, without: Collection[Any] = ()) -> NDArray[np.float32]:
    """Return (rows, at most 32) standardized numbers that are close where texts share rare words.

    Each word gets a random direction, and a text is the sum of its words' directions, weighted by
    tf-idf. Features without texts give no column. `without` names columns to leave out.
    """
    texts = as_texts(X.loc[:, ~X.columns.isin(without)] if isinstance(X, pd.DataFrame) else X)
    if texts is None:
        return np.zeros((X.shape[0], 0), dtype=np.float32)
    from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer

    words = HashingVectorizer(n_features=_HASHED_WORDS, binary=True, norm=None)
    weighted = TfidfTransformer().fit_transform(words.transform(texts))
    directions = np.random.default_rng(0).normal(size=(_HASHED_WORDS, _WIDTH))
    return feature_sketch(weighted @ directions)


def label_sketch(dataset: Dataset) -> NDArray[np.floating]:
    """Return the labels as (rows, at most 32) numbers: ranks, or a vector for each class."""
    if dataset.classes is None:
        return np.asarray(rankdata(dataset.targets)[:, None] / len(dataset))
    classes = len(dataset.classes)
    if classes == 2:
        return dataset.targets[:, None].astype(np.float64)
    # The vectors are at right angles, or nearly so for more classes than columns. Otherwise classes
    # with similar vectors would look alike in a table that lists the classes in turn.
    draws = np.random.default_rng(0).normal(size=(classes, min(classes, _WIDTH)))
    codes, _ = np.linalg.qr(draws)
    return codes.astype(np.float32).take(dataset.targets, axis=0)


def _as_numbers(column: pd.Series, generator: np.random.Generator) -> NDArray[np.float64]:
    """Return a column of any type as numbers.

    A missing number becomes the column's median, and each category becomes a random number.
    """
    kind, values, texts = canonical_column(column)
    if kind in ("text", "object"):
        if len(texts) > len(column) / 2:  # free text: every row would differ equally from all
            return np.zeros(len(column))
        return np.asarray(generator.normal(size=len(texts) + 1)[values])
    numbers = values.astype(np.float64)
    known = np.isfinite(numbers)
    return np.where(known, numbers, np.median(numbers[known]) if known.any() else 0)


def _standardized(column: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return the column with mean 0 and standard deviation 1, and its outliers then clipped."""
    column = column / np.abs(column).max()  # so that squares cannot overflow
    return np.asarray(np.clip((column - column.mean()) / column.std(), -_OUTLIER, _OUTLIER))
