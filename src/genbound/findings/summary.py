"""Ask every question of the evidence, and gather the findings and the JSON."""

import math
from collections.abc import Callable
from dataclasses import asdict, replace
from operator import methodcaller
from typing import Any

import pandas as pd

from genbound.cautions import Effect
from genbound.cautions.withholding import doubt_names
from genbound.evidence import Evidence
from genbound.findings import forward, guarantee, labels, leakage, overfitting, subgroups
from genbound.findings.audit import guarantee as model_guarantee
from genbound.findings.audit import leakage as model_leakage
from genbound.findings.audit import references, tables
from genbound.findings.audit.exposure import ModelExposureQuestion
from genbound.findings.audit.scope import AuditScopeQuestion
from genbound.findings.audit.tables import TableQuestion
from genbound.findings.bounds import BoundQuestion
from genbound.findings.classes import ClassQuestion
from genbound.findings.exposure import ExposureQuestion
from genbound.findings.forward import ForwardQuestion
from genbound.findings.guarantee import GuaranteeQuestion
from genbound.findings.labels import LabelQuestion
from genbound.findings.levels import LEVELS, Finding
from genbound.findings.losses import LossQuestion
from genbound.findings.memorization import MemorizationQuestion
from genbound.findings.metrics import MetricQuestion
from genbound.findings.overfitting import OverfittingQuestion
from genbound.findings.question import AnalysisOptions, Question, Record, Results
from genbound.findings.scope import ScopeQuestion
from genbound.findings.slices import SliceQuestion
from genbound.findings.state import StateQuestion
from genbound.threads import map_in_threads

# The questions about a run, in the order in which they finish. Each may use what those before it
# found.
QUESTIONS: tuple[type[Question[Any]], ...] = (
    ScopeQuestion,
    LossQuestion,
    StateQuestion,
    BoundQuestion,
    LabelQuestion,
    MemorizationQuestion,
    ClassQuestion,
    MetricQuestion,
    OverfittingQuestion,
    ExposureQuestion,
    SliceQuestion,
    ForwardQuestion,
    GuaranteeQuestion,
)
# By topic, the rule that gives its finding, or the reason why the topic does not apply.
RULES: dict[str, Callable[[Results], Finding | str]] = {
    "time": forward.finding,
    "overfitting": overfitting.finding,
    "subgroups": subgroups.finding,
    "leakage": leakage.finding,
    "labels": labels.finding,
    "guarantee": guarantee.finding,
}
# The questions about an audit of one fitted model, in order as for a run.
AUDIT_QUESTIONS: tuple[type[Question[Any]], ...] = (
    AuditScopeQuestion,
    TableQuestion,
    LossQuestion,
    references.ReferenceQuestion,
    BoundQuestion,
    LabelQuestion,
    MemorizationQuestion,
    ClassQuestion,
    MetricQuestion,
    OverfittingQuestion,
    model_guarantee.ModelGuaranteeQuestion,
    ModelExposureQuestion,
    SliceQuestion,
)
# The rule that gives each topic's finding in an audit.
AUDIT_RULES: dict[str, Callable[[Results], Finding | str]] = {
    "overfitting": references.overfitting_finding,
    "subgroups": references.subgroups_finding,
    "leakage": model_leakage.finding,
    "labels": labels.finding,
    "shift": tables.finding,
    "guarantee": model_guarantee.finding,
}
# The topics in which a fault would not show if the learner had seen its held-out rows.
_HIDDEN_BY_SEEN_ROWS = ("overfitting", "leakage", "labels")
# The order of the columns in the table of rows, and so in rows.csv.
_COLUMN_ORDER = (
    *("row", "member", "loss", "attack_score"),
    *("label", "usual_prediction", "train_loss", "heldout_loss", "times_trained"),
    *("times_heldout", "memorization", "p_value", "flagged", "suspect", "label_quality"),
    *("suggested_label", "exposure", "exposed", "carried_state"),
)


def analyse(evidence: Evidence, options: AnalysisOptions) -> Results:
    """Ask each question whose needs the evidence meets, and note why any other is skipped.

    Every question first takes each batch of trainings, so that a batch is read once for all. They
    then finish in order, and each may use what the earlier ones found. Evidence with `references`
    is an audit's, where some questions read those comparison models in place of the audited one.
    """
    results = Results(evidence, pd.DataFrame({"row": range(len(evidence.ids))}))
    questions = []
    for kind in AUDIT_QUESTIONS if evidence.references else QUESTIONS:
        unmet = [need.reason for need in kind.needs if not need.is_met(evidence)]
        if unmet:
            results.skipped[kind.topic] = unmet[0]
        else:
            source = evidence.references if kind.reads_references else None
            questions.append(kind(source or evidence, options))
    for source in dict.fromkeys(question.evidence for question in questions):
        readers = [question for question in questions if question.evidence is source]
        for trainings in source:
            map_in_threads(methodcaller("add", trainings), readers, cells=trainings.losses.size)
            del trainings  # Free this batch before the next is read.
    for question in questions:
        record = question.finish(results)
        results.parts += [question, record]
    records = [part for part in results.parts if isinstance(part, Record)]
    rows = results.rows[sorted(results.rows, key=_COLUMN_ORDER.index)]
    return replace(results, parts=records, rows=rows.set_axis(evidence.ids))


def findings_of(results: Results) -> list[Finding]:
    """Return a finding for each topic that applies, worst first."""
    findings = [each for each in _answers(results).values() if isinstance(each, Finding)]
    findings = [_at_full_level(_unless_hidden(each, results), results) for each in findings]
    return sorted(findings, key=lambda each: LEVELS.index(each.level))


def topics_left_out(results: Results) -> dict[str, str]:
    """Return the topics that do not apply, each with the reason.

    A need with an empty reason marks a question that only an option asks. It is not listed.
    """
    reasons = {topic: each for topic, each in _answers(results).items() if isinstance(each, str)}
    return {topic: reason for topic, reason in (results.skipped | reasons).items() if reason}


def _answers(results: Results) -> dict[str, Finding | str]:
    """Return, for each topic that was not skipped, its finding or why it does not apply."""
    rules = AUDIT_RULES if results.evidence.references else RULES
    return {topic: rule(results) for topic, rule in rules.items() if topic not in results.skipped}


def _unless_hidden(finding: Finding, results: Results) -> Finding:
    """Return the finding, with "none" changed to "unknown" if the figures would miss a fault.

    That is so if a warning shows that the learner has in effect seen its held-out rows. Such rows
    show no gap, no leak and no wrong label.
    """
    hiding = (Effect.DEPENDENT_ROWS, Effect.FALSE_LOSSES)
    causes = doubt_names(each for each in results.warnings if each.effect in hiding)
    if finding.level != "none" or finding.topic not in _HIDDEN_BY_SEEN_ROWS or not causes:
        return finding
    remark = (
        f"The held-out rows may not be new to the learner, which would hide it: see {causes[0]}."
    )
    return replace(finding, level="unknown", statement=f"{finding.statement} {remark}")


def _at_full_level(finding: Finding, results: Results) -> Finding:
    """Return the finding with the level that it has in the user's own, full report.

    The report for other people leaves out small classes and subgroups, which could reveal single
    rows. That must not make a finding look better than it is.
    """
    level = (results.full_levels or {}).get(finding.topic, "none")
    if LEVELS.index(level) >= LEVELS.index(finding.level):
        return finding
    statement = (
        "This level rests on a class or subgroup that is left out here, so that no single row "
        f"shows: rows.html has it. Of the rest: {finding.statement}"
    )
    return replace(finding, level=level, statement=statement)


def figures_as_json(results: Results) -> dict[str, Any]:
    """Return the fields of every record, and the warnings, as one dictionary of JSON values."""
    figures: dict[str, Any] = {}
    for record in forward.as_shown(results).parts:
        fields = with_nulls(asdict(record))
        figures |= {name: value for name, value in fields.items() if name not in record.INTERNAL}
    figures["not_applicable"] = figures.get("not_applicable", {}) | topics_left_out(results)
    return figures | {"warnings": [each.to_dict() for each in results.warnings]}


def with_nulls(value: Any) -> Any:
    """Return nested values with None for each infinity and NaN, which JSON does not have.

    An interval's missing end is infinite, and a mean that includes an infinite loss is NaN.
    """
    if isinstance(value, dict):
        return {key: with_nulls(each) for key, each in value.items()}
    if isinstance(value, list):
        return [with_nulls(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
