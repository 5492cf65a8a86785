"""How a network is trained."""

from collections.abc import Callable
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from torch import Tensor

from genbound.errors import GenboundError


@dataclass(frozen=True)
class Recipe:
    """TorchLearner's arguments, checked."""

    epochs: int
    batch_size: int
    optimizer: Any
    schedule: Callable[[int, int], float] | None
    loss: Callable[[Tensor, Tensor], Tensor] | None
    augment: Callable[[Tensor], Tensor] | None
    target_loss: float | None
    patience: int | None
    validation_share: float
    checkpoints: tuple[int, ...]

    def __post_init__(self) -> None:
        _require_count("epochs= / --epochs", self.epochs)
        _require_count("batch_size=", self.batch_size)
        if self.patience is not None:
            _require_count("patience=", self.patience)
        for epoch in self.checkpoints:
            if not _is_count(epoch) or epoch > self.epochs:
                raise GenboundError(
                    f"checkpoints= / --checkpoints has {epoch!r}. Give epochs from 1 to "
                    f"{self.epochs}, or raise epochs= / --epochs."
                )
        target: object = self.target_loss
        if target is not None and not (isinstance(target, Real) and float(target) >= 0):
            raise GenboundError(f"target_loss= is {target!r}. Give a number of at least 0.")
        share: object = self.validation_share
        if not (isinstance(share, Real) and 0 < float(share) < 1):
            raise GenboundError(f"validation_share= is {share!r}. Give a number between 0 and 1.")
        for name, call in (
            ("schedule", "schedule(step, epoch)"),
            ("loss", "loss(outputs, targets)"),
            ("augment", "augment(batch)"),
        ):
            if (value := getattr(self, name)) is not None and not callable(value):
                raise GenboundError(f"{name}= is {value!r}. Give a function {call}.")

    @property
    def stored_epochs(self) -> tuple[int, ...]:
        return tuple(sorted({*map(int, self.checkpoints), int(self.epochs)}))

    def batches(self, rows: int) -> list[slice]:
        """A lone last row joins the batch before it, since batch norm cannot take one row."""
        starts = list(range(0, rows, self.batch_size))
        if len(starts) > 1 and self.batch_size > 1 and rows - starts[-1] == 1:
            starts.pop()
        return [slice(start, end) for start, end in zip(starts, [*starts[1:], rows], strict=True)]


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1


def _require_count(name: str, value: object) -> None:
    if not _is_count(value):
        raise GenboundError(f"{name} is {value!r}. Give a whole number of at least 1.")
