"""Choose the memory layout of a network's convolutions, and avoid a layout that is unsafe.

Convolutions are faster on a CPU in the channels-last layout. But in PyTorch 2.13, the backward
pass of a strided 1×1 convolution with under 16 input channels writes outside its buffer if its
input or its weight has that layout. There are two protections. Only a network that is known to be
safe gets channels-last weights. And since a forward pass can make a tensor channels-last itself,
for example with `permute`, every forward pass of a training runs under `SafeConvolutions`.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from genbound.learners.torch.layers import has_shared_memory, weighted_layers

_FEWEST_SAFE_CHANNELS = 16
# Each of these takes (input, weight, bias, stride, ...).
_CONVOLUTIONS = {torch.convolution, torch.conv1d, torch.conv2d, torch.conv3d}
_CONVOLUTIONS |= {torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d}


def _is_faulty(weight: Tensor, stride: Any) -> bool:
    """Return whether a convolution with this weight and stride is unsafe in channels-last."""
    is_pointwise = weight.shape[2:].numel() == 1
    longest_stride = max(stride) if isinstance(stride, tuple | list) else stride
    return is_pointwise and longest_stride > 1 and weight.shape[1] < _FEWEST_SAFE_CHANNELS


def suits_channels_last(network: nn.Module) -> bool:
    """Return whether the network has 2-D convolutions that are known to be safe in channels-last.

    That is known only if all the weights are in PyTorch's own layers, whose strides can be read.
    """
    layers = weighted_layers(network)
    if not all(type(layer).__module__.startswith("torch.nn.") for layer in layers):
        return False
    convolutions = [layer for layer in layers if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d)]
    return bool(convolutions) and not any(_is_faulty(c.weight, c.stride) for c in convolutions)


def lay_out(network: nn.Module, *, channels_last: bool) -> None:
    """Store the network's four-dimensional weights in the channels-last or in the usual layout.

    A convolution's output takes the layout of its weight, so the rows need no conversion. Weights
    that share their memory are left alone, since a new layout would separate them.
    """
    if has_shared_memory(network):
        return
    layout = torch.channels_last if channels_last else torch.contiguous_format
    for weight in network.parameters():
        if weight.ndim == 4:
            weight.data = weight.data.to(memory_format=layout)


class SafeConvolutions(TorchFunctionMode):
    """Gives the faulty kind of convolution its tensors in the usual layout, inside a `with` block.

    The backward pass reads the tensors that the forward pass was given, so only the forward pass
    has to run inside the context. Other threads, and code outside the block, are not affected.
    """

    def __torch_function__(
        self, function: Any, types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if function in _CONVOLUTIONS:
            return _convolve_safely(function, *args, **(kwargs or {}))
        return function(*args, **(kwargs or {}))


def _convolve_safely(convolve: Any, input: Tensor, weight: Tensor, *args: Any, **named: Any) -> Any:
    """Call one of PyTorch's convolutions. The faulty kind gets copies in the usual layout."""
    stride = args[1] if len(args) > 1 else named.get("stride", 1)
    if _is_faulty(weight, stride):
        # `contiguous` would leave the strides of axes of length 1, which PyTorch also reads.
        input = input.clone(memory_format=torch.contiguous_format)
        weight = weight.clone(memory_format=torch.contiguous_format)
    return convolve(input, weight, *args, **named)
