"""Do the models do worse on held-out rows than on the rows that trained them?"""

from genbound.analysis.baseline import beats_chance
from genbound.analysis.metrics import STEADY_SHARE
from genbound.analysis.summarize import Findings
from genbound.report.findings.finding import (
    Finding,
    Level,
    Limits,
    is_no_better_than_constant,
    loss_name,
    lower_end,
    worst,
)
from genbound.report.text import METRIC_NAMES, figure, number

_GAP = Limits(0.02, 0.1)
# The loss is blind to a rare class, and a clipped loss to the largest errors. These are not.
_DROPS = {
    "roc_auc": Limits(0.02, 0.1),
    "balanced_accuracy": Limits(0.02, 0.1),
    "average_precision": Limits(0.05, 0.2),
    "r2": Limits(0.05, 0.2),
}
_REGULARIZE = (
    "Regularize the learner or add rows. A smaller gap is not a better model: compare the runs by "
    "their held-out figures."
)


def finding(found: Findings) -> Finding:
    overfitting = worst([_level_of_loss(found), *_levels_of_metrics(found).values()])
    level, next_step = overfitting, None
    if is_no_better_than_constant(found):
        level, next_step = "serious", "Check the features and the labels, or try another learner."
    elif overfitting != "none":
        next_step = _REGULARIZE
    statement = _statement(found, overfitting)
    return Finding("overfitting", level, statement, found.gap.mean, found.gap.interval, next_step)


def _level_of_loss(found: Findings) -> Level:
    return _GAP.level(lower_end(found.gap.mean, found.gap.interval))


def _levels_of_metrics(found: Findings) -> dict[str, Level]:
    """Judge each metric by the drop that nearly every training shows.

    The interval of a metric's gap would not do: with a rare class or a heavy tail it is too wide
    to show even a model that is perfect in training and poor held out.
    """
    levels = {}
    for name, limits in _DROPS.items():
        metric = found.metrics.get(name)
        if metric and metric.steady_drop is not None:
            levels[name] = limits.level(metric.steady_drop)
    return levels


def _statement(found: Findings, overfitting: Level) -> str:
    sentences = [] if overfitting == "none" else ["It overfits."]
    if overfitting != _level_of_loss(found):
        levels = _levels_of_metrics(found)
        sentences.append(_drop(found, next(name for name in levels if levels[name] == overfitting)))
    sentences.append(
        f"The {loss_name(found)} is {number(found.train_loss.mean)} in training and "
        f"{figure(found.heldout_loss)} held out: a gap of {figure(found.gap)}."
    )
    sentences.append(_against_constant(found))
    return " ".join(sentences)


def _drop(found: Findings, name: str) -> str:
    """Say how far a metric falls from the training rows to the held-out rows."""
    metric = found.metrics[name]
    assert metric.train is not None
    assert metric.heldout is not None
    return (
        f"The {METRIC_NAMES[name]} is {number(metric.train.mean)} in training and "
        f"{number(metric.heldout.mean)} held out, and falls by {number(metric.steady_drop)} or "
        f"more in {STEADY_SHARE:.0%} of the trainings."
    )


def _against_constant(found: Findings) -> str:
    baseline = number(found.loss.baseline)
    if is_no_better_than_constant(found):
        return f"That is no better than a constant guess, at {baseline}."
    # Where the loss cannot show that anything was learned, a metric may.
    if found.heldout_loss.mean + found.heldout_loss.margins()[1] >= found.loss.baseline:
        for name, metric in found.metrics.items():
            if beats_chance(name, metric.heldout):
                learned = f"the {METRIC_NAMES[name]} is {figure(metric.heldout)} held out"
                return f"A constant guess gets {baseline}, but {learned}."
    return f"A constant guess gets {baseline}."
