"""The information between each pair's outcome and its coin, estimated from sampled splits."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from genbound.bounds._divergence import deviance
from genbound.bounds._numbers import Floats, unit
from genbound.errors import GenboundError
from genbound.information.indexing import block_slices, chunks

_MOST_CODES = 2**30  # two codes and a coin must fit in one int64


def outcome_information(
    coins: NDArray[np.bool_], outcomes: NDArray[np.integer[Any]]
) -> NDArray[np.float64]:
    """I(prediction pair; coin) under each pair's empirical law, in nats.

    `coins` is (splits, pairs) and `outcomes` (splits, pairs, 2). Sorting takes the place of a
    contingency table, so the cost does not depend on the number of classes.
    """
    _check_pairs(coins, outcomes)
    if outcomes.dtype.kind not in "biu":
        raise GenboundError(f"The outcomes are {outcomes.dtype}. Pass integer class codes.")
    splits, pairs = coins.shape
    information = np.empty(pairs)
    for chunk in chunks(pairs, splits):
        keys = np.ascontiguousarray((2 * _pair_codes(outcomes[:, chunk]) + coins[:, chunk]).T)
        keys.sort(axis=1)
        ones = coins[:, chunk].sum(axis=0)[:, None]
        same_coin = np.where(keys & 1, ones, splits - ones)
        # Whole numbers on both sides, so independence gives a ratio of exactly 1.
        ratio = (_run_lengths(keys) * splits) / (_run_lengths(keys >> 1) * same_coin)
        information[chunk] = np.log(ratio).mean(axis=1)
    return np.maximum(information, 0.0)


def _pair_codes(outcomes: NDArray[np.integer[Any]]) -> NDArray[np.int64]:
    if int(outcomes.min()) < 0 or int(outcomes.max()) >= _MOST_CODES:
        outcomes = np.unique(outcomes, return_inverse=True)[1].reshape(outcomes.shape)
    return outcomes[..., 0].astype(np.int64) * _MOST_CODES + outcomes[..., 1].astype(np.int64)


def _run_lengths(keys: NDArray[np.int64]) -> NDArray[np.int64]:
    """For each entry of each sorted line, how many in that line equal it."""
    starts = np.ones(keys.shape, dtype=bool)
    starts[:, 1:] = keys[:, 1:] != keys[:, :-1]
    lengths = np.diff(np.flatnonzero(starts), append=keys.size)
    return np.repeat(lengths, lengths).reshape(keys.shape)


def loss_information(coins: NDArray[np.bool_], losses: NDArray[Any]) -> tuple[Floats, Floats]:
    """Each pair's I(rounded loss pair; coin) and I(rounded loss difference; coin), in nats.

    `coins` is (splits, pairs) and `losses` (splits, pairs, 2). Each loss becomes 1 with a
    probability equal to itself, independently. Those probabilities are counted, so nothing
    is drawn, and 0-1 losses give the plug-in estimate.
    """
    _check_pairs(coins, losses)
    splits, pairs = coins.shape
    in_pair, in_difference = np.empty(pairs), np.empty(pairs)
    for chunk in chunks(pairs, splits):
        a, b = unit("A loss", losses[:, chunk, 0]), unit("A loss", losses[:, chunk, 1])
        sides = np.stack([~coins[:, chunk], coins[:, chunk]]).astype(np.float64)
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
    """One outcome's share of the information, from its weight on each side of the coin."""
    splits = sizes.sum(axis=0)
    given_coin = weight / np.maximum(sizes, 1)
    overall = weight.sum(axis=0) / splits
    excess = given_coin - overall
    # A difference within the error of the sums is none, so constant losses give exactly 0.
    noise = (splits + 2) * np.finfo(np.float64).eps * overall + np.finfo(np.float64).tiny
    terms = np.where(np.abs(excess) > noise, deviance(given_coin, overall, excess), 0.0)
    share: Floats = (sizes * terms).sum(axis=0) / splits
    return share


def shuffle_in_blocks(
    coins: NDArray[np.bool_], blocks: Sequence[int], rng: np.random.Generator
) -> NDArray[np.bool_]:
    """A copy of `coins` with each pair's column shuffled on its own within each block."""
    shuffled = np.empty_like(coins)
    for block in block_slices(blocks, len(coins)):
        shuffled[block] = rng.permuted(coins[block], axis=0)
    return shuffled


def _check_pairs(coins: NDArray[Any], values: NDArray[Any]) -> None:
    if coins.ndim != 2 or len(coins) == 0 or values.shape != (*coins.shape, 2):
        raise GenboundError(
            f"Coins of shape {coins.shape} do not fit values of shape {values.shape}. "
            "Pass (splits, pairs) and (splits, pairs, 2), with at least one split."
        )
