"""How well an attack's guesses tell members from other rows: its ROC curve and its AUC.

A target is a model that is attacked, and its members are the rows that trained it. A part is a
subset of the rows, such as a subgroup, that gets its own figures. A level is the attack's
confidence that a row is a member, as a whole number.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from genbound.information.indexing import chunks
from genbound.stats.arrays import Codes, Floats, Mask
from genbound.stats.attack import LEVELS, Guesses
from genbound.stats.influence import RowParts, Segments, Units
from genbound.stats.intervals import interval, share_found_interval, standard_error

RATES = (0.01, 0.001)  # of false positives
LEAST_EXPOSURE = 0.9  # the attack's AUC on a single row from which that row counts as exposed
_COMPARED_TARGETS = 50  # The first so many show how much the targets differ.
# The next three say why a figure of the attack is missing.
_NO_REFERENCES = (
    "The attack learns from other blocks of ten splits than its target's, and no row is in two. "
    "Use --splits 20 or more: the run is extended, not repeated."
)
_TOO_FEW = "A false positive rate of {:g}% needs {:,.0f} rows, and {} were audited."
_TOO_FEW_TESTED = "A false positive rate of {:g}% needs {:,.0f} test rows, and there are {}."


@dataclass(frozen=True)
class Roc:
    """Points of a ROC curve: the false and the true positive rates."""

    fpr: list[float] = field(default_factory=list)
    tpr: list[float] = field(default_factory=list)


def _no_rates() -> dict[str, Any]:
    return dict.fromkeys(map(str, RATES))


@dataclass(frozen=True)
class Audit:
    """How well the attack tells the rows that trained a model from the others.

    Attributes:
        attack: the attack's name.
        signal: what it read: "probabilities", "margins", "labels", "errors" or "losses".
        auc: its AUC over all targets together, with an `interval` and a `standard_error`.
        tpr: the share of the members that it finds, by the rate of false positives.
        rows: how many rows had references, and so were attacked.
        exposure: the mean of those rows' own AUCs.
        exposed: how many rows have an AUC of `threshold` or more, beyond chance.
        reason: why a figure is None.
    """

    attack: str
    signal: str
    auc: float | None = None
    interval: list[float] | None = None
    standard_error: float | None = None
    tpr: dict[str, float | None] = field(default_factory=_no_rates)
    tpr_interval: dict[str, list[float] | None] = field(default_factory=_no_rates)
    roc: Roc = field(default_factory=Roc)
    rows: int = 0
    exposure: float | None = None
    exposed: int | None = 0
    threshold: float = LEAST_EXPOSURE
    notes: list[str] = field(default_factory=list)
    reason: str | None = None


class RocTally:
    """Keeps the attack's ROC curve in each part of the rows, over all targets together."""

    def __init__(self, parts: RowParts) -> None:
        """Start with no guesses counted, for each part of the rows."""
        self._parts = parts
        self._counts = np.zeros((parts.count, 2, LEVELS), dtype=np.int64)  # others, members
        self._attacked = np.zeros(len(parts.codes), dtype=bool)
        self._targets = 0
        # Each of these lists gets an array with an entry for each part, block after block.
        self._aucs: list[Floats] = []  # of the block's first training
        self._variances: list[Floats] = []  # of that AUC
        self._effective_sizes: list[Floats] = []
        # For the first targets: the sum of the shares of members found, and of their squares.
        self._share_sums = np.zeros((2, parts.count, LEVELS))

    def add(self, guesses: Guesses) -> None:
        """Add the guesses at one block of trainings.

        The guesses are counted by part, by membership and by level, which is all that the curve
        needs. The block's first training also gives an AUC and its variance, for the interval.
        """
        count, parts = self._parts.count, self._parts.codes[guesses.rows]
        self._attacked[guesses.rows] = True
        for chunk in chunks(len(guesses.levels), len(parts), 2**22):
            cells = (2 * parts + guesses.members[chunk]) * LEVELS + guesses.levels[chunk]
            counts = np.bincount(cells.ravel(), minlength=self._counts.size)
            self._counts += counts.reshape(self._counts.shape)
        self._compare_targets(guesses, parts)
        units = Units(guesses.units, parts, count)
        self._effective_sizes.append(units.effective_sizes())
        # The variance hardly differs between targets, so the first few give it.
        is_early = len(self._aucs) * len(parts) < 2**18
        segments = Segments(parts[None], count, with_influence=is_early)
        auc, _ = segments.ranking(guesses.levels[:1], guesses.members[:1])
        self._aucs.append(auc.values)
        if is_early:
            variances = units.variances(np.asarray(auc.influence))
            self._variances.append(np.where(np.isnan(auc.values), np.nan, variances[0]))

    def _compare_targets(self, guesses: Guesses, parts: Codes) -> None:
        """Add up the share of members found in each of the first 50 models, at every threshold.

        How much those shares vary shows how much the models differ, which widens the intervals.
        """
        wanted = max(_COMPARED_TARGETS - self._targets, 0)
        self._targets += len(guesses.levels)
        for levels, members in zip(guesses.levels[:wanted], guesses.members, strict=False):
            cells = (parts * LEVELS + levels)[members]
            counts = np.bincount(cells, minlength=self._share_sums[0].size).reshape(-1, LEVELS)
            found = counts[:, ::-1].cumsum(axis=1)
            shares = found / np.maximum(found[:, -1:], 1)
            self._share_sums[0] += shares
            self._share_sums[1] += shares**2

    def audit(self, blank: Audit, exposure: Floats, exposed: Mask | None, part: int = 0) -> Audit:
        """Return the audit of one part.

        Lowering the threshold level by level gives the curve: `fpr` is the share of non-members
        that are accused, and `tpr` the share of members. From it come the AUC, and the share of
        members found at each of the low false positive `RATES`. The intervals count independent
        units, which are fewer than the rows if there are groups.

        Args:
            blank: an audit without figures, which names the attack and its signal.
            exposure: the attack's AUC on each single row of the data.
            exposed: whether each row of the data is exposed, or None if that was not judged.
            part: the part's number.
        """
        counts = self._counts[part, :, ::-1]
        if not counts.any(axis=1).all():
            return replace(blank, reason=blank.reason or _NO_REFERENCES)
        inside = self._attacked & (self._parts.codes == part)
        rows = int(inside.sum())
        # A level is one threshold, so no point of the curve splits a tie.
        fpr, tpr = (np.append(0, side.cumsum()) / side.sum() for side in counts)
        # Only some points are reported, evenly spaced on a logarithmic axis.
        shown = np.unique(fpr.searchsorted(np.logspace(-5, 0, 61), "right") - 1)
        shown = shown[(fpr[shown] > 0) & (tpr[shown] > 0)]
        shares, intervals, reason = _no_rates(), _no_rates(), None
        member_share = counts[1].sum() / counts.sum()
        units = float(np.mean(self._effective_sizes, axis=0)[part])
        members, others = max(units * member_share, 1), max(units * (1 - member_share), 1)
        # Over many targets every row is a non-member in some. One target has only its own.
        is_single = self._targets == 1
        other_rows = int(counts[0].sum()) if is_single else rows
        other_units = (others, others if is_single else 2 * others)
        for rate in RATES:
            if rate * other_rows < 1:
                too_few = _TOO_FEW_TESTED if is_single else _TOO_FEW
                reason = reason or too_few.format(100 * rate, 1 / rate, other_rows)
                continue
            point = int(fpr.searchsorted(rate, "right")) - 1
            between = self._variance_between_targets(part, point)
            shares[str(rate)] = float(tpr[point])
            intervals[str(rate)] = share_found_interval(
                fpr, tpr, rate, members, between, other_units
            )
        auc, error = float(np.trapezoid(tpr, fpr)), self._standard_error(part)
        rarer_side = rows * min(member_share, 1 - member_share)
        exposures = exposure[inside & ~np.isnan(exposure)]
        return replace(
            blank,
            auc=auc,
            interval=None if error is None else interval(auc, error, rarer_side),
            standard_error=error,
            tpr=shares,
            tpr_interval=intervals,
            roc=Roc(fpr[shown].tolist(), tpr[shown].tolist()),
            rows=rows,
            exposure=float(exposures.mean()) if len(exposures) else None,
            exposed=None if exposed is None else int(exposed[inside].sum()),
            reason=reason,
        )

    def _variance_between_targets(self, part: int, point: int) -> float:
        """Return the variance that differing targets add to a point of a part's curve."""
        compared = min(self._targets, _COMPARED_TARGETS)
        if point == 0 or compared < 2:  # The curve's first point accuses no row.
            return 0.0
        total, squares = self._share_sums[:, part, point - 1]
        return float(max(squares - total**2 / compared, 0) / (compared - 1) / self._targets)

    def _standard_error(self, part: int) -> float | None:
        """Return the standard error of a part's AUC, or None if no training gave it an AUC."""
        variances, aucs = np.array(self._variances)[:, part], np.array(self._aucs)[:, part]
        variances, aucs = variances[~np.isnan(variances)], aucs[~np.isnan(aucs)]
        return standard_error(variances, aucs) if len(variances) else None
