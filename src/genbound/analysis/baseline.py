"""Does the learner do better than a constant guess?"""

from collections.abc import Iterator

import numpy as np

from genbound.analysis.intervals import Spread
from genbound.analysis.losses import LossFindings, LossTally
from genbound.analysis.question import Found
from genbound.errors import Caution
from genbound.runs.evidence import Evidence

_NO_BETTER = 0.98  # of the constant guess's loss
_PROMISING_AUC = 0.7  # raises no alarm, even where few positives leave a wide interval


def baseline_warnings(
    evidence: Evidence, found: Found, auc: Spread | None, r2: Spread | None
) -> Iterator[Caution]:
    """Warn if neither the held-out loss nor a held-out metric shows that anything was learned.

    The loss alone cannot tell. With 3% positives, even the best model may always predict the
    common class, and class weights buy the rare class with errors on the common one.
    """
    losses = found.of(LossFindings)
    heldout, baseline = losses.heldout_loss, losses.loss.baseline
    if heldout.mean < _NO_BETTER * baseline:
        return
    has_learned = _ranks_well(auc) or _is_above(r2, 0)
    if evidence.classes and not evidence.loss.stored:
        if has_learned or _recalls_beat_chance(found.of(LossTally), len(evidence.classes)):
            return
    elif has_learned and not _is_above(heldout, baseline):
        return  # no choice of a threshold would mend any other loss that is clearly too high
    constant = "the majority class" if evidence.classes else "the median"
    if evidence.loss_of_scores:
        constant = "the classes' shares"
    yield Caution(
        "no_better_than_baseline",
        f"The held-out loss, {heldout.mean:.3f}, is no better than always predicting {constant} "
        f"({baseline:.3f}). A small gap or bound is then no sign of a good learner.",
    )


def _is_above(figure: Spread | None, limit: float) -> bool:
    """Return whether the figure's whole interval lies above the limit."""
    return bool(figure and figure.interval and figure.interval[0] > limit)


def _ranks_well(auc: Spread | None) -> bool:
    return auc is not None and (_is_above(auc, 0.5) or auc.mean >= _PROMISING_AUC)


def _recalls_beat_chance(losses: LossTally, classes: int) -> bool:
    """Return whether the recalls clearly sum to more than 1, their sum for any blind guess."""
    errors = [each.heldout_loss for each in map(losses.of_class, range(classes)) if each]
    margin = np.linalg.norm([each.margins()[1] for each in errors])
    return bool(sum(1 - each.mean for each in errors) - margin > 1)
