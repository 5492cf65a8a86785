"""genbound certify"""

from typing import Annotated, Any, Literal

import typer

import genbound
from genbound.cli import options as o
from genbound.cli.command import Output
from genbound.cli.report import shown


def certify(
    data: o.Data,
    model: Annotated[
        str,
        typer.Option(
            metavar="NAME", help="fcnn, lenet, tabular-net, resnet50-frozen or file.py:function."
        ),
    ],
    *,
    reading: o.Reading,
    method: Annotated[
        Literal["paired", "published", "self"],
        typer.Option(help="published gives an estimate, not a guarantee."),
    ] = "paired",
    delta: o.Delta = None,
    n: o.N = None,
    seed: o.Seed = 0,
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
    scoring: o.Scoring,
    learning: o.Learning,
    placing: o.Placing,
    out: o.Out = None,
    as_json: o.Json = False,
) -> Output:
    """Train a network on DATA, and bound its risk with probability 1 − δ."""
    source = reading.source(data)
    own: dict[str, Any] = {
        "method": method, "delta": delta, "n": n, "seed": seed, "sigma": sigma,
        "sigma_threshold": sigma_threshold, "prior_share": prior_share,
        "pretrained_elsewhere": False,
    }  # fmt: skip
    fixed = {k: v for k, v in own.items() if v is not None} | scoring.given() | learning.given()
    out = out or o.default_folder(source, model, method, fixed=fixed)
    certificate = genbound.certify(model, source, out=out, **fixed, **placing.given())
    return shown(certificate, as_json=as_json, page=certificate.path / "report.html")
