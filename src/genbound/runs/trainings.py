"""A plan's trainings as tasks: fit on the training rows, predict the whole supersample."""

import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from genbound.data.dataset import Dataset, class_labels, take_rows
from genbound.errors import GenboundError
from genbound.execution.files import Arrays
from genbound.execution.tasks import Results, Task
from genbound.learners.copying import copier
from genbound.learners.fingerprint import hypothesis_digest
from genbound.learners.protocol import Learner, Model, TrainingSet, checkpoints_of
from genbound.learners.remedies import remedy_for
from genbound.learners.seeding import seeded
from genbound.runs.losses import Loss, LossFunction, own_losses, require_rowwise
from genbound.runs.outputs import BadOutputError, class_scores, draw_classes, encode_predictions
from genbound.runs.plan import Plan, Training

_KEPT_WARNINGS = 5
_PROBED_ROWS = 2000


@dataclass(frozen=True)
class TrainingJob:
    learner: Learner
    dataset: Dataset
    plan: Plan
    loss: Loss
    loss_function: LossFunction | None = None
    keep_scores: bool = False
    draw_labels: bool = False

    def tasks(self) -> list[Task]:
        keys = [training.key for training in self.plan.trainings]
        at_once = getattr(self.learner, "at_once", 1)
        return [Task(tuple(keys[at : at + at_once])) for at in range(0, len(keys), at_once)]

    def __call__(self, task: Task) -> Results:
        trainings = [self.plan.by_key[key] for key in task.keys]
        started = time.process_time()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for category in (DeprecationWarning, PendingDeprecationWarning, ResourceWarning):
                warnings.simplefilter("ignore", category)
            results = self._train(trainings)
            for training, result in zip(trainings, results, strict=True):
                if training.number == 0 and training.kind != "sampled":
                    result["repeatable"] = np.array(self._repeats(trainings, results))
        said = dict.fromkeys(f"{w.category.__name__}: {w.message}"[:300] for w in caught)
        common: Arrays = {
            "warnings": np.array(list(said)[:_KEPT_WARNINGS], dtype=str),
            "isolated": np.array(self._copy_learner is not None),
            "seconds": np.array((time.process_time() - started) / len(trainings)),
        }
        return {key: result | common for key, result in zip(task.keys, results, strict=True)}

    @cached_property
    def _labels(self) -> NDArray[Any] | None:
        return None if self.dataset.classes is None else class_labels(self.dataset)

    @cached_property
    def _copy_learner(self) -> Callable[[], Learner] | None:
        return copier(self.learner)

    def _repeats(self, trainings: list[Training], results: list[Arrays]) -> bool:
        """Flips and exact runs put every change down to a coin, so the seed must fix the rest."""
        return all(
            np.array_equal(first["predictions"], again["predictions"])
            for first, again in zip(results, self._train(trainings), strict=True)
        )

    def _train(self, trainings: list[Training]) -> list[Arrays]:
        first = trainings[0]
        where = f"training {first.key}" + (" or one beside it" if len(trainings) > 1 else "")
        try:
            with seeded(first.seed):
                return self._fit_and_predict(trainings)
        except BadOutputError as error:
            raise GenboundError(f"In {where}, the learner {error}") from None
        except GenboundError as error:
            raise GenboundError(f"In {where}: {error}") from error
        except (Exception, SystemExit) as error:
            # Many classifiers refuse a single class; there is only one sensible answer then.
            if len(trainings) == 1 and (constant := self._only_class(first)):
                count = len(checkpoints_of(self.learner))
                return [_stack([self._outputs(first, constant)] * count)]
            raise GenboundError(
                f"In {where}, the learner raised {type(error).__name__}: "
                f"{str(error).strip().rstrip('.')}. {remedy_for(error)}"
            ) from error

    def _fit_and_predict(self, trainings: list[Training]) -> list[Arrays]:
        checkpoints = checkpoints_of(self.learner)
        outputs: list[dict[int | None, Arrays]] = [{} for _ in trainings]
        probed: dict[int, Arrays] = {}
        for index, checkpoint, model in self._models(trainings):
            training = trainings[index]
            outputs[index][checkpoint] = self._outputs(training, model)
            if checkpoint == checkpoints[-1] and training.number == 0 and training.kind != "flip":
                probed[index] = {"rowwise": np.array(self._predicts_rowwise(training, model))}
        if any(set(output) != set(checkpoints) for output in outputs):
            raise BadOutputError(
                "did not yield a model for each training and checkpoint. Mend its fit_many."
            )
        return [
            _stack([output[checkpoint] for checkpoint in checkpoints]) | probed.get(index, {})
            for index, output in enumerate(outputs)
        ]

    def _models(self, trainings: list[Training]) -> Iterator[tuple[int, int | None, Model]]:
        sets = []
        for training in trainings:
            rows = self._training_rows(training)
            X, y = self._features(rows), self.dataset.y[rows]
            sets.append(TrainingSet(X, y, training.seed))
        learner = self._copy_learner() if self._copy_learner else self.learner
        if not hasattr(learner, "fit_many"):
            yield 0, None, learner.fit(sets[0].X, sets[0].y, seed=sets[0].seed)
            return
        named = checkpoints_of(self.learner) != (None,)
        for index, checkpoint, model in learner.fit_many(sets):
            yield index, checkpoint if named else None, model

    def _features(self, rows: NDArray[np.intp]) -> Any:
        X = self.dataset.X
        if type(X) is np.ndarray and X.flags.c_contiguous:
            return X.take(rows, axis=0)  # the same copy as X[rows], made faster
        return take_rows(X, rows)

    def _training_rows(self, training: Training) -> NDArray[np.intp]:
        supersample = self.plan.supersample(training.supersample, self.dataset.groups)
        return supersample.rows[supersample.trained(self.plan.coins(training))]

    def _all_rows(self, training: Training) -> NDArray[np.intp]:
        return self.plan.supersample(training.supersample, self.dataset.groups).rows

    def _only_class(self, training: Training) -> "_OneClass | None":
        rows = self._training_rows(training)
        if self._labels is None or np.ptp(self.dataset.targets[rows]):
            return None
        return _OneClass(self.dataset.y[rows[:1]])

    def _predict(self, model: Model, rows: NDArray[np.intp]) -> NDArray[Any]:
        raw = model.predict(self._features(rows))
        return encode_predictions(raw, len(rows), self._labels)

    def _scores(self, model: Model, rows: NDArray[np.intp]) -> NDArray[np.float32]:
        assert self._labels is not None
        return class_scores(model, self._features(rows), len(rows), self._labels)

    def _outputs(self, training: Training, model: Model) -> Arrays:
        rows = self._all_rows(training)
        outputs: Arrays = {}
        if self.keep_scores or self.draw_labels:
            outputs["scores"] = self._scores(model, rows)
        if self.draw_labels:
            outputs["predictions"] = draw_classes(outputs["scores"], training.seed)
        else:
            outputs["predictions"] = self._predict(model, rows)
        if self.loss_function:
            predicted = outputs["predictions"]
            pair = (
                self.dataset.y[rows],
                predicted if self._labels is None else self._labels[predicted],
            )
            if training.number == 0:
                require_rowwise(self.loss_function, self.loss, *pair)
            outputs["losses"] = own_losses(self.loss_function, self.loss, *pair)
        if hasattr(model, "hypothesis"):
            outputs["hypothesis"] = np.frombuffer(hypothesis_digest(model.hypothesis()), np.uint8)
        return outputs

    def _predicts_rowwise(self, training: Training, model: Model) -> bool:
        """False if a row's prediction is seen to depend on which other rows are predicted."""
        rows = self._all_rows(training)[:_PROBED_ROWS]
        answer = self._scores if self.draw_labels else self._predict

        def answers(asked: NDArray[np.intp]) -> NDArray[Any]:
            with seeded(training.seed):
                return answer(model, asked).astype(np.float64)

        usual = answers(rows)
        tolerance = 1e-5 * float(np.ptp(usual)) if self._labels is None or self.draw_labels else 0
        if not np.allclose(usual, answers(rows), rtol=0, atol=tolerance):
            return True  # it predicts at random, so a change would show nothing
        # A random half keep their places, so that noise drawn for each place stays as it was.
        kept = np.random.default_rng(training.seed).permutation(len(rows)) % 2 == 0
        among_others = answers(np.where(kept, rows, rows[0]))
        return bool(np.allclose(usual[kept], among_others[kept], rtol=0, atol=tolerance))


@dataclass(frozen=True)
class _OneClass:
    classes: NDArray[Any]

    def predict(self, X: Any) -> NDArray[Any]:
        return np.repeat(self.classes, X.shape[0])

    def scores(self, X: Any) -> NDArray[np.float64]:
        return np.ones((X.shape[0], 1))


def _stack(checkpoints: list[Arrays]) -> Arrays:
    return {name: np.stack([each[name] for each in checkpoints]) for name in checkpoints[0]}
