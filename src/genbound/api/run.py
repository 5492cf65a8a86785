"""A stored run, for Python."""

import os
import shutil
import tempfile
import weakref
from dataclasses import astuple
from pathlib import Path
from typing import Any

import pandas as pd

from genbound.analysis.options import AnalysisOptions
from genbound.analysis.records import Findings
from genbound.analysis.summarize import summarize
from genbound.api.summary import Summary
from genbound.execution.files import write_file, write_json
from genbound.report import reproduction, selection
from genbound.report.page import document
from genbound.report.page_run import run_page
from genbound.report.spreadsheet import rows_csv
from genbound.runs.folder import RunFolder
from genbound.runs.thumbnails import MOST_ROWS, read_thumbnails, store_thumbnails

PathLike = str | os.PathLike[str]


class Destination:
    """The user's folder, or a temporary one that goes when nothing refers to it."""

    def __init__(self, out: PathLike | None) -> None:
        self.temporary = out is None
        self.path = Path(tempfile.mkdtemp(prefix="genbound-") if out is None else out).expanduser()
        if self.temporary:
            weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


class Run:
    """The predictions of many trainings. `measure` and `load` return one."""

    def __init__(self, destination: Destination, index: pd.Index | None = None) -> None:
        self._destination = destination
        self._folder = RunFolder(destination.path.absolute())
        self._index = index
        self._analysed: dict[tuple[Any, ...], tuple[Findings, pd.DataFrame]] = {}

    @property
    def path(self) -> Path:
        return self._folder.path

    def summary(
        self,
        *,
        delta: float | None = None,
        threshold: float | None = None,
        vc_dimension: int | None = None,
        lipschitz: float | None = None,
    ) -> Summary:
        """Analyse the stored predictions. An option left out is as it was given to `measure`."""
        findings, rows = self._analyse(
            delta=delta, threshold=threshold, vc_dimension=vc_dimension, lipschitz=lipschitz
        )
        rows = rows.copy() if self._index is None else rows.set_axis(self._index)
        return Summary(findings, rows, read_thumbnails(self._folder))

    def _analyse(self, **given: Any) -> tuple[Findings, pd.DataFrame]:
        stored = self._folder.manifest.analysis
        options = AnalysisOptions(**stored | {k: v for k, v in given.items() if v is not None})
        key = astuple(options)
        # An unfinished run may have grown since.
        if key not in self._analysed or not self._analysed[key][0].finished:
            self._analysed = {key: summarize(self._folder, options)}
        return self._analysed[key]

    def _keep_thumbnails(self, X: Any) -> None:
        """None, like any X that holds no images, removes them. Hold the folder's lock."""
        store_thumbnails(self._folder, X, selection.worth_a_picture(self._analyse()[1], MOST_ROWS))

    def _page(self, *, show_rows: bool = True, all_bounds: bool = False, **given: Any) -> bytes:
        page = run_page(
            *self._analyse(**given),
            thumbnails=read_thumbnails(self._folder),
            reproduction=reproduction.of_runs([self._folder], given),
            show_rows=show_rows,
            all_bounds=all_bounds,
        )
        return document(page)

    def _write_reports(
        self, *, show_rows: bool = True, all_bounds: bool = False, **given: Any
    ) -> None:
        """Only the holder of the folder's lock may call this."""
        findings, rows = self._analyse(**given)
        write_json(self.path / "summary.json", findings.to_dict())
        write_file(self.path / "rows.csv", rows_csv(rows))
        page = self._page(show_rows=show_rows, all_bounds=all_bounds, **given)
        write_file(self.path / "report.html", page)

    def __repr__(self) -> str:
        return f"<genbound.Run in {str(self.path)!r}: call summary() for its figures>"
