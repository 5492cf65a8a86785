"""What the analyses have in common. Each is a question, asked of the same evidence."""

from dataclasses import dataclass, field
from typing import Protocol, TypeVar

import pandas as pd

from genbound.cautions import Caution
from genbound.runs.evidence import Evidence, Trainings
from genbound.runs.spec import RunSpec

Earlier = TypeVar("Earlier")


@dataclass
class Found:
    """What the questions so far have found. A question may add columns and warnings."""

    rows: pd.DataFrame  # a line for each row of the data
    slices: pd.DataFrame | None  # the same lines: the columns to cut them by
    warnings: list[Caution] = field(default_factory=list)
    earlier: list[object] = field(default_factory=list)

    def of(self, kind: type[Earlier]) -> Earlier:
        """An earlier question, or its record."""
        return next(each for each in self.earlier if isinstance(each, kind))


class Question(Protocol):
    def __init__(self, evidence: Evidence, options: RunSpec) -> None: ...

    def add(self, trainings: Trainings) -> None:
        """Take one supersample. Keep only sums of it, so that memory does not grow with the run."""

    def finish(self, found: Found) -> object:
        """A frozen dataclass, whose fields become fields of the findings and keys of the JSON."""
