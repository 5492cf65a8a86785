"""Put a certificate's counts into a record, and into words."""

from dataclasses import replace
from typing import Any

from genbound.analysis.guarantee import confidence, doubt_clause, doubt_names, rounded_up
from genbound.certificates import ledger
from genbound.certificates.records import (
    Certification,
    Design,
    Drawn,
    EpochBound,
    Measured,
    Searched,
)
from genbound.data.checks import reconsidered
from genbound.errors import Caution
from genbound.runs.losses import Loss

# The default recipe and the pixels' scaling come from MNIST's training rows, which have these
# labels. docs/certificates.md says why a union over 10³⁰ recipes covers that.
_MNIST = "abe6926193106e572cd5a6ecfb7676b5e4f473097e1cff6cab8e623e64ae2d33"
_MNIST_SEARCH = 10**30
_MNIST_NOTE = (
    "genbound's recipe and its scaling of pixels were chosen on these rows. To pay for that, each "
    "guarantee on the risk divides its δ by 10³⁰."
)
_CONTRADICTED = Caution(
    "contradicts_heldout",
    "A bound lies below the 99.9% lower confidence limit of its own held-out loss, so an "
    "assumption has failed, and the certificate is withheld. The noise may have missed some of "
    "the network's weights, or state passed between trainings. Certify it again in a new folder.",
    doubts_guarantee=True,
)


def certification(manifest: dict[str, Any], *, as_counted: bool = False) -> Certification:
    """Work every figure out from the manifest's counts.

    `as_counted` neither withholds nor pays for the search on MNIST, as stored results may not.
    """
    identity, counts = manifest["identity"], manifest["counts"]
    on_mnist = identity["data"]["labels"] == _MNIST and not as_counted
    design = Searched(**counts["design"], searched=_MNIST_SEARCH if on_mnist else 1)
    measured = [Measured(**each) for each in counts["checkpoints"]]
    by_epoch = [ledger.epoch_bound(design, each) for each in measured]
    blind = replace(design, searched=1)  # as when the stored weights were chosen
    place = ledger.chosen_place(design, [ledger.epoch_bound(blind, each) for each in measured])
    drawn = Drawn(**counts["draw"])
    draw = ledger.single_draw(design, drawn)
    loss = Loss(**identity["loss"])
    cautions = [Caution(**each) for each in manifest["cautions"]]
    cautions = cautions if as_counted else reconsidered(cautions)
    tests = [
        (bound.value, bound.heldout_loss, at.heldout_count)
        for bound, at in zip(by_epoch, measured, strict=True)
    ] + [(draw.risk_bound or draw.heldout_loss_bound or 0, drawn.heldout_loss, design.n)]
    if withheld := not as_counted and any(ledger.contradicted(design, *each) for each in tests):
        cautions.append(_CONTRADICTED)
        by_epoch = [replace(each, risk_bound=None, heldout_loss_bound=None) for each in by_epoch]
        draw = replace(draw, risk_bound=None, heldout_loss_bound=None)
    chosen, at, doubts = by_epoch[place], measured[place], doubt_names(cautions)
    plain = draw.heldout_guarantee and replace(draw.heldout_guarantee, doubts=doubts)
    if counts.get("missed_target"):
        message = "The training ran out of epochs before it reached its target loss."
        cautions.append(Caution("missed_target", message))
    predictor = (
        f"{manifest['model_name']} with its weights drawn afresh for each row from the stored "
        f"Gaussian (σ = {chosen.sigma:.3g})"
    )
    tested = "the prior network" if design.method == "self" else "the same randomized network"
    return Certification(
        method=design.method,
        kind="estimate" if design.method == "published" else "guarantee",
        statement=f"There is no certificate: it is withheld. See {_CONTRADICTED.name}."
        if withheld
        else _sentence(design, chosen, predictor, loss) + doubt_clause(doubts),
        predictor=predictor,
        model=manifest["model_name"],
        data=manifest["data_name"],
        rows=identity["data"]["rows"],
        rows_set_aside=identity["rows_set_aside"],
        n=design.n,
        parameters=design.parameters,
        loss=loss.formula,
        delta=design.delta,
        chosen=chosen,
        ledger=ledger.ledger(design),
        heldout_guarantee=replace(
            ledger.heldout_guarantee(design, tested, at.heldout_loss, at.heldout_count),
            doubts=doubts,
        ),
        single_draw=replace(draw, heldout_guarantee=plain, doubts=doubts),
        by_epoch=by_epoch,
        assumptions=_assumptions(identity),
        data_fingerprint=identity["data"],
        notes=manifest["notes"] + [_MNIST_NOTE] * on_mnist,
        warnings=cautions,
        doubts=doubts,
        withheld=withheld,
    )


def _sentence(design: Design, chosen: EpochBound, predictor: str, loss: Loss) -> str:
    what = "error rate" if design.zero_one else f"mean of {loss.formula}"
    value = rounded_up(chosen.value) + (", which is vacuous" if chosen.value >= 1 else "")
    if design.method == "published":
        return (
            f"An estimate, not a guarantee: for {predictor}, the published bound on the {what} "
            f"over the {design.n:,} held-out rows comes to {value}."
        )
    return (
        f"With probability at least {confidence(design.delta)}, {predictor} has an expected "
        f"{what.removeprefix('mean of ')} of at most {value}"
        f"{',' * (chosen.value >= 1)} on new rows from the same population."
    )


def _assumptions(identity: dict[str, Any]) -> list[str]:
    assumptions = [
        "the rows are independent draws from one population",
        "the network, its recipe, the loss and the seed were chosen without looking at them",
        "the classes and the form of a row were known beforehand",
    ]
    if identity["pretrained"]:
        assumptions.append("the network's pretrained or fixed parts never saw these rows")
    return assumptions
