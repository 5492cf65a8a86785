"""Tell which kind of images a source is, and read it."""

from dataclasses import fields
from pathlib import Path

from genbound.data.dataset import Dataset
from genbound.data.images import idx
from genbound.data.images.folder import read_folder
from genbound.data.images.listing import list_images
from genbound.data.images.named import NAMED_SETS, read_named
from genbound.data.options import ReadOptions
from genbound.errors import GenboundError

_IMAGE_OPTIONS = ("task", "image_size")


def read_images(source: str | Path, options: ReadOptions) -> Dataset | None:
    """An image folder, IDX files or a named set; None if the source is none of these.

    A file, or a folder with images, comes before the set of its name.
    """
    path = Path(source)
    try:
        images_file = idx.find_images_file(path) if path.is_dir() else None
        if images_file or idx.is_idx(path):
            side, images_file = _image_size(options), images_file or path
            return idx.read_idx_pair(images_file).dataset(images_file.name, options.task, side)
        if path.is_dir() and (found := list_images(path)):
            name = path.resolve().name
            name += " (image folder)" if name in NAMED_SETS else ""
            return read_folder(found, name, options.task, _image_size(options))
        if str(source) in NAMED_SETS and not path.is_file():
            return read_named(str(source), options.task, _image_size(options))
    except OSError as error:
        raise GenboundError(
            f"Cannot read {str(error.filename or path)!r}: {error.strerror or error}. "
            "Check that it is whole and that you may read it."
        ) from error
    return None


def _image_size(options: ReadOptions) -> int | None:
    """The size asked for, once the options are known to suit images."""
    unsuitable = [
        f"{field.name}= (--{field.name.replace('_', '-')})"
        for field in fields(options)
        if field.name not in _IMAGE_OPTIONS and getattr(options, field.name) != field.default
    ]
    if unsuitable:
        raise GenboundError(
            f"Images have no columns and bring their own labels. Leave out {', '.join(unsuitable)}."
            + (" To group images, use an NPZ file with X, y and groups." if options.groups else "")
        )
    side = options.image_size
    if side is not None and side < 1:
        raise GenboundError(
            f"image_size= (--image-size) is {side}. Give a side of 1 pixel or more, such as 32."
        )
    return side
