"""A few numbers for each row, by which rows of any kind of data can be compared."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.stats import rankdata

from genbound.data.dataset import Dataset, Features
from genbound.data.fingerprint import canonical_column

MOST_COLUMNS = 32
_OUTLIER = 5  # standard deviations


def feature_sketch(X: Features, without: Collection[Any] = ()) -> NDArray[np.float32]:
    """Return (rows, at most 32) standardized numbers that are close where the rows are alike.

    Args:
        X: the features.
        without: the names, or places, of columns to leave out.
    """
    generator = np.random.default_rng(0)
    if sparse.issparse(X):
        # Each column is added to one column of the sketch, with a random sign.
        width = X.shape[1]
        signs = generator.choice([-1.0, 1.0], width)
        signs[list(without)] = 0
        places = np.arange(width)
        folding = sparse.csr_array((signs, (places, places % MOST_COLUMNS)), (width, MOST_COLUMNS))
        table = pd.DataFrame((X @ folding).toarray())
    elif isinstance(X, pd.DataFrame):
        table = _some_columns(X.loc[:, ~X.columns.isin(without)], generator)
    else:
        flat = X.reshape(len(X), -1)
        places = generator.permutation(np.setdiff1d(np.arange(flat.shape[1]), list(without)))
        table = pd.DataFrame(flat[:, places[:MOST_COLUMNS]]).infer_objects()
    columns = [_as_numbers(column, generator) for _, column in table.items()]
    varying = [_standardized(column) for column in columns if np.ptp(column) > 0]
    return np.array(varying, dtype=np.float32).reshape(len(varying), X.shape[0]).T


def label_sketch(dataset: Dataset) -> NDArray[np.floating]:
    """Return the labels as (rows, at most 32) numbers: ranks for regression, else class codes."""
    if dataset.classes is None:
        return np.asarray(rankdata(dataset.targets)[:, None] / len(dataset))
    classes = len(dataset.classes)
    if classes == 2:
        return dataset.targets[:, None].astype(np.float64)
    # The codes are at right angles, or nearly so for more classes than columns. Otherwise classes
    # with similar codes would look alike in a table that lists the classes in turn.
    draws = np.random.default_rng(0).normal(size=(classes, min(classes, MOST_COLUMNS)))
    codes, _ = np.linalg.qr(draws)
    return codes.astype(np.float32).take(dataset.targets, axis=0)


def _some_columns(table: pd.DataFrame, generator: np.random.Generator) -> pd.DataFrame:
    return table.iloc[:, generator.permutation(table.shape[1])[:MOST_COLUMNS]]


def _as_numbers(column: pd.Series, generator: np.random.Generator) -> NDArray[np.float64]:
    """Return numbers as they are, with gaps filled, and a random number for each category."""
    kind, values, texts = canonical_column(column)
    if kind in ("text", "object"):
        if len(texts) > len(column) / 2:  # free text: every row would differ equally from all
            return np.zeros(len(column))
        return np.asarray(generator.normal(size=len(texts) + 1)[values])
    numbers = values.astype(np.float64)
    known = np.isfinite(numbers)
    return np.where(known, numbers, np.median(numbers[known]) if known.any() else 0)


def _standardized(column: NDArray[np.float64]) -> NDArray[np.float64]:
    column = column / np.abs(column).max()  # so that squares cannot overflow
    return np.asarray(np.clip((column - column.mean()) / column.std(), -_OUTLIER, _OUTLIER))
