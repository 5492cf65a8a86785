"""Limit a task to one thread, so that its result is the same in any process."""

import functools
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from threadpoolctl import ThreadpoolController

from genbound.learners.late_imports import once_torch_is_loaded
from genbound.learners.seeding import exclusive


@contextmanager
def one_thread() -> Iterator[None]:
    """Limit numerical libraries to one thread, since their rounding depends on the number.

    Other threads' trainings wait until the block ends, when the earlier limits are put back.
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
