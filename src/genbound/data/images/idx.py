"""IDX files, the format of MNIST: a type, the dimensions, then the values."""

import gzip
import hashlib
import math
import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from genbound.data.images.listing import is_hidden
from genbound.data.images.stored import Stored
from genbound.data.memory import require_memory
from genbound.data.wording import counted, listing
from genbound.errors import GenboundError

_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_NAME = re.compile(r"[-_.](idx\d?|ubyte)(\.gz)?$", re.IGNORECASE)
_IMAGE_STARTS = (b"\0\0\x08\x03", b"\0\0\x08\x04")
_GZIP_FAULTS = (gzip.BadGzipFile, EOFError, zlib.error)
_CHUNK = 1 << 20
_COPY_AGAIN = "Copy or download it again."


@dataclass(frozen=True)
class _Content:
    values: NDArray[Any]
    md5: str  # of the unpacked file


def is_idx(path: Path) -> bool:
    """By name, so that a damaged file is still recognised, or else by content."""
    if not path.is_file():
        return False
    if _NAME.search(path.name):
        return True
    try:
        with _open(path) as file:
            return file.read(4) in _IMAGE_STARTS
    except _GZIP_FAULTS:
        return False


def find_images_file(folder: Path) -> Path | None:
    """The folder's only IDX file of images, or its only one of training images."""
    files = {
        path.name.removesuffix(".gz"): path
        for path in sorted(folder.iterdir(), reverse=True)  # an unpacked copy comes last, and wins
        if "images" in path.name and not is_hidden(path.name)
        if _NAME.search(path.name) and path.is_file()
    }
    names = sorted([name for name in files if "train" in name] or files)
    if len(names) > 1:
        raise GenboundError(
            f"{str(folder)!r} holds several IDX files of images: {listing(names)}. Name one."
        )
    return files[names[0]] if names else None


def read_idx_pair(images_path: Path, labels_path: Path | None = None) -> Stored:
    images = _read(images_path, dimensions=(3, 4))
    X = images.values if images.values.ndim == 4 else images.values[..., None]
    if X.dtype != np.uint8 or X.shape[3] not in (1, 3):
        raise GenboundError(
            f"{str(images_path)!r} holds {X.dtype} values of shape {images.values.shape}, not "
            "8-bit images of 1 or 3 channels. Save other arrays with numpy.savez(path, X=X, y=y)."
        )
    labels_path = labels_path or _labels_beside(images_path)
    labels = _read(labels_path, dimensions=(1,))
    if len(X) != len(labels.values):
        raise GenboundError(
            f"{str(images_path)!r} has {counted(len(X), 'image')} but {labels_path.name!r} has "
            f"{counted(len(labels.values), 'label')}. Use two files that belong together."
        )
    y = labels.values.astype(np.float64 if labels.values.dtype.kind == "f" else np.int64)
    return Stored(X, y, (images_path.name, labels_path.name), (images.md5, labels.md5))


def _labels_beside(images_path: Path) -> Path:
    stem = images_path.name.removesuffix(".gz")
    wanted = re.sub(r"idx[34]", "idx1", stem.replace("images", "labels"))
    if wanted == stem:
        raise GenboundError(
            f"Cannot tell which file holds the labels of {str(images_path)!r}. Give the two "
            "files the same name, but with 'images' in one and 'labels' in the other."
        )
    for name in (wanted, f"{wanted}.gz"):
        if images_path.with_name(name).is_file():
            return images_path.with_name(name)
    raise GenboundError(
        f"{str(images_path)!r} has no labels. Put {wanted!r} or {wanted + '.gz'!r} beside it."
    )


@contextmanager
def _open(path: Path) -> Iterator[BufferedIOBase]:
    with path.open("rb") as file:
        # Browsers unpack a download and keep its name, so the suffix proves nothing.
        if file.peek(2)[:2] == b"\x1f\x8b":
            with gzip.GzipFile(fileobj=file) as unpacked:
                yield unpacked
        else:
            yield file


def _read(path: Path, dimensions: tuple[int, ...]) -> _Content:
    try:
        with _open(path) as file:
            return _parse(file, repr(str(path)), dimensions)
    except _GZIP_FAULTS as error:
        raise GenboundError(
            f"{str(path)!r} is a truncated or damaged gzip file ({error}). {_COPY_AGAIN}"
        ) from error


def _parse(file: BufferedIOBase, name: str, dimensions: tuple[int, ...]) -> _Content:
    magic = file.read(4)
    if len(magic) < 4 or magic[:2] != b"\0\0" or magic[2] not in _TYPES:
        raise GenboundError(f"{name} does not start as an IDX file does. {_COPY_AGAIN}")
    if magic[3] not in dimensions:
        raise GenboundError(
            f"{name} has {counted(magic[3], 'dimension')}, but images have 3 or 4 and labels "
            "have 1. Name the file of images, with its labels beside it, or copy both again."
        )
    sizes = file.read(4 * magic[3])
    if len(sizes) < 4 * magic[3]:
        raise GenboundError(f"{name} is truncated within its header. {_COPY_AGAIN}")
    shape, dtype = struct.unpack(f">{magic[3]}I", sizes), np.dtype(_TYPES[magic[2]])
    size = math.prod(shape) * dtype.itemsize
    claim = f"the shape {shape} in its header"
    if size == 0:
        raise GenboundError(f"{name} is empty, by {claim}. {_COPY_AGAIN}")
    require_memory(size, f"{name}, by {claim},", "If that shape is wrong, copy the file again.")
    # Memory grows with the bytes that are there, and never beyond what the header claims.
    body = bytearray()
    while len(body) < size and (chunk := file.read(min(_CHUNK, size - len(body)))):
        body += chunk
    if len(body) < size:
        raise GenboundError(
            f"{name} is truncated or damaged: {claim} needs {size:,} bytes, and it has "
            f"{len(body):,}. {_COPY_AGAIN}"
        )
    if file.read(1):  # also makes gzip compare its checksum
        raise GenboundError(f"{name} is damaged: it is longer than {claim} allows. {_COPY_AGAIN}")
    digest = hashlib.md5(magic + sizes, usedforsecurity=False)
    digest.update(body)
    return _Content(np.frombuffer(body, dtype).reshape(shape), digest.hexdigest())
