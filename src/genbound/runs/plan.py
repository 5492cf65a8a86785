"""The plan: the pairs of each supersample, and the coins and seed of each training."""

from dataclasses import dataclass, field
from enum import IntEnum
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from genbound.errors import GenboundError
from genbound.execution.files import Arrays, require, stored_array, within
from genbound.runs.spec import RunSpec

BLOCK = 10
Check = Literal["repeat", "relabelled"]  # the keys of the trainings that check the learner
REPEAT: Check = "repeat"  # the key of the first training, done again after the last
RELABELLED: Check = "relabelled"  # the key of the first training, done again with wrong labels


class _Stream(IntEnum):
    PAIRS = 0
    COINS = 1
    SEEDS = 2
    FLIPS = 3


class Size(NamedTuple):
    """What a later command may raise, without retraining anything."""

    supersamples: int
    splits: int
    flips: int  # for each supersample


@dataclass(frozen=True)
class Training:
    kind: str  # "sampled", "exact" or "flip"
    supersample: int
    number: int  # among the supersample's splits, or among its flips
    seed: int
    packed_coins: NDArray[np.uint8] = field(repr=False, compare=False)
    base: int = -1  # of a flip: the split that it repeats ...
    flipped: int = -1  # ... but for this pair's coin

    @property
    def key(self) -> str:
        return f"s{self.supersample}-{'flip' if self.kind == 'flip' else 'split'}{self.number}"


@dataclass(frozen=True)
class Supersample:
    """A supersample's rows in pair order, which never depends on the coins."""

    rows: NDArray[np.intp]
    slots: NDArray[np.intp]  # 2 × pair + side; the rows of a group share one

    def trained(self, coins: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Which of `rows` train, for coins of shape (..., n)."""
        mask: NDArray[np.bool_] = coins[..., self.slots >> 1] == (self.slots & 1).astype(bool)
        return mask


@dataclass(frozen=True)
class Plan:
    pairs: NDArray[np.int32]  # (supersamples, n, 2): numbers of rows, or of groups
    blocks: tuple[int, ...]  # how many splits each block has
    trainings: tuple[Training, ...]

    @property
    def n(self) -> int:
        return int(self.pairs.shape[1])

    @property
    def size(self) -> Size:
        return Size(len(self.pairs), sum(self.blocks), len(self.flips(0)))

    @cached_property
    def by_key(self) -> dict[str, Training]:
        return {training.key: training for training in self.trainings}

    @cached_property
    def _by_supersample(self) -> list[list[Training]]:
        grouped: list[list[Training]] = [[] for _ in self.pairs]
        for training in self.trainings:
            grouped[training.supersample].append(training)
        return grouped

    def splits(self, supersample: int) -> list[Training]:
        return [t for t in self._by_supersample[supersample] if t.kind != "flip"]

    def flips(self, supersample: int) -> list[Training]:
        return [t for t in self._by_supersample[supersample] if t.kind == "flip"]

    def coins(self, training: Training) -> NDArray[np.bool_]:
        """True where the pair's second row trains."""
        return np.unpackbits(training.packed_coins, count=self.n).astype(bool)

    def supersample(self, number: int, groups: NDArray[np.int64] | None) -> Supersample:
        units = self.pairs[number].ravel().astype(np.intp)
        if groups is None:
            return Supersample(units, np.arange(len(units)))
        slot_of_group = np.full(groups.max() + 1, -1)
        slot_of_group[units] = np.arange(len(units))
        slots = slot_of_group[groups]
        rows = np.argsort(slots, kind="stable")[np.count_nonzero(slots < 0) :]
        return Supersample(rows, slots[rows])

    def to_arrays(self) -> Arrays:
        columns = {name: np.array([getattr(t, name) for t in self.trainings]) for name in _COLUMNS}
        return {"pairs": self.pairs, "blocks": np.array(self.blocks)} | columns

    @classmethod
    def from_arrays(cls, arrays: Arrays, spec: RunSpec, units: int) -> "Plan":
        """Raises ValueError unless it is a plan that `spec` could have drawn."""
        pairs = stored_array(arrays, "pairs", "i", None, spec.n, 2)
        require(within(pairs, 0, units - 1), "pairs")
        require(all(np.diff(np.sort(each, axis=None)).all() for each in pairs), "pairs")
        count = len(stored_array(arrays, "kind", "U", None))
        blocks = stored_array(arrays, "blocks", "i", None)
        require(within(blocks, 2, count if spec.exact else BLOCK), "blocks")
        for name in ("supersample", "number", "seed", "base", "flipped"):
            stored_array(arrays, name, "i", count)
        require(within(arrays["seed"], 0, 2**31 - 1), "seed")
        packed = stored_array(arrays, "packed_coins", "u", count, -(-spec.n // 8))
        require(packed.itemsize == 1, "packed_coins")
        trainings = tuple(
            Training(str(kind), int(supersample), int(number), int(seed), coins, int(base), int(i))
            for kind, supersample, number, seed, coins, base, i in zip(
                *(arrays[name] for name in _COLUMNS), strict=True
            )
        )
        splits, each = int(blocks.sum()), count // len(pairs)
        require(each >= splits and (each == splits or not spec.exact), "the number of trainings")
        kind = "exact" if spec.exact else "sampled"
        order = [(kind, j) for j in range(splits)] + [("flip", j) for j in range(each - splits)]
        found = [(t.supersample, t.kind, t.number) for t in trainings]
        require(found == [(k, *at) for k in range(len(pairs)) for at in order], "a training")
        plan = cls(pairs, tuple(blocks.tolist()), trainings)
        for number in range(len(pairs)):
            plan._check_coins(spec, number)
        return plan

    def _check_coins(self, spec: RunSpec, supersample: int) -> None:
        coins = np.stack([self.coins(split) for split in self.splits(supersample)])
        if spec.exact:
            require(len(self.blocks) == 1 and len(coins) == 2**self.n, "blocks")
            require((coins @ 2 ** np.arange(self.n) == np.arange(len(coins))).all(), "a coin")
        elif spec.coins == "balanced":
            for block in np.split(coins, np.cumsum(self.blocks)[:-1]):
                require((2 * block.sum(axis=0, dtype=np.uint8) == len(block)).all(), "a coin")
        for flip in self.flips(supersample):
            require(0 <= flip.base < len(coins), "a flip")
            changed = np.flatnonzero(self.coins(flip) != coins[flip.base])
            require(changed.tolist() == [flip.flipped], "a flip")


_COLUMNS = ("kind", "supersample", "number", "seed", "packed_coins", "base", "flipped")


def make_plan(spec: RunSpec, size: Size, *, units: int, earlier: Plan | None = None) -> Plan:
    """Draw a plan. All of `earlier` is kept as it was stored, whatever NumPy would draw today."""
    blocks = list(earlier.blocks) if earlier else []
    pairs = list(earlier.pairs) if earlier else []
    if earlier:
        _require_no_smaller(earlier.size, size)
    while (planned := sum(blocks)) < size.splits:
        room = size.splits if spec.exact else BLOCK - planned % BLOCK
        blocks.append(min(room, size.splits - planned))
    kept = earlier.by_key if earlier else {}
    trainings: list[Training] = []
    for k in range(size.supersamples):
        if k == len(pairs):
            drawn = _generator(spec, _Stream.PAIRS, k).choice(units, 2 * spec.n, False)
            pairs.append(drawn.reshape(-1, 2).astype(np.int32))
        splits = [kept.get(split.key, split) for split in _splits(spec, k, blocks)]
        flips = [_flip(spec, splits, number) for number in range(size.flips)]
        trainings += splits + [kept.get(flip.key, flip) for flip in flips]
    return Plan(np.stack(pairs), tuple(blocks), tuple(trainings))


def _require_no_smaller(stored: Size, asked: Size) -> None:
    for name, count in stored._asdict().items():
        if getattr(asked, name) < count:
            raise GenboundError(
                f"The folder holds a run with {count} {name}, and {getattr(asked, name)} were "
                f"asked for. A run can only grow: ask for {count} or more, or name a new folder."
            )


def _splits(spec: RunSpec, k: int, blocks: list[int]) -> list[Training]:
    if spec.exact:
        kind = "exact"
        coins = (np.arange(2**spec.n)[:, None] >> np.arange(spec.n) & 1).astype(bool)
    else:
        kind = "sampled"
        coins = np.concatenate([_block(spec, k, *block) for block in enumerate(blocks)])
    packed = np.packbits(coins, axis=1)
    return [Training(kind, k, j, _seed(spec, k, j), packed[j]) for j in range(len(coins))]


def _block(spec: RunSpec, k: int, block: int, splits: int) -> NDArray[np.bool_]:
    generator = _generator(spec, _Stream.COINS, k, block)
    if spec.coins == "independent":
        return generator.integers(2, size=(splits, spec.n), dtype=bool)
    column = np.arange(splits) % 2 == 1
    return generator.permuted(np.tile(column[:, None], spec.n), axis=0)


def _flip(spec: RunSpec, splits: list[Training], number: int) -> Training:
    base = splits[number % len(splits)]
    pair = int(_generator(spec, _Stream.FLIPS, base.supersample, number).integers(spec.n))
    packed = base.packed_coins.copy()
    packed[pair // 8] ^= 128 >> pair % 8
    return Training("flip", base.supersample, number, base.seed, packed, base.number, pair)


def _seed(spec: RunSpec, k: int, split: int) -> int:
    place = () if spec.fixed_seed else (k,) if spec.exact else (k, split)
    sequence = np.random.SeedSequence(spec.seed, spawn_key=(_Stream.SEEDS, *place))
    return int(sequence.generate_state(1)[0]) >> 1


def _generator(spec: RunSpec, stream: _Stream, *place: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(spec.seed, spawn_key=(stream, *place)))
