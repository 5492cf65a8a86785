"""This module decides which rows play which part in a PAC-Bayes certificate.

The decision depends on the seed and the sizes alone, and on no value in any row.

Most methods put the rows into pairs, and toss a coin for each pair to pick the row that trains. The
self-certified method instead gives some rows, called part A, to its prior: the reference network
that the certified network is compared with.
"""

import zlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from genbound.errors import GenboundError
from genbound.runs.spec import choose_n

Rows = NDArray[np.intp]  # positions in the data


def seed_for(seed: int, purpose: str) -> int:
    """Return a separate seed for each named purpose, so that no random draw depends on another."""
    sequence = np.random.SeedSequence(seed, spawn_key=(zlib.crc32(purpose.encode()),))
    return int(sequence.generate_state(1)[0]) >> 1  # 31 bits fit a signed 32-bit integer.


@dataclass(frozen=True)
class Partition:
    """A partition gives each row its part: set aside, training, held out, or for the prior.

    Attributes:
        aside: the rows on which scalers and vocabularies are fitted. They enter no bound.
        supersample: shape (2, n). Each column is a pair of rows, in an order that ignores its coin.
        training: the rows on which the bound's training loss is measured. They are the rows that
            the coins pick. If there is a part A, they are all the rows outside it.
        heldout: the rows that the coins do not pick. With a part A there are none.
        part_a: the rows that the self-certified method's prior learns from, and its bound does not
            count. The other methods have none.
    """

    aside: Rows
    supersample: Rows
    training: Rows
    heldout: Rows
    part_a: Rows

    @property
    def everything(self) -> Rows:
        """The supersample's 2n rows are listed here in an order that ignores the coins."""
        return self.supersample.ravel()


def make_partition(
    rows: int, *, n: int | None, seed: int, split: int, prior_share: float | None, learns: bool
) -> Partition:
    """Return a random partition of this many rows.

    Args:
        n: the number of pairs, or None for as many as there can be.
        split: numbers the toss of the coins. Another number gives the same pairs with new coins.
        prior_share: the share of the supersample that makes part A, or None to hold rows out.
        learns: whether some preprocessing will be fitted. Without a part A, a twentieth of the
            rows is then set aside for it, but at least 20 and at most 2,000.
    """
    aside = min(max(20, rows // 20), 2000) if learns and prior_share is None else 0
    try:
        n = choose_n(max(rows - aside, 0), n)
    except GenboundError as error:
        note = f"{aside} rows are set aside to fit the preprocessing. " if aside else ""
        raise GenboundError(f"{note}{error}") from None
    order = np.random.default_rng(seed_for(seed, "rows")).permutation(rows)
    supersample, no_rows = order[aside : aside + 2 * n].reshape(2, n), order[:0]
    if prior_share is not None:
        # Part A gets at least one row, and leaves at least two for the bound.
        size = min(max(round(2 * n * prior_share), 1), 2 * n - 2)
        part_a, others = order[:size], order[size : 2 * n]
        return Partition(
            aside=no_rows, supersample=supersample, training=others, heldout=no_rows, part_a=part_a
        )
    coins = np.random.default_rng(seed_for(seed, f"coins {split}")).integers(2, size=n)
    training, heldout = supersample[coins, np.arange(n)], supersample[1 - coins, np.arange(n)]
    return Partition(order[:aside], supersample, training, heldout, part_a=no_rows)
