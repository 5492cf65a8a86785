"""Where networks train, and the settings under which that is safe and repeatable."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

import torch
from torch import Tensor

from genbound.errors import GenboundError

DEVICES = ("auto", "cpu", "cuda")
_CHANNELS_IN_A_VECTOR = 16
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def has_gpu() -> bool:
    """Return whether this process has a GPU on which PyTorch can compute."""
    return torch.cuda.is_available() and _gpu_fault() is None


def _gpu_fault() -> str | None:
    """Return why a sum fails on the GPU. A card is "available" even without kernels for it."""
    try:
        torch.ones(2, device="cuda").sum().item()
    except RuntimeError as error:
        return str(error).strip().partition("\n")[0].rstrip(".")
    return None


def require_device(device: str, where: str = "here") -> None:
    if device not in DEVICES:
        raise GenboundError(f"device= / --device is {device!r}. Choose {', '.join(DEVICES)}.")
    if device != "cuda" or has_gpu():
        return
    if torch.cuda.is_available():
        raise GenboundError(
            f"device= / --device is cuda, but PyTorch cannot compute on the GPU {where} "
            f"({_gpu_fault()}). Choose auto or cpu, or install a build of PyTorch for this card."
        )
    raise GenboundError(
        f"device= / --device is cuda, but PyTorch finds no GPU {where}. Choose auto or cpu, "
        "or install a build of PyTorch with CUDA."
    )


def present(device: str) -> torch.device:
    """The device to use in this process, which may lack the one that was chosen elsewhere."""
    return torch.device("cuda" if device != "cpu" and has_gpu() else "cpu")


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """On a GPU, have PyTorch repeat its results and compute in float32, as a CPU does."""
    if device.type == "cpu":
        yield
        return
    with _repeatable_cudnn(), _float32_products(), _deterministic_operations():
        yield


@contextmanager
def _float32_products() -> Iterator[None]:
    """Turn off TF32 for matrix products, which cuDNN's switches do not cover."""
    backends: Any = torch.backends
    with ExitStack() as restore:
        # The older switch also sets the two newer ones, so those are put back after it.
        for newer in (backends.cuda.matmul, backends.mkldnn.matmul):
            restore.callback(setattr, newer, "fp32_precision", newer.fp32_precision)
        with suppress(RuntimeError):  # it cannot be read once a newer switch disagrees with it
            older = torch.get_float32_matmul_precision()
            restore.callback(torch.set_float32_matmul_precision, older)
        torch.set_float32_matmul_precision("highest")
        yield


@contextmanager
def _deterministic_operations() -> Iterator[None]:
    """Choose the repeatable form of operations outside cuDNN, such as `gather`'s backward pass.

    An operation that has no such form warns, unless the user has asked for an error.
    """
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(before or "warn")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(before)


@contextmanager
def _repeatable_cudnn() -> Iterator[None]:
    cudnn: Any = torch.backends.cudnn

    # Not `cudnn.flags`, which raises once any code has set an `fp32_precision`.
    def choose(deterministic: bool, benchmark: bool, convolutions: str, recurrent: str) -> None:
        cudnn.deterministic, cudnn.benchmark = deterministic, benchmark
        cudnn.allow_tf32 = convolutions == "tf32"  # the older switch must agree with the new ones
        cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision = convolutions, recurrent

    precisions = cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision
    before = cudnn.deterministic, cudnn.benchmark, *precisions
    choose(True, False, "ieee", "ieee")
    try:
        yield
    finally:
        choose(*before)


@cache
def keep_freed_memory() -> None:
    """Stop glibc from handing each step's activations back, to be faulted in again at the next."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)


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
