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
    from genbound.api.result import Result

_COMPARISON = Path("comparison.html")


def shown(
    result: "Result",
    *,
    as_json: bool,
    page: Path | None,
    all_bounds: bool = False,
    show_rows: bool = True,
) -> Output:
    """`page` is where its report was saved, if it was."""
    from genbound.report.terminal import terminal
    from genbound.report.text import plain

    content = result._page(all_bounds=all_bounds)
    output = Output([terminal(content)], result.to_dict(), as_json, content.warnings)
    if page:
        page, here = page.absolute(), Path.cwd()
        short = page.relative_to(here) if page.is_relative_to(here) else page
        shared = "" if show_rows else ", which shows no rows. Share that file alone."
        output.shown.extend(["", plain(f"The report is saved as {short}{shared}", "dim")])
    return output


def report(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Runs, a sweep, or a certificate.")
    ],
    *,
    analysing: o.Analysing,
    all_bounds: o.AllBounds = False,
    no_rows: Annotated[
        bool, o.flag("--no-rows", None, "Write a page to share: no row, ID or thumbnail.")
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
    from genbound.execution.files import make_folder, read_file, write_file
    from genbound.execution.folder import locked
    from genbound.report.html import SIGNATURE, html
    from genbound.report.text import printable

    if out is not None and (out.suffix.lower() not in (".html", ".htm") or out.is_dir()):
        raise GenboundError(f"--out is {out}. Name a file for the page, ending in .html.")
    folders = [folder.expanduser() for folder in folders]
    result, view = _opened(folders, analysing, all_bounds), {"all_bounds": all_bounds}
    view["show_rows"] = not no_rows
    page = out.expanduser() if out else _COMPARISON if folders[1:] else folders[0] / "report.html"
    try:
        if not out and len(folders) == 1:
            with locked(folders[0]):
                result._save(folders[0], **view)
        elif not out and page.exists() and SIGNATURE not in read_file(page):
            raise GenboundError(f"{page} exists, and genbound did not write it.")
        else:
            make_folder(page.parent)
            write_file(page, html(result._page(**view)))
    except GenboundError as error:  # still training, or read-only: the figures can be shown anyway
        message = (
            f"The report's files were not rewritten. {error} --out FILE puts the page elsewhere."
        )
        if out:
            raise
        if no_rows:  # an older page, with rows, must not pass for the one to share
            raise GenboundError(message) from error
        print(printable(message), file=sys.stderr)
        return shown(result, as_json=as_json, page=None, **view)
    return shown(result, as_json=as_json, page=page, **view)


def _opened(folders: list[Path], analysing: o.Analysing, all_bounds: bool) -> "Result":
    from genbound.api.run import Comparison, Run
    from genbound.runs.folder import run_folders_in

    paths = [path for folder in folders for path in run_folders_in(folder) or [folder]]
    first, *others = opened = [genbound.load(path) for path in paths]
    if not others and not isinstance(first, Run):
        if given := [*analysing.given(), *["all_bounds"] * all_bounds]:
            raise GenboundError(
                f"--{given[0].replace('_', '-')} is for runs. A certificate is fixed when it is "
                "made."
            )
        return first
    if len(runs := [each for each in opened if isinstance(each, Run)]) < len(opened):
        raise GenboundError("Only runs can be compared. Report on each certificate alone.")
    summaries = [run.summary(**analysing.given()) for run in runs]
    return summaries[0] if paths == folders[:1] else Comparison(summaries)
