"""Decode images of any mode and size into one array of 8-bit pixels."""

import io
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median_low
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from genbound.cautions import about_data
from genbound.data.files import Remarks, require_memory
from genbound.data.wording import counted
from genbound.errors import GenboundError

ImageSource = Path | bytes | Image.Image  # a file, a file's content, or an open image
Pixels = NDArray[np.uint8]
Shape = tuple[int, int, int]  # height, width, channels
T = TypeVar("T")

_LARGEST_CHOSEN_SIDE = 224
# Only these formats are opened, because Pillow runs external programs for some others.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "PPM", "WEBP", "JPEG2000", "AVIF")
_QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap height and width
_WHITE_OF_12_BITS = 16  # the brightest pixel of a 12-bit image, once 16 bits are scaled to 8
_LISTED_FAULTS = 10  # the most unreadable images that a message names


def read_images(
    sources: Mapping[str, ImageSource], side: int | None, origin: str, remarks: Remarks
) -> Pixels:
    """Return the images as one (rows, height, width, channels) array.

    All headers are read first, so that images too large for memory are refused before any of them
    is decoded.

    Args:
        sources: each image, under the name that messages give it.
        side: the height and width to resize to, or None to choose a size from the images.
        origin: where the images come from, such as "3 folders", for messages.
        remarks: receives the notes on what was read and changed, and any warning.
    """
    headers = list(_map_images(_read_header, sources, origin))
    shapes, modes, are_animated = zip(*headers, strict=True)
    shape = _common_shape(shapes, side)
    X = _allocate(len(sources), shape)
    for row, pixels in enumerate(_map_images(lambda each: _decode(each, shape), sources, origin)):
        X[row] = pixels
    are_16_bit = list(map(_is_16_bit, modes))
    if any(are_16_bit) and X.max(axis=(1, 2, 3))[are_16_bit].max() <= _WHITE_OF_12_BITS:
        # These may be 12-bit images in 16-bit files, which have come out nearly black.
        remarks.cautions.append(about_data.DarkImages())

    mode, colours = ("L", "greyscale") if shape[2] == 1 else ("RGB", "colour")
    counts = {
        f"converted to opaque 8-bit {colours}": sum(own != mode for own in modes),
        f"resized to {shape[1]}×{shape[0]}": sum(own[:2] != shape[:2] for own in shapes),
        "cut to the first frame": sum(are_animated),
    }
    phrases = [f"{counted(count, 'image')} {change}" for change, count in counts.items() if count]
    remarks.others.insert(0, f"Read {describe(len(X), shape)} from {origin}.")
    if phrases:
        remarks.others.append(f"Changed: {'; '.join(phrases)}.")
    return X


def resized(X: Pixels, side: int) -> Pixels:
    """Return a (rows, height, width, channels) array with every image stretched to a square."""
    shape = _common_shape([X.shape[1:]], side)
    squares = _allocate(len(X), shape)
    for row, pixels in enumerate(X):
        squares[row] = _stretched(as_image(pixels), shape)
    return squares


def is_image_file(content: bytes) -> bool:
    """Return whether these bytes start as an image file does, in a format that genbound reads."""
    try:
        with _open(content):
            return True
    except Exception:  # Pillow's decoders raise errors of many types
        return False


def as_image(pixels: Pixels) -> Image.Image:
    """Return an array of (height, width) or (height, width, channels) as a PIL image."""
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


def shape_of(image: Image.Image) -> Shape:
    """Return an image's height, width and channels, which are 1 for grey and 3 for colour."""
    return image.height, image.width, 1 if Image.getmodebase(image.mode) == "L" else 3


def describe(rows: int, shape: Sequence[int]) -> str:
    """Return a phrase such as "7 colour images of 60×40 pixels"."""
    kind = "greyscale image" if shape[2] == 1 else "colour image"
    return f"{counted(rows, kind)} of {shape[1]}×{shape[0]} pixels"


def _map_images(
    function: Callable[[Image.Image], T], sources: Mapping[str, ImageSource], origin: str
) -> Iterator[T]:
    """Open each image in turn, and yield the function's result for it.

    Unreadable images are skipped, and then named together in one error at the end.
    """
    faults = []
    for name, source in sources.items():
        try:
            with _open(source) as image:
                result = function(image)
        except UnidentifiedImageError:
            faults.append(f"{name!r} (it is empty, damaged or no image)")
        except Exception as error:  # Pillow's decoders raise errors of many types
            cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
            faults.append(f"{name!r} ({cause})")
        else:
            yield result
    if faults:
        raise GenboundError(
            f"Cannot read {counted(len(faults), 'image')}: {'; '.join(faults[:_LISTED_FAULTS])}. "
            f"Replace each with a whole 8-bit or 16-bit image, or remove it from the {origin}."
        )


@contextmanager
def _open(source: ImageSource) -> Iterator[Image.Image]:
    """Open an image that the caller may change in place. A file is not decoded yet."""
    if isinstance(source, Image.Image):
        yield source.copy()
        return
    Image.init()
    formats = [name for name in _FORMATS if name in Image.OPEN]
    opened = source.open("rb") if isinstance(source, Path) else io.BytesIO(source)
    with opened as file, Image.open(file, formats=formats) as image:
        yield image


def _read_header(image: Image.Image) -> tuple[Shape, str, bool]:
    """Return an image's upright shape, its mode, and whether it has several frames."""
    height, width, channels = shape_of(image)
    # The PNG reader's own getexif() decodes the whole image.
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
    if orientation in _QUARTER_TURNS and image.format != "TIFF":  # TIFFs open upright
        height, width = width, height
    return (height, width, channels), image.mode, getattr(image, "is_animated", False)


def _is_16_bit(mode: str) -> bool:
    """Return whether a mode of Pillow, such as "I;16", is read as 16-bit grey."""
    return mode.startswith("I")


def _decode(image: Image.Image, shape: Shape) -> Pixels:
    """Return an image as upright 8-bit pixels of this shape.

    The scale is fixed by the image's mode. It never depends on the pixels, so that equal values in
    two images stay equal.
    """
    # A large JPEG decodes faster at a reduced size, here at least twice the final size.
    image.draft(None, (2 * max(shape[:2]),) * 2)
    ImageOps.exif_transpose(image, in_place=True)
    mode = "L" if shape_of(image)[2] == 1 else "RGB"
    if _is_16_bit(image.mode) or image.mode == "F":  # convert() would clip these at 255
        values, white = np.asarray(image), 65535 if _is_16_bit(image.mode) else 1
        if not (values.min() >= 0 and values.max() <= white):
            raise GenboundError(
                f"its values run from {values.min():g} to {values.max():g}, outside 0 to {white}"
            )
        image = Image.fromarray(np.rint(values * (255 / white)).astype(np.uint8))
    elif image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return _stretched(image.convert(mode), shape)


def _stretched(image: Image.Image, shape: Shape) -> Pixels:
    """Return an 8-bit image as an array of this shape. No part of the image is cut off."""
    height, width, channels = shape
    image = image.resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(image.convert("L" if channels == 1 else "RGB")).reshape(shape)


def _common_shape(shapes: Sequence[Shape], side: int | None) -> Shape:
    """Return the shape that all images will get, which has colour if any image does.

    The size is a square of `side` if that is given, and otherwise the size of most images. If no
    size has a majority, it is a square of the median shorter side, up to a limit.
    """
    channels = max(shape[2] for shape in shapes)
    if side is None:
        (height, width), count = Counter(shape[:2] for shape in shapes).most_common(1)[0]
        if 2 * count > len(shapes):
            return height, width, channels
        side = min(median_low(min(shape[:2]) for shape in shapes), _LARGEST_CHOSEN_SIDE)
    if side < 1:
        raise GenboundError(
            f"image_size= (--image-size) is {side}. Give a side of 1 pixel or more, such as 32."
        )
    return side, side, channels


def _allocate(rows: int, shape: Shape) -> Pixels:
    """Return an unfilled array for this many images, or refuse if memory cannot hold them."""
    remedy = "Make them smaller with image_size= (--image-size), or use fewer."
    require_memory(rows * math.prod(shape), describe(rows, shape), remedy)
    return np.empty((rows, *shape), np.uint8)
