"""Keep the order of a learner's scores, which rounding them to float32 can lose.

The AUC and the average precision depend on nothing but that order. Most learners' order survives
the rounding. For the others, such as naive Bayes, a training also stores each score's rank.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_TOLERANCE = 1e-6  # by which rounding may change an AUC or an average precision


def order_of_rounded(scores: NDArray[np.float32], *, margins: bool) -> NDArray[np.float32]:
    """Return numbers in the likeliest order of the scores before they were rounded.

    Rounding ties all probabilities within 1e-7 of 1, but the other classes still show how far
    from 1 each was. The last axis of `scores` is the class.
    """
    if margins:
        return scores
    # A probability near 1 becomes −log of the others' sum, which is above every other score.
    sure = scores > 0.999
    rest = np.einsum("...c->...", scores * ~sure)[..., None]
    return np.where(sure, -np.log(np.maximum(rest, 2.0**-53)), scores)


def ranks_if_needed(
    scores: NDArray[np.float64], targets: NDArray[Any], *, margins: bool
) -> NDArray[Any] | None:
    """Return each score's rank in its column, or None if float32 keeps the ranking metrics.

    Args:
        scores: (rows, classes), as the learner gave them.
        targets: each row's class, as a column of `scores`.
        margins: whether the scores are margins, and not probabilities.
    """
    rounded = order_of_rounded(scores.astype(np.float32), margins=margins)
    for column in np.unique(targets):
        positive = targets == column
        exact = _ranking_metrics(scores[:, column], positive)
        stored = _ranking_metrics(rounded[:, column], positive)
        if np.abs(exact - stored).max() > _TOLERANCE:
            ranks = np.column_stack([_ranks(each) for each in scores.T])
            return ranks.astype(np.min_scalar_type(len(scores) - 1))
    return None


def _ranks(values: NDArray[Any]) -> NDArray[np.intp]:
    """Number the distinct values from 0, in rising order."""
    return np.unique(values, return_inverse=True)[1]


def _ranking_metrics(scores: NDArray[Any], positive: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Return the AUC and the average precision of one class's scores.

    Every training calls this twice for each class. So it does without scikit-learn's checks.
    """
    positives, negatives = np.sort(scores[positive]), np.sort(scores[~positive])
    below = negatives.searchsorted(positives)
    # The number of negative rows that each positive row beats, with ties counting half.
    beaten = (below + negatives.searchsorted(positives, "right")) / 2
    hits = len(positives) - positives.searchsorted(positives)
    precision = hits / (hits + len(negatives) - below)
    return np.array([beaten.mean() / max(len(negatives), 1), precision.mean()])
