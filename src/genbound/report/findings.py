"""What a reviewer should know of a run, worst first. docs/guide/reports.md states the rules."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from genbound.analysis.intervals import Spread, interval
from genbound.analysis.summarize import Findings
from genbound.data.wording import counted
from genbound.report.text import cell, figure, number, with_interval

Level = Literal["serious", "notable", "none"]
_LEVELS: tuple[Level, ...] = ("serious", "notable", "none")
# From where a figure is notable, and from where it is serious.
_GAP = (0.02, 0.1)
_EXCESS = (0.05, 0.15)
_AUC = (0.55, 0.7)
_SUSPECT_SHARE = (0.01, 1.0)  # never serious, since a hard row looks like a wrong label


@dataclass(frozen=True)
class Finding:
    """The answer to one question. `level` is "none" where its rule found nothing."""

    topic: Literal["overfitting", "subgroups", "leakage", "labels", "guarantee"]
    level: Level
    statement: str
    value: float | None = None
    interval: list[float] | None = None
    next_step: str | None = None


def findings_of(found: Findings) -> list[Finding]:
    rules = (_overfitting, _subgroups, _leakage, _labels, _guarantee)
    return sorted((rule(found) for rule in rules), key=lambda each: _LEVELS.index(each.level))


def _level(value: float, limits: tuple[float, float]) -> Level:
    return "serious" if value > limits[1] else "notable" if value > limits[0] else "none"


def _ends(spread: Spread) -> list[float]:
    return spread.interval or [spread.mean, spread.mean]


def loss_name(found: Findings) -> str:
    return "error rate" if found.loss.formula == "0-1 loss" else "loss"


def _overfitting(found: Findings) -> Finding:
    level, baseline = _level(_ends(found.gap)[0], _GAP), number(found.loss.baseline)
    statement = "It overfits. " * (level != "none") + (
        f"The {loss_name(found)} is {number(found.train_loss.mean)} in training and "
        f"{figure(found.heldout_loss)} held out: a gap of {figure(found.gap)}."
    )
    step = None if level == "none" else "Regularize the learner or add rows, and compare the runs."
    if any(caution.name == "no_better_than_baseline" for caution in found.warnings):
        level, step = "serious", "Check the features and the labels, or try another learner."
        statement += f" That is no better than a constant guess, at {baseline}."
    else:
        statement += f" A constant guess gets {baseline}."
    return Finding("overfitting", level, statement, found.gap.mean, found.gap.interval, step)


def _parts(found: Findings) -> Iterator[tuple[float, str, Spread]]:
    """Each class and subgroup, with the least by which its held-out loss exceeds the rest's."""
    overall = _ends(found.by_row.heldout_loss if found.by_row else found.heldout_loss)[1]
    for each in found.classes:
        if loss := each.heldout_loss:
            yield _ends(loss)[0] - overall, f"Class {cell(each.label)}", loss
    for part in found.slices:
        if (loss := part.heldout_loss) and (more := part.differences.get("heldout_loss")):
            excess = more.interval[0] if more.verdict == "higher" else min(0, more.interval[0])
            yield excess, f"The subgroup {part.column}: {part.value}", loss


def _subgroups(found: Findings) -> Finding:
    parts = sorted(_parts(found), key=lambda each: -each[0])
    look = None if found.slices else "Name columns with --slice to look at subgroups."
    if not parts:
        return Finding(
            "subgroups", "none", "There is no class or subgroup to compare.", None, None, look
        )
    level = _level(parts[0][0], _EXCESS)
    _, name, loss = parts[0] if level != "none" else max(parts, key=lambda each: each[2].mean)
    statement = f"{name} fares worst, with a held-out {loss_name(found)} of {figure(loss)}"
    if level == "none":
        statement += ", but none is clearly worse than the rest."
        return Finding("subgroups", level, statement, loss.mean, loss.interval, look)
    others = sum(excess > _EXCESS[0] for excess, *_ in parts[1:])
    statement += f" against {number((found.by_row or found).heldout_loss.mean)} overall."
    statement += f" {counted(others, 'other')} stand{'s' * (others == 1)} apart too." * bool(others)
    step = "Add rows of it, or give them more weight in training."
    return Finding("subgroups", level, statement, loss.mean, loss.interval, step)


def _leakage(found: Findings) -> Finding:
    audit = found.audit
    if audit.auc is None:
        return Finding("leakage", "none", f"No attack could be run. {audit.reason}")
    level = _level(audit.interval[0] if audit.interval else audit.auc, _AUC)
    share = audit.tpr["0.01"]
    figures = (
        f"with an AUC of {with_interval(audit.auc, audit.interval)}, where guessing gives 0.5."
        + ("" if share is None else f" It finds {share:.1%} of them at 1% false positives.")
    )
    if level == "none" and not audit.exposed:
        statement = (
            f"An attack tells training rows from others {figures} A stronger one may find more."
        )
        return Finding("leakage", level, statement, audit.auc, audit.interval)
    exposed = f"{audit.exposed:,} of {audit.rows:,}"
    statement = f"An attack identifies training rows {figures} Rows exposed: {exposed}."
    step = "Try a smoother learner, and show its scores only to those who may see the rows."
    if level == "none":
        level, step = "notable", "Look at the rows that are marked as exposed in rows.csv."
        statement = f"Some rows are exposed: {exposed}. Overall, an attack guesses {figures}"
    for _, name, auc in sorted(_leaking(found), reverse=True)[:1]:
        statement += f" On the subgroup {name}, its AUC is {auc}."
    return Finding("leakage", level, statement, audit.auc, audit.interval, step)


def _leaking(found: Findings) -> Iterator[tuple[float, str, str]]:
    """The subgroups on which the attack does better, beyond chance."""
    for part in found.slices:
        more = part.differences.get("audit")
        if more and more.verdict == "higher" and part.audit and part.audit.auc:
            auc = with_interval(part.audit.auc, part.audit.interval)
            yield more.mean, f"{part.column}: {part.value}", auc


def _labels(found: Findings) -> Finding:
    rows = found.memorization
    share = rows.suspect / rows.scored
    ends = interval(share, math.sqrt(share * (1 - share) / rows.scored), rows.scored)
    level = _level(share, _SUSPECT_SHARE)
    statement = (
        f"{rows.suspect:,} of the {rows.scored:,} labels scored "
        f"deserve{'s' * (rows.suspect == 1)} a look: {with_interval(share, ends, '.1%')}."
    )
    statement += " They may be wrong, or only hard." * (rows.suspect > 1)
    step = None if level == "none" else "Check them, from the lowest label_quality in rows.csv."
    return Finding("labels", level, statement, share, ends, step)


def _guarantee(found: Findings) -> Finding:
    guarantee = found.heldout_guarantee
    level: Level = "none"
    step = "For the one model that you ship, use genbound certify."
    if guarantee.risk is None or guarantee.doubts:
        level, step = "serious", f"Mend what the warnings name: {', '.join(guarantee.doubts)}."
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
        "Its learner carries state between trainings, so every figure here is too good."
        * found.carried_state,
        f"Its held-out {loss_name(found)} was {figure(found.heldout_loss)}, against "
        f"{number(found.train_loss.mean)} in training.",
        f"The loss is {found.loss.formula}." * (loss_name(found) == "loss"),
        "Brackets hold approximate 95% intervals.",
        by_topic["subgroups"] * bool(found.classes or found.slices),
        f"{by_topic['leakage']} An attack shows a leak, never privacy."
        * (found.audit.auc is not None),
        f"As to a guarantee: {by_topic['guarantee']}",
        f"It assumes that {'; '.join(found.heldout_guarantee.assumptions)}."
        * (found.heldout_guarantee.risk is not None),
        "These figures describe the learner, not one model trained on all the rows.",
    ]
    return " ".join(filter(None, sentences))
