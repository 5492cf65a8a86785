"""Turn a job into bytes for the workers, and back, without copying its arrays.

A packed job is a sequence of parts: first the job's pickle, and then the content of each array.
Each part is preceded by its length, and padded so that the next array is aligned in memory.
"""

import pickle
from functools import partial
from typing import Any, BinaryIO

import sklearn

from genbound.errors import GenboundError
from genbound.execution.process import one_thread
from genbound.execution.tasks import Job, Task, TaskResults
from genbound.learners.loading import pickle_for_worker

_ALIGNMENT = 64  # bytes. A part's length is written in as many.


def pack(job: Job, file: BinaryIO) -> None:
    """Write a job to a file, together with this process's settings of scikit-learn."""
    try:
        parts = pickle_for_worker(partial(_run_with_settings, sklearn.get_config(), job))
    except Exception as error:
        raise GenboundError(
            f"The learner or the loss cannot be sent to a worker process ({error}). Create that "
            "object inside the function, or give the learner as file.py:object. In Python, jobs=1 "
            "needs no worker."
        ) from error
    for part in parts:
        padding = bytes(-len(part) % _ALIGNMENT)
        file.writelines([len(part).to_bytes(_ALIGNMENT), part, padding])


def unpack(content: memoryview) -> Job:
    """Return the job that `pack` wrote. The job's arrays are views of `content`."""
    parts = []
    while content:
        end = _ALIGNMENT + int.from_bytes(content[:_ALIGNMENT])
        parts.append(content[_ALIGNMENT:end])
        content = content[end + -end % _ALIGNMENT :]
    try:
        job: Job = pickle.loads(parts[0], buffers=parts[1:])
    except (Exception, SystemExit) as error:
        raise GenboundError(
            f"A worker could not load the learner ({type(error).__name__}: {error}). Define it in "
            "a module that can be imported. On a cluster, install the same versions of Python, "
            "genbound and the learner's libraries for every worker."
        ) from error
    return job


def _run_with_settings(settings: dict[str, Any], job: Job, task: Task) -> TaskResults:
    """Run a task in a worker, on one thread and under the caller's `sklearn.set_config`."""
    # A cluster's worker may have another version of scikit-learn, with other settings.
    known = {name: settings[name] for name in settings.keys() & sklearn.get_config().keys()}
    with one_thread(), sklearn.config_context(**known):
        return job(task)
