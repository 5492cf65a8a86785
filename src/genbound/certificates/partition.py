"""Which rows play which part in a certificate. It is drawn blind, from the seed and the sizes."""

import zlib
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from genbound.errors import GenboundError
from genbound.runs.spec import choose_n

Rows = NDArray[np.intp]


def stream(seed: int, name: str) -> int:
    """A seed of its own for each use, so that no draw depends on another."""
    sequence = np.random.SeedSequence(seed, spawn_key=(zlib.crc32(name.encode()),))
    return int(sequence.generate_state(1)[0]) >> 1


@dataclass(frozen=True)
class Partition:
    aside: Rows  # for fitting scalers and vocabularies
    supersample: Rows  # (2, n): each pair's first row, then its second
    coins: NDArray[np.intp]
    prior_rows: int = 0  # how many of the rows make part A, where none are held out

    @property
    def n(self) -> int:
        return len(self.coins)

    @property
    def everything(self) -> Rows:
        return self.supersample.ravel()

    @property
    def training(self) -> Rows:
        """The rows on which the bound's training loss is taken."""
        if self.prior_rows:
            return self.everything[self.prior_rows :]
        return self.supersample[self.coins, np.arange(self.n)]

    @property
    def heldout(self) -> Rows:
        return self.supersample[1 - self.coins, np.arange(self.n)]

    @property
    def part_a(self) -> Rows:
        return self.everything[: self.prior_rows]

    @property
    def free(self) -> Rows:
        """The rows from which something fixed may be learned."""
        return self.part_a if self.prior_rows else self.aside


def make_partition(
    rows: int, *, n: int | None, seed: int, split: int, prior_share: float | None, learns: bool
) -> Partition:
    """`learns` says that some preprocessing is fitted; a `prior_share` makes a part A."""
    aside = min(max(20, rows // 20), 2000) if learns and prior_share is None else 0
    try:
        n = choose_n(max(rows - aside, 0), n)
    except GenboundError as error:
        if not aside:
            raise
        raise GenboundError(
            f"{aside} rows are set aside to fit the preprocessing. {error}"
        ) from None
    order = np.random.default_rng(stream(seed, "rows")).permutation(rows)
    coins = np.random.default_rng(stream(seed, f"coins {split}")).integers(2, size=n)
    prior_rows = 0 if prior_share is None else min(max(round(2 * n * prior_share), 1), 2 * n - 2)
    return Partition(order[:aside], order[aside : aside + 2 * n].reshape(2, n), coins, prior_rows)
