"""Does any class or subgroup fare worse than the rest?

A part is judged by its held-out loss. With two classes, a subgroup is also judged by its two kinds
of error: the positives that are missed, and the negatives that are selected. Precision and the
selection rate set no level. They differ wherever the share of positives does, even if the model
treats the positives of every subgroup alike, and their negatives too.

A part is a class or a subgroup. The rest is the other classes, or the other subgroups of the same
column. "Beyond chance" means that the difference from the rest is statistically significant.
"""

import math
from dataclasses import dataclass

from genbound.cautions.withholding import false_loss_names
from genbound.display.text import METRIC_NAMES, cell, figure, with_interval
from genbound.findings.classes import arrow, classes_of
from genbound.findings.levels import LEVELS, Finding, Level
from genbound.findings.question import Results
from genbound.findings.slices import SliceRecord
from genbound.stats.differences import Difference
from genbound.stats.intervals import Spread

# A part's excess is its errors minus the rest's, and its ratio is its errors over the rest's. A
# part is notable if either passes its limit here.
_NOTABLE_EXCESS, _NOTABLE_RATIO = 0.05, 1.5
# A part is serious if either passes its limit here, even at the lower end of the interval.
_SERIOUS_EXCESS, _SERIOUS_RATIO = 0.15, 3
_LEAST_SERIOUS_EXCESS = 0.02  # A large ratio is serious only if the excess is above this.
# The error rates set a finding's level. The other rates are only mentioned.
_ERROR_RATES, _OTHER_RATES = ("recall", "false_positive_rate"), ("precision", "selection_rate")
_NAME_COLUMNS = "Name columns with --slice to look at subgroups."  # advice, if no column was named


@dataclass(frozen=True)
class _Part:
    """One held-out figure of a class or a subgroup, which was compared with the rest.

    `unit` is set only for a loss in its own units. It is the `loss_unit` of the evidence.
    """

    name: str
    column: str | None  # None for a class
    figure_name: str
    heldout: Spread
    difference: Difference
    is_loss: bool = True
    higher_is_better: bool = False
    unit: float | None = None

    @property
    def rest(self) -> float:
        """The figure of the other classes, or of the column's other subgroups."""
        rest = self.heldout.mean - self.difference.mean
        return rest if self.unit else min(max(rest, 0), 1)

    @property
    def is_worse(self) -> bool:
        """Whether the part fares worse than the rest, beyond chance."""
        return self.difference.verdict == ("lower" if self.higher_is_better else "higher")

    def as_errors(self) -> tuple[float, float, float]:
        """Return the part's errors, the rest's errors, and the lower end of the excess.

        The errors of a recall are the positives that are missed.
        """
        low, high = self.difference.interval
        if self.higher_is_better:
            return 1 - self.heldout.mean, 1 - self.rest, -high
        return self.heldout.mean, self.rest, low


def finding(results: Results) -> Finding | str:
    """Judge the class or subgroup that fares worst, or say why the question does not apply."""
    has_slices = bool(results[SliceRecord].slices)
    # The copy for other people may have lost every slice, although the full report judged some.
    are_slices_hidden = "subgroups" in (results.full_levels or {})
    if not (results.evidence.classes or has_slices or are_slices_hidden):
        if results.evidence.own_units:
            return _NAME_COLUMNS
        return f"Regression has no classes to compare. {_NAME_COLUMNS}"
    # These are the warnings that show the held-out losses to be too good.
    if unsound := false_loss_names(results.warnings):
        kinds = "subgroup" if results.evidence.own_units else "class or subgroup"
        statement = f"No {kinds} can be compared with the rest: see {unsound[0]}."
        return Finding("subgroups", "unknown", statement)
    parts = sorted(_compared_parts(results), key=_worst_first)
    losses = (each.heldout_loss for each in results[SliceRecord].slices)
    is_infinite = any(loss and math.isnan(loss.mean) for loss in losses)
    if is_infinite and not (parts and _level(parts[0]) != "none"):
        statement = "Some subgroup has an infinite held-out loss, and so cannot be compared."
        return Finding("subgroups", "unknown", statement)
    if not parts:
        kinds = "subgroups of one column"
        if not results.evidence.own_units:
            kinds = f"classes, or {kinds},"
        statement = f"No two {kinds} have enough rows to be compared."
        return Finding("subgroups", "unknown", statement, next_step="Add rows of the small ones.")
    level, heldout = _level(parts[0]), parts[0].heldout
    next_step = None if has_slices else _NAME_COLUMNS
    if level != "none":
        next_step = "Add rows of it, or give them more weight in training."
        if not parts[0].is_loss:
            next_step = "Check its labels and features, and the threshold for a positive."
    statement = _statement(results, parts)
    return Finding("subgroups", level, statement, heldout.mean, heldout.interval, next_step)


def _compared_parts(results: Results) -> list[_Part]:
    """Return the figures of classes and slices that had enough rows to be compared."""
    parts, loss_name = [], results.loss_name
    unit = results.evidence.loss_unit if results.evidence.own_units else None
    for each in classes_of(results).classes:
        if each.heldout_loss and (difference := each.differences.get("heldout_loss")):
            name = f"class {cell(each.label)}"
            parts.append(_Part(name, None, loss_name, each.heldout_loss, difference))
    for part in results[SliceRecord].slices:
        name = f"subgroup {part.column}: {part.value}"
        if part.heldout_loss and (difference := part.differences.get("heldout_loss")):
            loss = part.heldout_loss
            parts.append(_Part(name, part.column, loss_name, loss, difference, unit=unit))
        for rate in _ERROR_RATES:
            if rate in part.differences and (heldout := part.metrics[rate].heldout):
                figures = METRIC_NAMES[rate], heldout, part.differences[rate]
                is_recall = rate == "recall"
                parts.append(
                    _Part(name, part.column, *figures, is_loss=False, higher_is_better=is_recall)
                )
    return parts


def _level(part: _Part) -> Level:
    """Return a part's level, from how many more errors it has than the rest, and how many times.

    The level is "none" unless the part is significantly worse than the rest. A loss in its own
    units has no natural 0, so its ratio to the rest's means nothing, and only its excess counts.
    """
    if not part.is_worse:
        return "none"
    own, rest, least_excess = part.as_errors()
    if part.unit:
        if least_excess > _SERIOUS_EXCESS * part.unit:
            return "serious"
        return "notable" if own - rest > _NOTABLE_EXCESS * part.unit else "none"
    is_many_times_worse = rest + least_excess >= _SERIOUS_RATIO * rest
    if least_excess > (_LEAST_SERIOUS_EXCESS if is_many_times_worse else _SERIOUS_EXCESS):
        return "serious"
    if own - rest > _NOTABLE_EXCESS or own >= _NOTABLE_RATIO * rest:
        return "notable"
    return "none"


def _worst_first(part: _Part) -> tuple[int, bool, bool, float]:
    """Return a sort key: by level, then parts that are worse, then losses, then most errors."""
    return LEVELS.index(_level(part)), not part.is_worse, not part.is_loss, -part.as_errors()[0]


def _statement(results: Results, parts: list[_Part]) -> str:
    """Name the worst part, and every other part that differs from the rest beyond chance.

    `parts` is sorted worst first. A column's better parts are named only if it has no worse one.
    """
    first, slices = parts[0], results[SliceRecord].slices
    name = first.name[0].upper() + first.name[1:]
    form = results.loss_format
    rest = with_interval(first.rest, None, form)
    figures = f"a held-out {first.figure_name} of {figure(first.heldout, form)} against {rest}"
    worse = [part for part in parts if part.is_worse]
    if not worse:
        sentences = [f"{name} has {figures} for the rest, which may be chance."]
    elif _level(first) == "none":
        sentences = [f"{name} fares a little worse, beyond chance, with {figures} for the rest."]
    else:
        sentences = [f"{name} fares worst, with {figures} for the rest."]
    if worse[1:]:
        sentences.append(f"Also worse beyond chance: {_listed(worse[1:], form)}.")
    # Beside a part that is worse, those that are better are only its mirror image.
    explained = {part.column for part in worse}
    better = [
        part
        for part in parts
        if part.difference.verdict != "cannot_tell" and part.column not in explained
    ]
    if better:
        sentences.append(f"Better than the rest, beyond chance: {_listed(better, form)}.")
    for rate in _OTHER_RATES:
        columns = [each.column for each in slices if arrow(each.differences, rate)]
        if columns:
            sentences.append(
                f"The {METRIC_NAMES[rate]} differs by {', '.join(dict.fromkeys(columns))}, which "
                "alone need not be a fault."
            )
    too_small = [each for each in classes_of(results).classes if not each.differences]
    if too_small or any(each.reason for each in slices):
        sentences.append("Some have too few rows to be compared.")
    return " ".join(sentences)


def _listed(parts: list[_Part], form: str) -> str:
    """Name each class or subgroup once, with those of its figures that are among `parts`."""
    by_name: dict[str, list[str]] = {}
    for part in parts:
        own, rest = (with_interval(each, None, form) for each in (part.heldout.mean, part.rest))
        by_name.setdefault(part.name, []).append(f"{part.figure_name} {own} against {rest}")
    return "; ".join(f"{name} ({', '.join(figures)})" for name, figures in by_name.items())
