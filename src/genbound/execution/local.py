"""Run tasks on this machine, in worker processes or in the caller's own process.

A *job* is a function that holds the learner and the data. A *task* names the results, usually of
one training, that one call of the job computes. The library loky manages the worker processes.
"""

import functools
import mmap
import os
import sys
import tempfile
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager
from pathlib import Path

import loky

from genbound import capacity
from genbound.capacity import Needs, in_units
from genbound.errors import GenboundError
from genbound.execution.lifetime import IS_COMMAND, start_worker, suspend_workers
from genbound.execution.process import one_thread, pack, unpack
from genbound.execution.tasks import Job, Task, TaskResults

_WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
    "LOKY_MAX_CPU_COUNT": "1",
    # loky restarts a worker that has grown by 300 MB, which a fine-tuning does without any leak.
    "LOKY_MAX_MEMORY_LEAK_SIZE": str(2**32),
    "PYTHONUNBUFFERED": "1",  # Workers are ended by a kill, which would lose buffered prints.
    # With these, glibc keeps freed memory for reuse. Otherwise a neural network would have to get
    # its memory from the system again at every training step.
    "MALLOC_MMAP_THRESHOLD_": str(32 * 2**20),
    "MALLOC_TRIM_THRESHOLD_": str(256 * 2**20),
}
_IDLE_WORKER_BYTES = 2**30  # generously, what a worker takes before it has a job
# When a worker dies, all the tasks under way are lost. A task that was lost twice is run alone,
# which shows whether it was the cause. If the same task is lost four times, the run stops.
_CRASHES_BEFORE_RUNNING_ALONE = 2
_CRASHES_BEFORE_GIVING_UP = 4


class LocalExecutor:
    """This executor runs tasks on this machine's cores. `Executor` explains the methods.

    The `genbound` command always trains in worker processes. In Python, work that needs only one
    worker runs in the caller's process, unless workers are running already.

    Args:
        jobs: the number of workers. None or -1 means one for each core, as far as memory allows.
        note: a function that shows a message to the user.
    """

    def __init__(self, jobs: int | None = None, note: Callable[[str], None] = print) -> None:
        if jobs is not None and (not isinstance(jobs, int) or jobs == 0 or jobs < -1):
            raise GenboundError(
                f"jobs is {jobs!r}. Give a number of workers, or leave it out to use all cores."
            )
        self._user_chose_jobs = jobs not in (None, -1)
        self.workers: int = jobs if jobs and self._user_chose_jobs else loky.cpu_count()
        self._note = note
        self._pool: _WorkerPool | None = None

    def prepare(self) -> None:
        """Start the workers if they surely fit in memory, or free the running ones for any job."""
        if self._pool:
            self._pool.job = None
        elif self.workers > 1 and self.workers * _IDLE_WORKER_BYTES < capacity.free_memory():
            self._pool = _WorkerPool(self.workers)
            self._pool.import_libraries()

    def reserve(self, needs: Needs, folder: Path) -> None:
        """Refuse work that cannot fit. If the user did not choose `jobs`, use fewer workers.

        `needs` estimates the work's memory for any number of workers. Too little room for even one
        worker, in memory or on the disk that holds `folder`, is always an error.
        """
        capacity.require_room(needs.memory(workers=1, in_workers=IS_COMMAND.get()), needs, folder)
        free = capacity.free_memory()
        wanted = fitting = min(self.workers, needs.tasks)
        while fitting > 1 and needs.memory(fitting) > free:
            fitting -= 1
        if fitting < wanted:
            shortage = (
                f"{wanted} workers need about {in_units(needs.memory(wanted))} of memory, and "
                f"{in_units(free)} are free."
            )
            if self._user_chose_jobs:
                raise GenboundError(f"{shortage} Use --jobs {fitting} or jobs={fitting}.")
            self.workers = fitting
            self._note(f"{shortage} Using {fitting}.")

    def run(self, job: Job, tasks: Sequence[Task]) -> Generator[TaskResults, None, None]:
        """Yield each task's results as they come. The tasks of a worker that dies run again."""
        workers = min(self.workers, len(tasks))
        if workers == 1 and self._pool is None and not IS_COMMAND.get():
            for task in tasks:
                with one_thread():
                    results = job(task)
                yield results
            return
        if self._pool and not self._pool.can_take(job, workers, most_workers=self.workers):
            self.close()
        try:
            yield from self._run_in_workers(job, deque(tasks), workers)
        except BaseException:  # This includes the closing of the generator.
            self.close()
            raise

    def close(self) -> None:
        """End the workers at once, and remove their copy of the data."""
        if self._pool:
            self._pool.close()
            self._pool = None

    def _run_in_workers(
        self, job: Job, waiting: deque[Task], workers: int
    ) -> Iterator[TaskResults]:
        """Feed the waiting tasks to a pool, and start a new pool whenever a worker dies.

        A dead worker loses all the tasks under way, and each is charged with a crash and queued
        again. A task with repeated crashes runs alone, which shows whether it is the cause. If it
        keeps crashing, the run stops.
        """
        running: dict[Future[TaskResults], Task] = {}
        crashes = Counter[Task]()

        def may_start(task: Task) -> bool:
            """Return whether this task may join the running ones."""
            most_crashes = max(crashes[each] for each in [task, *running.values()])
            if most_crashes >= _CRASHES_BEFORE_RUNNING_ALONE:
                return not running
            return len(running) < 2 * workers  # so that results cannot pile up in memory

        while waiting or running:
            self._pool = self._pool or _WorkerPool(workers)
            self._pool.load(job)
            try:
                while waiting and may_start(waiting[0]):
                    future = self._pool.submit(waiting[0])
                    running[future] = waiting.popleft()
                finished = wait(running, timeout=1, return_when=FIRST_COMPLETED).done
                if not finished:  # An empty result lets the caller watch the clock.
                    yield {}
                # Successes go first, so that an error loses none of them.
                for future in sorted(finished, key=lambda each: each.exception() is not None):
                    yield future.result()
                    del running[future]
            except loky.BrokenProcessPool:
                self.close()
                crashes.update(running.values())
                waiting.extendleft(reversed(running.values()))
                running.clear()
                if crashes[waiting[0]] >= _CRASHES_BEFORE_GIVING_UP:
                    raise GenboundError(
                        f"A worker died {crashes[waiting[0]]} times at {waiting[0].keys[0]}. The "
                        "usual cause is too little memory: use fewer workers (--jobs or jobs=). "
                        "Otherwise the learner crashes or ends its process. Finished trainings "
                        "are kept."
                    ) from None


class _WorkerPool:
    """A pool is a set of worker processes that share one copy of a job.

    The copy is a file in a temporary folder, which only its owner can read.

    Attributes:
        job: the job that the workers have, or None if they are free to take any.
        close: a function that kills the workers, and then removes the folder.
    """

    def __init__(self, workers: int) -> None:
        self.job: Job | None = None
        self._workers = workers
        self._inherited = _what_workers_inherit()
        self._jobs_so_far = 0
        with ExitStack() as cleanup:
            with _writing_copy():
                folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="genbound-"))
            self._path = Path(folder, "job")
            self._processes = loky.ProcessPoolExecutor(
                workers,
                initializer=start_worker,
                initargs=(os.getpid(), folder),
                env=_WORKER_ENVIRONMENT,
            )
            # These run in reverse order: workers are halted, so that they start no more processes,
            # and then killed. `pop_all` puts all the cleaning up off until `close` is called.
            cleanup.callback(self._processes.shutdown, wait=True, kill_workers=True)
            cleanup.callback(suspend_workers, folder)
            self.close = cleanup.pop_all().close

    def import_libraries(self) -> None:
        """Have the workers start, and import this module with all that it needs. Do not wait."""
        for _ in range(self._workers):
            self._processes.submit(_what_workers_inherit)

    def can_take(self, job: Job, workers: int, *, most_workers: int) -> bool:
        """Return whether the pool is as good for a job as a new one with this many workers."""
        is_free = self.job is None and self._inherited == _what_workers_inherit()
        return (is_free or self.job is job) and workers <= self._workers <= most_workers

    def load(self, job: Job) -> None:
        """Write the workers' copy of a job, unless they have it."""
        if job is not self.job:
            self._jobs_so_far += 1  # A new name tells the workers that this is a new job.
            self._path = self._path.with_name(f"job{self._jobs_so_far}")
            with _writing_copy(), self._path.open("wb") as file:
                pack(job, file)
            self.job = job

    def submit(self, task: Task) -> Future[TaskResults]:
        """Queue a task for the next free worker."""
        future: Future[TaskResults] = self._processes.submit(_run_task, self._path, task)
        return future


def _what_workers_inherit() -> tuple[object, ...]:
    """Return the import path, the environment and the folder that a new worker would get.

    Loading a learner's file may change these. Workers that started earlier must then be replaced.
    """
    return list(sys.path), dict(os.environ), Path.cwd()


@contextmanager
def _writing_copy() -> Iterator[None]:
    """Turn a failure to write in the temporary folder into an error with a remedy."""
    try:
        yield
    except OSError as error:
        raise GenboundError(
            f"Cannot write the workers' copy of the data to {tempfile.gettempdir()}: "
            f"{error.strerror}. Free some space, or point TMPDIR elsewhere."
        ) from error


def _run_task(path: Path, task: Task) -> TaskResults:
    """Run a task of the job that is packed at `path`. This is what a worker process calls."""
    return _load_job(path)(task)


@functools.lru_cache(maxsize=1)
def _load_job(path: Path) -> Job:
    """Map a packed job into memory. Workers share its pages, until one of them writes to a page."""
    with path.open("rb") as file:
        return unpack(memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)))
