"""Random subsets of the rows, on which an audit's reference models train.

An audit examines one fitted model. Its references are further models, which show how a model
answers on a row when it has trained on that row and when it has not.
"""

import math

import numpy as np
from numpy.typing import NDArray

from genbound.splits import Split
from genbound.splits.paired import BLOCK

LEAST_SHARE, MOST_SHARE = 0.1, 0.9  # so that each row is on both sides in every block


def reference_key(number: int) -> str:
    """Return the name under which a reference's result is stored."""
    return f"reference{number}"


def reference_splits(
    rows: NDArray[np.intp], units: NDArray[np.intp], *, share: float, count: int, seed: int
) -> list[Split]:
    """Draw the references' training sets, in blocks of ten that use each row about equally often.

    The draw is not told which rows trained the audited model. Otherwise the number of references
    that saw a row would give the row's membership away. A larger `count` only adds blocks.

    Args:
        rows: the rows to draw from.
        units: each of those rows' unit. The rows of a group share one, and are drawn together.
        share: the share of the units that each reference trains on, if it is from 10% to 90%.
    """
    share = min(max(share, LEAST_SHARE), MOST_SHARE)
    order = np.random.default_rng([seed, 0]).permutation(len(rows))
    distinct, unit_of_row = np.unique(units[order], return_inverse=True)
    rows, splits = rows[order], list[Split]()
    for block in range(count // BLOCK):
        generator = np.random.default_rng([seed, 1, block])
        for trained in _balanced_block(len(distinct), share, generator):
            key, own_seed = reference_key(len(splits)), int(generator.integers(2**31))
            splits.append(Split(key, own_seed, rows, trained[unit_of_row]))
    return splits


def _balanced_block(units: int, share: float, generator: np.random.Generator) -> NDArray[np.bool_]:
    """Return which units each of ten references trains on, with shape (10, units).

    The units are dealt into sets of ten, and each set gets a random Latin square. The cells below
    some k then give each reference k of the set's units, and each unit k of the references.
    """
    sets = math.ceil(units / BLOCK)
    k = np.diff(np.floor(np.arange(sets + 1) * share * BLOCK + 0.5))
    offsets = generator.permuted(np.tile(np.arange(BLOCK), (sets, 1)), axis=1)
    squares = (offsets.T[:, :, None] + np.arange(BLOCK)) % BLOCK  # (references, sets, units)
    trained = (squares < k[:, None]).reshape(BLOCK, -1)
    return np.asarray(trained[:, generator.permutation(units)])
