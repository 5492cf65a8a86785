"""The code that Dask carries: to keep a job on each worker, and to run a task there.

All of it is defined inside functions, so that it travels by value. A scheduler or a worker
without genbound can then load it: the first never needs genbound, and the second can say so.
"""

import asyncio
import importlib
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import distributed

Reply = dict[str, Any]  # "results" or "error", and perhaps a "note"


def holder(content: bytes) -> Any:
    """A plugin, since the scheduler hands those to every worker that joins or restarts."""

    class Holder(distributed.WorkerPlugin):
        def __init__(self, content: bytes) -> None:
            self.content, self.removed = content, False
            self.tenant: Any = None

        def teardown(self, worker: Any) -> None:
            self.removed = True
            if self.tenant:
                self.tenant.stop()

    return Holder(content)


def janitor(name: str, owner: str) -> Any:
    """Removes the plugins of a client that was killed before it could."""

    class Janitor(distributed.SchedulerPlugin):
        def remove_client(self, scheduler: Any, client: str) -> None:
            if client == owner:
                self.work = asyncio.ensure_future(self.clear(scheduler))

        async def clear(self, scheduler: Any) -> None:
            for plugin in [each for each in scheduler.worker_plugins if each.startswith(name)]:
                with suppress(OSError, ValueError):
                    await scheduler.unregister_worker_plugin(None, plugin)
            scheduler.remove_plugin(name)

    return Janitor()


def errand(function: str, *names: str) -> Callable[[bytes], Reply]:
    """Calls a function of genbound.execution.remote, with a message and the plugins named."""

    def genbound_errand(message: bytes) -> Reply:
        worker = distributed.get_worker()
        try:
            remote = importlib.import_module("genbound.execution.remote")
        except ImportError as error:
            return {
                "error": f"The worker at {worker.address} cannot import genbound ({error}). "
                "Install the same version in every worker's environment, and restart them."
            }
        reply: Reply = getattr(remote, function)(message, *(worker.plugins[n] for n in names))
        return reply

    return genbound_errand
