"""What all the trainings of one learner have in common: the recipe, the network, the classes."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn, optim
from torch.nn import functional

from genbound.data.dataset import as_images
from genbound.errors import GenboundError
from genbound.learners.seeding import seeded
from genbound.learners.torch.layers import copy_of, dtype_of, starts_with_embedding
from genbound.learners.torch.model import InputFormat, evaluate, outputs_of, row_shape
from genbound.learners.torch.optimizers import Blueprint
from genbound.learners.torch.presets import Preset

PRECISIONS = ("float32", "bfloat16")
Build = Preset | nn.Module | Callable[[], nn.Module]


@dataclass(frozen=True)
class Recipe:
    """TorchLearner's arguments, checked. Its fields are part of a stored run's identity."""

    epochs: int
    batch_size: int
    optimizer: Callable[..., optim.Optimizer] | Blueprint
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


def as_precision(precision: str) -> str:
    if precision not in PRECISIONS:
        choices = " or ".join(PRECISIONS)
        raise GenboundError(f"precision= / --precision is {precision!r}. Choose {choices}.")
    return precision


def as_epochs(checkpoints: Iterable[int] | None) -> tuple[int, ...]:
    if checkpoints is not None and not isinstance(checkpoints, Iterable):
        raise GenboundError(f"checkpoints= is {checkpoints!r}. Give a list of epochs.")
    return () if checkpoints is None else tuple(checkpoints)


@dataclass(frozen=True)
class Setup:
    """A network and its recipe, bound to a data set's classes and to the shape of its rows."""

    build: Build
    recipe: Recipe
    classes: NDArray[Any] | None  # all the data's, sorted; None for regression
    shares_weights: bool = False  # whether two calls of `build` return any of the same tensors
    own_shape: tuple[int, ...] | None = None  # see `for_rows`
    precision: str = PRECISIONS[0]
    stateful_loss: bool = False  # whether the recipe's loss remembers its earlier calls

    @property
    def built_in(self) -> Preset | None:
        return self.build if isinstance(self.build, Preset) else None

    @property
    def preset(self) -> str | None:
        return self.built_in.name if self.built_in else None

    def encodes(self, X: Any) -> bool:
        """Whether the rows pass through the featurizer."""
        takes = self.built_in and self.built_in.featurizes
        return takes == "everything" or (takes == "tables" and as_images(X) is None)

    def network(self, shape: tuple[int, ...]) -> nn.Module:
        """A new one, for rows of this shape."""
        if isinstance(self.build, Preset):
            return self.build.build(shape, 1 if self.classes is None else len(self.classes))
        network = self.build if isinstance(self.build, nn.Module) else self.build()
        return copy_of(network) if self.shares_weights else network

    def input_format(self, network: nn.Module, device: torch.device) -> InputFormat:
        integers = starts_with_embedding(network)
        return InputFormat(device, dtype_of(network), integers, own_shape=self.own_shape)

    def for_rows(self, X: Any, device: torch.device) -> Self:
        """Keep the rows' own shape, if that suits the network better than an image's axes do."""
        if self.built_in or as_images(X) is None or row_shape(X) == X.shape[1:]:
            return self
        blank = np.zeros((2, *X.shape[1:]), X.dtype)  # since any real row may be held out

        def progress(setup: Self) -> int:
            reached = 0
            with suppress(Exception), seeded(0):  # a training reports the fault that remains
                network = setup.network(row_shape(X)).to(device)
                inputs = setup.input_format(network, device)
                outputs, reached = evaluate(network, inputs, inputs.rows(blank)), 1
                setup.require_outputs(outputs, len(blank))
                reached = 2
            return reached

        usual, as_given = progress(self), replace(self, own_shape=X.shape[1:])
        return as_given if usual < 2 and progress(as_given) > usual else self

    def placed(self, inputs: InputFormat) -> Self:
        """With the tensors of the loss and the augmentation, such as class weights, in place."""
        loss, augment = (_placed(each, inputs) for each in (self.recipe.loss, self.recipe.augment))
        return replace(self, recipe=replace(self.recipe, loss=loss, augment=augment))

    def step_outputs(self, forward: Callable[[Tensor], Any], batch: Tensor) -> Tensor:
        """The forward pass of a training step, which alone may run in a lower precision."""
        if self.precision == PRECISIONS[0]:
            return outputs_of(forward(batch))
        with torch.autocast(batch.device.type, torch.bfloat16):
            outputs = outputs_of(forward(batch))
        return outputs.float() if outputs.dtype == torch.bfloat16 else outputs

    def loss(self, result: Any, targets: Tensor) -> Tensor:
        outputs = outputs_of(result)
        if self.classes is None:
            outputs = outputs.reshape(targets.shape)
        default = functional.mse_loss if self.classes is None else functional.cross_entropy
        loss = (self.recipe.loss or default)(outputs, targets)
        return loss.mean() if loss.ndim else loss

    def require_outputs(self, outputs: Tensor, rows: int) -> None:
        shape = tuple(outputs.shape)
        if self.classes is None and shape not in ((rows,), (rows, 1)):
            raise GenboundError(
                f"The network's outputs for {rows} rows have the shape {shape}, but the task is "
                "regression. End it with a layer of one unit, or set task= / --task."
            )
        if self.classes is not None and not (
            len(shape) == 2 and shape[0] == rows and shape[1] >= len(self.classes)
        ):
            count = len(self.classes)
            raise GenboundError(
                f"The network's outputs for {rows} rows have the shape {shape}, but the data have "
                f"{count} classes. End it with a layer of {count} units, one logit for each class."
            )


def _placed(value: Any, inputs: InputFormat) -> Any:
    if isinstance(value, Tensor):
        return value.to(inputs.device, inputs.dtype if value.is_floating_point() else None)
    if isinstance(value, partial):
        keywords = {name: _placed(each, inputs) for name, each in value.keywords.items()}
        return partial(value.func, *(_placed(each, inputs) for each in value.args), **keywords)
    if isinstance(value, nn.Module) and (*value.parameters(), *value.buffers()):
        return copy_of(value).to(inputs.device, inputs.dtype)
    return value
