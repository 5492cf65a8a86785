"""Find features that give the label away, whatever words or units they are written in."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import gammaln

from genbound.data.checks.features import feature_columns, sift_columns
from genbound.data.dataset import Dataset

_SAMPLED_ROWS = 200
_LOG_ODDS_AGAINST_CHANCE = np.log(1000)


def columns_with_the_answer(dataset: Dataset) -> list[Any]:
    """Return the names of the features from which every row's label can be read off.

    For classes, a column counts if it has one value for each class, if it is missing in exactly
    one of two classes, or if it is part of a one-hot code of the label. For regression, a column
    counts if it is the label, scaled and shifted.
    """
    if dataset.no_labels or dataset.X.ndim > 2:  # The latter are images.
        return []
    columns = _candidates(dataset)
    if dataset.classes is None:
        return [column.name for column in columns if _is_linear_in(column, dataset.targets)]
    sizes = np.bincount(dataset.targets)
    # This is the logarithm of the number of ways to deal these labels out to the rows.
    log_arrangements = gammaln(len(dataset) + 1) - gammaln(sizes + 1).sum()
    if log_arrangements <= np.log(np.prod(dataset.X.shape[1:])) + _LOG_ODDS_AGAINST_CHANCE:
        # With so few rows, the chance that some column matches the classes by accident may be over
        # 1 in 1,000. So only an exact copy of the labels counts.
        complete = (column for column in columns if not column.hasnans)
        return [each.name for each in complete if (each.to_numpy(object) == dataset.labels).all()]

    answers = []
    indicators: dict[int, Any] = {}  # for a class, a column that marks only this class
    for column in columns:
        # The label may show in the column's values, or in which of them are missing.
        for values in (column, column.isna()):
            codes = _code_of_each_class(values, dataset.targets)
            if codes is None:
                continue
            class_counts = np.bincount(codes)  # how many classes share each of the column's values
            if len(class_counts) == len(sizes):
                answers.append(column.name)
                break
            if len(class_counts) == 2 and class_counts.min() == 1:
                indicators[int(np.argmax(codes == class_counts.argmin()))] = column.name
    # A one-hot code may leave out one class.
    return answers or (list(indicators.values()) if len(indicators) >= len(sizes) - 1 else [])


def _candidates(dataset: Dataset) -> Iterator[pd.Series]:
    """Return the features that could give the label away, as judged on a sample of the rows."""
    rows = np.sort(np.random.default_rng(0).permutation(len(dataset))[:_SAMPLED_ROWS])
    # A sparse column can give the label away only if it is nonzero in every row, or wherever the
    # label is nonzero, or in exactly one class, or in all classes but one. These are the counts.
    sizes = np.bincount(dataset.targets) if dataset.classes else np.arange(2)
    nonzeros = np.r_[len(dataset), np.count_nonzero(dataset.targets), sizes, len(dataset) - sizes]
    test = partial(_could_follow, dataset.targets[rows], classifies=dataset.classes is not None)
    is_candidate = sift_columns(dataset.X, rows, test, nonzeros[nonzeros > 0])
    columns = feature_columns(dataset.X, is_candidate)
    return (column for column in columns if pd.api.types.is_scalar(column.iloc[0]))


def _could_follow(targets: NDArray[Any], sample: NDArray[Any], *, classifies: bool) -> NDArray[Any]:
    """Return, for each column of the (rows, columns) sample, whether the targets could decide it.

    For classes, the column must be constant within each class, or have missing values. For
    regression, the column must only rise, or only fall, as the target rises.
    """
    order = np.argsort(targets, kind="stable")
    with np.errstate(invalid="ignore"):
        steps = np.diff(sample[order], axis=0)
    if not classifies:
        return np.asarray((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0))
    same_class = np.diff(targets[order]) == 0
    return np.asarray((steps[same_class] == 0).all(axis=0) | np.isnan(steps).any(axis=0))


def _code_of_each_class(column: pd.Series, targets: NDArray[Any]) -> NDArray[np.intp] | None:
    """Return the column's one value in each class, or None if the column varies within a class.

    The values are returned as codes 0, 1, …, which are equal where the values are.
    """
    head = slice(_SAMPLED_ROWS)  # Most columns vary within a class in their first rows already.
    if len(column) > head.stop and _code_of_each_class(column.iloc[head], targets[head]) is None:
        return None
    try:
        codes = pd.factorize(column, use_na_sentinel=False)[0]
    except TypeError:  # lists and the like, which cannot be compared as single values
        return None
    by_class = np.zeros(targets.max() + 1, dtype=np.intp)
    by_class[targets] = codes
    return by_class if (by_class[targets] == codes).all() else None


def _is_linear_in(column: pd.Series, targets: NDArray[Any]) -> bool:
    """Return whether the column holds the targets, scaled and shifted."""
    if column.dtype.kind not in "biuf" or column.hasnans or column.nunique() < 2:
        return False
    with np.errstate(all="ignore"):
        correlation = np.corrcoef(column.to_numpy(np.float64), targets)[0, 1]
    return bool(abs(correlation) > 1 - 1e-6)
