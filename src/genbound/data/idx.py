"""Read IDX files, the format of MNIST.

A file holds two zero bytes, a byte for the type of its values, a byte for the number of
dimensions, the size of each dimension in four bytes, and then the values. The images are in one
file, and their labels in another.
"""

import hashlib
import math
import re
import struct
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from genbound.data.build import make_dataset
from genbound.data.dataset import Dataset
from genbound.data.files import COPY_AGAIN, File, ReadOptions, decompressed, require_memory
from genbound.data.folders import is_hidden
from genbound.data.pixels import Pixels, describe, resized
from genbound.data.wording import counted, listing
from genbound.errors import GenboundError

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_NAME = re.compile(r"[-_.](idx\d?|ubyte)(\.gz)?$", re.IGNORECASE)
_IMAGE_STARTS = (b"\0\0\x08\x03", b"\0\0\x08\x04")  # unsigned bytes, in 3 or 4 dimensions
_CHUNK = 1 << 20


@dataclass(frozen=True)
class ImageArrays:
    """These images were stored as arrays of one shape, and so need no decoding.

    Attributes:
        X: the (rows, height, width, channels) pixels.
        y: the labels.
        md5: the checksum of each file that was read, once unpacked, by the file's name.
    """

    X: Pixels
    y: NDArray[Any]
    md5: dict[str, str]

    def to_dataset(self, name: str, options: ReadOptions) -> Dataset:
        """Return the images as a Dataset, resized if asked. Whole-number labels are classes."""
        X, task, side = self.X, options.task, options.image_size
        notes = [f"Read {describe(len(X), X.shape[1:])} from {listing(self.md5)}."]
        if side is not None and X.shape[1:3] != (side, side):
            X = resized(X, side)
            notes.append(f"Changed: every image resized to {side}×{side}.")
        if task is None and self.y.dtype.kind != "f":
            task = "classification"
        return replace(make_dataset(X, self.y, task=task, name=name), notes=tuple(notes))


def is_idx(file: File) -> bool:
    """Return whether a file has the name of an IDX file, or starts as IDX images do."""
    return bool(_NAME.search(file.path.name)) or file.content.startswith(_IMAGE_STARTS)


def read_idx(file: File) -> Dataset:
    """Return the images of an IDX file as a Dataset, with the labels of the file beside it."""
    file.options.refuse_table_options("Images", "image_size")
    return read_idx_pair(file.path).to_dataset(file.path.name, file.options)


def find_images_file(folder: Path) -> Path | None:
    """Return a folder's IDX file of images, or None. Training images are preferred to others."""
    files = {
        path.name.removesuffix(".gz"): path
        for path in sorted(folder.glob("*images*"), reverse=True)  # so an unpacked copy wins
        if _NAME.search(path.name) and path.is_file() and not is_hidden(path.name)
    }
    names = sorted([name for name in files if "train" in name] or files)
    if len(names) > 1:
        raise GenboundError(
            f"{str(folder)!r} holds several IDX files of images: {listing(names)}. Name one."
        )
    return files[names[0]] if names else None


def read_idx_pair(images_path: Path) -> ImageArrays:
    """Return the images of an IDX file, and the labels of the file beside it."""
    images, images_md5 = _read_array(images_path, dimensions=(3, 4))
    X = images if images.ndim == 4 else images[..., None]
    if X.dtype != np.uint8 or X.shape[3] not in (1, 3):
        raise GenboundError(
            f"{str(images_path)!r} holds {X.dtype} values of shape {images.shape}, not "
            "8-bit images of 1 or 3 channels. Save other arrays with numpy.savez(path, X=X, y=y)."
        )
    labels_path = _labels_beside(images_path)
    labels, labels_md5 = _read_array(labels_path, dimensions=(1,))
    if len(X) != len(labels):
        raise GenboundError(
            f"{str(images_path)!r} has {counted(len(X), 'image')} but {labels_path.name!r} has "
            f"{counted(len(labels), 'label')}. Use two files that belong together."
        )
    y = labels.astype(np.float64 if labels.dtype.kind == "f" else np.int64)
    return ImageArrays(X, y, {images_path.name: images_md5, labels_path.name: labels_md5})


def _labels_beside(images_path: Path) -> Path:
    """Return the file of labels whose name matches that of a file of images."""
    stem = images_path.name.removesuffix(".gz")
    wanted = re.sub(r"idx[34]", "idx1", stem.replace("images", "labels"))
    for name in (wanted, f"{wanted}.gz"):
        if wanted != stem and images_path.with_name(name).is_file():
            return images_path.with_name(name)
    raise GenboundError(
        f"{str(images_path)!r} has no labels. They must lie beside it under the same name, but "
        "with 'labels' in place of 'images', and 'idx1' in place of 'idx3'."
    )


def _read_array(path: Path, dimensions: tuple[int, ...]) -> tuple[NDArray[Any], str]:
    """Return an IDX file's values, and the MD5 checksum of the unpacked file.

    The file is refused if it is damaged, or if its number of dimensions is not among `dimensions`.
    """
    name = repr(str(path))
    with decompressed(path) as file:
        magic = file.read(4)  # two zeros, the type, and the number of dimensions
        if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _TYPES:
            raise GenboundError(f"{name} does not start as an IDX file does. {COPY_AGAIN}")
        if magic[3] not in dimensions:
            raise GenboundError(
                f"{name} has {counted(magic[3], 'dimension')}, but images have 3 or 4 and labels "
                "have 1. Name the file of images, with its labels beside it, or copy both again."
            )
        sizes = file.read(4 * magic[3])  # If too few come, `decompressed` reports a damaged file.
        shape, dtype = struct.unpack(f">{magic[3]}I", sizes), np.dtype(_TYPES[magic[2]])
        size, claim = math.prod(shape) * dtype.itemsize, f"the shape {shape} in its header"
        require_memory(size, f"{name}, by {claim},", "If that shape is wrong, copy the file again.")
        # Reading in chunks wastes no memory if the file is far shorter or longer than it claims.
        body = bytearray()
        while len(body) <= size and (chunk := file.read(_CHUNK)):
            body += chunk
    if not body or len(body) != size:
        raise GenboundError(f"{name} is empty, or does not match {claim}. {COPY_AGAIN}")
    digest = hashlib.md5(magic + sizes, usedforsecurity=False)
    digest.update(body)
    return np.frombuffer(body, dtype).reshape(shape), digest.hexdigest()
