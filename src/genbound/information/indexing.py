"""What the estimators share: blocks, codes, and the chunks that bound their memory."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray

from genbound.errors import GenboundError

Integers = NDArray[np.int64]


def chunks(count: int, cells_each: int, cells: int = 2**16) -> Iterator[slice]:
    """Slices that cover range(count), each of about `cells` array cells."""
    step = max(1, cells // max(1, cells_each))
    return (slice(start, start + step) for start in range(0, count, step))


def block_slices(blocks: Sequence[int], splits: int) -> list[slice]:
    sizes = [int(size) for size in blocks]
    if sum(sizes) != splits or any(size < 0 for size in sizes):
        raise GenboundError(
            f"Blocks of sizes {sizes} do not cover {splits} splits. Pass sizes with that sum."
        )
    return [slice(end - size, end) for size, end in zip(sizes, accumulate(sizes), strict=True)]


def number_keys(keys: Integers) -> tuple[Integers, Integers]:
    """The distinct keys (none negative) in order, and each key's place among them."""
    if keys.max() > 8 * keys.size:
        distinct, place = np.unique(keys, return_inverse=True)
        return distinct, place.reshape(keys.shape)
    present = np.bincount(keys.ravel()) > 0
    return np.flatnonzero(present), (np.cumsum(present) - 1)[keys]
