"""How large are the training loss, the held-out loss and the gap between them?"""

from dataclasses import dataclass

import numpy as np

from genbound.cautions import about_run
from genbound.evidence import Evidence, Trainings
from genbound.findings.question import AnalysisOptions, Question, Record, Results
from genbound.stats.sides import Losses, LossTally

_MUCH_CLIPPED = 0.1  # The user is warned if this share of the held-out losses was cut down to 1.


@dataclass(frozen=True)
class LossFigures:
    """Which loss scored the predictions.

    Attributes:
        scale: the raw loss that counts as 1, if the loss had to be scaled into [0, 1].
        scale_from_data: whether genbound chose that scale from the labels.
        clipped_share: the share of all losses that were larger than the scale.
        baseline: the loss of always predicting the majority class, or the median.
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


class LossQuestion(Question[Trainings]):
    """Averages the losses. Later questions read each training's own loss from `tally`."""

    topic = "losses"

    def __init__(self, evidence: Evidence, options: AnalysisOptions) -> None:
        """Start two empty tallies: in `tally` each group weighs the same, in the other each row."""
        super().__init__(evidence, options)
        self.tally, self._by_row = LossTally(), LossTally()
        self._baselines: list[float] = []
        self._clipped_shares: list[tuple[float, float]] = []  # of all losses, and of held-out ones

    def add(self, trainings: Trainings) -> None:
        """Add a batch's losses, the loss of a constant guess, and the share that was clipped."""
        self.tally.add_units(trainings)
        if self.evidence.groups is not None:
            self._by_row.add_rows(trainings, np.zeros_like(trainings.rows))
        weights = 1 / np.bincount(trainings.units)[trainings.units]
        if self.evidence.members is not None:  # The test rows may differ from the training rows.
            weights = weights * ~trainings.trained[0]
        baseline = self.evidence.baseline_losses[trainings.rows]
        self._baselines.append(float(np.average(baseline, weights=weights)))
        clipped = trainings.clipped
        if clipped is not None:
            self._clipped_shares.append((clipped.mean(), clipped.mean(where=~trainings.trained)))

    def finish(self, results: Results) -> LossRecord:
        """Return the mean losses and the gap, and warn if many held-out losses were clipped."""
        loss, baseline = self.evidence.loss, float(np.mean(self._baselines))
        clipped, heldout_clipped = np.mean(self._clipped_shares or [(0, 0)], axis=0).tolist()
        if heldout_clipped >= _MUCH_CLIPPED:
            results.warnings.append(about_run.MuchClipped(heldout_clipped))
        definition = (loss.name, loss.formula, loss.scale, loss.scale_from_data)
        return LossRecord(
            **vars(self.tally.losses()),
            loss=LossFigures(*definition, clipped, heldout_clipped, baseline),
            by_row=None if self.evidence.groups is None else self._by_row.losses(),
            by_supersample=[
                {"train_loss": train, "heldout_loss": heldout, "gap": heldout - train}
                for train, heldout in self.tally.by_batch().T.tolist()
            ],
        )
