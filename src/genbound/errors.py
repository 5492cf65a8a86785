"""What a user's mistake raises, and what a doubtful input is told."""

from dataclasses import dataclass


class GenboundError(ValueError):
    """A mistake that the user can mend. The message gives the cause, then the remedy."""


@dataclass(frozen=True)
class Caution:
    """A named warning: the figures were computed, but may mislead."""

    name: str
    message: str
    # True where the cause, if real, breaks an assumption of the guarantees.
    doubts_guarantee: bool = False
