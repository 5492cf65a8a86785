"""Hold what all the trainings of one learner share: the network, its recipe and the classes.

A recipe says how a network is trained. A preset is a built-in network with its own recipe.

Saved models name `Recipe` and `Setup` by this module's path, and hold their fields.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor, nn, optim
from torch.nn import functional

from genbound.data.dataset import as_images
from genbound.data.dictionaries import Layout
from genbound.errors import GenboundError, whole_number
from genbound.learners.seeding import seeded
from genbound.learners.torch.convolutions import SafeConvolutions
from genbound.learners.torch.dictionaries import take_dictionaries
from genbound.learners.torch.layers import copy_of, dtype_of, starts_with_embedding
from genbound.learners.torch.model import InputFormat, evaluate, outputs_of, row_shape
from genbound.learners.torch.optimizers import Blueprint
from genbound.learners.torch.presets import NetworkPreset

Build = NetworkPreset | nn.Module | Callable[[], nn.Module]


@dataclass(frozen=True)
class Recipe:
    """Says how a network is trained. `TorchLearner` explains the fields, and this checks them.

    The fields' names and values are stored with a run, which resumes only if they match.
    """

    epochs: int
    batch_size: int
    optimizer: Callable[..., optim.Optimizer] | Blueprint
    schedule: Callable[[int, int], float] | None
    loss: Callable[[Tensor, Tensor], Tensor] | None
    augment: Callable[[Tensor], Tensor] | None = None
    target_loss: float | None = None
    patience: int | None = None
    validation_share: float = 0.1
    checkpoints: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        whole_number("epochs= / --epochs", self.epochs, least=1)
        whole_number("batch_size=", self.batch_size, least=1)
        if self.patience is not None:
            whole_number("patience=", self.patience, least=1)
        for epoch in self.checkpoints:
            if whole_number("One of checkpoints= / --checkpoints", epoch, least=1) > self.epochs:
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
        signatures = {"schedule": "step, epoch", "loss": "outputs, targets", "augment": "batch"}
        for name, arguments in signatures.items():
            value = getattr(self, name)
            if value is not None and not callable(value):
                raise GenboundError(f"{name}= is {value!r}. Give a function {name}({arguments}).")

    @property
    def stored_epochs(self) -> tuple[int, ...]:
        """Return the epochs whose predictions are stored, in order: checkpoints and the last."""
        return tuple(sorted({*map(int, self.checkpoints), int(self.epochs)}))

    def batches(self, rows: int) -> list[slice]:
        """Return the slices that cut an epoch of this many rows into batches.

        A lone last row joins the batch before it, since batch norm cannot take one row.
        """
        starts = list(range(0, rows, self.batch_size))
        if len(starts) > 1 and self.batch_size > 1 and rows - starts[-1] == 1:
            starts.pop()
        return [slice(start, end) for start, end in zip(starts, [*starts[1:], rows], strict=True)]


def as_precision(precision: str) -> str:
    """Return the user's choice of precision, or raise an error if the choice is unknown."""
    if precision not in ("float32", "bfloat16"):
        raise GenboundError(
            f"precision= / --precision is {precision!r}. Choose float32 or bfloat16."
        )
    return precision


def as_epochs(checkpoints: Iterable[int] | None) -> tuple[int, ...]:
    """Return the user's checkpoints as a tuple, which is empty for None."""
    if checkpoints is not None and not isinstance(checkpoints, Iterable):
        raise GenboundError(f"checkpoints= is {checkpoints!r}. Give a list of epochs.")
    return () if checkpoints is None else tuple(checkpoints)


@dataclass
class Examples:
    """Holds rows as `InputFormat.rows` gives them, and their targets, on the network's device."""

    rows: Tensor
    targets: Tensor


@dataclass(frozen=True)
class Setup:
    """Binds a network and its recipe to a data set's classes and to the shape of its rows.

    Attributes:
        build: a preset, the user's module, or the user's function that builds a module.
        recipe: how the network is trained.
        classes: all the data's labels, sorted, or None for regression.
        shares_weights: whether `build` gives the same tensors each time, so that each training
            must take a copy.
        own_shape: the shape of a row, if the network takes rows in the shape that the user gave.
            None if the rows are a table, or are rearranged as images.
        precision: "float32", or "bfloat16" for steps under autocast.
        stateful_loss: whether the recipe's loss remembers its earlier calls.
        layout: the tensors in a row, if the user gave a dictionary of them.
    """

    build: Build
    recipe: Recipe
    classes: NDArray[Any] | None
    shares_weights: bool = False
    own_shape: tuple[int, ...] | None = None
    precision: str = "float32"
    stateful_loss: bool = False
    layout: Layout = ()

    @property
    def built_in(self) -> NetworkPreset | None:
        """Return the preset, or None for a user's network."""
        return self.build if isinstance(self.build, NetworkPreset) else None

    @property
    def preset(self) -> str | None:
        """Return the preset's name, or None for a user's network."""
        return self.built_in.name if self.built_in else None

    def encodes(self, X: Any) -> bool:
        """Return whether a featurizer turns these rows into numbers for the network."""
        featurizes = self.built_in and self.built_in.featurizes
        return featurizes == "everything" or (featurizes == "tables" and as_images(X) is None)

    def network(self, shape: tuple[int, ...]) -> nn.Module:
        """Return a new network for rows of this shape, which no other training shares."""
        if isinstance(self.build, NetworkPreset):
            return self.build.build(shape, 1 if self.classes is None else len(self.classes))
        network = self.build if isinstance(self.build, nn.Module) else self.build()
        if self.shares_weights:
            network = copy_of(network)
        if self.layout:
            take_dictionaries(network, self.layout)
        return network

    def input_format(self, network: nn.Module, device: torch.device) -> InputFormat:
        """Return the form in which this network takes its rows."""
        integers = starts_with_embedding(network)
        return InputFormat(
            device, dtype_of(network), integers, own_shape=self.own_shape, layout=self.layout
        )

    def target_scale(self, y: Any) -> tuple[float, float]:
        """Return the mean and the standard deviation by which to standardize these targets.

        Only a built-in network for regression standardizes them. Any other network gets (0, 1).
        """
        if self.classes is not None or not self.built_in:
            return 0.0, 1.0
        values = np.asarray(y, dtype=np.float64)
        return float(values.mean()), float(values.std()) or 1.0

    def examples(self, inputs: InputFormat, scale: tuple[float, float], X: Any, y: Any) -> Examples:
        """Return rows and their labels as tensors to train on, given the `target_scale`."""
        if self.classes is None:
            centre, spread = scale
            targets = torch.tensor((np.asarray(y, np.float64) - centre) / spread).to(inputs.dtype)
        else:
            targets = torch.tensor(pd.Index(self.classes).get_indexer(y), dtype=torch.int64)
        return Examples(inputs.rows(X).to(inputs.device), targets.to(inputs.device))

    def for_rows(self, X: Any, device: torch.device) -> Self:
        """Return this setup, with `own_shape` set if the network needs the rows in their own shape.

        An array of three or four axes may hold images or, say, sequences. The network is tried on
        zeros, both as images with the channels first and in the array's own shape. It gets images
        unless the own shape passes more of the checks in `_stages_passed`.
        """
        if as_images(X) is None or row_shape(X) == X.shape[1:]:
            return self
        # Zeros are used, since any real row may be held out.
        blank = np.zeros((2, *X.shape[1:]), X.dtype)
        as_given = replace(self, own_shape=X.shape[1:])
        return max(self, as_given, key=lambda setup: setup._stages_passed(blank, device))

    def _stages_passed(self, X: Any, device: torch.device) -> int:
        """Return 0 if the network fails on X, 1 if its outputs have the wrong shape, and else 2."""
        stages = 0
        with suppress(Exception), seeded(0):  # a training reports any fault that remains
            network = self.network(row_shape(X)).to(device)
            inputs = self.input_format(network, device)
            outputs = evaluate(network, inputs, inputs.rows(X))
            stages += 1
            self.require_outputs(outputs, len(X))
            stages += 1
        return stages

    def on_device(self, inputs: InputFormat) -> Self:
        """Return this setup with the tensors of its loss and augmentation moved to the network.

        Class weights, for example, must have the device and the type of the network's weights.
        """
        loss = _moved(self.recipe.loss, inputs)
        augment = _moved(self.recipe.augment, inputs)
        return replace(self, recipe=replace(self.recipe, loss=loss, augment=augment))

    def step_outputs(self, forward: Callable[[Tensor], Any], batch: Tensor) -> Tensor:
        """Return the outputs of a training step's forward pass, in the chosen precision."""
        with SafeConvolutions():
            if self.precision == "float32":
                return outputs_of(forward(batch))
            with torch.autocast(batch.device.type, torch.bfloat16):
                outputs = outputs_of(forward(batch))
        return outputs.float() if outputs.dtype == torch.bfloat16 else outputs

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return a batch's mean loss: the recipe's, or else cross-entropy or squared error."""
        if self.classes is None:
            outputs = outputs.reshape(targets.shape)
        default = functional.mse_loss if self.classes is None else functional.cross_entropy
        loss = (self.recipe.loss or default)(outputs, targets)
        return loss.mean() if loss.ndim else loss

    def require_outputs(self, outputs: Tensor, rows: int) -> None:
        """Raise an error unless each row has a logit for each class, or one regression output."""
        shape = tuple(outputs.shape)
        found = f"The network's outputs for {rows} rows have the shape {shape}"
        if self.classes is None:
            if shape not in ((rows,), (rows, 1)):
                raise GenboundError(
                    f"{found}, but the task is regression. End it with a layer of one unit, or "
                    "set task= / --task."
                )
        elif len(shape) != 2 or shape[0] != rows or shape[1] < len(self.classes):
            raise GenboundError(
                f"{found}, but the data have {len(self.classes)} classes. End it with a layer of "
                f"{len(self.classes)} units, one logit for each class."
            )


def _moved(value: Any, inputs: InputFormat) -> Any:
    """Return a tensor, a partial or a module, with tensors of the network's device and dtype.

    The original is not changed. Any other value, such as a plain function, is returned as it is.
    """
    if isinstance(value, Tensor):
        return value.to(inputs.device, inputs.dtype if value.is_floating_point() else None)
    if isinstance(value, partial):
        keywords = {name: _moved(each, inputs) for name, each in value.keywords.items()}
        return partial(value.func, *(_moved(each, inputs) for each in value.args), **keywords)
    if isinstance(value, nn.Module) and [*value.parameters(), *value.buffers()]:
        return copy_of(value).to(inputs.device, inputs.dtype)
    return value
