"""Look into a network, and change its layers in ways that keep its arithmetic, up to rounding."""

import copy
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

# Their backward passes do not read their outputs.
_OVERWRITABLE = (nn.Linear, nn.Conv2d, nn.BatchNorm1d, nn.BatchNorm2d)


def copy_of(network: nn.Module) -> nn.Module:
    # deepcopy refuses computed tensors, such as weight normalization leaves on a layer.
    computed = {
        id(value): value.detach().clone()
        for module in network.modules()
        for value in vars(module).values()
        if isinstance(value, Tensor) and not value.is_leaf
    }
    return copy.deepcopy(network, computed)


def starts_with_embedding(network: nn.Module) -> bool:
    learned = (module for module in network.modules() if list(module.parameters(recurse=False)))
    return isinstance(next(learned, None), nn.Embedding | nn.EmbeddingBag)


def has_convolution(network: nn.Module) -> bool:
    return any(isinstance(module, nn.modules.conv._ConvNd) for module in network.modules())


def dtype_of(network: nn.Module) -> torch.dtype:
    real = (weight.dtype for weight in network.parameters() if weight.is_floating_point())
    return next(real, torch.float32)


def lay_out(network: nn.Module, layout: torch.memory_format) -> None:
    for weight in network.parameters():
        if weight.ndim == 4:
            weight.data = torch.empty_like(weight, memory_format=layout).copy_(weight.data)


class _Conv2d(nn.Conv2d):
    """A kernel as large as its input is one matrix product, which is several times as fast."""

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim != 4 or input.shape[2:] != self.kernel_size:
            return super().forward(input)
        rows, weight = (each.permute(0, 2, 3, 1).flatten(1) for each in (input, self.weight))
        return functional.linear(rows, weight, self.bias)[:, :, None, None]


def tune(network: nn.Module) -> None:
    if _runs_in_order(network):
        for before, after in pairwise(network.children()):
            if type(after) is nn.ReLU and type(before) in _OVERWRITABLE:
                after.inplace = True
    for module in network.modules():
        if type(module) is nn.Conv2d:
            plain = module.padding == (0, 0) and module.dilation == (1, 1) and module.groups == 1
            if plain:
                module.__class__ = _Conv2d


def _runs_in_order(network: nn.Module) -> bool:
    """Whether no other code can hold a layer's output: no hooks, and each layer used once."""
    layers = [layer for _, layer in network.named_modules(remove_duplicate=False)][1:]
    return (
        type(network) is nn.Sequential
        and layers == list(network.children())
        and not any(
            layer._forward_hooks
            or layer._forward_pre_hooks
            or layer._backward_hooks
            or layer._backward_pre_hooks
            for layer in layers
        )
    )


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
