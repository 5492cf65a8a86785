"""Turn a job into bytes for the workers, and back, without copying its large arrays."""

import pickle
from functools import partial
from typing import Any, BinaryIO

import sklearn

from genbound.errors import GenboundError
from genbound.execution.process import one_thread
from genbound.execution.tasks import Job, Results, Task
from genbound.learners.loading import pickle_for_worker

Spans = tuple[tuple[int, int], ...]  # where each part of a packed job starts and ends
_ALIGNMENT = 64  # bytes


def pack(job: Job, file: BinaryIO) -> Spans:
    """Write the job's pickle and then each of its large arrays, and return where they lie."""
    job = partial(_run_with_settings, sklearn.get_config(), job)
    try:
        parts = pickle_for_worker(job)
    except Exception as error:
        raise GenboundError(
            f"The learner or the loss cannot be sent to a worker process ({error}). Create that "
            "object inside the function, or give the learner as file.py:object. In Python, jobs=1 "
            "needs no worker."
        ) from error
    spans = []
    for part in parts:
        file.write(bytes(-file.tell() % _ALIGNMENT))
        start = file.tell()
        file.write(part)
        spans.append((start, file.tell()))
    return tuple(spans)


def unpack(content: memoryview, spans: Spans) -> Job:
    """Return the job that `pack` wrote. Its large arrays are views of `content`."""
    body, *arrays = (content[start:end] for start, end in spans)
    try:
        job: Job = pickle.loads(body, buffers=arrays)
    except (Exception, SystemExit) as error:
        raise GenboundError(
            f"A worker could not load the learner ({type(error).__name__}: {error}). Define it in "
            "a module that can be imported. On a cluster, install the same versions of Python, "
            "genbound and the learner's libraries for every worker."
        ) from error
    return job


def _run_with_settings(settings: dict[str, Any], job: Job, task: Task) -> Results:
    """Run a task in a worker, on one thread and under the caller's `sklearn.set_config`."""
    known = {name: settings[name] for name in settings.keys() & sklearn.get_config().keys()}
    with one_thread(), sklearn.config_context(**known):
        return job(task)
