"""Define the commands that make a run: demo, measure, export and import."""

from dataclasses import asdict, dataclass, replace
from pathlib import Path

import typer

import genbound
from genbound.cli import options as o
from genbound.cli.command import Output
from genbound.cli.gate import FAIL_ON, gated
from genbound.cli.report import output_for

# The help text of --learner.
_LEARNERS = (
    "linear, forest, boosting, knn, mlp; the networks cnn, cnn-wide, lenet, fcnn, tabular-net, "
    "scattering, resnet50, resnet50-frozen; finetune:MODEL; or file.py:object."
)


@dataclass(frozen=True)
class TrainingFlags(o.Flags):
    """These flags say what each training of `measure` is given, and what it stores."""

    sample_weight: str | None = o.option("COLUMN", "Each row's weight in training.")
    draw_labels: bool = o.switch(
        "--draw-labels", "Score labels drawn from the class probabilities."
    )
    keep_scores: bool = o.switch(
        "--keep-scores", "Store every class's score, also above 20 classes."
    )


def demo(
    jobs: int | None = o.JOBS, out: Path | None = o.OUT, overwrite: bool = o.OVERWRITE
) -> Output:
    """Audit two forests on the breast cancer table, and find the labels that were flipped."""
    from sklearn.ensemble import RandomForestClassifier

    from genbound.data.builtin import flipped_breast_cancer
    from genbound.display.terminal import heading
    from genbound.display.text import figure, with_interval

    dataset, flipped = flipped_breast_cancer()
    out = out or Path("genbound-runs/demo")
    run = genbound.measure("forest", dataset, jobs=jobs, out=out, overwrite=overwrite)
    smoother = RandomForestClassifier(30, min_samples_leaf=10)
    other = genbound.measure(
        smoother, dataset, jobs=jobs, out=out / "smoother", overwrite=overwrite
    )
    smooth = other.summary()
    is_suspect = run.summary().rows["suspect"].to_numpy()
    found = int(is_suspect[flipped].sum())
    suspects = int(is_suspect.sum())
    output = output_for(run.summary(), run.path / "report.html")
    # The demo's two paragraphs go after the report, and before the line on where it is saved.
    output.lines[1:1] = [
        heading(
            "A smoother forest,",
            f"with 10 rows in each leaf, has an error rate of {figure(smooth.heldout_loss)}, and "
            f"the attack's AUC on it is {with_interval(smooth.audit.auc, smooth.audit.interval)}.",
        ),
        heading(
            "The check.",
            f"{len(flipped)} labels were flipped on purpose, and {found} of them are among the "
            f"{suspects} suspects.",
        ),
    ]
    counts = {"flipped_rows": flipped.tolist(), "found": found, "suspects": suspects}
    difference = asdict(genbound.compare(run, other).paired[0])
    output.record["demo"] = counts | {"smoother": smooth.to_dict(), "difference": difference}
    return output


def measure(
    data: str = o.DATA,
    *,
    reading: o.ReadingFlags,
    learner: str = o.option("NAME", _LEARNERS, default="forest"),
    n: str | None = o.option("ROWS", "Rows in each training; 75,250 is a sweep. [default: half]"),
    time: str | None = o.option("COLUMN", "Each row's time. Also test on later rows."),
    scoring: o.LossFlags,
    plan: o.PlanFlags,
    learning: o.LearnerFlags,
    training: TrainingFlags,
    no_thumbnails: bool = o.switch("--no-thumbnails", "Store no small copies of rows to show."),
    slice: list[str] | None = o.option("COLUMN", "Its subgroups; a+b crosses two. Repeatable."),
    show: list[str] | None = o.option("COLUMN", "Show it beside listed rows. May be repeated."),
    time_limit: float | None = o.option("SECONDS", "End near this time, with fewer trainings."),
    analysis: o.AnalysisFlags,
    workers: o.WorkerFlags,
    out: Path | None = o.OUT,
    overwrite: bool = o.OVERWRITE,
    all_bounds: bool = o.ALL_BOUNDS,
    no_rows: bool = o.NO_ROWS,
    fail_on: list[str] | None = FAIL_ON,
) -> Output:
    """Retrain a learner on random halves of DATA: its gap, bounds and memorized rows."""
    from genbound.api.run import Comparison, Stopped, Summary
    from genbound.runs.spec import FREE_OPTIONS

    source = reading.source(data)
    sizes = o.whole_numbers("--n", n) or []
    given = scoring.given() | plan.given() | learning.given() | training.given()
    if time is not None:
        given["time"] = time
    # The options that a resumed run may not change go into the default folder's name.
    fixed = {name: value for name, value in given.items() if value and name not in FREE_OPTIONS}
    if time_limit is not None:
        fixed["timed"] = True  # The limit may lower n, so such a run gets a folder of its own.
    out = (out or o.default_folder(source, learner, fixed=fixed | {"n": sizes})).expanduser()
    given |= analysis.given() | workers.given() | {"thumbnails": not no_thumbnails}
    given |= {"slices": slice, "show": show, "time_limit": time_limit, "overwrite": overwrite}
    page = out.absolute() / "report.html"
    result: Summary | Comparison
    try:
        if len(sizes) > 1:
            runs = genbound.sweep(learner, source, n=sizes, out=out, **given)
            result = Comparison([run.summary() for run in runs])
        else:
            size = sizes[0] if sizes else None
            result = genbound.measure(learner, source, n=size, out=out, **given).summary()
    except Stopped as stop:
        page = stop.summary._run.path / "report.html"  # In a sweep, this is the last run's.
        return replace(output_for(stop.summary, page, all_bounds, no_rows), stopped=True)
    return gated(output_for(result, page, all_bounds, no_rows), result, fail_on)


def export(
    data: str = o.DATA,
    *,
    out: Path = typer.Option(metavar="DIR", help="The run folder to start."),
    reading: o.ReadingFlags,
    n: int | None = o.N,
    scoring: o.LossFlags,
    plan: o.PlanFlags,
    overwrite: bool = o.OVERWRITE,
) -> Output:
    """Write which rows each training uses, as CSV files, to train elsewhere."""
    from genbound.display.text import plain
    from genbound.runs.folder import RunFolder

    given = scoring.given() | plan.given()
    files = genbound.export_plan(reading.source(data), out=out, n=n, overwrite=overwrite, **given)
    run = RunFolder(files.parent)
    count = len(run.plan.trainings)
    rows = "of its rows" if reading.groups else f"{2 * run.plan.n} rows"
    advice = (
        f"{files / 'trainings.csv'} lists {count:,} trainings. For each, fit on the rows of its "
        f"file that have train = 1, and predict all {rows}. "
        f"Then run: genbound import {out} PREDICTIONS"
    )
    notes = [plain(note, "dim") for note in run.manifest.notes]
    record = {"plan": str(files), "trainings": count}
    return Output([*notes, plain(advice)], record, run.manifest.cautions)


def import_(
    folder: Path = typer.Argument(metavar="DIR", help="A folder that export made."),
    predictions: list[Path] = typer.Argument(
        metavar="PREDICTIONS...", help="CSV or NPZ files, or folders."
    ),
    loss: str | None = o.LOSS,
    overwrite: bool = o.OVERWRITE,
    all_bounds: bool = o.ALL_BOUNDS,
    no_rows: bool = o.NO_ROWS,
) -> Output:
    """Read back the predictions for an exported plan, and report on them."""
    run = genbound.import_predictions(folder, predictions, loss=loss, overwrite=overwrite)
    return output_for(run.summary(), run.path / "report.html", all_bounds, no_rows)
