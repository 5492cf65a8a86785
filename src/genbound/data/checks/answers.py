"""Find features that give the label away, whatever words or units they are written in."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import gammaln

from genbound.data.dataset import Dataset

_ROWS_TO_SIFT = 200
_BEYOND_CHANCE = np.log(1000)


def columns_with_the_answer(dataset: Dataset) -> list[Any]:
    """Return the names of the features from which every row's label can be read off.

    For classes, a column counts if it has one value for each class, if it is empty in exactly one
    of two classes, or if it is part of a one-hot code of the label. For regression, a column
    counts if it is the label, scaled and shifted.
    """
    if dataset.classes is None:
        return [name for name, column in _candidates(dataset) if _is_linear(column, dataset)]
    sizes = np.bincount(dataset.targets)
    # Among many columns and few rows, some column matches the labels by chance.
    arrangements = gammaln(len(dataset) + 1) - gammaln(sizes + 1).sum()
    beyond_chance = arrangements > np.log(np.prod(dataset.X.shape[1:])) + _BEYOND_CHANCE
    whole, indicators = [], dict[int, Any]()
    for name, column in _candidates(dataset):
        if not beyond_chance:
            if not column.hasnans and (column.to_numpy(dtype=object) == dataset.y).all():
                whole.append(name)
            continue
        for values in (column, column.isna()):
            codes = _code_of_each_class(values, dataset.targets)
            if codes is None:
                continue
            counts = np.bincount(codes)
            if len(counts) == len(sizes):
                whole.append(name)
                break
            if len(counts) == 2 and counts.min() == 1:
                indicators[int(np.argmax(codes == counts.argmin()))] = name
    return whole or (list(indicators.values()) if len(indicators) >= len(sizes) - 1 else [])


def _candidates(dataset: Dataset) -> Iterator[tuple[Any, pd.Series]]:
    """Yield the columns that could hold the answer. Numbers are sifted all at once."""
    X = dataset.X
    rows = np.sort(np.random.default_rng(0).permutation(len(dataset))[:_ROWS_TO_SIFT])
    if isinstance(X, pd.DataFrame):
        numeric = np.array([dtype.kind in "biuf" for dtype in X.dtypes])
        possible = ~numeric
        sample = X.iloc[rows, numeric].to_numpy(np.float64, na_value=np.nan)
        possible[numeric] = _follow_labels(sample, dataset, rows)
        for place in np.flatnonzero(possible):
            if pd.api.types.is_scalar(X.iloc[0, place]):
                yield X.columns[place], X.iloc[:, place]
    elif sparse.issparse(X):
        filled = np.bincount(X.indices[X.data != 0], minlength=X.shape[1])
        sizes = np.bincount(dataset.targets) if dataset.classes else np.arange(2)
        counts = np.r_[len(dataset), np.count_nonzero(dataset.targets), sizes, len(dataset) - sizes]
        places = np.flatnonzero(np.isin(filled, counts[counts > 0]))
        for place in places[_follow_labels(X[rows][:, places].toarray(), dataset, rows)]:
            yield int(place), pd.Series(X[:, [place]].toarray().ravel())
    elif X.ndim <= 2:
        X = X.reshape(len(X), -1)
        is_numeric = X.dtype.kind in "biuf"
        for place in np.flatnonzero(
            _follow_labels(X[rows], dataset, rows) if is_numeric else np.ones(X.shape[1])
        ):
            if pd.api.types.is_scalar(X[0, place]):
                yield int(place), pd.Series(X[:, place]).infer_objects()


def _follow_labels(sample: NDArray[Any], dataset: Dataset, rows: NDArray[np.intp]) -> NDArray[Any]:
    """Return, for each column of a sample of the rows, whether it could follow from the label."""
    order = np.argsort(dataset.targets[rows], kind="stable")
    with np.errstate(invalid="ignore"):
        steps = np.diff(sample[order].astype(np.float64), axis=0)
    if dataset.classes is None:
        return np.asarray((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0))
    same_class = np.diff(dataset.targets[rows][order]) == 0
    return np.asarray((steps[same_class] == 0).all(axis=0) | np.isnan(steps).any(axis=0))


def _code_of_each_class(column: pd.Series, targets: NDArray[Any]) -> NDArray[np.intp] | None:
    """Return a number for the column's value in each class, or None if it varies within one."""
    try:
        codes = pd.factorize(column, use_na_sentinel=False)[0]
    except TypeError:  # lists and the like, which cannot be compared as single values
        return None
    by_class = np.zeros(targets.max() + 1, dtype=np.intp)
    by_class[targets] = codes
    return by_class if (by_class[targets] == codes).all() else None


def _is_linear(column: pd.Series, dataset: Dataset) -> bool:
    if column.dtype.kind not in "biuf" or column.hasnans or column.nunique() < 2:
        return False
    with np.errstate(all="ignore"):
        correlation = np.corrcoef(column.to_numpy(np.float64), dataset.targets)[0, 1]
    return bool(abs(correlation) > 1 - 1e-6)
