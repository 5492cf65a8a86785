"""A certificate's sentences and table lines, for the terminal and the page."""

from itertools import pairwise

from genbound.analysis.guarantee import confidence, doubt_clause, rounded_up
from genbound.certificates.records import Certification, LedgerLine
from genbound.report.text import bound, number

EACH_ALONE = "Each statement has its own δ. To quote the least of several, divide δ among them."


def title(record: Certification) -> str:
    return (
        f"{record.model}{f' on {record.data}' if record.data else ''}: the {record.method} method"
    )


def bounded(record: Certification) -> str:
    return "held-out loss ≤ (estimate)" if record.kind == "estimate" else "risk ≤"


def at_most(value: float) -> str:
    return f"at most {bound(value)}"


def scope(record: Certification) -> str:
    if record.method == "self":
        rows = f"The bound counts the n = {record.n:,} rows that the prior never saw"
    else:
        rows = f"The network trained on n = {record.n:,} rows, and as many were held out"
    aside = f"; {record.rows_set_aside:,} more fitted the preprocessing" * bool(
        record.rows_set_aside
    )
    return f"{rows}{aside}. {record.parameters:,} weights. Loss: {record.loss}."


def heldout(record: Certification) -> str:
    plain, certified = record.heldout_guarantee, record.chosen.risk_bound
    below = certified is not None and plain.risk < certified
    better = ", which is below the certificate" if below else ""
    return (
        f"On rows that it never saw, {plain.predictor} has a loss of {number(plain.loss)}, so with "
        f"probability {confidence(plain.delta)} its risk is {at_most(plain.risk)}{better}."
        + doubt_clause(record.doubts)
    )


def terms(record: Certification) -> str:
    at = record.chosen
    sentence = (
        f"K = {at.kl:,.1f} nats, with σ = {at.sigma:.3g} and the prior's {at.prior_sigma:.3g}."
    )
    if at.slow is None or at.fast is None or record.withheld:
        return sentence
    return (
        f"{sentence} The slow bound is {at_most(at.slow)} and the fast {at_most(at.fast)}. Their "
        "training loss comes from five weight draws, whose sampling error is not paid for."
    )


def steps(record: Certification) -> list[tuple[str, str, str]]:
    values = [0.0, *(step.value for step in record.chosen.steps)]
    return [
        (step.name, f"{after - before:.4f}", rounded_up(after, 4))
        for step, (before, after) in zip(record.chosen.steps, pairwise(values), strict=True)
    ]


def ledger(lines: list[LedgerLine]) -> list[tuple[str, str, str]]:
    return [(line.purpose, f"{line.delta:.3g}", f"{line.choices:.6g}") for line in lines]


def single_draw(record: Certification) -> str:
    draw = record.single_draw
    what, value = "risk", draw.risk_bound
    if value is None:
        what, value = "loss on the held-out rows", draw.heldout_loss_bound
    sentence = (
        f"One ordinary network, drawn from the same Gaussian, has a training loss of "
        f"{number(draw.train_loss)}. "
    ) + (
        "Its bound is withheld."
        if value is None
        else f"With probability {confidence(record.delta)} its {what} is {at_most(value)}, by the "
        f"{draw.form} bound."
    )
    if plain := draw.heldout_guarantee:
        sentence += f" The held-out rows alone put its risk {at_most(plain.risk)}."
    return sentence + doubt_clause(record.doubts)
