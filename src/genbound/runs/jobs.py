"""The jobs that workers get: the trainings of a paired plan, or those of any list of splits.

To probe a model is to check that it predicts each row on its own. A flip is a training that repeats
a split with one coin changed, so that the two rows of one pair swap sides.
"""

import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from genbound.data.dataset import take_rows
from genbound.execution.files import Arrays, Store
from genbound.execution.tasks import Executor, Observer, Task, TaskResults, complete
from genbound.learners.protocol import HeldoutSample
from genbound.runs.outputs import WATCHED_PAIRS
from genbound.runs.trainings import Examination, Fitter, blamed_on_learner, stack_checkpoints
from genbound.splits import Split
from genbound.splits.paired import RELABELLED, REPEAT, Check, Plan, Training

_KEPT_WARNINGS = 5  # how many of the learner's warnings one training stores


@dataclass(frozen=True)
class SplitJob:
    """This job trains on splits that have no pairs. Each result records its own split.

    Attributes:
        splits: the splits by their keys. Only the first split's model is probed.
    """

    fitter: Fitter
    splits: Mapping[str, Split]

    def carry_out(self, store: Store, executor: Executor, observer: Observer) -> None:
        """Run every training that the store lacks."""
        complete(self, [Task((key,)) for key in self.splits], store, executor, observer)

    def __call__(self, task: Task) -> TaskResults:
        """Do the task's one training, and return its result under that training's key."""
        split = self.splits[task.keys[0]]
        examined = Examination(scores=True, probe=split.key == next(iter(self.splits)))
        results = _with_remarks(task, self.fitter, partial(self.fitter.train, [split], [examined]))
        return {split.key: results[split.key] | {"rows": split.rows, "trained": split.trained}}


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
        """Run every training that the store lacks, and then the checks of the learner.

        A task has as many trainings as the learner fits together. The checks repeat the first
        training: as it was (`REPEAT`), or with wrong labels. They are skipped unless the first
        block of splits, which is the least that gives figures, is stored.
        """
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
        """Do a task, and return each training's result under that training's key.

        A result includes the learner's warnings and the time that it took.
        """
        if task.keys == (RELABELLED,):
            return {RELABELLED: self._relabelled()}
        train = self._repeat if task.keys == (REPEAT,) else partial(self._planned, task.keys)
        return _with_remarks(task, self.fitter, train)

    def _planned(self, keys: Sequence[str]) -> list[Arrays]:
        """Return the results of the planned trainings that have these keys.

        A supersample's first flip, and its first split in an exact run, are trained twice. Their
        "repeatable" entry says whether the same seed gave the same answers.
        """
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
        split = self._split(self.plan.trainings[0])
        with blamed_on_learner("a training on wrong labels"):
            outputs = self.fitter.after_wrong_labels(
                split.rows[split.trained], split.rows, split.seed
            )
        return stack_checkpoints([outputs])

    def _train(self, trainings: list[Training]) -> list[Arrays]:
        """Fit these trainings together, and return their results.

        A flip is not asked for class scores. Only a supersample's first split and first flip are
        checked for predicting each row on its own.
        """
        splits, examined, heldout = [], [], []
        for training in trainings:
            split, is_flip = self._split(training), training.kind == "flip"
            splits.append(split)
            examined.append(Examination(scores=not is_flip, probe=training.number == 0))
            heldout.append(None if is_flip else self._partners(split))
        return self.fitter.train(splits, examined, heldout)

    @cached_property
    def _gradient_obstacle(self) -> str:
        """Why this plan gives no bound from SGLD's gradients, or an empty string if it does."""
        if self.fitter.dataset.no_labels:
            return "It needs a model that predicts."
        if self.fitter.dataset.groups is not None:
            return "A coin must pick one row, not a group."
        if len({split.seed for split in self.plan.splits(0)}) == 1:
            return "Each training needs fresh noise, and these share a seed."
        return ""

    def _split(self, training: Training) -> Split:
        """Return the rows of a training's supersample, and those that its coins pick."""
        supersample = self.plan.supersample(training.supersample, self.fitter.dataset.groups)
        trained = supersample.trained(self.plan.coins(training))
        return Split(training.key, training.seed, supersample.rows, trained)

    def _partners(self, split: Split) -> HeldoutSample:
        """Return a sample of held-out rows, which a trainer may observe but never trains on.

        They are the other rows of the first pairs. The gradient bound of SGLD needs them.
        """
        data, rows = self.fitter.dataset, split.rows[~split.trained][:WATCHED_PAIRS]
        return HeldoutSample(
            lambda: (take_rows(data.X, rows), data.labels[rows]), self._gradient_obstacle
        )


def _with_remarks(task: Task, fitter: Fitter, train: Callable[[], list[Arrays]]) -> TaskResults:
    """Call `train`, and return its results, each under the key of its training.

    Each result also gets the learner's warnings, the time taken, and whether a fresh copy of the
    learner was used.
    """
    started = time.process_time()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for category in (DeprecationWarning, PendingDeprecationWarning, ResourceWarning):
            warnings.simplefilter("ignore", category)
        results = train()
    messages = dict.fromkeys(f"{w.category.__name__}: {w.message}"[:300] for w in caught)
    remarks: Arrays = {
        "warnings": np.array(list(messages)[:_KEPT_WARNINGS], dtype=str),
        "isolated": np.array(fitter.copy_trainer is not None),
        "seconds": np.array((time.process_time() - started) / len(results)),
    }
    return {key: result | remarks for key, result in zip(task.keys, results, strict=True)}
