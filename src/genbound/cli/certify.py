"""genbound certify"""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import genbound
from genbound.cli import options as o
from genbound.cli.command import Output
from genbound.cli.report import shown


@dataclass(frozen=True)
class Certifying(o.Flags):
    delta: o.Delta = None
    seed: o.Seed = 0
    holdout_share: Annotated[
        float | None,
        o.flag("--holdout-share", "F", "For holdout: the share that is held out. [default: 0.25]"),
    ] = None
    already_fitted: Annotated[
        bool, o.flag("--already-fitted", None, "State that the model never saw these rows.")
    ] = False
    n: o.N = None
    sigma: Annotated[
        float | None,
        o.flag("--sigma", "S", "The weight noise to train under. For published, both σ."),
    ] = None
    sigma_threshold: Annotated[
        float, o.flag("--sigma-threshold", "T", "For published: how much σ may change the loss.")
    ] = 0.05
    prior_share: Annotated[
        float, o.flag("--prior-share", "F", "For self: the share of rows that trains the prior.")
    ] = 0.5


def certify(
    data: o.Data,
    model: Annotated[str, o.flag("--model", "NAME", "A preset of measure, or file.py:object.")],
    *,
    reading: o.Reading,
    method: Annotated[
        Literal["holdout", "paired", "published", "self"] | None,
        o.flag("--method", None, "By default paired for a network, and otherwise holdout."),
    ] = None,
    certifying: Certifying,
    save_model: Annotated[
        Path | None, o.flag("--save-model", "FILE", "For holdout: pickle the certified model.")
    ] = None,
    groups: o.Groups = None,
    independent_rows: o.IndependentRows = False,
    scoring: o.Scoring,
    learning: o.Learning,
    placing: o.Placing,
    out: o.Out = None,
    overwrite: o.Overwrite = False,
    no_rows: o.NoRows = False,
    as_json: o.Json = False,
) -> Output:
    """Train a model on DATA, and bound its risk with probability 1 − δ."""
    from genbound.certificates.methods import find_method
    from genbound.execution.process import exits_refused
    from genbound.learners.loading import refuse_saved_model
    from genbound.learners.resolve import load_learner

    source, here = reading.source(data, groups), Path.cwd()
    refuse_saved_model(model)
    with exits_refused():
        loaded = load_learner(model)
        name = find_method(method, loaded, already_fitted=certifying.already_fitted).name
    fixed: dict[str, Any] = {"method": name}
    fixed |= certifying.given() | scoring.given() | learning.given()
    out = here / (out or o.default_folder(source, model, name, fixed=fixed)).expanduser()
    certificate = genbound.certify(
        loaded,
        source,
        out=out,
        overwrite=overwrite,
        save_model=save_model,
        independent_rows=independent_rows,
        **fixed,
        **placing.given(),
    )
    return shown(
        certificate, as_json=as_json, page=certificate.path / "report.html", no_rows=no_rows
    )
