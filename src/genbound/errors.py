"""Define genbound's error and warning categories, and the checks of a user's numeric options."""

import math
from contextvars import ContextVar
from dataclasses import dataclass
from numbers import Integral, Real

# The command line sets this, so that a report can show the command that repeats it.
COMMAND: ContextVar[str | None] = ContextVar("command", default=None)


class GenboundError(ValueError):
    """This error reports a mistake that the user can mend. It gives the cause, then the remedy."""


class GenboundWarning(UserWarning):
    """This is the category of the warnings that keep a result from stating its guarantee.

    Each is issued once, when the figures become known. For a run without `out`, that is at its
    first `summary()`. Milder warnings are not issued as Python warnings, but the result's
    `warnings` lists them too.
    """


@dataclass(frozen=True)
class Correction:
    """A correction is a bug fix in genbound that changes the results of some trainings.

    Trainings from before and after the fix must not be mixed. So a run's or a certificate's folder
    records the corrections that applied when it began. It is not resumed if a correction applies
    now that it did not record.

    Attributes:
        name: identifies the correction in stored folders, and so never changes.
        reason: a sentence that says what an earlier version did wrong.
    """

    name: str
    reason: str


def whole_number(name: str, value: object, *, least: int) -> int:
    """Return the option `name` as an int, or refuse it unless it is whole and at least `least`."""
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise GenboundError(f"{name} is {value!r}. Give a whole number of at least {least}.")
    return int(value)


def positive_number(name: str, value: object) -> float:
    """Return the option `name` as a float, or refuse it unless it is finite and above 0."""
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise GenboundError(f"{name} is {value!r}. Give a finite number above 0.")
    return float(value)


def checked_delta(delta: object) -> float:
    """Return the chance that a guarantee fails, or refuse it unless it is above 0 and below 1."""
    if not isinstance(delta, Real) or not 0 < float(delta) < 1:
        raise GenboundError(
            f"delta is {delta!r}. It is the chance that a guarantee fails: give a number "
            "between 0 and 1, such as 0.05."
        )
    return float(delta)
