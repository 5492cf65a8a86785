"""Define the command `genbound report`, and the output that any command gives for a result."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING

import typer

import genbound
from genbound.cli import options as o
from genbound.cli.command import Output
from genbound.cli.gate import FAIL_ON, gated
from genbound.errors import GenboundError

if TYPE_CHECKING:
    from rich.console import RenderableType

    from genbound.api.result import Result

_COMPARISON = Path("comparison.html")  # the default page for several runs, which shows no row
_COMPARED_ROWS = Path("comparison-rows.html")  # the same page with rows, for the user alone


def output_for(
    result: "Result", page: Path | None, all_bounds: bool = False, no_rows: bool = False
) -> Output:
    """Return what a command prints of its result.

    Args:
        page: where the result's shareable page was saved, or None if it was not saved.
        all_bounds: the value of --all-bounds.
        no_rows: the value of --no-rows.
    """
    from genbound.display.terminal import terminal
    from genbound.display.text import plain

    content = result._page(show_rows=not no_rows, all_bounds=all_bounds)
    lines: list[RenderableType] = [terminal(content)]
    if page:
        short = page.relative_to(Path.cwd()) if page.is_relative_to(Path.cwd()) else page
        saved = f"The report is saved as {short}. It shows no row, and is the file to share."
        private = _COMPARED_ROWS.name if page.name == _COMPARISON.name else "rows.html"
        if page.with_name(private).exists():
            saved += f" {private}, beside it, has the details and is for you alone."
        lines += ["", plain(saved, "dim")]
    withheld = isinstance(result, genbound.Certificate) and result.withheld
    return Output(lines, result.to_dict(rows=not no_rows), content.warnings, check_failed=withheld)


def report(
    folders: list[Path] = typer.Argument(metavar="DIR...", help="Runs, a sweep, or a certificate."),
    *,
    analysis: o.AnalysisFlags,
    all_bounds: bool = o.ALL_BOUNDS,
    no_rows: bool = o.NO_ROWS,
    out: Path | None = o.option(
        "FILE",
        "Write only the page to share, here. By default it is DIR/report.html, or comparison.html "
        "for several DIRs.",
    ),
    overwrite: bool = o.OVERWRITE,
    fail_on: list[str] | None = FAIL_ON,
) -> Output:
    """Analyse stored runs again, and compare them if there are several; or check a certificate."""
    from genbound.display.html import html
    from genbound.display.text import printable
    from genbound.execution.folder import locked
    from genbound.execution.ownership import LoosePage, NotReplaceableError, Protection, ReportFiles

    if out is not None and (out.suffix.lower() not in (".html", ".htm") or out.is_dir()):
        raise GenboundError(f"--out is {out}. Name a file for the page, ending in .html.")
    folders = [folder.expanduser() for folder in folders]
    # `work` identifies the folders. A page is marked with it, so that it can be replaced later.
    result, work = _open_result(folders, analysis, all_bounds)
    if fail_on and isinstance(result, genbound.Certificate):
        raise GenboundError(
            "--fail-on is for runs, since a certificate has no findings. Leave it out: a "
            "certificate that is withheld gives the exit status 3 anyway."
        )
    protection = Protection(overwrite=overwrite)
    own_page = folders[0] / "report.html"
    default_page = own_page if len(folders) == 1 else _COMPARISON
    page = out.expanduser() if out else default_page
    try:
        # A folder's own reports are all rewritten. Any other page is written as a loose file.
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
    except GenboundError as error:  # The folder may be busy or read-only. The figures still show.
        if out or isinstance(error, NotReplaceableError):
            raise
        message = (
            f"The report's files were not rewritten. {error} --out FILE puts the page elsewhere."
        )
        if no_rows:  # An older page may show rows, and must not pass for the one to share.
            raise GenboundError(message) from error
        print(printable(message), file=sys.stderr)
        # No page was saved, so none is named. `gated` applies --fail-on.
        return gated(output_for(result, None, all_bounds), result, fail_on)
    return gated(output_for(result, page.absolute(), all_bounds, no_rows), result, fail_on)


def _open_result(
    folders: list[Path], analysis: o.AnalysisFlags, all_bounds: bool
) -> tuple["Result", str]:
    """Return the result to report on, and the IDs of its folders as one text.

    The result is a summary for one run, a comparison for a sweep or several runs, or a certificate.
    """
    from genbound.api.result import Destination
    from genbound.api.run import Comparison, Run
    from genbound.runs.folder import run_folders_in

    # A sweep's folder stands for the runs inside it.
    paths = [path for folder in folders for path in run_folders_in(folder) or [folder]]
    opened = [genbound.load(path) for path in paths]
    options = analysis.given()
    work = " ".join(sorted(each._folder.id for each in opened))
    runs = [each for each in opened if isinstance(each, Run)]
    if len(runs) == len(opened):
        summaries = [run.summary(**options) for run in runs]
        is_single_run = paths == folders[:1]
        return summaries[0] if is_single_run else Comparison(summaries), work
    if len(opened) > 1:
        raise GenboundError("Only runs can be compared. Report on each certificate alone.")
    independent_rows = options.pop("independent_rows", False)
    if options or all_bounds:
        flag = next(iter(options), "all_bounds").replace("_", "-")
        raise GenboundError(f"--{flag} is for runs. A certificate is fixed when it is made.")
    return genbound.Certificate(Destination(paths[0]), independent_rows=independent_rows), work
