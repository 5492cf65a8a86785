"""Read a run folder as evidence, one supersample at a time.

A supersample is one draw of n pairs of rows, and a flip is a training that repeats a split with the
rows of one pair swapped. A training's remarks are the small entries of its result, such as the
learner's warnings and the outcomes of checks.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from genbound.evidence import Evidence, Scores, Trainings
from genbound.evidence.paired import Flip, PairedTrainings
from genbound.execution.files import Arrays
from genbound.runs.folder import RunFolder
from genbound.runs.stored import NOT_STORED, StoredEvidence, stacked
from genbound.splits.forward import Period
from genbound.splits.paired import RELABELLED, REPEAT, Training
from genbound.threads import map_in_threads

__all__ = ["Evidence", "RunEvidence", "Scores", "Trainings"]


class RunEvidence(StoredEvidence):
    """The finished trainings of a run, and what is known about how the run went.

    An unfinished run is read in whole blocks, up to its first missing training. To skip a missing
    training would pick the splits by how they went.

    Attributes:
        trainings: how many trainings the evidence has.
        finished: whether that is all of the plan.
        timed: whether the run had a time limit.
        checked: whether the trainings that check the learner have finished too.
        has_forward_trainings: whether the run has `--time`, and every period's training is stored.
            Iterating does not yield those trainings: `forward_training` reads them.
    """

    def __init__(self, folder: RunFolder, owner: object = None) -> None:
        """Survey the folder's trainings."""
        super().__init__(folder, owner)
        self.manifest, self.spec, self.plan = folder.manifest, folder.spec, folder.plan
        self.exact = self.spec.exact
        # Only a run with a time limit records `n_share`, its share of δ for the choice of n.
        self.timed = self.manifest.n_share is not None

        self._usable: list[tuple[list[Training], list[Training]]] = []
        for number in range(len(self.plan.pairs)):
            splits, flips = self._survey(number)
            if splits:
                self._usable.append((splits, flips))
            if self.timed and len(splits) < self.spec.splits:
                break  # δ accounts only for a stop after a leading part of the plan.
        self.trainings = sum(len(splits) + len(flips) for splits, flips in self._usable)
        self.finished = self.trainings == len(self.plan.trainings)
        self.has_forward_trainings = self._survey_forward()
        self.repeatable = "repeatable" not in self.failed_checks
        self._checks = {key: self._read(key) for key in (REPEAT, RELABELLED)}
        self.checked = all(self._checks[key] is not None for key in self.manifest.checks)

    def __iter__(self) -> Iterator[PairedTrainings]:
        for splits, flips in self._usable:
            yield self._read_supersample(splits, flips)

    @property
    def delta_share(self) -> float:
        """The share of δ, the guarantee's chance of failing, that is left after a time limit.

        The limit chose n and where to stop, and those choices may depend on the rows.

        Half goes to the whole plan, and half is divided among the possible stops before its end.
        """
        if self.manifest.n_share is None:
            return 1.0
        stops = 1 if self.finished else len(self.plan.pairs) * len(self.plan.blocks)
        return self.manifest.n_share / (2 * stops)

    def of_one(self, key: str, result: Arrays) -> PairedTrainings:
        """Return a result that has just come in as a batch of one training, without scores."""
        return self._batch([self.plan.by_key[key]], [result])

    def forward_training(self, period: Period) -> Trainings:
        """Return the training that held out this period, as a batch of one."""
        return self._batch_of_splits([self._folder.store.read(period.key)])

    @cached_property
    def repeat(self) -> PairedTrainings | None:
        """The first training, and the same split trained again after the last; or None."""
        return self._beside_first(REPEAT) if self.finished or self.timed else None

    @cached_property
    def relabelled(self) -> PairedTrainings | None:
        """The first training, and the same split trained on wrong labels; or None."""
        return self._beside_first(RELABELLED)

    def _beside_first(self, check: Any) -> PairedTrainings | None:
        """Return the first training and its checking repeat as a batch of two, or None.

        `check` is the repeat's key: `REPEAT` or `RELABELLED`. Both trainings must be stored.
        """
        first, again = self.plan.trainings[0], self._checks[check]
        if again is None or not self.trainings:
            return None
        original = self._read(first.key)
        return None if original is None else self._batch([first, first], [original, again])

    def _survey_forward(self) -> bool:
        """Take note of the forward trainings' remarks, and return whether all are stored."""
        for key in self.manifest.periods:
            result = self._read(key)
            if result is None:
                return False
            if "scores" not in result and "score_summary" not in result:
                result.setdefault("no_scores", np.array(NOT_STORED))
            self._take_note(result)
        return bool(self.manifest.periods)

    def _survey(self, supersample: int) -> tuple[list[Training], list[Training]]:
        """Return a supersample's usable splits and flips, and take note of their remarks.

        Splits are usable in whole blocks, up to the first block that lacks one. A flip is usable
        only if its `base`, the split that it repeats, is.
        """
        planned = self.plan.splits(supersample)
        results: dict[Training, Arrays] = {}
        for start, end in pairwise([0, *np.cumsum(self.plan.blocks)]):
            block = self._remarks_until_missing(planned[start:end])
            if len(block) < end - start:
                break
            results |= block
        flips = [flip for flip in self.plan.flips(supersample) if flip.base < len(results)]
        flip_results = self._remarks_until_missing(flips)
        for remarks in (results | flip_results).values():
            self._take_note(remarks)
        return list(results), list(flip_results)

    def _remarks_until_missing(self, trainings: list[Training]) -> dict[Training, Arrays]:
        """Read results up to the first missing one. Keep only their single values and warnings."""
        remarks = {}
        for training in trainings:
            result = self._read(training.key)
            if result is None:
                break
            # A flip is not asked for class scores, so it is no fault if it has none.
            if training.kind == "flip":
                result.pop("no_scores", None)
            elif "scores" not in result and "score_summary" not in result:
                result.setdefault("no_scores", np.array(NOT_STORED))
            remarks[training] = {name: values for name, values in result.items() if values.ndim < 2}
        return remarks

    def _read_supersample(self, splits: list[Training], flips: list[Training]) -> PairedTrainings:
        """Read one supersample's trainings from disk, with their scores, checkpoints and flips."""
        read = self._folder.store.read
        keys = [split.key for split in splits]
        results = map_in_threads(read, keys, cells=len(splits) * 2 * self.plan.n)
        final = self._batch(splits, results)
        earlier_checkpoints = range(len(self.manifest.checkpoints) - 1)
        return replace(
            final,
            scores=None if self.no_scores else self._scores(self._labels_of(final.rows), results),
            earlier=tuple(self._batch(splits, results, place) for place in earlier_checkpoints),
            flips=tuple(
                Flip(flip.base, flip.flipped, self._batch([flip], [read(flip.key)]))
                for flip in flips
            ),
        )

    def _batch(
        self, trainings: list[Training], results: list[Arrays], checkpoint: int = -1
    ) -> PairedTrainings:
        """Stack the results of one supersample's trainings, at one checkpoint.

        A split's coins say which row of each pair trains. The class probabilities are kept only
        where the bounds read them: if labels were drawn from them, or if the loss reads them and
        the run has trainings that differ in one coin. `PairedTrainings` explains the other arrays.
        """
        number = trainings[0].supersample
        supersample = self.plan.supersample(number, self.groups)
        coins = np.stack([self.plan.coins(training) for training in trainings])
        labels = self._labels_of(supersample.rows)
        predictions = stacked(results, "predictions", checkpoint)
        losses, clipped = self._losses(labels, results, checkpoint)
        probabilities = None
        if self.spec.draw_labels or (self.loss_of_scores and (self.spec.flips or self.exact)):
            probabilities = stacked(results, "scores", checkpoint)
        whole_blocks = int(np.searchsorted(np.cumsum(self.plan.blocks), len(trainings), "right"))
        return PairedTrainings(
            rows=supersample.rows,
            units=supersample.slots,
            blocks=self.plan.blocks[:whole_blocks],
            trained=supersample.trained(coins),
            losses=losses,
            own_units=self.own_units,
            clipped=clipped,
            labels=labels,
            predictions=predictions,
            supersample=number,
            coins=coins,
            outputs=losses if self.loss_of_scores or self.own_units else predictions,
            loss_of_scores=self.loss_of_scores,
            probabilities=probabilities,
            hypotheses=stacked(results, "hypothesis", checkpoint),
            gradients=stacked(results, "gradients", checkpoint),
        )
