"""Make convolutions fast on a CPU, and avoid a layout of memory that is unsafe.

The built-in networks use two convolutions from here, which differ from PyTorch's only in speed and
rounding. Both are for a stride of 1 without padding, and saved models name them by this module's
path. docs/performance.md says what each gains.

Convolutions are faster on a CPU in the channels-last layout. But in PyTorch 2.13, the backward
pass of a strided 1×1 convolution with under 16 input channels writes outside its buffer if its
input or its weight has that layout. There are two protections. Only a network that is known to be
safe gets channels-last weights. And since a forward pass can make a tensor channels-last itself,
for example with `permute`, every forward pass of a training runs under `SafeConvolutions`.
"""

from typing import Any

import torch
from torch import Tensor, fft, fx, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from genbound.learners.torch.layers import has_shared_memory, weighted_layers

_FEWEST_SAFE_CHANNELS = 16
# Each of these takes (input, weight, bias, stride, ...).
_CONVOLUTIONS = {torch.convolution, torch.conv1d, torch.conv2d, torch.conv3d}
_CONVOLUTIONS |= {torch.conv_transpose1d, torch.conv_transpose2d, torch.conv_transpose3d}
# Outside these limits the Fourier transform costs more than it saves.
_FEWEST_IMAGES = 100
_MOST_PIXELS = 14 * 14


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
    """Call one of PyTorch's convolutions, on copies in the usual layout if `_is_faulty` says so."""
    stride = args[1] if len(args) > 1 else named.get("stride", 1)
    if _is_faulty(weight, stride):
        # `contiguous` would leave the strides of axes of length 1, which PyTorch also reads.
        input = input.clone(memory_format=torch.contiguous_format)
        weight = weight.clone(memory_format=torch.contiguous_format)
    return convolve(input, weight, *args, **named)


class WholeImageConv2d(nn.Conv2d):
    """Convolves by one matrix product where the kernel covers the whole image."""

    def forward(self, input: Tensor) -> Tensor:
        if input.shape[2:] != self.kernel_size:
            return super().forward(input)
        # In the channels-last layout, neither of these needs a copy.
        rows = input.permute(0, 2, 3, 1).flatten(1)
        weight = self.weight.permute(0, 2, 3, 1).flatten(1)
        return functional.linear(rows, weight, self.bias)[:, :, None, None]


class PooledConv2d(nn.Conv2d):
    """Convolves, adds a bias and max-pools by 2×2, through the Fourier transform if that is faster.

    On a CPU, PyTorch's own convolution is slow where the numbers of channels are no multiples of
    16, as in LeNet. Here nearly all the work is in three large matrix products.
    """

    def forward(self, input: Tensor) -> Tensor:
        assert self.bias is not None
        return _convolve_and_pool(input, self.weight, self.bias)


@fx.wrap  # so that a certificate can trace the network around this function's condition
def _convolve_and_pool(images: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """Return `max_pool2d(conv2d(images, weight, bias), 2)`.

    Many small images on a CPU go through the Fourier transform, which turns the convolution into a
    product. An image's transform, its spectrum, is held as real numbers: for each frequency, a real
    and then an imaginary part.
    """
    rows, channels, height, width = images.shape
    is_faster = images.is_cpu and rows >= _FEWEST_IMAGES and height * width <= _MOST_PIXELS
    if not is_faster or torch.is_autocast_enabled("cpu"):
        return functional.max_pool2d(functional.conv2d(images, weight, bias), 2)

    # The transform is linear, so its matrix is the transform of each image that has a single 1.
    impulses = torch.eye(height * width, dtype=images.dtype).view(-1, height, width)
    transform = torch.view_as_real(fft.rfft2(impulses))
    spectra = transform.flatten(1).T @ images.permute(2, 3, 1, 0).reshape(height * width, -1)

    # At each frequency, multiply by the conjugate of each kernel, and sum over the channels.
    kernels = fft.rfft2(weight, s=(height, width)).flatten(2).permute(2, 0, 1)
    to_real = torch.cat([kernels.real, kernels.imag], dim=2)
    to_imaginary = torch.cat([-kernels.imag, kernels.real], dim=2)
    products = torch.cat([to_real, to_imaginary], dim=1) @ spectra.view(-1, 2 * channels, rows)

    # Transform back, but only to the places at which the kernel lies within the image.
    impulses = torch.eye(len(spectra), dtype=images.dtype).view(-1, *transform.shape[1:])
    inverse = fft.irfft2(torch.view_as_complex(impulses), s=(height, width))
    inverse = inverse[:, : height - weight.shape[2] + 1, : width - weight.shape[3] + 1]
    outputs = inverse.flatten(1).T @ products.view(len(spectra), -1)

    # Pooling is fast on this memory as one channels-last image, with a channel for every map.
    pooled = functional.max_pool2d(outputs.view(1, *inverse.shape[1:], -1).permute(0, 3, 1, 2), 2)
    # Both tensors come from a pooling, whose backward pass is also fastest in channels-last.
    for tensor in (images, pooled):
        if tensor.requires_grad:
            tensor.register_hook(_as_channels_last)  # type: ignore[no-untyped-call]
    return pooled.view(len(weight), rows, *pooled.shape[2:]).transpose(0, 1) + bias[:, None, None]


def _as_channels_last(gradient: Tensor) -> Tensor:
    """Return a gradient in the channels-last layout of memory."""
    return gradient.contiguous(memory_format=torch.channels_last)
