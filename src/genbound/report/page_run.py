"""A run's page."""

from collections.abc import Iterator, Sequence

import pandas as pd

from genbound.analysis.records import EpochFigures, Findings
from genbound.bounds.catalogue import HEADLINE
from genbound.report import charts, page_rows, page_theory, phrases, sharing
from genbound.report.blocks import (
    Answer,
    Beside,
    Block,
    Folded,
    Heading,
    Items,
    Note,
    Page,
    Section,
    Table,
)
from genbound.report.text import bound, number

METHOD = (
    "genbound draws a supersample of 2n rows and puts them into n pairs. In each split, a coin "
    "for each pair picks the row that trains, and the other is held out. The learner is trained "
    "afresh on every split. The gap is the held-out loss minus the training loss, and the risk "
    "is the loss on the whole population. The more the predictions reveal about the coins, the "
    "larger the gap can be: the bounds rest on that information."
)


def run_page(
    findings: Findings,
    rows: pd.DataFrame,
    *,
    thumbnails: page_rows.Thumbnails,
    reproduction: Sequence[Block] = (),
    show_rows: bool = True,
    all_bounds: bool = False,
) -> Page:
    findings = findings if show_rows else sharing.without_rows(findings)
    theory = all_bounds or findings.flips > 0 or findings.exact is not None
    bounds = list(page_theory.every_bound(findings))
    folded = [] if theory else [Folded("Every bound, and those that do not apply", bounds)]
    return Page(
        kind="run",
        title=phrases.title(findings),
        scope=phrases.scope(findings),
        alerts=[] if findings.finished else [f"This run is {unfinished(findings)}"],
        answers=_answers(findings),
        terms=f"{phrases.RISK} Loss: {findings.loss.formula}.",
        warnings=findings.warnings,
        sections=[
            Section("Generalization", [*_gap(findings), *folded]),
            Section("Every bound", bounds if theory else []),
            Section("Over the epochs", list(_epochs(findings))),
            Section("Memorization", list(page_rows.overview(findings, rows))),
            Section("Rows", list(page_rows.listed(rows, thumbnails)) if show_rows else []),
            Section("Method and assumptions", list(_method(findings))),
            Section("To reproduce this", reproduction),
        ],
    )


def unfinished(findings: Findings) -> str:
    return (
        f"unfinished. Its figures rest on the {findings.trainings:,} trainings so far, and may "
        "change. Repeat the command that made it to go on."
    )


def _answers(findings: Findings) -> list[Answer]:
    guarantee, rows = findings.heldout_guarantee, findings.memorization
    what = "an error rate" if findings.loss.formula == "0-1 loss" else "a loss"
    gap = (
        f"The learner has {what} of {number(findings.train_loss.mean)} on the rows it trains on "
        f"and {number(findings.heldout_loss.mean)} on held-out rows: a gap of "
        f"{number(findings.gap.mean)}."
    )
    labels = {0: "no label looks", 1: "1 label looks"}.get(
        rows.suspect, f"{rows.suspect:,} labels look"
    )
    memorized = (
        f"Of the {rows.scored:,} rows scored, {f'{rows.flagged:,}' if rows.flagged else 'none'} "
        f"{'are' if rows.flagged > 1 else 'is'} flagged as memorized, and {labels} suspect."
    )
    mark = phrases.guarantee_mark(guarantee.risk, doubted=bool(guarantee.doubts))
    return [
        Answer("Gap", gap),
        Answer("Guarantee", guarantee.statement, mark),
        Answer("Memorization", memorized),
    ]


def _gap(findings: Findings) -> Iterator[Block]:
    yield charts.gap(findings)
    yield Note(f"{phrases.HEADLINE_NAMES} {phrases.bounds_note(findings)}")
    if any(findings.bounds[name].gap >= 1 for name in HEADLINE):
        yield Note("A bound of 1 or more is vacuous: no gap can exceed 1.")


def curve_table(axis: str, x: list[int], points: Sequence[Findings | EpochFigures]) -> Table:
    bounds = (title for name in reversed(HEADLINE) for title in (name, "noise floor"))
    return Table(
        (axis, "training loss", "held-out loss", "gap", *bounds),
        [
            (
                f"{place:,}",
                *(number(each.mean) for each in (at.train_loss, at.heldout_loss, at.gap)),
                *(
                    text
                    for each in map(at.bounds.__getitem__, reversed(HEADLINE))
                    for text in (bound(each.gap), number(each.noise_floor))
                ),
            )
            for place, at in zip(x, points, strict=True)
        ],
    )


def curves(axis: str, x: list[int], points: Sequence[Findings | EpochFigures]) -> list[Block]:
    return [
        Beside([charts.gap_curves(axis, x, points), charts.loss_curves(axis, x, points)]),
        Folded("The figures of these curves", [curve_table(axis, x, points)]),
    ]


def _epochs(findings: Findings) -> Iterator[Block]:
    if len(points := findings.by_epoch) > 1:
        yield from curves("epoch", [at.epoch for at in points], points)
        yield Note("All other figures on this page are for the last epoch.")


def assumptions(listed: Sequence[str], subject: str = "The guarantee") -> list[Block]:
    return [Heading(f"{subject} assumes that"), Items(listed)]


def _method(findings: Findings) -> Iterator[Block]:
    yield METHOD
    yield (
        f"{phrases.loss(findings)} Always predicting the "
        f"{'median' if findings.task == 'regression' else 'majority class'} would give "
        f"{number(findings.loss.baseline)}."
    )
    subject = "A guarantee" if findings.heldout_guarantee.risk is None else "The guarantee"
    yield from assumptions(findings.heldout_guarantee.assumptions, subject)
    yield Note(phrases.ONE_AT_A_TIME)
    if findings.notes:
        yield from (Heading("About the data"), Items(findings.notes))
