"""Decide whether an existing file may be replaced.

genbound replaces only what it wrote itself for the same work, or what `--overwrite` allows, and
never an input. It knows its own files by their hashes, so a file that was edited is the user's.
*Work* means one run or one certificate.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from genbound import migrations
from genbound.errors import GenboundError
from genbound.execution.files import make_folder, read_file, write_file

_RECORD = ".written.json"  # the hashes of a folder's reports, by their names


class NotReplaceableError(GenboundError):
    """A file is in the way, and genbound may not replace it."""


@dataclass(frozen=True)
class Protection:
    """This says which files a command must not replace.

    Attributes:
        inputs: the files and folders that the command reads.
        overwrite: whether the user allows files to be replaced that genbound did not write.
    """

    inputs: tuple[Path, ...] = ()
    overwrite: bool = False

    def require_no_input(self, path: Path) -> None:
        """Refuse to write to one of the command's inputs, under whatever name."""
        if path.exists() and any(each.exists() and path.samefile(each) for each in self.inputs):
            raise _input_error(path)

    def require_replaceable(self, path: Path, own_hashes: Iterable[str | None] = ()) -> None:
        """Refuse to write to `path`, unless it is new, is this work's own, or may be overwritten.

        Args:
            path: a file that is about to be written.
            own_hashes: the SHA-256 of each content that this same work has given the file.
        """
        self.require_no_input(path)
        if not os.path.lexists(path):
            return
        if path.is_dir() and not path.is_symlink():
            raise NotReplaceableError(f"{path} is a folder. Name a file, or move the folder away.")
        content = plain_content(path)
        if content is not None and sha256(content) in own_hashes:
            return
        # A file inside an input folder, such as one of images, is an input too.
        if any(path.resolve().is_relative_to(each.resolve()) for each in self.inputs):
            raise _input_error(path)
        if not self.overwrite:
            raise NotReplaceableError(
                f"{path} exists, and was left untouched: genbound did not write it for this work, "
                "or it has been edited since. Move it away, or allow it to be replaced with "
                "--overwrite (overwrite=True)."
            )


def _input_error(path: Path) -> NotReplaceableError:
    """Return the error for an output that would replace one of the command's inputs."""
    return NotReplaceableError(
        f"{path} is an input of this command, and would be replaced. Name another place for the "
        "output."
    )


def plain_content(path: Path) -> bytes | None:
    """Return what a plain file holds, or None for anything else, such as a link."""
    return read_file(path) if path.is_file() and not path.is_symlink() else None


def sha256(content: bytes) -> str:
    """Return the hash by which a file's content is recognized, in hexadecimal digits."""
    return hashlib.sha256(content).hexdigest()


@dataclass(frozen=True)
class ReportFiles:
    """This writes the files of a folder that people open and may edit: pages, tables and JSON.

    A hidden file in the folder records the hashes of those that genbound wrote.
    """

    folder: Path
    protection: Protection

    def require_replaceable(self, names: Iterable[str]) -> None:
        """Refuse if any of the named files may not be replaced. Call this before long work."""
        record = self._record()
        for name in names:
            path = self.folder / name
            own_hashes = record.get(name, [])
            # An earlier version kept no record, so its reports are recognized by their content.
            content = None if own_hashes else plain_content(path)
            if content is not None and migrations.is_unrecorded_report(name, content):
                own_hashes = [sha256(content)]
            self.protection.require_replaceable(path, own_hashes)

    def write(self, private: Mapping[str, bytes], shareable: Mapping[str, bytes]) -> None:
        """Write the files, or refuse them all. Only the holder of the folder's lock may call this.

        Args:
            private: the content of each file that only the owner may read, by the file's name.
            shareable: the same for the files that get the usual permissions.
        """
        files = {**private, **shareable}
        self.require_replaceable(files)
        record = self._record()
        for name, content in files.items():
            # The record is written first, with the old hash and the new. After a crash each file
            # has one of the two, and so is still recognized.
            before = plain_content(self.folder / name)
            record[name] = [sha256(each) for each in (before, content) if each is not None]
        write_file(self.folder / _RECORD, json.dumps(record, indent=2).encode())
        for name, content in files.items():
            write_file(self.folder / name, content, private=name in private)

    def _record(self) -> dict[str, list[str]]:
        """Return the recorded hashes by each file's name. A damaged record counts as empty."""
        try:
            content = plain_content(self.folder / _RECORD) or b"{}"
            return msgspec.json.decode(content, type=dict[str, list[str]])
        except msgspec.DecodeError:
            return {}


@dataclass(frozen=True)
class LoosePage:
    """This writes an HTML report to a path outside the folder of any run or certificate.

    No record of hashes is kept there. So the page's last line is a *seal*, by which genbound knows
    the page later: a hash of the page and of the work that it reports on.

    Attributes:
        work: identifies the runs or the certificate that the page reports on.
    """

    path: Path
    work: str
    protection: Protection

    def require_replaceable(self) -> None:
        """Refuse if a file is in the way, unless it is this work's page and is unedited."""
        content = plain_content(self.path) or b""
        page = content.rpartition(b"\n")[0]
        self.protection.require_replaceable(self.path, [sha256(self._sealed(page))])

    def write(self, page: bytes, *, private: bool) -> None:
        """Write the page with its seal, or refuse. Only its owner can read a `private` page."""
        self.require_replaceable()
        make_folder(self.path.parent.resolve(), private=False)
        write_file(self.path, self._sealed(page), private=private)

    def _sealed(self, page: bytes) -> bytes:
        """Return the page with the seal as its last line."""
        return page + f"\n<!-- genbound {sha256(self.work.encode() + page)} -->".encode()
