"""genbound export and genbound import"""

from pathlib import Path
from typing import Annotated

import typer

from genbound.api.exchange import export_plan, import_predictions
from genbound.cli import options as o
from genbound.cli.command import Output
from genbound.cli.outputs import run_output
from genbound.report.text import plain
from genbound.runs.folder import RunFolder
from genbound.runs.settings import DEFAULT_SUPERSAMPLES


def export(
    data: o.Data,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The run folder to start.")],
    target: o.Target = None,
    n: o.N = None,
    supersamples: o.Supersamples = DEFAULT_SUPERSAMPLES,
    splits: o.Splits = None,
    seed: o.Seed = 0,
    task: o.Task = None,
    loss: o.Loss = None,
    loss_scale: o.LossScale = None,
    groups: o.Groups = None,
    id_column: o.IdColumn = None,
    ignore: o.Ignore = None,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    date_order: o.DateOrder = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    header_row: o.HeaderRow = None,
    image_size: o.ImageSize = None,
    coins: o.Coins = "balanced",
    fixed_seed: o.FixedSeed = False,
    flips: o.Flips = 0,
    exact: o.Exact = False,
    as_json: o.Json = False,
) -> Output:
    """Write which rows each training uses, as CSV files, to train elsewhere."""
    flags = dict(locals())
    del flags["as_json"]
    plan = export_plan(o.take_source(flags), **flags)
    run = RunFolder(plan.parent)
    count = len(run.plan.trainings)
    advice = (
        f"{plan / 'trainings.csv'} lists {count:,} trainings. For each, fit on the rows of its "
        f"file that have train = 1, and predict all {'of its' if groups else 2 * run.plan.n} rows. "
        f"Then run: genbound import {out} PREDICTIONS"
    )
    shown = [*(plain(note, "dim") for note in run.manifest.notes), plain(advice)]
    return Output([*shown], {"plan": str(plan), "trainings": count}, as_json, run.cautions)


def import_(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A folder that export made.")],
    predictions: Annotated[
        list[Path], typer.Argument(metavar="PREDICTIONS...", help="CSV or NPZ files, or folders.")
    ],
    loss: o.Loss = None,
    all_bounds: o.AllBounds = False,
    as_json: o.Json = False,
) -> Output:
    """Read back the predictions for an exported plan, and report on them."""
    run = import_predictions(folder, predictions, loss=loss)
    return run_output(run, all_bounds=all_bounds, as_json=as_json)
