"""The metrics of one or many trainings, in training and held out, with their intervals.

A figure is the mean of the trainings' own metrics. docs/guide/metrics.md defines each.

The two sides of a training are its training rows and its held-out rows. A part is a subset of the
rows, such as a subgroup. A unit is what is independent: a row, or a group of rows.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betaincinv

from genbound.evidence import Evidence, Trainings
from genbound.evidence.paired import PairedTrainings
from genbound.information.indexing import chunks
from genbound.stats import estimates
from genbound.stats.arrays import Floats, Mask, ratio
from genbound.stats.differences import Measured
from genbound.stats.influence import Estimate, RowParts, Segments, Units
from genbound.stats.intervals import LEVEL, Spread, Z, gap_between, standard_error, student_widening
from genbound.stats.sides import HELD_OUT
from genbound.stats.tails import HEAVY_TAIL, margin_towards_tail, tail_index

STEADY_SHARE = 0.95  # A drop in a metric is steady if this share of the trainings shows it.
RATES = ("recall", "false_positive_rate", "precision", "selection_rate")  # of two classes
# The metrics that need only the order of the scores, and those that need probabilities.
_RANKINGS, _OF_PROBABILITIES = ("roc_auc", "average_precision"), ("log_loss", "brier")
_OF_CLASSES = (*_RANKINGS, *_OF_PROBABILITIES, "balanced_accuracy")  # for classification
_OF_NUMBERS = ("mae", "rmse", "r2")  # for regression
_SHARES = (*_RANKINGS, "balanced_accuracy", *RATES)  # These lie in [0, 1].
_HIGHER_IS_BETTER = (*_RANKINGS, "balanced_accuracy", "recall", "precision", "r2")
_FEW_UNITS = 10  # With fewer units on a side, a variance is not estimated from them.
_LEAST_TO_COMPARE = 5  # held-out units behind a rate
_MANY_TRAININGS = 10  # the fewest that can show a steady drop, unless the rows are paired
# Why there is no log loss and no Brier score.
_MARGINS = (
    "The learner's scores are margins, not probabilities. Give it predict_proba, for example "
    "with CalibratedClassifierCV."
)
# Why there is no AUC and no average precision.
_NO_COLUMNS = (
    "With so many classes, only a summary of each row's scores was stored. Start a run with "
    "--keep-scores or keep_scores=True."
)
# By metric, what makes it undefined on one side of a training.
_UNDEFINED = {
    **dict.fromkeys(_RANKINGS, "rows have one class"),
    "recall": "rows have no positive label",
    "false_positive_rate": "rows have no negative label",
    "precision": "rows get no positive prediction",
    "r2": "labels are all equal",
}
# Why an interval has an infinite end.
_HEAVY_TAIL = (
    "A few rows make most of the error, so rows that were not sampled may add any amount, and an "
    "interval has no end on that side. For a skewed target, predict its logarithm."
)


@dataclass(frozen=True)
class Metric:
    """A metric on both sides of the splits.

    Attributes:
        gap: held-out minus training.
        reason: why the figures are None, or else why an interval lacks an end.
        steady_drop: in 95% of the trainings, the metric is worse held out by at least this much.
            It is None if the trainings are too few to show that, and for the selection rate,
            which is neither better nor worse when it is higher.
    """

    train: Spread | None
    heldout: Spread | None
    gap: Spread | None
    reason: str | None = None
    steady_drop: float | None = None


class MetricTally:
    """Keeps the metrics of each part of the rows, on each side of each training.

    Args:
        evidence: the source of the batches. Without labels there are no metrics.
        parts: the parts of the rows, such as subgroups, that each get their own figures.
        positive: the positive class, if there are two classes.

    Attributes:
        reasons: by a metric's name, why the evidence cannot give that metric.
    """

    def __init__(self, evidence: Evidence, parts: RowParts, positive: int | None) -> None:
        """Start with no batch added."""
        self._evidence, self._parts, self._positive = evidence, parts, positive
        self._classes = len(evidence.classes or ())
        self.reasons: dict[str, str] = {}
        # Each of these lists gets an array for each batch, of the shape beside it.
        self._values: dict[str, list[Floats]] = defaultdict(list)  # (trainings, parts, 2)
        self._variances: dict[str, list[Floats]] = defaultdict(list)  # (a few trainings, parts, 2)
        self._fewest: dict[str, list[Floats]] = defaultdict(list)  # (parts, 2), see Estimate
        self._units_among: dict[str, list[Floats]] = defaultdict(list)  # (parts, 2), of a rate
        self._steps: dict[str, list[Floats]] = defaultdict(list)  # (parts, 2), see Units.steps
        self._tail_indices: list[Floats] = []  # (parts, 2), of a regression's errors
        self._unit_counts: list[Floats] = []  # (parts, 2)
        self._miss_costs: list[float] = []  # the log loss of a miss as confident as is usual
        self._in_pairs = False

    @property
    def units(self) -> Floats:
        """How many rows, or groups, each part has on each side of an average training."""
        return np.asarray(np.mean(self._unit_counts, axis=0))

    def add(self, trainings: Trainings) -> None:
        """Add a batch of trainings.

        Each metric is computed for every segment, which is one side of one part in one training.
        For the intervals, this also keeps how heavy the tail of a regression's errors is, or how
        much log loss a confident miss would cost.
        """
        count, parts = self._parts.count, self._parts.codes[trainings.rows]
        units = Units(trainings.units, parts, count)
        self._in_pairs = isinstance(trainings, PairedTrainings)
        if self._in_pairs:
            self._unit_counts.append(np.column_stack([units.sizes / 2] * 2))
        else:
            self._unit_counts.append(_count_by_side(units, trainings.trained))
        if trainings.labels is None:
            return
        values = defaultdict(list)
        for chunk in chunks(*trainings.trained.shape):
            heldout = ~trainings.trained[chunk]
            codes = 2 * (np.arange(len(heldout))[:, None] * count + parts) + heldout
            # The variance hardly differs between trainings, so the first few give it.
            segments = Segments(codes, 2 * count * len(heldout), with_influence=chunk.start == 0)
            for name, estimate in self._estimate(segments, trainings, chunk).items():
                values[name].append(estimate.values.reshape(-1, count, 2))
                if segments.with_influence:
                    self._add_uncertainty(name, estimate, trainings.trained[chunk], units)
        for name, by_chunk in values.items():
            self._values[name].append(np.concatenate(by_chunk))
        if not self._classes:
            self._tail_indices.append(_tails_of_errors(trainings, units))
        elif trainings.scores is not None:
            confidence = np.logaddexp(0, np.abs(trainings.scores.log_odds[0]))
            self._miss_costs.append(float(np.minimum(confidence, estimates.WORST_LOG_LOSS).mean()))

    def _estimate(
        self, segments: Segments, trainings: Trainings, chunk: slice
    ) -> dict[str, Estimate]:
        """Return the metrics of some of a batch's trainings, and note why any is missing.

        A segment is one side of one part in one training, and `chunk` picks the trainings. The
        rates need two classes, the AUC and the average precision need every class's score, and the
        log loss and the Brier score need probabilities. Margins are scores that are no
        probabilities.
        """
        labels, predictions = trainings.labels_and_predictions()
        if not self._classes:  # regression
            return estimates.regression_errors(segments, labels, predictions[chunk])
        is_right, scores = predictions[chunk] == labels, trainings.scores
        accuracy = estimates.balanced_accuracy(segments, labels, is_right, self._classes)
        found = {"balanced_accuracy": accuracy}
        if self._positive is not None:
            is_selected = predictions[chunk] == self._positive
            found |= estimates.decision_rates(segments, labels == self._positive, is_selected)
        if scores is None:
            reason = self._evidence.no_scores or "The learner gave no scores."
            self.reasons |= dict.fromkeys((*_RANKINGS, *_OF_PROBABILITIES), reason)
            return found
        if scores.columns is None:
            self.reasons |= dict.fromkeys(_RANKINGS, _NO_COLUMNS)
        else:
            ranked = np.unique(labels).tolist() if self._positive is None else [self._positive]
            found |= estimates.ranking_metrics(segments, labels, scores.in_order(chunk), ranked)
        if scores.margins:
            self.reasons |= dict.fromkeys(_OF_PROBABILITIES, _MARGINS)
        else:
            log_odds, squares = scores.log_odds[chunk], scores.squares[chunk]
            found |= estimates.probability_metrics(segments, log_odds, squares, self._classes)
        return found

    def _add_uncertainty(self, name: str, estimate: Estimate, trained: Mask, units: Units) -> None:
        """Keep the variances and sizes that a metric's interval needs, from a few trainings.

        They come from each row's influence: how far that row moves the metric.
        """
        shape = (-1, self._parts.count, 2)
        influence_by_side = [np.asarray(estimate.influence * side) for side in (trained, ~trained)]
        variances = np.stack([units.variances(side) for side in influence_by_side], axis=-1)
        variances[np.isnan(estimate.values.reshape(shape)).any(axis=-1)] = np.nan
        self._variances[name].append(variances)
        self._fewest[name].append(estimate.fewest.reshape(shape).mean(axis=0))
        if estimate.among is not None:
            self._units_among[name].append(_count_by_side(units, trained, estimate.among))
        if name not in _SHARES:
            self._steps[name].append(np.column_stack([*map(units.steps, influence_by_side)]))

    def metrics(self, part: int = 0) -> dict[str, Metric]:
        """Return a part's metrics, keyed by their usual names, such as "roc_auc"."""
        if self._evidence.labels is None:
            return {}
        names = _OF_CLASSES if self._classes else _OF_NUMBERS
        rates = () if self._positive is None else RATES
        return {name: self._metric(name, part) for name in (*names, *rates)}

    def to_compare(self, name: str, part: int, heldout: Spread) -> Measured | None:
        """Return a part's held-out rate in the form for a test, or None if it has too few rows.

        The error is read off the longer arm of the interval. The usual standard error is far too
        small where a few rows happen to agree.
        """
        rows, units = self._sizes(name, part)
        if units[HELD_OUT] < _LEAST_TO_COMPARE:
            return None
        return Measured(heldout.mean, max(heldout.margins()) / Z, float(rows[HELD_OUT]))

    def _sizes(self, name: str, part: int) -> tuple[Floats, Floats]:
        """Return how many rows a metric rests on, and how many independent units, by side."""
        rows = np.mean(self._fewest[name], axis=0)[part]
        units = np.mean(self._units_among[name], axis=0)[part] if name in RATES else rows
        if self._in_pairs and name != "precision":
            # Only the coins make the sides differ, so their mean is the better count of each.
            rows, units = np.full(2, rows.mean()), np.full(2, units.mean())
        return np.maximum(rows, 1), np.maximum(np.minimum(units, self.units[part]), 1)

    def _metric(self, name: str, part: int) -> Metric:
        """Return one metric of one part, on both sides and with intervals, or why it has none.

        A metric must be defined in more than half of the trainings. Its interval depends on its
        kind: a rate such as recall, another share in [0, 1] such as the AUC, or an error whose
        large values make it skewed.
        """
        if name in self.reasons:
            return Metric(None, None, None, self.reasons[name])
        by_batch = [_defined(values[:, part]) for values in self._values[name]]
        figures = np.concatenate(by_batch)  # (trainings, 2)
        variances = _defined(np.concatenate(self._variances[name])[:, part])
        trainings = sum(map(len, self._values[name]))
        if 2 * len(figures) <= trainings or not len(variances):
            opening = "The" if trainings == 1 else "In half the trainings or more, the"
            cause = _UNDEFINED.get(name, "rows are missing")
            return Metric(None, None, None, f"{opening} training or the held-out {cause}.")
        rows, units = self._sizes(name, part)
        if name in _SHARES:
            # Too few units cannot show their own variance: take the most that a share can have.
            most = figures.mean(axis=0) * (1 - figures.mean(axis=0)) / units
            variances = np.where(units < _FEW_UNITS, most, variances)
        means = np.array([batch.mean(axis=0) for batch in by_batch if len(batch)]).T
        sides = []
        for side in range(2):
            error = standard_error(variances[:, side], figures[:, side])
            if name in RATES:
                sides.append(_rate_spread(means[side], error, rows[side], units[side]))
            elif name in _SHARES:
                sides.append(Spread.of(means[side], error, float(units[side])))
            else:
                sides.append(self._skewed_spread(name, part, side, means[side], error))
        train, heldout = sides
        gap = gap_between(train, heldout, means[1] - means[0])
        reason = _HEAVY_TAIL if np.isinf(gap.interval or []).any() else None
        return Metric(train, heldout, gap, reason, self._steady_drop(name, figures))

    def _steady_drop(self, name: str, figures: Floats) -> float | None:
        """Return the drop that nearly every training shows, from figures of (trainings, 2)."""
        # A few drops may all be chance, unless the same rows change sides, as those of pairs do.
        if name == "selection_rate" or len(figures) < (2 if self._in_pairs else _MANY_TRAININGS):
            return None
        drops = figures[:, 1] - figures[:, 0]
        if name in _HIGHER_IS_BETTER:
            drops = -drops
        return float(np.quantile(drops, 1 - STEADY_SHARE, method="lower"))

    def _skewed_spread(
        self, name: str, part: int, side: int, means: Floats, error: float
    ) -> Spread:
        """Return a metric with an interval that reaches further on the side of the large errors.

        `means` has the metric for each batch, and `error` is its standard error. `step` is how far
        one more very influential row would move the metric, and the interval allows for one such
        row. If a regression's errors have a heavy tail, the interval is open: it has no end on the
        bad side.
        """
        figure = Spread.of(means)
        step = float(np.mean(self._steps[name], axis=0)[part, side])
        if self._classes:
            # To see no confident miss is no proof that there is none.
            cost = float(np.mean(self._miss_costs)) if name == "log_loss" else 1.0
            step = max(step, cost / max(self.units[part, side], 1))
        if not self._in_pairs:
            # A small side's error is itself uncertain. With pairs, the figure rests on twice as
            # many rows as the error allows for, which more than makes up for that.
            error *= student_widening(self.units[part, side])
        below = margin_towards_tail(error, max(-step, 0))
        above = margin_towards_tail(error, max(step, 0))
        is_open = not self._classes and self._has_heavy_tail(name, part, side)
        if name == "r2":
            low, high = figure.mean - below, min(figure.mean + above, 1)
            if is_open:
                # An unseen label adds to the labels' variance too, which pulls R² towards 0.
                low, high = -math.inf, max(high, 0)
        else:
            low = max(figure.mean - below, 0)
            high = math.inf if is_open else figure.mean + above
        return replace(figure, interval=[float(low), float(high)])

    def _has_heavy_tail(self, name: str, part: int, side: int) -> bool:
        """Return whether a few huge errors make this regression metric's mean unreliable."""
        power = 1 if name == "mae" else 2  # Squaring the errors doubles their tail index.
        return bool(power * np.median(self._tail_indices, axis=0)[part, side] > HEAVY_TAIL)


def _rate_spread(means: Floats, error: float, rows: float, units: float) -> Spread:
    """Return a rate whose interval holds both Wilson's, and Clopper and Pearson's exact one.

    Wilson's alone misses too often where hits are few. The exact interval is for the number of
    independent rows that would have this standard error (Korn and Graubard 1998).
    """
    rate = Spread.of(means, error, float(units))
    assert rate.interval is not None
    variance = rate.mean * (1 - rate.mean)
    size = min(rows, variance / error**2) if variance > 0 and error > 0 else units
    hits, misses = size * rate.mean, size * (1 - rate.mean)
    low = float(betaincinv(hits, misses + 1, LEVEL / 2)) if hits > 0 else 0.0
    high = float(betaincinv(hits + 1, misses, 1 - LEVEL / 2)) if misses > 0 else 1.0
    return replace(rate, interval=[min(low, rate.interval[0]), max(high, rate.interval[1])])


def _count_by_side(units: Units, trained: Mask, among: Mask | bool = True) -> Floats:
    """Return how many units have a cell that is `among`, by part and side."""
    return np.column_stack([units.count(side & among) for side in (trained, ~trained)])


def _tails_of_errors(trainings: Trainings, units: Units) -> Floats:
    """Return the tail index of the units' errors, by part and side."""
    labels, predictions = trainings.labels_and_predictions()
    squares = np.square(predictions - labels)
    indices = []
    for side in (trainings.trained, ~trainings.trained):
        by_row = ratio(squares.sum(axis=0, where=side), side.sum(axis=0))
        indices.append([tail_index(np.sqrt(each[~np.isnan(each)])) for each in units.means(by_row)])
    return np.array(indices).T


def _defined(sides: Floats) -> Floats:
    """Return the lines of a (trainings, 2) array that have a figure on both sides."""
    return np.asarray(sides[~np.isnan(sides).any(axis=1)])
