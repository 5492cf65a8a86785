"""A membership attack: guess from a model's answer on a row whether that row trained the model.

Each training in turn is the target. Its references show how each row's signal falls when the row
trains and when it is held out. They are the trainings of all *other* blocks: splits are balanced
within a block, so the rest of the target's own block would give its split away.

A member is a row that trained the target. A signal is one number that says how well a model fits a
row, such as the log-odds of the row's label. A block is up to ten splits in which each row trains
equally often. `References.attacks` explains LiRA and RMIA, the two published attacks.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, logit

from genbound.evidence import Evidence, Trainings
from genbound.information.indexing import block_slices, chunks
from genbound.stats.arrays import Codes, Floats, Mask
from genbound.stats.loss_signal import LossSignal
from genbound.threads import map_in_threads

LEVELS = 2**14  # A guess is a whole number below this, which is higher for a likely member.
_LEAST_VARIANCE = 1e-4  # that a row's signal is taken to have, unless it comes from a model's loss
_FITTED_CELLS = 2**15  # about how many guesses the weights of the two attacks are fitted on

Signals = NDArray[np.float32]  # (trainings, rows), on the scale of log-odds, higher for members


@dataclass(frozen=True)
class Guesses:
    """The attack's guesses at the trainings of one block.

    Attributes:
        rows: the place in the data of each row that was attacked.
        units: each of those rows' independent unit.
        members: (trainings, rows). It is True where the row really trained.
        levels: (trainings, rows), below `LEVELS`, and higher where the attack is surer of that.
    """

    rows: Codes
    units: Codes
    members: Mask
    levels: NDArray[np.int16]

    def wins(self) -> Floats:
        """Count, for each row, how often a member's guess outranks a non-member's.

        Returns:
            The wins and the contests, of shape (2, rows). A tie counts for half a win.
        """
        members, doubled = self.members, 2 * self.levels
        places = np.arange(len(members))
        # The lowest bit marks the members, and sorts them last among equals, and then first.
        ranks_if_last = places @ (np.sort(doubled + members, axis=0) & 1)
        ranks_if_first = places @ (~np.sort(doubled + ~members, axis=0) & 1)
        count = members.sum(axis=0)
        wins = (ranks_if_last + ranks_if_first - count * (count - 1)) / 2
        return np.stack([wins, count * (len(members) - count)])


@dataclass(frozen=True)
class Targets:
    """The little that the attack needs of a batch of trainings. `Trainings` explains the fields.

    Attributes:
        is_infinite: (trainings, rows), where the loss is infinite. It is None if no loss can be.
    """

    rows: Codes
    units: Codes
    blocks: tuple[int, ...]
    trained: Mask
    signals: Signals
    is_infinite: Mask | None


class Attack:
    """LiRA and RMIA combined. Give every batch to `learn`, and then its targets to `guess`.

    If the evidence has the losses before training, a third input is how far training lowered the
    row's loss, compared with the target's other rows.

    Attributes:
        name: the attacks that are used.
        signal: what they read: "probabilities", "margins", "labels", "errors" or "losses".
    """

    def __init__(self, evidence: Evidence) -> None:
        """Start with no references. On a run of all possible splits, only LiRA is used."""
        self._evidence = evidence
        self._sums = np.zeros((2, 4, len(evidence.ids)))  # as from _signal_sums
        self._scale = 0.0
        self._loss_signal: LossSignal | None = None
        self._uses_start = evidence.losses_before_training is not None and not evidence.exact
        self._weights: Signals | None = None  # of the inputs, for each row of the data
        self.name, self.signal = "LiRA and RMIA combined", "labels"
        if self._uses_start:
            self.name = "LiRA, RMIA and the fall from the pretrained loss, combined"
        if evidence.exact:
            # With every split at hand, LiRA knows each row's distributions exactly. RMIA is left
            # out: it ranks the rows, and among so few a rank would reveal the other row of the
            # pair.
            self.name = "LiRA"
            self._weights = np.tile(np.array([[1], [0]], np.float32), len(evidence.ids))

    def targets(self, trainings: Trainings) -> Targets:
        """Return what the attack reads of a batch."""
        is_infinite = np.isposinf(trainings.losses) if trainings.own_units else None
        layout = trainings.rows, trainings.units, trainings.blocks, trainings.trained
        return Targets(*layout, self._signals(trainings), is_infinite)

    def learn(self, trainings: Trainings) -> Targets:
        """Add a batch to the references, and return it as targets."""
        batch = self.targets(trainings)
        self._sums[..., batch.rows] += _signal_sums(batch.signals, batch.trained)
        return batch

    def guess(self, batch: Targets) -> Iterator[Guesses]:
        """Yield the guesses at each block, for the rows that have references on both sides.

        A block's own trainings are taken out of the sums that describe its references. The weights
        that combine LiRA and RMIA are fitted once, on the first block that is attacked. The
        weighted sum is then rounded to a whole number, its level.
        """
        sums = self._sums[..., batch.rows]
        for block in block_slices(batch.blocks, len(batch.signals)):
            signals, members = batch.signals[block], batch.trained[block]
            # In an exact run all splits together are the law itself, the same for every target.
            reference_sums = sums if self._evidence.exact else sums - _signal_sums(signals, members)
            is_known = reference_sums[:, 0].min(axis=0) > 0
            if not is_known.any():
                continue
            known = slice(None) if is_known.all() else is_known  # A slice saves a copy.
            rows, units = batch.rows[known], batch.units[known]
            signals, members = signals[:, known], members[:, known]
            references = self._references(reference_sums[..., known])
            if self._weights is None:
                folds = np.zeros(len(self._evidence.ids), dtype=np.intp)
                folds[batch.rows] = self._fold_of(batch.units)
                inputs = self._inputs(references, signals)
                self._weights = self._cross_fit(inputs, members, folds[rows])[:, folds]
            levels = self._levels(references, signals, self._weights[:, None, rows])
            if batch.is_infinite is not None:
                levels[batch.is_infinite[block][:, known]] = 0
            yield Guesses(rows, units, members, levels)

    def _levels(
        self, references: "References", signals: Signals, weights: Signals
    ) -> NDArray[np.int16]:
        """Return the weighted sum of the attack's inputs, rounded to a level, for each signal."""

        def of_chunk(chunk: slice) -> NDArray[np.int16]:
            return to_levels((weights * self._inputs(references, signals[chunk])).sum(axis=0))

        parts = chunks(len(signals), max(signals.shape[1], LEVELS // 4))
        return np.concatenate(map_in_threads(of_chunk, parts, cells=signals.size))

    def _references(self, sums: Floats) -> "References":
        """Return the rows' laws, from sums as `_signal_sums` gives them."""
        least = self._loss_signal.least_variance if self._loss_signal else _LEAST_VARIANCE
        return References(sums, least)

    def _inputs(self, references: "References", signals: Signals) -> Signals:
        """Return the scores that the attack weighs and adds up, as (inputs, trainings, rows)."""
        attacks = references.attacks(signals)
        return np.stack([*attacks, _rank_log_odds(signals)] if self._uses_start else attacks)

    def _fold_of(self, units: Codes) -> Codes:
        """Put each unit into one of two folds. A pair stays in one fold."""
        return units // 2 % 2

    def _cross_fit(self, inputs: Signals, members: Mask, folds: Codes) -> Signals:
        """Return the weights of the attack's inputs for each of two folds, as (inputs, 2).

        The rows are in two folds, and each fold's weights are fitted on the other fold's rows. So
        no row is guessed with weights that were fitted on that row's own membership.
        """
        # An odd step takes rows of both folds.
        sample = slice(None, None, 1 + 2 * (members.size // _FITTED_CELLS // 2))
        inputs, members, folds = inputs[..., sample], members[:, sample], folds[sample]
        weights = [
            self._fit_weights(inputs[..., folds != k], members[:, folds != k]) for k in (0, 1)
        ]
        return np.array(weights, dtype=np.float32).T

    def _fit_weights(self, inputs: Signals, members: Mask) -> Floats:
        """Fit a positive weight for each input, by logistic regression.

        A penalty keeps the weights near 0.5 where the rows are few.
        """
        count = len(inputs)
        signed = (inputs * (2.0 * members - 1)).reshape(count, -1)

        def cost_and_gradient(weights: Floats) -> tuple[float, Floats]:
            margins, shift = weights @ signed, weights - 0.5
            cost = np.logaddexp(0, -margins).sum() + shift @ shift
            return cost, 2 * shift - signed @ expit(-margins)

        fitted = minimize(cost_and_gradient, [0.5] * count, jac=True, bounds=[(0.01, None)] * count)
        return np.asarray(fitted.x)

    def _signals(self, trainings: Trainings) -> Signals:
        """Return a signal for each training and row, from the most telling output that there is.

        The first batch sets the signals' scale, without looking at which rows trained.

        Without labels the loss is used, and in regression the size of the error. A classifier
        without scores gives 2 where it is right, and −2 where it is wrong. Otherwise the signal is
        the log-odds of the row's label, from probabilities or from margins, which are scores
        without a fixed scale.
        """
        labels, predictions, scores = trainings.labels, trainings.predictions, trainings.scores
        if labels is None or predictions is None:
            start = self._evidence.losses_before_training
            start = None if start is None else start[trainings.rows]
            self._loss_signal = self._loss_signal or LossSignal.fit(trainings.losses, start)
            self.signal, signals = "losses", self._loss_signal(trainings.losses, start)
        elif not self._evidence.classes:
            self.signal, signals = "errors", self._from_errors(np.abs(predictions - labels))
        elif scores is None:
            signals = np.where(predictions == labels, np.float32(2), -2)
        elif scores.margins:
            self._scale = self._scale or _typical(np.abs(scores.log_odds[0]))
            self.signal, signals = "margins", np.clip(scores.log_odds / self._scale, -30, 30)
        else:
            log_odds = scores.log_odds
            if not self._scale:
                # A probability of 0 or 1 counts as half as far from it as the nearest one seen.
                nearest = np.abs(log_odds).max(where=np.isfinite(log_odds), initial=0)
                self._scale = min(float(nearest + np.log(2)), 80)
            self.signal, signals = "probabilities", np.clip(log_odds, -self._scale, self._scale)
        return np.asarray(signals, dtype=np.float32)

    def _from_errors(self, errors: NDArray[Any]) -> NDArray[Any]:
        """Return signals that rise as the errors fall: minus the log of the scaled errors."""
        self._scale = self._scale or _typical(errors[0])
        return np.asarray(-np.log(errors / self._scale + 0.01))


class References:
    """What the reference trainings say of each row's signal, when trained on and when held out.

    Each side is described by a Student's t law, fitted to sums as `_signal_sums` gives them.
    """

    def __init__(self, sums: Floats, least_variance: float) -> None:
        """Fit each row's two distributions, from `sums` of shape (2 sides, 4, rows).

        The sums are of 1, the signal, its square and its probability. A row has few references, so
        its variance is pulled towards that of all rows. Each law is stored as its mean, its width,
        its exponent and the log of its height.
        """
        count, total, squares, probability = sums.transpose(1, 0, 2)
        mean = total / count
        scatter = np.maximum(squares - total * mean, 0)
        # The more alike the rows' variances are, the more their mean counts in each (empirical
        # Bayes: an inverse gamma law of ν degrees of freedom has a relative variance of 2/(ν−4)).
        usual_variance = _pooled(scatter, count - 1) + least_variance
        relative_spread = _pooled(scatter**2, count**2 - 1) / usual_variance**2 - 1
        prior_freedom = 4 + 2 / np.maximum(relative_spread, 0.01)
        freedom = count - 1 + prior_freedom
        width = (scatter + prior_freedom * usual_variance) * (1 + 1 / count)
        parameters = [mean, width, (freedom + 1) / 2, np.log(freedom / width) / 2]
        self._laws = np.stack(parameters, axis=1).astype(np.float32)  # (2 sides, 4, rows)
        usual_probability = (probability / count).mean(axis=0)
        self._usual_probability = np.maximum(usual_probability, 1e-35).astype(np.float32)

    def attacks(self, signals: Signals) -> tuple[Signals, Signals]:
        """Return the scores of LiRA and of RMIA, on scales that can be added.

        LiRA (Carlini et al. 2022) is the log of the ratio of the two sides' densities. RMIA
        (Zarifzadeh et al. 2024) is the rank, among the target's rows, of the label's probability
        over its mean in the references.
        """
        if_trained, if_held_out = (
            log_height - power * np.log1p((signals - mean) ** 2 / width)
            for mean, width, power, log_height in self._laws
        )
        rmia = _rank_log_odds(np.log(expit(signals) / self._usual_probability))
        return np.arcsinh(if_trained - if_held_out), rmia

    def distances(self, signals: Signals) -> list[Signals]:
        """Return how far the signals lie above each side's mean, in its standard deviations.

        Large distances are damped, so that a few rows cannot set a weight.
        """
        return [
            np.arcsinh((signals - mean) * np.sqrt((2 * power - 1) / width))
            for mean, width, power, _ in self._laws
        ]


def _rank_log_odds(values: Signals) -> Signals:
    """Return the log-odds of each value's rank among those of its training, as a share.

    The ranks come from a count of the rounded values in each training, which saves a sort.
    """
    span = LEVELS // 4
    cells = to_levels(values) // 4 + span * np.arange(len(values))[:, None]
    counts = np.bincount(cells.ravel(), minlength=span * len(values)).reshape(-1, span)
    ranks = (counts.cumsum(axis=1) - counts / 2) / values.shape[1]
    return np.asarray(logit(ranks.astype(np.float32)).ravel()[cells])


def to_levels(values: Signals) -> NDArray[np.int16]:
    """Round values to whole numbers below `LEVELS` that keep their order.

    A level is the top 14 bits of the value as a half-precision float, and so is 0.4% wide at any
    magnitude. A count of each level can then stand in for a sort of all guesses, which would need
    them all in memory and is several times slower (`make bench ONLY=levels`).
    """
    bits = values.astype(np.float16).view(np.int16)
    return np.asarray(np.sign(bits) * ((bits & 0x7FFF) >> 2) + LEVELS // 2)


def _signal_sums(signals: Signals, trained: Mask) -> Floats:
    """Return sums of shape (2 sides, 4, rows): of 1, the signal, its square and its sigmoid."""
    sums = np.empty((2, 4, signals.shape[1]))

    def fill(chunk: slice) -> None:
        values, inside = signals[:, chunk].astype(np.float64), trained[:, chunk].astype(np.float64)
        terms = (values, values**2, 1 / (1 + np.exp(-values)))
        for side, mask in zip(sums, (inside, 1 - inside), strict=True):
            side[0, chunk] = mask.sum(axis=0)
            side[1:, chunk] = [np.einsum("tr,tr->r", term, mask) for term in terms]

    map_in_threads(fill, chunks(signals.shape[1], len(signals), 2**17), cells=signals.size)
    return sums


def _pooled(sums: Floats, counts: Floats) -> Floats:
    """Return each side's mean over all rows together, of shape (2, 1)."""
    return np.asarray(sums.sum(axis=1) / np.maximum(counts.sum(axis=1), 1))[:, None]


def _typical(sizes: NDArray[Any]) -> float:
    """Return the median of the finite, positive sizes, or 1 if there is none."""
    usable = sizes[np.isfinite(sizes) & (sizes > 0)]
    return float(np.median(usable)) if len(usable) else 1.0
