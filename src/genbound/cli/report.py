"""genbound report"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer
from rich.console import RenderableType

from genbound.analysis.comparison import Comparison
from genbound.api.loading import load
from genbound.api.run import Run
from genbound.cli import options as o
from genbound.cli.session import Output
from genbound.errors import GenboundError
from genbound.execution.folder import locked
from genbound.report import terminal, terminal_comparison
from genbound.report.text import plain, printable


def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run folder.")],
    delta: o.Delta = None,
    threshold: o.Threshold = None,
    vc_dimension: o.VcDimension = None,
    lipschitz: o.Lipschitz = None,
    all_bounds: o.AllBounds = False,
    as_json: o.Json = False,
) -> Output:
    """Analyse a stored run again, without training."""
    options = {
        "delta": delta,
        "threshold": threshold,
        "vc_dimension": vc_dimension,
        "lipschitz": lipschitz,
    }
    run = load(folder)
    run._analyse(**options)
    written = True
    try:
        with locked(run.path):
            run._write_reports(**options)
    except GenboundError as error:  # still training, or read-only: the figures can be shown anyway
        print(printable(f"The report's files were not rewritten. {error}"), file=sys.stderr)
        written = False
    return run_output(run, all_bounds=all_bounds, as_json=as_json, written=written, **options)


def run_output(
    run: Run, *, all_bounds: bool = False, as_json: bool, written: bool = True, **options: Any
) -> Output:
    findings, rows = run._analyse(**options)
    shown: list[RenderableType] = [terminal.render(findings, rows, all_bounds=all_bounds)]
    if written:
        shown += ["", saved_in(run.path, "summary.json and rows.csv")]
    return Output(shown, findings.to_dict(), as_json, findings.warnings)


def comparison_output(
    comparison: Comparison, *, as_json: bool, saved: RenderableType | None = None
) -> Output:
    cautions = [
        replace(caution, message=f"{run.name}: {caution.message}")
        for run in comparison.runs
        for caution in run.findings.warnings
    ]
    shown = [terminal_comparison.render(comparison), *(("", saved) if saved else ())]
    return Output([*shown], comparison.to_dict(), as_json, cautions)


def saved_in(folder: Path, what: str) -> RenderableType:
    here = Path.cwd()
    short = folder.relative_to(here) if folder.is_relative_to(here) else folder
    return plain(f"Saved in {short}: {what}", "dim")
