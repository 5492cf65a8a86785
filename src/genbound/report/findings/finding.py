"""The record that every topic gives, and what the topics' rules share."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from genbound.analysis.summarize import Findings
from genbound.cautions import about_learner

Level = Literal["serious", "notable", "unknown", "none"]
LEVELS: tuple[Level, ...] = ("serious", "notable", "unknown", "none")  # worst first


@dataclass(frozen=True)
class Finding:
    """The answer to one question.

    `level` is "none" where its rule found nothing, and "unknown" where the question applies but
    could not be answered.
    """

    topic: Literal["overfitting", "subgroups", "leakage", "labels", "guarantee"]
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
        if value > self.serious:
            return "serious"
        return "notable" if value > self.notable else "none"


def worst(levels: Iterable[Level]) -> Level:
    """Return the worst of the levels, or "none" if there is no level."""
    return min(levels, key=LEVELS.index, default="none")


def lower_end(mean: float, interval: list[float] | None) -> float:
    """Return an interval's lower end, or the figure itself if it has no interval."""
    return interval[0] if interval else mean


def is_no_better_than_constant(found: Findings) -> bool:
    return any(isinstance(each, about_learner.NoBetterThanBaseline) for each in found.warnings)


def loss_name(found: Findings) -> str:
    return "error rate" if found.loss.formula == "0-1 loss" else "loss"


def against_dropping(kind: str) -> str:
    """Return the warning not to drop the rows of a kind, which a run picked by their results."""
    return f"Dropping {kind} rows and measuring the rest makes every later figure false."
