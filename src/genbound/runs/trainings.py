"""A plan's trainings as tasks: fit on the training rows, predict the whole supersample."""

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
from genbound.execution.tasks import Executor, Observer, Results, Task, complete
from genbound.learners.loading import copier
from genbound.learners.protocol import Answer, Fitted, HeldoutSample, Trainer, TrainingSet
from genbound.learners.remedies import remedy_for
from genbound.learners.seeding import seeded
from genbound.runs.losses import asks_for_probabilities
from genbound.runs.outputs import WATCHED_PAIRS, BadOutputError, Scoring
from genbound.runs.plan import RELABELLED, REPEAT, Check, Plan, Training
from genbound.runs.relabelling import with_wrong_labels

Rows = NDArray[np.intp]
_Set = tuple[Rows, int, HeldoutSample | None]  # a training's rows, seed and held-out sample
_KEPT_WARNINGS = 5
_PROBED_ROWS = 2000
_REPEATS = 12  # of a prediction that is random
_SHARED = 6  # times the variance of independent rows, which chance gives once in a billion


@contextmanager
def blamed_on_learner(where: str) -> Iterator[None]:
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
    """Fits a learner on some of the data's rows, and scores its models on others."""

    trainer: Trainer
    dataset: Dataset  # with X as the learner takes it
    scoring: Scoring
    weights: NDArray[np.float64] | None = None

    @cached_property
    def copy_trainer(self) -> Callable[[], Trainer] | None:
        return copier(self.trainer)

    def fit(self, sets: Sequence[_Set]) -> Iterator[tuple[int, int | None, Fitted]]:
        """A new copy of the learner gets each set's rows and seed, and its held-out sample."""

        def of(values: NDArray[Any] | None, rows: Rows) -> NDArray[Any] | None:
            return None if values is None else values[rows]

        data, trainer = self.dataset, self.copy_trainer() if self.copy_trainer else self.trainer
        return trainer.fit_many([
            TrainingSet(
                self._features(rows), data.y[rows], seed, rows.copy(), of(data.groups, rows),
                of(self.weights, rows), heldout,
            )
            for rows, seed, heldout in sets
        ])  # fmt: skip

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
        wrong, seed = replace(self, dataset=with_wrong_labels(self.dataset, training)), seed ^ 1
        with seeded(seed), warnings.catch_warnings(action="ignore"):
            try:
                *_, (_, _, model) = wrong.fit([(training, seed, None)])
                return self.outputs(model, asked, seed, probe_loss=False)
            except (Exception, SystemExit):
                constant = _OneClass(self.dataset.y[training[:1]])
                return self.outputs(constant, asked, seed, probe_loss=False)

    def outputs(
        self, model: Fitted, rows: Rows, seed: int, *, scores: bool = False, probe_loss: bool = True
    ) -> Arrays:
        """With the scores where they are needed, or are wanted and can be had."""
        needed, failure = self.scoring.needs_scores, None
        wanted = needed or (scores and self.dataset.classes is not None)
        try:
            answer = model.answer(self._features(rows), scores=wanted)
        except Exception as error:
            if needed or not wanted or isinstance(error, MemoryError):
                raise
            answer, failure = model.answer(self._features(rows), scores=False), error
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
        """False if what is scored of a row, or else its scores, is seen to depend on which other
        rows are predicted, or on a random draw that they share."""
        rows, scoring = rows[:_PROBED_ROWS], self.scoring
        scores = scores or scoring.draw_labels or asks_for_probabilities(scoring.function)
        plain, targets = Scoring(scoring.classes, scoring.loss), self.dataset.targets[rows]

        def answers(asked: Rows, call: int) -> NDArray[Any]:
            with seeded(seed ^ call):
                answer = model.answer(self._features(asked), scores=scores)
            if scores:
                return scoring.scores(answer, len(asked))
            return plain.outputs(answer, targets)["predictions"].astype(float)[:, None]

        usual = answers(rows, 0)
        labels = scoring.classes is not None and not scores
        tolerance = 0 if labels else 1e-5 * float(np.ptp(usual[usual > -1e38]))
        # A random half keep their places, so that noise drawn for each place stays as it was.
        kept = np.random.default_rng(seed).permutation(len(rows)) % 2 == 0

        def change(said: NDArray[Any]) -> NDArray[Any]:
            distance = np.abs(said - usual).max(axis=1)
            return np.asarray(distance > 0 if labels else distance * (distance > tolerance), float)

        if change(answers(rows, 1)).any():
            repeats = np.stack([answers(rows, call) for call in range(2, 2 + _REPEATS)])
            # Independent rows vary in sum as much as they do one by one.
            if scores:
                misses = repeats[:, np.arange(len(rows)), targets]
            else:
                misses = np.abs(repeats[..., 0] - targets).clip(max=1 if labels else np.inf)
            if misses.sum(axis=1).var() > _SHARED * misses.var(axis=0).sum() + 1e-12:
                return False
            if change(answers(rows, 0)).any():  # it has a generator of its own
                noise = np.stack([change(each)[kept] for each in repeats])
                among = (answers(np.where(kept, rows, other), 0) for other in rows[:_REPEATS])
                most = max(change(said)[kept].sum() for said in among)
                spread = np.sqrt(noise.var(axis=0).sum()) + noise.max()
                return bool(most <= noise.sum(axis=1).mean() + 8 * spread)
        return not change(answers(np.where(kept, rows, rows[0]), 0))[kept].any()

    def _features(self, rows: Rows) -> Features:
        X = self.dataset.X
        if type(X) is np.ndarray and X.flags.c_contiguous:
            return X.take(rows, axis=0)  # the same copy as X[rows], made faster
        return take_rows(X, rows)


@dataclass(frozen=True)
class TrainingJob:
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
        keys, at_once = list(self.plan.by_key), self.fitter.trainer.trainings_at_once
        if not all(key in store for key in keys):
            store.path(REPEAT).unlink(missing_ok=True)  # it must come after the last
        tasks = [Task(tuple(keys[at : at + at_once])) for at in range(0, len(keys), at_once)]
        complete(self, tasks, store, executor, observer, should_stop)
        first_block = self.plan.splits(0)[: self.plan.blocks[0]]
        if not all(split.key in store for split in first_block):
            return  # The time ran out before there was any figure to check.
        for key in self.checks:
            complete(self, [Task((key,))], store, executor, observer)

    def __call__(self, task: Task) -> Results:
        if task.keys == (RELABELLED,):
            return {RELABELLED: self._relabelled()}
        started = time.process_time()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for category in (DeprecationWarning, PendingDeprecationWarning, ResourceWarning):
                warnings.simplefilter("ignore", category)
            results = self._repeat() if task.keys == (REPEAT,) else self._planned(task.keys)
        said = dict.fromkeys(f"{w.category.__name__}: {w.message}"[:300] for w in caught)
        common: Arrays = {
            "warnings": np.array(list(said)[:_KEPT_WARNINGS], dtype=str),
            "isolated": np.array(self.fitter.copy_trainer is not None),
            "seconds": np.array((time.process_time() - started) / len(results)),
        }
        return {key: result | common for key, result in zip(task.keys, results, strict=True)}

    def _planned(self, keys: Sequence[str]) -> list[Arrays]:
        trainings = [self.plan.by_key[key] for key in keys]
        results = self._train(trainings)
        for training, result in zip(trainings, results, strict=True):
            # Flips and exact runs put every change down to a coin, so the seed must fix the rest.
            if training.number == 0 and training.kind != "sampled":
                both = zip(results, self._train(trainings), strict=True)
                same = (
                    np.array_equal(first[name], again[name])
                    for first, again in both
                    for name in first.keys() & {"predictions", "losses"}
                )
                result["repeatable"] = np.array(all(same))
        return results

    def _repeat(self) -> list[Arrays]:
        """This process may be new and hold no state yet, so another split goes before."""
        first, *_, last = self.plan.splits(0)
        self._train([last])
        return self._train([first])

    def _relabelled(self) -> Arrays:
        first = self.plan.trainings[0]
        training, seed, _ = self._training_set(first)
        asked = self.plan.supersample(0, self.fitter.dataset.groups).rows
        with blamed_on_learner("a training on wrong labels"):
            return stacked([self.fitter.after_wrong_labels(training, asked, seed)])

    def _train(self, trainings: list[Training]) -> list[Arrays]:
        first = trainings[0]
        where = f"training {first.key}" + (" or one beside it" if len(trainings) > 1 else "")
        sets = [self._training_set(training) for training in trainings]
        with blamed_on_learner(where), seeded(first.seed):
            try:
                return self._results(trainings, self.fitter.fit(sets))
            except GenboundError:
                raise
            except (Exception, SystemExit):
                # Many classifiers refuse a single class; there is only one sensible answer then.
                data, rows = self.fitter.dataset, sets[0][0]
                if len(sets) > 1 or data.classes is None or np.ptp(data.targets[rows]):
                    raise
                constant, epochs = _OneClass(data.y[rows[:1]]), self.fitter.trainer.checkpoints
                return self._results(trainings, ((0, epoch, constant) for epoch in epochs))

    def _results(
        self, trainings: list[Training], models: Iterator[tuple[int, int | None, Fitted]]
    ) -> list[Arrays]:
        fitter, checkpoints = self.fitter, self.fitter.trainer.checkpoints
        probe = fitter.predicts_rowwise
        outputs: list[dict[int | None, Arrays]] = [{} for _ in trainings]
        for place, checkpoint, model in models:
            training = trainings[place]
            rows = self.plan.supersample(training.supersample, fitter.dataset.groups).rows
            final = checkpoint == checkpoints[-1] and training.kind != "flip"
            found = outputs[place][checkpoint] = fitter.outputs(
                model, rows, training.seed, scores=final, probe_loss=training.number == 0
            )
            if final and training.number == 0:
                found["rowwise"] = np.array(probe(model, rows, training.seed))
                scored = "no_scores" not in found and fitter.dataset.classes is not None
                if (
                    scored
                    and fitter.trainer.has_own_code
                    and not probe(model, rows, 0, scores=True)
                ):
                    reason = "A row's scores change with the other rows that are predicted."
                    found["no_scores"] = np.array(reason)
        return [stacked([output[checkpoint] for checkpoint in checkpoints]) for output in outputs]

    @cached_property
    def _shares_seeds(self) -> bool:
        return len({split.seed for split in self.plan.splits(0)}) == 1

    def _training_set(self, training: Training) -> _Set:
        groups = self.fitter.dataset.groups
        supersample = self.plan.supersample(training.supersample, groups)
        trained = supersample.trained(self.plan.coins(training))
        if training.kind == "flip":
            return supersample.rows[trained], training.seed, None
        obstacle = ""
        if groups is not None:
            obstacle = "A coin must pick one row, not a group."
        elif self._shares_seeds:
            obstacle = "Each training needs fresh noise, and these share a seed."
        data, partners = self.fitter.dataset, supersample.rows[~trained][:WATCHED_PAIRS]
        heldout = HeldoutSample(lambda: (take_rows(data.X, partners), data.y[partners]), obstacle)
        return supersample.rows[trained], training.seed, heldout


@dataclass(frozen=True)
class _OneClass(Fitted):
    label: NDArray[Any]

    def answer(self, X: Features, *, scores: bool) -> Answer:
        certain = np.ones((X.shape[0], 1)) if scores else None
        return Answer(np.repeat(self.label, X.shape[0]), certain, self.label)


def stacked(checkpoints: list[Arrays]) -> Arrays:
    """A line for each checkpoint that has the array. A single value is the last checkpoint's."""
    return {
        name: np.stack([each[name] for each in checkpoints if name in each]) if last.ndim else last
        for name, last in checkpoints[-1].items()
    }
