"""What a user asked for: its checks, what a mistake raises, and what a doubtful input is told."""

import math
from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Integral, Real

# The command line sets this, so that a report can show the command that repeats it.
COMMAND: ContextVar[str | None] = ContextVar("command", default=None)


class GenboundError(ValueError):
    """A mistake that the user can mend. The message gives the cause, then the remedy."""


@dataclass(frozen=True)
class Caution:
    """A named warning: the figures were computed, but may mislead.

    Attributes:
        name: what kind of warning it is. Names are stable, and messages are not.
        message: the cause, and then the remedy.
        doubts_guarantee: whether the warning withholds every guarantee.
        copied_share: for `duplicate_rows`, the share of the rows that are copies. Whether that is
            enough to withhold a guarantee depends on the held-out loss.
    """

    name: str
    message: str
    doubts_guarantee: bool = False
    copied_share: float | None = None


@dataclass(frozen=True)
class Correction:
    """A fix that changes what some trainings give, so that older ones must not be mixed in.

    A folder records the corrections that its work needed. It refuses to resume if the same work
    now needs one that it lacks.

    Attributes:
        name: identifies the correction in stored folders, and so never changes.
        reason: a sentence that says what an earlier version did wrong.
    """

    name: str
    reason: str


def whole_number(name: str, value: object, *, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise GenboundError(f"{name} is {value!r}. Give a whole number of at least {least}.")
    return int(value)


def positive_number(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise GenboundError(f"{name} is {value!r}. Give a finite number above 0.")
    return float(value)


def checked_delta(delta: object) -> float:
    if not isinstance(delta, Real) or not 0 < float(delta) < 1:
        raise GenboundError(
            f"delta is {delta!r}. It is the chance that a guarantee fails: give a number "
            "between 0 and 1, such as 0.05."
        )
    return float(delta)
