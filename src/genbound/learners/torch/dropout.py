"""Dropout whose masks come from each training's own generator, stacked or not."""

from typing import Any

import torch
from torch import Tensor, nn


class OwnDropout(nn.Dropout):
    def forward(self, input: Tensor) -> Tensor:
        if not self.training or self.p in (0, 1):
            return super().forward(input)
        mask: Tensor = _Mask.apply(input.detach(), self)  # type: ignore[no-untyped-call]
        return input * mask

    generators: list[torch.Generator]  # one for each model that runs through this layer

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
