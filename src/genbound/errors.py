"""What a user asked for: its checks, and what a mistake or a doubt raises."""

import math
from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Integral, Real

# The command line sets this, so that a report can show the command that repeats it.
COMMAND: ContextVar[str | None] = ContextVar("command", default=None)


class GenboundError(ValueError):
    """A mistake that the user can mend. The message gives the cause, then the remedy."""


class GenboundWarning(UserWarning):
    """The category in which a result raises the warnings that withhold its guarantee.

    Each is raised once, when the figures become known. For a run without `out`, that is at its
    first `summary()`. Mere remarks are not raised: the result's `warnings` lists those too.
    """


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
