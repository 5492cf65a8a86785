"""Evidence in, findings out. To add an analysis, list its question and its record here."""

import math
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from genbound.analysis.audit import AuditFindings, AuditTally
from genbound.analysis.bounds import BoundFindings, BoundTally
from genbound.analysis.guarantee import GuaranteeFindings, GuaranteeTally
from genbound.analysis.losses import LossFindings, LossTally
from genbound.analysis.metrics import MetricFindings, MetricTally
from genbound.analysis.question import Found, Question
from genbound.analysis.rows import RowFindings, RowTally
from genbound.analysis.scope import ScopeFindings, ScopeTally
from genbound.analysis.slices import SliceFindings, SliceTally
from genbound.analysis.state import StateFindings, StateTally
from genbound.cautions import Caution
from genbound.errors import GenboundError
from genbound.runs.evidence import Evidence
from genbound.runs.spec import RunSpec

# Each may use what those before it found. The guarantee comes last, as any warning may bear on it.
QUESTIONS: tuple[type[Question], ...] = (
    ScopeTally,
    LossTally,
    StateTally,
    BoundTally,
    RowTally,
    MetricTally,
    AuditTally,
    SliceTally,
    GuaranteeTally,
)


@dataclass(frozen=True)
class Findings(
    SliceFindings,
    AuditFindings,
    MetricFindings,
    RowFindings,
    BoundFindings,
    GuaranteeFindings,
    StateFindings,
    LossFindings,
    ScopeFindings,
):
    """Every question's record in one. Its fields are the keys of the JSON."""

    warnings: list[Caution]
    # Set in the form for sharing: each topic's level, as the full figures give it.
    full_levels: dict[str, Any] | None = None

    @property
    def is_shared(self) -> bool:
        """Whether this is the form for sharing, which shows nothing of any single row."""
        return self.full_levels is not None

    def to_dict(self) -> dict[str, Any]:
        record = asdict(self, dict_factory=_with_null_ends)
        del record["shareable_slices"], record["full_levels"]
        return record | {"warnings": [each.to_dict() for each in self.warnings]}


def _with_null_ends(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    """Make a record's dict, with None for an interval's missing end: JSON has no infinity."""
    record = dict(fields)
    if record.get("interval"):
        record["interval"] = [None if math.isinf(end) else end for end in record["interval"]]
    return record


def summarize(
    evidence: Evidence, options: RunSpec | None = None, slices: pd.DataFrame | None = None
) -> tuple[Findings, pd.DataFrame]:
    """The findings, and a line for each row of the data. `options` may change δ and the like."""
    if not evidence.trainings:
        damage = f" Damaged: {', '.join(evidence.damaged)}." if evidence.damaged else ""
        raise GenboundError(
            f"The run has no whole block of finished trainings yet.{damage} Repeat the "
            "command that made it to go on, or import the predictions of an exported plan."
        )
    questions = [question(evidence, options or evidence.spec) for question in QUESTIONS]
    for trainings in evidence:
        for question in questions:
            question.add(trainings)
        del trainings  # before the next are read
    found, fields = Found(pd.DataFrame({"row": range(len(evidence.labels))}), slices), {}
    for question in questions:
        record = question.finish(found)
        found.earlier += [question, record]
        fields.update(vars(record))
    findings = Findings(**fields, warnings=found.warnings)
    marks = {"carried_state": True} if findings.carried_state else {}  # rows.csv travels alone
    return findings, found.rows.assign(**marks).set_axis(evidence.ids)
