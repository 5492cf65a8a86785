"""What all the trainings of one learner have in common."""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from genbound.data.layout import as_images
from genbound.errors import GenboundError
from genbound.learners.torch.model import outputs_of
from genbound.learners.torch.presets import Architecture
from genbound.learners.torch.recipe import Recipe


@dataclass(frozen=True)
class Problem:
    build: Any  # an Architecture, an nn.Module, or a function that returns one
    recipe: Recipe
    classes: NDArray[Any] | None  # all the data's, sorted; None for regression
    shares_weights: bool = False  # whether two calls of `build` return any of the same tensors

    @property
    def preset(self) -> str | None:
        return self.build.name if isinstance(self.build, Architecture) else None

    def encodes(self, X: Any) -> bool:
        return self.preset == "tabular-net" or (self.preset == "fcnn" and as_images(X) is None)

    def network(self, input_shape: tuple[int, ...]) -> nn.Module:
        if isinstance(self.build, Architecture):
            return self.build.build(input_shape, 1 if self.classes is None else len(self.classes))
        network = self.build if isinstance(self.build, nn.Module) else self.build()
        return copy_of(network) if self.shares_weights else network

    def positions(self, y: NDArray[Any]) -> NDArray[np.int64]:
        return np.asarray(pd.Index(self.classes).get_indexer(y), dtype=np.int64)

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


def copy_of(network: nn.Module) -> nn.Module:
    # deepcopy refuses computed tensors, such as weight normalization leaves on a layer.
    computed = {
        id(value): value.detach().clone()
        for module in network.modules()
        for value in vars(module).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    return copy.deepcopy(network, computed)


def starts_with_embedding(network: nn.Module) -> bool:
    learned = (module for module in network.modules() if list(module.parameters(recurse=False)))
    return isinstance(next(learned, None), nn.Embedding | nn.EmbeddingBag)


def has_convolution(network: nn.Module) -> bool:
    return any(isinstance(module, nn.modules.conv._ConvNd) for module in network.modules())


def dtype_of(network: nn.Module) -> torch.dtype:
    real = (weight.dtype for weight in network.parameters() if weight.is_floating_point())
    return next(real, torch.float32)
