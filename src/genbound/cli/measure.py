"""The commands that make a run: demo, measure, export and import."""

from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

import genbound
from genbound.cli import options as o
from genbound.cli.command import Output
from genbound.cli.report import shown

_LEARNERS = (
    "linear, forest, boosting, knn, mlp; the networks cnn, cnn-wide, lenet, fcnn, tabular-net, "
    "scattering, resnet50, resnet50-frozen; or file.py:object."
)


def demo(
    jobs: o.Jobs = None, out: o.Out = None, overwrite: o.Overwrite = False, as_json: o.Json = False
) -> Output:
    """Audit two forests on the breast cancer table, and find the labels that were flipped."""
    from sklearn.ensemble import RandomForestClassifier

    from genbound.data.builtin import flipped_breast_cancer
    from genbound.report.terminal import heading
    from genbound.report.text import figure, with_interval

    dataset, flipped = flipped_breast_cancer()
    run = genbound.measure(
        "forest", dataset, jobs=jobs, out=out or Path("genbound-runs/demo"), overwrite=overwrite
    )
    smoother = RandomForestClassifier(30, min_samples_leaf=10)
    other = genbound.measure(
        smoother, dataset, jobs=jobs, out=run.path / "smoother", overwrite=overwrite
    )
    rough, smooth, (pair,) = run.summary(), other.summary(), genbound.compare(run, other).paired
    suspect = rough.rows["suspect"].to_numpy()
    found, suspects = int(suspect[flipped].sum()), int(suspect.sum())
    output = shown(rough, as_json=as_json, page=run.path / "report.html")
    output.shown[1:1] = [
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
    both = {"smoother": smooth.to_dict(), "difference": asdict(pair)}
    return replace(output, record=output.record | {"demo": counts | both})


def measure(
    data: o.Data,
    *,
    reading: o.Reading,
    learner: Annotated[str, typer.Option(metavar="NAME", help=_LEARNERS)] = "forest",
    n: Annotated[
        str | None, o.flag("--n", "N", "Rows in each training; 75,250 is a sweep. [default: half]")
    ] = None,
    groups: o.Groups = None,
    scoring: o.Scoring,
    planning: o.Planning,
    learning: o.Learning,
    training: o.Training,
    no_thumbnails: Annotated[
        bool, o.flag("--no-thumbnails", None, "Store no small copies of images for the report.")
    ] = False,
    slices: Annotated[
        list[str] | None,
        o.flag("--slice", "COLUMN", "Figures for each value or quantile. May be repeated."),
    ] = None,
    show: Annotated[
        list[str] | None, o.flag("--show", "COLUMN", "Show it beside listed rows. May be repeated.")
    ] = None,
    time_limit: Annotated[
        float | None, o.flag("--time-limit", "SECONDS", "End near this time, with what fits.")
    ] = None,
    analysing: o.Analysing,
    placing: o.Placing,
    out: o.Out = None,
    overwrite: o.Overwrite = False,
    all_bounds: o.AllBounds = False,
    no_rows: o.NoRows = False,
    as_json: o.Json = False,
) -> Output:
    """Retrain a learner on random halves of DATA: its gap, bounds and memorized rows."""
    from genbound.api.run import Comparison, Stopped
    from genbound.runs.spec import FREE_OPTIONS

    source, sizes = reading.source(data, groups), o.whole_numbers("--n", n) or []
    given = scoring.given() | planning.given() | learning.given() | training.given()
    fixed = {name: value for name, value in given.items() if value and name not in FREE_OPTIONS}
    fixed |= {} if time_limit is None else {"timed": True}  # its n may be another
    out = (out or o.default_folder(source, learner, fixed=fixed | {"n": sizes})).expanduser()
    given |= analysing.given() | placing.given() | {"thumbnails": not no_thumbnails}
    given |= {"slices": slices, "show": show, "time_limit": time_limit, "overwrite": overwrite}
    show_it = partial(shown, all_bounds=all_bounds, as_json=as_json, no_rows=no_rows)
    page = out.absolute() / "report.html"
    try:
        if len(sizes) > 1:
            runs = genbound.sweep(learner, source, n=sizes, out=out, **given)
            return show_it(Comparison([run.summary() for run in runs]), page=page)
        run = genbound.measure(learner, source, n=sizes[0] if sizes else None, out=out, **given)
    except Stopped as stop:
        page = stop.summary._run.path / "report.html"
        return replace(show_it(stop.summary, page=page), stopped=True)
    return show_it(run.summary(), page=page)


def export(
    data: o.Data,
    *,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The run folder to start.")],
    reading: o.Reading,
    n: o.N = None,
    groups: o.Groups = None,
    scoring: o.Scoring,
    planning: o.Planning,
    overwrite: o.Overwrite = False,
    as_json: o.Json = False,
) -> Output:
    """Write which rows each training uses, as CSV files, to train elsewhere."""
    from genbound.report.text import plain
    from genbound.runs.folder import RunFolder

    source = reading.source(data, groups)
    plan = genbound.export_plan(
        source, out=out, n=n, overwrite=overwrite, **scoring.given(), **planning.given()
    )
    run = RunFolder(plan.parent)
    count = len(run.plan.trainings)
    advice = (
        f"{plan / 'trainings.csv'} lists {count:,} trainings. For each, fit on the rows of its "
        f"file that have train = 1, and predict all {'of its' if groups else 2 * run.plan.n} rows. "
        f"Then run: genbound import {out} PREDICTIONS"
    )
    lines = [*(plain(note, "dim") for note in run.manifest.notes), plain(advice)]
    return Output([*lines], {"plan": str(plan), "trainings": count}, as_json, run.manifest.cautions)


def import_(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that export made.")],
    predictions: Annotated[
        list[Path], typer.Argument(metavar="PREDICTIONS...", help="CSV or NPZ files, or folders.")
    ],
    loss: o.Loss = None,
    overwrite: o.Overwrite = False,
    all_bounds: o.AllBounds = False,
    no_rows: o.NoRows = False,
    as_json: o.Json = False,
) -> Output:
    """Read back the predictions for an exported plan, and report on them."""
    run = genbound.import_predictions(folder, predictions, loss=loss, overwrite=overwrite)
    page = run.path / "report.html"
    return shown(run.summary(), all_bounds=all_bounds, as_json=as_json, page=page, no_rows=no_rows)
