"""Find what is unusual in a user's network or loss, before any training starts."""

from contextlib import suppress
from dataclasses import replace

import torch
from torch import nn

from genbound.errors import Correction, GenboundError
from genbound.learners.fingerprint import describe
from genbound.learners.loading import copier
from genbound.learners.seeding import seeded
from genbound.learners.torch.layers import copy_of, dtype_of, has_shared_memory
from genbound.learners.torch.optimizers import can_fuse, fusable_groups, make_optimizer
from genbound.learners.torch.recipe import Setup

_FUSED_OPTIMIZER = Correction(
    "fused_optimizer",
    "An earlier version used PyTorch's fused optimizer, which takes wrong steps for weights of 16 "
    "bits and for a parameter that is a slice.",
)
_SHARED_MEMORY = Correction(
    "shared_memory",
    "An earlier version could separate a network's parameters that share their memory.",
)
_STATEFUL_LOSS = Correction(
    "stateful_loss",
    "An earlier version could share the state of a loss between trainings.",
)
_LIGHTNING_PACKAGES = ("lightning", "pytorch_lightning")
_TRAINING_METHODS = ("training_step", "configure_optimizers")


def refuse_own_training(network: nn.Module) -> None:
    """Refuse a network that says itself how it trains, since a recipe would ignore that.

    Either method is enough for a LightningModule, whose base class has a stub of each. Any other
    network needs both, since a lone `training_step` is a common helper of a hand-written loop.
    """
    for module in network.modules():  # a wrapper, as from torch.compile, has it inside
        bases = type(module).__mro__
        own = [base for base in bases if not _is_lightnings(base)]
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


def _is_lightnings(cls: type) -> bool:
    return cls.__module__.partition(".")[0] in _LIGHTNING_PACKAGES


def inspected(setup: Setup, network: nn.Module | None) -> tuple[Setup, tuple[Correction, ...]]:
    """Return the setup with what is found of its loss, and the fixes that bear on its trainings.

    `network` is what the user's function builds, or None for a preset.
    """
    corrections = [] if network is None else _corrections_for_weights(setup, network)
    if _loss_keeps_state(setup, torch.float32 if network is None else dtype_of(network)):
        setup = replace(setup, stateful_loss=True)
        corrections.append(_STATEFUL_LOSS)
    return setup, tuple(corrections)


def _corrections_for_weights(setup: Setup, network: nn.Module) -> list[Correction]:
    if all(map(can_fuse, network.parameters())) and not has_shared_memory(network):
        return []
    corrections = []
    with suppress(Exception), seeded(0):  # a training reports what cannot be copied or made
        if setup.shares_weights:
            network = copy_of(network)  # as each training does, which closes a slice's gaps
        groups = fusable_groups(make_optimizer(setup.recipe.optimizer, network))
        if not all(can_fuse(weight) for group in groups for weight in group["params"]):
            corrections.append(_FUSED_OPTIMIZER)
        if has_shared_memory(network):
            corrections.append(_SHARED_MEMORY)
    return corrections


def _loss_keeps_state(setup: Setup, dtype: torch.dtype) -> bool:
    """Return whether a copy of the recipe's loss is seen to change when it is called."""
    if setup.recipe.loss is None:
        return False
    if setup.classes is None:
        outputs, targets = torch.zeros(2, dtype=dtype), torch.ones(2, dtype=dtype)
    else:
        outputs, targets = torch.zeros(2, len(setup.classes), dtype=dtype), torch.arange(2)
    copy = copier(setup.recipe.loss)
    if copy is None:
        return False
    with suppress(Exception), seeded(0):  # a loss need not take a made-up batch
        loss = copy()
        if isinstance(loss, nn.Module):
            loss.to("cpu", dtype)
        before = describe(loss)
        loss(outputs, targets)
        return bool(describe(loss) != before)
    return False
