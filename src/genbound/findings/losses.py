"""How large are the training loss, the held-out loss and the gap between them?"""

import math
from dataclasses import dataclass, replace

import numpy as np

from genbound.cautions import about_run
from genbound.evidence import Evidence, Trainings
from genbound.findings.question import AnalysisOptions, Question, Record, Results
from genbound.stats.intervals import Spread
from genbound.stats.sides import Losses, LossTally
from genbound.stats.tails import tail_step, widened_towards_tail

_MUCH_CLIPPED = 0.1  # The user is warned if this share of the held-out losses was cut down to 1.
_INFINITE = "Some losses are infinite, so a mean that includes them has no value."


@dataclass(frozen=True)
class LossFigures:
    """Which loss scored the predictions.

    Attributes:
        scale: the raw loss that counts as 1, if the loss had to be scaled into [0, 1].
        scale_from_data: whether genbound chose that scale from the labels.
        clipped_share: the share of all losses that were larger than the scale.
        baseline: the loss of always predicting the majority class, or the median. Without labels
            it is the loss before training, or NaN if the learner is not pretrained.
    """

    name: str
    formula: str
    scale: float | None
    scale_from_data: bool
    clipped_share: float
    heldout_clipped_share: float
    baseline: float


@dataclass(frozen=True)
class LossRecord(Losses, Record):
    """The losses, in which each group weighs the same. In `by_row`, each row does instead."""

    loss: LossFigures
    by_row: Losses | None  # None unless there are groups
    by_supersample: list[dict[str, float]]

    def definition(self) -> str:
        """Say which loss this is, and how it was scaled and weighted."""
        loss = self.loss
        sentences = [f"Loss: {loss.formula}."]
        if loss.scale is not None:
            origin = "chosen from the labels" if loss.scale_from_data else "yours"
            sentences.append(
                f"The scale is {origin}; {loss.clipped_share:.1%} of all losses were clipped, "
                f"and {loss.heldout_clipped_share:.1%} of the held-out ones."
            )
        if self.by_row:
            sentences.append("Each group counts equally; within a class, each row does.")
        return " ".join(sentences)

    @property
    def judged_gap(self) -> Spread:
        """The gap in a loss from 0 to 1, which fixed limits can judge."""
        return self.gap

    @property
    def heldout_in_unit_range(self) -> float:
        """The held-out loss, from 0 to 1.

        Duplicate rows withhold the guarantee if their share is large beside this loss.
        """
        return self.heldout_loss.mean

    def scaling(self) -> str:
        """Say which loss the bounds and the guarantee are for, if it is not the reported one."""
        return ""


@dataclass(frozen=True)
class OwnLossFigures(LossFigures):
    """Which loss a model without labels gave. Only the bounds and the guarantee use its `scale`.

    Attributes:
        scaled_formula: the loss that the bounds and the guarantee are for, if there is a scale.
        spread: the interquartile range of the held-out losses.
        reason: why some mean has no value.
    """

    scaled_formula: str | None
    spread: float
    reason: str | None


@dataclass(frozen=True)
class OwnLossRecord(LossRecord):
    """The losses of models without labels, in their own units.

    Attributes:
        scaled_losses: the losses that the bounds and the guarantee are for, if there is a scale.
        standardized_gap: the gap once the losses are in [0, 1], by `Evidence.standardized`.
    """

    loss: OwnLossFigures
    scaled_losses: Losses | None
    standardized_gap: Spread

    def definition(self) -> str:
        """Say which loss this is, and how it was weighted."""
        weighting = " Each group counts equally." if self.by_row else ""
        return f"Loss: {self.loss.formula}, not scaled or clipped.{weighting}"

    @property
    def judged_gap(self) -> Spread:
        """The gap in the standardized loss, which does not depend on the loss's units."""
        return self.standardized_gap

    @property
    def heldout_in_unit_range(self) -> float:
        """The scaled held-out loss. Without a scale it is 0, the strictest on duplicate rows."""
        return self.scaled_losses.heldout_loss.mean if self.scaled_losses else 0.0

    def scaling(self) -> str:
        """Name the scale, and the share of the losses that it clips."""
        loss = self.loss
        return (
            f"It is for the scaled loss, {loss.scaled_formula}, which clips "
            f"{loss.clipped_share:.1%} of all losses and {loss.heldout_clipped_share:.1%} of the "
            "held-out ones."
        )


def as_scaled(results: Results) -> Results:
    """Return the results with the losses that the bounds are for, in place of the reported ones."""
    record = results[LossRecord]
    if isinstance(record, OwnLossRecord) and record.scaled_losses:
        return results.with_records(replace(record, **vars(record.scaled_losses)))
    return results


class LossQuestion(Question[Trainings]):
    """Averages the losses. Later questions read each training's own loss from the tallies.

    Attributes:
        scaled, standardized: tallies of the losses in [0, 1], as the methods of `Evidence` with
            these names give them. With labels, both are the tally of the reported losses.
    """

    topic = "losses"

    def __init__(self, evidence: Evidence, options: AnalysisOptions) -> None:
        """Start the empty tallies. In all but `_by_row`, each group weighs the same."""
        super().__init__(evidence, options)
        self._tally, self._by_row = LossTally(), LossTally()
        self.scaled = self.standardized = self._tally
        if evidence.own_units:
            self.scaled, self.standardized = LossTally(), LossTally()
        self._baselines: list[float] = []
        self._tail_steps: list[tuple[float, float]] = []  # in training and held out
        self._clipped_shares: list[tuple[float, float]] = []  # of all losses, and of held-out ones

    def add(self, trainings: Trainings) -> None:
        """Add a batch's losses, the loss of a constant guess, and the share that was clipped."""
        self._tally.add_units(trainings)
        if self.evidence.own_units:
            self._tail_steps.append(_tail_steps(trainings))
            self.standardized.add_units(self.evidence.standardized(trainings))
            if self.evidence.has_scale:
                self.scaled.add_units(self.evidence.scaled(trainings))
        if self.evidence.groups is not None:
            all_in_one_part = np.zeros_like(trainings.rows)
            self._by_row.add_rows(trainings, all_in_one_part)
        weights = 1 / np.bincount(trainings.units)[trainings.units]
        # In an audit, the batch is the one audited model. The constant guess is scored on its test
        # rows alone, which may differ from its training rows.
        if self.evidence.members is not None:
            weights = weights * ~trainings.trained[0]
        baseline = self.evidence.baseline_losses[trainings.rows]
        if self.evidence.own_units:
            baseline = np.where(np.isfinite(baseline), baseline, np.nan)
        self._baselines.append(float(np.average(baseline, weights=weights)))
        clipped = trainings.clipped
        if clipped is not None:
            self._clipped_shares.append((clipped.mean(), clipped.mean(where=~trainings.trained)))

    def finish(self, results: Results) -> LossRecord:
        """Return the mean losses and the gap, and warn if many held-out losses were clipped."""
        loss, baseline = self.evidence.loss, float(np.mean(self._baselines))
        clipped, heldout_clipped = np.mean(self._clipped_shares or [(0, 0)], axis=0).tolist()
        if heldout_clipped >= _MUCH_CLIPPED:
            own_units = self.evidence.own_units
            kind = about_run.MuchClippedForBounds if own_units else about_run.MuchClipped
            results.warnings.append(kind(heldout_clipped))
        definition = (loss.name, loss.formula, loss.scale, loss.scale_from_data)
        record = LossRecord(
            **vars(self._tally.losses()),
            loss=LossFigures(*definition, clipped, heldout_clipped, baseline),
            by_row=None if self.evidence.groups is None else self._by_row.losses(),
            by_supersample=[
                {"train_loss": train, "heldout_loss": heldout, "gap": heldout - train}
                for train, heldout in self._tally.by_batch().T.tolist()
            ],
        )
        return self._in_own_units(record, results) if self.evidence.own_units else record

    def _in_own_units(self, record: LossRecord, results: Results) -> OwnLossRecord:
        """Return the record with what a loss in its own units adds, and warn of infinite losses."""
        evidence, loss = self.evidence, self.evidence.loss
        is_infinite = math.isnan(record.gap.mean)
        if is_infinite:
            results.warnings.append(about_run.InfiniteLosses())
        formula = "the model's own" if loss.name == "loss" else f"the {loss.name}"
        figures = OwnLossFigures(
            **vars(replace(record.loss, formula=formula)),
            scaled_formula=loss.scaled_formula if evidence.has_scale else None,
            spread=evidence.yardstick.spread,
            reason=_INFINITE if is_infinite else None,
        )
        # A loss without an upper limit can be too skewed for a symmetric interval.
        train_step, heldout_step = np.mean(self._tail_steps, axis=0).tolist()
        record = replace(
            record,
            train_loss=widened_towards_tail(record.train_loss, train_step),
            heldout_loss=widened_towards_tail(record.heldout_loss, heldout_step),
            gap=widened_towards_tail(record.gap, heldout_step - train_step),
        )
        return OwnLossRecord(
            **vars(replace(record, loss=figures)),
            scaled_losses=self.scaled.losses() if evidence.has_scale else None,
            standardized_gap=self.standardized.losses().gap,
        )


def _tail_steps(trainings: Trainings) -> tuple[float, float]:
    """Return how far an outlying unit moves one training's mean loss, in training and held out."""
    units = trainings.by_unit()
    if not np.isfinite(units.losses).all():
        return 0.0, 0.0
    steps = [
        [tail_step(losses[side]) if side.any() else 0.0 for side in (trained, ~trained)]
        for losses, trained in zip(units.losses, units.trained, strict=True)
    ]
    train, heldout = np.mean(steps, axis=0).tolist()
    return train, heldout
