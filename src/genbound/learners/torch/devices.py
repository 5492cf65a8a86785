"""Choose the device on which networks train, and make a GPU's results repeatable."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch

from genbound.errors import GenboundError

DEVICES = ("auto", "cpu", "cuda")


def has_gpu() -> bool:
    """Return whether this process has a GPU on which PyTorch can compute."""
    return _gpu_fault("here") is None


def _gpu_fault(where: str) -> str | None:
    """Return words for why PyTorch cannot compute on a GPU, or None if a small sum works there.

    PyTorch calls a card "available" even if the installed build has no kernels for that card.
    `where` says which process this is, such as "on a worker", and becomes part of the words.
    """
    if not torch.cuda.is_available():
        return f"finds no GPU {where}"
    try:
        torch.ones(2, device="cuda").sum().item()
    except RuntimeError as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        return f"cannot compute on the GPU {where} ({cause})"
    return None


def require_device(device: str, where: str = "here") -> None:
    """Refuse an unknown device, or "cuda" in a process that has no working GPU.

    Args:
        device: what the user gave as `device=` or `--device`.
        where: words that name this process in the message, such as "on a worker".
    """
    if device not in DEVICES:
        raise GenboundError(f"device= / --device is {device!r}. Choose {', '.join(DEVICES)}.")
    if device == "cuda" and not has_gpu():
        raise GenboundError(
            f"device= / --device is cuda, but PyTorch {_gpu_fault(where)}. Choose auto or cpu, or "
            "install a build of PyTorch with CUDA that supports your card."
        )


def present(device: str) -> torch.device:
    """Return the GPU if `device` allows one and this process has one, and otherwise the CPU.

    A run that began on a GPU can therefore resume on a machine that has none.
    """
    return torch.device("cuda" if device != "cpu" and has_gpu() else "cpu")


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """Have a GPU repeat its results and compute in full float32 inside the block, as a CPU does.

    An operation that has no deterministic form warns, unless the user has asked for an error.
    The user's own settings are put back afterwards.
    """
    if device.type == "cpu":
        yield
        return
    backends: Any = torch.backends
    cudnn = backends.cudnn  # `cudnn.flags` would raise once any code has set an `fp32_precision`
    with ExitStack() as restore:
        # TF32 is a GPU's faster but less precise arithmetic. PyTorch has older and newer switches
        # for it. Setting an older one also sets the newer ones, so the newer ones are restored
        # last.
        for newer in (cudnn.conv, cudnn.rnn, backends.cuda.matmul, backends.mkldnn.matmul):
            restore.callback(setattr, newer, "fp32_precision", newer.fp32_precision)
        restore.callback(setattr, cudnn, "allow_tf32", cudnn.conv.fp32_precision == "tf32")
        with suppress(RuntimeError):  # the older switch cannot be read once a newer disagrees
            older = torch.get_float32_matmul_precision()
            restore.callback(torch.set_float32_matmul_precision, older)
        torch.set_float32_matmul_precision("highest")
        cudnn.allow_tf32 = False
        cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"

        for switch, value in (("deterministic", True), ("benchmark", False)):
            restore.callback(setattr, cudnn, switch, getattr(cudnn, switch))
            setattr(cudnn, switch, value)
        strictness = torch.get_deterministic_debug_mode()
        restore.callback(torch.set_deterministic_debug_mode, strictness)
        torch.set_deterministic_debug_mode(strictness or "warn")
        yield
