"""How large are the training loss, the held-out loss and the gap: overall, and for each class?"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from genbound.analysis.differences import Measured
from genbound.analysis.intervals import Spread, gap_between, standard_error
from genbound.analysis.question import Found
from genbound.bounds.catalogue import Values
from genbound.cautions import about_run
from genbound.information.indexing import chunks
from genbound.runs.evidence import Evidence, Trainings
from genbound.runs.spec import RunSpec

_MUCH_CLIPPED = 0.1


@dataclass(frozen=True)
class Losses:
    train_loss: Spread
    heldout_loss: Spread
    gap: Spread


@dataclass(frozen=True)
class LossFigures:
    name: str
    formula: str
    scale: float | None
    scale_from_data: bool
    clipped_share: float  # of all losses
    heldout_clipped_share: float
    baseline: float  # of always predicting the majority class, or the median


@dataclass(frozen=True)
class LossFindings(Losses):
    loss: LossFigures
    by_row: Losses | None  # with groups: each row weighing the same, and not each group
    by_supersample: list[dict[str, float]]


class Sides:
    """The mean value, such as the loss, on each training's two sides: trained on, and held out.

    The units are rows or groups. They may fall into several classes, which are kept apart.
    """

    def __init__(self, classes: int = 1) -> None:
        self._classes = classes
        self._pooled: list[Values] = []  # (classes, 2) for each supersample
        self._each: list[Values] = []  # mean, its variance and units: (3, trainings, classes, 2)

    def add(
        self,
        values: Values,
        trained: NDArray[np.bool_],
        classes: NDArray[Any] | int = 0,
        weights: NDArray[Any] | None = None,
    ) -> None:
        """`values` and `trained` are (trainings, units); the others have one entry a unit."""
        sums = np.empty((6, len(values), self._classes, 2))
        for part in chunks(*values.shape):
            x, shape = values[part], sums[0, part].shape
            at = (
                2 * (np.arange(len(x))[:, None] * self._classes + classes) + ~trained[part]
            ).ravel()
            w = None if weights is None else np.tile(weights, len(x))
            x = x.ravel()
            terms = (
                (None, x, x * x) if w is None else (None, w * x, (w * x) ** 2, w, w * w, w * w * x)
            )
            found = [np.bincount(at, term, np.prod(shape)).reshape(shape) for term in terms]
            sums[:, part] = found + [found[0], found[0], found[1]] * (w is None)
        units, total, squares, weight, weight_squares, cross = sums
        mean = ratio(total, weight)
        deviations = np.maximum(squares - 2 * mean * cross + mean**2 * weight_squares, 0)
        variance = ratio(deviations * units, weight**2 * np.maximum(units - 1, 1))
        self._pooled.append(ratio(total.sum(axis=0), weight.sum(axis=0)))
        self._each.append(np.stack([mean, variance, units]))

    def add_rows(self, trainings: Trainings, classes: NDArray[Any]) -> None:
        """Each row weighs the same. With groups, the unit is a group's rows of one class."""
        if not trainings.grouped:
            return self.add(trainings.losses, trainings.trained, classes)
        keys = trainings.slots * self._classes + classes
        order = np.argsort(keys, kind="stable")
        _, starts, counts = np.unique(keys[order], return_index=True, return_counts=True)
        means = np.add.reduceat(trainings.losses[:, order], starts, axis=1) / counts
        return self.add(means, trainings.trained[:, order[starts]], classes[order[starts]], counts)

    def by_supersample(self, of: int = 0) -> Values:
        """(2, supersamples), for one class. Supersamples that lack a side of it are left out."""
        means = np.array([each[of] for each in self._pooled])
        return np.asarray(means[~np.isnan(means).any(axis=1)].T)

    def heldout(self) -> Values:
        """Each training's held-out mean."""
        return np.concatenate([each[0, :, 0, 1] for each in self._each])

    def error(self, side: int, of: int = 0) -> tuple[float, float]:
        """The standard error of a side's mean, and how many units a training has there."""
        each = np.concatenate([each[:, :, of, side] for each in self._each], axis=1)
        means, variances, units = each[:, each[2] > 0]
        # One unit shows no spread, so its variance is the most that the mean allows.
        variances = np.where(units > 1, variances, abs(means.mean() * (1 - means.mean())))
        return standard_error(variances, means), float(units.mean())

    def losses(self, of: int = 0) -> Losses:
        p, q = self.by_supersample(of)
        train, heldout = Spread.of(p, *self.error(0, of)), Spread.of(q, *self.error(1, of))
        return Losses(train, heldout, gap_between(train, heldout, q - p))


def ratio(sums: NDArray[Any], counts: NDArray[Any]) -> Values:
    """NaN where there is nothing to count."""
    return np.asarray(np.divide(sums, counts, out=np.full(sums.shape, np.nan), where=counts > 0))


def unit_losses(trainings: Trainings) -> tuple[Values, NDArray[np.bool_]]:
    """For each training and row, or group if there are any: its loss, and whether it trained."""
    coins = trainings.coins
    trained = np.stack([~coins, coins], axis=2) if trainings.grouped else trainings.trained
    return trainings.pair_losses.reshape(len(coins), -1), trained.reshape(len(coins), -1)


class LossTally:
    def __init__(self, evidence: Evidence, options: RunSpec) -> None:
        self._evidence = evidence
        self.by_checkpoint = [Sides() for _ in evidence.manifest.checkpoints]
        self.final, self._by_row = self.by_checkpoint[-1], Sides()
        self._by_class = Sides(len(evidence.classes or ()))
        self._shares: list[list[float]] = []  # clipped, clipped when held out, the baseline

    def add(self, trainings: Trainings) -> None:
        for sides, each in zip(self.by_checkpoint, (*trainings.earlier, trainings), strict=True):
            sides.add(*unit_losses(each))
        sizes = np.bincount(trainings.slots)
        if self._evidence.groups is not None:
            self._by_row.add(*unit_losses(trainings), weights=sizes)
        if self._evidence.classes:
            self._by_class.add_rows(trainings, trainings.labels)
        baseline = self._evidence.baseline_losses[trainings.rows]
        clipped = trainings.clipped.mean(), trainings.clipped.mean(where=~trainings.trained)
        self._shares.append([*clipped, np.average(baseline, weights=1 / sizes[trainings.slots])])

    def of_class(self, place: int) -> Losses | None:
        """None unless some supersample has it both trained on and held out."""
        return self._by_class.losses(place) if self._by_class.by_supersample(place).size else None

    def measured_class(self, place: int) -> Measured | None:
        """Return a class's held-out loss, ready to be compared. None where `of_class` is None."""
        heldout = self._by_class.by_supersample(place)[1]
        if not heldout.size:
            return None
        error, units_held_out = self._by_class.error(1, place)
        return Measured(float(heldout.mean()), error, 2 * units_held_out)

    def finish(self, found: Found) -> LossFindings:
        loss, final = self._evidence.loss, self.final.losses()
        shares = np.mean(self._shares, axis=0).tolist()
        figures = LossFigures(loss.name, loss.formula, loss.scale, loss.scale_from_data, *shares)
        if figures.heldout_clipped_share >= _MUCH_CLIPPED:
            found.warnings.append(about_run.MuchClipped(figures.heldout_clipped_share))
        return LossFindings(
            **vars(final),
            loss=figures,
            by_row=None if self._evidence.groups is None else self._by_row.losses(),
            by_supersample=[
                {"train_loss": p, "heldout_loss": q, "gap": q - p}
                for p, q in self.final.by_supersample().T.tolist()
            ],
        )
