"""What an experiment's recipe works with: its scale, its data, and the public API."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np
from numpy.typing import NDArray

from genbound.api.certifying import certify
from genbound.api.measuring import measure
from genbound.cautions import Caution, about_data, about_run
from genbound.data.source import ReadOptions, read_dataset
from genbound.errors import GenboundError
from genbound.papers.outcome import Value, Values

T = TypeVar("T")
Data = tuple[NDArray[np.uint8], NDArray[Any]]
_DEVELOPED_ON_MNIST = (
    "On MNIST, `paired` and `self` give estimates, as their recipe was developed on these rows."
)


# The keys of the public JSON that the recipes read.


class Bound(msgspec.Struct):
    gap: float
    std: float
    noise_floor: float


class Measured(msgspec.Struct):
    """A run, or one of its epochs."""

    heldout_loss: Value
    gap: Value
    bounds: dict[str, Bound]
    supersamples: int = 0
    epoch: int = 0
    by_epoch: list["Measured"] = []
    not_applicable: dict[str, str] = {}


class Share(msgspec.Struct):
    each: float


class Heldout(msgspec.Struct):
    risk: float | None
    delta: float


class Checkpoint(msgspec.Struct):
    epoch: int
    train_loss: float
    heldout_loss: float | None
    slow: float | None
    fast: float | None
    kl: float


class Certified(Checkpoint):
    n: int
    delta: float
    risk_bound: float | None
    withheld: bool
    ledger: list[Share]
    heldout_guarantee: Heldout
    by_epoch: list[Checkpoint]


@dataclass
class Lab:
    folder: Path
    quick: bool
    n: Sequence[int] | None = None
    cell: Sequence[str] | None = None
    overrides: dict[str, Any] = field(default_factory=dict)  # by the names given to `pick`
    placement: dict[str, Any] = field(default_factory=dict)  # jobs, device, cluster, progress

    reduced: dict[str, None] = field(default_factory=dict)  # an ordered set
    choices: dict[str, None] = field(default_factory=dict)
    remarks: dict[str, None] = field(default_factory=dict)
    guarantees: dict[str, float] = field(default_factory=dict)
    results: list[dict[str, Any]] = field(default_factory=list)
    cautions: dict[Caution, None] = field(default_factory=dict)
    core_seconds: float = 0.0
    _cells_offered: bool = False

    def pick(self, what: str, full: T, quick: T) -> T:
        """The value for this scale. Any departure from the protocol is put on record."""
        value: T = self.overrides.get(what, quick if self.quick else full)
        if value != full:
            self.reduced[f"{what} {spelled(value)} in place of {spelled(full)}"] = None
        return value

    def assume(self, *choices: str) -> None:
        """Put on record what we chose and the paper does not give."""
        self.choices |= dict.fromkeys(choices)

    def guarantee(self, name: str, risk: float | None, delta: float, *, data: str) -> Values:
        """Return a bound on the risk by its name, or nothing if a warning has withheld it."""
        if risk is None:
            return {}
        if data == "mnist":
            name += " (estimate)"
            self.remarks[_DEVELOPED_ON_MNIST] = None
        else:
            self.guarantees[name] = delta
        return {name: Value(risk)}

    def sizes(self, full: tuple[int, ...], quick: tuple[int, ...]) -> Sequence[int]:
        if self.n is None:
            return self.pick("n", full, quick)
        if not set(self.n) <= set(full):
            self.reduced[f"n {spelled(self.n)} in place of {spelled(full)}"] = None
        return self.n

    def cells(self, full: Iterable[str], quick: Iterable[str] | None = None) -> Sequence[str]:
        self._cells_offered, full = True, tuple(full)
        quick = full if quick is None else tuple(quick)
        if self.cell is None:
            return self.pick("cells", full, quick)
        names = dict.fromkeys(full + quick)
        if unknown := [name for name in self.cell if name not in names]:
            raise GenboundError(f"There is no cell {unknown[0]!r}. Choose {', '.join(names)}.")
        return self.cell

    def data(self, name: str) -> Data:
        if self.cell is not None and not self._cells_offered:
            raise GenboundError("This experiment has no cells. Leave out --cell, or pick an --n.")
        dataset = read_dataset(name, ReadOptions())
        if any(isinstance(caution, about_data.NotPublishedSet) for caution in dataset.cautions):
            self.reduced[f"{len(dataset):,} local images in place of the published {name}"] = None
        return dataset.X, dataset.y

    def measure(self, name: str, learner: Any, data: Data, **options: Any) -> Measured:
        run = measure(learner, data[0], data[1], out=self._place(name), **options, **self.placement)
        summary = run.summary()
        self._keep(name, summary.to_dict(), summary.warnings, run.path, "*")
        return msgspec.convert(self.results[-1], Measured)

    def certify(
        self, name: str, model: Any, data: Data, splits: int, prior: str = "", **options: Any
    ) -> list[Certified]:
        """A certificate for each split. The prior never sees the coins, so it trains once.

        `prior` names earlier certificates that have the same one.
        """
        first = f"{prior or name}-split0"
        for split in range(splits):
            label = f"{name}-split{split}"
            lender = None if label == first else self._place(first)
            made = certify(
                model, data[0], data[1], split=split, prior_from=lender,
                out=self._place(label), **options, **self.placement,
            )  # fmt: skip
            own = "[!w]*" if lender else "*"  # the windows were copied, not trained
            self._keep(label, made.to_dict(), made.warnings, made.path, own)
        return msgspec.convert(self.results[-splits:], list[Certified])

    def _place(self, name: str) -> Path:
        return self.folder / re.sub(r"[^\w.]+", "-", name)

    def _keep(
        self, name: str, result: dict[str, Any], cautions: list[Caution], folder: Path, own: str
    ) -> None:
        for path in folder.glob(f"trainings/{own}.npz"):
            with np.load(path) as stored:
                self.core_seconds += float(stored["seconds"])
        if any(isinstance(caution, about_run.MissedTarget) for caution in cautions):
            self.reduced[f"{name} did not reach its target loss"] = None
        if result.get("withheld"):
            doubts = ", ".join(f"`{doubt}`" for doubt in result["doubts"])
            self.remarks[f"Some bounds are withheld, and left out: see {doubts}."] = None
        self.cautions |= dict.fromkeys(cautions)
        self.results.append({"name": name} | result)


def spelled(value: object) -> str:
    return ", ".join(map(str, value)) if isinstance(value, tuple | list) else str(value)
