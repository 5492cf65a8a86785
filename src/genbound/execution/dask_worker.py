"""The code that runs on Dask's workers and scheduler.

What Dask carries is defined inside functions, so that it travels by value. The scheduler then
needs no genbound, and a worker that lacks it can say so.
"""

import asyncio
import ctypes
import importlib
import pickle
import socket
import threading
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple, TypedDict

import distributed

from genbound.errors import GenboundError
from genbound.execution.folder import library_versions
from genbound.execution.packing import unpack
from genbound.execution.process import interrupts_watched, one_thread
from genbound.execution.tasks import Results
from genbound.learners.seeding import exclusive


class Reply(TypedDict, total=False):
    """It is empty if the training was interrupted."""

    results: Results
    error: str
    versions: dict[str, str]


def job_part(content: bytes) -> distributed.WorkerPlugin:
    """A plugin, since the scheduler hands those to every worker that joins or restarts."""

    class JobPart(distributed.WorkerPlugin):  # type: ignore[misc]
        def __init__(self) -> None:
            self.content, self.removed = b"", False
            self.job: Any = None

        def teardown(self, worker: object) -> None:
            self.removed = True
            if self.job:
                self.job.stop()

    part = JobPart()
    part.content = content
    return part


def monitor(name: str, owner: str) -> distributed.SchedulerPlugin:
    """Notes the workers that join, and removes the job of a client that was killed."""

    class Monitor(distributed.SchedulerPlugin):  # type: ignore[misc]
        def __init__(self) -> None:
            self.joined: list[tuple[str, int]] = []

        def add_worker(self, scheduler: Any, worker: str) -> None:
            state = scheduler.workers[worker]  # its nanny's address outlasts a restart
            self.joined.append((state.nanny or worker, state.memory_limit or 0))

        def remove_client(self, scheduler: Any, client: str) -> None:
            if client == owner:
                self.work = asyncio.ensure_future(self.clear(scheduler))

        async def clear(self, scheduler: Any) -> None:
            for plugin in [each for each in scheduler.worker_plugins if each.startswith(name)]:
                with suppress(OSError, ValueError):
                    await scheduler.unregister_worker_plugin(None, plugin)
            scheduler.remove_plugin(name)

    return Monitor()


class Census(NamedTuple):
    threads: list[int]  # of each worker
    limits: list[int]  # of memory, also of those that have come and gone. 0 is none.
    stuck: bool  # all are paused for want of memory, and none is training
    joined: Counter[str]  # since the last census


def census(client: distributed.Client, name: str) -> Census:
    def count(dask_scheduler: Any) -> tuple[Any, ...]:
        workers, joined = dask_scheduler.workers.values(), []
        if plugin := dask_scheduler.plugins.get(name):
            joined, plugin.joined = plugin.joined, []
        idle = [each.status.name == "paused" and not each.executing for each in workers]
        return (
            [each.nthreads for each in workers],
            [each.memory_limit or 0 for each in workers] + [limit for _, limit in joined],
            bool(idle) and all(idle),
            Counter(place for place, _ in joined),
        )

    return Census(*client.run_on_scheduler(count))


def trainer(parts: Sequence[str]) -> Callable[[bytes], Reply]:
    """Calls `train`, with a pickled task and the plugins named."""

    def genbound_task(message: bytes) -> Any:
        worker = distributed.get_worker()
        try:
            module = importlib.import_module("genbound.execution.dask_worker")
        except ImportError as error:
            return {
                "error": f"The worker at {worker.address} cannot import genbound ({error}). "
                "Install the same version in every worker's environment, and restart them."
            }
        return module.train(message, *(worker.plugins[name] for name in parts))

    return genbound_task


class _Stopped(BaseException):
    """Neither an Exception nor a KeyboardInterrupt, which learners catch."""


class _UnpackedJob:
    """A job, unpacked once, and the thread that is running it."""

    def __init__(self, parts: Sequence[Any]) -> None:
        self.call = unpack(memoryview(bytearray().join(part.content for part in parts)))
        for part in parts:
            part.content = b""
        self.versions = library_versions()
        self.thread: int | None = None
        self.guard = threading.Lock()

    def stop(self) -> None:
        """Dask cannot cancel a task that has begun, and a training may have hours to go."""
        with self.guard:
            if self.thread is not None:
                _raise_in(self.thread, ctypes.py_object(_Stopped))

    def finish(self) -> None:
        with self.guard:
            self.thread = None
            _raise_in(threading.get_ident(), None)  # drop one that is still pending


def _raise_in(thread: int, exception: object) -> None:
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), exception)


def train(message: bytes, *parts: Any) -> Reply:
    first = parts[0]
    try:
        with exclusive():  # a worker may have several threads
            if first.removed:
                return {}
            try:
                job = first.job = first.job or _UnpackedJob(parts)
            except (Exception, SystemExit) as error:
                raise GenboundError(
                    f"A worker on {socket.gethostname()} could not load the learner "
                    f"({type(error).__name__}: {error}). Install the same versions of Python, "
                    "genbound and the learner's libraries in every worker's environment, and "
                    "restart them."
                ) from error
            with one_thread(), interrupts_watched():
                try:
                    job.thread = threading.get_ident()
                    results = {} if first.removed else job.call(pickle.loads(message))
                finally:
                    job.finish()
    except (_Stopped, KeyboardInterrupt):
        return {}
    except GenboundError as error:
        return {"error": str(error)}
    if first.removed:  # the learner may have caught the stop, and returned half a model
        return {}
    return {"results": results, "versions": job.versions}
