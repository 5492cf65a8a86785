"""genbound certify"""

from typing import Annotated, Literal

import typer

from genbound.api import certifying
from genbound.cli import options as o
from genbound.cli.command import Output, default_folder
from genbound.cli.outputs import certificate_output


def certify(
    data: o.Data,
    model: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="fcnn, lenet, tabular-net, resnet50-frozen or file.py:function."
        ),
    ],
    target: o.Target = None,
    method: Annotated[
        Literal["paired", "published", "self"],
        typer.Option(help="published gives an estimate, not a guarantee."),
    ] = "paired",
    delta: o.Delta = None,
    n: o.N = None,
    seed: o.Seed = 0,
    epochs: o.Epochs = None,
    checkpoints: o.Checkpoints = None,
    sigma: Annotated[
        float | None,
        typer.Option(
            "--sigma", metavar="S", help="The weight noise to train under. For published, both σ."
        ),
    ] = None,
    sigma_threshold: Annotated[
        float, typer.Option(metavar="T", help="For published: how much σ may change the loss.")
    ] = 0.05,
    prior_share: Annotated[
        float, typer.Option(metavar="F", help="For self: the share of rows that trains the prior.")
    ] = 0.5,
    device: o.Device = "auto",
    task: o.Task = None,
    loss: o.Loss = None,
    loss_scale: o.LossScale = None,
    id_column: o.IdColumn = None,
    ignore: o.Ignore = None,
    separator: o.Separator = None,
    decimal: o.Decimal = None,
    date_order: o.DateOrder = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
    header_row: o.HeaderRow = None,
    image_size: o.ImageSize = None,
    learner_id: o.LearnerId = None,
    pretrained_elsewhere: o.PretrainedElsewhere = False,
    jobs: o.Jobs = None,
    cluster: o.Cluster = None,
    out: o.Out = None,
    as_json: o.Json = False,
) -> Output:
    """Train a network on DATA, and bound its risk with probability 1 − δ."""
    flags = dict(locals())
    source = o.take_source(flags)
    for name in ("model", "out", "as_json"):
        del flags[name]
    flags["checkpoints"] = o.whole_numbers("--checkpoints", checkpoints)
    given = {name: value for name, value in flags.items() if value is not None}
    fixed = {name: value for name, value in given.items() if name not in o.PLACEMENT}
    out = out or default_folder(data, model, method, options=(source.options, fixed))
    return certificate_output(certifying.certify(model, source, out=out, **given), as_json=as_json)
