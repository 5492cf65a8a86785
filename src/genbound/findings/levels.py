"""A finding is an answer in a sentence, with a level. docs/guide/reports.md states the rules."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

Level = Literal["serious", "notable", "unknown", "none"]  # worst first
Topic = Literal["time", "overfitting", "subgroups", "leakage", "labels", "shift", "guarantee"]
LEVELS: tuple[Level, ...] = get_args(Level)  # all the levels, worst first


@dataclass(frozen=True)
class Finding:
    """The answer to one question.

    Attributes:
        level: "none" where the rule found nothing, and "unknown" where the question applies but
            could not be answered.
        value: the figure that the answer rests on most, with its 95% `interval`.
        next_step: what the user could do about it.
    """

    topic: Topic
    level: Level
    statement: str
    value: float | None = None
    interval: list[float] | None = None
    next_step: str | None = None


@dataclass(frozen=True)
class Limits:
    """The values above which a figure is notable, and serious."""

    notable: float
    serious: float

    def level(self, value: float) -> Level:
        """Return the level that a figure of this value has."""
        if value > self.serious:
            return "serious"
        return "notable" if value > self.notable else "none"


def worst(levels: Iterable[Level]) -> Level:
    """Return the worst of the levels, or "none" if there is no level."""
    return min(levels, key=LEVELS.index, default="none")


def lower_end(mean: float, interval: list[float] | None) -> float:
    """Return an interval's lower end, or the figure itself if it has no interval."""
    return interval[0] if interval else mean


def against_dropping(kind: str) -> str:
    """Return advice not to drop the "suspect" or the "exposed" rows, as `kind` says.

    The run picked those rows by how the models did on them, so the remaining rows look too easy.
    """
    return f"Dropping {kind} rows and measuring the rest makes every later figure false."
