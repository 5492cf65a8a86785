"""Run tasks on the workers of a Dask scheduler.

A *job* is a function that holds the learner and the data. A *task* names the results, usually of
one training, that one call of the job computes.

The pickled job is sent as a Dask task of its own, on which all the trainings depend. Dask itself
then copies the job to each worker once, retries the tasks of a worker that dies, and drops
everything when the client leaves.
"""

import asyncio
import functools
import io
import pickle
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

import distributed
import numpy as np

from genbound import capacity
from genbound.capacity import Needs, in_units
from genbound.errors import GenboundError
from genbound.execution.process import pack, unpack
from genbound.execution.tasks import Job, Task, TaskResults

_CONNECT_SECONDS = 5
_POLL_SECONDS = 0.02
_GRACE_SECONDS = 30  # A cancelled training may go on for this long before its worker is restarted.
_FETCHED_AT_ONCE = 32  # Results come in batches, so that they cannot fill this process's memory.
_USABLE_MEMORY = 0.8  # Dask pauses a worker at this share of its limit, and kills it at 0.95.
_MORE_MEMORY = "Raise --memory-limit of `dask worker`, or use fewer rows."
_RESUME = "Finished trainings are kept: repeat the command to resume."


@contextmanager
def open_client(cluster: Any) -> Iterator[distributed.Client]:
    """Yield a Dask client for `cluster`, which is a scheduler's address or the user's own client.

    A client that is made here is closed after the block. The user's own client stays open.
    """
    is_client = isinstance(cluster, distributed.Client)
    if is_client and cluster.status == "running" and not cluster.asynchronous:
        yield cluster
        return
    if not isinstance(cluster, str) or not cluster.strip():
        raise GenboundError(
            f"cluster= / --cluster is {cluster!r}. Give a scheduler's address, such as "
            "tcp://host:8786, or a distributed.Client that is connected and not asynchronous."
        )
    # A client that failed to connect must be closed too, so it is made in two steps. If the garbage
    # collector closed it while the next client starts, the two would deadlock.
    client = distributed.Client.__new__(distributed.Client)
    try:
        distributed.Client.__init__(client, cluster, timeout=_CONNECT_SECONDS, set_as_default=False)
    except Exception as error:  # Dask has a type of error for each way that an address is wrong.
        reason = str(error) or f"no answer in {_CONNECT_SECONDS} seconds"
        raise GenboundError(
            f"Cannot reach a Dask scheduler at {cluster} ({reason}). Start one with `dask "
            "scheduler`, and give the address that it prints to --cluster or cluster=."
        ) from error
    else:
        yield client
    finally:
        with suppress(OSError, AttributeError):  # A half-made client raises AttributeError.
            client.close(timeout=_CONNECT_SECONDS)


class ClusterExecutor:
    """This executor runs tasks on the workers of a Dask client. `Executor` explains the methods.

    Attributes:
        check_worker: if set, a function that a worker calls before each task. It raises an error
            if the worker is unfit, for example because the worker has no GPU.
    """

    def __init__(self, client: distributed.Client, note: Callable[[str], None]) -> None:
        self.check_worker: Callable[[], None] | None = None
        self._client = client
        self._address = client.scheduler.address
        self._note_once = functools.cache(note)  # A repeated message is not shown again.
        self._memory_per_worker = 0
        self._job: Job | None = None
        self._job_copy: distributed.Future | None = None

    @property
    def workers(self) -> int:
        """The number of workers that the scheduler has now, and at least 1."""
        with self._explaining_errors():
            return max(1, len(self._client.nthreads()))

    def prepare(self) -> None:
        """Do nothing, since a cluster's workers are always running."""

    def reserve(self, needs: Needs, folder: Path) -> None:
        """Refuse work that would not fit on this machine, or on the smallest worker."""
        sending = needs.job if needs.tasks else 0
        capacity.require_room(needs.main + max(needs.analysis, sending), needs, folder)
        if needs.tasks:
            # A worker may hold the job twice while it arrives.
            self._memory_per_worker = needs.process + needs.job + max(needs.job, needs.task)
            with self._explaining_errors():
                self._check_workers()

    def run(self, job: Job, tasks: Sequence[Task]) -> Generator[TaskResults, None, None]:
        """Submit all the tasks in one message, and yield their results as they come."""
        with self._explaining_errors():
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                if job is not self._job:
                    # This Dask task just returns the packed job, for the trainings to depend on.
                    self._job_copy = self._client.submit(
                        lambda copy: copy, self._pack(job), pure=False
                    )
                    self._job = job
                futures = self._client.map(
                    lambda task, copy: copy.run(task),
                    [pickle.dumps(task) for task in tasks],
                    copy=self._job_copy,
                    key="genbound",
                    pure=False,
                )
            try:
                yield from self._results(futures)
            finally:
                for future in futures:
                    future.release()  # Dask cancels a task that no client wants.

    def close(self) -> None:
        """Have Dask drop the job from the scheduler and the workers."""
        if self._job_copy is not None:
            self._job_copy.release()
        self._job = self._job_copy = None

    def _pack(self, job: Job) -> object:
        """Return an object that carries the job to a worker, and runs tasks there."""
        check_worker = self.check_worker
        grace_seconds = _GRACE_SECONDS

        def checked_job(task: Task) -> TaskResults:
            if check_worker:
                check_worker()
            return job(task)

        class JobCopy:
            """This holds the packed job, and on a worker also the unpacked job.

            The class is local, and so is pickled by value. The scheduler then needs no genbound.
            """

            def __init__(self, packed: Any) -> None:
                self.packed = packed
                self.unpacked = None

            def __reduce__(self) -> Any:
                return type(self), (self.packed,)  # Each worker unpacks the job for itself.

            def run(self, task: bytes) -> Any:
                return import_module(__name__).run_on_worker(self, task, grace_seconds)

        content = io.BytesIO()
        pack(checked_job, content)
        # Dask sends an array's bytes as they are, whatever their number.
        return JobCopy(np.frombuffer(content.getbuffer(), np.uint8))

    def _results(self, futures: list[distributed.Future]) -> Iterator[TaskResults]:
        """Yield the futures' results as they come.

        Once a second, this checks the workers and yields {}, so that the caller can watch the
        clock.
        """
        finishing = distributed.as_completed(futures, loop=self._client.loop)
        last_inspection = time.monotonic()
        while not finishing.is_empty():
            time.sleep(_POLL_SECONDS)
            ready = finishing.next_batch(block=False)
            for start in range(0, len(ready), _FETCHED_AT_ONCE):
                yield from self._fetch(ready[start : start + _FETCHED_AT_ONCE])
            if time.monotonic() > last_inspection + 1:
                self._check_workers()
                last_inspection = time.monotonic()
                yield {}

    def _fetch(self, futures: list[distributed.Future]) -> Iterator[TaskResults]:
        """Yield the results of futures that are done. A failure is raised after the successes."""
        successes = [future for future in futures if future.status == "finished"]
        others = [future for future in futures if future not in successes]
        for batch in (successes, others):
            yield from self._client.gather(batch)
        for future in futures:
            future.release()

    def _check_workers(self) -> None:
        """Refuse workers with too little memory, and say why the run waits if none can work."""
        workers = self._client.run_on_scheduler(
            lambda dask_scheduler: [
                (worker.memory_limit, worker.status.name)
                for worker in dask_scheduler.workers.values()
            ]
        )
        for memory_limit, _ in workers:
            if memory_limit and self._memory_per_worker > _USABLE_MEMORY * memory_limit:
                raise GenboundError(
                    f"Each worker needs about {in_units(self._memory_per_worker)} of memory, and "
                    f"a worker may use only {_USABLE_MEMORY:.0%} of its {in_units(memory_limit)}. "
                    f"{_MORE_MEMORY}"
                )
        if not workers:
            self._note_once(
                "Waiting for workers: the scheduler has none. Start some with "
                f"`dask worker {self._address} --nthreads 1`, or stop with Ctrl-C."
            )
        elif all(status == "paused" for _, status in workers):
            self._note_once(f"Dask has paused all workers because memory is short. {_MORE_MEMORY}")

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        """Turn the errors of Dask and of its workers into errors with a remedy."""
        try:
            yield
        except GenboundError:
            raise
        except distributed.KilledWorker as error:
            raise GenboundError(
                "Every worker that was given one of the tasks died. The usual cause is too little "
                f"memory. {_MORE_MEMORY} Otherwise the learner crashes or ends its process, and "
                f"the workers' logs say how. {_RESUME}"
            ) from error
        except Exception as error:
            if self._client.status != "running" or isinstance(error, OSError | CancelledError):
                raise GenboundError(
                    f"The scheduler at {self._address} was lost, or cancelled the run. {_RESUME}"
                ) from error
            raise GenboundError(
                f"The cluster failed ({type(error).__name__}: {error}). Install the same versions "
                f"of Python and genbound for every worker. Their logs may say more. {_RESUME}"
            ) from error


def run_on_worker(copy: Any, task: bytes, grace_seconds: float) -> TaskResults:
    """Run a pickled task on a Dask worker, and return its results.

    Args:
        copy: the worker's copy of the job, as `ClusterExecutor._pack` made it.
        task: the pickle of a `Task`.
        grace_seconds: how long the task may go on after it has been cancelled.
    """
    worker = distributed.get_worker()
    # While this thread runs the task, the worker's event loop watches for its cancellation.
    watcher = _restart_if_abandoned(worker, worker.get_current_task(), grace_seconds)
    watching = asyncio.run_coroutine_threadsafe(watcher, worker.loop.asyncio_loop)
    try:
        if copy.unpacked is None:
            copy.unpacked = unpack(memoryview(copy.packed))
        job: Job = copy.unpacked
        return job(pickle.loads(task))
    finally:
        watching.cancel()


async def _restart_if_abandoned(worker: distributed.Worker, key: str, grace_seconds: float) -> None:
    """Restart a worker that is still busy with a task long after that task was cancelled.

    Dask cannot stop a task that has begun, and a training may have hours to go. The worker first
    hands its data to the other workers. A worker without a nanny, the Dask process that restarts
    it, could not come back and so is left alone.
    """
    while worker.state.tasks[key].state != "cancelled":
        await asyncio.sleep(1)
    await asyncio.sleep(grace_seconds)
    if worker.nanny:
        await asyncio.shield(worker.close_gracefully(restart=True, reason="genbound-abandoned"))
