"""Define the command `genbound certify`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import typer

import genbound
from genbound.cli import options as o
from genbound.cli.command import Output
from genbound.cli.report import output_for


@dataclass(frozen=True)
class MethodFlags(o.Flags):
    """These flags are the settings of the certificate's method."""

    delta: float | None = o.DELTA
    seed: int = o.SEED
    holdout_share: float | None = o.option("F", "For holdout: the share held out. [default: 0.25]")
    already_fitted: bool = o.switch(
        "--already-fitted", "State that the model never saw these rows."
    )
    n: int | None = o.N
    sigma: float | None = o.option(
        "S", "The weight noise to train under. For published, it fixes both σ."
    )
    sigma_threshold: float = o.option("T", "For published: how much σ may change the loss.", 0.05)
    prior_share: float = o.option("F", "For self: the share of rows that trains the prior.", 0.5)


def certify(
    data: str = o.DATA,
    model: str = typer.Option(metavar="NAME", help="A preset of measure, or file.py:object."),
    *,
    reading: o.ReadingFlags,
    method: Literal["holdout", "paired", "published", "self"] | None = o.option(
        None, "By default paired for a network, and otherwise holdout."
    ),
    settings: MethodFlags,
    save_model: Path | None = o.option("FILE", "For holdout: pickle the certified model."),
    independent_rows: bool = o.INDEPENDENT_ROWS,
    scoring: o.LossFlags,
    learning: o.LearnerFlags,
    workers: o.WorkerFlags,
    out: Path | None = o.OUT,
    overwrite: bool = o.OVERWRITE,
    no_rows: bool = o.NO_ROWS,
) -> Output:
    """Train a model on DATA, and bound its risk with probability 1 − δ."""
    source = reading.source(data)
    # A resumed command may not change these options, so they go into the default folder's name.
    fixed = settings.given() | scoring.given() | learning.given()
    certificate = genbound.certify(
        model,
        source,
        method=method,
        out=out or o.default_folder(source, model, method or "certificate", fixed=fixed),
        overwrite=overwrite,
        save_model=save_model,
        independent_rows=independent_rows,
        **fixed,
        **workers.given(),
    )
    return output_for(certificate, certificate.path / "report.html", no_rows=no_rows)
