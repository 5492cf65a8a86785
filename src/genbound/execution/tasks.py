"""Define tasks and the executors that run them, and store each task's results as they come.

A *job* is a function that holds the learner and the data, and goes to each worker once. A *task*
names the results that one call of the job computes. An *executor* decides where the calls run.
"""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from genbound.capacity import Needs
from genbound.execution.files import Arrays, Store
from genbound.execution.lifetime import noticing_interrupts


@dataclass(frozen=True)
class Task:
    """A task is one piece of work for one worker, usually a training.

    Attributes:
        keys: the names of the results that the task computes together.
        inputs: arrays that the task needs, such as the results of earlier tasks.
    """

    keys: tuple[str, ...]
    inputs: Arrays = field(default_factory=dict, compare=False, repr=False)


TaskResults = dict[str, Arrays]  # named arrays for each key
Job = Callable[[Task], TaskResults]


class Executor(Protocol):
    """An executor runs a job's tasks, on this machine or on a cluster."""

    @property
    def workers(self) -> int:
        """The number of tasks that can run at a time."""

    def prepare(self) -> None:
        """Have workers ready for the next job: start them now, or keep those of the last job."""

    def reserve(self, needs: Needs, folder: Path) -> None:
        """Refuse work that would not fit in memory, or on the disk that holds `folder`."""

    def run(self, job: Job, tasks: Sequence[Task]) -> Generator[TaskResults, None, None]:
        """Yield each task's results as they come.

        While workers are busy, {} is yielded about once a second, so that the caller can watch the
        clock. Closing the generator abandons the tasks that have not finished.
        """

    def close(self) -> None:
        """Free the workers' memory. Until then they keep the job from one `run` to the next."""


class Observer(Protocol):
    """An observer is told how the work goes, and shows that to the user."""

    def start(self, done: int, total: int) -> None:
        """Begin a stage of `total` results, of which `done` are stored already."""

    def advance(self, key: str, result: Arrays) -> None:
        """Count a result that has just been stored."""

    def note(self, message: str) -> None:
        """Show a message to the user."""


def complete(
    job: Job,
    tasks: Sequence[Task],
    store: Store,
    executor: Executor,
    observer: Observer,
    should_stop: Callable[[], bool] | None = None,
) -> TaskResults:
    """Run the tasks whose results the store lacks, and store each result as it comes.

    If any result of a task is missing, the whole task runs again. So its results never depend on
    an earlier interruption.

    Args:
        should_stop: a function that is called now and then. Once it returns True, the remaining
            tasks are dropped.

    Returns:
        Any extra results, which the job returned under keys that are in no task's `keys`. These
        are not stored.
    """
    keys = dict.fromkeys(key for task in tasks for key in task.keys)
    stored, damaged = store.survey(keys)
    for path in damaged:
        observer.note(f"{path} is damaged, and will be trained again.")
    pending = [task for task in tasks if not stored.issuperset(task.keys)]
    by_products: TaskResults = {}
    if not pending or (should_stop and should_stop()):
        return by_products
    observer.start(len(stored), len(keys))
    with noticing_interrupts() as raise_if_interrupted, closing(executor.run(job, pending)) as run:
        for results in run:
            raise_if_interrupted()  # A learner that caught Ctrl-C may have returned half a model.
            for key, arrays in results.items():
                if key not in keys:
                    by_products[key] = arrays
                elif key not in stored:
                    store.write(key, arrays)
                    observer.advance(key, arrays)
            if should_stop and should_stop():
                break
    return by_products


def run_one(job: Job, task: Task, executor: Executor) -> TaskResults:
    """Run a single task and return its results, without storing them."""
    with noticing_interrupts():
        # The filter drops the empty results that an executor yields while it waits.
        (results,) = filter(None, executor.run(job, [task]))
    return results
