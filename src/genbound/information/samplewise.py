"""The information between each pair's outcome and its coin is estimated from sampled splits.

Each pair of rows has a coin, which picks the row that trains. A split is one toss of all the coins.
A pair's outcome is the model's two predictions on it, or their losses. I(a; b) is the mutual
information, and its plug-in estimate takes the observed frequencies as the true probabilities.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from genbound.bounds._divergence import deviance
from genbound.bounds._numbers import Floats, unit
from genbound.errors import GenboundError
from genbound.information.indexing import block_slices, chunks

_MOST_CODES = 2**30  # Two codes and a coin must fit in one int64.


def outcome_information(
    coins: NDArray[np.bool_], outcomes: NDArray[np.integer[Any]]
) -> NDArray[np.float64]:
    """Return each pair's plug-in estimate of I(its two predictions; its coin), in nats.

    Sorting takes the place of a contingency table, so the cost does not depend on the number of
    classes. benchmarks/estimator.py measures the speed and the memory.

    Args:
        coins: (splits, pairs).
        outcomes: (splits, pairs, 2), the predicted classes as integers.
    """
    _check_pairs(coins, outcomes)
    if outcomes.dtype.kind not in "biu":
        raise GenboundError(f"The outcomes are {outcomes.dtype}. Pass integer class codes.")
    splits, pairs = coins.shape
    information = np.empty(pairs)
    for chunk in chunks(pairs, splits):
        # A key has the two predictions in its upper bits, and the coin in its lowest.
        keys = np.ascontiguousarray((2 * _pair_codes(outcomes[:, chunk]) + coins[:, chunk]).T)
        keys.sort(axis=1)
        ones = coins[:, chunk].sum(axis=0)[:, None]
        same_coin = np.where(keys & 1, ones, splits - ones)
        # Both sides are whole numbers, so independence gives a ratio of exactly 1.
        # This is P(predictions, coin) / (P(predictions) P(coin)). In sorted keys, the length of a
        # run of equal values is that value's count.
        ratio = (_run_lengths(keys) * splits) / (_run_lengths(keys >> 1) * same_coin)
        information[chunk] = np.log(ratio).mean(axis=1)
    return np.maximum(information, 0.0)


def _pair_codes(outcomes: NDArray[np.integer[Any]]) -> NDArray[np.int64]:
    """Return one integer that encodes both predictions on a pair, which lie on the last axis."""
    if int(outcomes.min()) < 0 or int(outcomes.max()) >= _MOST_CODES:
        outcomes = np.unique(outcomes, return_inverse=True)[1].reshape(outcomes.shape)
    return outcomes[..., 0].astype(np.int64) * _MOST_CODES + outcomes[..., 1].astype(np.int64)


def _run_lengths(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return, for each entry of each sorted line, how many entries of that line equal it."""
    starts = np.ones(keys.shape, dtype=bool)
    starts[:, 1:] = keys[:, 1:] != keys[:, :-1]
    lengths = np.diff(np.flatnonzero(starts), append=keys.size)
    return np.repeat(lengths, lengths).reshape(keys.shape)


def loss_information(coins: NDArray[np.bool_], losses: NDArray[Any]) -> tuple[Floats, Floats]:
    """Return each pair's I(its two losses; its coin) and I(their difference; its coin), in nats.

    The losses are first rounded at random: each becomes 1 with a probability equal to itself, and
    otherwise 0. Those probabilities are counted, so nothing is really drawn. For 0-1 losses this is
    the plug-in estimate.

    Args:
        coins: (splits, pairs).
        losses: (splits, pairs, 2), in [0, 1].
    """
    _check_pairs(coins, losses)
    splits, pairs = coins.shape
    in_pair, in_difference = np.empty(pairs), np.empty(pairs)
    for chunk in chunks(pairs, splits):
        a, b = unit("A loss", losses[:, chunk, 0]), unit("A loss", losses[:, chunk, 1])
        sides = np.stack([~coins[:, chunk], coins[:, chunk]]).astype(np.float64)
        # For each side of the coin, the expected number of splits with each pattern of errors.
        neither, both, first, second = (
            np.einsum("csp,sp->cp", sides, chance)
            for chance in ((1 - a) * (1 - b), a * b, a * (1 - b), (1 - a) * b)
        )
        sizes = sides.sum(axis=1)
        unequal = _contribution(first, sizes) + _contribution(second, sizes)
        in_pair[chunk] = unequal + _contribution(neither, sizes) + _contribution(both, sizes)
        in_difference[chunk] = unequal + _contribution(neither + both, sizes)
    return in_pair, np.minimum(in_difference, in_pair)


def _contribution(weight: Floats, sizes: Floats) -> Floats:
    """Return one outcome's term in each pair's information.

    Both arguments are (2, pairs), with a line for each side of the coin. `weight` counts the splits
    with this outcome, and `sizes` counts all splits.
    """
    splits = sizes.sum(axis=0)
    given_coin = weight / np.maximum(sizes, 1)
    overall = weight.sum(axis=0) / splits
    excess = given_coin - overall
    # A difference within the sums' rounding error is ignored, so constant losses give exactly 0.
    noise = (splits + 2) * np.finfo(np.float64).eps * overall + np.finfo(np.float64).tiny
    terms = np.where(np.abs(excess) > noise, deviance(given_coin, overall, excess), 0.0)
    return np.asarray((sizes * terms).sum(axis=0) / splits)


def shuffle_in_blocks(
    coins: NDArray[np.bool_], blocks: Sequence[int], rng: np.random.Generator
) -> NDArray[np.bool_]:
    """Return a copy of `coins` in which each pair's coins are shuffled within each block.

    The shuffled coins are independent of the outcomes, so an estimate from them is pure noise.
    """
    shuffled = np.empty_like(coins)
    for block in block_slices(blocks, len(coins)):
        shuffled[block] = rng.permuted(coins[block], axis=0)
    return shuffled


def _check_pairs(coins: NDArray[Any], values: NDArray[Any]) -> None:
    """Refuse values that do not have two entries for each coin."""
    if coins.ndim != 2 or len(coins) == 0 or values.shape != (*coins.shape, 2):
        raise GenboundError(
            f"Coins of shape {coins.shape} do not fit values of shape {values.shape}. "
            "Pass (splits, pairs) and (splits, pairs, 2), with at least one split."
        )
