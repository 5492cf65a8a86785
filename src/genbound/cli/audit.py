"""Define the command `genbound audit`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import typer

import genbound
from genbound.cli import options as o
from genbound.cli.command import Output
from genbound.cli.gate import FAIL_ON, gated
from genbound.cli.report import output_for


def audit(
    model: str = typer.Argument(
        metavar="MODEL", help="A skops or Booster file, file.py:object, or a trusted pickle."
    ),
    *,
    train: str = typer.Option(metavar="DATA", help="The rows that trained the model."),
    test: str | None = o.option("DATA", "Rows that the model never saw."),
    reading: o.ReadingFlags,
    learner: str | None = o.option(
        "NAME", "What the references train with. [default: the model's]"
    ),
    references: int | None = o.option("R", "Reference models: 20, 30, 40, … [default: 30]"),
    trust_pickle: bool = o.switch("--trust-pickle", "Open a pickle, which runs any code in it."),
    seed: int = o.option("S", "Fixes the references' rows and seeds.", default=0),
    scoring: o.LossFlags,
    epochs: int | None = o.option("E", "A reference network's epochs, in place of its recipe's."),
    learner_id: str | None = o.option("NAME", "Names a learner that has no fingerprint."),
    pretrained_elsewhere: bool = o.switch(
        "--pretrained-elsewhere", "State that the learner's fitted parts never saw these rows."
    ),
    sample_weight: str | None = o.option("COLUMN", "Each row's weight in a reference's training."),
    keep_scores: bool = o.switch("--keep-scores", "Store every score, also above 20 classes."),
    no_thumbnails: bool = o.switch("--no-thumbnails", "Store no small copies of rows to show."),
    slice: list[str] | None = o.option("COLUMN", "Its subgroups; a+b crosses two. Repeatable."),
    show: list[str] | None = o.option("COLUMN", "Show it beside listed rows. May be repeated."),
    delta: float | None = o.DELTA,
    positive: str | None = o.option("LABEL", "The positive class. [default: 1, true or the rarer]"),
    independent_rows: bool = o.INDEPENDENT_ROWS,
    workers: o.WorkerFlags,
    out: Path | None = o.OUT,
    overwrite: bool = o.OVERWRITE,
    no_rows: bool = o.NO_ROWS,
    fail_on: list[str] | None = FAIL_ON,
) -> Output:
    """Audit one fitted MODEL: its errors, its subgroups, what it leaks, and a bound on its risk."""
    from genbound.api.run import Stopped

    # A resumed audit may not change the `fixed` options, so they go into the default folder's name.
    # The `free` ones may change.
    fixed = scoring.given() | {"learner": learner, "seed": seed, "epochs": epochs, "test": test}
    fixed |= {"learner_id": learner_id, "sample_weight": sample_weight, "keep_scores": keep_scores}
    fixed = {name: value for name, value in fixed.items() if value}
    out = (out or o.default_folder(reading.source(train), model, "audit", fixed=fixed)).expanduser()
    free = {"references": references, "delta": delta, "positive": positive}
    given: dict[str, Any] = {
        name: value for name, value in (fixed | free).items() if value is not None
    }
    # The test table names the folder, but is passed on as `X_test`.
    given.pop("test", None)
    page = out.absolute() / "report.html"
    try:
        result = genbound.audit(
            model,
            reading.source(train),
            X_test=None if test is None else reading.source(test),
            trust_pickle=trust_pickle,
            pretrained_elsewhere=pretrained_elsewhere,
            independent_rows=independent_rows,
            thumbnails=not no_thumbnails,
            slices=slice,
            show=show,
            out=out,
            overwrite=overwrite,
            **given | workers.given(),
        )
    except Stopped as stop:
        return replace(output_for(stop.summary, page, no_rows=no_rows), stopped=True)
    summary = result.summary()
    return gated(output_for(summary, page, no_rows=no_rows), summary, fail_on)
