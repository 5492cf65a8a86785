"""Faster ways to compute common layers on a CPU, which change only their rounding.

A layer keeps its name and its weights, and decides at each call whether a faster way applies.
docs/performance.md has what each one buys.
"""

import math
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_LEAST_WORK = 4_000_000  # multiplications in a layer, below which a detour costs more than it saves
_VALUES_IN_A_CHUNK = 2_000_000
_VECTOR = 16  # float32 values in an AVX-512 register
_HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512" and torch._C._has_mkldnn
# Their backward passes do not read their outputs.
_OVERWRITABLE = (nn.Linear, nn.Conv2d, nn.BatchNorm1d, nn.BatchNorm2d)


def tune(network: nn.Module) -> None:
    """Give each of the network's plain layers its faster class."""
    for module in network.modules():
        if type(module) is nn.Conv2d:
            plain = (module.dilation, module.groups, module.padding_mode) == ((1, 1), 1, "zeros")
            if plain and not isinstance(module.padding, str):
                module.__class__ = Conv2d
        elif type(module) is nn.Linear:
            module.__class__ = Linear
        elif type(module) is nn.Sequential:
            module.__class__ = Sequential


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return _linear(input, self.weight, self.bias)


class Conv2d(nn.Conv2d):
    """A kernel as large as its input is one matrix product."""

    padding: tuple[int, int]

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim != 4 or input.shape[2:] != self.kernel_size or any(self.padding):
            return super().forward(input)
        rows, weight = (each.permute(0, 2, 3, 1).flatten(1) for each in (input, self.weight))
        return _linear(rows, weight, self.bias)[:, :, None, None]


class Sequential(nn.Sequential):
    """Computes a convolution together with its pooling, and lets a ReLU overwrite its input."""

    def forward(self, input: Any) -> Any:
        layers, overwritable = list(self), False
        while layers:
            layer = layers.pop(0)
            unwatched = not _is_watched(layer)
            if type(layer) is Conv2d and unwatched and not any(map(_is_watched, layers[:2])):
                if [type(each) for each in layers[:2]] == [nn.ReLU, nn.MaxPool2d]:
                    layers[:2] = layers[1::-1]  # they commute, and the pooled images are smaller
                if layers and (pooled := _pooled(layer, layers[0], input)) is not None:
                    input, layers, overwritable = pooled, layers[1:], False
                    continue
            in_place = overwritable and unwatched and type(layer) is nn.ReLU
            input = input.relu_() if in_place else layer(input)
            overwritable = unwatched and type(layer) in (Linear, Conv2d, *_OVERWRITABLE)
        return input


def _is_watched(layer: nn.Module) -> bool:
    """Whether other code may see its input or its output."""
    hooks = layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks
    return bool(hooks or layer._backward_pre_hooks or "forward" in vars(layer))


def _is_worth_it(input: Tensor, work: int) -> bool:
    """Only where the gain was measured: on a CPU with AVX-512, and outside vmap."""
    large = work >= _LEAST_WORK and _HAS_AVX512 and input.is_cpu and input.layout == torch.strided
    return large and not torch._C._are_functorch_transforms_active()


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    fits = input.ndim == 2 and input.shape[1] == weight.shape[1]
    if not (fits and _is_worth_it(input, len(input) * weight.numel())):
        return functional.linear(input, weight, bias)
    output = _product(input, weight.T)
    return output if bias is None else output.add_(bias)


def _product(a: Tensor, b: Tensor) -> Tensor:
    if not a.dtype == b.dtype == torch.float32 or torch.is_autocast_enabled("cpu"):
        return a @ b
    b = b if b.T.is_contiguous() else b.contiguous()  # oneDNN is slow on any other strides
    result: Tensor = _Product.apply(a, b)  # type: ignore[no-untyped-call]
    return result


class _Product(torch.autograd.Function):
    """a @ b by oneDNN. PyTorch would call MKL, which runs at half the speed on an AMD processor."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Any:
        ctx.save_for_backward(a, b)
        return torch.ops.mkldnn._linear_pointwise(a, b.T, None, "none", [], "")

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (a, b), to_b = ctx.saved_tensors, None
        if ctx.needs_input_grad[1]:  # in b's own layout, so that a weight's gradient needs no copy
            to_b = _product(a.T, gradient) if b.is_contiguous() else _product(gradient.T, a).T
        return _product(gradient, b.T) if ctx.needs_input_grad[0] else None, to_b


def _pooled(conv: Conv2d, pool: nn.Module, images: Tensor) -> Tensor | None:
    """`pool(conv(images))`, or None where that is no faster than each alone."""
    if not (_halves(pool) and images.ndim == 4 and images.shape[1] == conv.in_channels):
        return None
    axes = zip(images.shape[2:], conv.kernel_size, conv.padding, strict=True)
    size = [side + 2 * padding - kernel + 1 for side, kernel, padding in axes]
    work = len(images) * math.prod(size) * conv.weight.numel()
    if conv.stride != (1, 1) or min(size) < 2 or not _is_worth_it(images, work):
        return None
    if _spectrum_is_cheaper(conv, images, size):
        outputs = _by_spectrum(conv, images).view(*size, conv.out_channels, len(images))
        for axis in (1, 0):
            outputs = _Larger.apply(outputs, axis)  # type: ignore[no-untyped-call]
        pooled = outputs.permute(3, 2, 0, 1).contiguous()
        return pooled if conv.bias is None else pooled + conv.bias[:, None, None]
    first = conv.in_channels <= 3 and images.dtype == torch.float32 and not images.requires_grad
    if not (first and conv.out_channels % _VECTOR):
        return None
    # Filters that do not fill a register pool slowly, except in oneDNN's own, padded layout.
    weight, parts = conv.weight.clone(memory_format=torch.contiguous_format), []
    rows = max(1, _VALUES_IN_A_CHUNK // (conv.out_channels * math.prod(size)))
    with torch.autocast("cpu", enabled=False):
        for chunk in torch.split(images.contiguous(), rows):
            outputs = functional.conv2d(chunk.to_mkldnn(), weight, conv.bias, 1, conv.padding)
            parts.append(functional.max_pool2d(outputs, 2, 2).to_dense())
    return torch.cat(parts)


def _spectrum_is_cheaper(conv: Conv2d, images: Tensor, size: list[int]) -> bool:
    """It is for a large kernel on many small images, with channels that do not fill registers."""
    if any(conv.padding) or size[0] % 2 or size[1] % 2 or torch.is_autocast_enabled("cpu"):
        return False
    pixels, places = images.shape[2:].numel(), math.prod(size)
    inputs, filters = conv.in_channels, conv.out_channels
    spectral = pixels * (pixels * inputs + 2 * inputs * filters + places * filters)
    lanes = (inputs + -inputs % _VECTOR) * (filters + -filters % _VECTOR)
    direct = places * math.prod(conv.kernel_size) * min(0.8 * inputs * filters, 0.5 * lanes)
    return len(images) >= 100 and spectral < direct


def _halves(pool: nn.Module) -> bool:
    return (
        type(pool) is nn.MaxPool2d
        and all(each in (2, (2, 2)) for each in (pool.kernel_size, pool.stride))
        and not (pool.padding or pool.dilation != 1 or pool.ceil_mode or pool.return_indices)
    )


def _by_spectrum(conv: Conv2d, images: Tensor) -> Tensor:
    """The convolution theorem, by matrix products. Gives (places, filters × rows)."""
    rows, inputs, filters = len(images), conv.in_channels, conv.out_channels
    forth, of_kernel, back = _fourier(images.shape[2:], conv.kernel_size, images.dtype)
    spectra = _product(forth, images.transpose(0, 1).reshape(inputs * rows, -1).T)
    kernels = _product(of_kernel, conv.weight.reshape(filters * inputs, -1).T)
    blocks = kernels.view(-1, 2, 2, filters, inputs).transpose(2, 3)
    products = blocks.reshape(-1, 2 * filters, 2 * inputs) @ spectra.view(-1, 2 * inputs, rows)
    return _product(back, products.view(-1, filters * rows))


@cache
def _fourier(size: tuple[int, ...], kernel: tuple[int, ...], dtype: torch.dtype) -> list[Tensor]:
    """Real matrices: from pixels to a spectrum, from a kernel to its 2×2 blocks, and back."""
    (height, width), (down, across) = size, kernel
    with torch.inference_mode(False):
        own = torch.arange(height * width)
        mirrored = -(own // width) % height * width + -own % width
        kept = own <= mirrored  # a real image's other frequencies are these, conjugated
        waves = torch.fft.fft2(torch.eye(len(own), dtype=torch.float64).view(-1, *size))[kept]
        parts = torch.stack([waves.real, waves.imag], dim=1)
        real, imaginary = parts[..., :down, :across].unbind(1)
        blocks = torch.stack([real, imaginary, -imaginary, real], dim=1)
        shares = (1 + (own < mirrored))[kept, None, None, None]
        back = (parts * shares / len(own))[..., : height - down + 1, : width - across + 1]
        matrices = [each.flatten(2).flatten(0, 1).to(dtype) for each in (parts, blocks, back)]
        return [*matrices[:2], matrices[2].T.contiguous()]


class _Larger(torch.autograd.Function):
    """Of each two neighbours along an axis, the first in a tie. Pooling is slow on this layout."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, axis: int) -> Tensor:
        first, second = torch.unflatten(values, axis, (-1, 2)).unbind(axis + 1)
        ctx.axis, ctx.second_wins = axis, torch.gt(second, first, out=first.new_empty(first.shape))
        return torch.maximum(first, second)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        axis, gradient = ctx.axis, gradient.contiguous()
        both = gradient.new_empty(*gradient.shape[: axis + 1], 2, *gradient.shape[axis + 1 :])
        first, second = both.unbind(axis + 1)
        torch.sub(gradient, torch.mul(gradient, ctx.second_wins, out=second), out=first)
        return both.flatten(axis, axis + 1), None
