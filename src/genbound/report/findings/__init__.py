"""What a reviewer should know of a run, worst first. docs/guide/reports.md states the rules.

Each topic has its own file, which decides the level apart from the sentences.
"""

from dataclasses import replace

from genbound.analysis.summarize import Findings
from genbound.analysis.withholding import doubt_names, false_loss_names
from genbound.cautions import Effect
from genbound.report.findings import labels, leakage, overfitting, subgroups
from genbound.report.findings.finding import LEVELS, Finding, Level, loss_name
from genbound.report.text import figure, number

__all__ = ["Finding", "findings_of", "model_card", "topics_left_out"]

_TOO_GOOD = "Its held-out rows were not new to the learner, so every figure here is too good."


def findings_of(found: Findings) -> list[Finding]:
    """Return a finding for each topic that applies to the run, worst first."""
    rules = {
        "overfitting": overfitting.finding,
        "subgroups": subgroups.finding,
        "leakage": leakage.finding,
        "labels": labels.finding,
        "guarantee": _guarantee,
    }
    left_out = topics_left_out(found)
    findings = [rule(found) for topic, rule in rules.items() if topic not in left_out]
    findings = [_at_full_level(_unless_hidden(each, found), found) for each in findings]
    return sorted(findings, key=lambda each: LEVELS.index(each.level))


def _unless_hidden(finding: Finding, found: Findings) -> Finding:
    """Turn "none" into "unknown" where a warning shows that the figures would miss a fault.

    Held-out rows that the learner has in effect seen show no gap, no leak and no wrong label.
    """
    hiding = (Effect.DEPENDENT_ROWS, Effect.FALSE_LOSSES)
    causes = doubt_names(each for each in found.warnings if each.effect in hiding)
    if finding.level != "none" or finding.topic in ("guarantee", "subgroups") or not causes:
        return finding
    remark = (
        f"The held-out rows may not be new to the learner, which would hide it: see {causes[0]}."
    )
    return replace(finding, level="unknown", statement=f"{finding.statement} {remark}")


def _at_full_level(finding: Finding, found: Findings) -> Finding:
    """Keep a shared finding from looking better because small classes were left out of it."""
    level = (found.full_levels or {}).get(finding.topic, "none")
    if LEVELS.index(level) >= LEVELS.index(finding.level):
        return finding
    statement = (
        "This level rests on a class or subgroup that is left out here, so that no single row "
        f"shows: rows.html has it. Of the rest: {finding.statement}"
    )
    return replace(finding, level=level, statement=statement)


def topics_left_out(found: Findings) -> dict[str, str]:
    """Return the topics that do not apply to the run, each with the reason."""
    reason = subgroups.why_not_applicable(found)
    return {"subgroups": reason} if reason else {}


def _guarantee(found: Findings) -> Finding:
    guarantee = found.heldout_guarantee
    level: Level = "none"
    step = "For the one model that you ship, use genbound certify."
    if guarantee.risk is None:
        level, step = "serious", f"Mend what the warnings name: {', '.join(guarantee.doubts)}."
    elif guarantee.kind == "estimate":
        level, step = "unknown", "For a guarantee, use a recipe that was chosen on other rows."
    elif guarantee.risk >= found.loss.baseline:
        level, step = (
            "notable",
            "Add rows or lower the loss, to promise more than a constant guess.",
        )
    return Finding("guarantee", level, guarantee.statement, guarantee.risk, None, step)


def model_card(found: Findings, parameters: str) -> str:
    """One paragraph that stays true when it is read alone."""
    unit = "groups" if found.groups else "rows"
    by_topic = {each.topic: each.statement for each in findings_of(found)}
    sentences = [
        f"{parameters or found.learner} was trained {found.trainings:,} times with genbound"
        f"{'' if found.finished else ', a part of the plan'}, each time on {found.n:,} {unit}"
        f"{f' of {found.data}' if found.data else ''}, and tested on as many others.",
        _TOO_GOOD if false_loss_names(found.warnings) else "",
        f"Its held-out {loss_name(found)} was {figure(found.heldout_loss)}, against "
        f"{number(found.train_loss.mean)} in training.",
        f"The loss is {found.loss.formula}." * (loss_name(found) == "loss"),
        "Brackets hold approximate 95% intervals.",
        by_topic.get("subgroups", ""),
        f"{by_topic['leakage']} An attack shows a leak, never privacy."
        * (found.audit.auc is not None),
        f"As to a guarantee: {by_topic['guarantee']}",
        f"It assumes that {'; '.join(found.heldout_guarantee.assumptions)}."
        * (found.heldout_guarantee.risk is not None),
        "These figures describe the learner, not one model trained on all the rows.",
    ]
    return " ".join(filter(None, sentences))
