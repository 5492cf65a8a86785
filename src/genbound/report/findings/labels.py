"""How many labels look wrong?"""

import math

from genbound.analysis.baseline import beats_chance
from genbound.analysis.intervals import interval
from genbound.analysis.small_cells import FEWEST
from genbound.analysis.summarize import Findings
from genbound.data.wording import listing
from genbound.report.findings.finding import (
    Finding,
    Level,
    against_dropping,
    is_no_better_than_constant,
)
from genbound.report.text import with_interval

_NOTABLE_SHARE = 0.01  # and never serious, since a hard row looks like a wrong label


def finding(found: Findings) -> Finding:
    rows = found.memorization
    share = rows.suspect / rows.scored
    ends = interval(share, math.sqrt(share * (1 - share) / rows.scored), rows.scored)
    level = _level(found, share)
    if found.is_shared and 0 < rows.suspect < FEWEST:
        opening = f"Fewer than {FEWEST} of the {rows.scored:,} labels scored deserve a look."
        statement = _statement(found, opening)
        return Finding("labels", level, statement, next_step=_next_step(found, level))
    verb = "deserves" if rows.suspect == 1 else "deserve"
    opening = f"{rows.suspect:,} of the {rows.scored:,} labels scored {verb} a look"
    statement = _statement(found, f"{opening}: {with_interval(share, ends, '.1%')}.")
    return Finding("labels", level, statement, share, ends, _next_step(found, level))


def _level(found: Findings, share: float) -> Level:
    if _learned_nothing(found):
        return "unknown"
    if share > _NOTABLE_SHARE:
        return "notable"
    return "none" if all(each.labels_judged for each in found.classes) else "unknown"


def _learned_nothing(found: Findings) -> bool:
    """Return whether the loss and the metrics agree that the models are no better than a guess."""
    beaten = (beats_chance(name, metric.heldout) for name, metric in found.metrics.items())
    return is_no_better_than_constant(found) and not any(beaten)


def _statement(found: Findings, opening: str) -> str:
    sentences = [opening]
    unjudged = [each.label for each in found.classes if not each.labels_judged]
    if _learned_nothing(found):
        sentences.append("A learner that is no better than a constant guess cannot judge labels.")
    elif unjudged:
        sentences.append(f"The models miss {listing(unjudged)} too often to judge those labels.")
    elif found.memorization.suspect:
        sentences.append("Such a label may be wrong, or only hard.")
    return " ".join(sentences)


def _next_step(found: Findings, level: Level) -> str | None:
    steps = []
    if level == "notable":
        steps.append("Check them, from the lowest label_quality in rows.csv.")
    elif level == "unknown":
        steps.append("Try a better learner, which for classes should give probabilities.")
    if found.memorization.suspect:
        steps.append(against_dropping("suspect"))
    return " ".join(steps) or None
