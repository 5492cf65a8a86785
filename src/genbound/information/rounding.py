"""The information in losses that are rounded at random to 0 or 1."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from genbound.bounds._divergence import deviance
from genbound.bounds._numbers import Floats, unit
from genbound.information.layout import check_pairs, chunks


def loss_information(coins: NDArray[np.bool_], losses: NDArray[Any]) -> tuple[Floats, Floats]:
    """Each pair's I(rounded loss pair; coin) and I(rounded loss difference; coin), in nats.

    `coins` is (splits, pairs) and `losses` (splits, pairs, 2). Each loss becomes 1 with a
    probability equal to itself, independently. Those probabilities are counted, so nothing
    is drawn, and 0-1 losses give the plug-in estimate.
    """
    check_pairs(coins, losses)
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
