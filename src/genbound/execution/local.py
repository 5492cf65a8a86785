"""Run tasks on this machine's cores."""

import functools
import os
import shutil
import signal
import sys
import tempfile
import threading
import time
import warnings
from collections import Counter, deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from pathlib import Path

import loky
import psutil

from genbound.errors import GenboundError
from genbound.execution.parcel import Parcel
from genbound.execution.tasks import Job, Results, Task
from genbound.execution.threads import ONE_THREAD_ENVIRONMENT, one_thread

_ATTEMPTS = 4  # of a task that was under way each time a worker died


class LocalExecutor:
    def __init__(self, jobs: int | None = None, *, most: int | None = None) -> None:
        if jobs is not None and (not isinstance(jobs, int) or jobs == 0 or jobs < -1):
            raise GenboundError(
                f"jobs is {jobs!r}. Give a number of workers, or leave it out to use all cores."
            )
        asked: int = loky.cpu_count() if jobs is None or jobs == -1 else jobs
        self.workers = min(asked, most or asked)

    def run(self, job: Job, tasks: Sequence[Task]) -> Generator[Results, None, None]:
        workers = min(self.workers, len(tasks))
        if workers == 1:
            with one_thread():
                for task in tasks:
                    yield job(task)
            return
        with tempfile.TemporaryDirectory(prefix="genbound-") as scratch:
            parcel = Parcel.pack(job, Path(scratch) / "job")
            waiting, deaths = deque(tasks), Counter[Task]()
            while waiting:
                lost = yield from _run_pool(parcel, waiting, workers)
                deaths.update(lost)
                if any(deaths[task] >= _ATTEMPTS for task in lost):
                    raise GenboundError(
                        f"A worker died {_ATTEMPTS} times at {lost[0].keys[0]}. The usual cause is "
                        "too little memory: use fewer workers (--jobs or jobs=). Otherwise the "
                        "learner crashes its process. Finished trainings are kept."
                    )
                waiting.extendleft(reversed(lost))


def _run_pool(
    parcel: Parcel, waiting: deque[Task], workers: int
) -> Generator[Results, None, list[Task]]:
    """Work through `waiting`. If a worker dies, return the tasks that were under way."""
    pool = loky.ProcessPoolExecutor(
        workers,
        initializer=_start_worker,
        initargs=(os.getpid(), parcel.path.parent),
        env=ONE_THREAD_ENVIRONMENT,
    )
    running: dict[Future[Results], Task] = {}
    try:
        with warnings.catch_warnings():
            # loky replaces a worker whose memory has grown, and loses nothing by it.
            warnings.filterwarnings("ignore", "A worker stopped while")
            while waiting or running:
                # Few submissions at a time, so that results cannot pile up in memory.
                while waiting and len(running) < 2 * workers:
                    with _interrupts_held():
                        future = pool.submit(_work, parcel, waiting[0])
                    running[future] = waiting.popleft()
                finished = wait(running, return_when=FIRST_COMPLETED).done
                for future in sorted(finished, key=lambda each: each.exception() is not None):
                    yield future.result()
                    del running[future]
    except loky.BrokenProcessPool:
        return list(running.values())
    finally:
        pool.shutdown(wait=True, kill_workers=True)
    return []


@contextmanager
def _interrupts_held() -> Iterator[None]:
    """A worker that starts in this block inherits it, and so is deaf to Ctrl-C while it imports."""
    if sys.platform == "win32":
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _start_worker(parent: int, scratch: Path) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the parent stops its workers
    os.dup2(2, 1)  # a learner's prints must not reach --json's output
    threading.Thread(target=_end_with, args=(parent, scratch), daemon=True).start()


def _end_with(parent: int, scratch: Path) -> None:
    try:
        process = psutil.Process(parent)
        while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.5)
    except psutil.NoSuchProcess:
        pass
    shutil.rmtree(scratch, ignore_errors=True)
    os._exit(1)


@functools.lru_cache(maxsize=1)
def _job_in(parcel: Parcel) -> Job:
    try:
        job: Job = parcel.unpack()
    except Exception as error:
        raise GenboundError(
            f"A worker could not load the learner ({type(error).__name__}: {error}). Define it "
            "in a module that can be imported, or train in this process with --jobs 1 or jobs=1."
        ) from error
    return job


def _work(parcel: Parcel, task: Task) -> Results:
    return _job_in(parcel)(task)
