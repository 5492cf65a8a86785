"""Files that are written whole or not at all, and checked when read."""

import hashlib
import io
import json
import os
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from genbound.capacity import require_memory
from genbound.errors import GenboundError

Arrays = dict[str, NDArray[Any]]
PARTIAL_SUFFIX = ".partial"
_DIGEST = "sha256"
_SURELY_FITS = 2**27


class DamagedFileError(GenboundError):
    """A stored file is not what was written."""


def write_file(path: Path, content: bytes, *, durable: bool = False) -> None:
    """`durable` is for a file that could not be made again if a power cut emptied it."""
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        partial.unlink(missing_ok=True)
        with partial.open("xb") as file:
            file.write(content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise _cannot_write(path, error) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def refuse_link(path: Path) -> None:
    """A link could lead out of someone else's folder."""
    if path.is_symlink():
        raise DamagedFileError(
            f"{path} is a link, which genbound does not follow. Remove it, or put what it leads "
            "to in its place."
        )


def make_folder(path: Path) -> None:
    refuse_link(path)
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise _cannot_write(path, error) from error


def _cannot_write(path: Path, error: OSError) -> GenboundError:
    return GenboundError(
        f"Cannot write {path}: {error.strerror}. Everything finished so far is kept. "
        "Free some space or mend the folder's permissions, then repeat the command."
    )


def write_json(path: Path, value: Any, *, durable: bool = False) -> None:
    content = json.dumps(value, indent=2, allow_nan=False) + "\n"
    write_file(path, content.encode(), durable=durable)


def read_file(path: Path) -> bytes:
    # A link could lead out of someone else's folder, and a pipe would never end.
    if path.is_symlink() or not path.is_file():
        raise DamagedFileError(f"{path} is missing, or is not a plain file.")
    try:
        if (size := path.stat().st_size) > _SURELY_FITS:
            remedy = "If genbound wrote it, use a larger machine. Otherwise remove it."
            require_memory(2 * size, f"Reading {path}", remedy)
        return path.read_bytes()
    except OSError as error:
        raise GenboundError(
            f"Cannot read {path}: {error.strerror}. Mend its permissions."
        ) from error


def write_arrays(path: Path, arrays: Arrays, *, label: str, durable: bool = False) -> None:
    """Store arrays as NPZ. `label` enters the hash, so a file that was moved is noticed."""
    buffer = io.BytesIO()
    named: dict[str, Any] = arrays | {_DIGEST: np.array(_digest(arrays, label))}
    np.savez(buffer, allow_pickle=False, **named)
    write_file(path, buffer.getvalue(), durable=durable)


def read_arrays(path: Path, *, label: str) -> Arrays:
    content = read_file(path)
    try:
        arrays = _unpacked(content)
        intact = str(arrays.pop(_DIGEST)) == _digest(arrays, label)
    except Exception as error:  # the readers of ZIP and NPY raise errors of many types
        raise DamagedFileError(f"{path} is truncated or damaged.") from error
    if not intact:
        raise DamagedFileError(f"{path} does not match its hash.")
    return arrays


def _unpacked(content: bytes) -> Arrays:
    """genbound compresses nothing, so whatever would unpack to more than its size is refused."""
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = archive.infolist()
        if any(member.compress_type != zipfile.ZIP_STORED for member in members):
            raise ValueError("it is compressed")
        if sum(member.file_size for member in members) > len(content):
            raise ValueError("its members overlap")
        arrays: Arrays = {}
        for member in members:
            with archive.open(member) as file:
                array = np.lib.format.read_array(file, allow_pickle=False)
            if array.size > member.file_size:
                raise ValueError("an array has items of no size")
            arrays[member.filename.removesuffix(".npy")] = array
    return arrays


def _digest(arrays: Arrays, label: str) -> str:
    digest = hashlib.sha256(label.encode())
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.str, array.shape]).encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
