"""These functions cut arrays into blocks of splits, and into chunks that bound the memory.

A split is one choice of the training rows. A block is a run of splits whose coins were drawn
together, so that each row trains equally often.
"""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from genbound.errors import GenboundError


def chunks(count: int, cells_each: int, cells: int = 2**16) -> Iterator[slice]:
    """Yield slices that cover `count` items, so that each slice takes about `cells` array entries.

    `cells_each` is the number of entries that one item takes.
    """
    step = max(1, cells // max(1, cells_each))
    return (slice(start, start + step) for start in range(0, count, step))


def block_slices(blocks: Sequence[int], splits: int) -> list[slice]:
    """Return a slice for each block, given the blocks' sizes, which must sum to `splits`."""
    if sum(blocks) != splits or any(size < 0 for size in blocks):
        raise GenboundError(
            f"Blocks of sizes {blocks} do not cover {splits} splits. Pass sizes with that sum."
        )
    return [slice(end - size, end) for size, end in zip(blocks, accumulate(blocks), strict=True)]
