"""How does each class fare, and does its held-out loss differ from the other classes'?

`results.is_shared` is True when the report is the copy that the user may hand to other people. That
copy must not reveal any single row of the data, so it lists no rows and hides counts from 1 to 9.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from genbound.cautions.withholding import false_loss_names
from genbound.display import blocks as b
from genbound.display.text import cell, count, number
from genbound.evidence import Evidence, Trainings
from genbound.findings.labels import LabelRecord
from genbound.findings.metrics import sides_line
from genbound.findings.question import LABELS, AnalysisOptions, Question, Record, Results
from genbound.stats.differences import Difference, Measured, against_the_rest, corrected_p_values
from genbound.stats.intervals import Spread
from genbound.stats.sides import HELD_OUT, LossTally
from genbound.stats.small_cells import fixed_sides, shareable_parts, units_by_class

# To be compared, a class needs ten rows or groups that are held out. Where the splits are drawn,
# the rows take turns, so five in an average training will do. That mean may fall a little short.
_LEAST_HELD_OUT, _LEAST_HELD_OUT_IN_TURN = 10, 4.75
# With more than 12 classes, the table lists the 30 with the highest held-out loss, and the chart
# shows the 12 most memorized.
_FEW_CLASSES, _MOST_LISTED = 12, 30


@dataclass(frozen=True, kw_only=True)
class ClassFigures:
    """The figures of one class. Its losses are None unless it has rows on both sides.

    Attributes:
        memorization: the mean memorization of its rows.
        flagged: how many of its rows are flagged as memorized.
        suspect: how many of its labels look wrong.
        differences: under the key "heldout_loss", how that loss differs from the other classes'. It
            is empty if the class has too few rows to be compared.
        labels_judged: False if no label of this class could have been suspect.
        groups: how many groups hold the class, if there are groups.
    """

    label: Any
    rows: int
    train_loss: Spread | None = None
    heldout_loss: Spread | None = None
    gap: Spread | None = None
    memorization: float | None
    flagged: int
    suspect: int
    differences: dict[str, Difference]
    labels_judged: bool
    groups: int | None


@dataclass(frozen=True)
class ClassRecord(Record):
    """Each class's figures. The list is empty unless the labels are classes.

    `shareable_classes` is for the report that other people may see. It has only the classes with
    enough rows to reveal no single row. These are compared only with each other, since a comparison
    with all other classes would reveal the figures of the hidden ones.
    """

    INTERNAL = ("shareable_classes",)
    classes: list[ClassFigures]
    shareable_classes: list[ClassFigures] = field(default_factory=list)


class ClassQuestion(Question[Trainings]):
    """Averages the losses within each class, where each row weighs the same."""

    topic, needs = "classes", (LABELS._replace(reason=""),)

    def __init__(self, evidence: Evidence, options: AnalysisOptions) -> None:
        super().__init__(evidence, options)
        self._losses = LossTally(len(evidence.classes or ()))

    def add(self, trainings: Trainings) -> None:
        if self.evidence.classes and trainings.labels is not None:
            self._losses.add_rows(trainings, trainings.labels)

    def finish(self, results: Results) -> ClassRecord:
        """Return each class's figures, and those of the classes that are large enough to share.

        A class is known here by its place among the labels. `sampled` lists those that have rows
        both in training and held out. The classes that may be shared are compared a second time,
        only with each other.
        """
        classes, labels, groups = self.evidence.classes, self.evidence.labels, self.evidence.groups
        if not classes or labels is None:
            return ClassRecord([])
        sampled = [place for place in range(len(classes)) if self._losses.by_batch(place).size]
        losses = {place: vars(self._losses.losses(place)) for place in sampled}
        can_judge = not false_loss_names(results.warnings)
        differences = self._compare(sampled, can_judge=can_judge)
        units, unjudged = units_by_class(labels, groups), set(results[LabelRecord].unjudged)
        figures = {}
        for place, rows in results.rows[["memorization", "flagged", "suspect"]].groupby(labels):
            memorization = rows["memorization"].mean()
            figures[place] = ClassFigures(
                label=classes[place],
                rows=len(rows),
                memorization=None if np.isnan(memorization) else float(memorization),
                flagged=int(rows["flagged"].sum()),
                suspect=int(rows["suspect"].sum()),
                differences=differences.get(place, {}),
                labels_judged=classes[place] not in unjudged,
                groups=None if groups is None else int(units[place]),
                **losses.get(place, {}),
            )
        candidates, all_rows = np.ones(len(classes), dtype=bool), np.ones(len(labels), dtype=bool)
        # An audited model's class needs enough rows in its training table and in its test table.
        sides = fixed_sides(self.evidence)
        (shown,) = shareable_parts([labels], [candidates], sides, groups, all_rows)
        compared = [place for place in sampled if shown[place]]
        among_shown = self._compare(compared, can_judge=can_judge, tests=len(differences))
        shareable = [
            replace(each, differences=among_shown.get(place, {}))
            for place, each in figures.items()
            if shown[place]
        ]
        return ClassRecord(list(figures.values()), shareable)

    def _compare(
        self, sampled: list[int], *, can_judge: bool, tests: int = 0
    ) -> dict[int, dict[str, Difference]]:
        """Compare each large enough class's held-out loss with that of the other classes.

        `sampled` lists the classes to compare, by their positions. The p-values are corrected for
        at least as many comparisons as `tests`. `can_judge` is False if a warning shows that the
        held-out losses are too good, and then no class gets a verdict.
        """
        least = _LEAST_HELD_OUT_IN_TURN if self.evidence.members is None else _LEAST_HELD_OUT
        measured = {}
        for place in sampled:
            error, units_held_out = self._losses.error(HELD_OUT, place)
            if units_held_out >= least:
                mean = float(self._losses.by_batch(place)[HELD_OUT].mean())
                measured[place] = Measured(mean, error, units_held_out)
        if len(measured) < 2:
            return {}
        contrasts = against_the_rest(list(measured.values()))
        p_values = [contrast.p_value for contrast in contrasts]
        if (
            max(len(contrasts), tests) > 2
        ):  # Two classes make one comparison, seen from either side.
            p_values = corrected_p_values(contrasts, tests)
        return {
            place: {"heldout_loss": contrast.judged(p_value, can_judge=can_judge)}
            for place, contrast, p_value in zip(measured, contrasts, p_values, strict=True)
        }


def classes_of(results: Results) -> ClassRecord:
    """Return the record of the classes, which is empty for evidence without labels."""
    return results[ClassRecord] if ClassRecord in results else ClassRecord([])


def section(results: Results) -> Iterator[b.Block]:
    """Yield the table of classes. Of many classes it lists those with the highest loss."""
    classes = shown = classes_of(results).classes
    if not classes:
        return
    if len(classes) > _FEW_CLASSES:
        shown = sorted(classes, key=_heldout_loss, reverse=True)[:_MOST_LISTED]
    headings = ("class", "rows", "training loss", "held-out loss", "gap", "flagged", "suspect")
    yield b.Table(headings, [_line(each, shared=results.is_shared) for each in shown])
    if len(classes) > _FEW_CLASSES:
        yield b.Note(f"These have the highest held-out loss of {len(classes):,} classes.")
    if any(arrow(each.differences, "heldout_loss") for each in classes):
        yield b.Note("↑ and ↓ mark a loss that differs beyond chance from the other classes'.")


def arrow(differences: dict[str, Difference], name: str) -> str:
    """Return the mark for a figure that is higher or lower than the rest's beyond chance."""
    verdict = differences[name].verdict if name in differences else "cannot_tell"
    return {"higher": "↑ ", "lower": "↓ "}.get(verdict, "")


def _heldout_loss(figures: ClassFigures) -> float:
    return figures.heldout_loss.mean if figures.heldout_loss else -1


def _line(figures: ClassFigures, *, shared: bool) -> tuple[str, ...]:
    """Return a class's line in the table of classes.

    With `shared`, the report is for other people, so a count from 1 to 9 is hidden.
    """
    sides = figures.train_loss, figures.heldout_loss, figures.gap
    label, train, heldout, gap = sides_line(cell(figures.label), *sides)
    heldout = arrow(figures.differences, "heldout_loss") + heldout
    flagged, suspect = count(figures.flagged, shared=shared), count(figures.suspect, shared=shared)
    return label, f"{figures.rows:,}", train, heldout, gap, flagged, suspect


def chart(results: Results) -> b.Bars | str:
    """Return a chart of the most memorized classes, or the reason why there is none."""
    classes = classes_of(results).classes
    scored = [(each.memorization, each) for each in classes if each.memorization is not None]
    if not scored:
        return "This task has no classes to plot. Try plot('memorization')."
    shown = sorted(scored, key=lambda pair: -pair[0])[:_FEW_CLASSES]
    which = f": the top {len(shown)} of {len(scored):,}" if len(shown) < len(scored) else ""
    bars = [b.Bar(cell(each.label), value, number(value)) for value, each in shown]
    return b.Bars(f"Mean memorization by class{which}", "mean memorization", bars)
