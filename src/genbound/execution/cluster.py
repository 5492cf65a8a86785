"""Run tasks on the workers of a Dask scheduler."""

import asyncio
import io
import pickle
import time
import uuid
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import contextmanager, suppress
from typing import Any

from genbound.errors import GenboundError
from genbound.execution.folder import library_versions
from genbound.execution.parcel import pack
from genbound.execution.tasks import Job, Results, Task

try:
    import distributed
except ImportError as error:
    raise GenboundError(
        'cluster= / --cluster needs Dask. Install it with: pip install ".[cluster]"'
    ) from error

from genbound.execution import courier

_CONNECT_SECONDS = 5
_COUNT_SECONDS = 1  # between two counts of the workers
_PART_BYTES = 2**28  # Dask cannot send gigabytes as one value
_SEND_ATTEMPTS = 3
_LOST = (OSError, CancelledError)
_KEPT = "Finished trainings are kept"


@contextmanager
def connected(cluster: Any) -> Iterator[Any]:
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
    connect: Any = distributed.Client
    try:
        client = connect(cluster, timeout=_CONNECT_SECONDS, set_as_default=False)
    except Exception as error:  # Dask has a type of error for each way that an address is wrong
        raise GenboundError(
            f"Cannot reach a Dask scheduler at {cluster} ({error}). Start one with `dask "
            "scheduler`, and give the address that it prints to --cluster or cluster=."
        ) from error
    try:
        yield client
    finally:
        with suppress(OSError):
            client.close(timeout=_CONNECT_SECONDS)


class ClusterExecutor:
    """The workers keep the job from one `run` to the next, until `close`."""

    def __init__(self, client: Any, note: Callable[[str], None]) -> None:
        self.requirement: Callable[[], None] | None = None  # raises on a worker that is unfit
        self._client, self._note = client, note
        self._address = client.scheduler.address
        self._name = f"genbound-{uuid.uuid4().hex}"
        self._job: Job | None = None
        self._parts: list[str] = []
        self._watched = False
        self._said: set[str] = set()

    def run(self, job: Job, tasks: Sequence[Task]) -> Generator[Results, None, None]:
        with self._faults_explained():
            if job is not self._job:
                self._send(job)
            errand = courier.errand("train", *self._parts)
            yield from self._replies(errand, deque((task.keys[0], task) for task in tasks))

    def ask(self, question: Callable[[], Any]) -> Any:
        """What a function of genbound's returns on one of the workers."""
        with self._faults_explained():
            (reply,) = self._replies(courier.errand("answer"), deque([("the start", question)]))
        return reply

    def worker_memory(self) -> int | None:
        """The most that a worker may use. None if there is none yet, or one has no limit."""
        with self._faults_explained():
            workers = self._client.scheduler_info().get("workers", {}).values()
        limits = [worker["memory_limit"] for worker in workers]
        return max(limits) if limits and all(limits) else None

    def close(self) -> None:
        """Take the job off the workers, which stops any training that is under way."""
        self._job = None
        client = self._client
        removals = [(client.unregister_worker_plugin, part) for part in self._parts]
        removals += [(client.unregister_scheduler_plugin, self._name)] * self._watched
        self._parts, self._watched = [], False
        for remove, name in removals:
            if client.status == "running":
                with suppress(OSError, ValueError, KeyError):  # it, or its worker, has gone
                    remove(name)

    def _send(self, job: Job) -> None:
        self.close()
        buffer = io.BytesIO()
        pack((job, self.requirement, library_versions()), buffer)
        self._watched = True
        self._client.register_plugin(courier.janitor(self._name, self._client.id), self._name)
        buffer.seek(0)
        while content := buffer.read(_PART_BYTES):
            self._parts.append(f"{self._name}-{uuid.uuid4().hex}")
            for attempts_left in reversed(range(_SEND_ATTEMPTS)):
                try:
                    self._client.register_plugin(courier.holder(content), self._parts[-1])
                    break
                except OSError:  # a worker died while it was being sent to
                    if not attempts_left or self._client.status != "running":
                        raise
        self._job = job

    def _replies(self, errand: Any, waiting: deque[tuple[str, Any]]) -> Iterator[Any]:
        running: dict[Future[courier.Reply], tuple[Any, str]] = {}  # Dask's future, and a name
        workers, next_count = -1, 0.0
        try:
            while waiting or running:
                if self._client.status != "running":
                    raise ConnectionError
                if time.monotonic() >= next_count:
                    workers = self._count_workers(workers)
                    next_count = time.monotonic() + _COUNT_SECONDS
                # One task under way and one in reserve for each worker, so that results cannot
                # pile up. With no worker there are still two, which wake an adaptive cluster.
                room = min(len(waiting), 2 * max(workers, 1) - len(running))
                for future, name in self._submit(errand, [waiting.popleft() for _ in range(room)]):
                    running[self._fetch(future)] = future, name
                done = wait(running, _COUNT_SECONDS, FIRST_COMPLETED).done
                for fetched in sorted(done, key=_failed):
                    future, name = running.pop(fetched)
                    future.release()
                    yield self._opened(fetched, name)
        finally:
            for fetched, (future, _) in running.items():
                fetched.cancel()
                future.release()  # a task that no client wants is cancelled

    def _submit(self, errand: Any, batch: list[tuple[str, Any]]) -> Iterator[tuple[Any, str]]:
        if not batch:
            return
        names, messages = zip(*((name, pickle.dumps(item)) for name, item in batch), strict=True)
        keys = [f"genbound-{uuid.uuid4().hex}" for _ in batch]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # each is sent only once
            futures = self._client.map(errand, messages, key=keys, pure=False)
        yield from zip(futures, names, strict=True)

    def _fetch(self, future: Any) -> Future[courier.Reply]:
        """In the background: a result that dies with its worker takes a training to replace."""

        async def fetch() -> courier.Reply:
            reply: courier.Reply = await future
            return reply

        return asyncio.run_coroutine_threadsafe(fetch(), self._client.loop.asyncio_loop)

    def _count_workers(self, before: int) -> int:
        try:
            threads = self._client.nthreads(callback_timeout=_CONNECT_SECONDS)
        except OSError:  # it may only be busy; if it has gone, the client will notice
            return before
        if not threads and before:
            gone = "All workers have died or left. " if before > 0 else ""
            self._note(
                f"{gone}Waiting for workers: the scheduler has none. Start some with "
                f"`dask worker {self._address} --nthreads 1`, or stop with Ctrl-C."
            )
        if any(count > 1 for count in threads.values()):
            self._say_once(
                "A worker runs one training at a time, however many threads it has. To use more "
                "cores, start more workers, with --nthreads 1."
            )
        return len(threads)

    def _opened(self, fetched: Future[courier.Reply], name: str) -> Any:
        fault = fetched.exception()
        if fault and self._client.status == "running" and not isinstance(fault, _LOST):
            raise _explained(fault, name) from fault
        reply = fetched.result()
        if "error" in reply:
            raise GenboundError(reply["error"])
        if reply.get("note"):
            self._say_once(reply["note"])
        return reply["results"]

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


def _failed(fetched: Future[courier.Reply]) -> bool:
    return fetched.cancelled() or fetched.exception() is not None or "error" in fetched.result()


def _explained(fault: BaseException, name: str) -> GenboundError:
    if isinstance(fault, distributed.KilledWorker):
        return GenboundError(
            f"Every worker that was given {name} died. The usual cause is too little memory: "
            "raise --memory-limit of `dask worker`. Otherwise the learner crashes its process, "
            f"and the workers' logs say how. {_KEPT}."
        )
    return GenboundError(
        f"A worker failed at {name} ({type(fault).__name__}: {fault}). Its log may say more. "
        f"{_KEPT}: repeat the command to resume."
    )
