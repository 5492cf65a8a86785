"""The part of a page about single rows."""

from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from genbound.analysis.records import Findings
from genbound.report import charts, phrases, selection
from genbound.report.blocks import Beside, Block, Folded, Heading, Note, Picture, Table
from genbound.report.text import cell, number, spread

Thumbnails = Mapping[int, bytes]  # a PNG file for some of the rows
_MEMORIZED, _SUSPECT, _CLASSES = 12, 8, 30


def row_table(
    shown: pd.DataFrame, columns: Mapping[str, Sequence[str]], thumbnails: Thumbnails, *, ids: bool
) -> Table:
    """Which rows these are, followed by `columns`."""
    numbers = shown["row"].tolist()
    which: dict[str, Sequence[str | Picture]] = {"row": [str(row) for row in numbers]}
    if any(row in thumbnails for row in numbers):
        which["image"] = [
            Picture(thumbnails[row], f"row {row}") if row in thumbnails else "–" for row in numbers
        ]
    if ids:
        which["ID"] = [cell(each) for each in shown.index]
    which["label"] = [cell(each) for each in shown["label"]]
    lines = list(zip(*which.values(), *columns.values(), strict=True))
    return Table([*which, *columns], lines, left=len(which))


def overview(findings: Findings, rows: pd.DataFrame) -> Iterator[Block]:
    yield (
        "A row's memorization is its mean loss when held out, minus its mean loss when trained "
        "on. Near 1, the learner gets the row right only if it has seen it."
    )
    drawn = [charts.memorization(rows)] if (rows["memorization"] > 0).any() else []
    yield Beside([*drawn, *filter(None, [charts.classes(findings)])])
    undrawn = int((rows["memorization"] <= 0).sum())
    yield Note(f"{phrases.rows(findings)} Rows with a memorization of 0 or less: {undrawn:,}.")
    if findings.classes:
        yield _classes(findings)


def _classes(findings: Findings) -> Folded:
    shown = selection.worst_classes(findings, _CLASSES)
    lines = [
        (
            cell(each.label),
            f"{each.rows:,}",
            *(
                spread(value, findings.supersamples)
                for value in (each.train_loss, each.heldout_loss, each.gap)
            ),
            f"{each.flagged:,}",
            f"{each.suspect:,}",
        )
        for each in shown
    ]
    headings = ("class", "rows", "training loss", "held-out loss", "gap", "flagged", "suspect")
    total = len(findings.classes)
    which = "each class" if len(shown) == total else f"the worst {len(shown)} of {total:,} classes"
    return Folded(f"The figures for {which}", [Table(headings, lines)])


def listed(rows: pd.DataFrame, thumbnails: Thumbnails) -> Iterator[Block]:
    memorized = selection.most_memorized(rows, _MEMORIZED)
    suspect = selection.most_suspect(rows[~rows["row"].isin(memorized["row"])], _SUSPECT)
    others = "Other suspect labels" if memorized["suspect"].any() else "The most suspect labels"
    for title, shown in (("The most memorized", memorized), (others, suspect)):
        if len(shown):
            columns = {
                "<usual prediction": [cell(each) for each in shown["usual_prediction"]],
                "held-out loss": [number(each) for each in shown["heldout_loss"]],
                "memorization": [number(each) for each in shown["memorization"]],
                "flagged": ["yes" if each else "no" for each in shown["flagged"]],
            }
            yield Heading(title)
            yield row_table(shown, columns, thumbnails, ids=selection.has_ids(rows))
    if len(memorized) or len(suspect):
        yield Note(
            "Rows are counted from 0. The usual prediction is the one made while the row was "
            "held out. A label is suspect if its held-out loss is 0.8 or more: it may be wrong, "
            "or only rare or hard. rows.csv has every row."
        )
