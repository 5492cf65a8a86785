"""Does the audited model leak who trained it? This judges the figures of `exposure.py`."""

from collections.abc import Iterator
from dataclasses import replace

from genbound.display import blocks as b
from genbound.display.rows import Thumbnails, has_ids, most_exposed, row_table
from genbound.display.text import count, number
from genbound.findings import exposure, leakage
from genbound.findings.audit.exposure import RATE, ModelExposureRecord
from genbound.findings.audit.references import ReferenceRecord
from genbound.findings.audit.tables import TableRecord
from genbound.findings.levels import Finding, worst
from genbound.findings.memorization import MemorizationRecord
from genbound.findings.question import Results

_LISTED = 20  # exposed rows
_NOTABLE_EPSILON = 1.0  # At this ε, an attacker can guess nearly three times in four.
_MEND_REFERENCES = "Name the learner that made the model, and give test rows split off at random."
_NEXT_STEP = "Try a smoother learner, and show its outputs only to those who may see the rows."


def finding(results: Results) -> Finding:
    """Judge the leakage as a run's is judged, add what only an audit knows, and say whose it is.

    The attack's level is raised by a leak within one class, by the share of training rows that it
    picks out, and by a large lower bound on the ε of differential privacy. The references are
    models that were trained like the audited one. `why_references` is set if they were attacked in
    its place.
    """
    record = results[ModelExposureRecord]
    audit = record.audit
    if audit.auc is None:
        return Finding("leakage", "unknown", str(audit.reason), next_step=_MEND_REFERENCES)
    judged = leakage.finding(results)
    sentences, levels = [judged.statement], [judged.level, record.level_in_a_class]
    if audit.why_references:
        sentences.insert(0, f"These are the references' estimates, since {audit.why_references}.")
    if worst(levels) != judged.level:
        sentences.append("Within one of the classes, the attack does clearly better than that.")
    if audit.exposed:
        levels.append(leakage.FOUND[str(RATE)].level(audit.exposed / audit.rows))
    if audit.epsilon:
        sentences.append(audit.epsilon_statement)
        levels.append("notable" if audit.epsilon >= _NOTABLE_EPSILON else "none")
    # A small test table has too few of the rare rows that leak most. The references have them all.
    memorized = results[MemorizationRecord].memorization.flagged
    if worst(levels) == "none" and memorized and results[ReferenceRecord].references.resemble:
        levels.append("notable")
        sentences.append(
            "But the references do well on some rows only if they trained on them, which gives "
            f"those rows away: {count(memorized, shared=results.is_shared)} are flagged in "
            "rows.csv."
        )
    level = worst(levels)
    step = None if level == "none" else judged.next_step or _NEXT_STEP
    if doubt := _why_unknown(results, found_a_leak=level != "none"):
        level, step = "unknown", "Give more test rows, and name the learner that made the model."
        sentences.append(doubt)
    return replace(judged, level=level, statement=" ".join(sentences), next_step=step)


def _why_unknown(results: Results, *, found_a_leak: bool) -> str | None:
    """Return a sentence that says why the attack's result settles nothing, if it does not."""
    record = results[ModelExposureRecord]
    if found_a_leak:
        if results[TableRecord].may_differ and record.level_of_references == "none":
            return "But the references do not leak, so the tables may merely differ."
        return None
    if not results[ReferenceRecord].references.resemble:
        return "The references do not resemble the model, so a leak may be missed."
    if not record.audit.interval or record.audit.interval[1] > leakage.AUC.serious:
        return "The rows are too few to rule out a serious leak."
    return None


def section(results: Results) -> Iterator[b.Block]:
    """Yield the attack's method and figures, and the bound on ε.

    ε is that of differential privacy. The references are models that were trained like the audited
    one. `why_references` is set if they were attacked in its place.
    """
    audit = results[ModelExposureRecord].audit
    if audit.auc is None:
        return
    text = (
        f"The attack ({audit.attack}) sees the model's {audit.signal} on a row, and "
        "guesses whether the row trained it, by how the references act on it. A training row "
        "is exposed if the attack picks it out while accusing only 1% of other rows. Chance would "
        "pick out 1% too, so rows are marked only if the attack picks out clearly more."
    )
    if audit.why_references:
        text += f" The AUC and the curve are the references', since {audit.why_references}."
    yield text
    yield from exposure.figures(results)
    yield audit.epsilon_statement


def exposed_rows(results: Results, thumbnails: Thumbnails) -> Iterator[b.Block]:
    """Yield the training rows that the attack is surest of, unless the page is for sharing."""
    if results.is_shared or not results[ModelExposureRecord].audit.exposed:
        return
    ranked = results.rows.assign(exposure=results.rows["attack_score"])
    shown = most_exposed(ranked, _LISTED)
    columns = {"attack's score": [number(score) for score in shown["attack_score"]]}
    if "label" in shown:
        columns["label quality"] = [number(quality) for quality in shown["label_quality"]]
    yield row_table(shown, columns, thumbnails, ids=has_ids(results.rows))
    total = results[ModelExposureRecord].audit.exposed
    yield b.Note(
        f"The attack is surest of these, of {total:,} exposed rows. rows.csv has them all."
    )
