"""Does each training start afresh, and learn only from the rows that it is given?"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from genbound.cautions import Caution, about_learner
from genbound.evidence.paired import PairedTrainings
from genbound.findings.losses import LossQuestion
from genbound.findings.question import PAIRS, Question, Record, Results
from genbound.runs.evidence import RunEvidence
from genbound.runs.relabelling import agree, losses_agree
from genbound.runs.spec import count_units
from genbound.stats.state import follows_other_coins, judge_repeat


@dataclass(frozen=True)
class StateRecord(Record):
    """Whether the learner carries state between trainings. If so, every figure is too good."""

    carried_state: bool


class StateQuestion(Question[PairedTrainings]):
    """Tests whether one training influences another, which would make every figure too good.

    It reads the first supersample, and the extra trainings that repeat the run's first one.
    """

    topic, needs = "carried_state", (PAIRS,)
    evidence: RunEvidence
    _follows_other_coins = False
    _is_one_model = False  # whether all trainings gave the same answers, and not a constant one

    def add(self, trainings: PairedTrainings) -> None:
        """Look in the first supersample for signs that trainings influence each other.

        One sign is that a model does better on the held-out rows that another model trained on. The
        other is that all models give the very same answers.
        """
        if trainings.supersample > 0 or self.evidence.exact:
            return
        coins, trainings = trainings.coins, self.evidence.standardized(trainings)
        self._follows_other_coins = follows_other_coins(coins, trainings.train_losses(~coins))
        predictions = trainings.losses if trainings.predictions is None else trainings.predictions
        answers = trainings.scores.log_odds if trainings.scores else predictions
        self._is_one_model = bool((answers == answers[0]).all() and np.ptp(predictions))

    def finish(self, results: Results) -> StateRecord:
        """Return whether the learner carries state, and put any warnings before all others."""
        cautions = list(self._signs_of_state(results))
        carried_state = any(isinstance(each, about_learner.CarriedState) for each in cautions)
        if carried_state:
            results.rows["carried_state"] = True  # rows.csv may be read without the report.
        elif self._ignores_rows():
            own_units = self.evidence.own_units
            cautions.append(
                about_learner.IgnoresFeatures() if own_units else about_learner.IgnoresRows()
            )
        results.warnings[:0] = cautions
        return StateRecord(carried_state)

    def _signs_of_state(self, results: Results) -> Iterator[Caution]:
        """Yield a warning for each sign that a training profited from an earlier one.

        Beside what `add` found, this compares the run's first training with its repeat, which was
        trained on the same rows after the run's last training.
        """
        evidence, spec, twice = self.evidence, self.evidence.spec, self.evidence.repeat
        if self._follows_other_coins:
            yield about_learner.CarriedState()
        elif twice:
            # A pair's coin picks the row that trains, so the opposite coins give held-out losses.
            judged = evidence.standardized(twice)
            sides = [judged.train_losses(twice.coins), judged.train_losses(~twice.coins)]
            first, repeat = np.stack(sides, axis=1)
            heldout = results[LossQuestion].standardized.heldout_by_training()
            if spec.n < count_units(len(evidence.ids), evidence.groups) // 2:
                # Supersamples of a larger table differ in difficulty, which looks like a trend.
                heldout = heldout[: spec.splits]
            caution = judge_repeat(first, repeat, heldout[1:], spec.exact and evidence.repeatable)
            if isinstance(caution, about_learner.RepeatDiffers):  # It quotes the reported losses.
                caution = about_learner.RepeatDiffers(
                    *twice.train_losses(~twice.coins).mean(axis=1).tolist()
                )
            if caution:
                yield caution
            # To choose n, a time limit ran trial trainings, which may have left state behind.
            if self._is_one_model and (evidence.manifest.n_share or 1) < 1:
                yield about_learner.SameModel()

    def _ignores_rows(self) -> bool:
        """Return whether the learner answers the same after training on wrong labels, or rows."""
        twice = self.evidence.relabelled
        if twice is None or self.evidence.manifest.pretrained_elsewhere:
            return False
        if self.evidence.own_units:
            return losses_agree(*self.evidence.standardized(twice).losses[:, ~twice.trained[0]])
        _, predictions = twice.labels_and_predictions()
        from_right, from_wrong = predictions[:, ~twice.trained[0]]
        return agree(from_right, from_wrong, classifies=bool(self.evidence.classes))


def carries_state(results: Results) -> bool:
    """Return whether the learner was tested for state between trainings, and found to carry it."""
    return StateRecord in results and results[StateRecord].carried_state
