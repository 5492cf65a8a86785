"""How good are the models, by the usual metrics, in training and held out?

Each training's metric is scikit-learn's on the same predictions; a figure is their mean.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from genbound.analysis.baseline import baseline_warnings
from genbound.analysis.influence import Estimate, Floats, Partition, Segments, Units
from genbound.analysis.intervals import Spread, gap_between, standard_error
from genbound.analysis.losses import ratio
from genbound.analysis.positive import positive_class
from genbound.analysis.question import Found
from genbound.analysis.tails import HEAVY_TAIL, margin_towards_tail, tail_index
from genbound.information.indexing import chunks
from genbound.runs.evidence import Evidence, Trainings
from genbound.runs.spec import RunSpec

OF_CLASSES = ("roc_auc", "average_precision", "log_loss", "brier", "balanced_accuracy")
OF_NUMBERS = ("mae", "rmse", "r2")
_MARGINS = (
    "The learner's scores are margins, not probabilities. Give it predict_proba, for example "
    "with CalibratedClassifierCV."
)
_NO_COLUMNS = (
    "With so many classes, only a summary of each row's scores was stored. Start a run with "
    "--keep-scores or keep_scores=True."
)
_ONE_CLASS = "In half the trainings or more, the training or the held-out rows have one class."
_ONE_LABEL = "In half the trainings or more, the training or the held-out labels are all equal."
_HEAVY_TAIL = (
    "A few rows make most of the error, so rows that were not sampled may add any amount, and an "
    "interval has no end on that side. For a skewed target, predict its logarithm."
)
_RANKINGS, _PROBABILITIES = OF_CLASSES[:2], ("log_loss", "brier", "calibration")
_SHARES = (*_RANKINGS, "balanced_accuracy")  # these lie in [0, 1]
_HIGHER_IS_BETTER = (*_SHARES, "r2")
_WORST_LOG_LOSS = -np.log(np.finfo(np.float64).eps)  # where scikit-learn clips
_FEW = 10
_BINS = 10
STEADY_SHARE = 0.95  # of the trainings


@dataclass(frozen=True)
class Metric:
    """A metric on both sides of the splits.

    Attributes:
        gap: held-out minus training.
        reason: why the figures are None, or else why an interval lacks an end.
        steady_drop: in 95% of the trainings, the metric is worse held out by at least this much.
    """

    train: Spread | None
    heldout: Spread | None
    gap: Spread | None
    reason: str | None = None
    steady_drop: float | None = None


@dataclass(frozen=True)
class CalibrationBin:
    predicted: float  # the mean probability
    observed: float  # how often it came true
    share: float  # of the predictions


@dataclass(frozen=True)
class Calibration:
    of: str
    train: list[CalibrationBin]
    heldout: list[CalibrationBin]
    reason: str | None = None


@dataclass(frozen=True)
class MetricFindings:
    positive: Any  # the label that the metrics of two classes are for; otherwise None
    metrics: dict[str, Metric]
    calibration: Calibration | None  # None for regression


class MetricTally:
    def __init__(self, evidence: Evidence, options: RunSpec) -> None:
        self._evidence, self._classes = evidence, evidence.classes or []
        self._positive = positive_class(evidence.classes, evidence.labels, options.positive)
        self._figures = Figures(evidence, Partition.whole(len(evidence.labels)), self._positive)
        self._bins = np.zeros((3, _BINS * 2))  # count, predicted, observed; by bin and side

    def add(self, trainings: Trainings) -> None:
        self._figures.add(trainings)
        scores = trainings.scores
        if scores is None or "calibration" in self._figures.reasons:
            return
        for part in chunks(*trainings.trained.shape):
            if self._positive is not None:
                is_positive = trainings.labels == self._positive
                happened = np.broadcast_to(is_positive, scores.log_odds[part].shape)
                predicted = expit(scores.log_odds[part] * np.where(happened, 1.0, -1.0))
            else:
                predicted = scores.top[part].astype(np.float64)
                columns = scores.columns
                top = trainings.predictions[part] if columns is None else columns[part].argmax(-1)
                happened = top == trainings.labels
            # A vote of 3 in 10 belongs to the bin that ends at 0.3, however it was rounded.
            bins = np.clip(np.ceil(predicted * _BINS - 1e-5) - 1, 0, _BINS - 1).astype(np.intp)
            at = (2 * bins + ~trainings.trained[part]).ravel()
            for total, weights in zip(
                self._bins, (None, predicted.ravel(), happened.ravel()), strict=True
            ):
                total += np.bincount(at, weights, 2 * _BINS)

    def finish(self, found: Found) -> MetricFindings:
        metrics = self._figures.metrics(0)
        heldout = {name: metric.heldout for name, metric in metrics.items()}
        found.warnings += baseline_warnings(self._evidence, found, heldout)
        positive = None if self._positive is None else self._classes[self._positive]
        return MetricFindings(positive, metrics, self._calibration())

    def _calibration(self) -> Calibration | None:
        if not self._classes:
            return None
        of = "the top probability"
        if self._positive is not None:
            of = f"the probability of class {self._classes[self._positive]!r}"
        if reason := self._figures.reasons.get("calibration"):
            return Calibration(of, [], [], reason)
        train, heldout = (
            [
                CalibrationBin(predicted / count, observed / count, count / float(side[0].sum()))
                for count, predicted, observed in side.T.tolist()
                if count
            ]
            for side in (self._bins[:, 0::2], self._bins[:, 1::2])
        )
        return Calibration(of, train, heldout)


class Figures:
    """The metrics of each slice of a partition, on each side of each training."""

    def __init__(self, evidence: Evidence, partition: Partition, positive: int | None) -> None:
        self._evidence, self._partition, self._positive = evidence, partition, positive
        self.reasons: dict[str, str] = {}
        self._values: dict[str, list[Floats]] = defaultdict(list)  # (trainings, slices, 2)
        self._variances: dict[str, list[Floats]] = defaultdict(list)  # (a few, slices, 2)
        self._fewest: dict[str, list[Floats]] = defaultdict(list)  # (slices,)
        # These two have an entry of shape (slices, 2) for each supersample.
        self._steps: dict[str, list[Floats]] = defaultdict(list)  # as from Units.steps
        self._tails: list[Floats] = []  # the tail index of a regression's errors
        self._miss_costs: list[float] = []  # the log loss of a miss as confident as is usual
        self._units: list[NDArray[np.intp]] = []

    @property
    def units(self) -> Floats:
        """How many rows of each slice, or groups if there are any, a supersample holds."""
        return np.asarray(np.mean(self._units, axis=0))

    def add(self, trainings: Trainings) -> None:
        self.reasons |= _obstacles(self._evidence, trainings)
        count, slices = self._partition.count, self._partition.codes[trainings.rows]
        units, values = Units(trainings.slots, slices, count), defaultdict(list)
        self._units.append(units.sizes)
        for part in chunks(*trainings.trained.shape):
            heldout, first = ~trainings.trained[part], part.start == 0
            of = 2 * (np.arange(len(heldout))[:, None] * count + slices) + heldout
            # The variance hardly differs between trainings, so the first few give it.
            segments = Segments(of, 2 * count * len(heldout), influence=first)
            for name, estimate in self._estimates(segments, trainings, part):
                values[name].append(estimate.values.reshape(-1, count, 2))
                if first:
                    sides = [np.asarray(estimate.influence * side) for side in (~heldout, heldout)]
                    variances = np.stack([units.variances(side) for side in sides], axis=-1)
                    variances[np.isnan(values[name][0]).any(axis=-1)] = np.nan
                    self._variances[name].append(variances)
                    self._fewest[name].append(estimate.fewest.reshape(-1, count, 2).mean((0, 2)))
                    if name not in _SHARES:
                        self._steps[name].append(np.column_stack([*map(units.steps, sides)]))
        for name, parts in values.items():
            self._values[name].append(np.concatenate(parts))
        if not self._evidence.classes:
            self._tails.append(_tails_of_errors(trainings, units))
        elif trainings.scores is not None:
            confidence = np.logaddexp(0, np.abs(trainings.scores.log_odds[0]))
            self._miss_costs.append(float(np.minimum(confidence, _WORST_LOG_LOSS).mean()))

    def _estimates(
        self, segments: Segments, trainings: Trainings, part: slice
    ) -> Iterator[tuple[str, Estimate]]:
        labels, scores = trainings.labels, trainings.scores
        classes = len(self._evidence.classes or ())
        if not classes:
            errors = _errors(segments, labels, trainings.predictions[part])
            yield from zip(OF_NUMBERS, errors, strict=True)
            return
        right = trainings.predictions[part] == labels
        yield "balanced_accuracy", _balanced_accuracy(segments, labels, right, classes)
        if scores is None:
            return
        if scores.columns is not None:
            columns = scores.in_order(part)
            ranked = np.unique(labels) if self._positive is None else [self._positive]
            each = (segments.ranking(columns[..., c], labels == c) for c in ranked)
            yield from zip(_RANKINGS, _macro(segments, each), strict=True)
        if "brier" not in self.reasons:
            surprise = np.logaddexp(0, -scores.log_odds[part].astype(np.float64))
            yield "log_loss", segments.mean(np.minimum(surprise, _WORST_LOG_LOSS))
            own = np.exp(-surprise)
            squares = (1 - own) ** 2 if classes == 2 else scores.squares[part] - 2 * own + 1
            yield "brier", segments.mean(np.maximum(squares, 0))

    def metrics(self, place: int) -> dict[str, Metric]:
        names = OF_CLASSES if self._evidence.classes else OF_NUMBERS
        return {name: self._metric(name, place) for name in names}

    def _metric(self, name: str, place: int) -> Metric:
        if reason := self.reasons.get(name):
            return Metric(None, None, None, reason)
        by_supersample = [_defined(each[:, place]) for each in self._values[name]]
        figures = np.concatenate(by_supersample)
        variances = _defined(np.concatenate(self._variances[name])[:, place])
        if 2 * len(figures) <= sum(map(len, self._values[name])) or not len(variances):
            return Metric(None, None, None, _ONE_CLASS if name in _RANKINGS else _ONE_LABEL)
        fewest = np.mean(self._fewest[name], axis=0)[place]
        units = float(max(min(fewest, self.units[place] / 2), 1))
        if name in _SHARES and units < _FEW:
            # Too few to show their own variance: take the most that such a share can have.
            variances = (figures.mean(axis=0) * (1 - figures.mean(axis=0)) / units)[None]
        means = np.array([each.mean(axis=0) for each in by_supersample if len(each)]).T
        errors = map(standard_error, variances.T, figures.T)
        train, heldout = (
            Spread.of(mean, error, units)
            if name in _SHARES
            else self._unbounded(name, place, side, mean, error)
            for side, (mean, error) in enumerate(zip(means, errors, strict=True))
        )
        gap = gap_between(train, heldout, means[1] - means[0])
        reason = _HEAVY_TAIL if np.isinf(gap.interval or []).any() else None
        drops = figures[:, 1] - figures[:, 0]
        if name in _HIGHER_IS_BETTER:
            drops = -drops
        steady_drop = float(np.quantile(drops, 1 - STEADY_SHARE, method="lower"))
        return Metric(train, heldout, gap, reason, steady_drop)

    def _unbounded(self, name: str, place: int, side: int, means: Floats, error: float) -> Spread:
        """Return a metric whose interval reaches further on the side of the large errors."""
        figure = Spread.of(means)
        step = float(np.mean(self._steps[name], axis=0)[place, side])
        if name in OF_CLASSES:
            # To see no confident miss is no proof that there is none.
            cost = float(np.mean(self._miss_costs)) if name == "log_loss" else 1.0
            step = max(step, cost / max(self.units[place] / 2, 1))
        below = margin_towards_tail(error, max(-step, 0))
        above = margin_towards_tail(error, max(step, 0))
        is_open = name in OF_NUMBERS and self._has_heavy_tail(name, place, side)
        if name == "r2":
            low, high = figure.mean - below, min(figure.mean + above, 1)
            if is_open:
                # An unseen label adds to the labels' variance too, which pulls R² towards 0.
                low, high = -math.inf, max(high, 0)
        else:
            low, high = max(figure.mean - below, 0), figure.mean + above
            if is_open:
                high = math.inf
        return replace(figure, interval=[float(low), float(high)])

    def _has_heavy_tail(self, name: str, place: int, side: int) -> bool:
        power = 1 if name == "mae" else 2  # squaring the errors doubles their tail index
        return bool(power * np.median(self._tails, axis=0)[place, side] > HEAVY_TAIL)


def _tails_of_errors(trainings: Trainings, units: Units) -> Floats:
    """Return the tail index of the units' errors, by slice and side."""
    squares = np.square(trainings.predictions - trainings.labels)
    indices = []
    for side in (trainings.trained, ~trainings.trained):
        by_row = ratio(squares.sum(axis=0, where=side), side.sum(axis=0))
        indices.append([tail_index(np.sqrt(each[~np.isnan(each)])) for each in units.means(by_row)])
    return np.array(indices).T


def _defined(sides: Floats) -> Floats:
    """The trainings that have a figure on both sides."""
    return np.asarray(sides[~np.isnan(sides).any(axis=1)])


def _obstacles(evidence: Evidence, trainings: Trainings) -> dict[str, str]:
    """Why a figure that needs scores cannot be had from these."""
    scores, reasons = trainings.scores, dict[str, str]()
    if scores is None:
        return dict.fromkeys((*_RANKINGS, *_PROBABILITIES), str(evidence.no_scores))
    if scores.margins:
        reasons |= dict.fromkeys(_PROBABILITIES, _MARGINS)
    if scores.columns is None:
        reasons |= dict.fromkeys(_RANKINGS, _NO_COLUMNS)
    return reasons


def _errors(segments: Segments, labels: Floats, predictions: Floats) -> list[Estimate]:
    """MAE, RMSE and R²."""
    errors, labels = predictions - labels, labels - labels[0]
    squared = segments.mean(errors**2)
    root = np.sqrt(squared.values)
    centre = segments.mean(np.broadcast_to(labels, errors.shape)).values
    spread = segments.mean((labels - centre[segments.of]) ** 2)
    # Rounding leaves equal labels a tiny variance.
    inverse = ratio(np.ones(segments.count), spread.values * (spread.values > 1e-22 * centre**2))
    unexplained = squared.values * inverse
    on_root = squared.influence * segments.at_cells(ratio(np.ones(segments.count), 2 * root))
    on_r2 = spread.influence * segments.at_cells(unexplained) - squared.influence
    return [
        segments.mean(np.abs(errors)),
        Estimate(root, segments.sizes, on_root),
        Estimate(1 - unexplained, segments.sizes, on_r2 * segments.at_cells(inverse)),
    ]


def _balanced_accuracy(
    segments: Segments, labels: NDArray[Any], right: NDArray[np.bool_], classes: int
) -> Estimate:
    of = segments.of * classes + labels
    recalls = Segments(of, segments.count * classes, influence=segments.influence).mean(right)
    sizes = recalls.fewest.reshape(-1, classes)
    weight = ratio(np.ones(segments.count), np.count_nonzero(sizes, axis=1))
    values = np.nansum(recalls.values.reshape(-1, classes), axis=1) * weight
    fewest = _balanced_size(ratio(np.ones(sizes.shape), sizes).T)
    return Estimate(values, fewest, recalls.influence * segments.at_cells(weight))


def _macro(segments: Segments, by_class: Iterable[Sequence[Estimate]]) -> list[Estimate]:
    """The means of several estimates over the classes that have them."""
    values, inverses, influences = (
        [],
        [],
        np.zeros((2, *segments.of.shape) if segments.influence else 2),
    )
    for estimates in by_class:
        values.append([estimate.values for estimate in estimates])
        inverses.append(ratio(np.ones(segments.count), estimates[0].fewest))
        influences += np.array([estimate.influence for estimate in estimates])
    weight = ratio(np.ones(segments.count), np.isfinite(inverses).sum(axis=0))
    return [
        Estimate(
            total * weight,
            _balanced_size(np.array(inverses)),
            influence * segments.at_cells(weight),
        )
        for total, influence in zip(np.nansum(values, axis=0), influences, strict=True)
    ]


def _balanced_size(inverses: Floats) -> Floats:
    """As many values as would be worth a mean over classes, from 1 over each class's count."""
    return np.nan_to_num(ratio(np.isfinite(inverses).sum(axis=0) ** 2, np.nansum(inverses, axis=0)))
