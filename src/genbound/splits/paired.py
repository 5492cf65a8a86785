"""The plan says which rows each training of a run gets, and with which seed.

A supersample is 2n rows, drawn from the data and arranged in n pairs. A split has a coin for each
pair, which picks the row that trains. The other row is held out. A flip repeats a split with one
coin changed. If the data has groups, whole groups are paired in place of rows. "Unit" stands for
whichever of the two is paired.

Splits come in blocks. With balanced coins, each row trains in exactly half of a block's splits.
"""

from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from itertools import product
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from genbound.errors import GenboundError
from genbound.execution.files import Arrays, require, stored_array, within

BLOCK = 10  # the number of splits in a full block
Coins = Literal["balanced", "independent"]  # how the coins of a block are drawn

# The keys of the two extra trainings that check a learner's own code.
Check = Literal["repeat", "relabelled"]
REPEAT: Check = "repeat"  # the first training, done again after the last
RELABELLED: Check = "relabelled"  # the first training, done again with wrong labels

# The fields of a `Training` that are whole numbers, and then all that plan.npz stores.
_NUMBER_FIELDS = ("supersample", "number", "seed", "base", "flipped")
_STORED_FIELDS = ("kind", "packed_coins", *_NUMBER_FIELDS)


class _Stream(IntEnum):
    """Each use of randomness has its own stream, so that a larger plan begins like a smaller."""

    PAIRS = 0
    COINS = 1
    SEEDS = 2
    FLIPS = 3


@dataclass(frozen=True, kw_only=True)
class PairedScheme:
    """These options decide how a plan is drawn. They stay the same when a run grows.

    Attributes:
        n: the number of pairs in a supersample.
        seed: the source of all pairs, coins and training seeds.
        coins: whether the coins are balanced within each block, or independent.
        fixed_seed: whether every training gets the same seed.
        exact: whether the plan has all 2ⁿ splits, in place of a sample of them.
    """

    n: int
    seed: int
    coins: Coins
    fixed_seed: bool
    exact: bool


class Size(NamedTuple):
    """A plan's size can be raised later, without retraining anything.

    The numbers of splits and of flips are for each supersample.
    """

    supersamples: int
    splits: int
    flips: int


@dataclass(frozen=True)
class Training:
    """A training is one planned fit of the learner.

    Attributes:
        kind: "sampled" or "exact" for a split, and "flip" for a flip.
        supersample: the number of the supersample that the rows come from.
        number: the training's place among the supersample's splits, or among its flips.
        seed: the seed that the learner gets.
        packed_coins: the n coins, as `numpy.packbits` packs them.
        base: the number of the split that a flip repeats. It is −1 for a split.
        flipped: the pair whose coin a flip changes. It is −1 for a split.
    """

    kind: str
    supersample: int
    number: int
    seed: int
    packed_coins: NDArray[np.uint8] = field(repr=False, compare=False)
    base: int = -1
    flipped: int = -1

    @property
    def key(self) -> str:
        """The name under which the training's result is stored, such as "s0-split3"."""
        return f"s{self.supersample}-{'flip' if self.kind == 'flip' else 'split'}{self.number}"


@dataclass(frozen=True)
class Supersample:
    """A supersample lists its rows in the order of their pairs, which never depends on the coins.

    Attributes:
        rows: each row's place in the data.
        slots: 2 × pair + side, for each row. The rows of a group share a slot.
    """

    rows: NDArray[np.intp]
    slots: NDArray[np.intp]

    def trained(self, coins: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Return which rows train, with shape (..., rows), for coins of shape (..., n)."""
        return np.asarray(coins[..., self.slots // 2] == (self.slots % 2 == 1))


@dataclass(frozen=True)
class Plan:
    """A plan holds the pairs of every supersample, and every training of the run.

    Attributes:
        pairs: (supersamples, n, 2), the numbers of the paired units.
        blocks: the number of splits in each block. All supersamples have the same blocks.
        trainings: the first supersample's splits, then its flips, then the next supersample's.
    """

    pairs: NDArray[np.int32]
    blocks: tuple[int, ...]
    trainings: tuple[Training, ...]

    @property
    def n(self) -> int:
        """The number of pairs in a supersample."""
        return int(self.pairs.shape[1])

    @property
    def size(self) -> Size:
        """The numbers of supersamples, splits and flips."""
        return Size(len(self.pairs), sum(self.blocks), len(self.flips(0)))

    @cached_property
    def by_key(self) -> dict[str, Training]:
        """All trainings by their keys, in the plan's order."""
        return {training.key: training for training in self.trainings}

    def _trainings_of(self, supersample: int) -> list[Training]:
        count = len(self.trainings) // len(self.pairs)
        return list(self.trainings[supersample * count : (supersample + 1) * count])

    def splits(self, supersample: int) -> list[Training]:
        """Return the trainings on a supersample's splits, in order."""
        return self._trainings_of(supersample)[: sum(self.blocks)]

    def flips(self, supersample: int) -> list[Training]:
        """Return the trainings on a supersample's flips, in order."""
        return self._trainings_of(supersample)[sum(self.blocks) :]

    def coins(self, training: Training) -> NDArray[np.bool_]:
        """Return a training's n coins. A coin is True where the pair's second unit trains."""
        return np.unpackbits(training.packed_coins, count=self.n).astype(bool)

    def supersample(self, number: int, groups: NDArray[np.int64] | None) -> Supersample:
        """Return a supersample's rows. `groups` has the group of each row of the data, if any."""
        units = self.pairs[number].ravel().astype(np.intp)
        if groups is None:
            return Supersample(units, np.arange(len(units)))
        slot_of_group = np.full(groups.max() + 1, -1)
        slot_of_group[units] = np.arange(len(units))
        slots = slot_of_group[groups]
        # The rows of groups that were not drawn have slot −1, so they are sorted to the front.
        rows = np.argsort(slots, kind="stable")[np.count_nonzero(slots < 0) :]
        return Supersample(rows, slots[rows])

    def to_arrays(self) -> Arrays:
        """Return the plan as the arrays of plan.npz."""
        arrays = {"pairs": self.pairs, "blocks": np.array(self.blocks)}
        for name in _STORED_FIELDS:
            arrays[name] = np.array([getattr(training, name) for training in self.trainings])
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Arrays, scheme: PairedScheme, units: int) -> "Plan":
        """Return the plan that `to_arrays` stored, for data with so many units.

        `stored_array` returns an array after checking its NumPy kind and its shape, in which None
        allows any length. `require` raises the error, with the name of the faulty part.

        Raises:
            ValueError: unless the scheme could have drawn this plan.
        """
        pairs = stored_array(arrays, "pairs", "i", None, scheme.n, 2)
        require(within(pairs, 0, units - 1), "pairs")
        # No unit may occur twice in a supersample.
        require(all(np.diff(np.sort(drawn, axis=None)).all() for drawn in pairs), "pairs")
        kinds = stored_array(arrays, "kind", "U", None).tolist()
        count = len(kinds)
        blocks = stored_array(arrays, "blocks", "i", None)
        require(within(blocks, 2, count if scheme.exact else BLOCK), "blocks")
        numbers = [stored_array(arrays, name, "i", count).tolist() for name in _NUMBER_FIELDS]
        require(within(arrays["seed"], 0, 2**31 - 1), "seed")
        packed = stored_array(arrays, "packed_coins", "u", count, (scheme.n + 7) // 8)
        require(packed.itemsize == 1, "packed_coins")
        columns = zip(kinds, packed, *numbers, strict=True)
        trainings = [Training(**dict(zip(_STORED_FIELDS, line, strict=True))) for line in columns]
        plan = cls(pairs, tuple(blocks.tolist()), tuple(trainings))
        plan._check_order(scheme)
        for supersample in range(len(pairs)):
            plan._check_coins(scheme, supersample)
        return plan

    def _check_order(self, scheme: PairedScheme) -> None:
        """Raise ValueError unless each supersample has the same splits and flips, in order."""
        supersamples, splits, flips = self.size
        require(len(self.splits(0)) == splits and not (scheme.exact and flips), "a training")
        order = [("exact" if scheme.exact else "sampled", number) for number in range(splits)]
        order += [("flip", number) for number in range(flips)]
        found = [(each.supersample, (each.kind, each.number)) for each in self.trainings]
        require(found == list(product(range(supersamples), order)), "a training")

    def _check_coins(self, scheme: PairedScheme, supersample: int) -> None:
        """Raise ValueError unless the splits follow the scheme, and each flip changes one coin."""
        coins = np.stack([self.coins(split) for split in self.splits(supersample)])
        if scheme.exact:
            require(len(self.blocks) == 1 and len(coins) == 2**self.n, "blocks")
            require(np.array_equal(coins, _every_split(self.n)), "a coin")
        elif scheme.coins == "balanced":
            for block in np.split(coins, np.cumsum(self.blocks)[:-1]):
                require((2 * block.sum(axis=0, dtype=np.uint8) == len(block)).all(), "a coin")
        for flip in self.flips(supersample):
            require(0 <= flip.base < len(coins), "a flip")
            changed = np.flatnonzero(self.coins(flip) != coins[flip.base])
            require(changed.tolist() == [flip.flipped], "a flip")


def make_plan(scheme: PairedScheme, size: Size, *, units: int, earlier: Plan | None = None) -> Plan:
    """Draw a plan, or extend an earlier plan to a larger size.

    The splits are first divided into blocks of up to ten. Each supersample then gets its pairs,
    splits and flips. Any of those that the earlier plan has replace the new draw.

    Args:
        units: the number of rows, or of groups, from which the pairs are drawn.
        earlier: a plan that is kept whole, even if today's NumPy would draw other numbers.
    """
    blocks, pairs, kept = [], [], {}
    if earlier:
        _require_no_smaller(earlier.size, size)
        blocks, pairs, kept = list(earlier.blocks), list(earlier.pairs), earlier.by_key
    while sum(blocks) < size.splits:
        # After a short block, the next ends at a multiple of BLOCK again.
        room = size.splits if scheme.exact else BLOCK - sum(blocks) % BLOCK
        blocks.append(min(room, size.splits - sum(blocks)))
    trainings: list[Training] = []
    for supersample in range(size.supersamples):
        if supersample == len(pairs):
            generator = _generator(scheme, _Stream.PAIRS, supersample)
            pairs.append(generator.choice(units, (scheme.n, 2), replace=False).astype(np.int32))
        splits = [kept.get(split.key, split) for split in _draw_splits(scheme, supersample, blocks)]
        flips = [_draw_flip(scheme, splits, number) for number in range(size.flips)]
        trainings += splits + [kept.get(flip.key, flip) for flip in flips]
    return Plan(np.stack(pairs), tuple(blocks), tuple(trainings))


def _require_no_smaller(stored: Size, asked: Size) -> None:
    """Raise GenboundError if fewer supersamples, splits or flips are asked for than are stored."""
    for name, count in stored._asdict().items():
        if getattr(asked, name) < count:
            raise GenboundError(
                f"The folder holds a run with {count} {name}, and {getattr(asked, name)} were "
                f"asked for. A run can only grow: ask for {count} or more, or name a new folder."
            )


def _every_split(n: int) -> NDArray[np.bool_]:
    """Return the coins of all 2ⁿ splits. Coin i of split s is bit i of s."""
    return (np.arange(2**n)[:, None] >> np.arange(n) & 1).astype(bool)


def _draw_splits(scheme: PairedScheme, supersample: int, blocks: list[int]) -> list[Training]:
    """Return the trainings on a supersample's splits, for blocks of these sizes."""
    kind = "exact" if scheme.exact else "sampled"
    coins = [_draw_block(scheme, supersample, number, size) for number, size in enumerate(blocks)]
    return [
        Training(kind, supersample, number, _training_seed(scheme, supersample, number), packed)
        for number, packed in enumerate(np.packbits(np.concatenate(coins), axis=1))
    ]


def _draw_block(scheme: PairedScheme, supersample: int, block: int, size: int) -> NDArray[np.bool_]:
    """Return a block's coins, with shape (size, n). An exact plan has a single block."""
    if scheme.exact:
        return _every_split(scheme.n)
    generator = _generator(scheme, _Stream.COINS, supersample, block)
    if scheme.coins == "independent":
        return generator.integers(2, size=(size, scheme.n), dtype=bool)
    half_true = np.arange(size) % 2 == 1
    return generator.permuted(np.tile(half_true[:, None], scheme.n), axis=0)


def _draw_flip(scheme: PairedScheme, splits: list[Training], number: int) -> Training:
    """Return a training that repeats a split, with its seed, but with one random coin changed."""
    base = splits[number % len(splits)]
    pair = int(_generator(scheme, _Stream.FLIPS, base.supersample, number).integers(scheme.n))
    packed = base.packed_coins.copy()
    packed[pair // 8] ^= 0b1000_0000 >> pair % 8
    return Training("flip", base.supersample, number, base.seed, packed, base.number, pair)


def _training_seed(scheme: PairedScheme, supersample: int, split: int) -> int:
    """Return a seed of 31 bits. The splits of an exact plan share their supersample's seed."""
    place = (supersample,) if scheme.exact else (supersample, split)
    spawn_key = (_Stream.SEEDS,) if scheme.fixed_seed else (_Stream.SEEDS, *place)
    return int(np.random.SeedSequence(scheme.seed, spawn_key=spawn_key).generate_state(1)[0]) >> 1


def _generator(scheme: PairedScheme, stream: _Stream, *place: int) -> np.random.Generator:
    """Return the generator for one place in the plan, which no other place shares."""
    return np.random.default_rng(np.random.SeedSequence(scheme.seed, spawn_key=(stream, *place)))
