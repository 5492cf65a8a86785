"""Give a network its inputs as a dictionary of tensors, where the user gave them so.

genbound holds such inputs side by side, as one row of numbers. A hook takes each batch apart as it
enters the network, so that the training loop, the stacks and the bounds only ever see one tensor.
"""

import inspect
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from genbound.data.dictionaries import Layout, joined
from genbound.errors import GenboundError
from genbound.learners.torch.layers import dtype_of


@dataclass(frozen=True)
class DictionaryHook:
    """Turns a batch of joined rows into a network's arguments. Saved models name this class.

    Attributes:
        layout: the name, shape and type of each tensor.
        by_keyword: whether the network takes each tensor under its name, and not one dictionary.
    """

    layout: Layout
    by_keyword: bool

    def __call__(
        self, network: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the arguments and the keywords for the network's `forward`."""
        if keywords or not isinstance(arguments[0], Tensor):
            return arguments, keywords  # A user calls the trained network in its own way.
        (batch,) = arguments
        parts = batch.split([math.prod(entry.shape) for entry in self.layout], dim=1)
        tensors = {}
        for entry, part in zip(self.layout, parts, strict=True):
            dtype = dtype_of(network) if entry.dtype == "float32" else getattr(torch, entry.dtype)
            tensors[entry.name] = part.reshape(len(batch), *entry.shape).to(dtype).contiguous()
        return ((), tensors) if self.by_keyword else ((tensors,), {})


def take_dictionaries(network: nn.Module, layout: Layout) -> None:
    """Have the network take joined rows, and hand them to its `forward` as that asks for them."""
    signature = inspect.signature(network.forward)
    names = [entry.name for entry in layout]
    by_keyword = _can_take(signature, **dict.fromkeys(names))
    # A `forward` that names one of the tensors wants that tensor there, and not a dictionary.
    takes_one = signature.parameters.keys().isdisjoint(names) and _can_take(signature, {})
    if not (by_keyword or takes_one):
        raise GenboundError(
            f"X has the tensors {', '.join(names)}, and the network's forward takes "
            f"{', '.join(signature.parameters)}. Have it take each tensor under its name, or all "
            "of them as one dictionary."
        )
    network.register_forward_pre_hook(DictionaryHook(layout, by_keyword), with_kwargs=True)


def _can_take(signature: inspect.Signature, /, *arguments: Any, **keywords: Any) -> bool:
    """Return whether a function with this signature can be called with these arguments."""
    try:
        signature.bind(*arguments, **keywords)
    except TypeError:
        return False
    return True


def as_rows(tensors: Mapping[str, Any], layout: Layout) -> NDArray[np.float32]:
    """Return new inputs as joined rows, or raise an error if they are unlike those that trained."""
    rows, found = joined(tensors)
    if found != layout:
        raise GenboundError(
            f"X has {'; '.join(map(str, found))}, and the network was trained on "
            f"{'; '.join(map(str, layout))}. Give it the same names, types and shapes."
        )
    return rows
