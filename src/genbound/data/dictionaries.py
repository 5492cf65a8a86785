"""Hold inputs that are a dictionary of tensors, such as a tokenizer gives, as one row of numbers.

The rows can then be split, hashed and checked like any others. A *layout* says how to take such a
row apart again, which `learners.torch.dictionaries` does for a network.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from genbound.errors import GenboundError

_EXACT_INTEGERS = 2**24  # float32 holds every integer up to here


class DictionaryEntry(NamedTuple):
    """Describes one tensor of a dictionary.

    Attributes:
        shape: the shape of one row's part.
        dtype: the name of NumPy's type, such as "int64".
    """

    name: str
    shape: tuple[int, ...]
    dtype: str

    def __str__(self) -> str:
        return f"{self.name}: {self.dtype} {self.shape}"


Layout = tuple[DictionaryEntry, ...]  # sorted by name


def joined(tensors: Mapping[str, Any]) -> tuple[NDArray[np.float32], Layout]:
    """Return the tensors side by side, with a line for each row, and their layout."""
    arrays = {name: _as_numbers(name, tensors[name]) for name in sorted(tensors, key=str)}
    lengths = {name: len(array) for name, array in arrays.items()}
    if len(set(lengths.values())) != 1:
        raise GenboundError(
            f"The dictionary's tensors have the lengths {lengths}. Give each of them a first axis "
            "with an item for each row."
        )
    parts = [array.reshape(len(array), math.prod(array.shape[1:])) for array in arrays.values()]
    layout = (
        DictionaryEntry(name, each.shape[1:], each.dtype.name) for name, each in arrays.items()
    )
    return np.concatenate(parts, axis=1, dtype=np.float32), tuple(layout)


def _as_numbers(name: str, value: Any) -> NDArray[Any]:
    """Return one entry as an array of numbers that float32 can hold."""
    array = np.empty(())
    with suppress(ValueError, RuntimeError):  # rows of several lengths
        array = as_array(value)
    if array.dtype.kind not in "biuf" or not array.ndim:
        raise GenboundError(
            f"The dictionary's {name!r} is not a tensor of numbers. Leave it out, or pad its rows "
            "to one length. For a table, pass a DataFrame."
        )
    if array.dtype.kind == "f":
        return array.astype(np.float32, copy=False)
    if array.max(initial=0) > _EXACT_INTEGERS or int(array.min(initial=0)) < -_EXACT_INTEGERS:
        raise GenboundError(
            f"The dictionary's {name!r} has whole numbers beyond {_EXACT_INTEGERS:,}, which would "
            "be rounded. Number them from 0."
        )
    return array


def as_array(value: Any) -> NDArray[Any]:
    """Return a tensor on any device, or any other value, as a NumPy array."""
    if hasattr(value, "detach"):
        value = value.detach().cpu().to_dense()
        if value.is_floating_point() and value.element_size() < 4:  # NumPy has no bfloat16.
            value = value.float()
    return np.asarray(value)
