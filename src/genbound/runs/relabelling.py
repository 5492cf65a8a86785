"""Tell a learner that ignores its training rows from one that is only stable.

Both predict alike whichever rows they get. But given wrong labels, a stable learner learns those,
while a model that was fitted beforehand goes on predicting as it did. Without labels, the
learner is given wrong rows instead.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from genbound.data.checks.features import feature_sketch
from genbound.data.dataset import Dataset, class_labels, take_rows

# Two models agree if their agreement is above this level, and so many standard errors above 0.
_AGREEMENT = 0.5
_STANDARD_ERRORS = 3
# Losses must agree more closely, since any two smooth densities find the same rows unusual.
_AGREEMENT_OF_LOSSES = 0.9


def with_wrong_labels(dataset: Dataset, rows: NDArray[np.intp]) -> Dataset:
    """Return the data with wrong labels in these rows. The `targets` stay right.

    Each class takes the name of the next, and numbers are put in reverse order. A random shuffle
    would not do: with two distinct clusters, half of all shuffles teach the right answer.
    """
    labels, targets = dataset.labels.copy(), dataset.targets[rows]
    if dataset.classes is None:
        rising = rows[np.argsort(targets, kind="stable")]
        labels[rising] = dataset.labels[rising[::-1]]
    else:
        present, places = np.unique(targets, return_inverse=True)
        labels[rows] = class_labels(dataset)[np.roll(present, 1)[places]]
    return replace(dataset, y=labels)


def wrong_rows(dataset: Dataset, rows: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return as many copies of the most unusual of these rows.

    A typical row would not do: it teaches a simple model much the same as all the rows.
    """
    distances = np.square(feature_sketch(take_rows(dataset.X, rows))).sum(axis=1)
    return np.full_like(rows, rows[distances.argmax()])


def losses_agree(first: NDArray[np.float64], second: NDArray[np.float64]) -> bool:
    """Return whether two models have much the same finite losses on the same rows.

    The measure is Lin's concordance: one minus the losses' mean squared difference, over what that
    would be if the rows were matched at random. Losses that are the same on every row do not agree.
    """
    if not np.ptp(first) or not np.ptp(second):
        return False
    by_chance = first.var() + second.var() + (first.mean() - second.mean()) ** 2
    return bool(1 - np.mean((first - second) ** 2) / by_chance > _AGREEMENT_OF_LOSSES)


def agree(first: NDArray[Any], second: NDArray[Any], *, classifies: bool) -> bool:
    """Return whether two models' predictions on the same rows agree far beyond chance.

    The measure is Cohen's kappa for classes, and the correlation for numbers. Models that always
    give one answer, or that guess, do not agree.
    """
    if not np.ptp(first) or not np.ptp(second):
        return False
    if classifies:
        size = int(max(first.max(), second.max())) + 1
        shares = [np.bincount(each, minlength=size) / len(each) for each in (first, second)]
        by_chance = shares[0] @ shares[1]
        agreement = (np.mean(first == second) - by_chance) / (1 - by_chance)
    else:
        agreement = np.corrcoef(*(each / np.abs(each).max() for each in (first, second)))[0, 1]
    return bool(agreement > max(_AGREEMENT, _STANDARD_ERRORS / np.sqrt(len(first))))
