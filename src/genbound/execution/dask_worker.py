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
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypedDict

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


class Census(TypedDict):
    threads: list[int]  # of each worker
    limits: list[int]  # of memory, also of those that have come and gone. 0 is none.
    paused: bool  # all are, for want of memory, and none is training
    joined: list[str]  # since the last census. A restarted worker keeps its name.


def monitor(name: str, owner: str) -> distributed.SchedulerPlugin:
    """Answers to `name` with a census, and removes the job when its client leaves or is killed."""

    class Monitor(distributed.SchedulerPlugin):  # type: ignore[misc]
        async def start(self, scheduler: Any) -> None:
            self.scheduler = scheduler
            self.joined: list[Any] = []
            scheduler.handlers |= {name: self.census, f"{name}_end": self.end}

        def add_worker(self, scheduler: Any, worker: str) -> None:
            self.joined.append(scheduler.workers[worker])

        def census(self) -> "Census":
            workers, joined, self.joined = list(self.scheduler.workers.values()), self.joined, []
            paused = [each.status.name == "paused" and not each.executing for each in workers]
            return {
                "threads": [each.nthreads for each in workers],
                "limits": [each.memory_limit or 0 for each in workers + joined],
                "paused": bool(paused) and all(paused),
                "joined": [each.nanny or each.address for each in joined],
            }

        def remove_client(self, scheduler: Any, client: str) -> None:
            if client == owner:
                self.work = asyncio.ensure_future(self.end())

        async def end(self) -> None:
            scheduler = self.scheduler
            del scheduler.handlers[name], scheduler.handlers[f"{name}_end"]
            scheduler.remove_plugin(name)
            for plugin in [each for each in scheduler.worker_plugins if each.startswith(name)]:
                with suppress(OSError, ValueError):  # its worker has gone
                    await scheduler.unregister_worker_plugin(None, plugin)

    return Monitor()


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
