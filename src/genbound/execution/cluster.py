"""Run tasks on the workers of a Dask scheduler."""

import asyncio
import io
import pickle
import time
import uuid
import warnings
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import distributed
import numpy as np

from genbound import capacity
from genbound.capacity import Needs, in_units
from genbound.errors import GenboundError
from genbound.execution import dask_worker
from genbound.execution.dask_worker import Census, Reply
from genbound.execution.folder import library_versions
from genbound.execution.packing import pack
from genbound.execution.tasks import Backlog, Job, Results, Task
from genbound.learners.seeding import shared

_CONNECT_SECONDS = 5
_COUNT_SECONDS = 1  # between two counts of the workers
_STUCK_COUNTS = 60
_RESTARTS = 6  # of one worker, with no task finished or blamed in between
_USABLE = 0.8  # of a worker's memory limit. There Dask pauses it, and at 0.95 kills it.
_PART_BYTES = 2**28  # Dask cannot send gigabytes as one value
_SEND_ATTEMPTS = 3
_LOST = (OSError, CancelledError)
_KEPT = "Finished trainings are kept"
_MORE_MEMORY = "Raise --memory-limit of `dask worker`, or use fewer rows"

warnings.filterwarnings("ignore", "Sending large graph", module="genbound|distributed")


@contextmanager
def connected(cluster: object) -> Iterator[distributed.Client]:
    """A client for an address, closed afterwards. A user's own client is left open."""
    if isinstance(cluster, distributed.Client):
        if cluster.asynchronous or cluster.status != "running":
            raise GenboundError(
                "The client given as cluster= is closed, has lost its scheduler, or is "
                "asynchronous. Give a new distributed.Client(address)."
            )
        yield cluster
        return
    if not isinstance(cluster, str) or not cluster.strip():
        raise GenboundError(
            f"cluster= / --cluster is {cluster!r}. Give a scheduler's address, such as "
            "tcp://host:8786, or a distributed.Client."
        )
    try:
        client = distributed.Client(cluster, timeout=_CONNECT_SECONDS, set_as_default=False)
    except Exception as error:  # Dask has a type of error for each way that an address is wrong
        reason = str(error) or f"no answer in {_CONNECT_SECONDS} seconds"
        raise GenboundError(
            f"Cannot reach a Dask scheduler at {cluster} ({reason}). Start one with `dask "
            "scheduler`, and give the address that it prints to --cluster or cluster=."
        ) from error
    try:
        yield client
    finally:
        with suppress(OSError):
            client.close(timeout=_CONNECT_SECONDS)


class ClusterExecutor:
    """The workers keep the job from one `run` to the next, until `close`."""

    def __init__(self, client: distributed.Client, note: Callable[[str], None]) -> None:
        self.requirement: Callable[[], None] | None = None  # raises on a worker that is unfit
        self._client, self._note = client, note
        self._address = client.scheduler.address
        self._name: str | None = None  # of the monitor on the scheduler
        self._versions = library_versions()
        self._job: Job | None = None
        self._parts: list[str] = []
        self._tried = self._finished = False  # has any worker had this job, or done a task?
        self._said: set[str] = set()
        self._needed = 0  # bytes, in each worker
        self._workers, self._stuck, self._joined = -1, 0, Counter[str]()

    @property
    def workers(self) -> int:
        return max(self._workers, 1)

    def reserve(self, needs: Needs, folder: Path) -> None:
        sending = needs.job if needs.tasks else 0
        capacity.require_room(needs.main + max(needs.analysis, sending), needs, folder)
        if needs.tasks:
            # The job is held twice while it is unpacked.
            self._needed = needs.process + needs.job + max(needs.job, needs.task)
            with self._faults_explained():
                self._census()

    def run(self, job: Job, tasks: Sequence[Task]) -> Generator[Results, None, None]:
        with self._faults_explained():
            if job is not self._job:
                self._send(job)
            yield from self._results(Backlog(tasks))

    def ask(self, question: Callable[[], bool]) -> bool:
        """What a function of genbound's returns on one of the workers."""
        with shared():
            (results,) = filter(None, self.run(partial(_answer, question), [Task(("the start",))]))
        return bool(results["the start"]["answer"])

    def close(self) -> None:
        """Take the job off the workers, which stops any training that is under way."""
        name, self._name, self._job, self._parts = self._name, None, None, []
        if name and self._client.status == "running":
            with suppress(OSError):
                self._call(f"{name}_end")

    def _call(self, handler: str) -> Any:
        ask = getattr(self._client.scheduler, handler)
        return self._client.sync(ask, callback_timeout=_CONNECT_SECONDS)

    def _census(self) -> Census:
        """It refuses the smallest worker too, since each is sent the job."""
        if not self._name:
            name = f"genbound-{uuid.uuid4().hex}"
            self._client.register_plugin(dask_worker.monitor(name, self._client.id), name)
            self._name = name
        census: Census = self._call(self._name)
        self._tried |= bool(census["limits"])
        self._joined.update(census["joined"])
        least = min(filter(None, census["limits"]), default=None)
        if least and self._needed > _USABLE * least:
            raise GenboundError(
                f"Each worker needs about {in_units(self._needed)} of memory, and one may use "
                f"only {_USABLE:.0%} of its {in_units(least)}. {_MORE_MEMORY}."
            )
        return census

    def _send(self, job: Job) -> None:
        self.close()
        buffer = io.BytesIO()
        pack(partial(_if_fit, self.requirement, job), buffer)
        self._needed = max(self._needed, 2 * buffer.tell())  # the learner may be large too
        self._tried = self._finished = False
        self._census()
        buffer.seek(0)
        while content := buffer.read(_PART_BYTES):
            self._parts.append(f"{self._name}-{uuid.uuid4().hex}")
            for attempts_left in reversed(range(_SEND_ATTEMPTS)):
                try:
                    self._client.register_plugin(dask_worker.job_part(content), self._parts[-1])
                    break
                except OSError as error:  # a worker died while it was being sent to
                    if not attempts_left:
                        self._census()  # raises if it was the scheduler
                        raise _out_of_memory("die when the data reach them") from error
        self._job = job

    def _results(self, backlog: Backlog) -> Iterator[Results]:
        call = dask_worker.trainer(self._parts)
        running: dict[Future[Reply], Task] = {}
        remote: dict[Future[Reply], distributed.Future] = {}
        next_count = 0.0
        try:
            while backlog.waiting or running:
                if self._client.status != "running":
                    raise ConnectionError
                if time.monotonic() >= next_count:
                    self._count_workers()
                    next_count = time.monotonic() + _COUNT_SECONDS
                # With no worker, tasks are still sent, and wake an adaptive cluster.
                while task := backlog.next(running.values(), self.workers):
                    key = f"genbound-{uuid.uuid4().hex}"
                    future = self._client.submit(call, pickle.dumps(task), key=key, pure=False)
                    fetched = self._fetch(future)
                    running[fetched], remote[fetched] = task, future
                done = wait(running, _COUNT_SECONDS, FIRST_COMPLETED).done
                if not done:
                    yield {}
                for fetched in sorted(done, key=_failed):
                    task = running.pop(fetched)
                    remote.pop(fetched).release()
                    self._joined.clear()
                    if (results := self._opened(fetched, task)) is not None:
                        self._finished = True
                        yield results
                    elif backlog.lost([task], deaths=Backlog.SUSPECT):
                        raise GenboundError(
                            f"Every worker that was given {task.keys[0]} died. The usual cause "
                            "is too little memory: raise --memory-limit of `dask worker`. "
                            "Otherwise the learner crashes or ends its process, and the workers' "
                            f"logs say how. {_KEPT}."
                        )
        finally:
            for fetched, future in remote.items():
                fetched.cancel()
                future.release()  # a task that no client wants is cancelled

    def _fetch(self, future: distributed.Future) -> Future[Reply]:
        """In the background: a result that dies with its worker takes a training to replace."""

        async def fetch() -> Reply:
            reply: Reply = await future
            return reply

        return asyncio.run_coroutine_threadsafe(fetch(), self._client.loop.asyncio_loop)

    def _opened(self, fetched: Future[Reply], task: Task) -> Results | None:
        """None if the task has to run again."""
        fault = fetched.exception()
        if isinstance(fault, distributed.KilledWorker):
            return None
        if fault and self._client.status == "running" and not isinstance(fault, _LOST):
            raise GenboundError(
                f"A worker failed at {task.keys[0]} ({type(fault).__name__}: {fault}). Its log "
                f"may say more. {_KEPT}: repeat the command to resume."
            ) from fault
        reply = fetched.result()
        if "error" in reply:
            raise GenboundError(reply["error"])
        if differences := ", ".join(
            f"{name} {version} against {self._versions[name]} here"
            for name, version in reply.get("versions", {}).items()
            if self._versions.get(name, version) != version
        ):
            self._say_once(
                f"Some workers have other library versions ({differences}), so their results may "
                "differ from this machine's."
            )
        return reply.get("results")

    def _count_workers(self) -> None:
        try:
            census = self._census()
        except OSError:  # it may only be busy; if it has gone, the client will notice
            return
        threads = census["threads"]
        if max(self._joined.values(), default=0) >= _RESTARTS:
            raise _out_of_memory("are restarted again and again, and finish nothing")
        in_vain = self._tried and not self._finished and not threads
        self._stuck = self._stuck + 1 if in_vain or census["paused"] else 0
        if self._stuck >= _STUCK_COUNTS:
            raise _out_of_memory("died before finishing anything" if in_vain else "are all paused")
        if in_vain:
            self._say_once("The workers died, perhaps for want of memory. Waiting for a restart.")
        elif not threads and self._workers:
            gone = "All workers have died or left. " if self._workers > 0 else ""
            self._note(
                f"{gone}Waiting for workers: the scheduler has none. Start some with "
                f"`dask worker {self._address} --nthreads 1`, or stop with Ctrl-C."
            )
        if any(count > 1 for count in threads):
            self._say_once(
                "A worker runs one training at a time, however many threads it has. To use more "
                "cores, start more workers, with --nthreads 1."
            )
        self._workers = len(threads)

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self._note(message)

    @contextmanager
    def _faults_explained(self) -> Iterator[None]:
        try:
            yield
        except GenboundError:
            raise
        except Exception as error:
            if self._client.status == "running" and not isinstance(error, _LOST):
                raise
            raise GenboundError(
                f"The scheduler at {self._address} was lost, or cancelled the run. {_KEPT}: once "
                "it runs again, repeat the command to resume."
            ) from error


def _if_fit(requirement: Callable[[], None] | None, job: Job, task: Task) -> Results:
    if requirement:
        requirement()
    return job(task)


def _answer(question: Callable[[], bool], task: Task) -> Results:
    return {task.keys[0]: {"answer": np.array(question())}}


def _failed(fetched: Future[Reply]) -> bool:
    return fetched.cancelled() or fetched.exception() is not None or "error" in fetched.result()


def _out_of_memory(symptom: str) -> GenboundError:
    return GenboundError(
        f"The workers {symptom}. The usual cause is too little memory. {_MORE_MEMORY}. {_KEPT}."
    )
