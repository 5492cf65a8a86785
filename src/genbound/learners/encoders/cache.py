"""Keep computed features in the user's cache, where nobody else can read them.

Rows are cached in chunks, and each chunk's file is named by a hash of its rows. So work that was
interrupted is not lost, and rows that have changed are computed anew.
"""

import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import platformdirs
from numpy.typing import NDArray

Matrix = NDArray[np.float32]
Compute = Callable[[NDArray[Any]], Matrix]  # from some rows to their features

_IMAGES_IN_A_FILE = 256
# Only texts of equal length share a batch, so a chunk needs many texts to fill its batches.
_TEXTS_IN_A_FILE = 2048


def cached_features(rows: NDArray[Any], compute: Compute, *, key: str) -> Matrix:
    """Return `compute(rows)`, computed and stored for one file's worth of rows at a time.

    Args:
        rows: images, or texts in an array of objects.
        compute: returns the features of some rows, with the shape (rows, features).
        key: names everything else that the features depend on, such as the model and the device.
    """
    if not len(rows):  # a blank row shows how many features there are
        blank = np.full((1, *rows.shape[1:]), "" if rows.dtype == object else 0, rows.dtype)
        return compute(blank)[:0]
    folder = platformdirs.user_cache_path("genbound", appauthor=False) / "features"
    is_private = _make_private(folder)
    rows_in_a_file = _TEXTS_IN_A_FILE if rows.dtype == object else _IMAGES_IN_A_FILE
    parts = []
    for start in range(0, len(rows), rows_in_a_file):
        chunk = np.ascontiguousarray(rows[start : start + rows_in_a_file])
        path = folder / _file_name(chunk, key)
        features = _read(path)
        if features is None:
            features = compute(chunk)
            if is_private:
                with suppress(OSError):  # `_read` passes over a file that was left unfinished
                    path.touch(mode=0o600)
                    np.savez(path, features=features)
        parts.append(features)
    return np.concatenate(parts)


def _file_name(chunk: NDArray[Any], key: str) -> str:
    """Return the name of the file for the features of these rows under `key`."""
    digest = hashlib.sha256(f"{key} {chunk.shape} {chunk.dtype}".encode())
    digest.update(json.dumps(chunk.tolist()).encode() if chunk.dtype == object else chunk.data)
    return f"{digest.hexdigest()}.npz"


def _make_private(folder: Path) -> bool:
    """Create the folder if needed, and shut other users out. Return whether that worked."""
    with suppress(OSError):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
        return True
    return False


def _read(path: Path) -> Matrix | None:
    """Return a file's features, or None if the file is missing or damaged."""
    try:
        with path.open("rb") as file:
            return np.asarray(np.load(file)["features"])  # A wrong checksum raises BadZipFile.
    except (OSError, ValueError, EOFError, LookupError, RuntimeError, BadZipFile):
        return None
