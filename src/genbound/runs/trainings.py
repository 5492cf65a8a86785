"""A training fits the learner on a split's training rows, and predicts all of its rows."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from genbound.data.dataset import Dataset, Features, take_rows
from genbound.errors import GenboundError
from genbound.execution.files import Arrays
from genbound.learners.loading import copier
from genbound.learners.protocol import Fitted, HeldoutSample, ModelOutput, Trainer, TrainingSet
from genbound.learners.remedies import remedy_for
from genbound.learners.seeding import seeded
from genbound.runs.losses import asks_for_probabilities
from genbound.runs.outputs import BadOutputError, Scoring, checked_losses
from genbound.runs.relabelling import with_wrong_labels, wrong_rows
from genbound.runs.rowwise import is_rowwise
from genbound.splits import Split
from genbound.splits.paired import RELABELLED, REPEAT, Check

Rows = NDArray[np.intp]  # places of rows in the data
_FitRequest = tuple[Rows, int, HeldoutSample | None]  # the training rows, seed and held-out sample
_Models = Iterator[tuple[int, int | None, Fitted]]  # as `Trainer.fit_many` yields them
_PROBED_ROWS = 2000  # the most rows used to check that a model predicts each row on its own


@contextmanager
def blamed_on_learner(where: str, hint: str = "") -> Iterator[None]:
    """Turn any failure in the block into a GenboundError that names the learner and a remedy.

    `where` continues the word "In", as "training s0-split3" does. `hint` ends the message, unless
    the fault is in a model's answer.
    """
    try:
        yield
    except BadOutputError as error:
        raise GenboundError(f"In {where}, the learner {error}") from None
    except GenboundError as error:
        raise GenboundError(f"In {where}: {error}{hint}") from error
    except (Exception, SystemExit) as error:
        raise GenboundError(
            f"In {where}, the learner raised {type(error).__name__}: "
            f"{str(error).strip().rstrip('.')}. {remedy_for(error)}{hint}"
        ) from error


class Examination(NamedTuple):
    """Says what is asked of a model beside its predictions.

    Attributes:
        scores: whether the final checkpoint is asked for its class scores.
        probe: whether to check that the model and the loss treat each row on its own.
    """

    scores: bool
    probe: bool


@dataclass(frozen=True)
class Fitter:
    """A fitter trains a learner on some of the data's rows, and scores its models on others.

    Attributes:
        dataset: the data, with X in the form that the learner takes.
        weights: a sample weight for each row of the data, if there are any.
    """

    trainer: Trainer
    dataset: Dataset
    scoring: Scoring
    weights: NDArray[np.float64] | None = None

    @cached_property
    def copy_trainer(self) -> Callable[[], Trainer] | None:
        """A function that returns a new copy of the learner, or None if it cannot be copied."""
        return copier(self.trainer)

    def fit(self, requests: Sequence[_FitRequest]) -> _Models:
        """Train a new copy of the learner, and yield (request's place, checkpoint, model)."""
        data, sets = self.dataset, []
        for rows, seed, heldout in requests:
            groups = None if data.groups is None else data.groups[rows]
            weights = None if self.weights is None else self.weights[rows]
            X, y = take_rows(data.X, rows), None if data.y is None else data.y[rows]
            sets.append(TrainingSet(X, y, seed, rows.copy(), groups, weights, heldout))
        trainer = self.copy_trainer() if self.copy_trainer else self.trainer
        return trainer.fit_many(sets)

    @property
    def may_ignore_rows(self) -> bool:
        """Whether the learner's own code does the fitting, and so could load a model instead."""
        return self.trainer.has_own_code and not self.trainer.is_network

    def checks(self, *, pretrained_elsewhere: bool) -> list[Check]:
        """Return the trainings that must follow a run's last, to check the learner's own code."""
        checks = [REPEAT] if self.trainer.has_own_code else []
        if self.may_ignore_rows and not pretrained_elsewhere:
            checks.append(RELABELLED)
        return checks

    def after_wrong_labels(self, training: Rows, asked: Rows, seed: int) -> Arrays:
        """Train on wrong labels, and return the outputs on the `asked` rows.

        A learner that fails on those labels has read them. It is then taken to give one answer.
        The seed is not the real training's, so that two random guessers do not agree.

        Where there are no labels, it trains on wrong rows instead.
        """
        misled = self
        if self.dataset.no_labels:
            training = wrong_rows(self.dataset, training)
        else:
            misled = replace(self, dataset=with_wrong_labels(self.dataset, training))
        seed ^= 1
        with seeded(seed), warnings.catch_warnings(action="ignore"):
            try:
                # No held-out sample is passed, and only the last checkpoint's model is kept.
                *_, (_, _, model) = misled.fit([(training, seed, None)])
                return self.outputs(model, asked, seed, probe_loss=False)
            except (Exception, SystemExit):
                label = self.dataset.targets if self.dataset.y is None else self.dataset.y
                constant = _ConstantModel(label[training[:1]])
                return self.outputs(constant, asked, seed, probe_loss=False)

    def train(
        self,
        splits: Sequence[Split],
        examined: Sequence[Examination],
        heldout: Sequence[HeldoutSample | None] = (),
    ) -> list[Arrays]:
        """Fit a model for each split, all together, and return the result of each.

        Args:
            examined: for each split, what is asked of its model beside the predictions.
            heldout: for each split, rows that the trainer may observe but never trains on.
        """
        where = f"training {splits[0].key}"
        if len(splits) > 1:
            where += " or one beside it"
        requests = [
            (split.rows[split.trained], split.seed, sample)
            for split, sample in zip(splits, heldout or [None] * len(splits), strict=True)
        ]
        hint = ""
        if self.dataset.no_labels and self.may_ignore_rows:
            hint = f" Its y was None. If it needs labels: {self.dataset.no_labels}"
        with blamed_on_learner(where, hint), seeded(splits[0].seed):
            try:
                return self.results(splits, examined, self.fit(requests))
            except GenboundError:
                raise
            except (Exception, SystemExit):
                # Many classifiers refuse to train on a single class. That class is then the answer.
                data, rows = self.dataset, requests[0][0]
                if len(requests) > 1 or data.classes is None or np.ptp(data.targets[rows]):
                    raise
                constant = _ConstantModel(data.labels[rows[:1]])
                models = ((0, epoch, constant) for epoch in self.trainer.checkpoints)
                return self.results(splits, examined, models)

    def results(
        self, splits: Sequence[Split], examined: Sequence[Examination], models: _Models
    ) -> list[Arrays]:
        """Have each model predict its split's rows, and return one result for each split.

        `models` yields a split's place, an epoch, and the model at that epoch. Only the last
        epoch's model is examined further. To probe it is to check that a row's answer does not
        depend on the other rows that are predicted. Scores that fail this check are marked as
        unusable, under "no_scores".
        """
        checkpoints = self.trainer.checkpoints
        by_checkpoint: list[dict[int | None, Arrays]] = [{} for _ in splits]
        for place, checkpoint, model in models:
            rows, seed, probe = splits[place].rows, splits[place].seed, examined[place].probe
            scores = examined[place].scores and checkpoint == checkpoints[-1]
            found = self.outputs(model, rows, seed, scores=scores, probe_loss=probe)
            if scores and probe:
                found["rowwise"] = np.array(self.predicts_rowwise(model, rows, seed))
                has_scores = "no_scores" not in found and self.dataset.classes is not None
                probe_scores = has_scores and self.trainer.has_own_code
                if probe_scores and not self.predicts_rowwise(model, rows, 0, scores=True):
                    reason = "A row's scores change with the other rows that are predicted."
                    found["no_scores"] = np.array(reason)
            by_checkpoint[place][checkpoint] = found
        return [stack_checkpoints([each[at] for at in checkpoints]) for each in by_checkpoint]

    def outputs(
        self, model: Fitted, rows: Rows, seed: int, *, scores: bool = False, probe_loss: bool = True
    ) -> Arrays:
        """Have a model predict the rows, and return the arrays to store.

        Args:
            scores: ask for class scores even if nothing needs them. If the model then fails, it
                is asked again without scores, and the reason is stored.
            probe_loss: whether to check that the loss function scores each row on its own.
        """
        needed = self.scoring.needs_scores
        optional = scores and not needed and self.dataset.classes is not None
        failure = None
        try:
            answer = model.answer(take_rows(self.dataset.X, rows), scores=needed or optional)
        except Exception as error:
            if not optional or isinstance(error, MemoryError):
                raise
            failure = error
            answer = model.answer(take_rows(self.dataset.X, rows), scores=False)
        targets = self.dataset.targets[rows]
        outputs = self.scoring.outputs(answer, targets, seed=seed, probe_loss=probe_loss)
        if failure:
            reason = f"Asked for its scores, the learner raised {type(failure).__name__}."
            outputs["no_scores"] = np.array(reason)
        # A model may give a hash of what it has learned, which the bounds on the weights compare.
        if (digest := model.hypothesis_digest()) is not None:
            outputs["hypothesis"] = np.frombuffer(digest, np.uint8)
        return {**outputs, **model.extra_outputs}

    def predicts_rowwise(
        self, model: Fitted, rows: Rows, seed: int, *, scores: bool = False
    ) -> bool:
        """Return False if a row's answer is seen to depend on the other rows that are predicted.

        Args:
            scores: examine the class scores, even if the loss depends on the predictions alone.
        """
        rows, scoring = rows[:_PROBED_ROWS], self.scoring
        # The scores are examined whenever the loss depends on them.
        scores = scores or scoring.draw_labels or asks_for_probabilities(scoring.function)

        def predict(asked: Rows, call: int) -> NDArray[Any]:
            """Return the model's answers on these rows, with a random seed that `call` varies."""
            with seeded(seed ^ call):
                answer = model.answer(take_rows(self.dataset.X, asked), scores=scores)
            if scores:
                return scoring.scores(answer, len(asked))
            if self.dataset.no_labels:  # Two infinite losses must count as equal.
                return checked_losses(answer.losses, len(asked)).clip(-1e38, 1e38)[:, None]
            return scoring.predictions(answer, len(asked)).astype(float)[:, None]

        targets = self.dataset.targets[rows]
        return is_rowwise(predict, rows, targets, seed, "scores" if scores else self.dataset.task)


@dataclass(frozen=True)
class _ConstantModel(Fitted):
    """This model is certain that every row has one label, given as an array of length 1.

    Where there are no labels, it gives every row the same loss.
    """

    label: NDArray[Any]

    def answer(self, X: Features, *, scores: bool) -> ModelOutput:
        certain, losses = np.ones((X.shape[0], 1)) if scores else None, np.zeros(X.shape[0])
        return ModelOutput(np.repeat(self.label, X.shape[0]), certain, self.label, losses=losses)


def stack_checkpoints(checkpoints: list[Arrays]) -> Arrays:
    """Join a training's outputs at all checkpoints into the one result that is stored.

    Each array gets a first axis, with a line for each checkpoint that has it. A single value, such
    as a flag, is taken from the last checkpoint.
    """
    return {
        name: np.stack([each[name] for each in checkpoints if name in each]) if last.ndim else last
        for name, last in checkpoints[-1].items()
    }
