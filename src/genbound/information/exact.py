"""Exact information from the outcomes of all 2ⁿ splits. Split s has coin i = bit i of s."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from genbound.errors import GenboundError
from genbound.information.indexing import number_keys

MOST_PAIRS = 12


def labels(values: ArrayLike) -> NDArray[np.int64]:
    """A code for each line of `values`, (splits, ...), that is equal where the lines are.

    NaN equals NaN, and 0.0 equals -0.0.
    """
    codes: dict[Hashable, int] = {}
    lines = np.asarray(values)
    if lines.ndim == 0:
        raise GenboundError("values is a single item. Pass one line for each split.")
    return np.array([codes.setdefault(_key(line), len(codes)) for line in lines], dtype=np.int64)


def _key(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "biuf" and value.itemsize <= 8:
            if value.dtype.kind == "f":
                value = np.where(np.isnan(value), np.nan, value + 0.0)
            return value.shape, value.dtype.str, value.tobytes()
        return _key(value.tolist())
    if isinstance(value, np.void):
        return _key(value.item())
    if isinstance(value, list | tuple):
        return tuple(_key(item) for item in value)
    if isinstance(value, Mapping):
        return frozenset((name, _key(item)) for name, item in value.items())
    if isinstance(value, float | complex | np.number | np.datetime64) and value != value:
        return np.nan  # one object, which a dict finds by identity
    if not isinstance(value, Hashable):
        raise GenboundError(
            f"A {type(value).__name__} cannot be compared between splits. "
            "Pass numbers, text, or arrays of them."
        )
    return value


def subset_information(outcomes: NDArray[np.integer[Any]]) -> NDArray[np.float64]:
    """I(outcome; the coins in u), in nats, for each subset u of the pairs, indexed by bit mask.

    `outcomes` is (2ⁿ,), one for each training, or (2ⁿ, n), one for each pair. Then a subset's
    outcome is that of its own pairs alone.
    """
    n = _count_pairs(outcomes)
    splits = np.arange(2**n)
    columns = [_compact(column) for column in outcomes.reshape(2**n, -1).T]
    information = np.zeros(2**n)

    def visit_supersets(subset: int, codes: NDArray[np.int64]) -> None:
        for pair in range(subset.bit_length(), n):
            larger = subset | 1 << pair
            joint = columns[0]
            if outcomes.ndim == 2:
                joint = number_keys(columns[pair] * (codes.max() + 1) + codes)[1]
            keys = (joint << n | splits & larger).astype(np.int32)  # 2n bits, and quicker to sort
            cells, counts = np.unique(keys, return_counts=True)
            # Whole numbers on both sides, so independence gives a ratio of exactly 1.
            ratio = (counts << larger.bit_count()) / np.bincount(joint)[cells >> n]
            information[larger] = (counts * np.log(ratio)).sum() / 2**n
            visit_supersets(larger, joint)

    visit_supersets(0, np.zeros(2**n, dtype=np.int64))
    return np.maximum(information, 0.0)


def erasure_information(outcomes: NDArray[np.integer[Any]]) -> NDArray[np.float64]:
    """I(outcome; coin i | the other coins), in nats, for each pair i.

    `outcomes` is (2ⁿ,), or (2ⁿ, n) to use pair i's own outcome. Given the other coins, the
    outcome reveals coin i if a flip changes it, and otherwise says nothing.
    """
    n = _count_pairs(outcomes)
    each = np.broadcast_to(outcomes.reshape(2**n, -1), (2**n, n))
    flipped = np.arange(2**n)[:, None] ^ 1 << np.arange(n)
    changed: NDArray[np.float64] = (each != each[flipped, np.arange(n)]).mean(axis=0)
    return changed * float(np.log(2))


def _compact(codes: NDArray[np.integer[Any]]) -> NDArray[np.int64]:
    return np.unique(codes, return_inverse=True)[1].astype(np.int64, copy=False)


def _count_pairs(outcomes: NDArray[Any]) -> int:
    n = len(outcomes).bit_length() - 1 if outcomes.ndim else 0
    if not 1 <= n <= MOST_PAIRS or outcomes.shape not in ((2**n,), (2**n, n)):
        raise GenboundError(
            f"The outcomes have shape {outcomes.shape}. "
            f"Pass (2**n,) or (2**n, n), with n from 1 to {MOST_PAIRS}."
        )
    if outcomes.dtype.kind not in "biu":
        raise GenboundError(f"The outcomes are {outcomes.dtype}. Pass integer codes from labels().")
    return n
