"""Does any class or subgroup fare worse than the rest?"""

from dataclasses import dataclass

from genbound.cautions.withholding import false_loss_names
from genbound.display.text import cell, figure, number
from genbound.findings.classes import ClassRecord
from genbound.findings.levels import LEVELS, Finding, Level
from genbound.findings.question import Results
from genbound.findings.slices import SliceRecord
from genbound.stats.differences import Difference
from genbound.stats.intervals import Spread

_NOTABLE_EXCESS, _NOTABLE_RATIO = 0.05, 1.5
_SERIOUS_EXCESS, _SERIOUS_RATIO = 0.15, 3
_LEAST_SERIOUS_EXCESS = 0.02  # for a ratio to be serious
_NAME_COLUMNS = "Name columns with --slice to look at subgroups."


@dataclass(frozen=True)
class _Part:
    """A class or a subgroup that was compared with the rest."""

    name: str
    column: str | None  # None for a class
    loss: Spread
    difference: Difference

    @property
    def rest(self) -> float:
        """The held-out loss of the other classes, or of the column's other subgroups."""
        return max(self.loss.mean - self.difference.mean, 0)


def finding(results: Results) -> Finding | str:
    """Judge the class or subgroup that fares worst, or say why the question does not apply."""
    has_slices = bool(results[SliceRecord].slices)
    are_slices_hidden = "subgroups" in (results.full_levels or {})
    if not (results.evidence.classes or has_slices or are_slices_hidden):
        return f"Regression has no classes to compare. {_NAME_COLUMNS}"
    if unsound := false_loss_names(results.warnings):
        statement = f"No class or subgroup can be compared with the rest: see {unsound[0]}."
        return Finding("subgroups", "unknown", statement)
    parts = sorted(_compared_parts(results), key=_worst_first)
    if not parts:
        statement = "No two classes, or subgroups of one column, have enough rows to be compared."
        return Finding("subgroups", "unknown", statement, next_step="Add rows of the small ones.")
    level, loss = _level(parts[0]), parts[0].loss
    next_step = None if has_slices else _NAME_COLUMNS
    if level != "none":
        next_step = "Add rows of it, or give them more weight in training."
    statement = _statement(results, parts)
    return Finding("subgroups", level, statement, loss.mean, loss.interval, next_step)


def _compared_parts(results: Results) -> list[_Part]:
    """Return the classes and the slices that were large enough to be compared with the rest."""
    parts = []
    for each in results[ClassRecord].classes:
        if each.heldout_loss and (difference := each.differences.get("heldout_loss")):
            parts.append(_Part(f"class {cell(each.label)}", None, each.heldout_loss, difference))
    for part in results[SliceRecord].slices:
        if part.heldout_loss and (difference := part.differences.get("heldout_loss")):
            name = f"subgroup {part.column}: {part.value}"
            parts.append(_Part(name, part.column, part.heldout_loss, difference))
    return parts


def _level(part: _Part) -> Level:
    """Judge a part that is worse beyond chance by its excess loss, and by its ratio to the rest."""
    if part.difference.verdict != "higher":
        return "none"
    least_excess = part.difference.interval[0]
    is_many_times_worse = part.rest + least_excess >= _SERIOUS_RATIO * part.rest
    if least_excess > (_LEAST_SERIOUS_EXCESS if is_many_times_worse else _SERIOUS_EXCESS):
        return "serious"
    if part.difference.mean > _NOTABLE_EXCESS or part.loss.mean >= _NOTABLE_RATIO * part.rest:
        return "notable"
    return "none"


def _worst_first(part: _Part) -> tuple[int, bool, float]:
    return LEVELS.index(_level(part)), part.difference.verdict != "higher", -part.loss.mean


def _statement(results: Results, parts: list[_Part]) -> str:
    """Name the worst part, and every other part that differs from the rest beyond chance."""
    first = parts[0]
    name = first.name[0].upper() + first.name[1:]
    figures = f"a held-out {results.loss_name} of {figure(first.loss)} against {number(first.rest)}"
    worse = [part for part in parts if part.difference.verdict == "higher"]
    if not worse:
        sentences = [f"{name} has {figures} for the rest, which may be chance."]
    elif _level(first) == "none":
        sentences = [f"{name} fares a little worse, beyond chance, with {figures} for the rest."]
    else:
        sentences = [f"{name} fares worst, with {figures} for the rest."]
    if worse[1:]:
        sentences.append(f"Also worse beyond chance: {_listed(worse[1:])}.")
    # Beside a part that is worse, those that are better are only its mirror image.
    explained = {part.column for part in worse}
    better = [
        part
        for part in parts
        if part.difference.verdict == "lower" and part.column not in explained
    ]
    if better:
        sentences.append(f"Better than the rest, beyond chance: {_listed(better)}.")
    too_small = [each for each in results[ClassRecord].classes if not each.differences]
    if too_small or any(each.reason for each in results[SliceRecord].slices):
        sentences.append("Some have too few rows to be compared.")
    return " ".join(sentences)


def _listed(parts: list[_Part]) -> str:
    return "; ".join(
        f"{part.name} ({number(part.loss.mean)} against {number(part.rest)})" for part in parts
    )
