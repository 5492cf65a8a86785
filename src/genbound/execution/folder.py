"""Guard an output folder, so that it holds one piece of work and has one writer at a time.

A folder's *manifest* is the JSON file that says which work the folder holds. The manifest's
*identity* is the part that decides the results: the data, the learner, the seed and so on. A
command resumes a folder only if it asks for the same identity. *Other work* is a run or a
certificate with a different identity.
"""

import errno
import hashlib
import json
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
# Code that reads a damaged or forged file may fail in any of these ways.
_DAMAGE_ERRORS = (ArithmeticError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)


class OtherWorkError(GenboundError):
    """A folder holds work that the present command cannot resume."""


class FolderManifest(Protocol):
    """A run's or a certificate's manifest has these properties, which `Folder` needs."""

    @property
    def identity(self) -> object:
        """The values that a resumed folder must match. They enter the hash of each stored file."""

    @property
    def binding(self) -> bool:
        """Whether the folder is reserved for this work even while it holds no training."""

    @property
    def corrections(self) -> list[Correction]:
        """The bug fixes that change this work's results, and that genbound had when it began."""


M = TypeVar("M", bound=FolderManifest)


class Folder(Generic[M]):
    """This is the base class for a run's and a certificate's folder.

    Reading a folder runs no code from it. Write to a folder only within `with folder.resume(…)`.

    Args:
        path: the folder, which need not exist yet.
        protection: says which files are inputs, and whether other work may be replaced.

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

    @property
    def _a_folder(self) -> str:
        """The words "a run folder" or the like, for messages."""
        return f"{'an' if self.KIND.startswith('a') else 'a'} {self.KIND} folder"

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
        """The stored manifest, converted to the current version of the format."""
        path = self._manifest_path
        if not self.exists():
            raise GenboundError(
                f"{self.path} is not {self._a_folder}: it has no {path.name}. "
                "Give the folder that was named with --out or out=."
            )
        content = read_file(path)
        with self.checking(path.name, "Restore it from a copy."):
            stored = json.loads(content)
            json.dumps(stored, allow_nan=False)  # This refuses infinity and NaN.
            name = stored["format"]
            version = int(stored["format_version"])
            # Another program's file, or a newer version, is refused below, outside this block, so
            # that it is not reported as damage.
            if name == f"genbound-{self.KIND}" and version <= self.VERSION:
                return msgspec.convert(self.migrated(stored, version), self.MANIFEST)
        if name != f"genbound-{self.KIND}":
            raise GenboundError(f"{path} was not written by genbound. Choose another folder.")
        raise GenboundError(
            f"{self.path} has {self.KIND} format version {version}, and this genbound reads up to "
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
        """Convert a manifest's JSON to the current version. Subclasses override this."""
        return stored

    def write_manifest(self, manifest: M) -> None:
        """Store the manifest under the current version of the format."""
        header = {"format": f"genbound-{self.KIND}", "format_version": self.VERSION}
        content = json_bytes(header | msgspec.to_builtins(manifest))
        write_file(self._manifest_path, content, durable=True)
        self._clear_cache()

    def _clear_cache(self) -> None:
        """Drop every cached property, a subclass's too, so that the folder is read again."""
        # The attributes are replaced with those of a new object for the same path.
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
        """Raise ValueError for a result that cannot belong to its key. Subclasses override this."""

    def earlier(self, asked: M) -> M | None:
        """Return the stored manifest if the `asked` work resumes it, or None to start afresh.

        Raises:
            OtherWorkError: if the folder holds other work, which may not be overwritten.
        """
        self._clear_cache()
        # None of the folder's own files may be one that the command reads as its input.
        for name in (self._manifest_path.name, *self.STORED_FILES):
            self._protection.require_no_input(self.path / name)
        if not self.exists():
            self.require_unused()
            return None
        for path in (self.path / name for name in self.STORED_FILES):
            # An archive without genbound's hash is the user's own file, under one of our names.
            if path.is_file() and zipfile.is_zipfile(path) and not has_digest(path):
                self._protection.require_replaceable(path)
        # With no training stored there is nothing to lose. So the user can, for example, mend a
        # learner that failed and use the same folder.
        # A `binding` manifest is the exception, since it reserves the folder for its work.
        if self.store.is_empty() and not self.manifest.binding:
            return None
        try:
            self._require_same_fixes(asked)
            require_same(self.path, self.manifest.identity, asked.identity)
        except OtherWorkError:
            if not self._protection.overwrite:
                raise
            return None
        return self.manifest

    def _require_same_fixes(self, asked: M) -> None:
        """Refuse to resume work that began before a bug fix which changes its results."""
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
        """Lock the folder for the block, and make it ready for the `asked` work.

        Yields:
            The stored manifest if the work resumes. Otherwise None, and any stored results have
            then been deleted.
        """
        # This first call is made only for its errors, so that a refused folder gets no lock file.
        self.earlier(asked)
        with locked(self.path):
            earlier = self.earlier(asked)  # Another writer may have come before the lock.
            refuse_link(self.path / "trainings")
            if earlier is not None:
                self._make_private()
            elif self.exists():
                self._discard()
            yield earlier

    def _stored_paths(self) -> list[Path]:
        """Return the existing files of trainings and of `STORED_FILES`, but not the manifest."""
        named = [self.path / name for name in self.STORED_FILES]
        paths = [*self.store.folder.glob("*.npz"), *named]
        return [path for path in paths if path.is_file() and not path.is_symlink()]

    def _discard(self) -> None:
        """Delete the stored results of other work. Files that the user has added stay."""
        for path in self._stored_paths():
            if path.name in self.STORED_FILES or has_digest(path):
                path.unlink()

    def _make_private(self) -> None:
        """Let only the owner read the stored files, which an earlier version left open to all."""
        for path in self._stored_paths():
            with suppress(OSError):  # Some file systems have no modes.
                path.chmod(path.stat().st_mode & 0o700)

    def require_unused(self) -> None:
        """Refuse to start in a folder that holds someone's other files."""
        if self.path.exists() and not self.path.is_dir():
            raise GenboundError(f"{self.path} is a file. Name a folder with --out or out=.")
        found = self.path.iterdir() if self.path.exists() else ()
        others = sorted(path.name for path in found if not self._is_left_over(path))
        if others:
            raise GenboundError(
                f"{self.path} is not {self._a_folder}, and holds other files ({others[0]!r}). "
                "Name a new or empty folder with --out or out=."
            )

    def _is_left_over(self, path: Path) -> bool:
        """Return whether a file may be from a start that was killed before it wrote a manifest."""
        if path.name in (_LOCK, _MARKER, ".DS_Store") or is_partial(path):
            return True
        return path.name in self.STORED_FILES and has_digest(path)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Create the folder if need be, and keep other writers out of it during the block.

    A second writer is refused, and does not wait. If this process is killed, the lock is freed.
    """
    try:
        folder.mkdir(0o700, parents=True, exist_ok=True)
        lock = _acquire_lock(folder)
    except Timeout as busy:
        message = f"Another command is using {folder}. Wait for it to end, or name another folder."
        if Path(busy.lock_file).name == _MARKER:
            message += f" If it was killed on another machine, remove {busy.lock_file}."
        raise GenboundError(message) from None
    except OSError as error:
        raise GenboundError(
            f"Cannot write to {folder}: {error.strerror}. Name another folder with --out or out=."
        ) from error
    try:
        yield
    finally:
        lock.release()


def _acquire_lock(folder: Path) -> BaseFileLock:
    """Lock the folder. Where the file system has no locks, create a marker file instead."""
    for path in (folder / _LOCK, folder / _MARKER):
        refuse_link(path)
        if path.exists() and not path.is_file():
            raise DamagedFileError(f"{path} is not a plain file. Remove it.")
    # filelock's own fallback would mistake a lock file that was copied with the folder for a lock.
    lock: BaseFileLock = FileLock(folder / _LOCK, timeout=0, fallback_to_soft=False)
    try:
        lock.acquire()
    except OSError as error:
        if error.errno not in _NO_LOCKS:
            raise
        lock = SoftFileLock(folder / _MARKER, timeout=0)
        lock.acquire()
    return lock


def _as_json(value: object) -> Any:
    """Return the value as it would be after it was stored as JSON and read again."""
    return json.loads(json.dumps(value, default=msgspec.to_builtins))


def identity_hash(identity: object) -> str:
    """Return the SHA-256 of an identity's JSON, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(_as_json(identity), sort_keys=True).encode()).hexdigest()


def require_same(folder: Path, stored: object, asked: object) -> None:
    """Raise OtherWorkError, with a list of the differences, unless two identities are equal."""
    differences = list(_differences(_as_json(stored), _as_json(asked), ""))
    if differences:
        listed = "; ".join(differences[:_SHOWN_DIFFERENCES])
        if len(differences) > _SHOWN_DIFFERENCES:
            listed += f"; and {len(differences) - _SHOWN_DIFFERENCES} more"
        raise OtherWorkError(
            f"{folder} holds other work, and was left untouched. What differs: {listed}. "
            "Name a new folder with --out or out=, repeat the earlier command exactly, or replace "
            "that work with --overwrite (overwrite=True)."
        )


def _differences(stored: Any, asked: Any, where: str) -> Iterator[str]:
    """Yield a phrase such as "settings.seed was 0, is now 1" for each difference in two values.

    Args:
        where: the dotted path that leads to these two JSON values.
    """
    # Hashes are compared because 1 == 1.0, yet max_features=1 and 1.0 give different forests.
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
    """Return a JSON value as text of at most `width` characters."""
    text = "not set" if value is None else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= width else text[: width - 1] + "…"


def library_versions() -> dict[str, str]:
    """Return the versions of Python and of the installed libraries that can change a result."""
    versions = {"python": platform.python_version()}
    for name in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
