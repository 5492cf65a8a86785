"""Does the learner do better than a constant guess?"""

from collections.abc import Iterator, Mapping

import numpy as np

from genbound.analysis.intervals import Spread
from genbound.analysis.losses import LossFindings, LossTally
from genbound.analysis.question import Found
from genbound.cautions import Caution, about_learner
from genbound.runs.evidence import Evidence

_NO_BETTER = 0.98  # of the constant guess's loss
# By metric: the most that a constant guess gets, and a figure that raises no alarm even where a
# rare class or a heavy tail leaves its interval wide.
_CHANCE_AND_PROMISING = {"roc_auc": (0.5, 0.7), "r2": (0.0, 0.1)}


def baseline_warnings(
    evidence: Evidence, found: Found, heldout_metrics: Mapping[str, Spread | None]
) -> Iterator[Caution]:
    """Warn if neither the held-out loss nor a held-out metric shows that anything was learned.

    The loss alone cannot tell. With 3% positives, even the best model may always predict the
    common class, and class weights buy the rare class with errors on the common one.
    """
    losses = found.of(LossFindings)
    heldout, baseline = losses.heldout_loss, losses.loss.baseline
    if heldout.mean < _NO_BETTER * baseline:
        return
    has_learned = any(beats_chance(name, figure) for name, figure in heldout_metrics.items())
    if evidence.classes and not evidence.loss.stored:
        if has_learned or _recalls_beat_chance(found.of(LossTally), len(evidence.classes)):
            return
    elif has_learned and not _is_above(heldout, baseline):
        return  # no choice of a threshold would mend any other loss that is clearly too high
    constant = "the majority class" if evidence.classes else "the median"
    if evidence.loss_of_scores:
        constant = "the classes' shares"
    yield about_learner.NoBetterThanBaseline(heldout.mean, constant, baseline)


def beats_chance(metric: str, heldout: Spread | None) -> bool:
    """Return whether this is an AUC or an R² that shows that something was learned."""
    if heldout is None or metric not in _CHANCE_AND_PROMISING:
        return False
    chance, promising = _CHANCE_AND_PROMISING[metric]
    return _is_above(heldout, chance) or heldout.mean >= promising


def _is_above(figure: Spread, limit: float) -> bool:
    """Return whether the figure's whole interval lies above the limit."""
    return bool(figure.interval and figure.interval[0] > limit)


def _recalls_beat_chance(losses: LossTally, classes: int) -> bool:
    """Return whether the recalls clearly sum to more than 1, their sum for any blind guess."""
    errors = [each.heldout_loss for each in map(losses.of_class, range(classes)) if each]
    margin = np.linalg.norm([each.margins()[1] for each in errors])
    return bool(sum(1 - each.mean for each in errors) - margin > 1)
