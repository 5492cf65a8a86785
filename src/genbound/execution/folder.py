"""An output folder: its manifest, its lock, and the check that it holds the same work.

A manifest is the JSON file that says which work a folder holds.
"""

import errno
import hashlib
import json
import math
import platform
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import msgspec
from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from genbound.errors import Correction, GenboundError
from genbound.execution.files import (
    Arrays,
    DamagedFileError,
    Store,
    has_digest,
    is_partial,
    json_bytes,
    read_file,
    refuse_link,
    write_file,
)
from genbound.execution.ownership import Protection

_LOCK = ".lock"
_MARKER = ".lock-owner"  # stands in for the lock where the file system has no locks
_NO_LOCKS = (errno.ENOLCK, errno.EOPNOTSUPP, errno.ENOTSUP, errno.ENOSYS)
_LIBRARIES = ("genbound", "numpy", "scipy", "pandas", "scikit-learn", "lightgbm", "torch")
_SHOWN_DIFFERENCES = 5
_DAMAGE_ERRORS = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


class FolderBusyError(GenboundError):
    """Another process is writing the folder."""


class OtherWorkError(GenboundError):
    """A folder holds work that the present command cannot go on from."""


class FolderManifest(Protocol):
    """What `Folder` needs to know of a run's or a certificate's manifest."""

    @property
    def identity(self) -> object:
        """What a resumed folder must match. It is hashed into each of the folder's files."""

    @property
    def binding(self) -> bool:
        """Whether the folder is taken even while it has no training."""

    @property
    def corrections(self) -> list[Correction]:
        """The fixes that bear on this work, and that the version which began it had."""


M = TypeVar("M", bound=FolderManifest)


class Folder(Generic[M]):
    """A run's or a certificate's folder. Reading it runs no code from it.

    Attributes:
        KIND: "run" or "certificate", which also names the manifest's file.
        VERSION: the version of the format that is written. All earlier ones can be read.
        STORED_FILES: the names of the format's files, beside the manifest and the trainings.
        MANIFEST: the manifest's type.
    """

    KIND: ClassVar[str]
    VERSION: ClassVar[int]
    STORED_FILES: ClassVar[tuple[str, ...]]
    MANIFEST: type[M]

    def __init__(self, path: Path, protection: Protection = Protection()) -> None:  # noqa: B008
        self._protection = protection
        self.path = path.expanduser().absolute()  # a learner may change the working directory
        self._manifest_path = self.path / f"{self.KIND}.json"

    def exists(self) -> bool:
        """Return whether the folder has a manifest."""
        try:
            return self._manifest_path.is_symlink() or self._manifest_path.exists()
        except OSError as error:
            raise GenboundError(
                f"Cannot look into {self.path}: {error.strerror}. Check its name and permissions."
            ) from error

    @cached_property
    def manifest(self) -> M:
        """The stored manifest, in today's form."""
        path = self._manifest_path
        kind = self.KIND
        if not self.exists():
            raise GenboundError(
                f"{self.path} is not a {kind} folder: it has no {path.name}. "
                "Give the folder that was named with --out or out=."
            )
        content = read_file(path)
        with self.checking(path.name, "Restore it from a copy."):
            stored = json.loads(content, parse_float=_finite, parse_constant=_finite)
            name = stored["format"]
            version = int(stored["format_version"])
            if name == f"genbound-{kind}" and version <= self.VERSION:
                return msgspec.convert(self.migrated(stored, version), self.MANIFEST)
        if name != f"genbound-{kind}":
            raise GenboundError(f"{path} was not written by genbound. Choose another folder.")
        raise GenboundError(
            f"{self.path} has {kind} format version {version}, and this genbound reads up to "
            f"version {self.VERSION}. Upgrade genbound."
        )

    @contextmanager
    def checking(self, name: str, remedy: str) -> Iterator[None]:
        """Report any error in the block as damage to the stored file `name`, with the remedy."""
        try:
            yield
        except DamagedFileError as error:
            raise DamagedFileError(f"{error} {remedy}") from error
        except (msgspec.ValidationError, *_DAMAGE_ERRORS) as error:
            raise DamagedFileError(f"{self.path / name} is damaged ({error}). {remedy}") from error

    def migrated(self, stored: Any, version: int) -> object:
        """Return a manifest's JSON of any version in today's form."""
        return stored

    def write_manifest(self, manifest: M) -> None:
        """Store the manifest under today's version of the format."""
        header = {"format": f"genbound-{self.KIND}", "format_version": self.VERSION}
        content = json_bytes(header | msgspec.to_builtins(manifest))
        write_file(self._manifest_path, content, durable=True)
        self._forget()

    def _forget(self) -> None:
        """Drop all that was read from the folder."""
        self.__dict__ = vars(type(self)(self.path, self._protection))

    @cached_property
    def id(self) -> str:
        """The hash of the work's identity."""
        return identity_hash(self.manifest.identity)

    @cached_property
    def store(self) -> Store:
        """The results of the folder's trainings."""
        return Store(self.path / "trainings", self.id, self.check_result)

    def check_result(self, key: str, result: Arrays) -> None:
        """Raise ValueError for a result that cannot belong to its key."""

    def earlier(self, asked: M) -> M | None:
        """Return the stored manifest if the `asked` work resumes it, or None to start afresh.

        Raises:
            OtherWorkError: if the folder holds other work, which may not be overwritten.
        """
        self._forget()
        for name in (self._manifest_path.name, *self.STORED_FILES):
            self._protection.require_no_input(self.path / name)
        if not self.exists():
            self.require_unused()
            return None
        for path in (self.path / name for name in self.STORED_FILES):
            is_users = path.is_file() and zipfile.is_zipfile(path) and not has_digest(path)
            if is_users:
                self._protection.require_replaceable(path)
        # With nothing trained there is nothing to lose, so a mended learner may start again.
        if self.store.is_empty() and not self.manifest.binding:
            return None
        try:
            self._require_corrected(asked)
            require_same(self.path, self.manifest.identity, asked.identity)
        except OtherWorkError:
            if not self._protection.overwrite:
                raise
            return None
        return self.manifest

    def _require_corrected(self, asked: M) -> None:
        """Refuse to add today's trainings to those that were made before a fix."""
        stored = {correction.name for correction in self.manifest.corrections}
        reasons = [each.reason for each in asked.corrections if each.name not in stored]
        if reasons:
            raise OtherWorkError(
                f"{self.path} cannot be resumed, and was left untouched. It holds other work, or "
                f"work from an earlier version of genbound. {' '.join(reasons)} Name a new folder "
                "with --out or out=, or replace this work with --overwrite (overwrite=True)."
            )

    @contextmanager
    def resume(self, asked: M) -> Iterator[M | None]:
        """Lock the folder and make it ready for the `asked` work. Yield what `earlier` returns."""
        self.earlier(asked)  # first, so that a refusal does not even touch the lock
        with locked(self.path):
            earlier = self.earlier(asked)
            refuse_link(self.path / "trainings")
            remove_partial_files(self.path, self.path / "trainings")
            if earlier is None and self.exists():
                self._discard()
            self._make_private()
            yield earlier

    def _stored_paths(self) -> list[Path]:
        """Return the files of the stored format that exist, apart from the manifest."""
        named = [self.path / name for name in self.STORED_FILES]
        paths = [*self.store.folder.glob("*.npz"), *named]
        return [path for path in paths if path.is_file() and not path.is_symlink()]

    def _discard(self) -> None:
        """Delete the stored results of other work. Files that the user has added stay."""
        for path in self._stored_paths():
            if path.name in self.STORED_FILES or has_digest(path):
                path.unlink()

    def _make_private(self) -> None:
        """Close to other users what an earlier version left open."""
        for path in self._stored_paths() if self.exists() else ():
            with suppress(OSError):
                if (mode := path.stat().st_mode) & 0o077:
                    path.chmod(mode & 0o700)

    def require_unused(self) -> None:
        """Refuse to start in a folder that holds someone's other files."""
        if self.path.exists() and not self.path.is_dir():
            raise GenboundError(f"{self.path} is a file. Name a folder with --out or out=.")
        found = self.path.iterdir() if self.path.exists() else ()
        others = sorted(path.name for path in found if not self._is_left_over(path))
        if others:
            raise GenboundError(
                f"{self.path} is not a {self.KIND} folder, and holds other files ({others[0]!r}). "
                "Name a new or empty folder with --out or out=."
            )

    def _is_left_over(self, path: Path) -> bool:
        """Return whether a file could be from a start that ended before the manifest."""
        if path.name in (_LOCK, _MARKER, ".DS_Store") or is_partial(path):
            return True
        return path.name in self.STORED_FILES and has_digest(path)


def _finite(text: str) -> float:
    """Read a number of JSON, and refuse infinity and NaN."""
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text} is not a finite number")
    return number


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Be the folder's only writer. The lock ends with the process, however that ends."""
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        lock = _acquire_lock(folder)
    except Timeout as busy:
        message = f"Another command is using {folder}. Wait for it to end, or name another folder."
        if Path(busy.lock_file).name == _MARKER:
            message += f" If it was killed on another machine, remove {busy.lock_file}."
        raise FolderBusyError(message) from None
    except OSError as error:
        raise GenboundError(
            f"Cannot write to {folder}: {error.strerror}. Name another folder with --out or out=."
        ) from error
    try:
        yield
    finally:
        lock.release()


def _acquire_lock(folder: Path) -> BaseFileLock:
    """Take the system's lock, or else create a marker file that names this process."""
    for path in (folder / _LOCK, folder / _MARKER):
        refuse_link(path)
        if path.exists() and not path.is_file():
            raise DamagedFileError(f"{path} is not a plain file. Remove it.")
    # The library's own fallback would take a lock file from another file system for a holder.
    lock: BaseFileLock = FileLock(folder / _LOCK, timeout=0, fallback_to_soft=False)
    try:
        lock.acquire()
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        lock = SoftFileLock(folder / _MARKER, timeout=0)
        lock.acquire()
    return lock


def remove_partial_files(*folders: Path) -> None:
    """Drop what a killed writer left half written. Only the lock's holder may call this."""
    for folder in folders:
        if not folder.is_symlink():
            for path in filter(is_partial, folder.glob(".*.partial")):
                with suppress(OSError):
                    path.unlink()


def _as_json(value: object) -> Any:
    """Return the value as it would be after it was stored as JSON and read again."""
    return json.loads(json.dumps(value, default=msgspec.to_builtins))


def identity_hash(identity: object) -> str:
    """Return the SHA-256 of an identity's JSON, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(_as_json(identity), sort_keys=True).encode()).hexdigest()


def require_same(folder: Path, stored: object, asked: object) -> None:
    """Refuse the folder if two identities differ, and list the differences."""
    found = list(_differences(_as_json(stored), _as_json(asked), ""))
    if found:
        listed = "; ".join(found[:_SHOWN_DIFFERENCES])
        if len(found) > _SHOWN_DIFFERENCES:
            listed += f"; and {len(found) - _SHOWN_DIFFERENCES} more"
        raise OtherWorkError(
            f"{folder} holds other work, and was left untouched. What differs: {listed}. "
            "Name a new folder with --out or out=, repeat the earlier command exactly, or replace "
            "that work with --overwrite (overwrite=True)."
        )


def _differences(stored: Any, asked: Any, where: str) -> Iterator[str]:
    """Yield a phrase for each value that differs between two JSON values, with its path."""
    # As text, since 1 == 1.0 in Python, but max_features=1 and 1.0 are different forests.
    if identity_hash(stored) == identity_hash(asked):
        return
    if isinstance(stored, list) and isinstance(asked, list) and len(stored) == len(asked):
        stored, asked = dict(enumerate(stored)), dict(enumerate(asked))
    if isinstance(stored, dict) and isinstance(asked, dict):
        for key in stored | asked:
            yield from _differences(stored.get(key), asked.get(key), f"{where}.{key}")
    else:
        yield f"{where.lstrip('.')} was {_brief(stored)}, is now {_brief(asked)}"


def _brief(value: Any, width: int = 64) -> str:
    """Write a JSON value in at most `width` characters."""
    text = "not set" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= width else text[: width - 1] + "…"


def library_versions() -> dict[str, str]:
    """Return the versions of Python and of the installed libraries that can change a result."""
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
