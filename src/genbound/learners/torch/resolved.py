"""A TorchLearner bound to a data set's classes, a device and a path."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from torch import nn

from genbound.data.dataset import Dataset, class_labels
from genbound.errors import Caution, GenboundError
from genbound.learners.fingerprint import describe
from genbound.learners.pretrained import held_cautions
from genbound.learners.protocol import Model, TrainingSet
from genbound.learners.seeding import seeded
from genbound.learners.torch import paths, resnet
from genbound.learners.torch.learner import TorchLearner, as_epochs
from genbound.learners.torch.presets import Architecture
from genbound.learners.torch.problem import Problem
from genbound.learners.torch.training import train

# Raise this when a recipe's steps change, so that older runs are not resumed with it.
_RECIPE_VERSION = 1


@dataclass(frozen=True)
class NetworkLearner:
    problem: Problem
    device: str = "auto"
    at_once: int = 1
    workers_have_gpu: bool | None = None  # on a cluster; None if this machine trains

    @property
    def checkpoints(self) -> tuple[int, ...]:
        return self.problem.recipe.stored_epochs

    @property
    def max_workers(self) -> int | None:
        return 1 if paths.present(self.device).type == "cuda" else None

    def describe(self) -> dict[str, Any]:
        problem = self.problem
        recipe = vars(problem.recipe) | {"checkpoints": self.checkpoints}
        return {
            "network": problem.preset or describe(problem.build),
            "task": "regression" if problem.classes is None else "classification",
            "recipe": _RECIPE_VERSION,
            **describe(recipe),
            **({"side": problem.build.side} if problem.preset == "resnet50" else {}),
        }

    def choose_path(self, X: Any, n: int) -> dict[str, Any]:
        """How to train, as JSON. Of X, only the shape and the dtype are read."""
        gpu = paths.has_gpu() if self.workers_have_gpu is None else self.workers_have_gpu
        kind = "cuda" if gpu and self.device != "cpu" else "cpu"
        with seeded(0):
            return paths.choose(self.problem, X, n, kind)

    def on_path(self, path: dict[str, Any]) -> Self:
        """This learner on a stored path. A device that the user named comes before the path's."""
        device = path["device"] if self.device == "auto" else self.device
        return replace(self, device=device, at_once=int(path["at_once"]))

    def fit(self, X: Any, y: NDArray[Any], *, seed: int) -> Model:
        return list(self.fit_many([TrainingSet(X, y, seed)]))[-1][2]

    def fit_many(self, trainings: Sequence[TrainingSet]) -> Iterator[tuple[int, int, Model]]:
        return train(self.problem, trainings, paths.present(self.device), at_once=self.at_once)


class FrozenResNetLearner(NetworkLearner):
    """Its other methods take the rows that `fixed_features` returns."""

    def fixed_features(self, X: Any) -> NDArray[np.float32]:
        return resnet.features(X, paths.present(self.device))


def bind(
    given: Any,
    dataset: Dataset,
    *,
    epochs: int | None,
    checkpoints: Sequence[int] | None,
    device: str,
    pretrained_elsewhere: bool,
) -> tuple[NetworkLearner, tuple[Caution, ...]]:
    """`given` is a preset's name, a TorchLearner, an nn.Module, or what builds one."""
    paths.require_device(device)
    if not isinstance(given, TorchLearner):
        given = TorchLearner.preset(given) if isinstance(given, str) else TorchLearner(given)
    build, recipe = given._build, given._recipe
    recipe = replace(
        recipe,
        epochs=recipe.epochs if epochs is None else epochs,
        checkpoints=recipe.checkpoints if checkpoints is None else as_epochs(checkpoints),
    )
    classes = None if dataset.classes is None else class_labels(dataset)
    shared = None if isinstance(build, Architecture) else _shared_network(build)
    problem = Problem(build, recipe, classes, shares_weights=shared is not None)
    cautions = held_cautions(given, pretrained_elsewhere=pretrained_elsewhere)
    if shared is not None and not cautions:  # hidden from inspection, as in a cache
        cautions = held_cautions(shared, pretrained_elsewhere=pretrained_elsewhere)
    if problem.preset in ("resnet50", "resnet50-frozen"):
        resnet.require(problem.preset, dataset.X)
        message = (
            f"{resnet.MODEL} was pretrained on ImageNet. The guarantees rest on none of these "
            "rows being among its images."
        )
        cautions = (*cautions, Caution("pretrained", message))
    if problem.preset == "resnet50":
        resnet.pretrained()  # one download, before the workers start
    kind = FrozenResNetLearner if problem.preset == "resnet50-frozen" else NetworkLearner
    return kind(problem, device), cautions


def _shared_network(build: Any) -> nn.Module | None:
    """The network, if one training's weights would be the next one's."""
    if isinstance(build, nn.Module):
        return build
    first, second = _built(build), _built(build)
    return first if _storages(first) & _storages(second) else None


def _built(build: Any) -> nn.Module:
    try:
        with seeded(0):
            network = build()
    except Exception as error:
        raise GenboundError(
            f"Building the network raised {type(error).__name__}: {str(error).rstrip('.')}. Give "
            "a function that takes no arguments and returns an nn.Module."
        ) from error
    if not isinstance(network, nn.Module):
        raise GenboundError(
            f"The network's function returned {type(network).__name__}. Have it return an "
            "nn.Module."
        )
    return network


def _storages(network: nn.Module) -> set[int]:
    return {
        id(tensor)
        if nn.parameter.is_lazy(tensor) or tensor.is_sparse or not tensor.numel()
        else tensor.untyped_storage().data_ptr()
        for tensor in (*network.parameters(), *network.buffers())
    }
