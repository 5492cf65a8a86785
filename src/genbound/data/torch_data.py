"""Read a PyTorch data set of (input, label) items into memory, once.

This module never imports PyTorch. A user who passes such a data set has already done so.
"""

import math
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from genbound.cautions import about_data
from genbound.data import pixels
from genbound.data.build import make_dataset
from genbound.data.dataset import CHANNEL_COUNTS, Dataset, TaskKind
from genbound.data.dictionaries import as_array
from genbound.data.files import Remarks, require_memory
from genbound.data.wording import counted
from genbound.errors import GenboundError

_SECOND_READS = 64  # how many items are read twice more, to detect a random transform
_SMALLER = "Resize the inputs in the data set's transform, or pass a Subset."


def is_torch_dataset(value: Any) -> bool:
    """Return whether a value is a PyTorch data set, or a DataLoader given in place of one."""
    data = sys.modules.get("torch.utils.data")
    return data is not None and isinstance(value, data.Dataset | data.DataLoader)


def from_torch_dataset(dataset: Any, *, task: TaskKind | None = None) -> Dataset:
    """Return the items of a PyTorch data set as a Dataset.

    Images become (height, width, channels). Floats keep their scale, since the user's network was
    written for that scale.
    """
    _require_fixed_rows(dataset)
    remarks = Remarks()
    first = _item(dataset, 0)[0]
    read = _read_images if isinstance(first, Image.Image) else _read_arrays
    X, labels = (_read_dictionaries if isinstance(first, dict) else read)(dataset, remarks)
    if _has_random_transform(dataset):
        remarks.cautions.append(about_data.RandomTransform())
    return remarks.attach(make_dataset(X, labels, task=task, name=type(dataset).__name__))


def _require_fixed_rows(dataset: Any) -> None:
    """Refuse a DataLoader, a stream and an empty data set."""
    data = sys.modules["torch.utils.data"]
    is_stream = isinstance(dataset, data.DataLoader | data.IterableDataset)
    if is_stream or not hasattr(dataset, "__len__") or len(dataset) == 0:
        raise GenboundError(
            "X is a DataLoader, a stream or empty, but genbound needs a fixed set of rows. Pass a "
            "data set with __len__ and __getitem__, such as loader.dataset, or X and y as arrays."
        )


def _item(dataset: Any, row: int) -> tuple[Any, Any]:
    """Return an item's input, and its label as a plain value, or as a list if it has several."""
    try:
        item = dataset[row]
        if isinstance(item, tuple | list) and item and isinstance(item[0], Image.Image):
            item[0].load()  # finds a damaged image, and closes its file
    except Exception as error:
        raise GenboundError(
            f"Reading item {row} of the data set raised {error!r}. Mend or remove that item."
        ) from error
    if isinstance(item, Mapping) and "labels" in item:  # as Hugging Face's Trainer takes them
        item = {name: item[name] for name in item if name != "labels"}, item["labels"]
    if not isinstance(item, tuple | list) or len(item) != 2:
        length = f" of {len(item)}" if isinstance(item, tuple | list) else ""
        raise GenboundError(
            f"Item {row} of the data set is a {type(item).__name__}{length}. "
            "Make each item a pair (input, label)."
        )
    inputs, label = item[0], as_array(item[1])
    if isinstance(inputs, Mapping):
        inputs = {name: as_array(inputs[name]) for name in inputs}
    return inputs, label.item() if label.size == 1 else label.tolist()


def _read_dictionaries(dataset: Any, remarks: Remarks) -> tuple[dict[str, Any], list[Any]]:
    """Return the stacked inputs and the labels of a data set whose inputs are dictionaries."""

    def entries(inputs: Any) -> str:
        """Describe an item's input, in words that are the same for all inputs of one form."""
        if not isinstance(inputs, dict):
            return f"a {type(inputs).__name__}"
        return ", ".join(f"{name} {inputs[name].shape}" for name in sorted(inputs))

    inputs, labels = zip(*(_item(dataset, row) for row in range(len(dataset))), strict=True)
    for row, each in enumerate(inputs):
        if entries(each) != entries(inputs[0]):
            raise _unlike_first(row, entries(each), entries(inputs[0]))
    remarks.others.append(f"Read {counted(len(inputs), 'item')} as {entries(inputs[0])}.")
    return {name: np.stack([each[name] for each in inputs]) for name in inputs[0]}, list(labels)


def _read_images(dataset: Any, remarks: Remarks) -> tuple[NDArray[Any], list[Any]]:
    """Return the pixels and the labels of a data set whose inputs are PIL images."""
    images, labels, rows = {}, [], len(dataset)
    for row in range(rows):
        original, label = _item(dataset, row)
        if not isinstance(original, Image.Image):
            raise _unlike_first(row, f"a {type(original).__name__}", "a PIL image")
        image = images[f"item {row}"] = original.copy()
        # PyTorch's transforms ignore an EXIF orientation. To match them, drop all metadata except
        # the transparency.
        image.info = {key: value for key, value in image.info.items() if key == "transparency"}
        labels.append(label)
        if len(images) == min(rows, 16):  # 16 images suffice to estimate the memory of all.
            size = sum(math.prod(pixels.shape_of(each)) for each in images.values())
            require_memory(size * rows // len(images), counted(rows, "such image"), _SMALLER)
    return pixels.read_images(images, None, "data set", remarks), labels


def _read_arrays(dataset: Any, remarks: Remarks) -> tuple[NDArray[Any], list[Any]]:
    """Return the inputs and the labels of a data set whose inputs are tensors, arrays or texts."""
    example, rows = _item(dataset, 0)[0], len(dataset)
    first = _input_array(example, 0)
    require_memory(rows * first.nbytes, counted(rows, "such item"), _SMALLER)
    # Images are stored with their channels last. A value with `detach` is a tensor.
    channels_first = _has_channels_first(first.shape, is_tensor=hasattr(example, "detach"))
    shape = (*first.shape[1:], first.shape[0]) if channels_first else first.shape
    X, labels = np.empty((rows, *shape), first.dtype), []
    for row in range(rows):
        value, label = _item(dataset, row)
        array = _input_array(value, row)
        if (array.dtype, array.shape) != (first.dtype, first.shape):
            raise _unlike_first(row, f"{array.dtype} {array.shape}", f"{first.dtype} {first.shape}")
        X[row, ...] = np.moveaxis(array, 0, -1) if channels_first else array
        labels.append(label)
    if X.dtype == np.uint8 and X.ndim == 3:  # grey images
        X = X[..., None]
    remarks.others.append(f"Read {counted(rows, 'item')} as {X.dtype} of shape {X.shape[1:]}.")
    return X, labels


def _input_array(value: Any, row: int) -> NDArray[Any]:
    """Return an item's input as an array, with floats as float32 and a text as one object."""
    if isinstance(value, str):
        return np.array(value, dtype=object)
    with suppress(ValueError, RuntimeError):  # parts of several shapes
        array = as_array(value)
        if array.dtype.kind in "biuf":
            return array.astype(np.float32) if array.dtype.kind == "f" else array
    raise GenboundError(
        f"The input of item {row} is a {type(value).__name__}. Make each input one tensor, array, "
        "PIL image or string."
    )


def _has_channels_first(shape: tuple[int, ...], *, is_tensor: bool) -> bool:
    """Return whether an input of this shape is an image of (channels, height, width).

    If the first and the last axis could both be the channels, a tensor is taken to have its
    channels first, and an array to have them last.
    """
    could_be_first = len(shape) == 3 and shape[0] in CHANNEL_COUNTS
    return could_be_first and (is_tensor or shape[2] not in CHANNEL_COUNTS)


def _unlike_first(row: int, found: str, first: str) -> GenboundError:
    """Return the error for an input whose type or shape is not that of the first input."""
    return GenboundError(
        f"The input of item {row} is {found}, but that of item 0 is {first}. "
        "Give all inputs one type and shape in the data set's transform."
    )


def _has_random_transform(dataset: Any) -> bool:
    """Return whether two reads of one item differ, for any of a few evenly spaced items."""

    def content(row: int) -> list[Any]:
        inputs, label = _item(dataset, row)
        parts = inputs.values() if isinstance(inputs, dict) else [inputs]
        arrays = map(as_array, [*parts, label])
        return [array.tolist() if array.dtype.hasobject else array.tobytes() for array in arrays]

    rows = np.linspace(0, len(dataset) - 1, _SECOND_READS, dtype=int).tolist()
    return any(content(row) != content(row) for row in rows)
