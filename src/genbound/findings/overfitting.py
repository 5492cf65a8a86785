"""Do the models do worse on held-out rows than on their training rows? Did they learn at all?

The gap is the held-out loss minus the training loss. A constant guess, or baseline, ignores the
features: it always predicts the majority class, the classes' shares or the median.
"""

import math
from dataclasses import dataclass

import numpy as np

from genbound.cautions import about_learner
from genbound.display.text import METRIC_NAMES, figure, number, with_interval
from genbound.evidence import Trainings
from genbound.findings.classes import ClassRecord
from genbound.findings.levels import Finding, Level, Limits, lower_end, worst
from genbound.findings.losses import LossRecord
from genbound.findings.metrics import metrics_of
from genbound.findings.question import Question, Record, Results
from genbound.stats.arrays import Mask
from genbound.stats.metrics import STEADY_SHARE, Metric

# A held-out loss must be below this share of the constant guess's loss to beat it.
_NO_BETTER = 0.98
# A model counts as good if its loss is at most this share of the constant guess's.
_CLEARLY_BETTER = 0.8
GAP = Limits(0.02, 0.1)  # the gaps above which overfitting is notable, and serious
# How far each metric may fall from training to held-out rows before that is notable, and serious.
# These metrics are judged too, since the loss hardly shows a rare class, and a clipped loss hides
# the largest errors.
_DROPS = {
    "roc_auc": Limits(0.02, 0.1),
    "balanced_accuracy": Limits(0.02, 0.1),
    "average_precision": Limits(0.05, 0.2),
    "r2": Limits(0.05, 0.2),
}
# Several metrics are judged, each of which may fall by chance. So a drop's margin is widened from
# two standard errors to three.
_WIDENING = 1.5
# The advice that a finding of overfitting gives.
_REGULARIZE = (
    "Regularize the learner or add rows. A smaller gap is not a better model: compare the runs by "
    "their held-out figures."
)


@dataclass(frozen=True)
class OverfittingRecord(Record):
    """Whether the models beat a constant guess. The gap itself is in the record of the losses.

    `too_few_to_tell` is True if one model did not beat it, on test rows so few that a good model
    might have failed too.
    """

    INTERNAL = ("has_learned", "too_few_to_tell")
    has_learned: bool
    too_few_to_tell: bool = False


class OverfittingQuestion(Question[Trainings]):
    """This question decides whether the models beat a constant guess, and warns if not."""

    topic = "overfitting"

    def finish(self, results: Results) -> OverfittingRecord:
        """Return whether the models learned anything, and add a warning if they did not.

        One audited model gets no warning if its test rows are too few to tell. Without labels there
        is no constant guess to beat.
        """
        if self.evidence.own_units or self._has_learned(results):
            return OverfittingRecord(has_learned=True)
        constant = "the majority class" if self.evidence.classes else "the median"
        if self.evidence.loss_of_scores:
            constant = "the classes' shares"
        heldout, baseline = results[LossRecord].heldout_loss.mean, results[LossRecord].loss.baseline
        # Only the evidence of one audited model, with a test table, has `members`.
        if self.evidence.members is not None and _may_be_good(results, self.evidence.members):
            return OverfittingRecord(has_learned=False, too_few_to_tell=True)
        results.warnings.append(about_learner.NoBetterThanBaseline(heldout, constant, baseline))
        return OverfittingRecord(has_learned=False)

    def _has_learned(self, results: Results) -> bool:
        """Return whether the held-out loss or a held-out metric beats a constant guess.

        The loss alone cannot tell. With 3% positives, even the best model may always predict the
        common class, and class weights buy the rare class with errors on the common one.
        """
        heldout, baseline = results[LossRecord].heldout_loss, results[LossRecord].loss.baseline
        if heldout.mean < _NO_BETTER * baseline:
            return True
        by_metric = metrics_of(results).beating_chance() is not None
        # A loss of classes that is not stored is the 0-1 loss, so each class's loss gives a recall.
        if self.evidence.classes and not self.evidence.loss.stored:
            return by_metric or _recalls_beat_chance(results[ClassRecord])
        # For any other loss, a good metric does not make up for a loss that is clearly above the
        # constant guess's: another decision threshold would not lower that loss.
        return by_metric and not heldout.is_above(baseline)


def _may_be_good(results: Results, members: Mask) -> bool:
    """Return whether the intervals leave room for a model far better than a constant guess.

    The constant guess is scored on the same few test rows, so it may have been lucky too.
    """
    heldout, baseline = results[LossRecord].heldout_loss, results[LossRecord].loss.baseline
    of_constant = results.evidence.baseline_losses[~members]
    luck = 2 * of_constant.std() / np.sqrt(len(of_constant))
    margin = np.hypot(heldout.margins()[0], _CLEARLY_BETTER * luck)
    has_room = heldout.mean - margin <= _CLEARLY_BETTER * baseline
    return has_room and not metrics_of(results).rules_out_promise()


def _recalls_beat_chance(record: ClassRecord) -> bool:
    """Return whether the classes' held-out recalls clearly sum to more than 1.

    Their sum is 1 for any guess that ignores the features.
    """
    errors = [each.heldout_loss for each in record.classes if each.heldout_loss]
    margin = np.linalg.norm([each.margins()[1] for each in errors])
    return bool(sum(1 - each.mean for each in errors) - margin > 1)


def _levels_of_metrics(results: Results) -> dict[str, Level]:
    """Return, for each metric, how serious its fall from training to held-out rows is.

    The fall that nearly every training shows is used if it is known. Otherwise the smallest fall
    that the interval allows is used.

    With a rare class or a heavy tail, the interval is too wide to show even a model that is perfect
    in training and poor held out. But with one training, only the interval tells a drop from noise.
    """
    # A mean over classes cannot be set against a mean over other classes.
    lacks_class = any(each.gap is None for each in results[ClassRecord].classes)
    levels = {}
    for name, limits in _DROPS.items():
        metric = metrics_of(results).metrics.get(name)
        if metric and metric.steady_drop is not None:
            levels[name] = limits.level(metric.steady_drop)
        elif metric and metric.gap and metric.gap.interval and not lacks_class:
            least_drop = -metric.gap.mean - _WIDENING * metric.gap.margins()[1]
            levels[name] = limits.level(least_drop)
    return levels


def _describe_drop(name: str, metric: Metric) -> str:
    """Say how far a metric falls from the training rows to the held-out rows."""
    assert metric.train is not None
    assert metric.heldout is not None
    sides = (
        f"The {METRIC_NAMES[name]} is {number(metric.train.mean)} in training and "
        f"{number(metric.heldout.mean)} held out"
    )
    if metric.steady_drop is None:
        return f"{sides}: a gap of {figure(metric.gap)}."
    return (
        f"{sides}, and falls by {number(metric.steady_drop)} or more in {STEADY_SHARE:.0%} of the "
        "trainings."
    )


def finding(results: Results) -> Finding:
    """Judge overfitting by the loss and the metrics. Models that learned nothing are "serious".

    The level is the worst of the gap's, at the lower end of its interval, and of the metrics' drops
    from training to held-out rows. If a metric sets the level, the statement names that metric.
    """
    if results.evidence.own_units:
        return _finding_in_own_units(results)
    losses, metrics = results[LossRecord], metrics_of(results).metrics
    level_of_loss = GAP.level(lower_end(losses.gap.mean, losses.gap.interval))
    levels_of_metrics = _levels_of_metrics(results)
    level = worst([level_of_loss, *levels_of_metrics.values()])
    sentences = [] if level == "none" else ["It overfits."]
    if level != level_of_loss:
        name = next(name for name, each in levels_of_metrics.items() if each == level)
        sentences.append(_describe_drop(name, metrics[name]))
    sentences.append(
        f"The {results.loss_name} is {number(losses.train_loss.mean)} in training and "
        f"{figure(losses.heldout_loss)} held out: a gap of {figure(losses.gap)}."
    )
    statement = " ".join([*sentences, _against_constant(results)])
    next_step = None if level == "none" else _REGULARIZE
    if results[OverfittingRecord].too_few_to_tell:
        level, next_step = worst([level, "unknown"]), "Add test rows."
    elif not results[OverfittingRecord].has_learned:
        level = "serious"
        next_step = "Check the features and the labels, or try another learner."
    gap = losses.gap
    return Finding("overfitting", level, statement, gap.mean, gap.interval, next_step)


def _finding_in_own_units(results: Results) -> Finding:
    """Judge overfitting by the standardized gap, and say whether training beat a pretrained model.

    Training that clearly raises the held-out loss is "serious", as is a failure to learn.
    """
    losses, form = results[LossRecord], results.loss_format
    heldout, gap, baseline = losses.heldout_loss, losses.gap, losses.loss.baseline
    level = GAP.level(lower_end(losses.judged_gap.mean, losses.judged_gap.interval))
    sentences, next_step = ([], None) if level == "none" else (["It overfits."], _REGULARIZE)
    if math.isnan(gap.mean):
        sentences.append(
            f"The {results.loss_name} is infinite on some rows, so the gap has no value. With the "
            f"losses put on a scale from 0 to 1, it is {figure(losses.judged_gap)}."
        )
        level, next_step = worst([level, "unknown"]), "Smooth the model, to keep its loss finite."
        return Finding("overfitting", level, " ".join(sentences), next_step=next_step)
    sentences.append(
        f"The {results.loss_name} is {with_interval(losses.train_loss.mean, None, form)} in "
        f"training and {figure(heldout, form)} held out: a gap of {figure(gap, form)}."
    )
    if not math.isnan(baseline):
        sentences.append(f"Before training, it is {with_interval(baseline, None, form)}.")
    if heldout.is_above(baseline):
        sentences.append("So training makes the model worse on new rows.")
        level, next_step = "serious", "Train for fewer epochs, or at a lower learning rate."
    return Finding("overfitting", level, " ".join(sentences), gap.mean, gap.interval, next_step)


def _against_constant(results: Results) -> str:
    """Return a sentence that compares the models with a constant guess.

    If the loss is not clearly better but a metric is, the sentence names that metric.
    """
    losses, record = results[LossRecord], metrics_of(results)
    heldout, baseline = losses.heldout_loss, losses.loss.baseline
    if results[OverfittingRecord].too_few_to_tell:
        return (
            "The held-out rows are too few to tell whether that beats a constant guess, at "
            f"{number(baseline)}."
        )
    if not results[OverfittingRecord].has_learned:
        return f"That is no better than a constant guess, at {number(baseline)}."
    name = record.beating_chance()
    if name and heldout.mean + heldout.margins()[1] >= baseline:
        learned = f"the {METRIC_NAMES[name]} is {figure(record.metrics[name].heldout)} held out"
        return f"A constant guess gets {number(baseline)}, but {learned}."
    return f"A constant guess gets {number(baseline)}."
