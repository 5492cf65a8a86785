"""Each training fits the learner on its training rows, and predicts its whole supersample."""

import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from genbound.data.dataset import Dataset, Features, take_rows
from genbound.errors import GenboundError
from genbound.execution.files import Arrays, Store
from genbound.execution.tasks import Executor, Observer, Task, TaskResults, complete
from genbound.learners.loading import copier
from genbound.learners.protocol import Fitted, HeldoutSample, ModelOutput, Trainer, TrainingSet
from genbound.learners.remedies import remedy_for
from genbound.learners.seeding import seeded
from genbound.runs.losses import asks_for_probabilities
from genbound.runs.outputs import WATCHED_PAIRS, BadOutputError, Scoring
from genbound.runs.plan import RELABELLED, REPEAT, Check, Plan, Training
from genbound.runs.relabelling import with_wrong_labels
from genbound.runs.rowwise import is_rowwise

Rows = NDArray[np.intp]
_FitRequest = tuple[Rows, int, HeldoutSample | None]  # the training rows, seed and held-out sample
_Models = Iterator[tuple[int, int | None, Fitted]]  # as `Trainer.fit_many` yields them
_KEPT_WARNINGS = 5
_PROBED_ROWS = 2000


@contextmanager
def blamed_on_learner(where: str) -> Iterator[None]:
    """Turn any failure in the block into a GenboundError that names the learner and a remedy.

    `where` continues the word "In", as "training s0-split3" does.
    """
    try:
        yield
    except BadOutputError as error:
        raise GenboundError(f"In {where}, the learner {error}") from None
    except GenboundError as error:
        raise GenboundError(f"In {where}: {error}") from error
    except (Exception, SystemExit) as error:
        raise GenboundError(
            f"In {where}, the learner raised {type(error).__name__}: "
            f"{str(error).strip().rstrip('.')}. {remedy_for(error)}"
        ) from error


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
            X, y = take_rows(data.X, rows), data.y[rows]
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
        """
        misled = replace(self, dataset=with_wrong_labels(self.dataset, training))
        seed ^= 1
        with seeded(seed), warnings.catch_warnings(action="ignore"):
            try:
                *_, (_, _, model) = misled.fit([(training, seed, None)])
                return self.outputs(model, asked, seed, probe_loss=False)
            except (Exception, SystemExit):
                constant = _ConstantModel(self.dataset.y[training[:1]])
                return self.outputs(constant, asked, seed, probe_loss=False)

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
        scores = scores or scoring.draw_labels or asks_for_probabilities(scoring.function)

        def predict(asked: Rows, call: int) -> NDArray[Any]:
            with seeded(seed ^ call):
                answer = model.answer(take_rows(self.dataset.X, asked), scores=scores)
            if scores:
                return scoring.scores(answer, len(asked))
            return scoring.predictions(answer, len(asked)).astype(float)[:, None]

        targets = self.dataset.targets[rows]
        return is_rowwise(predict, rows, targets, seed, "scores" if scores else self.dataset.task)


@dataclass(frozen=True)
class TrainingJob:
    """A job holds all that a worker needs for a run. Calling it with a task does that task.

    Attributes:
        checks: the keys of the extra trainings that follow the plan's last.
    """

    fitter: Fitter
    plan: Plan
    checks: Sequence[Check] = ()

    def carry_out(
        self,
        store: Store,
        executor: Executor,
        observer: Observer,
        should_stop: Callable[[], bool] | None = None,
    ) -> None:
        """Run every training that the store lacks, and then the checks of the learner."""
        keys, at_once = list(self.plan.by_key), self.fitter.trainer.trainings_at_once
        if not all(key in store for key in keys):
            store.path(REPEAT).unlink(missing_ok=True)  # The repeat must follow the last training.
        tasks = [Task(tuple(keys[at : at + at_once])) for at in range(0, len(keys), at_once)]
        complete(self, tasks, store, executor, observer, should_stop)
        first_block = self.plan.splits(0)[: self.plan.blocks[0]]
        if not all(split.key in store for split in first_block):
            return  # The time ran out before there was any figure to check.
        for key in self.checks:
            complete(self, [Task((key,))], store, executor, observer)

    def __call__(self, task: Task) -> TaskResults:
        """Return a task's results by key, each with the learner's warnings and its time."""
        if task.keys == (RELABELLED,):
            return {RELABELLED: self._relabelled()}
        started = time.process_time()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for category in (DeprecationWarning, PendingDeprecationWarning, ResourceWarning):
                warnings.simplefilter("ignore", category)
            results = self._repeat() if task.keys == (REPEAT,) else self._planned(task.keys)
        messages = dict.fromkeys(f"{w.category.__name__}: {w.message}"[:300] for w in caught)
        common: Arrays = {
            "warnings": np.array(list(messages)[:_KEPT_WARNINGS], dtype=str),
            "isolated": np.array(self.fitter.copy_trainer is not None),
            "seconds": np.array((time.process_time() - started) / len(results)),
        }
        return {key: result | common for key, result in zip(task.keys, results, strict=True)}

    def _planned(self, keys: Sequence[str]) -> list[Arrays]:
        """Return the results of the planned trainings that have these keys."""
        trainings = [self.plan.by_key[key] for key in keys]
        results = self._train(trainings)
        for training, result in zip(trainings, results, strict=True):
            # Flips and exact runs put every change down to a coin, so the seed must fix the rest.
            if training.number == 0 and training.kind != "sampled":
                same = [
                    np.array_equal(first[name], again[name])
                    for first, again in zip(results, self._train(trainings), strict=True)
                    for name in first.keys() & {"predictions", "losses"}
                ]
                result["repeatable"] = np.array(all(same))
        return results

    def _repeat(self) -> list[Arrays]:
        """Return the result of the first training, done again to reveal any carried state.

        This process may be new and hold no state yet, so another split is trained before it.
        """
        first, *_, last = self.plan.splits(0)
        self._train([last])
        return self._train([first])

    def _relabelled(self) -> Arrays:
        """Return the result of the first training, done again with wrong labels."""
        training, seed, _ = self._request(self.plan.trainings[0])
        asked = self.plan.supersample(0, self.fitter.dataset.groups).rows
        with blamed_on_learner("a training on wrong labels"):
            return stack_checkpoints([self.fitter.after_wrong_labels(training, asked, seed)])

    def _train(self, trainings: list[Training]) -> list[Arrays]:
        """Fit the trainings together, and return the result of each."""
        where = f"training {trainings[0].key}"
        if len(trainings) > 1:
            where += " or one beside it"
        requests = [self._request(training) for training in trainings]
        with blamed_on_learner(where), seeded(trainings[0].seed):
            try:
                return self._results(trainings, self.fitter.fit(requests))
            except GenboundError:
                raise
            except (Exception, SystemExit):
                # Many classifiers refuse to train on a single class. That class is then the answer.
                data, rows = self.fitter.dataset, requests[0][0]
                if len(requests) > 1 or data.classes is None or np.ptp(data.targets[rows]):
                    raise
                constant, epochs = _ConstantModel(data.y[rows[:1]]), self.fitter.trainer.checkpoints
                return self._results(trainings, ((0, epoch, constant) for epoch in epochs))

    def _results(self, trainings: list[Training], models: _Models) -> list[Arrays]:
        """Have each model predict its supersample, and return one result for each training."""
        fitter, checkpoints = self.fitter, self.fitter.trainer.checkpoints
        by_checkpoint: list[dict[int | None, Arrays]] = [{} for _ in trainings]
        for place, checkpoint, model in models:
            training = trainings[place]
            rows = self.plan.supersample(training.supersample, fitter.dataset.groups).rows
            # Only a split's final model is asked for scores, and only the first split is probed.
            is_final = checkpoint == checkpoints[-1] and training.kind != "flip"
            is_first = training.number == 0
            found = fitter.outputs(model, rows, training.seed, scores=is_final, probe_loss=is_first)
            if is_final and is_first:
                found["rowwise"] = np.array(fitter.predicts_rowwise(model, rows, training.seed))
                has_scores = "no_scores" not in found and fitter.dataset.classes is not None
                probe_scores = has_scores and fitter.trainer.has_own_code
                if probe_scores and not fitter.predicts_rowwise(model, rows, 0, scores=True):
                    reason = "A row's scores change with the other rows that are predicted."
                    found["no_scores"] = np.array(reason)
            by_checkpoint[place][checkpoint] = found
        return [stack_checkpoints([each[at] for at in checkpoints]) for each in by_checkpoint]

    @cached_property
    def _gradient_obstacle(self) -> str:
        """Why this plan gives no bound from SGLD's gradients, or an empty string if it does."""
        if self.fitter.dataset.groups is not None:
            return "A coin must pick one row, not a group."
        if len({split.seed for split in self.plan.splits(0)}) == 1:
            return "Each training needs fresh noise, and these share a seed."
        return ""

    def _request(self, training: Training) -> _FitRequest:
        """Return a training's rows and seed, and the held-out rows that it may observe."""
        data = self.fitter.dataset
        supersample = self.plan.supersample(training.supersample, data.groups)
        trained = supersample.trained(self.plan.coins(training))
        partners = supersample.rows[~trained][:WATCHED_PAIRS]
        heldout = HeldoutSample(
            lambda: (take_rows(data.X, partners), data.y[partners]), self._gradient_obstacle
        )
        is_flip = training.kind == "flip"
        return supersample.rows[trained], training.seed, None if is_flip else heldout


@dataclass(frozen=True)
class _ConstantModel(Fitted):
    """This model is certain that every row has one label, given as an array of length 1."""

    label: NDArray[Any]

    def answer(self, X: Features, *, scores: bool) -> ModelOutput:
        certain = np.ones((X.shape[0], 1)) if scores else None
        return ModelOutput(np.repeat(self.label, X.shape[0]), certain, self.label)


def stack_checkpoints(checkpoints: list[Arrays]) -> Arrays:
    """Join a training's outputs at all checkpoints into the one result that is stored.

    Each array gets a first axis, with a line for each checkpoint that has it. A single value, such
    as a flag, is taken from the last checkpoint.
    """
    return {
        name: np.stack([each[name] for each in checkpoints if name in each]) if last.ndim else last
        for name, last in checkpoints[-1].items()
    }
