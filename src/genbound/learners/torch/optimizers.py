"""Make a recipe's optimizer for a network, or for a stack of networks."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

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


def fuse(optimizer: optim.Optimizer, network: nn.Module) -> None:
    """Use the optimizer's one-pass kernel, unless the user chose an implementation."""
    sparse = any(getattr(module, "sparse", False) is True for module in network.modules())
    if type(optimizer) not in _FUSED or sparse:
        return
    for group in optimizer.param_groups:
        real = all(weight.is_floating_point() for weight in group["params"])
        if real and group["fused"] is None and group["foreach"] is None:
            group["fused"] = True


def needs_closure(optimizer: optim.Optimizer) -> bool:
    """Whether it evaluates the loss itself, as LBFGS does."""
    closure = inspect.signature(optimizer.step).parameters.get("closure")
    return closure is not None and closure.default is closure.empty
