"""Do the models reveal which rows trained them? This file turns the attack's figures into a level.

The attack guesses from a model's answer on a row whether that row is a member: a row that trained
the model. An `Audit` holds the attack's figures, for all rows or for one slice (a subgroup of the
rows). A row is exposed if the attack is nearly always right about it.

`results.is_shared` is True when the report is the copy that the user may hand to other people. That
copy must not reveal any single row of the data, so it lists no rows and hides counts from 1 to 9.
"""

from genbound.display.text import count, percent, with_interval
from genbound.findings.exposure import ExposureRecord
from genbound.findings.levels import Finding, Level, Limits, against_dropping, lower_end, worst
from genbound.findings.question import Results
from genbound.findings.slices import SliceRecord
from genbound.stats.roc import Audit

AUC = Limits(0.55, 0.7)  # the attack's AUC above which a leak is notable, and serious
# The share of members found, by the rate of false positives. A leak that gives a few members
# away for certain hardly moves the AUC.
FOUND = {"0.01": Limits(0.03, 0.1), "0.001": Limits(0.003, 0.03)}


def finding(results: Results) -> Finding:
    """Return the worst level of leakage, among all rows and the subgroups that leak more."""
    audit = results[ExposureRecord].audit
    if audit.auc is None:
        return Finding("leakage", "unknown", f"No attack could be run. {audit.reason}")
    subgroups = _leaking_subgroups(results)
    level = worst(level_of(each) for each in (audit, *subgroups.values()))
    if audit.exposed:
        level = worst([level, "notable"])
    statement = _statement(audit, subgroups, level, count(audit.exposed, shared=results.is_shared))
    next_step = _next_step(audit, level)
    if level == "none" and results[ExposureRecord].may_expose:
        level, next_step = "unknown", "Raise --supersamples, which keeps the trainings so far."
        statement = (
            f"A few rows look exposed, but the trainings are too few to be sure. {statement}"
        )
    return Finding("leakage", level, statement, audit.auc, audit.interval, next_step)


def level_of(audit: Audit) -> Level:
    """Judge an attack by its AUC, and by the shares of members that it finds.

    At a low rate of false positives a share's lower end is far below the share. So the lower end
    decides whether there is a leak, and the share itself whether the leak is serious.
    """
    assert audit.auc is not None
    levels = [AUC.level(lower_end(audit.auc, audit.interval))]
    for rate, limits in FOUND.items():
        share, interval = audit.tpr[rate], audit.tpr_interval[rate]
        if share and lower_end(share, interval) > limits.notable:
            levels.append(limits.level(share))
    return worst(levels)


def _leaking_subgroups(results: Results) -> dict[str, Audit]:
    """Return the attack's figures for each subgroup that leaks more than the rest of its column.

    A subgroup counts if the attack's AUC on it is significantly higher than on the column's other
    subgroups. The keys are names such as "sex: Female", and the highest AUC comes first.
    """
    audits = {}
    for part in results[SliceRecord].slices:
        difference = part.differences.get("audit")
        if part.audit and difference and difference.verdict == "higher":
            audits[f"{part.column}: {part.value}"] = part.audit
    return dict(sorted(audits.items(), key=lambda item: -(item[1].auc or 0)))


def _statement(audit: Audit, subgroups: dict[str, Audit], level: Level, exposed: str) -> str:
    """Return the finding's text: the attack's AUC, the rows that it finds, and the worst subgroups.

    `exposed` is the number of exposed rows, already written as text.
    """
    sentences = []
    if level_of(audit) != "none":
        sentences.append("An attack identifies training rows.")
    elif audit.exposed:
        sentences.append(f"Some rows are exposed: {exposed} of {audit.rows:,}.")
    sentences.append(
        f"The attack's AUC is {with_interval(audit.auc, audit.interval)}, where guessing gives 0.5."
    )
    if shares := _shares_found(audit):
        sentences.append(f"Training rows found: {shares}.")
    if level_of(audit) != "none" and audit.exposed is not None:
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
    """Say what share of the training rows the attack finds at each rate of false positives."""
    return ", and ".join(
        f"{with_interval(share, audit.tpr_interval[rate], '.1%')} at {percent(float(rate))} false "
        "positives"
        for rate, share in audit.tpr.items()
        if share is not None
    )


def _next_step(audit: Audit, level: Level) -> str | None:
    """Return advice on what to do about a leak, or None if no leak was found."""
    if level == "none":
        return None
    step = "Try a smoother learner, and show its outputs only to those who may see the rows."
    if not audit.exposed:
        return step
    if level_of(audit) == "none":
        step = "Look at the rows that are marked as exposed in rows.csv."
    return f"{step} {against_dropping('exposed')}"
