"""Read a folder that holds a folder of images for each class."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import pandas as pd
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from genbound.data.build import make_dataset
from genbound.data.dataset import Dataset, TaskKind
from genbound.data.images import pixels
from genbound.data.images.listing import Listing
from genbound.data.wording import counted, listing
from genbound.errors import Caution, GenboundError

# Files are recognised by content, and some of Pillow's other formats run outside programs.
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "PPM", "WEBP", "JPEG2000", "AVIF")
_QUARTER_TURNS = (5, 6, 7, 8)
_WHITE_OF_12_BITS = 16

Faults = dict[str, str]


def read_folder(found: Listing, name: str, task: TaskKind | None, side: int | None) -> Dataset:
    labels = _numbers(found.labels) if task == "regression" else found.labels
    shapes, conversions, deep_rows = _read_headers(found)
    shape = pixels.common_shape(shapes, side)
    X = pixels.allocate(len(shapes), shape)
    dataset = make_dataset(X, labels, task=task or "classification", name=name)
    faults: Faults = {}
    for row, (path, row_id) in enumerate(zip(found.files, found.ids, strict=True)):
        with _noting(faults, row_id), _open(path) as image:
            image.draft(None, (2 * max(shape[:2]),) * 2)  # large JPEGs decode faster when reduced
            ImageOps.exif_transpose(image, in_place=True)
            X[row] = pixels.fitted(pixels.to_8_bit(image), shape)
    _refuse(faults)
    cautions = [*dataset.cautions, *found.cautions]
    if deep_rows and max(X[row].max() for row in deep_rows) <= _WHITE_OF_12_BITS:
        message = (
            "The 16-bit images use at most 12 of their bits, so they are nearly black in 8 bits. "
            "Scale them yourself and pass them as an array or an NPZ file."
        )
        cautions.append(Caution("dark_images", message))
    read = f"Read {pixels.describe(len(X), shape)} from {len(set(found.labels)):,} folders."
    return replace(
        dataset,
        index=pd.Index(found.ids, name="file"),
        notes=(read, *found.notes, *pixels.change_notes(shapes, shape, conversions)),
        cautions=tuple(cautions),
    )


def _read_headers(found: Listing) -> tuple[list[pixels.Shape], Counter[str], list[int]]:
    """Each image's upright shape, the conversions needed, and the rows of 16-bit images."""
    shapes, deep_rows = [], []
    conversions: Counter[str] = Counter()
    faults: Faults = {}
    for row, (path, row_id) in enumerate(zip(found.files, found.ids, strict=True)):
        with _noting(faults, row_id), _open(path) as image:
            height, width, channels = pixels.shape_of(image)
            # The PNG reader's own getexif() decodes the whole image.
            orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation)
            if orientation in _QUARTER_TURNS and image.format != "TIFF":  # TIFFs open upright
                height, width = width, height
            shapes.append((height, width, channels))
            if orientation in range(2, 9):
                conversions["turned upright"] += 1
            if conversion := pixels.conversion_of(image):
                conversions[conversion] += 1
            if getattr(image, "is_animated", False):
                conversions["cut to the first frame"] += 1
            if pixels.is_deep(image):
                deep_rows.append(row)
    _refuse(faults)
    return shapes, conversions, deep_rows


@contextmanager
def _open(path: Path) -> Iterator[Image.Image]:
    Image.init()
    formats = [name for name in _FORMATS if name in Image.OPEN]
    with path.open("rb") as file, Image.open(file, formats=formats) as image:
        yield image


@contextmanager
def _noting(faults: Faults, row_id: str) -> Iterator[None]:
    try:
        yield
    except UnidentifiedImageError:
        faults[row_id] = "it is empty, damaged or no image"
    except Exception as error:  # Pillow's decoders raise errors of many types
        faults[row_id] = getattr(error, "strerror", None) or str(error) or type(error).__name__


def _refuse(faults: Faults, limit: int = 10) -> None:
    if faults:
        shown = "; ".join(f"{name!r} ({why})" for name, why in list(faults.items())[:limit])
        more = f"; and {len(faults) - limit:,} more" if len(faults) > limit else ""
        raise GenboundError(
            f"Cannot read {counted(len(faults), 'image')}: {shown}{more}. "
            "Replace each with a whole 8-bit or 16-bit image, or move it out of the folder."
        )


def _numbers(labels: list[str]) -> list[float]:
    try:
        return [float(label) for label in labels]
    except ValueError:
        raise GenboundError(
            "For regression each folder's name must be a number, but the folders are "
            f"{listing(sorted(set(labels)))}. Rename them, or leave out task= (--task)."
        ) from None
