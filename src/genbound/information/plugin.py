"""The plug-in estimate of the information between a pair's predictions and its coin."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from genbound.errors import GenboundError
from genbound.information.layout import check_pairs, chunks

_MOST_CODES = 2**30  # two codes and a coin must fit in one int64


def outcome_information(
    coins: NDArray[np.bool_], outcomes: NDArray[np.integer[Any]]
) -> NDArray[np.float64]:
    """I(prediction pair; coin) under each pair's empirical law, in nats.

    `coins` is (splits, pairs) and `outcomes` (splits, pairs, 2). Sorting takes the place of a
    contingency table, so the cost does not depend on the number of classes.
    """
    check_pairs(coins, outcomes)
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
