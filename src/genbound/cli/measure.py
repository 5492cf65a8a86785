"""genbound measure"""

from typing import Annotated

import typer

from genbound.api import measuring
from genbound.cli import options as o
from genbound.cli.report import run_output
from genbound.cli.session import Output, default_folder
from genbound.runs.settings import DEFAULT_SUPERSAMPLES

# A run can be resumed or extended with other values of these, so they do not name its folder.
_FREE = (
    "supersamples", "splits", "flips", "delta", "threshold", "vc_dimension", "lipschitz", "jobs",
)  # fmt: skip


def measure(
    data: o.Data,
    target: o.Target = None,
    learner: Annotated[
        str,
        typer.Option(metavar="NAME", help="linear, forest, boosting, knn, mlp or file.py:object."),
    ] = "forest",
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
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    header_row: o.HeaderRow = None,
    coins: o.Coins = "balanced",
    fixed_seed: o.FixedSeed = False,
    flips: o.Flips = 0,
    exact: o.Exact = False,
    draw_labels: o.DrawLabels = False,
    keep_scores: o.KeepScores = False,
    delta: o.Delta = None,
    threshold: o.Threshold = None,
    vc_dimension: o.VcDimension = None,
    lipschitz: o.Lipschitz = None,
    learner_id: o.LearnerId = None,
    pretrained_elsewhere: o.PretrainedElsewhere = False,
    jobs: o.Jobs = None,
    out: o.Out = None,
    all_bounds: o.AllBounds = False,
    as_json: o.Json = False,
) -> Output:
    """Retrain a learner on random halves of DATA: its gap, bounds and memorized rows."""
    flags = dict(locals())
    source = o.take_source(flags)
    for name in ("learner", "out", "all_bounds", "as_json"):
        del flags[name]
    given = {name: value for name, value in flags.items() if value is not None}
    fixed = {name: value for name, value in given.items() if name not in _FREE and value}
    out = out or default_folder(data, learner, options=(source.options, sorted(fixed.items())))
    run = measuring.measure(learner, source, out=out, **given)
    return run_output(run, all_bounds=all_bounds, as_json=as_json)
