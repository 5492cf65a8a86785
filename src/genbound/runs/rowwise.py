"""Check that a model predicts each row on its own.

The guarantees treat the held-out losses as independent. They are not if a row's prediction depends
on the other rows in the same call, or on a random draw that all those rows share.
"""

from collections.abc import Callable
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from genbound.data.dataset import TaskKind

_REPEATS = 12  # how often a model with random predictions is asked again
# Rows share a draw if their sum has this many times the variance that independent rows would have.
# Chance gives that once in a billion.
_SHARED_VARIANCE = 6
# A network's loss on a row changes by up to this share with the padding and size of its batch.
_ROUNDING_OF_LOSSES = 1e-4


def is_rowwise(
    predict: Callable[[NDArray[np.intp], int], NDArray[Any]],
    rows: NDArray[np.intp],
    targets: NDArray[Any],
    seed: int,
    kind: TaskKind | Literal["scores"],
) -> bool:
    """Return False if a row's answer is seen to depend on other rows, or on a draw that they share.

    Half of the rows are replaced, and the answers for the other half must stay as they were. If
    the answers are random, they must change no more than they do between two equal calls.

    Args:
        predict: takes rows and the number of a seed for the global random generators. It returns
            a line of floats for each row: a class code, a number, a loss, or each class's score.
        targets: the class codes, or the numbers, of `rows`.
        seed: decides which half is replaced.
        kind: "scores" if `predict` returns scores, and otherwise the task.
    """
    usual = predict(rows, 0)
    # A class that the model never saw has a margin near −∞, which says nothing of the scale.
    ordinary = usual[np.abs(usual) < 1e38] if kind == "unsupervised" else usual[usual > -1e38]
    tolerance: Any = 0 if kind == "classification" or not ordinary.size else 1e-5 * np.ptp(ordinary)
    if kind == "unsupervised":
        tolerance += _ROUNDING_OF_LOSSES * np.abs(usual[:, 0])
    farthest = 1 if kind == "classification" else np.inf  # All classes are equally far apart.
    # The kept half stays in place, so that noise which is drawn for each place stays as it was.
    kept = np.random.default_rng(seed).permutation(len(rows)) % 2 == 0

    def change(answers: NDArray[Any]) -> NDArray[Any]:
        """Return how far each row's answer is from its usual answer, ignoring rounding."""
        distance = np.abs(answers - usual).max(axis=1)
        return np.where(distance > tolerance, np.minimum(distance, farthest), 0)

    def change_among(copied: int) -> float:
        """Return the kept rows' total change when all other rows are copies of one row."""
        return float(change(predict(np.where(kept, rows, copied), 0))[kept].sum())

    is_random = change(predict(rows, 1)).any()
    if is_random:
        repeats = np.stack([predict(rows, call) for call in range(2, 2 + _REPEATS)])
        if kind == "scores":
            outcomes = repeats[:, np.arange(len(rows)), targets]
        else:
            outcomes = np.abs(repeats[..., 0] - targets).clip(max=farthest)
        # The variance of a sum of independent rows is the sum of their variances.
        if outcomes.sum(axis=1).var() > _SHARED_VARIANCE * outcomes.var(axis=0).sum() + 1e-12:
            return False
        if change(predict(rows, 0)).any():  # The model has a generator that cannot be seeded.
            noise = np.stack([change(answers)[kept] for answers in repeats])
            # Replacing the other rows may change the kept ones no more than this noise could.
            spread = np.sqrt(noise.var(axis=0).sum()) + noise.max()
            largest = max(map(change_among, rows[:_REPEATS]))
            return bool(largest <= noise.sum(axis=1).mean() + 8 * spread)
    return change_among(rows[0]) == 0
