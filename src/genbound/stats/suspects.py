"""Which labels look wrong? The rules, as functions of each row's held-out figures.

A rare class, or the tail of a skewed target, is hard to predict even where its labels are right.
So each rule compares a row with the rows that are like it. Arrays have an entry for each row, and
NaN for a row that was never held out. docs/tasks/labels.md explains the rules.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import rankdata
from sklearn.isotonic import IsotonicRegression

from genbound.stats.arrays import Floats, ratio

_MOSTLY_MISSED = 0.8 - 1e-12  # so that 12 errors in 15 reach 0.8, however the ratio was rounded
_UNLIKELY = 0.25  # A label is unlikely below this share of the mean probability in its class.
_LARGE_ERROR_PERCENTILE = 90  # In regression, an error at this percentile counts as large.
_SUSPECT_ERROR = 4  # times a large error


def by_probability(labels: NDArray[Any], missed: Floats, probability: Floats) -> NDArray[np.bool_]:
    """Mark the labels that are mostly missed, and far less likely than is usual in their class.

    Args:
        labels: each row's class, numbered from 0.
        missed: the share of the row's held-out predictions that are wrong.
        probability: the mean held-out probability of the row's label.
    """
    usual = class_means(labels, probability)[labels]
    return np.asarray((missed >= _MOSTLY_MISSED) & (probability < _UNLIKELY * usual))


def by_prediction(labels: NDArray[Any], missed: Floats) -> NDArray[np.bool_]:
    """Mark the labels that are mostly missed, in the classes that the models mostly get right."""
    return np.asarray((missed >= _MOSTLY_MISSED) & ~often_missed(labels, missed)[labels])


def often_missed(labels: NDArray[Any], missed: Floats) -> NDArray[np.bool_]:
    """Mark each class that is missed more often than not, so that a miss says little."""
    return class_means(labels, missed) > 0.5


def class_means(labels: NDArray[Any], values: Floats) -> Floats:
    """Return each class's mean of the values, leaving out NaN."""
    known = ~np.isnan(values)
    return ratio(np.bincount(labels, np.where(known, values, 0)), np.bincount(labels, known))


def probability_from_margins(labels: NDArray[Any], margins: NDArray[Any]) -> Floats:
    """Estimate the probability of each row's label from margins of shape (rows, classes).

    Margins have no fixed scale. So each class's margins are calibrated by isotonic regression,
    which uses only their order.
    """
    probability = np.full(len(labels), np.nan)
    rows = np.flatnonzero(~np.isnan(margins[:, 0]))
    for label in np.unique(labels[rows]):
        is_own = labels[rows] == label
        fitted = IsotonicRegression().fit_transform(rankdata(margins[rows, label]), is_own)
        probability[rows[is_own]] = fitted[is_own]
    return probability


def negligible_error(labels: Floats) -> float:
    """Return the size below which a regression's errors all count alike, such as rounding."""
    distances = np.abs(labels - np.median(labels))
    return float(np.median(distances[distances > 0])) / 100 if distances.any() else 1.0


def by_error(labels: Floats, errors: Floats) -> tuple[NDArray[np.bool_], Floats]:
    """Mark the numeric labels with an outlying error, and return every label's quality too.

    The quality is large / (large + error), where `large` is the 90th percentile of the errors.
    It falls from 1 towards 0 as the error grows, and is never clipped.

    Args:
        labels: each row's number.
        errors: the typical size of the row's held-out errors, in the label's units.
    """
    # Where most labels are one value, such as 0, their errors are no measure for the others.
    usable = errors[~np.isnan(errors) & (labels != np.median(labels))]
    large = negligible_error(labels)
    if len(usable):
        large = max(large, float(np.percentile(usable, _LARGE_ERROR_PERCENTILE, method="lower")))
    return errors > _SUSPECT_ERROR * large, 1 / (1 + errors / large)
