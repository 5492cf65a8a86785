"""genbound report"""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from genbound.api.certificate import Certificate
from genbound.api.loading import load
from genbound.api.run import Run
from genbound.api.sweeping import comparison_of, page_of, write_comparison
from genbound.cli import options as o
from genbound.cli.command import Output
from genbound.cli.outputs import certificate_output, comparison_output, run_output, with_page
from genbound.errors import GenboundError
from genbound.execution.files import make_folder, read_file, write_file
from genbound.execution.folder import locked
from genbound.report.page import SIGNATURE
from genbound.report.text import printable
from genbound.runs.folder import run_folders_in

_COMPARISON = Path("comparison.html")


@dataclass(frozen=True)
class _Subject:
    page: Callable[..., bytes]
    rewrite: Callable[..., None]  # the files in its own folder
    output: Callable[[bool], Output]  # given whether those were written


def report(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Runs, a sweep, or a certificate.")
    ],
    delta: o.Delta = None,
    threshold: o.Threshold = None,
    vc_dimension: o.VcDimension = None,
    lipschitz: o.Lipschitz = None,
    all_bounds: o.AllBounds = False,
    no_rows: Annotated[
        bool, typer.Option("--no-rows", help="Write a page to share: no row, ID or thumbnail.")
    ] = False,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Write only the page, here. By default it is DIR/report.html, or "
            "comparison.html for several DIRs.",
        ),
    ] = None,
    as_json: o.Json = False,
) -> Output:
    """Analyse stored runs again, and compare them if there are several; or check a certificate."""
    if out is not None and (out.suffix.lower() not in (".html", ".htm") or out.is_dir()):
        raise GenboundError(f"--out is {out}. Name a file for the page, ending in .html.")
    options = {
        "delta": delta,
        "threshold": threshold,
        "vc_dimension": vc_dimension,
        "lipschitz": lipschitz,
    }
    subject, show_rows = _open(folders, options, all_bounds, as_json), not no_rows
    if out is None and len(folders) == 1:
        written = _in_place(folders[0], subject, show_rows)
        if show_rows:
            return subject.output(written)
        out = folders[0] / "report.html"
    elif out is None:
        if not _attempt(lambda: _write_default_comparison(subject, show_rows), show_rows):
            return subject.output(False)
        out = _COMPARISON
    else:
        out = out.expanduser()
        make_folder(out.parent)
        write_file(out, subject.page(show_rows=show_rows))
    return with_page(subject.output(False), out, show_rows=show_rows)


def _open(
    folders: list[Path], options: dict[str, Any], all_bounds: bool, as_json: bool
) -> _Subject:
    opened = [load(path) for folder in folders for path in run_folders_in(folder) or [folder]]
    runs = [each for each in opened if isinstance(each, Run)]
    if len(runs) < len(opened):
        return _certificate(opened, options | {"all_bounds": all_bounds or None}, as_json)
    if len(runs) == 1 and not run_folders_in(folders[0]):
        runs[0]._analyse(**options)  # so that a bad option is refused before anything is written
        shown = options | {"all_bounds": all_bounds}
        return _Subject(
            partial(runs[0]._page, **shown),
            partial(runs[0]._write_reports, **shown),
            lambda written: run_output(runs[0], as_json=as_json, written=written, **shown),
        )
    comparison, page = comparison_of(runs, **options), folders[0] / "report.html"
    return _Subject(
        partial(page_of, comparison, **options),
        partial(write_comparison, folders[0], comparison, **options),
        lambda written: comparison_output(
            comparison, all_bounds=all_bounds, as_json=as_json, page=page if written else None
        ),
    )


def _certificate(
    opened: list[Run | Certificate], options: dict[str, Any], as_json: bool
) -> _Subject:
    certificate = opened[0]
    if len(opened) > 1 or not isinstance(certificate, Certificate):
        raise GenboundError("Only runs can be compared. Report on each certificate alone.")
    if given := [name for name, value in options.items() if value is not None]:
        raise GenboundError(
            f"--{given[0].replace('_', '-')} is for runs. A certificate is fixed when it is made."
        )
    return _Subject(
        certificate._page,
        certificate._write_reports,
        lambda written: certificate_output(certificate, as_json=as_json, written=written),
    )


def _in_place(folder: Path, subject: _Subject, show_rows: bool) -> bool:
    def write() -> None:
        with locked(folder.expanduser()):
            subject.rewrite(show_rows=show_rows)

    return _attempt(write, show_rows)


def _write_default_comparison(subject: _Subject, show_rows: bool) -> None:
    if _COMPARISON.exists() and SIGNATURE not in read_file(_COMPARISON):
        raise GenboundError(f"{_COMPARISON} exists, and genbound did not write it.")
    write_file(_COMPARISON, subject.page(show_rows=show_rows))


def _attempt(write: Callable[[], None], show_rows: bool) -> bool:
    try:
        write()
    except GenboundError as error:  # still training, or read-only: the figures can be shown anyway
        message = (
            f"The report's files were not rewritten. {error} --out FILE puts the page elsewhere."
        )
        if not show_rows:  # an older page, with rows, must not pass for the one to share
            raise GenboundError(message) from error
        print(printable(message), file=sys.stderr)
        return False
    return True
