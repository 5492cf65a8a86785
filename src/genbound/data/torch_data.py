"""Read a PyTorch data set of (input, label) into memory, once."""

import sys
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from genbound.cautions import Caution, about_data
from genbound.data import pixels
from genbound.data.build import make_dataset
from genbound.data.dataset import CHANNEL_COUNTS, Dataset, TaskKind
from genbound.data.files import require_memory
from genbound.data.wording import counted
from genbound.errors import GenboundError

_SECOND_READS = 64
_SMALLER = "Resize the inputs in the data set's transform, or pass a Subset."


def is_torch_dataset(value: Any) -> bool:
    """Also true of a DataLoader, so that `from_torch_dataset` can say what to pass instead."""
    data = sys.modules.get("torch.utils.data")
    return data is not None and isinstance(value, data.Dataset | data.DataLoader)


def from_torch_dataset(dataset: Any, *, task: TaskKind | None = None) -> Dataset:
    """Floats keep their scale, since that is the one the user's network was written for."""
    rows = _length(dataset)
    from_pil = isinstance(_item(dataset, 0)[0], Image.Image)
    X, labels, changes = (_read_pil if from_pil else _read_arrays)(dataset, rows)
    result = make_dataset(X, labels, task=task, name=type(dataset).__name__)
    read = f"Read {counted(rows, 'item')} as {X.dtype} of shape {X.shape[1:]}."
    cautions = result.cautions + _random_transform(dataset, rows)
    return replace(result, notes=(read, *changes), cautions=cautions)


def _length(dataset: Any) -> int:
    data = sys.modules.get("torch.utils.data")
    if data is not None and isinstance(dataset, data.DataLoader):
        raise GenboundError("X is a DataLoader. Pass its data set instead: loader.dataset.")
    iterable = data is not None and isinstance(dataset, data.IterableDataset)
    if iterable or not hasattr(dataset, "__len__"):
        raise GenboundError(
            "This data set is a stream or has no length, and splits need a fixed set of rows. "
            "Give it __len__ and __getitem__, or collect its items and pass X and y as arrays."
        )
    if len(dataset) == 0:
        raise GenboundError("The data set is empty. Add items.")
    return len(dataset)


def _item(dataset: Any, row: int) -> tuple[Any, Any]:
    try:
        item = dataset[row]
    except Exception as error:
        raise GenboundError(
            f"Reading item {row} of the data set raised {error!r}. Mend or remove that item."
        ) from error
    if not isinstance(item, tuple | list) or len(item) != 2:
        length = f" of {len(item)}" if isinstance(item, tuple | list) else ""
        raise GenboundError(
            f"Item {row} of the data set is a {type(item).__name__}{length}. "
            "Make each item a pair (input, label)."
        )
    return item[0], item[1]


def _array(value: Any) -> NDArray[Any]:
    if hasattr(value, "detach"):
        value = value.detach().cpu().to_dense()
        # NumPy has no bfloat16.
        value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
        value = value.numpy()
    return np.asarray(value)


def _label(value: Any, row: int) -> Any:
    label = _array(value)
    if label.size != 1:
        raise GenboundError(
            f"The label of item {row} has the shape {label.shape}, but must be a single value. "
            "Turn one-hot labels into one with argmax()."
        )
    return label.item()


def _read_pil(dataset: Any, rows: int) -> tuple[NDArray[Any], list[Any], list[str]]:
    images, labels, size = [], [], 0
    conversions: Counter[str] = Counter()
    for row in range(rows):
        image, label = _item(dataset, row)
        if not isinstance(image, Image.Image):
            raise _unlike(row, f"a {type(image).__name__}", "a PIL image")
        if conversion := pixels.conversion_of(image):
            conversions[conversion] += 1
        try:
            images.append(pixels.to_8_bit(image))
        except (OSError, ValueError) as error:
            raise GenboundError(
                f"Cannot read the image of item {row}: {error}. Mend or remove that item."
            ) from error
        labels.append(_label(label, row))
        size += int(np.prod(pixels.shape_of(image)))
        if row + 1 == min(rows, 16):  # enough to estimate the whole
            require_memory(size * rows // (row + 1), counted(rows, "such image"), _SMALLER)
    shapes = [pixels.shape_of(image) for image in images]
    shape = pixels.common_shape(shapes, None)
    X = pixels.allocate(rows, shape)
    for row, image in enumerate(images):
        X[row] = pixels.fitted(image, shape)
    return X, labels, pixels.change_notes(shapes, shape, conversions)


def _read_arrays(dataset: Any, rows: int) -> tuple[NDArray[Any], list[Any], list[str]]:
    example = _item(dataset, 0)[0]
    first = _input(example, 0)
    require_memory(rows * first.nbytes, counted(rows, "such item"), _SMALLER)
    axes = first.ndim == 3 and _channels_come_first(first.shape, hasattr(example, "detach"))
    shape = (*first.shape[1:], first.shape[0]) if axes else first.shape
    X, labels = np.empty((rows, *shape), first.dtype), []
    for row in range(rows):
        value, label = _item(dataset, row)
        array = _input(value, row)
        if (array.dtype, array.shape) != (first.dtype, first.shape):
            raise _unlike(row, f"{array.dtype} {array.shape}", f"{first.dtype} {first.shape}")
        X[row, ...] = np.moveaxis(array, 0, -1) if axes else array
        labels.append(_label(label, row))
    notes = ["The channels were moved to the last axis."] if axes else []
    if X.dtype == np.float32:
        notes.append("The values keep the scale that the data set gave them.")
    return X[..., None] if X.dtype == np.uint8 and X.ndim == 3 else X, labels, notes


def _input(value: Any, row: int) -> NDArray[Any]:
    if isinstance(value, str):
        return np.array(value, dtype=object)
    remedy = "Make each input one tensor, array, PIL image or string."
    try:
        array = _array(value)
    except (ValueError, RuntimeError) as error:
        raise GenboundError(f"The input of item {row} has several parts. {remedy}") from error
    if array.dtype.kind not in "biuf":
        raise GenboundError(f"The input of item {row} is a {type(value).__name__}. {remedy}")
    return array.astype(np.float32) if array.dtype.kind == "f" else array


def _channels_come_first(shape: tuple[int, ...], is_tensor: bool) -> bool:
    """Where both ends could be channels, tensors have them first and NumPy arrays last."""
    return shape[0] in CHANNEL_COUNTS and (is_tensor or shape[2] not in CHANNEL_COUNTS)


def _unlike(row: int, this: str, first: str) -> GenboundError:
    return GenboundError(
        f"The input of item {row} is {this}, but that of item 0 is {first}. "
        "Give all inputs one type and shape in the data set's transform."
    )


def _random_transform(dataset: Any, rows: int) -> tuple[Caution, ...]:
    def content(row: int) -> list[Any]:
        arrays = map(_array, _item(dataset, row))
        return [array.tolist() if array.dtype.hasobject else array.tobytes() for array in arrays]

    for row in np.linspace(0, rows - 1, _SECOND_READS, dtype=int).tolist():
        if content(row) != content(row):
            return (about_data.RandomTransform(),)
    return ()
