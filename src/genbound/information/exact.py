"""With the outcomes of all 2ⁿ splits, information is computed exactly and not estimated.

Each of n pairs of rows has a coin, which picks the row that trains. A split is one toss of all the
coins, and an outcome is what the model gave for it. The splits are in binary order:
coin i of split s is bit i of s.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from genbound.errors import GenboundError

MOST_PAIRS = 12


def labels(values: NDArray[Any]) -> NDArray[np.int64]:
    """Return a code for each split's values. Two codes are equal exactly where the values are.

    Args:
        values: (splits, ...), finite numbers.

    Examples:
        >>> labels(np.array([[0.5, 0.0], [0.5, 1.0], [0.5, -0.0]])).tolist()
        [0, 1, 0]
    """
    codes: dict[bytes, int] = {}
    # Adding zero turns −0.0 into 0.0, so that equal numbers have equal bytes.
    return np.array([codes.setdefault(line.tobytes(), len(codes)) for line in values + 0], np.int64)


def subset_information(outcomes: NDArray[np.integer[Any]]) -> NDArray[np.float64]:
    """Return I(outcome; the coins of a subset of the pairs), in nats, for every subset.

    Args:
        outcomes: codes as from `labels`. With shape (2ⁿ,), each split has one outcome. With shape
            (2ⁿ, n), each pair has its own, and a subset's outcome is that of its pairs together.

    Returns:
        (2ⁿ,). Entry u is for the subset that holds pair i wherever bit i of u is set.
    """
    n = len(outcomes).bit_length() - 1 if outcomes.ndim else 0
    if not 1 <= n <= MOST_PAIRS or outcomes.shape not in ((2**n,), (2**n, n)):
        raise GenboundError(
            f"The outcomes have shape {outcomes.shape}. "
            f"Pass (2**n,) or (2**n, n), with n from 1 to {MOST_PAIRS}."
        )
    splits = np.arange(2**n)
    columns = [_renumber(column) for column in outcomes.reshape(2**n, -1).T]
    information = np.zeros(2**n)

    def visit_supersets(subset: int, codes: NDArray[np.intp]) -> None:
        """Fill in each subset that adds higher pairs to `subset`, whose outcomes are `codes`."""
        for pair in range(subset.bit_length(), n):
            larger = subset | 1 << pair
            joint = columns[0]
            if outcomes.ndim == 2:
                joint = _renumber(columns[pair] * (codes.max() + 1) + codes)
            # A key has the outcome in its upper n bits, and the subset's coins in its lower n.
            keys = (joint << n | splits & larger).astype(np.int32)
            cells, counts = np.unique(keys, return_counts=True)
            # Both sides are whole numbers, so independence gives a ratio of exactly 1.
            ratio = (counts << larger.bit_count()) / np.bincount(joint)[cells >> n]
            information[larger] = (counts * np.log(ratio)).sum() / 2**n
            visit_supersets(larger, joint)

    visit_supersets(0, np.zeros(2**n, dtype=np.intp))
    return np.maximum(information, 0.0)


def _renumber(codes: NDArray[Any]) -> NDArray[np.intp]:
    """Return the codes renumbered as 0, 1, 2, …, in the same order."""
    return np.unique(codes, return_inverse=True)[1]
