"""Read a run folder as evidence, one supersample at a time."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genbound.evidence import Evidence, Scores, Trainings
from genbound.evidence.paired import Flip, PairedTrainings
from genbound.execution.files import Arrays, DamagedFileError
from genbound.runs.folder import RunFolder
from genbound.runs.outputs import summarize_scores
from genbound.runs.plan import RELABELLED, REPEAT, Training

__all__ = ["Evidence", "RunEvidence", "Scores", "Trainings"]

_NOT_STORED = "No scores were stored for some trainings. Measure again in a new folder."


class RunEvidence(Evidence):
    """The finished trainings of a run, and what is known about how the run went.

    An unfinished run is read in whole blocks, up to its first missing training. To skip a missing
    training would pick the splits by how they went.

    Attributes:
        trainings: how many trainings the evidence has.
        finished: whether that is all of the plan.
        timed: whether the run had a time limit.
        checked: whether the trainings that check the learner have finished too.
        failed_checks: those of "rowwise", "isolated" and "repeatable" that the learner failed.
        learner_warnings: how often the learner raised each warning.
        no_gradients: why the steps of SGLD give no bound, if the learner said so.
        damaged: the names of the files that could not be read.
    """

    labels: NDArray[Any]

    def __init__(self, folder: RunFolder, owner: object = None) -> None:
        """Survey the folder. A temporary folder lives as long as its `owner`, so that is kept."""
        self._folder, self._owner = folder, owner
        self.manifest, self.spec, self.plan = folder.manifest, folder.spec, folder.plan
        super().__init__(
            ids=pd.Index(folder.data["ids"]),
            loss=self.manifest.loss,
            baseline_losses=folder.data["baseline_losses"],
            classes=self.manifest.classes,
            labels=folder.data["targets"],
            groups=folder.data.get("groups"),
            no_scores=None if self.manifest.classes else "Regression has no class scores.",
            loss_of_scores="loss_of_scores" in self.manifest.extras,
            exact=self.spec.exact,
        )
        self.no_gradients: str | None = None
        self.failed_checks: set[str] = set()
        self.learner_warnings = Counter[str]()
        self.damaged: list[str] = []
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
        self.repeatable = "repeatable" not in self.failed_checks
        self._checks = {key: self._read(key) for key in (REPEAT, RELABELLED)}
        self.checked = all(self._checks[key] is not None for key in self.manifest.checks)

    def __iter__(self) -> Iterator[PairedTrainings]:
        for splits, flips in self._usable:
            yield self._read_supersample(splits, flips)

    @property
    def delta_share(self) -> float:
        """The share of δ that is left after a time limit has chosen n and where to stop.

        Half goes to the whole plan, and half is divided among the possible stops before its end.
        """
        if self.manifest.n_share is None:
            return 1.0
        stops = 1 if self.finished else len(self.plan.pairs) * len(self.plan.blocks)
        return self.manifest.n_share / (2 * stops)

    def of_one(self, key: str, result: Arrays) -> PairedTrainings:
        """Return a result that has just come in as a batch of one training, without scores."""
        return self._batch([self.plan.by_key[key]], [result])

    @cached_property
    def repeat(self) -> PairedTrainings | None:
        """The first training, and the same split trained again after the last; or None."""
        return self._beside_first(REPEAT) if self.finished or self.timed else None

    @cached_property
    def relabelled(self) -> PairedTrainings | None:
        """The first training, and the same split trained on wrong labels; or None."""
        return self._beside_first(RELABELLED)

    def _beside_first(self, check: Any) -> PairedTrainings | None:
        first, again = self.plan.trainings[0], self._checks[check]
        if again is None or not self.trainings:
            return None
        original = self._read(first.key)
        return None if original is None else self._batch([first, first], [original, again])

    def _read(self, key: str) -> Arrays | None:
        """Return a stored result, or None if it is missing or damaged."""
        try:
            return self._folder.store.read(key) if key in self._folder.store else None
        except DamagedFileError:
            self.damaged.append(self._folder.store.path(key).name)
            return None

    def _survey(self, supersample: int) -> tuple[list[Training], list[Training]]:
        """Return a supersample's usable splits and flips, and take note of their remarks."""
        planned = self.plan.splits(supersample)
        results: dict[Training, Arrays] = {}
        for start, end in pairwise([0, *np.cumsum(self.plan.blocks)]):
            block = self._remarks_until_gap(planned[start:end])
            if len(block) < end - start:
                break
            results |= block
        flips = [flip for flip in self.plan.flips(supersample) if flip.base < len(results)]
        flip_results = self._remarks_until_gap(flips)
        for remarks in (results | flip_results).values():
            self._take_note(remarks)
        return list(results), list(flip_results)

    def _remarks_until_gap(self, trainings: list[Training]) -> dict[Training, Arrays]:
        """Read results up to the first missing one. Keep only their single values and warnings."""
        remarks = {}
        for training in trainings:
            result = self._read(training.key)
            if result is None:
                break
            if training.kind == "flip":
                result.pop("no_scores", None)
            elif "scores" not in result and "score_summary" not in result:
                result.setdefault("no_scores", np.array(_NOT_STORED))
            remarks[training] = {name: values for name, values in result.items() if values.ndim < 2}
        return remarks

    def _take_note(self, remarks: Arrays) -> None:
        checks = remarks.keys() & {"rowwise", "isolated", "repeatable"}
        self.failed_checks |= {name for name in checks if not remarks[name]}
        self.learner_warnings.update(np.asarray(remarks.get("warnings", ())).tolist())
        self.margins |= "margins" in remarks
        if "no_scores" in remarks:
            self.no_scores = self.no_scores or str(remarks["no_scores"])
        if "no_gradients" in remarks:
            self.no_gradients = self.no_gradients or str(remarks["no_gradients"])

    def _read_supersample(self, splits: list[Training], flips: list[Training]) -> PairedTrainings:
        read = self._folder.store.read
        results = [read(split.key) for split in splits]
        final = self._batch(splits, results)
        earlier_checkpoints = range(len(self.manifest.checkpoints) - 1)
        return replace(
            final,
            scores=None if self.no_scores else self._scores(self.labels[final.rows], results),
            earlier=tuple(self._batch(splits, results, place) for place in earlier_checkpoints),
            flips=tuple(
                Flip(flip.base, flip.flipped, self._batch([flip], [read(flip.key)]))
                for flip in flips
            ),
        )

    def _batch(
        self, trainings: list[Training], results: list[Arrays], checkpoint: int = -1
    ) -> PairedTrainings:
        """Stack the results of one supersample's trainings, at one checkpoint."""
        number = trainings[0].supersample
        supersample = self.plan.supersample(number, self.groups)
        coins = np.stack([self.plan.coins(training) for training in trainings])
        labels = self.labels[supersample.rows]
        predictions = _stacked(results, "predictions", checkpoint)
        if self.loss.stored:
            raw_losses = _stacked(results, "losses", checkpoint)
        else:
            raw_losses = self.loss.of_predictions(labels, predictions)
        losses = self.loss.clip(raw_losses)
        probabilities = None
        if self.spec.draw_labels or (self.loss_of_scores and (self.spec.flips or self.exact)):
            probabilities = _stacked(results, "scores", checkpoint)
        whole_blocks = int(np.searchsorted(np.cumsum(self.plan.blocks), len(trainings), "right"))
        return PairedTrainings(
            rows=supersample.rows,
            units=supersample.slots,
            blocks=self.plan.blocks[:whole_blocks],
            trained=supersample.trained(coins),
            losses=losses,
            clipped=raw_losses > (self.loss.scale or 1),
            labels=labels,
            predictions=predictions,
            supersample=number,
            coins=coins,
            outputs=losses if self.loss_of_scores else predictions,
            loss_of_scores=self.loss_of_scores,
            probabilities=probabilities,
            hypotheses=_stacked(results, "hypothesis", checkpoint),
            gradients=_stacked(results, "gradients", checkpoint),
        )

    def _scores(self, labels: NDArray[Any], results: list[Arrays]) -> Scores:
        """Gather the scores of the last checkpoint."""
        summaries = np.empty((3, len(results), len(labels)), np.float32)
        ranks = {}
        for line, result in enumerate(results):
            if "scores" in result:
                scores = result["scores"][-1]
                summaries[:, line] = summarize_scores(scores, labels, margins=self.margins)
            else:
                summaries[:, line] = result["score_summary"][-1]
            if "score_ranks" in result:
                ranks[line] = result["score_ranks"][-1]
        log_odds, top, squares = summaries
        return Scores(self.margins, log_odds, top, squares, _stacked(results, "scores", -1), ranks)


def _stacked(results: list[Arrays], name: str, checkpoint: int) -> Any:
    """Return the named array with a line for each result, or None if some result lacks it."""
    if all(name in result for result in results):
        return np.stack([result[name][checkpoint] for result in results])
    return None
