"""Give a job the same conditions in any process: one thread, and the caller's settings.

A *job* is a function that holds the learner and the data. It is *packed* into bytes for a worker,
which uses the arrays in those bytes without copying them. A packed job is a sequence of parts:
first the job's pickle, and then the content of each array. Each part is preceded by its length, and
padded so that the next array is aligned in memory.
"""

import functools
import pickle
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, BinaryIO

import sklearn
from threadpoolctl import ThreadpoolController

from genbound.errors import GenboundError
from genbound.execution.tasks import Job, Task, TaskResults
from genbound.learners.late_imports import once_torch_is_loaded
from genbound.learners.loading import pickle_for_worker
from genbound.learners.seeding import exclusive

_ALIGNMENT = 64  # Parts start at multiples of this many bytes. A length takes this many too.


def pack(job: Job, file: BinaryIO) -> None:
    """Write a job to a file, together with this process's settings of scikit-learn."""
    try:
        parts = pickle_for_worker(functools.partial(_run_with_settings, sklearn.get_config(), job))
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
        content = content[end + -end % _ALIGNMENT :]  # This skips the part and its padding.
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


@contextmanager
def one_thread() -> Iterator[None]:
    """Limit numerical libraries to one thread, since their rounding depends on the number.

    The earlier limits are restored when the block ends. Until then, trainings in other threads of
    this process wait.
    """
    with exclusive(), ExitStack() as restore:

        def limit_torch(torch: Any) -> None:
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)

        with once_torch_is_loaded(limit_torch), _thread_pools(len(sys.modules)).limit(limits=1):
            yield


@functools.lru_cache(maxsize=1)
def _thread_pools(imported_modules: int) -> ThreadpoolController:
    """Return a controller for the loaded libraries that have threads.

    The search is slow. The number of imported modules is the cache's key, so that the search is
    repeated only after an import.
    """
    return ThreadpoolController()
