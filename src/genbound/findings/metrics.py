"""How good are the models by the usual metrics, and do their probabilities come true?"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from genbound.display import blocks as b
from genbound.display.text import METRIC_NAMES, cell, figure, number, reasons, with_interval
from genbound.evidence import Evidence, Trainings
from genbound.findings.losses import LossRecord
from genbound.findings.positive import positive_class
from genbound.findings.question import LABELS, AnalysisOptions, Question, Record, Results
from genbound.stats.calibration import CalibrationBin, CalibrationTally
from genbound.stats.influence import RowParts
from genbound.stats.intervals import Spread
from genbound.stats.metrics import RATES, Metric, MetricTally
from genbound.stats.sides import HELD_OUT, TRAINED, Losses

# For each metric: the most that a constant guess gets, and a promising value. A held-out figure
# that reaches the promising value counts as learning, even if its interval is wide.
_CHANCE_AND_PROMISING = {"roc_auc": (0.5, 0.7), "r2": (0.0, 0.1)}


@dataclass(frozen=True)
class Calibration:
    """How often a predicted probability comes true, on training rows and on held-out rows.

    `of` says in words which probability that is. If there is no calibration, `reason` says why.
    """

    of: str
    train: list[CalibrationBin]
    heldout: list[CalibrationBin]
    reason: str | None = None


@dataclass(frozen=True)
class MetricRecord(Record):
    """The metrics, keyed by their names. `positive` is the positive one of two classes, or None."""

    INTERNAL = ("has_slices",)
    positive: Any
    metrics: dict[str, Metric]
    calibration: Calibration | None  # None for regression
    has_slices: bool = False

    def beating_chance(self) -> str | None:
        """Return the name of a held-out AUC or R² that shows that something was learned."""
        for name, (chance, promising) in _CHANCE_AND_PROMISING.items():
            heldout = self.metrics[name].heldout if name in self.metrics else None
            if heldout and (heldout.is_above(chance) or heldout.mean >= promising):
                return name
        return None

    def rules_out_promise(self) -> bool:
        """Return whether the held-out AUC is surely below 0.7, or the held-out R² below 0.1."""
        for name, (_, promising) in _CHANCE_AND_PROMISING.items():
            heldout = self.metrics[name].heldout if name in self.metrics else None
            if heldout and heldout.interval and heldout.interval[1] < promising:
                return True
        return False

    def format_of(self, name: str) -> str:
        """Return the format specification for a metric's figures, or "" for the default.

        MAE and RMSE are in the label's units, and so get four significant digits at any usual size.
        """
        heldout = self.metrics[name].heldout
        if name not in ("mae", "rmse") or not heldout or not heldout.mean:
            return ""
        power = math.floor(math.log10(heldout.mean))
        return f"z.{max(0, 3 - power)}f" if -4 < power < 9 else "z.3g"


class MetricQuestion(Question[Trainings]):
    """Computes the metrics and the calibration over all rows."""

    topic, needs = "metrics", (LABELS,)

    def __init__(self, evidence: Evidence, options: AnalysisOptions) -> None:
        """Choose the positive class, and start empty tallies of the metrics and the calibration."""
        super().__init__(evidence, options)
        self._positive = positive_class(evidence.classes, evidence.labels, options.positive)
        self._metrics = MetricTally(evidence, RowParts.whole(len(evidence.ids)), self._positive)
        self._calibration = CalibrationTally(self._positive)

    def add(self, trainings: Trainings) -> None:
        """Add a batch to the metrics, and to the calibration if its scores are probabilities."""
        self._metrics.add(trainings)
        if trainings.scores and not trainings.scores.margins:
            self._calibration.add(trainings, trainings.scores)

    def finish(self, results: Results) -> MetricRecord:
        """Return the metrics, and for classification also the calibration."""
        classes, metrics = self.evidence.classes, self._metrics.metrics()
        if not classes:
            return MetricRecord(None, metrics, None)
        positive, subject = None, "the top probability"
        if self._positive is not None:
            positive = classes[self._positive]
            subject = f"the probability of class {positive!r}"
        train, heldout = self._calibration.bins(TRAINED), self._calibration.bins(HELD_OUT)
        no_probabilities = self._metrics.reasons.get("brier")
        calibration = Calibration(subject, train, heldout, no_probabilities)
        return MetricRecord(positive, metrics, calibration, self.options.slices is not None)


def metrics_of(results: Results) -> MetricRecord:
    """Return the record of the metrics, which is empty for evidence without labels."""
    return results[MetricRecord] if MetricRecord in results else MetricRecord(None, {}, None)


def section(results: Results) -> Iterator[b.Block]:
    """Yield the blocks that set the training figures against the held-out ones.

    They are charts, a table of the loss and each metric, and notes on any that are missing. The
    rates are recall, precision and the like, which need two classes. `by_row` is set only if there
    are groups, and a `PageOnly` block is left out of the terminal.
    """
    record, losses = metrics_of(results), results[LossRecord]
    charts = [chart(results), calibration_chart(results)]
    yield b.PageOnly([b.Beside([each for each in charts if not isinstance(each, str)])])
    named: dict[str, Losses] = {"loss": losses}
    if losses.by_row:
        named = {"loss by group": losses, "loss by row": losses.by_row}
    lines = [
        sides_line(name, each.train_loss, each.heldout_loss, each.gap, results.loss_format)
        for name, each in named.items()
    ]
    for name, metric in record.metrics.items():
        if metric.heldout:
            sides = metric.train, metric.heldout, metric.gap
            lines.append(sides_line(METRIC_NAMES[name], *sides, record.format_of(name)))
    # To fit one screen, the terminal lists the rates, which come last, only if there are slices.
    rates = {name: each.heldout for name, each in record.metrics.items() if name in RATES}
    without_rates = len(lines) - sum(each is not None for each in rates.values())
    brief_lines = None if record.has_slices else without_rates
    yield b.Table(("", "training", "held-out", "gap"), lines, brief_lines=brief_lines)
    if record.positive is not None:
        note = f"The positive class is {cell(record.positive)} (--positive)."
        recall, precision = rates["recall"], rates["precision"]
        if recall and precision:
            note += (
                f" Held out, the recall is {number(recall.mean)} and the precision "
                f"{number(precision.mean)}."
            )
        yield b.Note(note)
    no_calibration = record.calibration.reason if record.calibration else None
    for sentence in explanations(record.metrics, no_calibration):
        yield b.Note(sentence[0].upper() + sentence[1:])
    if results.evidence.own_units:
        return
    constant = "majority class" if results.evidence.classes else "median"
    note = (
        f"Always predicting the {constant} would give a loss of {number(losses.loss.baseline)}. A "
        "gap is held-out minus training, so overfitting makes it negative where more is better."
    )
    if not results.evidence.classes:
        note += " MAE and RMSE are in the label's own units."
    yield b.PageOnly([b.Note(note), *_calibration_table(record.calibration)])


def explanations(metrics: dict[str, Metric], no_calibration: str | None = None) -> list[str]:
    """Say why some metrics have no figures, and why others have an interval that lacks an end."""
    missing, open_ended = list[tuple[str, str | None]](), list[tuple[str, str | None]]()
    for name, metric in metrics.items():
        kind = missing if metric.heldout is None else open_ended
        kind.append((METRIC_NAMES[name], metric.reason))
    missing.append(("calibration", no_calibration))
    return [f"no {sentence}" for sentence in reasons(missing)] + reasons(open_ended, ":")


def sides_line(
    name: str, train: Spread | None, heldout: Spread | None, gap: Spread | None, form: str = ""
) -> tuple[str, ...]:
    """Return a table's line. The training figure's interval is left out, to fit 80 columns."""
    mean = with_interval(train.mean if train else None, None, form)
    return name, mean, figure(heldout, form), figure(gap, form)


def chart(results: Results) -> b.Bars | str:
    """Chart the figures that share a scale: the label's units, the loss's own, or 0 to 1."""
    record, losses, bars = metrics_of(results), results[LossRecord], []
    if results.evidence.own_units:
        if math.isnan(losses.gap.mean):
            return "Some losses are infinite, so their means cannot be plotted."
        form = results.loss_format
        if not math.isnan(losses.loss.baseline):
            bars.append(_bar("before training", Spread(losses.loss.baseline, 0), form))
        bars += [
            _bar("loss", losses.train_loss, form, "faint"),
            _bar("", losses.heldout_loss, form),
        ]
    if results.evidence.classes:
        bars += [_bar("loss", losses.train_loss, "", "faint"), _bar("", losses.heldout_loss, "")]
    for name, metric in record.metrics.items():
        if name not in ("log_loss", "r2", *RATES) and metric.train and metric.heldout:
            form = record.format_of(name)
            bars.append(_bar(METRIC_NAMES[name], metric.train, form, "faint"))
            bars.append(_bar("", metric.heldout, form))
    legend: list[tuple[b.Tone, str]] = [("faint", "training"), ("measured", "held-out")]
    return b.Bars("Training and held-out, with 95% intervals", "", bars, legend)


def _bar(label: str, value: Spread, form: str, tone: b.Tone = "measured") -> b.Bar:
    """Return a figure's bar. An interval that lacks an end cannot be drawn, so it is written."""
    if np.isinf(value.interval or []).any():
        return b.Bar(label, value.mean, figure(value, form), tone)
    text = with_interval(value.mean, None, form)
    return b.Bar(label, value.mean, text, tone, interval=value.interval)


def calibration_chart(results: Results) -> b.Curves | str:
    """Return the calibration curve, or the reason why there is none."""
    calibration = metrics_of(results).calibration
    if calibration is None:
        return "This task has no probabilities to calibrate."
    if calibration.reason:
        return calibration.reason
    sides: list[tuple[str, b.Tone]] = [("training", "faint"), ("held-out", "measured")]
    curves = [b.Curve("calibrated", [0, 1], "estimate", dashed=True, x=[0, 1])]
    for (side, tone), bins in zip(sides, (calibration.train, calibration.heldout), strict=True):
        # A bin that a training seldom fills is all noise.
        if shown := [each for each in bins if each.units >= 1]:
            x = [each.predicted for each in shown]
            curves.append(b.Curve(side, [each.observed for each in shown], tone, x=x))
    title, ticks = f"Calibration of {calibration.of}", [0, 0.25, 0.5, 0.75, 1]
    return b.Curves(title, "predicted", ticks, curves, upward="came true")


def _calibration_table(calibration: Calibration | None) -> Iterator[b.Block]:
    """Yield a folded table of the calibration curve's figures, if there is such a curve."""
    if calibration and calibration.heldout:
        lines = [
            (side, f"{each.predicted:.1%}", f"{each.observed:.1%}", f"{each.share:.1%}")
            for side, bins in (("held-out", calibration.heldout), ("training", calibration.train))
            for each in bins
        ]
        table = b.Table(("rows", "predicted", "came true", "share of predictions"), lines)
        yield b.Folded("The figures of the calibration curve", [table])
