"""Look into a network, copy it, lay out its weights, and give its dropout its own generators."""

import copy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

_MODULE_FIELDS = frozenset(vars(nn.Module()))


def copy_of(network: nn.Module) -> nn.Module:
    # deepcopy refuses computed tensors, such as weight normalization leaves on a layer.
    computed = {
        id(value): value.detach().clone()
        for module in network.modules()
        for value in vars(module).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    return copy.deepcopy(network, computed)


def copy_on_cpu(network: nn.Module) -> nn.Module:
    """Return a copy that holds nothing of a GPU's, so that any machine can unpickle it."""
    copied = copy_of(network).cpu()
    for module in copied.modules():
        for name, value in own_fields(module).items():
            if isinstance(value, Tensor):
                setattr(module, name, value.cpu())
        if isinstance(module, OwnDropout):
            module.generators = [torch.Generator() for _ in module.generators]
    return copied


def starts_with_embedding(network: nn.Module) -> bool:
    learned = (module for module in network.modules() if list(module.parameters(recurse=False)))
    return isinstance(next(learned, None), nn.Embedding | nn.EmbeddingBag)


def has_convolution(network: nn.Module) -> bool:
    return any(isinstance(module, nn.modules.conv._ConvNd) for module in network.modules())


def dtype_of(network: nn.Module) -> torch.dtype:
    real = (weight.dtype for weight in network.parameters() if weight.is_floating_point())
    return next(real, torch.float32)


def storages(network: nn.Module) -> list[int]:
    """Return a number for each parameter and buffer. Those that share memory get the same."""
    return [
        id(tensor)
        if nn.parameter.is_lazy(tensor) or tensor.is_sparse or tensor.is_meta or not tensor.numel()
        else tensor.untyped_storage().data_ptr()
        for tensor in (*network.parameters(), *network.buffers())
    ]


def has_shared_memory(network: nn.Module) -> bool:
    """Return whether two tensors are views of one, as a weight and its transpose may be."""
    found = storages(network)
    return len(set(found)) < len(found)


def own_fields(module: nn.Module) -> dict[str, Any]:
    """Its attributes, without PyTorch's bookkeeping or our dropout's."""
    skipped = _MODULE_FIELDS | {"generators"} if isinstance(module, OwnDropout) else _MODULE_FIELDS
    return {name: value for name, value in vars(module).items() if name not in skipped}


def is_array(value: object) -> bool:
    return torch.is_tensor(value) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf")


def fixed_state(network: nn.Module) -> dict[str, Tensor]:
    """A copy of every array that the network holds beside the weights that it trains."""
    state: dict[str, Any] = dict(network.named_buffers())
    state |= {name: w for name, w in network.named_parameters() if not w.requires_grad}
    for prefix, module in network.named_modules():
        for name, value in vars(module).items():
            if is_array(value):
                state[f"{prefix}.{name}".lstrip(".")] = value
    return {name: torch.as_tensor(value).detach().cpu().clone() for name, value in state.items()}


def call_with(network: nn.Module, weights: dict[str, Tensor], batch: Tensor) -> Any:
    """With these weights for its own. PyTorch's tying would corrupt a layer that has two names."""
    names = {id(weight): name for name, weight in network.named_parameters() if name in weights}
    places = {
        f"{prefix}.{key}".lstrip("."): weights[names[id(weight)]]
        for prefix, module in network.named_modules()
        for key, weight in module._parameters.items()
        if id(weight) in names
    }
    return torch.func.functional_call(network, places, (batch,), tie_weights=False)


def lay_out(network: nn.Module, layout: torch.memory_format) -> None:
    if has_shared_memory(network):  # a new layout would separate the tensors
        return
    for weight in network.parameters():
        if weight.ndim == 4:
            weight.data = torch.empty_like(weight, memory_format=layout).copy_(weight.data)


class OwnDropout(nn.Dropout):
    """Its masks come from each training's own generator, stacked or not."""

    generators: list[torch.Generator]  # one for each model that runs through this layer

    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self.p in (0, 1):
            return super().forward(input)
        mask: Tensor = _Mask.apply(input.detach(), self)  # type: ignore[no-untyped-call]
        return input * mask

    def masks(self, like: Tensor, shape: tuple[int, ...]) -> Tensor:
        draws = like.new_empty((len(self.generators), *shape), dtype=torch.float32)
        for row, generator in zip(draws, self.generators, strict=True):
            row.uniform_(generator=generator)
        return draws.ge_(self.p).to(like.dtype).div_(1 - self.p)


class _Mask(torch.autograd.Function):
    """Gives vmap a rule of its own: vmap's draws would depend on the size of the stack."""

    @staticmethod
    def forward(input: Tensor, layer: OwnDropout) -> Tensor:
        return layer.masks(input, input.shape)[0]

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.mark_non_differentiable(output)

    @staticmethod
    def vmap(info: Any, in_dims: Any, *args: Any) -> tuple[Tensor, int]:
        input, layer = args
        return layer.masks(input, input.select(in_dims[0], 0).shape), 0


def draw_masks_from(network: nn.Module, generators: list[torch.Generator]) -> None:
    for module in network.modules():
        if type(module) is nn.Dropout:
            module.__class__ = OwnDropout
        if isinstance(module, OwnDropout):
            module.generators = generators
