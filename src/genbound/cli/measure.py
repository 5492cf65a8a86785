"""genbound measure"""

from typing import Annotated

import typer

from genbound.api import measuring
from genbound.api.sweeping import comparison_of, sweep
from genbound.cli import options as o
from genbound.cli.command import Output, default_folder
from genbound.cli.outputs import comparison_output, run_output
from genbound.runs.settings import DEFAULT_SUPERSAMPLES

# A run can be resumed or extended with other values of these, so they do not name its folder.
_FREE = (
    "supersamples", "splits", "flips", "delta", "threshold", "vc_dimension", "lipschitz",
    *o.PLACEMENT, "thumbnails",
)  # fmt: skip
_LEARNERS = (
    "linear, forest, boosting, knn, mlp; the networks cnn, cnn-wide, lenet, fcnn, tabular-net, "
    "resnet50, resnet50-frozen; or file.py:object."
)


def measure(
    data: o.Data,
    target: o.Target = None,
    learner: Annotated[
        str,
        typer.Option(metavar="NAME", help=_LEARNERS),
    ] = "forest",
    n: o.Sizes = None,
    supersamples: o.Supersamples = DEFAULT_SUPERSAMPLES,
    splits: o.Splits = None,
    seed: o.Seed = 0,
    epochs: o.Epochs = None,
    checkpoints: o.Checkpoints = None,
    device: o.Device = "auto",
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
    draw_labels: o.DrawLabels = False,
    keep_scores: o.KeepScores = False,
    no_thumbnails: o.NoThumbnails = False,
    delta: o.Delta = None,
    threshold: o.Threshold = None,
    vc_dimension: o.VcDimension = None,
    lipschitz: o.Lipschitz = None,
    learner_id: o.LearnerId = None,
    pretrained_elsewhere: o.PretrainedElsewhere = False,
    jobs: o.Jobs = None,
    cluster: o.Cluster = None,
    out: o.Out = None,
    all_bounds: o.AllBounds = False,
    as_json: o.Json = False,
) -> Output:
    """Retrain a learner on random halves of DATA: its gap, bounds and memorized rows."""
    flags = dict(locals())
    source = o.take_source(flags)
    for name in ("learner", "n", "out", "all_bounds", "as_json"):
        del flags[name]
    flags["thumbnails"] = not flags.pop("no_thumbnails")
    sizes = o.whole_numbers("--n", n) or []
    flags["checkpoints"] = o.whole_numbers("--checkpoints", checkpoints)
    given = {name: value for name, value in flags.items() if value is not None}
    fixed = {name: value for name, value in given.items() if name not in _FREE and value}
    out = out or default_folder(data, learner, options=(source.options, sizes, fixed))
    if len(sizes) > 1:
        runs = sweep(learner, source, n=sizes, out=out, **given)
        return comparison_output(
            comparison_of(runs), all_bounds=all_bounds, as_json=as_json, page=out / "report.html"
        )
    run = measuring.measure(learner, source, n=sizes[0] if sizes else None, out=out, **given)
    return run_output(run, all_bounds=all_bounds, as_json=as_json)
