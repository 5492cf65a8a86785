"""What all questions share: how they are asked, and where their records are kept."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import pandas as pd

from genbound.cautions import Caution
from genbound.evidence import Evidence, Trainings
from genbound.findings.levels import Level
from genbound.runs.evidence import RunEvidence

Part = TypeVar("Part")  # the class of a record, or of a question
Batch = TypeVar("Batch", bound=Trainings)  # the kind of batch that a question takes


@dataclass(frozen=True)
class AnalysisOptions:
    """The options that need no new training. Each is the argument of `measure` of that name."""

    delta: float = 0.05
    threshold: float | None = None
    vc_dimension: int | None = None
    lipschitz: float | None = None
    independent_rows: bool = False
    positive: Any = None
    slices: pd.DataFrame | None = None


@dataclass
class Results:
    """What the questions have found. `results[LossRecord]` gives the record of that class.

    Attributes:
        rows: a line for each row of the data. Questions add their columns to it.
        warnings: the reasons why the figures may mislead. Questions add to these too.
        skipped: by topic, why a question was not asked.
        parts: the records. While questions are being finished, the questions are here too.
        full_levels: None in the user's own results. In the copy for other people (see `is_shared`),
            it has the level that each topic has in the user's own results.
    """

    evidence: Evidence
    rows: pd.DataFrame
    warnings: list[Caution] = field(default_factory=list)
    skipped: dict[str, str] = field(default_factory=dict)
    parts: list[Any] = field(default_factory=list)
    full_levels: dict[str, Level] | None = None

    def __getitem__(self, kind: type[Part]) -> Part:
        return [part for part in self.parts if isinstance(part, kind)][-1]

    def __contains__(self, kind: type) -> bool:
        return any(isinstance(part, kind) for part in self.parts)

    @property
    def is_shared(self) -> bool:
        """Whether these results are the copy that the user may hand to other people.

        That copy, the "form for sharing", becomes report.html. Its readers may have no right to see
        the data. So it lists no rows, and hides any figure that rests on fewer than ten.
        """
        return self.full_levels is not None

    @property
    def loss_name(self) -> str:
        """What a sentence calls the loss."""
        if self.evidence.own_units:
            return self.evidence.loss.name
        return "error rate" if self.evidence.loss.formula == "0-1 loss" else "loss"

    @property
    def loss_format(self) -> str:
        """The format specification for a loss, or "" if three decimals suit its size."""
        return "" if 0.1 <= self.evidence.loss_unit < 1e4 else "z.4g"

    def with_records(self, *records: "Record") -> "Results":
        """Return a copy in which these records replace those of their classes."""
        by_class = {type(part): part for part in (*self.parts, *records)}
        return replace(self, parts=list(by_class.values()))


@dataclass(frozen=True)
class Record:
    """A question's figures. Its fields are keys of the JSON, except those named in `INTERNAL`."""

    INTERNAL: ClassVar[tuple[str, ...]] = ()


class Need(NamedTuple):
    """Something that a question needs of the evidence, and the reason to give if it is missing."""

    is_met: Callable[[Evidence], bool]
    reason: str


# The need of a question that reads the rows' labels.
LABELS = Need(lambda evidence: evidence.labels is not None, "The rows have no labels.")
# The need of a question that rests on a loss in [0, 1].
SCALE = Need(
    lambda evidence: evidence.has_scale,
    "The bounds and the guarantee need a loss from 0 to 1, and this loss has no such scale. Give "
    "one that you chose before you saw the rows, with --loss-scale (loss_scale=).",
)
# The need of a question that only a run can answer, and not an audit of one fitted model.
PAIRS = Need(
    lambda evidence: isinstance(evidence, RunEvidence),
    "It needs a run whose rows were split in pairs, by coins.",
)


class Question(ABC, Generic[Batch]):
    """A question about the evidence. It is skipped, with the reason, unless its needs are met."""

    topic: ClassVar[str]
    needs: ClassVar[tuple[Need, ...]] = ()
    reads_references: ClassVar[bool] = False  # in an audit, in place of the model's own evidence

    def __init__(self, evidence: Evidence, options: AnalysisOptions) -> None:
        self.evidence, self.options = evidence, options

    def add(self, trainings: Batch) -> None:
        """Take one batch. Keep only sums of it, so that memory does not grow with the run.

        Other questions read the same batch at the same time, so it must not be changed.
        """

    @abstractmethod
    def finish(self, results: Results) -> Record:
        """Return the question's record. `results` has what the earlier questions found."""
