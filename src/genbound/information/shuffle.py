"""Coins that no training saw, from which the noise floor is estimated."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from genbound.information.layout import block_slices


def shuffle_in_blocks(
    coins: NDArray[np.bool_], blocks: Sequence[int], rng: np.random.Generator
) -> NDArray[np.bool_]:
    """A copy of `coins` with each pair's column shuffled on its own within each block."""
    shuffled = np.empty_like(coins)
    for block in block_slices(blocks, len(coins)):
        shuffled[block] = rng.permuted(coins[block], axis=0)
    return shuffled
