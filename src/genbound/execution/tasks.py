"""Run the tasks whose results a store lacks."""

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Protocol

from genbound.execution.files import Arrays
from genbound.execution.store import Store


@dataclass(frozen=True)
class Task:
    keys: tuple[str, ...]  # whose results are computed together
    inputs: Arrays = field(default_factory=dict, compare=False, repr=False)  # from earlier tasks


Results = dict[str, Arrays]
Job = Callable[[Task], Results]  # holds the data, and goes to each worker once


class Executor(Protocol):
    def run(self, job: Job, tasks: Sequence[Task]) -> Generator[Results, None, None]:
        """Yield each task's results as they come. Closing the generator stops the workers."""
        ...


class Observer(Protocol):
    def start(self, done: int, total: int) -> None: ...

    def advance(self, count: int) -> None: ...

    def note(self, message: str) -> None: ...


def complete(
    job: Job, tasks: Sequence[Task], store: Store, executor: Executor, observer: Observer
) -> None:
    """Fill the store. A task is redone whole, so its results never depend on an interruption."""
    keys = [key for task in tasks for key in task.keys]
    done, damaged = store.survey(keys)
    for path in damaged:
        observer.note(f"{path} is damaged, and will be trained again.")
    pending = [task for task in tasks if not done.issuperset(task.keys)]
    if not pending:
        return
    observer.start(len(done), len(keys))
    with closing(executor.run(job, pending)) as outcomes:
        for results in outcomes:
            for key, arrays in results.items():
                if key not in done:
                    store.write(key, arrays)
                    observer.advance(1)
