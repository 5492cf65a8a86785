"""A certificate's page."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from genbound.certificates.records import Certification
from genbound.report import certificate_phrases as words
from genbound.report import charts, page_run, phrases, sharing
from genbound.report.blocks import (
    Answer,
    Block,
    Curve,
    Curves,
    Folded,
    Heading,
    Items,
    Note,
    Page,
    Section,
    Table,
    Tone,
)
from genbound.report.text import bound, number

_METHODS = {
    "paired": "The rows are put into pairs, and a coin for each pair picks the row that trains. "
    "The prior may learn from both rows, but never sees the coins. A PAC-Bayes bound leads from "
    "the training loss to the held-out loss, and one more step from there to the risk. Every "
    "choice and every sampling error is paid for from δ.",
    "self": "The prior learns from one part of the rows. A PAC-Bayes bound on the other part "
    "leads from the training loss to the risk. Every choice and every sampling error is paid "
    "for from δ.",
    "published": "This is the procedure of Hellström and Durisi (2021). It bounds the loss on "
    "the held-out rows, not the risk, and does not pay for every choice and sampling error. So "
    "its result is an estimate of a bound, not a guarantee.",
}
_K = (
    "K is the Kullback–Leibler divergence of the posterior, a Gaussian around the trained "
    "weights, from the prior."
)
_LEDGER = ("spent on", "δ", "divided by")


def certificate_page(
    record: Certification, *, reproduction: Sequence[Block] = (), show_rows: bool = True
) -> Page:
    if not show_rows:
        record = replace(record, notes=[sharing.NOTICE], warnings=sharing.warnings(record.warnings))
    doubted = any(caution.doubts_guarantee for caution in record.warnings)
    certain = record.kind == "guarantee"
    mark = phrases.guarantee_mark(record.chosen.risk_bound, doubted=doubted)
    plain = phrases.guarantee_mark(record.heldout_guarantee.risk, doubted=doubted)
    training = f"The bound starts from a training loss of {number(record.chosen.train_loss)}."
    return Page(
        kind="certificate" if certain else "estimate of a bound",
        title=words.title(record),
        scope=words.scope(record),
        alerts=[],
        answers=[
            Answer("Guarantee", record.statement, mark)
            if certain
            else Answer("Estimate", record.statement, "not a guarantee"),
            Answer("Training loss", training),
            Answer("Held-out guarantee", words.heldout(record), plain),
        ],
        terms=f"{phrases.RISK} {words.EACH_ALONE}",
        warnings=record.warnings,
        sections=[
            Section(
                "What each term adds",
                []
                if record.withheld
                else [charts.terms(record), Note(f"{_K} {words.terms(record)}")],
            ),
            Section("Over the epochs", list(_epochs(record))),
            Section("A single draw", [words.single_draw(record)]),
            Section("Method and assumptions", list(_method(record))),
            Section("To reproduce this", reproduction),
        ],
    )


def _epochs(record: Certification) -> Iterator[Block]:
    if len(points := record.by_epoch) < 2 or record.withheld:
        return
    tone: Tone = "guarantee" if record.kind == "guarantee" else "estimate"
    curves = [
        Curve(words.bounded(record), [at.value for at in points], tone),
        Curve("training loss", [at.train_loss for at in points], "measured", dashed=True),
    ]
    yield Curves("The bound at each checkpoint", "epoch", [at.epoch for at in points], curves)
    yield Note(f"All other figures on this page are for epoch {record.chosen.epoch}.")
    lines = [
        (str(at.epoch), f"{at.sigma:.3g}", number(at.train_loss), f"{at.kl:,.1f}", bound(at.value))
        for at in points
    ]
    headings = ("epoch", "σ", "training loss", "K", words.bounded(record))
    yield Folded("The figures of these curves", [Table(headings, lines)])


def _method(record: Certification) -> Iterator[Block]:
    yield _METHODS[record.method]
    yield from page_run.assumptions(record.assumptions, f"The {record.kind}")
    yield Heading(f"How δ = {record.delta:g} is spent")
    yield Table(_LEDGER, words.ledger(record.ledger))
    yield Folded(
        "The same for the single draw", [Table(_LEDGER, words.ledger(record.single_draw.ledger))]
    )
    if record.notes:
        yield from (Heading("About the data"), Items(record.notes))
