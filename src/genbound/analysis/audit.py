"""Can anyone tell who was in the training set? A membership attack on the run's own models.

Each training in turn is the target. Its references, which show how each row's signal falls when
it trains and when it is held out, are the trainings of all *other* blocks: coins are balanced
within a block, so the rest of the target's own would give its coins away.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import expit, logit

from genbound.analysis.influence import Codes, Floats, Partition, Segments, Units
from genbound.analysis.intervals import interval, share_found_interval, standard_error
from genbound.analysis.losses import ratio
from genbound.analysis.question import Found
from genbound.information.indexing import block_slices, chunks
from genbound.information.memorization import CoinTest, discoveries
from genbound.runs.evidence import Evidence, Trainings
from genbound.runs.spec import RunSpec

RATES = (0.01, 0.001)  # of false positives
LEAST_EXPOSURE = 0.9
_LEVELS = 2**14
_FITTED_CELLS = 2**15
_COMPARED_TARGETS = 50  # that show how much the targets differ
_NO_REFERENCES = (
    "The attack learns from other blocks of ten splits than its target's, and no row is in two. "
    "Use --splits 20 or more: the run is extended, not repeated."
)
_NOT_EXACT = (
    "The learner does not repeat itself, so an exact run would take its noise for a leak. Seed "
    "it, or leave out --exact."
)
_TOO_FEW = "A false positive rate of {:g}% needs {:,.0f} rows, and {} were audited."
_NEVER_PRIVACY = "An attack shows a leak, never privacy: a stronger one may find more."
_LABELS_ONLY = "This attack saw only whether each prediction is right, which understates the leak."
_ROW_BY_ROW = "The attack sees one row at a time. Whoever holds all of a group's rows learns more."

Signals = NDArray[np.float32]  # (trainings, rows); on the scale of log-odds, higher for members


@dataclass(frozen=True)
class Roc:
    fpr: list[float] = field(default_factory=list)
    tpr: list[float] = field(default_factory=list)


def _no_rates() -> dict[str, Any]:
    return dict.fromkeys(map(str, RATES))


@dataclass(frozen=True)
class Audit:
    """How well the attack tells members from others. `reason` says why a figure is None."""

    attack: str
    signal: str  # what it read: "probabilities", "margins", "errors" or "labels"
    auc: float | None = None
    interval: list[float] | None = None
    standard_error: float | None = None
    tpr: dict[str, float | None] = field(default_factory=_no_rates)
    tpr_interval: dict[str, list[float] | None] = field(default_factory=_no_rates)
    roc: Roc = field(default_factory=Roc)
    rows: int = 0  # that had references
    exposure: float | None = None  # their mean
    exposed: int = 0
    threshold: float = LEAST_EXPOSURE
    notes: list[str] = field(default_factory=list)
    reason: str | None = None


@dataclass(frozen=True)
class AuditFindings:
    audit: Audit


@dataclass(frozen=True)
class Guesses:
    """The attack on one block's trainings. The arrays of two axes are (trainings, rows)."""

    rows: Codes
    slots: Codes
    members: NDArray[np.bool_]
    levels: NDArray[np.int16]  # higher where the attack is surer of a member


class AuditTally:
    """`add` learns each row's references; `finish` reads the run again, and attacks it."""

    def __init__(self, evidence: Evidence, options: RunSpec) -> None:
        self._evidence, self._exact = evidence, evidence.spec.exact
        self._totals = np.zeros((2, 4, len(evidence.labels)))  # as from _sums
        self._test = CoinTest()
        self._scale = 0.0
        self._weights: Signals | None = None  # of the two attacks, for each row
        self.name, self.signal = "LiRA and RMIA combined", "labels"
        self.reason = ""  # why there can be no attack
        if self._exact and "repeatable" in evidence.failed_checks:
            self.reason = _NOT_EXACT
        elif self._exact:
            # The laws are known, and among so few rows a rank would tell of the row's partner.
            self.name = "LiRA"
            self._weights = np.tile(np.array([[1], [0]], np.float32), len(evidence.labels))

    def add(self, trainings: Trainings) -> None:
        signals = self._signals(trainings)
        self._totals[..., trainings.rows] += _sums(signals, trainings.trained)
        if not self._exact:
            self._test.add(trainings.rows, ~trainings.trained, -signals, trainings.blocks)

    def _signals(self, trainings: Trainings) -> Signals:
        """The first supersample sets the scale, with no look at who trained."""
        scores = trainings.scores
        if not self._evidence.classes:
            self.signal, errors = "errors", np.abs(trainings.predictions - trainings.labels)
            self._scale = self._scale or _typical(errors)
            signals = -np.log(errors / self._scale + 0.01)
        elif scores is None:
            signals = np.where(trainings.predictions == trainings.labels, np.float32(2), -2)
        elif scores.margins:
            self.signal, self._scale = "margins", self._scale or _typical(np.abs(scores.log_odds))
            signals = np.clip(scores.log_odds / self._scale, -30, 30)
        else:
            # A probability of 0 or 1 counts as half as far from it as the nearest that was seen.
            self.signal, odds = "probabilities", scores.log_odds
            if not self._scale:
                nearest = np.abs(odds).max(where=np.isfinite(odds), initial=0)
                self._scale = min(float(nearest + np.log(2)), 80)
            signals = np.clip(odds, -self._scale, self._scale)
        return np.asarray(signals, dtype=np.float32)

    def attack(self, trainings: Trainings) -> Iterator[Guesses]:
        """Guess at each block in turn, on the rows that have references of both kinds."""
        if self.reason:
            return
        signals, totals = self._signals(trainings), self._totals[..., trainings.rows]
        for block in block_slices(trainings.blocks, len(signals)):
            own, members = signals[block], trainings.trained[block]
            # All 2^n splits are the law itself, and the same for every target.
            references = totals if self._exact else totals - _sums(own, members)
            known = references[:, 0].min(axis=0) > 0
            if not known.any():
                continue
            keep = slice(None) if known.all() else known
            rows, slots = trainings.rows[keep], trainings.slots[keep]
            own, members = own[:, keep], members[:, keep]
            laws = _Laws(references[..., keep])
            if self._weights is None:
                self._weights = self._weigh(laws, own, members, slots, trainings)
            weights, levels = self._weights[:, rows], np.empty(own.shape, dtype=np.int16)
            for part in chunks(len(own), max(len(rows), _LEVELS // 4)):
                lira, rmia = laws.attacks(own[part])
                levels[part] = _levels(weights[0] * lira + weights[1] * rmia)
            yield Guesses(rows, slots, members, levels)

    def _weigh(
        self,
        laws: "_Laws",
        own: Signals,
        members: NDArray[np.bool_],
        slots: Codes,
        trainings: Trainings,
    ) -> Signals:
        """Each half of the pairs is scored with the weights that suit the other half."""
        step = slice(None, None, 1 + 2 * (own.size // _FITTED_CELLS // 2))  # odd: both halves
        attacks, members = np.stack(laws.attacks(own))[..., step], members[:, step]
        odd = (slots[step] & 2) > 0
        weights = [_logistic_weights(attacks[..., half], members[:, half]) for half in (odd, ~odd)]
        fold = np.zeros(len(self._evidence.labels), dtype=np.intp)
        fold[trainings.rows] = trainings.slots >> 1 & 1
        return np.array(weights, dtype=np.float32).T[:, fold]

    def finish(self, found: Found) -> AuditFindings:
        curves = Curves(Partition.whole(len(self._evidence.labels)))
        wins = np.zeros((2, len(self._evidence.labels)))  # of a member over a non-member; contests
        for trainings in self._evidence:
            for guesses in self.attack(trainings):
                curves.add(guesses)
                wins[:, guesses.rows] += _wins(guesses)
            del trainings  # before the next is read
        exposure = ratio(*wins)
        exposed = exposure >= LEAST_EXPOSURE
        if exposed.any() and not self._exact:
            # The test is of the raw signal. Each block's guesses rest on the others' coins, so
            # a row's exposure has no simple law under chance.
            p_values, scored = np.ones(len(exposed)), ~np.isnan(exposure)
            p_values[exposed] = self._test.p_values(np.flatnonzero(exposed))
            exposed[scored] = discoveries(p_values[scored])
        found.rows["exposure"], found.rows["exposed"] = exposure, exposed
        notes = [_NEVER_PRIVACY]
        if self.signal == "labels":
            notes.append(f"{_LABELS_ONLY} {self._evidence.no_scores}")
        if self._evidence.groups is not None:
            notes.append(_ROW_BY_ROW)
        return AuditFindings(replace(curves.audit(0, self, found.rows), notes=notes))


class Curves:
    """The attack's ROC curve in each slice of a partition, over all targets together."""

    def __init__(self, partition: Partition) -> None:
        self._partition = partition
        self._counts = np.zeros((partition.count, 2, _LEVELS), dtype=np.int64)
        self._audited = np.zeros(len(partition.codes), dtype=bool)
        self._aucs: list[Floats] = []  # of each block's first training
        self._variances: list[Floats] = []
        self._units: list[Floats] = []  # of each block: what its rows are worth, by slice
        self._targets = 0
        # Over the first targets, by slice and threshold: the sum of the shares of members found,
        # and the sum of their squares.
        self._found = np.zeros((2, partition.count, _LEVELS))

    def add(self, guesses: Guesses) -> None:
        count, slices = self._partition.count, self._partition.codes[guesses.rows]
        self._audited[guesses.rows] = True
        for part in chunks(len(guesses.levels), len(slices), 2**22):
            at = (2 * slices + guesses.members[part]) * _LEVELS + guesses.levels[part]
            counts = np.bincount(at.ravel(), minlength=self._counts.size)
            self._counts += counts.reshape(self._counts.shape)
        self._compare_targets(guesses, slices)
        units = Units(guesses.slots, slices, count)
        self._units.append(units.effective_sizes())
        # The variance hardly differs between targets, so the first few give it.
        segments = Segments(slices[None], count, influence=len(self._aucs) * len(slices) < 2**18)
        auc, _ = segments.ranking(guesses.levels[:1], guesses.members[:1])
        self._aucs.append(auc.values)
        if segments.influence:
            variances = units.variances(np.asarray(auc.influence))
            self._variances.append(np.where(np.isnan(auc.values), np.nan, variances[0]))

    def _compare_targets(self, guesses: Guesses, slices: Codes) -> None:
        """Tally the share of its members that each of the first targets gives away."""
        wanted = max(_COMPARED_TARGETS - self._targets, 0)
        self._targets += len(guesses.levels)
        for levels, members in zip(guesses.levels[:wanted], guesses.members, strict=False):
            at = (slices * _LEVELS + levels)[members]
            counts = np.bincount(at, minlength=self._found[0].size).reshape(-1, _LEVELS)
            found = counts[:, ::-1].cumsum(axis=1)
            shares = found / np.maximum(found[:, -1:], 1)
            self._found[0] += shares
            self._found[1] += shares**2

    def _between_targets(self, place: int, point: int) -> float:
        """Return the variance that differing targets add to a point of a slice's curve."""
        compared = min(self._targets, _COMPARED_TARGETS)
        if point == 0 or compared < 2:  # the curve's first point accuses no row
            return 0.0
        total, squares = self._found[:, place, point - 1]
        return float(max(squares - total**2 / compared, 0) / (compared - 1) / self._targets)

    def audit(self, place: int, attack: AuditTally, rows: pd.DataFrame) -> Audit:
        """Of one slice. `rows` has the columns `exposure` and `exposed`."""
        inside = rows.loc[self._audited & (self._partition.codes == place), ["exposure", "exposed"]]
        counts = self._counts[place, :, ::-1]
        if not counts.any(axis=1).all():
            return Audit(attack.name, attack.signal, reason=attack.reason or _NO_REFERENCES)
        # A level is one threshold, so no point of the curve splits a tie.
        fpr, tpr = (np.append(0, each.cumsum()) / each.sum() for each in counts)
        shown = np.unique(fpr.searchsorted(np.logspace(-5, 0, 61), "right") - 1)
        shown = shown[(fpr[shown] > 0) & (tpr[shown] > 0)]
        found, intervals, reason = _no_rates(), _no_rates(), None
        units = max(float(np.mean(self._units, axis=0)[place]) / 2, 1)
        for rate in RATES:
            if rate * len(inside) < 1:
                reason = reason or _TOO_FEW.format(100 * rate, 1 / rate, len(inside))
                continue
            point = int(fpr.searchsorted(rate, "right")) - 1
            between = self._between_targets(place, point)
            found[str(rate)] = float(tpr[point])
            intervals[str(rate)] = share_found_interval(fpr, tpr, rate, units, between)
        auc, error = float(np.trapezoid(tpr, fpr)), self._standard_error(place)
        exposure = inside["exposure"].dropna()
        return Audit(
            attack.name,
            attack.signal,
            auc=auc,
            interval=None if error is None else interval(auc, error, len(inside) / 2),
            standard_error=error,
            tpr=found,
            tpr_interval=intervals,
            roc=Roc(fpr[shown].tolist(), tpr[shown].tolist()),
            rows=len(inside),
            exposure=float(exposure.mean()) if len(exposure) else None,
            exposed=int(inside["exposed"].sum()),
            reason=reason,
        )

    def _standard_error(self, place: int) -> float | None:
        variances, aucs = (np.array(each)[:, place] for each in (self._variances, self._aucs))
        variances, aucs = variances[~np.isnan(variances)], aucs[~np.isnan(aucs)]
        return standard_error(variances, aucs) if len(variances) else None


def _sums(signals: Signals, trained: NDArray[np.bool_]) -> Floats:
    """(2, 4, rows): trained on and held out; count, sum, sum of squares, sum of probabilities."""
    sums = np.empty((2, 4, signals.shape[1]))
    for part in chunks(signals.shape[1], len(signals)):
        values, inside = signals[:, part].astype(np.float64), trained[:, part].astype(np.float64)
        terms = (np.ones_like(values), values, values**2, 1 / (1 + np.exp(-values)))
        for side, mask in zip(sums, (inside, 1 - inside), strict=True):
            side[:, part] = [np.einsum("tr,tr->r", term, mask) for term in terms]
    return sums


class _Laws:
    """What the references say of each row's signal."""

    def __init__(self, sums: Floats) -> None:
        count, total, squares, probability = sums.transpose(1, 0, 2)
        mean = total / count
        scatter = np.maximum(squares - total * mean, 0)
        # The more alike the rows' variances are, the more their mean counts in each (empirical
        # Bayes: an inverse gamma law of ν degrees of freedom has a relative variance of 2/(ν−4)).
        pooled, fourth = (
            top.sum(axis=1, keepdims=True) / np.maximum(bottom.sum(axis=1, keepdims=True), 1)
            for top, bottom in ((scatter, count - 1), (scatter**2, count**2 - 1))
        )
        pooled += 1e-4
        prior = 4 + 2 / np.maximum(fourth / pooled**2 - 1, 0.01)
        freedom, width = count - 1 + prior, (scatter + prior * pooled) * (1 + 1 / count)
        self._mean, self._width, self._power, self._height, self._usual = (
            each.astype(np.float32)
            for each in (
                mean,
                width,
                (freedom + 1) / 2,
                np.log(freedom / width) / 2,
                np.maximum((probability / count).mean(axis=0), 1e-35),
            )
        )

    def attacks(self, signals: Signals) -> tuple[Signals, Signals]:
        """LiRA and RMIA, on scales that can be added.

        LiRA (Carlini et al. 2022) is the log of the ratio of two Student's t densities. RMIA
        (Zarifzadeh et al. 2024) is the rank, among the target's rows, of the label's probability
        over its mean in the references.
        """
        inside, outside = (
            height - power * np.log1p((signals - mean) ** 2 / width)
            for mean, width, power, height in zip(
                self._mean, self._width, self._power, self._height, strict=True
            )
        )
        span = _LEVELS // 4
        levels = _levels(np.log(expit(signals) / self._usual)) // 4
        at = levels + span * np.arange(len(signals))[:, None]
        counts = np.bincount(at.ravel(), minlength=span * len(signals)).reshape(-1, span)
        ranks = (counts.cumsum(axis=1) - counts / 2) / signals.shape[1]
        return np.arcsinh(inside - outside), logit(ranks.astype(np.float32)).ravel()[at]


def _typical(sizes: NDArray[Any]) -> float:
    usable = sizes[0][np.isfinite(sizes[0]) & (sizes[0] > 0)]
    return float(np.median(usable)) if len(usable) else 1.0


def _levels(values: Signals) -> NDArray[np.int16]:
    """Numbers below _LEVELS in the order of the values, each 0.4% wide: a half float's top bits.

    So a count of each level stands in for a sort of all targets' guesses.
    """
    bits = values.astype(np.float16).view(np.int16)
    return np.asarray(np.sign(bits) * ((bits & 0x7FFF) >> 2) + _LEVELS // 2)


def _logistic_weights(attacks: Signals, members: NDArray[np.bool_]) -> Floats:
    """Positive weights for the two attacks, which stay near a half each where rows are few."""
    signed = (attacks * (2.0 * members - 1)).reshape(2, -1)

    def cost(weights: Floats) -> tuple[float, Floats]:
        margins, shift = weights @ signed, weights - 0.5
        return np.logaddexp(0, -margins).sum() + shift @ shift, 2 * shift - signed @ expit(-margins)

    return np.asarray(minimize(cost, [0.5, 0.5], jac=True, bounds=[(0.01, None)] * 2).x)


def _wins(guesses: Guesses) -> Floats:
    """For each row: how often a target that trained on it outranks another; in how many tries."""
    members, doubled = guesses.members, 2 * guesses.levels
    places = np.arange(len(members))
    # With members last among equals, and then first: a tie counts for a half.
    last = places @ (np.sort(doubled + members, axis=0) & 1)
    first = places @ (~np.sort(doubled + ~members, axis=0) & 1)
    count = members.sum(axis=0)
    return np.stack([(last + first - count * (count - 1)) / 2, count * (len(members) - count)])
