"""Where networks train, and the settings under which that is safe and repeatable."""

from functools import cache
from typing import Any

import torch
from torch import Tensor

_CHANNELS_IN_A_VECTOR = 16


@cache
def guard_convolutions() -> object:
    """Keep this process off a backward pass that writes outside its buffer on a CPU.

    PyTorch 2.13 does so for a strided 1×1 convolution with few channels, if its input or weight is
    channels-last. Any tensor can be that by its strides alone, so the guard sits on the operator,
    where every convolution arrives. It lasts as long as the library that it returns.
    """
    kernel = torch.library.get_kernel("aten::convolution_backward", "CPU")

    def backward(keys: Any, gradient: Tensor, input: Tensor, weight: Tensor, *rest: Any) -> Any:
        tensors, stride = [gradient, input, weight], rest[1]
        pointwise = weight.shape[2:].numel() == 1
        if pointwise and max(stride) > 1 and weight.shape[1] < _CHANNELS_IN_A_VECTOR:
            # `contiguous` would leave the strides of axes of length 1 as they are.
            tensors = [each.clone(memory_format=torch.contiguous_format) for each in tensors]
        return kernel.call_boxed(keys, *tensors, *rest)

    library: Any = torch.library.Library("aten", "IMPL")  # type: ignore[no-untyped-call]
    library.impl("convolution_backward", backward, "CPU", with_keyset=True)
    return library
