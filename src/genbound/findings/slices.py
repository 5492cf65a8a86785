"""What are the figures of each slice of the columns that the user named?

`subgroups.py` judges these figures, together with those of the classes.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np
import pandas as pd

from genbound.cautions.withholding import false_loss_names
from genbound.data.wording import counted
from genbound.display import blocks as b
from genbound.display.text import METRIC_NAMES, count, figure, number, reasons, with_interval
from genbound.evidence import Trainings
from genbound.findings.classes import arrow
from genbound.findings.exposure import ExposureQuestion
from genbound.findings.metrics import MetricRecord, explanations
from genbound.findings.positive import positive_class
from genbound.findings.question import Question, Record, Results
from genbound.stats.arrays import Codes, Mask
from genbound.stats.cutting import cut
from genbound.stats.differences import Contrast
from genbound.stats.intervals import holm
from genbound.stats.metrics import Metric
from genbound.stats.slices import Slice, SliceTally
from genbound.stats.small_cells import FEWEST, rows_of_rare_classes, units_by_class

_SMALL_CELL = "It is left out here, since some class has few rows in this subgroup."
_COMPARED = {"heldout_loss": "held-out loss", "gap": "gap", "audit": "attack's AUC"}


@dataclass(frozen=True)
class SliceRecord(Record):
    """Every slice's figures.

    `shareable_slices` are the same without the rows of rare classes, whose losses would show which
    slices hold them.
    """

    INTERNAL = ("shareable_slices",)
    slices: list[Slice]
    shareable_slices: list[Slice]


class SliceQuestion(Question[Trainings]):
    """Reads the evidence once more at the end, since the slices need the finished attack."""

    topic = "slices"

    def finish(self, results: Results) -> SliceRecord:
        evidence, table = self.evidence, self.options.slices
        if table is None:
            return SliceRecord([], [])
        slices = self._measure(results, table, left_out=np.zeros(len(table), dtype=bool))
        if not evidence.classes or evidence.labels is None:
            return SliceRecord(slices, slices)
        is_rare = rows_of_rare_classes(evidence.labels, evidence.groups)
        shareable = self._measure(results, table, left_out=is_rare) if is_rare.any() else [*slices]
        hidden = Metric(None, None, None, _SMALL_CELL)
        for place, is_small in enumerate(self._small_cells(table, evidence.labels, is_rare)):
            if is_small:
                metrics = dict.fromkeys(shareable[place].metrics, hidden)
                shareable[place] = replace(shareable[place], metrics=metrics)
        return SliceRecord(slices, shareable)

    def _small_cells(self, table: pd.DataFrame, labels: Codes, is_rare: Mask) -> Iterator[bool]:
        """Yield, for each slice, whether it holds few rows of some class that is not rare."""
        classes = np.unique(labels[~is_rare])
        for _, column in table.items():
            codes, names = cut(column)
            for place in range(len(names)):
                sizes = units_by_class(labels, self.evidence.groups, codes == place)
                yield bool((sizes[classes] < FEWEST).any())

    def _measure(self, results: Results, table: pd.DataFrame, left_out: Mask) -> list[Slice]:
        """Return every column's slices. The rows that are `left_out` enter no figure."""
        evidence, audited = self.evidence, results[ExposureQuestion]
        positive = positive_class(evidence.classes, evidence.labels, self.options.positive)
        tallies = [SliceTally(column, evidence, positive, left_out) for _, column in table.items()]
        for trainings in evidence:
            for tally in tallies:
                tally.add(trainings)
            del trainings  # Free this batch before the next is read.
        for guesses in audited.guesses():
            for tally in tallies:
                tally.add_guesses(guesses)
        slices, tests = list[Slice](), list[tuple[Slice, str, Contrast]]()
        for tally in tallies:
            of_column = tally.slices(audited.blank_audit(), audited.exposure, audited.exposed)
            slices += of_column
            tests += tally.contrasts(of_column)
        p_values = holm([contrast.p_value for _, _, contrast in tests]).tolist()
        sound = not false_loss_names(results.warnings)
        for (tested, name, contrast), p_value in zip(tests, p_values, strict=True):
            tested.differences[name] = contrast.judged(p_value, sound=sound)
        return slices


def section(results: Results) -> Iterator[b.Block]:
    """Yield a table of slices for each column, and say whether any differs from the rest."""
    all_slices, drawn = results[SliceRecord].slices, chart(results)
    if isinstance(drawn, b.Bars):
        yield b.PageOnly([drawn])
    for column, members in groupby(all_slices, lambda each: each.column):
        slices = list(members)
        yield b.Heading(f"By {column}")
        headings = ("", "rows", "held-out loss", "gap", "attack's AUC", "exposed rows")
        lines = [_line(each, shared=results.is_shared) for each in slices]
        yield b.Table(headings, lines, brief_columns=5)
        for sentence in reasons((each.value, each.reason) for each in slices):
            yield b.Note(f"No figures for {sentence}")
        if measured := [each for each in slices if each.heldout_loss]:
            details = list(_details(results[MetricRecord], measured))
            yield b.PageOnly([b.Folded(f"Metrics and differences by {column}", details)])
    differing = sum(any(arrow(each.differences, name) for name in _COMPARED) for each in all_slices)
    if differing:
        yield b.Note(
            f"{counted(differing, 'subgroup')} {'differs' if differing == 1 else 'differ'} beyond "
            "chance from the rest of the column: ↑ marks a higher figure, and ↓ a lower one. The "
            "test allows for the number of comparisons."
        )
    elif any(each.differences for each in all_slices):
        yield b.Note("No subgroup differs beyond chance from the rest of its column.")


def _line(part: Slice, *, shared: bool) -> tuple[str, ...]:
    audit = part.audit if part.audit and part.audit.auc is not None else None
    return (
        part.value,
        f"{part.rows:,}",
        arrow(part.differences, "heldout_loss") + figure(part.heldout_loss),
        arrow(part.differences, "gap") + figure(part.gap),
        arrow(part.differences, "audit") + number(audit.auc if audit else None),
        count(audit.exposed, shared=shared) if audit else "–",
    )


def _details(overall: MetricRecord, slices: list[Slice]) -> Iterator[b.Block]:
    """Yield the held-out metrics of one column's slices, and their differences from the rest."""
    names = [name for name, metric in overall.metrics.items() if metric.heldout]
    lines = []
    for each in slices:
        metrics = [figure(each.metrics[name].heldout, overall.format_of(name)) for name in names]
        lines.append((each.value, figure(each.train_loss), *metrics))
    headings = [f"held-out {METRIC_NAMES[name]}" for name in names]
    yield b.Table(("", "training loss", *headings), lines)
    differences = []
    for each in slices:
        for sentence in explanations({name: each.metrics[name] for name in names}):
            yield b.Note(f"For {each.value}, {sentence}")
        for name, difference in each.differences.items():
            size = with_interval(difference.mean, difference.interval)
            differences.append((each.value, _COMPARED[name], size, number(difference.p_value)))
    if differences:
        yield b.Table(("", "figure", "minus the rest's", "p, by Holm"), differences, left=2)


def chart(results: Results) -> b.Bars | str:
    """Return a chart of the slices' held-out losses, or the reason why there is none."""
    bars = []
    for each in results[SliceRecord].slices:
        loss, difference = each.heldout_loss, each.differences.get("heldout_loss")
        if loss:
            label = f"{each.column}: {each.value}"
            tone: b.Tone = (
                "flagged" if difference and difference.verdict == "higher" else "measured"
            )
            bars.append(b.Bar(label, loss.mean, figure(loss), tone, interval=loss.interval))
    if not bars:
        return "No subgroup has figures to plot. Give columns as summary(slices=...) or --slice."
    legend: list[tuple[b.Tone, str]] = []
    if any(bar.tone == "flagged" for bar in bars):
        legend.append(("flagged", "higher than the rest, beyond chance"))
    return b.Bars("Held-out loss by subgroup", "held-out loss", bars, legend)
