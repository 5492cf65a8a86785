"""Turn a network and its recipe, as a user gives them, into the learner that genbound trains.

Users write a `TorchLearner`. `bind` checks it against a data set, and returns a `NetworkLearner`.
Saved models name `NetworkLearner` by this module's path.

A recipe says how a network is trained: its epochs, optimizer, loss and so on. A preset is a
built-in network with its recipe.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any, Self

import torch
from torch import Tensor, nn, optim

from genbound import extras
from genbound.cautions import Caution
from genbound.data.dataset import Dataset, Features, class_labels
from genbound.data.dictionaries import Layout
from genbound.data.mnist import tuning_cautions
from genbound.errors import Correction, GenboundError
from genbound.learners.fingerprint import describe
from genbound.learners.inspection import held_cautions, is_user_code, reachable
from genbound.learners.loading import copier
from genbound.learners.protocol import Trainer, TrainingPath, TrainingSet
from genbound.learners.seeding import seeded
from genbound.learners.torch import devices, resnet, stacks
from genbound.learners.torch.layers import dtype_of, has_shared_memory, storages
from genbound.learners.torch.optimizers import Blueprint
from genbound.learners.torch.presets import PRESETS, NetworkPreset
from genbound.learners.torch.recipe import Build, Recipe, Setup, as_epochs, as_precision

# Increase this when the training loop takes different steps, so that a run that began with the old
# steps cannot resume.
_RECIPE_VERSION = 1
_FUSED_OPTIMIZER = Correction(
    "fused_optimizer",
    "An earlier version used PyTorch's fused optimizer, which takes wrong steps for weights of 16 "
    "bits and for a parameter that is a slice.",
)
_SHARED_MEMORY = Correction(
    "shared_memory", "An earlier version could separate parameters that share their memory."
)
_STATEFUL_LOSS = Correction(
    "stateful_loss", "An earlier version could share the state of a loss between trainings."
)
_LIGHTNING_PACKAGES = ("lightning.", "pytorch_lightning.")
_TRAINING_METHODS = ("training_step", "configure_optimizers")


class TorchLearner:
    """Describes a PyTorch network and how to train it, for `genbound.measure` or `certify`.

    Args:
        build: a function without arguments that returns a new nn.Module, or an nn.Module of which
            each training takes a copy. For classes, the network gives one logit for each class, in
            their sorted order. For regression it gives one number. If X is a dictionary of tensors,
            `forward` takes each tensor under its name, or all of them as one dictionary.
        epochs: the number of passes over the training rows, each in a new order.
        batch_size: the number of rows in a step.
        optimizer: a function from the parameters to an optimizer. If `build` is an nn.Module, this
            may be an optimizer built on that module, whose settings are then used. The default is
            Adam with a learning rate of 0.001.
        schedule: schedule(step, epoch) is the factor on the learning rate. Both count from 0.
        loss: loss(outputs, targets) is a batch's mean loss. The default is cross-entropy, or the
            squared error for regression.
        augment: augment(batch) returns the inputs to train on, before each step.
        target_loss: stop after the first epoch at which the training rows' error rate (for
            regression, their mean `loss`) is at most this.
        patience: set a part of the training rows aside, stop once the `loss` on that part has not
            fallen for this many epochs, and keep the best weights.
        validation_share: the share of the training rows that `patience` sets aside.
        checkpoints: epochs before the last, after which predictions are stored too.
        precision: "bfloat16" runs each step's forward pass under autocast, which is faster on a
            device that supports it. The weights, the loss and all predictions keep their precision.

    Attributes:
        build: what builds the network: the argument, or a preset.
        recipe: the arguments from `epochs` to `checkpoints`, checked, as one record.
        precision: the argument.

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
        if not (callable(build) or isinstance(build, NetworkPreset)):
            raise GenboundError(
                f"TorchLearner was given {build!r}. Give it a function that builds an nn.Module, "
                "or name a built-in network with TorchLearner.preset."
            )
        self.build: Build = build
        self.precision = as_precision(precision)
        self.recipe = Recipe(
            epochs=epochs,
            batch_size=batch_size,
            optimizer=optimizer if callable(optimizer) else Blueprint.of(optimizer, build),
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
        """Return a built-in network with its own recipe, of which any part can be replaced.

        Args:
            name: one of the presets in docs/guide/networks.md.
            side: the size in pixels to which resnet50 scales its images, in place of 224.
            **overrides: any of TorchLearner's keywords, to replace the recipe's.

        Examples:
            >>> learner = TorchLearner.preset("tabular-net", epochs=50, patience=5)
        """
        if name not in PRESETS:
            raise GenboundError(f"There is no network named {name!r}. Choose {', '.join(PRESETS)}.")
        preset: Any = PRESETS[name]
        # Fixed layers never train, so their features are computed once, before any augmenting.
        if overrides.get("augment") and preset.fixed_layers:
            raise GenboundError(f"{name} encodes each image only once. Leave out augment=.")
        if side is not None:
            if "side" not in preset.options or not isinstance(side, int) or side < 1:
                raise GenboundError(f"side= is {side!r}. Give whole pixels, and only to resnet50.")
            preset = replace(preset, options={"side": side})
        return cls(preset, **{**preset.recipe, **overrides})


@dataclass(frozen=True)
class NetworkLearner(Trainer):
    """Trains a TorchLearner's network on one data set and device. `Trainer` explains the methods.

    Attributes:
        setup: the network, its recipe, and the data's classes.
        device: "auto", "cpu" or "cuda".
        corrections: the bugs, since fixed, that made an earlier genbound train this network
            differently. A folder that was begun before such a fix cannot resume.
        trainings_at_once: how many networks train together, in one stack.
        workers_have_gpu: whether a cluster's workers have a GPU, or None if this machine trains.
    """

    setup: Setup
    device: str = "auto"
    corrections: tuple[Correction, ...] = ()
    trainings_at_once: int = 1
    workers_have_gpu: bool | None = None

    @property
    def checkpoints(self) -> tuple[int, ...]:
        return self.setup.recipe.stored_epochs

    @property
    def max_workers(self) -> int | None:
        """Return 1 on a GPU, which several workers would only compete for, and otherwise None."""
        return 1 if devices.present(self.device).type == "cuda" else None

    @property
    def has_own_code(self) -> bool:
        parts = (part for _, part in reachable(self.setup))
        return any(isinstance(part, type | FunctionType) and is_user_code(part) for part in parts)

    @property
    def developed_on_mnist(self) -> bool:
        return self.setup.preset in ("cnn", "cnn-wide", "fcnn", "lenet", "scattering")

    def describe(self) -> dict[str, Any]:
        """Return the fingerprint: JSON values for all that affects a training, but the device."""
        preset = self.setup.built_in
        return {
            "network": preset.name if preset else describe(self.setup.build),
            "task": "regression" if self.setup.classes is None else "classification",
            "recipe": _RECIPE_VERSION,
            **describe(vars(self.setup.recipe)),
            **(preset.options if preset else {}),
            **describe(self.settings()),
        }

    def settings(self) -> dict[str, Any]:
        """Return what a run can change: the stored epochs, the precision and the inputs' names.

        They stay in the fingerprint even if the user replaces the rest of it by a `learner_id`.
        """
        settings: dict[str, Any] = {"checkpoints": list(self.checkpoints)}
        if self.setup.precision != "float32":
            settings["precision"] = self.setup.precision
        if self.setup.layout:  # The data's fingerprint has only the numbers of a dictionary.
            settings["inputs"] = list(map(str, self.setup.layout))
        return settings

    def parameters(self, n: int) -> str:
        """Return the recipe for people to read, such as "cnn(epochs=200, batch_size=128, …)"."""
        recipe = self.setup.recipe
        # The optimizer is a partial, a Blueprint, a class or a function.
        maker = recipe.optimizer
        maker = maker.kind if isinstance(maker, Blueprint) else getattr(maker, "func", maker)
        settings: dict[str, object] = {"epochs": recipe.epochs, "batch_size": recipe.batch_size}
        settings["optimizer"] = getattr(maker, "__name__", "own")
        settings |= getattr(recipe.optimizer, "keywords", {})
        if self.setup.precision != "float32":
            settings["precision"] = self.setup.precision
        listed = (f"{name}={value}" for name, value in settings.items() if not callable(value))
        return f"{self.setup.preset or 'TorchLearner'}({', '.join(listed)})"

    def fixed_features(self, X: Features) -> Features:
        preset = self.setup.built_in
        return preset.fixed_features(X, devices.present(self.device)) if preset else X

    def choose_path(self, X: Features, n: int) -> TrainingPath:
        """Return the device and the size of stack for a new run, from the shape and type of X."""
        device = "cpu"
        if self.device != "cpu":  # Look for a GPU only if one may be used, since looking starts it.
            gpu = devices.has_gpu() if self.workers_have_gpu is None else self.workers_have_gpu
            device = "cuda" if gpu else "cpu"
        # Small networks train faster several at once, in a stack under `vmap`.
        with seeded(0):
            at_once = stacks.stack_size(self.setup, X, n, device)
        return TrainingPath("vmap" if at_once > 1 else "loop", at_once, device)

    def on_path(self, path: TrainingPath) -> Self:
        """Return a copy that trains as `path` says. A device that the user named is kept."""
        device = path.device if self.device == "auto" else self.device
        return replace(self, device=device, trainings_at_once=path.at_once)

    def fit_many(self, trainings: Sequence[TrainingSet]) -> Iterator[stacks.Checkpoint]:
        device = devices.present(self.device)
        return stacks.train(self.setup, trainings, device, at_once=self.trainings_at_once)


def bind(
    given: Any,
    dataset: Dataset,
    *,
    epochs: int | None,
    checkpoints: Sequence[int] | None,
    device: str,
    pretrained_elsewhere: bool,
    precision: str | None = None,
) -> tuple[NetworkLearner, tuple[Caution, ...]]:
    """Return the learner that trains a network on this data set, and the cautions about it.

    The cautions warn of fitted models inside the user's code, and of pretrained or tuned presets.
    The corrections are the bug fixes that changed how this network trains, so that a folder which
    was begun before them cannot resume.

    Args:
        given: a preset's name, a TorchLearner, an nn.Module, or a function that builds one.
        dataset: the data, from which the classes and the shape of a row are read.
        epochs: replaces the recipe's epochs, unless it is None.
        checkpoints: replaces the recipe's checkpoints, unless it is None.
        device: "auto", "cpu" or "cuda".
        pretrained_elsewhere: whether the user states that any given weights never saw these rows.
        precision: replaces the TorchLearner's precision, unless it is None.
    """
    devices.require_device(device)
    if not isinstance(given, TorchLearner):
        given = TorchLearner.preset(given) if isinstance(given, str) else TorchLearner(given)
    build = given.build
    recipe = replace(
        given.recipe,
        epochs=given.recipe.epochs if epochs is None else epochs,
        checkpoints=given.recipe.checkpoints if checkpoints is None else as_epochs(checkpoints),
    )
    classes = None if dataset.classes is None else class_labels(dataset)
    setup = Setup(build, recipe, classes, precision=as_precision(precision or given.precision))
    if dataset.layout:
        setup = _for_dictionaries(setup, dataset.layout)
    cautions = held_cautions(given, pretrained_elsewhere=pretrained_elsewhere)
    corrections = []
    dtype = torch.float32
    if isinstance(build, NetworkPreset):
        build.require_images(dataset.X)
        # This preset was tuned on MNIST's test images, so warn if these rows are those images.
        if build.name == "scattering":
            cautions += tuple(tuning_cautions(dataset))
        if build.pretrained:
            extras.require("transformers", "resnet", build.name)
            cautions = (*cautions, resnet.CAUTION)
        if build.pretrained and not build.fixed_layers:
            resnet.pretrained()  # one download, before the workers start
    else:
        network = _build_once(build)
        # If two calls share a tensor, one training's weights would be the next one's.
        shared = not set(storages(network)).isdisjoint(storages(_build_once(build)))
        # The function hides the shared weights, for example in a cache, so inspect the network
        # itself.
        if shared and not cautions:
            cautions = held_cautions(network, pretrained_elsewhere=pretrained_elsewhere)
        _require_no_own_training(network)
        if not any(weight.requires_grad for weight in network.parameters()):
            raise GenboundError("The network has no parameter to train. Unfreeze a layer.")
        corrections = _weight_corrections(network)
        setup = replace(setup, shares_weights=shared or isinstance(build, nn.Module))
        # Find out whether the network takes rows of several axes as images, or in their own shape.
        setup = setup.for_rows(dataset.X, devices.present(device))
        dtype = dtype_of(network)
    # Networks that train together would share such a loss, so they must train one by one.
    if _loss_keeps_state(setup, dtype):
        setup = replace(setup, stateful_loss=True)
        corrections.append(_STATEFUL_LOSS)
    return NetworkLearner(setup, device, tuple(corrections)), cautions


def _for_dictionaries(setup: Setup, layout: Layout) -> Setup:
    """Return the setup for inputs that are a dictionary of tensors, if it can take those."""
    if setup.built_in:
        raise GenboundError(
            f"X is a dictionary, which {setup.preset} cannot take. Give your own network, or pass "
            "one of the tensors as X."
        )
    if setup.recipe.augment:
        raise GenboundError(
            "X is a dictionary, and augment= takes one tensor. Augment in the network's forward "
            "instead, where self.training is true."
        )
    return replace(setup, layout=layout)


def _build_once(build: nn.Module | Callable[[], nn.Module]) -> nn.Module:
    """Return the user's module, or the one that the user's function builds from the seed 0."""
    try:
        with seeded(0):
            network: object = build if isinstance(build, nn.Module) else build()
        if not isinstance(network, nn.Module):
            raise TypeError(f"its function returned {type(network).__name__}")
    except Exception as error:
        raise GenboundError(
            f"Building the network raised {type(error).__name__}: {str(error).rstrip('.')}. Give "
            "a function that takes no arguments and returns an nn.Module."
        ) from error
    return network


def _require_no_own_training(network: nn.Module) -> None:
    """Raise an error if a network defines its own training, which genbound would ignore.

    For a LightningModule, either `training_step` or `configure_optimizers` is enough. Any other
    network needs both, since a lone `training_step` is a common helper of a hand-written loop.
    """
    for module in network.modules():  # a wrapper, as from torch.compile, has the module inside
        bases = type(module).__mro__
        # Lightning's own base class has a stub of each method.
        own = [base for base in bases if not base.__module__.startswith(_LIGHTNING_PACKAGES)]
        methods = [name for name in _TRAINING_METHODS if any(name in vars(base) for base in own)]
        is_lightning = len(own) < len(bases)
        if len(methods) == len(_TRAINING_METHODS) or (methods and is_lightning):
            raise GenboundError(
                f"{type(module).__name__} has its own {' and '.join(methods)}, which genbound's "
                "training loop would ignore. Write a function fit(X, y, seed) that builds the "
                "network, trains it with Lightning's Trainer, and returns a function predict(X). "
                "The holdout method certifies such a function. To use genbound's loop instead, "
                "give the layers as a plain nn.Module."
            )


def _weight_corrections(network: nn.Module) -> list[Correction]:
    """Return the bug fixes that may make this network train differently than in earlier versions.

    The rule is broad: it looks only at the weights, whichever optimizer trains them.
    """
    corrections = []
    if not all(map(_is_safe_to_fuse, network.parameters())):
        corrections.append(_FUSED_OPTIMIZER)
    if has_shared_memory(network):
        corrections.append(_SHARED_MEMORY)
    return corrections


def _is_safe_to_fuse(weight: Tensor) -> bool:
    """Return whether PyTorch's fused optimizers take the right steps for this weight.

    They do if the weight has at least 32 bits and fills one block of memory, as a slice may not.
    """
    if weight.dtype in (torch.float16, torch.bfloat16):
        return False
    if nn.parameter.is_lazy(weight) or weight.layout != torch.strided:
        return True
    # A new tensor fills one block of memory, so compare the weight's strides with a new tensor's.
    return weight.stride() == torch.empty_like(weight, device="meta").stride()


def _loss_keeps_state(setup: Setup, dtype: torch.dtype) -> bool:
    """Return whether a copy of the recipe's loss changes when it is called on a made-up batch.

    `dtype` is the type of the network's outputs.
    """
    copy_loss = copier(setup.recipe.loss)
    if setup.recipe.loss is None or copy_loss is None:
        return False
    if setup.classes is None:
        batch = torch.zeros(2, dtype=dtype), torch.ones(2, dtype=dtype)
    else:
        batch = torch.zeros(2, len(setup.classes), dtype=dtype), torch.arange(2)
    # A loss may raise an error on the made-up batch, and then counts as keeping no state.
    with suppress(Exception), seeded(0):
        loss: Any = copy_loss()
        if isinstance(loss, nn.Module):
            loss.to("cpu", dtype)
        before = describe(loss)
        loss(*batch)
        return bool(describe(loss) != before)
    return False
