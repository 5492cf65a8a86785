"""A network and its recipe, as a user gives them."""

from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor, nn, optim

from genbound.errors import GenboundError
from genbound.learners.torch.optimizers import Blueprint
from genbound.learners.torch.presets import RECIPES, Architecture
from genbound.learners.torch.recipe import Recipe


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
    ) -> None:
        if not (callable(build) or isinstance(build, Architecture)):
            raise GenboundError(
                f"TorchLearner was given {build!r}. Give it a function that builds an nn.Module, "
                "or name a built-in network with TorchLearner.preset."
            )
        self._build: Any = build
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
        """A built-in network, with any of TorchLearner's keywords replacing its recipe's.

        `side` is the size in pixels to which resnet50 scales its images, in place of 224.
        """
        if name not in RECIPES:
            raise GenboundError(f"There is no network named {name!r}. Choose {', '.join(RECIPES)}.")
        if unknown := sorted(overrides.keys() - Recipe.__dataclass_fields__.keys()):
            known = ", ".join(Recipe.__dataclass_fields__)
            raise GenboundError(f"A recipe has no {unknown[0]}. It has {known}.")
        if name == "resnet50-frozen" and overrides.get("augment"):
            raise GenboundError(
                "resnet50-frozen sees each image once, so it cannot augment. Use resnet50."
            )
        if side is not None and (name != "resnet50" or not isinstance(side, int) or side < 1):
            raise GenboundError(f"side= is {side!r}. Give it only to resnet50, in whole pixels.")
        architecture: Any = Architecture(name) if side is None else Architecture(name, side)
        return cls(architecture, **RECIPES[name] | overrides)


def as_epochs(checkpoints: Iterable[int] | None) -> tuple[int, ...]:
    if checkpoints is not None and not isinstance(checkpoints, Iterable):
        raise GenboundError(f"checkpoints= is {checkpoints!r}. Give a list of epochs.")
    return () if checkpoints is None else tuple(checkpoints)


def _without_state(optimizer: object, build: object) -> object:
    if isinstance(optimizer, optim.Optimizer) and isinstance(build, nn.Module):
        return Blueprint.of(optimizer, build)
    if not callable(optimizer):
        raise GenboundError(
            f"optimizer= is of type {type(optimizer).__name__}, but each training has a network "
            "of its own. Give a function of the parameters, such as "
            "functools.partial(torch.optim.SGD, lr=0.01)."
        )
    return optimizer
