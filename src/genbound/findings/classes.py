"""How does each class fare, and does its held-out loss differ from the other classes'?"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from genbound.cautions.withholding import false_loss_names
from genbound.display import blocks as b
from genbound.display.text import cell, count, number
from genbound.evidence import Evidence, Trainings
from genbound.findings.labels import LabelRecord
from genbound.findings.metrics import sides_line
from genbound.findings.question import AnalysisOptions, Question, Record, Results
from genbound.stats.differences import Difference, Measured, against_the_rest
from genbound.stats.intervals import Spread, holm
from genbound.stats.sides import HELD_OUT, LossTally
from genbound.stats.small_cells import units_by_class

LEAST_CLASS_ROWS = 10  # or groups, in a supersample, for a class to be compared
_FEW_CLASSES, _MOST_LISTED = 12, 30


@dataclass(frozen=True, kw_only=True)
class ClassFigures:
    """The figures of one class. Its losses are None if none of its rows was sampled.

    Attributes:
        memorization: the mean of its rows'.
        flagged: how many of its rows are flagged as memorized.
        suspect: how many of its labels look wrong.
        differences: has `heldout_loss`, against the other classes, unless rows are too few.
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
    """Each class's figures. The list is empty unless the task is classification."""

    classes: list[ClassFigures]


class ClassQuestion(Question[Trainings]):
    """Averages the losses within each class, where each row weighs the same."""

    topic = "classes"

    def __init__(self, evidence: Evidence, options: AnalysisOptions) -> None:
        super().__init__(evidence, options)
        self._losses = LossTally(len(evidence.classes or ()))

    def add(self, trainings: Trainings) -> None:
        if self.evidence.classes and trainings.labels is not None:
            self._losses.add_rows(trainings, trainings.labels)

    def finish(self, results: Results) -> ClassRecord:
        classes, labels, groups = self.evidence.classes, self.evidence.labels, self.evidence.groups
        if not classes or labels is None:
            return ClassRecord([])
        sampled = [place for place in range(len(classes)) if self._losses.by_batch(place).size]
        losses = {place: vars(self._losses.losses(place)) for place in sampled}
        differences = self._compare(sampled, sound=not false_loss_names(results.warnings))
        units, unjudged = units_by_class(labels, groups), set(results[LabelRecord].unjudged)
        figures = []
        for place, rows in results.rows[["memorization", "flagged", "suspect"]].groupby(labels):
            memorization = rows["memorization"].mean()
            figures.append(
                ClassFigures(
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
            )
        return ClassRecord(figures)

    def _compare(self, sampled: list[int], *, sound: bool) -> dict[int, dict[str, Difference]]:
        """Compare each large enough class's held-out loss with the others'."""
        measured = {}
        for place in sampled:
            error, units_held_out = self._losses.error(HELD_OUT, place)
            if round(2 * units_held_out) >= LEAST_CLASS_ROWS:
                mean = float(self._losses.by_batch(place)[HELD_OUT].mean())
                measured[place] = Measured(mean, error, 2 * units_held_out)
        if len(measured) < 2:
            return {}
        contrasts = against_the_rest(list(measured.values()))
        p_values = [contrast.p_value for contrast in contrasts]
        if len(contrasts) > 2:  # Two classes make one comparison, seen from either side.
            p_values = holm(p_values).tolist()
        return {
            place: {"heldout_loss": contrast.judged(p_value, sound=sound)}
            for place, contrast, p_value in zip(measured, contrasts, p_values, strict=True)
        }


def section(results: Results) -> Iterator[b.Block]:
    """Yield the table of classes. Of many classes it lists those with the highest loss."""
    classes = shown = results[ClassRecord].classes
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
    sides = figures.train_loss, figures.heldout_loss, figures.gap
    label, train, heldout, gap = sides_line(cell(figures.label), *sides)
    heldout = arrow(figures.differences, "heldout_loss") + heldout
    flagged, suspect = count(figures.flagged, shared=shared), count(figures.suspect, shared=shared)
    return label, f"{figures.rows:,}", train, heldout, gap, flagged, suspect


def chart(results: Results) -> b.Bars | str:
    """Return a chart of the most memorized classes, or the reason why there is none."""
    classes = results[ClassRecord].classes
    scored = [(each.memorization, each) for each in classes if each.memorization is not None]
    if not scored:
        return "Regression has no classes to plot. Try plot('memorization')."
    shown = sorted(scored, key=lambda pair: -pair[0])[:_FEW_CLASSES]
    which = f": the top {len(shown)} of {len(scored):,}" if len(shown) < len(scored) else ""
    bars = [b.Bar(cell(each.label), value, number(value)) for value, each in shown]
    return b.Bars(f"Mean memorization by class{which}", "mean memorization", bars)
