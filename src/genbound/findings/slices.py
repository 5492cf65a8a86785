"""What are the figures of each slice of the columns that the user named?

`subgroups.py` judges these figures, together with those of the classes.

A slice is a subgroup: the rows that have one value, or one range of values, in a column.

`results.is_shared` is True when the report is the copy that the user may hand to other people. That
copy must not reveal any single row of the data, so it lists no rows and hides counts from 1 to 9.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from operator import methodcaller

import numpy as np

from genbound.cautions.withholding import false_loss_names
from genbound.data.checks.columns import is_named_as_id
from genbound.data.wording import counted
from genbound.display import blocks as b
from genbound.display.text import METRIC_NAMES, count, figure, number, reasons, with_interval
from genbound.evidence import Trainings
from genbound.findings.classes import arrow
from genbound.findings.exposure import ExposureQuestion
from genbound.findings.metrics import MetricRecord, explanations, metrics_of
from genbound.findings.positive import positive_class
from genbound.findings.question import Question, Record, Results
from genbound.stats.arrays import Mask
from genbound.stats.cutting import Slicing, slicings
from genbound.stats.differences import corrected_p_values
from genbound.stats.metrics import RATES, Metric
from genbound.stats.slices import Slice, SliceTally
from genbound.stats.small_cells import fixed_sides, rows_of_rare_classes, shareable_parts
from genbound.threads import map_in_threads

# Why the report for other people leaves out a slice's metric.
_SMALL_CELL = (
    "It is left out here, since some class has few rows in this subgroup, or in one whose figures "
    "it would give away."
)
# The figures in which a slice is compared with the others, and what a report calls each.
_COMPARED = {"heldout_loss": "held-out loss", "gap": "gap", "audit": "attack's AUC"}
_COMPARED |= {name: METRIC_NAMES[name] for name in RATES}
_TERMINAL_WIDTH = 80
# The note below the tables of rates.
_RATES_EXPLAINED = (
    "These rates are held out. Precision and the selection rate also depend on a subgroup's share "
    "of positive labels, so a difference in them alone need not be a fault."
)


@dataclass(frozen=True)
class SliceRecord(Record):
    """Every slice's figures.

    `shareable_slices` has only the slices and the metrics that rest on enough rows, and no edge of
    a range. It leaves out the rows of rare classes, whose losses would show which slices hold them.
    """

    INTERNAL = ("shareable_slices",)
    slices: list[Slice]
    shareable_slices: list[Slice]


class SliceQuestion(Question[Trainings]):
    """Reads the evidence once more at the end, since the slices need the finished attack."""

    topic = "slices"

    def finish(self, results: Results) -> SliceRecord:
        """Return every slice's figures, and those that the report for other people may show.

        For that report, the slices are measured again without the rows of rare classes, and those
        with too few rows are hidden. Its p-values are corrected for as many `tests` as the full
        report's.
        """
        if self.options.slices is None:
            return SliceRecord([], [])
        columns, is_rare = slicings(self.options.slices), rows_of_rare_classes(self.evidence)
        tallies, by_column = self._measure(results, columns, left_out=np.zeros_like(is_rare))
        slices = _compared(results, tallies, by_column)
        if is_rare.any():
            tallies, by_column = self._measure(results, columns, left_out=is_rare)
        # Shown slices are compared only with each other, or the rest's figure would give away
        # those that are hidden.
        tests = sum(len(each.differences) for each in slices)
        shareable = _compared(results, tallies, self._masked(columns, by_column, is_rare), tests)
        return SliceRecord(slices, [each for each in shareable if each.heldout_loss])

    def _measure(
        self, results: Results, columns: list[Slicing], left_out: Mask
    ) -> tuple[list[SliceTally], list[list[Slice]]]:
        """Return each column's tally and slices. The rows that are `left_out` enter no figure.

        `audited` is the finished membership attack, whose guesses are counted for each slice too.
        """
        evidence, audited = self.evidence, results[ExposureQuestion]
        positive = positive_class(evidence.classes, evidence.labels, self.options.positive)
        tallies = [SliceTally(column, evidence, positive, left_out) for column in columns]
        for trainings in evidence:
            map_in_threads(methodcaller("add", trainings), tallies, cells=trainings.losses.size)
            del trainings  # Free this batch before the next is read.
        for guesses in audited.guesses():
            map_in_threads(methodcaller("add_guesses", guesses), tallies, cells=guesses.levels.size)
        attack = audited.blank_audit(), audited.exposure, audited.exposed
        return tallies, [tally.slices(*attack) for tally in tallies]

    def _masked(
        self, columns: list[Slicing], by_column: list[list[Slice]], is_rare: Mask
    ) -> list[list[Slice]]:
        """Return each column's slices as other people may see them.

        Figures that rest on few rows are removed, and so are the edges of ranges in the slices'
        names. `is_rare` marks the rows of rare classes.
        """
        evidence, sides = self.evidence, fixed_sides(self.evidence)
        candidates = []
        for column, slices in zip(columns, by_column, strict=True):
            is_id = any(map(is_named_as_id, column.columns))  # Each slice would be one person.
            candidates.append(np.array([not (is_id or each.reason) for each in slices]))
        # A slice is shown if it has enough rows on each side: in an audit, in both tables. Its
        # metrics need that many of each class too.
        codes = [column.codes for column in columns]
        shown = with_metrics = shareable_parts(codes, candidates, sides, evidence.groups, ~is_rare)
        if evidence.classes and evidence.labels is not None:
            kinds = 2 * evidence.labels.astype(np.intp) + sides
            with_metrics = shareable_parts(codes, shown, kinds, evidence.groups, ~is_rare)
        # Without the rows of one of two classes, the metrics would be false.
        lacks_class = len(evidence.classes or ()) == 2 and is_rare.any()
        hidden = Metric(None, None, None, _SMALL_CELL)
        masked = [[*slices] for slices in by_column]
        for place, slices in enumerate(masked):
            for part, name in enumerate(columns[place].shareable_names):
                each = replace(slices[part], value=name)
                if not shown[place][part]:
                    each = Slice(each.column, name, each.rows)
                elif lacks_class or not with_metrics[place][part]:
                    each = replace(each, metrics=dict.fromkeys(each.metrics, hidden))
                slices[part] = each
        return masked


def _compared(
    results: Results, tallies: list[SliceTally], by_column: list[list[Slice]], tests: int = 0
) -> list[Slice]:
    """Return all slices, each with its differences from the other slices of its column.

    The p-values are corrected together, for at least as many comparisons as `tests`. If a warning
    shows that the held-out losses are too good, no difference gets a verdict.
    """
    slices, contrasts = [], []
    for tally, given in zip(tallies, by_column, strict=True):
        of_column = [replace(each, differences={}) for each in given]
        slices += of_column
        contrasts += list(tally.contrasts(of_column))
    p_values = corrected_p_values([contrast for _, _, contrast in contrasts], tests)
    can_judge = not false_loss_names(results.warnings)
    for (tested, name, contrast), p_value in zip(contrasts, p_values, strict=True):
        tested.differences[name] = contrast.judged(p_value, can_judge=can_judge)
    return slices


def section(results: Results) -> Iterator[b.Block]:
    """Yield a table of slices for each column, and say whether any differs from the rest.

    The rates are recall, precision and the like, which exist only for two classes. A slice with too
    few rows has no losses, and a `reason` instead.
    """
    all_slices, drawn = results[SliceRecord].slices, chart(results)
    overall = metrics_of(results)
    if isinstance(drawn, b.Bars):
        yield b.PageOnly([drawn])
    for column, members in groupby(all_slices, lambda each: each.column):
        slices = list(members)
        yield b.Heading(f"By {column}")
        yield from _loss_tables(slices, results)
        measured = [each for each in slices if each.heldout_loss]
        if any(map(_has_rates, measured)):
            # Four intervals side by side would not fit in 80 columns.
            yield _rate_table(overall, measured, RATES[:2])
            yield _rate_table(overall, measured, RATES[2:])
        for sentence in reasons((each.value, each.reason) for each in slices):
            yield b.Note(f"No figures for {sentence}")
        if measured:
            details = list(_details(overall, measured, results.loss_format))
            yield b.PageOnly([b.Folded(f"Metrics and differences by {column}", details)])
    if any(map(_has_rates, all_slices)):
        yield b.Note(_RATES_EXPLAINED)
    differing = sum(any(arrow(each.differences, name) for name in _COMPARED) for each in all_slices)
    if differing:
        yield b.Note(
            f"{counted(differing, 'subgroup')} {'differs' if differing == 1 else 'differ'} beyond "
            "chance from the rest of the column: ↑ marks a higher figure, and ↓ a lower one. The "
            "test allows for the number of comparisons."
        )
    elif any("heldout_loss" in each.differences for each in all_slices):
        yield b.Note("No subgroup differs beyond chance from the rest of its column.")


def _loss_tables(slices: list[Slice], results: Results) -> Iterator[b.Table]:
    """Yield the slices' losses and attacks: in two tables, if long names leave no room for one."""
    headings = ("", "rows", "held-out loss", "gap", "attack's AUC", "exposed rows")
    lines = [_line(each, results) for each in slices]
    whole = b.Table(headings, lines, brief_columns=5)
    if sum(2 + whole.longest(column) for column in range(5)) <= _TERMINAL_WIDTH:
        yield whole
        return
    yield b.Table(headings[:3], [line[:3] for line in lines])
    yield b.Table(("", *headings[3:]), [(line[0], *line[3:]) for line in lines], brief_columns=3)


def _line(part: Slice, results: Results) -> tuple[str, ...]:
    """Return a slice's line in the table of losses and attacks.

    In the report for other people, a count from 1 to 9 is hidden.
    """
    audit = part.audit if part.audit and part.audit.auc is not None else None
    return (
        part.value,
        f"{part.rows:,}",
        arrow(part.differences, "heldout_loss") + figure(part.heldout_loss, results.loss_format),
        arrow(part.differences, "gap") + figure(part.gap, results.loss_format),
        arrow(part.differences, "audit") + number(audit.auc if audit else None),
        count(audit.exposed, shared=results.is_shared) if audit else "–",
    )


def _has_rates(part: Slice) -> bool:
    return any(part.metrics[name].heldout for name in RATES if name in part.metrics)


def _rate_table(overall: MetricRecord, slices: list[Slice], names: Sequence[str]) -> b.Table:
    """Return a table of some of the slices' held-out rates, with marks on those that differ."""
    lines = [("(all)", *(figure(overall.metrics[name].heldout) for name in names))]
    for each in slices:
        rates = [
            arrow(each.differences, name) + figure(each.metrics[name].heldout) for name in names
        ]
        lines.append((each.value, *rates))
    return b.Table(("", *(METRIC_NAMES[name] for name in names)), lines)


def _details(overall: MetricRecord, slices: list[Slice], form: str) -> Iterator[b.Block]:
    """Yield the held-out metrics of one column's slices, and their differences from the rest.

    `form` is the format specification for a loss.
    """
    names = [name for name, metric in overall.metrics.items() if metric.heldout]
    listed = [name for name in names if name not in RATES]  # The rates have their own tables.
    lines = []
    for each in slices:
        metrics = [figure(each.metrics[name].heldout, overall.format_of(name)) for name in listed]
        lines.append((each.value, figure(each.train_loss, form), *metrics))
    headings = [f"held-out {METRIC_NAMES[name]}" for name in listed]
    yield b.Table(("", "training loss", *headings), lines)
    differences = []
    for each in slices:
        for sentence in explanations({name: each.metrics[name] for name in names}):
            yield b.Note(f"For {each.value}, {sentence}")
        for name, difference in each.differences.items():
            size = with_interval(difference.mean, difference.interval, form)
            differences.append((each.value, _COMPARED[name], size, number(difference.p_value)))
    if differences:
        yield b.Table(("", "figure", "minus the rest's", "p, by Holm"), differences, left=2)


def chart(results: Results) -> b.Bars | str:
    """Return a chart of the slices' held-out losses, or the reason why there is none."""
    bars = []
    for each in results[SliceRecord].slices:
        loss, difference = each.heldout_loss, each.differences.get("heldout_loss")
        if loss and not np.isnan(loss.mean):
            label = f"{each.column}: {each.value}"
            tone: b.Tone = (
                "flagged" if difference and difference.verdict == "higher" else "measured"
            )
            text = figure(loss, results.loss_format)
            bars.append(b.Bar(label, loss.mean, text, tone, interval=loss.interval))
    if not bars:
        return "No subgroup has figures to plot. Give columns as summary(slices=...) or --slice."
    legend: list[tuple[b.Tone, str]] = []
    if any(bar.tone == "flagged" for bar in bars):
        legend.append(("flagged", "higher than the rest, beyond chance"))
    return b.Bars("Held-out loss by subgroup", "held-out loss", bars, legend)
