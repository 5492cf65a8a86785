"""Do the models leak who trained them? This judges the attack, overall and in each slice."""

from genbound.display.text import count, percent, with_interval
from genbound.findings.exposure import ExposureRecord
from genbound.findings.levels import Finding, Level, Limits, against_dropping, lower_end, worst
from genbound.findings.question import Results
from genbound.findings.slices import SliceRecord
from genbound.stats.roc import Audit

_AUC = Limits(0.55, 0.7)
# The share of members found, by the rate of false positives. A leak that gives a few members
# away for certain hardly moves the AUC.
FOUND = {"0.01": Limits(0.03, 0.1), "0.001": Limits(0.003, 0.03)}


def finding(results: Results) -> Finding:
    """Judge the leakage by the worst of the whole and of the slices that leak more than it."""
    audit = results[ExposureRecord].audit
    if audit.auc is None:
        return Finding("leakage", "unknown", f"No attack could be run. {audit.reason}")
    subgroups = _leaking_subgroups(results)
    level = worst(_level(each) for each in (audit, *subgroups.values()))
    if audit.exposed:
        level = worst([level, "notable"])
    statement = _statement(audit, subgroups, level, count(audit.exposed, shared=results.is_shared))
    return Finding("leakage", level, statement, audit.auc, audit.interval, _next_step(audit, level))


def _level(audit: Audit) -> Level:
    """Judge an attack by its AUC, and by the shares of members that it finds.

    At a low rate of false positives a share's lower end is far below the share. So the lower end
    decides whether there is a leak, and the share itself whether the leak is serious.
    """
    assert audit.auc is not None
    levels = [_AUC.level(lower_end(audit.auc, audit.interval))]
    for rate, limits in FOUND.items():
        share, interval = audit.tpr[rate], audit.tpr_interval[rate]
        if share and lower_end(share, interval) > limits.notable:
            levels.append(limits.level(share))
    return worst(levels)


def _leaking_subgroups(results: Results) -> dict[str, Audit]:
    """Return the subgroups on which the attack does better beyond chance, worst first, by name."""
    audits = {}
    for part in results[SliceRecord].slices:
        difference = part.differences.get("audit")
        if part.audit and difference and difference.verdict == "higher":
            audits[f"{part.column}: {part.value}"] = part.audit
    return dict(sorted(audits.items(), key=lambda item: -(item[1].auc or 0)))


def _statement(audit: Audit, subgroups: dict[str, Audit], level: Level, exposed: str) -> str:
    sentences = []
    if _level(audit) != "none":
        sentences.append("An attack identifies training rows.")
    elif audit.exposed:
        sentences.append(f"Some rows are exposed: {exposed} of {audit.rows:,}.")
    sentences.append(
        f"The attack's AUC is {with_interval(audit.auc, audit.interval)}, where guessing gives 0.5."
    )
    if shares := _shares_found(audit):
        sentences.append(f"Training rows found: {shares}.")
    if _level(audit) != "none":
        sentences.append(f"Rows exposed: {exposed} of {audit.rows:,}.")
    for name, each in subgroups.items():
        auc = with_interval(each.auc, each.interval)
        sentences.append(f"On the subgroup {name}, the attack's AUC is {auc}.")
    if audit.signal == "labels":
        sentences.append("The attack saw only labels and no scores, which understates the leak.")
    elif level == "none":
        sentences.append("A stronger attack may find more.")
    return " ".join(sentences)


def _shares_found(audit: Audit) -> str:
    return ", and ".join(
        f"{with_interval(share, audit.tpr_interval[rate], '.1%')} at {percent(float(rate))} false "
        "positives"
        for rate, share in audit.tpr.items()
        if share is not None
    )


def _next_step(audit: Audit, level: Level) -> str | None:
    if level == "none":
        return None
    step = "Try a smoother learner, and show its outputs only to those who may see the rows."
    if not audit.exposed:
        return step
    if _level(audit) == "none":
        step = "Look at the rows that are marked as exposed in rows.csv."
    return f"{step} {against_dropping('exposed')}"
