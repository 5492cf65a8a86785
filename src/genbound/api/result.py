"""What every result shares: its folder, and its forms as JSON, text and a page."""

import os
import shutil
import weakref
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

from genbound.execution.files import write_file, write_json
from genbound.execution.process import temporary_folder
from genbound.report.blocks import Page
from genbound.report.html import fragment, html
from genbound.report.terminal import plain_text

PathLike = str | os.PathLike[str]


class Destination:
    """The user's folder, or a temporary one that goes when nothing refers to it."""

    def __init__(self, out: PathLike | None) -> None:
        self.temporary = out is None
        place = temporary_folder() if out is None else out
        self.path = Path(place).expanduser().absolute()  # a learner may change directory
        if self.temporary:
            weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


class Result(ABC):
    @abstractmethod
    def to_dict(self) -> dict[str, Any]:
        """Every figure, as in summary.json."""

    @abstractmethod
    def _page(self, *, show_rows: bool = True, all_bounds: bool = False) -> Page: ...

    def _save(self, folder: Path, *, show_rows: bool = True, all_bounds: bool = False) -> None:
        """Only the holder of the folder's lock may call this."""
        write_json(folder / "summary.json", self.to_dict())
        page = self._page(show_rows=show_rows, all_bounds=all_bounds)
        write_file(folder / "report.html", html(page))

    def _repr_html_(self) -> str:
        return fragment(self._page())

    def __repr__(self) -> str:
        return plain_text(self._page())
