"""Put a certificate's counts into a record, and into words."""

from typing import Any

from genbound.analysis.guarantee import confidence, doubt_clause, doubt_names, rounded_up
from genbound.certificates import ledger
from genbound.certificates.records import Certification, Design, Drawn, EpochBound, Measured
from genbound.errors import Caution
from genbound.runs.losses import Loss


def certification(manifest: dict[str, Any]) -> Certification:
    """Work every figure out from the manifest's counts."""
    identity, counts = manifest["identity"], manifest["counts"]
    design = Design(**counts["design"])
    measured = [Measured(**each) for each in counts["checkpoints"]]
    by_epoch = [ledger.epoch_bound(design, each) for each in measured]
    place = ledger.chosen_place(design, by_epoch)
    chosen, at = by_epoch[place], measured[place]
    loss = Loss(**identity["loss"])
    cautions = [Caution(**each) for each in manifest["cautions"]]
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
        statement=_sentence(design, chosen, predictor, loss, doubt_names(cautions)),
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
        heldout_guarantee=ledger.heldout_guarantee(
            design, tested, at.heldout_loss, at.heldout_count
        ),
        single_draw=ledger.single_draw(design, Drawn(**counts["draw"])),
        by_epoch=by_epoch,
        assumptions=_assumptions(identity),
        data_fingerprint=identity["data"],
        notes=manifest["notes"],
        warnings=cautions,
    )


def _sentence(
    design: Design, chosen: EpochBound, predictor: str, loss: Loss, doubts: list[str]
) -> str:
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
        f"{',' * (chosen.value >= 1)} on new rows from the same population.{doubt_clause(doubts)}"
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
