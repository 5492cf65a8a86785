"""Run tasks on this machine's cores."""

import functools
import os
import shutil
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager
from pathlib import Path

import loky
from threadpoolctl import ThreadpoolController

from genbound import capacity
from genbound.capacity import Needs, in_units
from genbound.errors import GenboundError
from genbound.execution.packing import pack, unpack_file
from genbound.execution.process import interrupts_watched, one_thread, temporary_folder
from genbound.execution.supervisor import end_with
from genbound.execution.tasks import Backlog, Job, Results, Task

_ONE_THREAD = dict.fromkeys(
    (
        "OMP_NUM_THREADS",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "VECLIB_MAXIMUM_THREADS",
        "LOKY_MAX_CPU_COUNT",
    ),
    "1",
)
_NO_ROOM = "Free some space, point TMPDIR elsewhere, or use --jobs 1 or jobs=1."

# loky replaces a worker whose memory has grown, and loses nothing by it.
warnings.filterwarnings("ignore", "A worker stopped while", module="loky")


class LocalExecutor:
    """One worker, or one task, runs in this process, and so needs no pickle and no start."""

    def __init__(self, jobs: int | None = None, note: Callable[[str], None] = print) -> None:
        if jobs is not None and (not isinstance(jobs, int) or jobs == 0 or jobs < -1):
            raise GenboundError(
                f"jobs is {jobs!r}. Give a number of workers, or leave it out to use all cores."
            )
        self._chosen, self._note = jobs not in (None, -1), note
        self.workers: int = jobs if jobs and self._chosen else loky.cpu_count()

    def reserve(self, needs: Needs, folder: Path) -> None:
        """Refuse what cannot fit. Where the user named no number of workers, take fewer."""
        capacity.require_room(needs.memory(1), needs, folder)
        asked, free = min(self.workers, needs.tasks), capacity.free_memory()
        fitting = next((count for count in range(asked, 1, -1) if needs.memory(count) <= free), 1)
        scratch = Path(tempfile.gettempdir())
        room = capacity.free_disk(scratch)
        if fitting > 1 and self._chosen:
            capacity.require_disk(needs.job, scratch, "The workers' copy of the data", _NO_ROOM)
        elif fitting > 1 and room is not None and needs.job > room:
            self.workers = 1
            self._note(f"Using one worker: {scratch} has no room for a copy of the data.")
            return
        if fitting < asked:
            lack = (
                f"{asked} workers need about {in_units(needs.memory(asked))} of memory, and "
                f"{in_units(free)} are free."
            )
            if self._chosen:
                raise GenboundError(f"{lack} Use --jobs {fitting} or jobs={fitting}.")
            self.workers = fitting
            self._note(f"{lack} Using {fitting}.")

    def run(self, job: Job, tasks: Sequence[Task]) -> Generator[Results, None, None]:
        workers = min(self.workers, len(tasks))
        if workers == 1:
            libraries = ThreadpoolController()  # slow to find
            for task in tasks:
                with one_thread(libraries):
                    results = job(task)
                yield results
            return
        backlog = Backlog(tasks)
        with _packed(job) as path:
            while backlog.waiting:
                lost = yield from _run_pool(path, backlog, workers)
                if guilty := backlog.lost(lost):
                    raise GenboundError(
                        f"A worker died {Backlog.GUILTY} times at {guilty.keys[0]}. The usual "
                        "cause is too little memory: use fewer workers (--jobs or jobs=). "
                        "Otherwise the learner crashes or ends its process. Finished trainings "
                        "are kept."
                    )


@contextmanager
def _packed(job: Job) -> Iterator[Path]:
    with ExitStack() as after:
        try:
            path = temporary_folder() / "job"
            after.callback(shutil.rmtree, path.parent, ignore_errors=True)
            with path.open("wb") as file:
                pack(job, file)
        except OSError as error:
            raise GenboundError(
                f"Cannot write the workers' copy of the data to {tempfile.gettempdir()}: "
                f"{error.strerror}. {_NO_ROOM}"
            ) from error
        yield path


def _run_pool(job: Path, backlog: Backlog, workers: int) -> Generator[Results, None, list[Task]]:
    """Work through the backlog. If a worker dies, return the tasks that were under way."""
    with _terminal_unheard():  # loky starts a helper here
        pool = loky.ProcessPoolExecutor(
            workers, initializer=_start_worker, initargs=(os.getpid(),), env=_ONE_THREAD
        )
    running: dict[Future[Results], Task] = {}
    task = None
    try:
        while backlog.waiting or running:
            while task := backlog.next(running.values(), workers):
                with _terminal_unheard():
                    running[pool.submit(_work, job, task)] = task
            # On Windows, Ctrl-C cannot end a wait that has no timeout.
            finished = wait(running, timeout=1, return_when=FIRST_COMPLETED).done
            if not finished:
                yield {}
            for future in sorted(finished, key=lambda each: each.exception() is not None):
                yield future.result()
                del running[future]
    except loky.BrokenProcessPool:
        return [*running.values(), *([task] if task else [])]
    finally:
        pool.shutdown(wait=True, kill_workers=True)
    return []


@contextmanager
def _terminal_unheard() -> Iterator[None]:
    """A process that starts in this block inherits it. It is the parent that stops the workers."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGHUP})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


_FOR_LIFE = ExitStack()


def _start_worker(parent: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.dup2(2, 1)  # a learner's prints must not reach --json's output
    end_with(parent)
    _FOR_LIFE.enter_context(interrupts_watched())


@functools.lru_cache(maxsize=1)
def _job_in(path: Path) -> Job:
    try:
        return unpack_file(path)
    except (Exception, SystemExit) as error:
        raise GenboundError(
            f"A worker could not load the learner ({type(error).__name__}: {error}). Define it "
            "in a module that can be imported, or train in this process with --jobs 1 or jobs=1."
        ) from error


def _work(job: Path, task: Task) -> Results:
    with interrupts_watched():
        return _job_in(job)(task)
