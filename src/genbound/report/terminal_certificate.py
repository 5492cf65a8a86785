"""A certificate for the terminal."""

from collections.abc import Iterator

from rich.console import Group, RenderableType

from genbound.certificates.records import Certification
from genbound.report import certificate_phrases as words
from genbound.report import phrases
from genbound.report.terminal import heading, table
from genbound.report.text import bound, number, plain


def render(record: Certification) -> Group:
    return Group(
        plain(words.title(record), "bold"),
        *(plain(note, "dim") for note in record.notes),
        plain(words.scope(record)),
        "",
        plain(record.statement, "bold"),
        plain(phrases.assuming(record.assumptions), "dim"),
        heading("Held-out guarantee.", words.heldout(record)),
        *_terms(record),
        heading("The δ ledger."),
        table(("", "δ", "divided by"), words.ledger(record.ledger)),
        heading("Single draw.", words.single_draw(record)),
        plain(words.EACH_ALONE, "dim"),
        *_epochs(record),
    )


def _terms(record: Certification) -> Iterator[RenderableType]:
    if not record.withheld:
        yield heading("What each term adds.", words.terms(record))
        yield table(("", "adds", "so far"), words.steps(record))


def _epochs(record: Certification) -> Iterator[RenderableType]:
    if len(record.by_epoch) > 1 and not record.withheld:
        yield heading("By epoch.", f"The certificate is for epoch {record.chosen.epoch}.")
        yield table(
            ("epoch", "σ", "training loss", "K", words.bounded(record)),
            (
                (
                    at.epoch,
                    f"{at.sigma:.3g}",
                    number(at.train_loss),
                    f"{at.kl:,.1f}",
                    bound(at.value),
                )
                for at in record.by_epoch
            ),
        )
