"""Draw a network's dropout masks from the generator of its own training.

Under `vmap`, PyTorch would draw the masks of all the stacked networks together, so that each
network's masks would depend on the size of its stack. With a generator for each training, a
network gets the same masks in any stack and alone.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn


@contextmanager
def own_dropout_masks(network: nn.Module, generators: Sequence[torch.Generator]) -> Iterator[None]:
    """Have each `nn.Dropout` layer take its masks from `generators` inside the block.

    Two hooks do this, and are removed afterwards. The first has the layer pass its input through,
    and the second applies the mask.

    Args:
        network: the network whose layers run.
        generators: one for each network of the stack. With none, the layers are left alone.
    """
    paused: set[nn.Module] = set()

    def pause(layer: Any, inputs: Any) -> None:
        """Put a layer that is about to drop values in eval mode, in which it drops none."""
        if layer.training and 0 < layer.p < 1:
            paused.add(layer.eval())

    def apply_mask(layer: Any, inputs: Any, output: Tensor) -> Any:
        """Return a paused layer's output with the mask applied, and let the layer train again."""
        if layer not in paused:
            return output
        paused.remove(layer.train())
        return output * _Mask.apply(output.detach(), layer.p, generators)  # type: ignore[no-untyped-call]

    with ExitStack() as hooks:
        for layer in network.modules():
            if generators and type(layer) is nn.Dropout:
                hooks.enter_context(layer.register_forward_pre_hook(pause))
                hooks.enter_context(layer.register_forward_hook(apply_mask, prepend=True))
        yield


def _draw_masks(like: Tensor, share: float, generators: Sequence[torch.Generator]) -> Tensor:
    """Return a mask in the shape of `like` from each generator, stacked along a new first axis.

    A mask is 0 with probability `share`, and otherwise 1 / (1 − share).
    """
    draws = like.new_empty((len(generators), *like.shape), dtype=torch.float32)
    for draw, generator in zip(draws, generators, strict=True):
        draw.uniform_(generator=generator)
    return draws.ge_(share).to(like.dtype).div_(1 - share)


class _Mask(torch.autograd.Function):
    """Draws a dropout mask, as an operation that has its own rule under `vmap`."""

    @staticmethod
    def forward(like: Tensor, share: float, generators: Sequence[torch.Generator]) -> Tensor:
        return _draw_masks(like, share, generators)[0]

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        ctx.mark_non_differentiable(output)

    @staticmethod
    def vmap(info: Any, in_dims: Any, *args: Any) -> tuple[Tensor, int]:
        """Return the masks of all the stacked networks, and the axis along which they lie."""
        stacked, share, generators = args
        return _draw_masks(stacked.select(in_dims[0], 0), share, generators), 0
