"""Find what is unusual in a user's network or loss, before any training starts."""

from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from genbound.errors import Correction, GenboundError
from genbound.learners.fingerprint import describe
from genbound.learners.loading import copier
from genbound.learners.seeding import seeded
from genbound.learners.torch.layers import has_shared_memory
from genbound.learners.torch.recipe import Setup

_FUSED_OPTIMIZER = Correction(
    "fused_optimizer",
    "An earlier version used PyTorch's fused optimizer, which takes wrong steps for weights of 16 "
    "bits and for a parameter that is a slice.",
)
_SHARED_MEMORY = Correction(
    "shared_memory", "An earlier version could separate parameters that share their memory."
)
STATEFUL_LOSS = Correction(
    "stateful_loss", "An earlier version could share the state of a loss between trainings."
)
_LIGHTNING_PACKAGES = ("lightning.", "pytorch_lightning.")
_TRAINING_METHODS = ("training_step", "configure_optimizers")


def refuse_own_training(network: nn.Module) -> None:
    """Refuse a network that defines its own training, since a recipe would ignore that definition.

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


def weight_corrections(network: nn.Module) -> list[Correction]:
    """Return the fixes by which this network's weights may train otherwise than they once did.

    The rule is broad: it looks only at the weights, whichever optimizer trains them.
    """
    corrections = []
    if not all(map(_is_ordinary, network.parameters())):
        corrections.append(_FUSED_OPTIMIZER)
    if has_shared_memory(network):
        corrections.append(_SHARED_MEMORY)
    return corrections


def _is_ordinary(weight: Tensor) -> bool:
    """Return whether a weight has at least 32 bits, and no gaps in memory such as a slice has."""
    if weight.dtype in (torch.float16, torch.bfloat16):
        return False
    if nn.parameter.is_lazy(weight) or weight.layout != torch.strided:
        return True
    return weight.stride() == torch.empty_like(weight, device="meta").stride()  # which has no gaps


def loss_keeps_state(setup: Setup, dtype: torch.dtype) -> bool:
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
    with suppress(Exception), seeded(0):  # a loss need not take a made-up batch
        loss: Any = copy_loss()
        if isinstance(loss, nn.Module):
            loss.to("cpu", dtype)
        before = describe(loss)
        loss(*batch)
        return bool(describe(loss) != before)
    return False
