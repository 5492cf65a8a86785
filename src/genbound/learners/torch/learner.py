"""A network and its recipe: as a user gives them, and as the learner that genbound trains."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any, Self

from torch import Tensor, nn, optim

from genbound import extras
from genbound.cautions import Caution
from genbound.data.dataset import Dataset, Features, class_labels
from genbound.data.mnist import tuning_cautions
from genbound.errors import Correction, GenboundError
from genbound.learners.fingerprint import describe
from genbound.learners.inspection import held_cautions, is_users, reachable
from genbound.learners.protocol import Trainer, TrainingPath, TrainingSet
from genbound.learners.seeding import seeded
from genbound.learners.torch import devices, inspection, presets, resnet, training
from genbound.learners.torch.layers import storages
from genbound.learners.torch.optimizers import Blueprint
from genbound.learners.torch.recipe import PRECISIONS, Build, Recipe, Setup, as_precision
from genbound.learners.torch.recipe import as_epochs as as_epochs

# Raise this when a recipe's steps change, so that older runs are not resumed with it.
_RECIPE_VERSION = 1


class TorchLearner:
    """A PyTorch network and how to train it, to be given to `genbound.measure`.

    Args:
        build: a function without arguments that returns a new nn.Module; or an nn.Module, of
            which each training takes a copy. For classes, it gives one logit for each, in their
            sorted order. For regression it gives one number.
        epochs: passes over the training rows, each in a new order.
        batch_size: rows in a step.
        optimizer: a function from the parameters to an optimizer; or, if `build` is an nn.Module,
            an optimizer built on it, of which the settings are used. Adam at 0.001 by default.
        schedule: schedule(step, epoch), both counted from 0, is the factor on the learning rate.
        loss: loss(outputs, targets) is a batch's mean loss. Cross-entropy or squared error by
            default.
        augment: augment(batch) changes a batch of inputs before each step.
        target_loss: stop after the first epoch at which the training rows' error rate (for
            regression, their mean `loss`) is at most this.
        patience: set a part of the training rows aside, stop once its `loss` has not fallen for
            this many epochs, and keep the best weights.
        validation_share: the size of that part.
        checkpoints: epochs after which predictions are stored too.
        precision: "bfloat16" runs each step's forward pass under autocast, which is faster on a
            device that has it. The weights, the loss and all predictions keep their precision.

    Examples:
        >>> import genbound
        >>> from sklearn.datasets import load_iris
        >>> from torch import nn
        >>> def build():
        ...     return nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 3))
        >>> learner = TorchLearner(build, epochs=20, batch_size=8, checkpoints=[2])
        >>> X, y = load_iris(return_X_y=True)
        >>> run = genbound.measure(learner, X, y, supersamples=1, splits=2, jobs=1, progress=False)
        >>> [at["epoch"] for at in run.summary().to_dict()["by_epoch"]]
        [2, 20]
    """

    def __init__(
        self,
        build: Callable[[], nn.Module] | nn.Module,
        *,
        epochs: int = 100,
        batch_size: int = 128,
        optimizer: Callable[..., optim.Optimizer] | optim.Optimizer = optim.Adam,
        schedule: Callable[[int, int], float] | None = None,
        loss: Callable[[Tensor, Tensor], Tensor] | None = None,
        augment: Callable[[Tensor], Tensor] | None = None,
        target_loss: float | None = None,
        patience: int | None = None,
        validation_share: float = 0.1,
        checkpoints: Iterable[int] | None = None,
        precision: str = "float32",
    ) -> None:
        if not (callable(build) or isinstance(build, presets.Preset)):
            raise GenboundError(
                f"TorchLearner was given {build!r}. Give it a function that builds an nn.Module, "
                "or name a built-in network with TorchLearner.preset."
            )
        self._build: Build = build
        self._precision = as_precision(precision)
        self._recipe = Recipe(
            epochs=epochs,
            batch_size=batch_size,
            optimizer=_without_state(optimizer, build),
            schedule=schedule,
            loss=loss,
            augment=augment,
            target_loss=target_loss,
            patience=patience,
            validation_share=validation_share,
            checkpoints=as_epochs(checkpoints),
        )

    @classmethod
    def preset(cls, name: str, *, side: int | None = None, **overrides: Any) -> "TorchLearner":
        """A built-in network, with its own recipe.

        Args:
            name: one of the presets in docs/guide/networks.md.
            side: the size in pixels to which resnet50 scales its images, in place of 224.
            **overrides: any of TorchLearner's keywords, to replace the recipe's.

        Examples:
            >>> learner = TorchLearner.preset("tabular-net", epochs=50, patience=5)
        """
        preset: Any = presets.find(name, side=side, augments=bool(overrides.get("augment")))
        known = [*Recipe.__dataclass_fields__, "precision"]
        if unknown := sorted(overrides.keys() - known):
            raise GenboundError(f"A recipe has no {unknown[0]}. It has {', '.join(known)}.")
        return cls(preset, **{**preset.recipe, **overrides})


def _without_state(optimizer: object, build: object) -> Callable[..., optim.Optimizer] | Blueprint:
    if isinstance(optimizer, optim.Optimizer) and isinstance(build, nn.Module):
        return Blueprint.of(optimizer, build)
    if not callable(optimizer):
        raise GenboundError(
            f"optimizer= is of type {type(optimizer).__name__}, but each training has a network "
            "of its own. Give a function of the parameters, such as "
            "functools.partial(torch.optim.SGD, lr=0.01)."
        )
    return optimizer


@dataclass(frozen=True)
class NetworkLearner(Trainer):
    """A TorchLearner bound to a data set, a device and a path."""

    setup: Setup
    device: str = "auto"
    at_once: int = 1
    workers_have_gpu: bool | None = None  # on a cluster; None if this machine trains
    needed_corrections: tuple[Correction, ...] = ()

    @property
    def corrections(self) -> tuple[Correction, ...]:
        return self.needed_corrections

    @property
    def checkpoints(self) -> tuple[int, ...]:
        return self.setup.recipe.stored_epochs

    @property
    def trainings_at_once(self) -> int:
        return self.at_once

    @property
    def max_workers(self) -> int | None:
        return 1 if devices.present(self.device).type == "cuda" else None

    @property
    def has_own_code(self) -> bool:
        parts = (part for _, part in reachable(self.setup))
        return any(isinstance(part, type | FunctionType) and is_users(part) for part in parts)

    @property
    def developed_on_mnist(self) -> bool:
        return self.setup.preset in ("cnn", "cnn-wide", "fcnn", "lenet", "scattering")

    def describe(self) -> dict[str, Any]:
        preset = self.setup.built_in
        return {
            "network": preset.name if preset else describe(self.setup.build),
            "task": "regression" if self.setup.classes is None else "classification",
            "recipe": _RECIPE_VERSION,
            **describe(vars(self.setup.recipe)),
            **(preset.options if preset else {}),
            **describe(self.settings()),
        }

    def parameters(self, n: int) -> str:
        recipe, preset = self.setup.recipe, self.setup.built_in
        kind = getattr(
            recipe.optimizer, "func", getattr(recipe.optimizer, "kind", recipe.optimizer)
        )
        settings: dict[str, object] = {"epochs": recipe.epochs, "batch_size": recipe.batch_size}
        settings |= {"optimizer": getattr(kind, "__name__", "own")}
        settings |= getattr(recipe.optimizer, "keywords", {})
        if self.setup.precision != PRECISIONS[0]:
            settings["precision"] = self.setup.precision
        listed = (f"{name}={value}" for name, value in settings.items() if not callable(value))
        return f"{preset.name if preset else 'TorchLearner'}({', '.join(listed)})"

    def settings(self) -> dict[str, Any]:
        """What a run's options change beside the user's code. Defaults are left out."""
        precision = self.setup.precision
        lowered = {} if precision == PRECISIONS[0] else {"precision": precision}
        return {"checkpoints": list(self.checkpoints), **lowered}

    def fixed_features(self, X: Features) -> Features:
        preset = self.setup.built_in
        return preset.fixed_features(X, devices.present(self.device)) if preset else X

    def choose_path(self, X: Features, n: int) -> TrainingPath:
        """Of X, only the shape and the dtype are read."""
        device = "cpu"
        if self.device != "cpu":  # looking for a GPU starts it
            gpu = devices.has_gpu() if self.workers_have_gpu is None else self.workers_have_gpu
            device = "cuda" if gpu else "cpu"
        with seeded(0):
            at_once = training.stack_size(self.setup, X, n, device)
        return TrainingPath("vmap" if at_once > 1 else "loop", at_once, device)

    def on_path(self, path: TrainingPath) -> Self:
        """A device that the user named comes before the path's."""
        device = path.device if self.device == "auto" else self.device
        return replace(self, device=device, at_once=path.at_once)

    def fit_many(self, trainings: Sequence[TrainingSet]) -> Iterator[training.Checkpoint]:
        device = devices.present(self.device)
        return training.train(self.setup, trainings, device, at_once=self.at_once)


def bind(
    given: Any,
    dataset: Dataset,
    *,
    epochs: int | None,
    checkpoints: Sequence[int] | None,
    device: str,
    pretrained_elsewhere: bool,
    precision: str | None = None,
    already_fitted: bool = False,
) -> tuple[NetworkLearner, tuple[Caution, ...]]:
    """Return the learner that trains `given` on this data set, and the cautions about it.

    `given` is a preset's name, a TorchLearner, an nn.Module, or what builds one. A network that is
    `already_fitted` will only predict.
    """
    devices.require_device(device)
    if not isinstance(given, TorchLearner):
        given = TorchLearner.preset(given) if isinstance(given, str) else TorchLearner(given)
    build, recipe = given._build, given._recipe
    recipe = replace(
        recipe,
        epochs=recipe.epochs if epochs is None else epochs,
        checkpoints=recipe.checkpoints if checkpoints is None else as_epochs(checkpoints),
    )
    classes = None if dataset.classes is None else class_labels(dataset)
    setup = Setup(build, recipe, classes, precision=as_precision(precision or given._precision))
    cautions = held_cautions(given, pretrained_elsewhere=pretrained_elsewhere)
    if isinstance(build, presets.Preset):
        build.require_images(dataset.X)
        if build.name == "scattering":
            cautions += tuple(tuning_cautions(dataset))
        if build.pretrained:
            extras.require("transformers", "resnet", build.name)
            cautions = (*cautions, resnet.CAUTION)
        if build.pretrained and not build.fixed_layers:
            resnet.pretrained()  # one download, before the workers start
        setup, corrections = inspection.inspected(setup, None)
        return NetworkLearner(setup, device, needed_corrections=corrections), cautions
    if isinstance(build, nn.Module):
        network, shared = build, True
    else:
        network, second = _built(build), _built(build)
        # If two calls share a tensor, one training's weights would be the next one's.
        shared = not set(storages(network)).isdisjoint(storages(second))
    if shared and not cautions:  # hidden from inspection, as in a cache
        cautions = held_cautions(network, pretrained_elsewhere=pretrained_elsewhere)
    setup, corrections = replace(setup, shares_weights=shared), ()
    if not already_fitted:
        inspection.refuse_own_training(network)
        setup, corrections = inspection.inspected(setup, network)
    setup = setup.for_rows(dataset.X, devices.present(device))
    return NetworkLearner(setup, device, needed_corrections=corrections), cautions


def _built(build: Callable[[], nn.Module]) -> nn.Module:
    try:
        with seeded(0):
            network: object = build()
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
