"""genbound report"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from genbound.api.certificate import Certificate
from genbound.api.loading import load
from genbound.api.run import Run
from genbound.api.sweeping import comparison_of, write_comparison
from genbound.cli import options as o
from genbound.cli.outputs import certificate_output, comparison_output, run_output
from genbound.cli.session import Output
from genbound.errors import GenboundError
from genbound.execution.folder import locked
from genbound.report.text import printable
from genbound.runs.folder import run_folders_in


def report(
    folders: Annotated[
        list[Path], typer.Argument(metavar="DIR...", help="Runs, a sweep, or a certificate.")
    ],
    delta: o.Delta = None,
    threshold: o.Threshold = None,
    vc_dimension: o.VcDimension = None,
    lipschitz: o.Lipschitz = None,
    all_bounds: o.AllBounds = False,
    as_json: o.Json = False,
) -> Output:
    """Analyse stored runs again, and compare them if there are several; or check a certificate."""
    options = {
        "delta": delta,
        "threshold": threshold,
        "vc_dimension": vc_dimension,
        "lipschitz": lipschitz,
    }
    opened = [load(path) for folder in folders for path in run_folders_in(folder) or [folder]]
    runs = [each for each in opened if isinstance(each, Run)]
    if len(runs) < len(opened):
        return _certificate(opened, options, as_json)
    if len(runs) == 1:
        runs[0]._analyse(**options)
        written = _rewrite(runs[0].path, lambda: runs[0]._write_reports(**options))
        return run_output(
            runs[0], all_bounds=all_bounds, as_json=as_json, written=written, **options
        )
    comparison = comparison_of(runs, **options)
    if len(folders) == 1:
        _rewrite(folders[0], lambda: write_comparison(folders[0], comparison))
    return comparison_output(comparison, as_json=as_json, page=None)


def _certificate(opened: list[Run | Certificate], options: dict[str, Any], as_json: bool) -> Output:
    certificate = opened[0]
    if len(opened) > 1 or not isinstance(certificate, Certificate):
        raise GenboundError("Only runs can be compared. Report on each certificate alone.")
    if given := [name for name, value in options.items() if value is not None]:
        raise GenboundError(
            f"--{given[0].replace('_', '-')} is for runs. A certificate is fixed when it is made."
        )
    written = _rewrite(certificate.path, certificate._write_reports)
    return certificate_output(certificate, as_json=as_json, written=written)


def _rewrite(folder: Path, write: Callable[[], None]) -> bool:
    try:
        with locked(folder):
            write()
    except GenboundError as error:  # still training, or read-only: the figures can be shown anyway
        print(printable(f"The report's files were not rewritten. {error}"), file=sys.stderr)
        return False
    return True
