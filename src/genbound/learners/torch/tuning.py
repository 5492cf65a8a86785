"""Changes that make a network faster and leave its arithmetic as it is, up to rounding."""

import ctypes
import platform
from functools import cache
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# Their backward passes do not read their outputs.
_OVERWRITABLE = (nn.Linear, nn.Conv2d, nn.BatchNorm1d, nn.BatchNorm2d)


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


@cache
def keep_freed_memory() -> None:
    """Stop glibc from handing each step's activations back, to be faulted in again at the next."""
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        libc.mallopt(_M_TRIM_THRESHOLD, 256 << 20)
