"""Make a recipe's optimizer for a network, or for a stack of networks."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn, optim

from genbound.errors import GenboundError
from genbound.learners.torch.sgld import SGLD

_FUSED = (optim.SGD, optim.Adam, optim.AdamW)
# Any other optimizer may couple stacked models, and so carry held-out rows into a training.
_ELEMENTWISE = (
    *_FUSED,
    SGLD,
    optim.RMSprop,
    optim.Adagrad,
    optim.Adadelta,
    optim.Adamax,
    optim.NAdam,
    optim.RAdam,
)


@dataclass(frozen=True)
class Blueprint:
    """An optimizer's class and settings, with its parameters by name and without its state.

    Stored runs name this class by its path, and hold its fields.
    """

    kind: type[optim.Optimizer]
    defaults: dict[str, Any]
    groups: list[dict[str, Any]]

    @classmethod
    def of(cls, optimizer: optim.Optimizer, network: nn.Module) -> "Blueprint":
        names = {id(weight): name for name, weight in network.named_parameters()}
        if any(id(w) not in names for group in optimizer.param_groups for w in group["params"]):
            raise GenboundError(
                "The optimizer was built on another network. Give optimizer= a function of the "
                "parameters, such as functools.partial(torch.optim.SGD, lr=0.01)."
            )
        groups = [
            {key: value for key, value in group.items() if key not in ("step", "param_names")}
            | {"params": [names[id(weight)] for weight in group["params"]]}
            for group in optimizer.param_groups
        ]
        taken = inspect.signature(type(optimizer)).parameters
        defaults = {key: value for key, value in optimizer.defaults.items() if key in taken}
        return cls(type(optimizer), defaults, groups)

    def on(self, weights: Mapping[str, Tensor]) -> optim.Optimizer:
        groups = [
            group | {"params": [weights[name] for name in group["params"]]} for group in self.groups
        ]
        return self.kind(groups, **self.defaults)


def make_optimizer(
    given: Callable[..., optim.Optimizer] | Blueprint, network: nn.Module
) -> optim.Optimizer:
    if isinstance(given, Blueprint):
        return given.on(dict(network.named_parameters()))
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    if not weights:
        raise GenboundError("The network has no parameter to train. Unfreeze at least one layer.")
    made = given(weights)
    if not isinstance(made, optim.Optimizer):
        raise GenboundError(
            f"optimizer= returned {type(made).__name__}. Have it return a torch.optim.Optimizer."
        )
    Blueprint.of(made, network)  # refuses one that would train some other network
    return made


def is_elementwise(optimizer: optim.Optimizer) -> bool:
    hooked = optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks
    return type(optimizer) in _ELEMENTWISE and not hooked and "step" not in vars(optimizer)


def fusable_groups(optimizer: optim.Optimizer) -> list[dict[str, Any]]:
    """Return the groups that have a fused kernel, and whose user chose no implementation."""
    if type(optimizer) not in _FUSED:
        return []
    return [
        group
        for group in optimizer.param_groups
        if group["fused"] is None
        and group["foreach"] is None
        and not group["differentiable"]
        and all(weight.is_floating_point() for weight in group["params"])
    ]


def can_fuse(weight: Tensor) -> bool:
    """Return whether the fused kernels are right for a weight of this type and layout.

    They skip or misround the updates of 16-bit weights, and walk through memory as if a slice had
    no gaps.
    """
    if weight.dtype not in (torch.float32, torch.float64) or weight.layout != torch.strided:
        return False
    if nn.parameter.is_lazy(weight):
        return True
    return _same_order(weight, torch.empty_like(weight, device="meta"))  # which has no gaps


def fuse(optimizer: optim.Optimizer, network: nn.Module) -> None:
    """Use the optimizer's one-pass kernel, for as long as it takes the plain optimizer's steps.

    A training can change what is safe, so each step is checked. A group that fails the check
    once stays with the plain optimizer.
    """
    if any(getattr(module, "sparse", False) is True for module in network.modules()):
        return
    groups = [group for group in fusable_groups(optimizer) if all(map(can_fuse, group["params"]))]
    for group in groups:
        group["fused"] = True

    def check_step(stepping: optim.Optimizer, *_: object) -> None:
        for group in groups:
            if group["fused"] and not _step_can_be_fused(group, stepping.state):
                group["fused"] = None

    if groups:
        optimizer.register_step_pre_hook(check_step)


def _step_can_be_fused(group: dict[str, Any], states: Mapping[Tensor, Any]) -> bool:
    """Return whether the gradients and the state are as the fused kernels assume."""
    have_momentum = set()
    for weight in group["params"]:
        gradient = weight.grad
        if gradient is None:
            continue
        if gradient.layout != torch.strided or not _same_order(weight, gradient):
            return False
        state = states.get(weight, {})
        average = state.get("momentum_buffer", state.get("exp_avg"))
        if average is not None and not _same_order(weight, average):
            return False
        have_momentum.add("momentum_buffer" in state)
    # Fused SGD starts the momentum of all weights in one step, so none may join later.
    return len(have_momentum) <= 1


def _same_order(first: Tensor, second: Tensor) -> bool:
    """Return whether two tensors of one shape keep their values at the same places in memory."""
    if first.stride() == second.stride():
        return True
    axes = zip(first.shape, first.stride(), second.stride(), strict=True)
    return all(length <= 1 or one == other for length, one, other in axes)


def needs_closure(optimizer: optim.Optimizer) -> bool:
    """Whether it evaluates the loss itself, as LBFGS does."""
    closure = inspect.signature(optimizer.step).parameters.get("closure")
    return closure is not None and closure.default is closure.empty
