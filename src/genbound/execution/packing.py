"""A job as one stretch of bytes for a worker, whose arrays are used where they lie."""

import mmap
import pickle
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import BinaryIO

import cloudpickle

from genbound.errors import GenboundError
from genbound.execution.tasks import Job, Results, Task

_ALIGNMENT = 64
_LENGTH_BYTES = 8


def pack(job: Job, file: BinaryIO) -> None:
    """Write the pickle, then each array's bytes, and last where each of those lies."""
    buffers: list[pickle.PickleBuffer] = []
    job = _with_settings(job)
    try:
        body = cloudpickle.dumps(job, protocol=5, buffer_callback=buffers.append)
    except Exception as error:
        raise GenboundError(
            f"The learner or the loss cannot be sent to a worker process ({error}). Create "
            "that object inside the function, or train in this process with --jobs 1 or jobs=1."
        ) from error
    spans = []
    for part in (body, *(buffer.raw() for buffer in buffers)):
        file.write(bytes(-file.tell() % _ALIGNMENT))
        start = file.tell()
        file.write(part)
        spans.append((start, file.tell()))
    index = pickle.dumps(spans)
    file.write(index + len(index).to_bytes(_LENGTH_BYTES))


def unpack(view: memoryview) -> Job:
    length = int.from_bytes(view[-_LENGTH_BYTES:])
    spans = pickle.loads(view[-_LENGTH_BYTES - length : -_LENGTH_BYTES])
    body, *buffers = (view[start:end] for start, end in spans)
    job: Job = pickle.loads(body, buffers=buffers)
    return job


def unpack_file(path: Path) -> Job:
    with path.open("rb") as file:
        # Copy on write: workers share the pages, yet arrays stay writable, as with one job.
        return unpack(memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)))


def _with_settings(job: Job) -> Job:
    """What sklearn.set_config has changed holds for one thread only."""
    if not (sklearn := sys.modules.get("sklearn")):
        return job
    with ThreadPoolExecutor(1) as thread:
        defaults = thread.submit(sklearn.get_config).result()
    changed = {
        name: value for name, value in sklearn.get_config().items() if value != defaults[name]
    }
    return partial(_configured, partial(sklearn.config_context, **changed), job) if changed else job


def _configured(
    settings: Callable[[], AbstractContextManager[None]], job: Job, task: Task
) -> Results:
    with settings():
        return job(task)
