"""Bring images of any mode and size to one shape and one scale."""

from collections import Counter
from collections.abc import Sequence
from statistics import median_low

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from genbound.data.memory import require_memory
from genbound.data.wording import counted
from genbound.errors import GenboundError

Pixels = NDArray[np.uint8]
Shape = tuple[int, int, int]  # height, width, channels

LARGEST_CHOSEN_SIDE = 224
_GREY_MODES = ("1", "L", "LA", "La", "F")


def is_deep(image: Image.Image) -> bool:
    return image.mode.startswith("I")


def shape_of(image: Image.Image) -> Shape:
    return image.height, image.width, 1 if image.mode in _GREY_MODES or is_deep(image) else 3


def conversion_of(image: Image.Image) -> str | None:
    """What `to_8_bit` does to this image, in words; known before it is decoded."""
    if is_deep(image):
        return "scaled from 16 to 8 bits"
    if image.mode == "F":
        return "scaled from the range 0 to 1 to 8 bits"
    if image.has_transparency_data:
        return "laid on white where transparent"
    if image.mode in ("L", "RGB"):
        return None
    kind = {"P": "a palette", "1": "black and white"}.get(image.mode, image.mode)
    return f"converted from {kind}"


def to_8_bit(image: Image.Image) -> Image.Image:
    """The image in mode L or RGB. The scale is fixed: it never depends on the pixels."""
    if is_deep(image) or image.mode == "F":  # convert() would clip these at 255
        values, white = np.asarray(image), 65535 if is_deep(image) else 1
        if not (values.min() >= 0 and values.max() <= white):
            raise GenboundError(
                f"its values run from {values.min():g} to {values.max():g}, outside 0 to {white}"
            )
        return Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
    mode = "L" if shape_of(image)[2] == 1 else "RGB"
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert(mode)


def common_shape(shapes: Sequence[Shape], side: int | None) -> Shape:
    """The size asked for, else that of most images, else a square that suits the typical one."""
    channels = max(shape[2] for shape in shapes)
    if side is None:
        (height, width), count = Counter(shape[:2] for shape in shapes).most_common(1)[0]
        if 2 * count > len(shapes):
            return height, width, channels
        side = min(median_low(min(shape[:2]) for shape in shapes), LARGEST_CHOSEN_SIDE)
    return side, side, channels


def fitted(image: Image.Image, shape: Shape) -> Pixels:
    """An 8-bit image as an array of this shape. It is stretched, so that no part is cut off."""
    height, width, channels = shape
    image = image.resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(image.convert("L" if channels == 1 else "RGB")).reshape(shape)


def allocate(rows: int, shape: Shape) -> Pixels:
    require_memory(
        rows * shape[0] * shape[1] * shape[2],
        describe(rows, shape),
        "Make them smaller with image_size= (--image-size), or use fewer.",
    )
    return np.empty((rows, *shape), np.uint8)


def resized(X: Pixels, side: int) -> Pixels:
    shape = (side, side, X.shape[3])
    result = allocate(len(X), shape)
    for row, pixels in enumerate(X):
        result[row] = fitted(Image.fromarray(pixels[..., 0] if shape[2] == 1 else pixels), shape)
    return result


def describe(rows: int, shape: Sequence[int]) -> str:
    kind = "greyscale image" if shape[2] == 1 else "colour image"
    return f"{counted(rows, kind)} of {shape[1]}×{shape[0]} pixels"


def change_notes(shapes: Sequence[Shape], shape: Shape, conversions: Counter[str]) -> list[str]:
    changes = conversions + Counter(
        {
            f"resized to {shape[1]}×{shape[0]}": sum(old[:2] != shape[:2] for old in shapes),
            "converted from greyscale to colour": sum(old[2] != shape[2] for old in shapes),
        }
    )
    told = [f"{counted(count, 'image')} {change}" for change, count in changes.items()]
    return [f"Changed: {'; '.join(told)}."] if told else []
