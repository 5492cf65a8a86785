"""Files that are written whole or not at all, and checked when read."""

import hashlib
import io
import json
import os
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from genbound.errors import GenboundError

Arrays = dict[str, NDArray[Any]]
PARTIAL_SUFFIX = ".partial"
_DIGEST = "sha256"


class DamagedFileError(GenboundError):
    """A stored file is not what was written."""


def write_file(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}{PARTIAL_SUFFIX}")
    try:
        partial.unlink(missing_ok=True)
        with partial.open("xb") as file:
            file.write(content)
        partial.replace(path)
    except OSError as error:
        raise _cannot_write(path, error) from error
    finally:
        if partial.exists():
            partial.unlink()


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise _cannot_write(path, error) from error


def _cannot_write(path: Path, error: OSError) -> GenboundError:
    return GenboundError(
        f"Cannot write {path}: {error.strerror}. Everything finished so far is kept. "
        "Free some space or mend the folder's permissions, then repeat the command."
    )


def write_json(path: Path, value: Any) -> None:
    write_file(path, (json.dumps(value, indent=2, allow_nan=False) + "\n").encode())


def read_file(path: Path) -> bytes:
    # A link could lead out of someone else's folder, and a pipe would never end.
    if path.is_symlink() or not path.is_file():
        raise DamagedFileError(f"{path} is missing, or is not a plain file.")
    try:
        return path.read_bytes()
    except OSError as error:
        raise GenboundError(
            f"Cannot read {path}: {error.strerror}. Mend its permissions."
        ) from error


def write_arrays(path: Path, arrays: Arrays, *, label: str) -> None:
    """Store arrays as NPZ. `label` enters the hash, so a file that was moved is noticed."""
    buffer = io.BytesIO()
    named: dict[str, Any] = arrays | {_DIGEST: np.array(_digest(arrays, label))}
    np.savez(buffer, allow_pickle=False, **named)
    write_file(path, buffer.getvalue())


def read_arrays(path: Path, *, label: str) -> Arrays:
    content = read_file(path)
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            arrays: Arrays = {name: archive[name] for name in archive.files}
        intact = str(arrays.pop(_DIGEST)) == _digest(arrays, label)
    except (
        ValueError, TypeError, KeyError, AttributeError, EOFError, OSError, RuntimeError,
        MemoryError, zipfile.BadZipFile, zlib.error,
    ) as error:  # fmt: skip
        raise DamagedFileError(f"{path} is truncated or damaged.") from error
    if not intact:
        raise DamagedFileError(f"{path} does not match its hash.")
    return arrays


def _digest(arrays: Arrays, label: str) -> str:
    digest = hashlib.sha256(label.encode())
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.str, array.shape]).encode())
        digest.update(array.tobytes())
    return digest.hexdigest()
