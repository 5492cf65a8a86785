"""Write files whole or not at all, and check them when they are read.

A folder may have been damaged, or may come from someone else. So reading follows no link, runs no
code, and never unpacks more bytes than the file has. Stored arrays carry a hash of their content.
"""

import hashlib
import io
import json
import os
import re
import zipfile
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from genbound.errors import GenboundError

Arrays = dict[str, NDArray[Any]]  # by name
_DIGEST = "sha256"  # the name under which an NPZ file holds its own hash


class DamagedFileError(GenboundError):
    """This error says that a stored file is missing, or has changed since it was written."""


def write_file(path: Path, content: bytes, *, durable: bool = False, private: bool = True) -> None:
    """Write a file whole, or leave it as it was.

    The content goes to a hidden partial file, which then takes the file's place in one step.

    Args:
        durable: wait until the content is on the disk. Use this for a file that could not be made
            again after a power cut.
        private: let only the owner read the file. Otherwise a file that exists keeps its mode.
    """
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        partial.unlink(missing_ok=True)
        # Mode 600 is for the owner alone, and 666 leaves the choice to the user's umask.
        partial.touch(0o600 if private else 0o666, exist_ok=False)
        with partial.open("wb") as file:
            if path.is_file() and not path.is_symlink():
                with suppress(OSError):  # Some file systems have no modes.
                    partial.chmod(path.stat().st_mode & (0o700 if private else 0o777))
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


def is_partial(path: Path) -> bool:
    """Return whether a file has the name of a partial file, which a killed `write_file` leaves."""
    return re.fullmatch(r"\..+\.\d+\.partial", path.name) is not None


def has_digest(path: Path) -> bool:
    """Return whether a file is an archive with a stored hash, as `write_arrays` writes them."""
    try:
        with zipfile.ZipFile(io.BytesIO(read_file(path))) as archive:
            return f"{_DIGEST}.npy" in archive.namelist()
    except (zipfile.BadZipFile, GenboundError):
        return False


def refuse_link(path: Path) -> None:
    """Refuse a symbolic link, which could lead out of a folder that someone else made."""
    if path.is_symlink():
        raise DamagedFileError(
            f"{path} is a link, which genbound does not follow. Remove it, or put what it leads "
            "to in its place."
        )


def make_folder(path: Path, *, private: bool = True) -> None:
    """Create a folder unless it exists. Only its owner can enter a `private` folder."""
    refuse_link(path)
    try:
        path.mkdir(0o700 if private else 0o777, parents=True, exist_ok=True)
    except OSError as error:
        raise _cannot_write(path, error) from error


def _cannot_write(path: Path, error: OSError) -> GenboundError:
    """Return the error for a failed write, with the usual remedies."""
    return GenboundError(
        f"Cannot write {path}: {error.strerror}. Everything finished so far is kept. Free some "
        "space, mend the permissions, or close the file in Excel or the like. Then repeat the "
        "command."
    )


def json_bytes(value: Any) -> bytes:
    """Return a value as the content of an indented JSON file. Infinity and NaN are refused."""
    return (json.dumps(value, indent=2, allow_nan=False) + "\n").encode()


def read_file(path: Path) -> bytes:
    """Return a plain file's content, and refuse anything else.

    A link could lead out of the folder, and reading a pipe might never end.
    """
    if path.is_symlink() or not path.is_file():
        raise DamagedFileError(f"{path} is missing, or is not a plain file.")
    try:
        return path.read_bytes()
    except OSError as error:
        raise GenboundError(
            f"Cannot read {path}: {error.strerror}. Mend its permissions."
        ) from error


def write_arrays(path: Path, arrays: Arrays, *, label: str, durable: bool = False) -> None:
    """Store arrays in an NPZ file that only its owner can read, together with their hash.

    Args:
        label: says what the arrays are, such as the run's ID and a training's key. The label
            enters the hash, so a file that was renamed or copied from another run is noticed.
        durable: as for `write_file`.
    """
    buffer = io.BytesIO()
    named: dict[str, Any] = arrays | {_DIGEST: np.array(digest_of(arrays, label))}
    np.savez(buffer, allow_pickle=False, **named)
    write_file(path, buffer.getvalue(), durable=durable)


def read_arrays(path: Path, *, label: str) -> Arrays:
    """Return the arrays that `write_arrays` stored under this label, or raise DamagedFileError."""
    content = read_file(path)
    try:
        with np.load(io.BytesIO(content), allow_pickle=False) as archive:
            members = archive.zip.infolist()
            # genbound never compresses, and a compressed array could unpack to any size.
            require(all(each.compress_type == zipfile.ZIP_STORED for each in members), "the format")
            require(sum(each.file_size for each in members) <= len(content), "the size")
            arrays = dict(archive)
        intact = str(arrays.pop(_DIGEST)) == digest_of(arrays, label)
    except Exception as error:  # the readers of ZIP and NPY raise errors of many types
        raise DamagedFileError(f"{path} is truncated or damaged.") from error
    if not intact:
        raise DamagedFileError(f"{path} does not match its hash.")
    return arrays


def digest_of(arrays: Arrays, label: str = "") -> str:
    """Return the SHA-256 of a label and of the arrays' names, types, shapes and values."""
    digest = hashlib.sha256(label.encode())
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.str, array.shape]).encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def require(condition: object, what: str) -> None:
    """Raise ValueError if the condition is false. `what` names the stored value that is checked.

    Readers call this to check that stored values are plausible and agree with each other. A
    matching hash does not show that, since whoever alters a file can compute its hash again.
    """
    if not condition:
        raise ValueError(f"{what} is missing, or has an impossible value")


def stored_array(arrays: Arrays, name: str, kinds: str, *shape: int | None) -> NDArray[Any]:
    """Return the named array, or raise ValueError if it is missing or of a wrong type or shape.

    Args:
        kinds: the letters of the NumPy kinds that are allowed, such as "iu" for integers.
        shape: the length of each axis, or None for any length.
    """
    require(name in arrays, name)
    array = arrays[name]
    require(array.dtype.kind in kinds and array.dtype.isnative and array.itemsize, name)
    require(array.ndim == len(shape), name)
    require(all(want in (None, got) for want, got in zip(shape, array.shape, strict=True)), name)
    if array.dtype.kind == "U":  # Python cannot make a string of a number beyond Unicode.
        require((np.frombuffer(array.tobytes(), np.uint32) <= 0x10FFFF).all(), name)
    return array


def within(array: NDArray[Any], low: float, high: float) -> bool:
    """Return whether the array has values, and all lie from `low` to `high`."""
    return bool(array.size and low <= array.min() and array.max() <= high)  # NaN fails


@dataclass(frozen=True)
class Store:
    """A store keeps results, such as those of trainings, in one NPZ file for each.

    A result is a dict of arrays, and its *key* is the name under which it is stored.

    Attributes:
        folder: holds the files. The caller creates this folder.
        owner: the ID of the run, so that another run's results are never taken for its own.
        check: a function that raises ValueError for a result that cannot belong to its key. Such
            a result counts as damaged.
    """

    folder: Path
    owner: str
    check: Callable[[str, Arrays], None] = field(compare=False)

    def path(self, key: str) -> Path:
        """Return the file for a key, whether or not it exists."""
        refuse_link(self.folder)
        return self.folder / f"{key}.npz"

    def __contains__(self, key: str) -> bool:
        """Return whether a key has a file, damaged or not."""
        return os.path.lexists(self.path(key))

    def count(self) -> int:
        """Return the number of stored results, damaged or not."""
        refuse_link(self.folder)
        return sum(1 for _ in self.folder.glob("*.npz"))

    def is_empty(self) -> bool:
        """Return whether no result is stored."""
        return not self.count()

    def read(self, key: str) -> Arrays:
        """Return a key's result, or raise DamagedFileError."""
        arrays = read_arrays(self.path(key), label=f"{self.owner}/{key}")
        try:
            self.check(key, arrays)
        except ValueError as error:
            raise DamagedFileError(f"{self.path(key)} is damaged: {error}.") from error
        return arrays

    def write(self, key: str, arrays: Arrays) -> None:
        """Store a key's result, whole or not at all."""
        write_arrays(self.path(key), arrays, label=f"{self.owner}/{key}")

    def survey(self, keys: Iterable[str]) -> tuple[set[str], list[Path]]:
        """Read these keys' results, and return the intact keys and the damaged files.

        A key that has no file is in neither.
        """
        intact = set()
        damaged = []
        for key in keys:
            if key in self:
                try:
                    self.read(key)
                    intact.add(key)
                except DamagedFileError:
                    damaged.append(self.path(key))
        return intact, damaged
