"""Make the optimizer for a network, or for a stack of networks that train together."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from torch import Tensor, nn, optim

from genbound.errors import GenboundError
from genbound.learners.torch.sgld import SGLD

_FUSABLE = {optim.SGD, optim.Adam, optim.AdamW}
# These optimizers update each number in a weight from its own gradients alone.
ELEMENTWISE = {*_FUSABLE, SGLD, optim.RMSprop, optim.Adagrad, optim.Adadelta, optim.Adamax}
ELEMENTWISE |= {optim.NAdam, optim.RAdam}


@dataclass(frozen=True)
class Blueprint:
    """Holds an optimizer's class and settings, to make a new optimizer for any copy of a network.

    Stored runs name this class by its path, and hold its fields.

    Attributes:
        kind: the optimizer's class.
        defaults: the keywords with which the optimizer was made.
        groups: its parameter groups, with the parameters' names under "params".
    """

    kind: type[optim.Optimizer]
    defaults: dict[str, Any]
    groups: list[dict[str, Any]]

    @classmethod
    def of(cls, optimizer: object, network: object) -> "Blueprint":
        """Return the blueprint of an optimizer, which must train this network's parameters."""
        weights = network.named_parameters() if isinstance(network, nn.Module) else ()
        names = {id(weight): name for name, weight in weights}
        if not isinstance(optimizer, optim.Optimizer) or any(
            id(w) not in names for group in optimizer.param_groups for w in group["params"]
        ):
            raise GenboundError(
                f"optimizer= gives {type(optimizer).__name__}, which is no optimizer or is built "
                "on another network. Each training has a network of its own, so give a function "
                "that returns its optimizer, such as functools.partial(torch.optim.SGD, lr=0.01)."
            )
        groups = [
            {key: value for key, value in group.items() if key not in ("step", "param_names")}
            | {"params": [names[id(weight)] for weight in group["params"]]}
            for group in optimizer.param_groups
        ]
        keywords = inspect.signature(type(optimizer)).parameters
        defaults = {key: value for key, value in optimizer.defaults.items() if key in keywords}
        return cls(type(optimizer), defaults, groups)

    def build(self, weights: Mapping[str, Tensor]) -> optim.Optimizer:
        """Return a new optimizer for these tensors, which are keyed by the parameters' names."""
        groups = [
            group | {"params": [weights[name] for name in group["params"]]} for group in self.groups
        ]
        return self.kind(groups, **self.defaults)


def make_optimizer(
    maker: Callable[..., optim.Optimizer] | Blueprint, network: nn.Module
) -> optim.Optimizer:
    """Return a new optimizer for the network, from a blueprint or a function of its parameters."""
    if isinstance(maker, Blueprint):
        return maker.build(dict(network.named_parameters()))
    optimizer = maker([weight for weight in network.parameters() if weight.requires_grad])
    # This raises an error unless the optimizer is for this network.
    Blueprint.of(optimizer, network)
    return optimizer


def is_elementwise(optimizer: optim.Optimizer, network: nn.Module) -> bool:
    """Return whether a step is known to update each number from its own gradients alone.

    Any other step, such as one that clips the gradients' norm, would couple stacked networks, and
    so carry held-out rows into a training. A hook can do anything, so any hook counts against it.
    """
    # PyTorch has no public way to ask whether hooks are registered.
    hooks: list[Any] = [optimizer._optimizer_step_pre_hooks, optimizer._optimizer_step_post_hooks]
    for weight in network.parameters():
        hooks += [weight._backward_hooks, weight._post_accumulate_grad_hooks]
    return type(optimizer) in ELEMENTWISE and "step" not in vars(optimizer) and not any(hooks)


def fuse(optimizer: optim.Optimizer) -> None:
    """Switch an optimizer to PyTorch's faster, fused kernel, unless the user chose a kernel.

    Use this only for the built-in networks. On a CPU the fused kernels take wrong steps for weights
    of 16 bits and for a parameter that is a slice, and crash if a layer is skipped in the first
    step. A built-in network has none of those, whereas a user's network may.
    """
    if type(optimizer) not in _FUSABLE:
        return
    for group in optimizer.param_groups:
        if group["fused"] is None and group["foreach"] is None and not group["differentiable"]:
            group["fused"] = True


def needs_closure(optimizer: optim.Optimizer) -> bool:
    """Return whether the optimizer evaluates the loss itself during a step, as LBFGS does."""
    closure = inspect.signature(optimizer.step).parameters.get("closure")
    return closure is not None and closure.default is closure.empty
