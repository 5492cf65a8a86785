"""A run, a certificate or a comparison, as a command's output."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import RenderableType

from genbound.analysis.comparison import Comparison
from genbound.api.certificate import Certificate
from genbound.api.run import Run
from genbound.cli.command import Output
from genbound.report import terminal, terminal_certificate, terminal_comparison
from genbound.report.text import plain


def run_output(
    run: Run, *, all_bounds: bool = False, as_json: bool, written: bool = True, **options: Any
) -> Output:
    findings, rows = run._analyse(**options)
    body = terminal.render(findings, rows, all_bounds=all_bounds)
    footer = _saved(run.path, "report.html, summary.json and rows.csv") if written else []
    return Output([body, *footer], findings.to_dict(), as_json, findings.warnings)


def certificate_output(certificate: Certificate, *, as_json: bool, written: bool = True) -> Output:
    shown: list[RenderableType] = [
        terminal_certificate.render(certificate._record),
        "",
        plain("Recomputed from the stored weights and counts, which agree.", "dim"),
    ]
    footer = _saved(certificate.path, "report.html, certificate.json and the weights")[1:]
    return Output(
        [*shown, *(footer if written else [])], certificate.to_dict(), as_json, certificate.warnings
    )


def comparison_output(
    comparison: Comparison, *, all_bounds: bool, as_json: bool, page: Path | None
) -> Output:
    cautions = [
        replace(caution, message=f"{run.name}: {caution.message}")
        for run in comparison.runs
        for caution in run.findings.warnings
    ]
    footer = _saved(page.parent.absolute(), page.name) if page else []
    body = terminal_comparison.render(comparison)
    each = [terminal.every_bound(run.name, run.findings) for run in comparison.runs if all_bounds]
    return Output([body, *each, *footer], comparison.to_dict(), as_json, cautions)


def with_page(output: Output, page: Path, *, show_rows: bool) -> Output:
    """Say where a page went that was asked for by name, or is meant for sharing."""
    what = page.name + ("" if show_rows else ", which shows no rows. Share that file alone.")
    return replace(output, shown=[*output.shown, *_saved(page.absolute().parent, what)])


def _saved(folder: Path, what: str) -> list[RenderableType]:
    here = Path.cwd()
    short = folder.relative_to(here) if folder.is_relative_to(here) else folder
    return ["", plain(f"Saved in {'this folder' if folder == here else short}: {what}", "dim")]
