"""Decode images of any mode and size, to one shape and one scale."""

import io
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from statistics import median_low

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from genbound.cautions import about_data
from genbound.data.files import Remarks, require_memory
from genbound.data.wording import counted
from genbound.errors import GenboundError

Source = Path | bytes | Image.Image
Faults = dict[str, str]
Pixels = NDArray[np.uint8]
Shape = tuple[int, int, int]  # height, width, channels

LARGEST_CHOSEN_SIDE = 224
_GREY_MODES = ("1", "L", "LA", "La", "F")
# Files are recognised by content, and some of Pillow's other formats run outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "PPM", "WEBP", "JPEG2000", "AVIF")
_QUARTER_TURNS = (5, 6, 7, 8)
_WHITE_OF_12_BITS = 16


def read_images(
    sources: Mapping[str, Source], side: int | None, origin: str, remarks: Remarks
) -> Pixels:
    """The images, which the keys name in messages. Their size is checked before any is decoded."""
    shapes, conversions, deep_rows = _read_headers(sources, origin)
    shape = common_shape(shapes, side)
    X = allocate(len(shapes), shape)
    faults: Faults = {}
    for row, (name, source) in enumerate(sources.items()):
        with _noting(faults, name), _open(source) as image:
            image.draft(None, (2 * max(shape[:2]),) * 2)  # large JPEGs decode faster when reduced
            ImageOps.exif_transpose(image, in_place=True)
            X[row] = fitted(to_8_bit(image), shape)
    _refuse(faults, origin)
    if deep_rows and max(X[row].max() for row in deep_rows) <= _WHITE_OF_12_BITS:
        remarks.cautions.append(about_data.DarkImages())
    remarks.others.insert(0, f"Read {describe(len(X), shape)} from {origin}.")
    remarks.others += change_notes(shapes, shape, conversions)
    return X


def _read_headers(
    sources: Mapping[str, Source], origin: str
) -> tuple[list[Shape], Counter[str], list[int]]:
    """Each image's upright shape, the conversions needed, and the rows of 16-bit images."""
    shapes, deep_rows = [], []
    conversions: Counter[str] = Counter()
    faults: Faults = {}
    for row, (name, source) in enumerate(sources.items()):
        with _noting(faults, name), _open(source) as image:
            height, width, channels = shape_of(image)
            # The PNG reader's own getexif() decodes the whole image.
            orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
            if orientation in _QUARTER_TURNS and image.format != "TIFF":  # TIFFs open upright
                height, width = width, height
            shapes.append((height, width, channels))
            if orientation in range(2, 9):
                conversions["turned upright"] += 1
            if conversion := conversion_of(image):
                conversions[conversion] += 1
            if getattr(image, "is_animated", False):
                conversions["cut to the first frame"] += 1
            if is_deep(image):
                deep_rows.append(row)
    _refuse(faults, origin)
    return shapes, conversions, deep_rows


@contextmanager
def _open(source: Source) -> Iterator[Image.Image]:
    if isinstance(source, Image.Image):
        yield source.copy()
        return
    Image.init()
    formats = [name for name in _FORMATS if name in Image.OPEN]
    opened = source.open("rb") if isinstance(source, Path) else io.BytesIO(source)
    with opened as file, Image.open(file, formats=formats) as image:
        yield image


@contextmanager
def _noting(faults: Faults, name: str) -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError:
        faults[name] = "it is empty, damaged or no image"
    except Exception as error:  # Pillow's decoders raise errors of many types
        faults[name] = getattr(error, "strerror", None) or str(error) or type(error).__name__


def _refuse(faults: Faults, origin: str, limit: int = 10) -> None:
    if faults:
        shown = "; ".join(f"{name!r} ({why})" for name, why in list(faults.items())[:limit])
        more = f"; and {len(faults) - limit:,} more" if len(faults) > limit else ""
        raise GenboundError(
            f"Cannot read {counted(len(faults), 'image')}: {shown}{more}. "
            f"Replace each with a whole 8-bit or 16-bit image, or remove it from the {origin}."
        )


def is_image_file(content: bytes) -> bool:
    faults: Faults = {}
    with _noting(faults, ""), _open(content):
        pass
    return not faults


def as_image(pixels: Pixels) -> Image.Image:
    return Image.fromarray(pixels[..., 0] if pixels.shape[2:] == (1,) else pixels)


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
    if side < 1:
        raise GenboundError(
            f"image_size= (--image-size) is {side}. Give a side of 1 pixel or more, such as 32."
        )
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
    shape = common_shape([X.shape[1:]], side)
    result = allocate(len(X), shape)
    for row, pixels in enumerate(X):
        result[row] = fitted(as_image(pixels), shape)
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
