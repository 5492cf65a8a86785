"""Give the presets two convolutions that differ from PyTorch's only in speed and rounding.

Both are for a stride of 1 without padding. Saved models name them by this module's path.
docs/performance.md says what each gains.
"""

import torch
from torch import Tensor, fft, fx, nn
from torch.nn import functional

# Outside these limits the Fourier transform costs more than it saves.
_FEWEST_IMAGES = 100
_MOST_PIXELS = 14 * 14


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
    """Return `max_pool2d(conv2d(images, weight, bias), 2)`, through spectra for many small images.

    A spectrum is held as real numbers: for each frequency, a real and then an imaginary part.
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
    return gradient.contiguous(memory_format=torch.channels_last)
