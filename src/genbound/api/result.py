"""Define what every result has: a folder, and its forms as JSON, text and a page.

A result's shareable form is the copy that the user may hand to other people. It reveals no single
row of the data.
"""

import inspect
import os
import shutil
import tempfile
import warnings
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any, ClassVar

from genbound.cautions import Caution
from genbound.data.source import Source
from genbound.display.blocks import Page
from genbound.display.html import fragment, html
from genbound.display.terminal import plain_text
from genbound.errors import COMMAND, GenboundWarning
from genbound.execution.files import json_bytes
from genbound.execution.ownership import Protection, ReportFiles

PathLike = str | os.PathLike[str]


class Destination:
    """A destination is where a result is stored: the user's folder, or a temporary one.

    Only its owner can read a temporary folder. It is removed once no result refers to it.

    Args:
        out: the user's folder, or None for a temporary one.
        inputs: whatever the user gave as data, learner and loss. Files among these are protected.
        overwrite: whether files may be replaced that genbound did not write for this work.

    Attributes:
        protection: says which files must be left alone.
        reports: writes the pages, tables and JSON in the folder.
        other_sizes: in a sweep, the folders of the runs that may differ from this one in n alone.
        warned: the warnings and notes that the user has had so far. A sweep's runs share them.
    """

    def __init__(
        self, out: PathLike | None, inputs: Iterable[object] = (), *, overwrite: bool = False
    ) -> None:
        """Note the folder and the files to protect. Without `out`, make a temporary folder."""
        self.temporary = out is None
        place = tempfile.mkdtemp(prefix="genbound-") if out is None else out
        self.path = Path(place).expanduser().absolute()  # a learner may change directory
        self.protection = Protection(tuple(_input_paths(inputs)), bool(overwrite))
        self.reports = ReportFiles(self.path, self.protection)
        self.other_sizes: list[Path] = []
        self.warned: set[str] = set()
        if self.temporary:
            weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)

    def warn(self, cautions: Iterable[Caution]) -> None:
        """Raise each warning that withholds the guarantee as a GenboundWarning, once.

        The message shows no row, since a notebook stores it. The command line prints a result's
        warnings itself, so none is raised there.
        """
        for caution in cautions:
            message = f"{caution.name}: {caution.shareable().message}"
            if caution.doubts_guarantee and message not in self.warned and not COMMAND.get():
                self.warned.add(message)
                warnings.warn(message, GenboundWarning, stacklevel=_level_of_users_call())


def _level_of_users_call() -> int:
    """Return the `stacklevel` at which the caller's warning points to a line outside genbound."""
    modules = [each.frame.f_globals.get("__name__", "") for each in inspect.stack(0)]
    return len(list(takewhile(lambda name: name.startswith("genbound."), modules)))


def _input_paths(inputs: Iterable[object]) -> Iterator[Path]:
    """Yield the files and folders that the user's arguments name."""
    for given in inputs:
        location = given.location if isinstance(given, Source) else given
        if isinstance(location, str | os.PathLike):
            name = os.fspath(location)
            for candidate in (name, name.rpartition(":")[0]):  # The second is for file.py:object.
                path = Path(candidate).expanduser().absolute()
                # Path.exists would raise an error for a name that is too long.
                if candidate and os.path.exists(path):  # noqa: PTH110
                    yield path


class Result(ABC):
    """This is the base class for a run's summary, a comparison and a certificate.

    Each has a full form for its owner, and a shareable form that shows nothing of any single row.
    `print` gives the full form. A notebook stores its output, and so gets the shareable form.

    Attributes:
        FILES: the names of the reports that `_save` writes.
    """

    FILES: ClassVar[tuple[str, ...]] = ("summary.json", "report.html", "rows.html")

    @abstractmethod
    def to_dict(self, *, rows: bool = True) -> dict[str, Any]:
        """Return every figure, as in summary.json. With `rows=False`, return the shareable form."""

    @abstractmethod
    def _page(self, *, show_rows: bool = True, all_bounds: bool = False) -> Page:
        """Return the result's report, as blocks that the terminal and HTML both render."""

    def _private_files(self, *, all_bounds: bool) -> dict[str, bytes]:
        """Return the content of each file that may show single rows, by its name."""
        return {
            "summary.json": json_bytes(self.to_dict()),
            "rows.html": html(self._page(all_bounds=all_bounds)),
        }

    def _save(self, files: ReportFiles, *, all_bounds: bool = False) -> None:
        """Write the result's reports. Only the holder of the folder's lock may call this."""
        shareable = {"report.html": html(self._page(show_rows=False, all_bounds=all_bounds))}
        files.write(self._private_files(all_bounds=all_bounds), shareable)

    def _repr_html_(self) -> str:
        """Return the shareable report as HTML, which a notebook shows."""
        return fragment(self._page(show_rows=False))

    def __repr__(self) -> str:
        """Return the shareable report as text."""
        return plain_text(self._page(show_rows=False))

    def __str__(self) -> str:
        """Return the full report as text."""
        return plain_text(self._page())
