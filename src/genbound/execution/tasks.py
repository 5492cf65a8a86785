"""Run the tasks whose results a store lacks."""

from collections import Counter, deque
from collections.abc import Callable, Collection, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Protocol

from genbound.execution.files import Arrays, Store
from genbound.execution.process import interrupts_watched
from genbound.learners.seeding import shared


@dataclass(frozen=True)
class Task:
    keys: tuple[str, ...]  # whose results are computed together
    inputs: Arrays = field(default_factory=dict, compare=False, repr=False)  # from earlier tasks


Results = dict[str, Arrays]
Job = Callable[[Task], Results]  # holds the data, and goes to each worker once


class Executor(Protocol):
    @property
    def workers(self) -> int: ...

    def run(self, job: Job, tasks: Sequence[Task]) -> Generator[Results, None, None]:
        """Yield each task's results as they come, and {} while waiting. Closing it stops them."""
        ...


class Observer(Protocol):
    def start(self, done: int, total: int) -> None: ...

    def advance(self, key: str, result: Arrays) -> None: ...

    def note(self, message: str) -> None: ...


def complete(
    job: Job,
    tasks: Sequence[Task],
    store: Store,
    executor: Executor,
    observer: Observer,
    until: Callable[[], bool] = bool,
) -> None:
    """Fill the store. A task is redone whole, so its results never depend on an interruption."""
    keys = [key for task in tasks for key in task.keys]
    done, damaged = store.survey(keys)
    for path in damaged:
        observer.note(f"{path} is damaged, and will be trained again.")
    pending = [task for task in tasks if not done.issuperset(task.keys)]
    if not pending or until():
        return
    observer.start(len(done), len(keys))
    with interrupts_watched() as check, shared(), closing(executor.run(job, pending)) as outcomes:
        for results in outcomes:
            check()  # a learner that caught an interrupt may have returned half a model
            for key, arrays in results.items():
                if key not in done:
                    store.write(key, arrays)
                    observer.advance(key, arrays)
            if until():
                return


class Backlog:
    """The tasks that workers have yet to be given.

    A death costs all the tasks under way. One that is lost twice runs alone, so that the task
    which kills its worker can be told from those beside it.
    """

    SUSPECT, GUILTY = 2, 4  # deaths

    def __init__(self, tasks: Sequence[Task]) -> None:
        self.waiting = deque(tasks)
        self._deaths = Counter[Task]()

    def next(self, running: Collection[Task], workers: int) -> Task | None:
        """One under way and one in reserve for each worker, so that results cannot pile up."""
        if not self.waiting or len(running) >= 2 * workers:
            return None
        if running and any(self._suspect(task) for task in (self.waiting[0], *running)):
            return None
        return self.waiting.popleft()

    def lost(self, tasks: Sequence[Task], deaths: int = 1) -> Task | None:
        """Put the tasks back. Return the one that has now killed too many workers, if any."""
        for task in reversed(tasks):
            self._deaths[task] += deaths
            self.waiting.appendleft(task)
        return next((task for task in tasks if self._deaths[task] >= self.GUILTY), None)

    def _suspect(self, task: Task) -> bool:
        return self._deaths[task] >= self.SUSPECT
