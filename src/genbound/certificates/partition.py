"""This module decides which rows play which part in a PAC-Bayes certificate.

The decision depends on the seed and the sizes alone, and on no value in any row.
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
    return int(sequence.generate_state(1)[0]) >> 1


@dataclass(frozen=True)
class Partition:
    """A partition gives each row its part: set aside, training, held out, or for the prior.

    Attributes:
        aside: the rows on which scalers and vocabularies are fitted. They enter no bound.
        supersample: shape (2, n). Each column is a pair of rows.
        coins: for each pair, 0 or 1, which picks the row that trains.
        prior_rows: if not 0, no row is held out and the coins go unused. The prior then learns
            from this many of the supersample's rows, called part A, and the bound counts the rest.
    """

    aside: Rows
    supersample: Rows
    coins: NDArray[np.intp]
    prior_rows: int = 0

    @property
    def n(self) -> int:
        """The supersample has this many pairs."""
        return len(self.coins)

    @property
    def everything(self) -> Rows:
        """These are the supersample's 2n rows, in an order that ignores the coins."""
        return self.supersample.ravel()

    @property
    def training(self) -> Rows:
        """The bound's training loss is measured on these rows."""
        if self.prior_rows:
            return self.everything[self.prior_rows :]
        return self.supersample[self.coins, np.arange(self.n)]

    @property
    def heldout(self) -> Rows:
        """These are the rows that the coins did not pick."""
        return self.supersample[1 - self.coins, np.arange(self.n)]

    @property
    def part_a(self) -> Rows:
        """The self-certified method's prior learns from these rows."""
        return self.everything[: self.prior_rows]

    @property
    def outside_bound(self) -> Rows:
        """The bound counts none of these rows, so the preprocessing may be fitted on them."""
        return self.part_a if self.prior_rows else self.aside


def make_partition(
    rows: int, *, n: int | None, seed: int, split: int, prior_share: float | None, learns: bool
) -> Partition:
    """Return a random partition of this many rows.

    Args:
        n: the number of pairs, or None for as many as there can be.
        split: which draw of the coins to use. Nothing else depends on it.
        prior_share: the share of the supersample that makes part A, or None to hold rows out.
        learns: whether some preprocessing will be fitted. Without a part A, a twentieth of the
            rows is then set aside for it, but at least 20 and at most 2,000.
    """
    aside = min(max(20, rows // 20), 2000) if learns and prior_share is None else 0
    try:
        n = choose_n(max(rows - aside, 0), n)
    except GenboundError as error:
        if not aside:
            raise
        raise GenboundError(
            f"{aside} rows are set aside to fit the preprocessing. {error}"
        ) from None
    order = np.random.default_rng(seed_for(seed, "rows")).permutation(rows)
    coins = np.random.default_rng(seed_for(seed, f"coins {split}")).integers(2, size=n)
    prior_rows = 0 if prior_share is None else min(max(round(2 * n * prior_share), 1), 2 * n - 2)
    return Partition(order[:aside], order[aside : aside + 2 * n].reshape(2, n), coins, prior_rows)
