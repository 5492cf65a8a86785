"""genbound demo"""

from dataclasses import replace
from pathlib import Path

from genbound.api.measuring import measure
from genbound.cli import options as o
from genbound.cli.command import Output
from genbound.cli.outputs import run_output
from genbound.data.demo import flipped_breast_cancer
from genbound.report.terminal import heading


def demo(jobs: o.Jobs = None, out: o.Out = None, as_json: o.Json = False) -> Output:
    """Measure a random forest on the breast cancer table, with a few labels flipped."""
    dataset, flipped = flipped_breast_cancer()
    run = measure("forest", dataset, jobs=jobs, out=out or Path("genbound-runs/demo"))
    suspect = run.summary().rows["suspect"].to_numpy()
    found, suspects = int(suspect[flipped].sum()), int(suspect.sum())
    output = run_output(run, as_json=as_json)
    verdict = heading(
        "The check.",
        f"{len(flipped)} labels were flipped on purpose, and {found} of them are among the "
        f"{suspects} suspects.",
    )
    counts = {"flipped_rows": flipped.tolist(), "found": found, "suspects": suspects}
    body, *footer = output.shown
    return replace(output, shown=[body, verdict, *footer], record=output.record | {"demo": counts})
