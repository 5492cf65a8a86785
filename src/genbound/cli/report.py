"""genbound report, and how any command shows a result."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import genbound
from genbound.cli import options as o
from genbound.cli.command import Output
from genbound.errors import GenboundError

if TYPE_CHECKING:
    from rich.console import RenderableType

    from genbound.api.result import Result

_COMPARISON, _COMPARED_ROWS = Path("comparison.html"), Path("comparison-rows.html")


def shown(
    result: "Result",
    *,
    as_json: bool,
    page: Path | None,
    all_bounds: bool = False,
    no_rows: bool = False,
) -> Output:
    """Return what a command prints of its result. `page` is where its report was saved, if so."""
    from genbound.report.terminal import terminal
    from genbound.report.text import plain

    content = result._page(show_rows=not no_rows, all_bounds=all_bounds)
    lines: list[RenderableType] = [terminal(content)]
    if page:
        page, here = page.absolute(), Path.cwd()
        short = page.relative_to(here) if page.is_relative_to(here) else page
        saved = f"The report is saved as {short}. It shows no row, and is the file to share."
        private = page.with_name(
            _COMPARED_ROWS.name if page.name == _COMPARISON.name else "rows.html"
        )
        if private.exists():
            saved += f" {private.name}, beside it, has the details and is for you alone."
        lines += ["", plain(saved, "dim")]
    withheld = isinstance(result, genbound.Certificate) and result.withheld
    record = result.to_dict(rows=not no_rows)
    return Output(lines, record, as_json, content.warnings, check_failed=withheld)


def report(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Runs, a sweep, or a certificate.")
    ],
    *,
    analysing: o.Analysing,
    all_bounds: o.AllBounds = False,
    no_rows: o.NoRows = False,
    out: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="Write only the page to share, here. By default it is DIR/report.html, or "
            "comparison.html for several DIRs.",
        ),
    ] = None,
    overwrite: o.Overwrite = False,
    as_json: o.Json = False,
) -> Output:
    """Analyse stored runs again, and compare them if there are several; or check a certificate."""
    from genbound.execution.folder import locked
    from genbound.execution.ownership import LoosePage, NotReplaceableError, Protection, ReportFiles
    from genbound.report.html import html
    from genbound.report.text import printable

    if out is not None and (out.suffix.lower() not in (".html", ".htm") or out.is_dir()):
        raise GenboundError(f"--out is {out}. Name a file for the page, ending in .html.")
    folders = [folder.expanduser() for folder in folders]
    result, work = _opened(folders, analysing, all_bounds)
    protection, own_page = Protection(overwrite=overwrite), folders[0] / "report.html"
    page = out.expanduser() if out else _COMPARISON if folders[1:] else own_page
    try:
        if len(folders) == 1 and page.resolve() == own_page.resolve():
            with locked(folders[0]):
                result._save(ReportFiles(folders[0], protection), all_bounds=all_bounds)
        else:
            shareable = LoosePage(page, work, protection)
            shareable.require_replaceable()
            if not out:
                with_rows = html(result._page(all_bounds=all_bounds))
                LoosePage(_COMPARED_ROWS, work, protection).write(with_rows, private=True)
            without_rows = html(result._page(show_rows=False, all_bounds=all_bounds))
            shareable.write(without_rows, private=False)
    except GenboundError as error:  # Still training, or read-only: the figures can be shown anyway.
        if out or isinstance(error, NotReplaceableError):
            raise
        message = (
            f"The report's files were not rewritten. {error} --out FILE puts the page elsewhere."
        )
        if no_rows:  # An older page may show rows, and must not pass for the one to share.
            raise GenboundError(message) from error
        print(printable(message), file=sys.stderr)
        return shown(result, as_json=as_json, page=None, all_bounds=all_bounds)
    return shown(result, as_json=as_json, page=page, all_bounds=all_bounds, no_rows=no_rows)


def _opened(folders: list[Path], analysing: o.Analysing, all_bounds: bool) -> tuple["Result", str]:
    """Return the result to report on, and a text that identifies the work in it."""
    from genbound.api.result import Destination
    from genbound.api.run import Comparison, Run
    from genbound.runs.folder import run_folders_in

    paths = [path for folder in folders for path in run_folders_in(folder) or [folder]]
    opened, options = [genbound.load(path) for path in paths], analysing.given()
    work = " ".join(sorted(each._folder.id for each in opened))
    runs = [each for each in opened if isinstance(each, Run)]
    if len(runs) == len(opened):
        summaries = [run.summary(**options) for run in runs]
        return summaries[0] if paths == folders[:1] else Comparison(summaries), work
    if len(opened) > 1:
        raise GenboundError("Only runs can be compared. Report on each certificate alone.")
    independent_rows = options.pop("independent_rows", False)
    if refused := [*options, *(["all_bounds"] if all_bounds else [])]:
        raise GenboundError(
            f"--{refused[0].replace('_', '-')} is for runs. A certificate is fixed when it is made."
        )
    return genbound.Certificate(Destination(paths[0]), independent_rows=independent_rows), work
