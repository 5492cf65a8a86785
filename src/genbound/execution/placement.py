"""Choose where the trainings run: on this machine's cores, or on a Dask cluster."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from typing import Any

from genbound.execution.local import LocalExecutor
from genbound.execution.tasks import Executor
from genbound.extras import require


def connect_to_cluster(cluster: Any) -> AbstractContextManager[Any]:
    """Return a context that gives a Dask client for `cluster`, or None if there is no cluster."""
    if cluster is None:
        return nullcontext()
    # Without Dask, this raises an error that says to install the extra "cluster".
    require("distributed", "cluster", "cluster= / --cluster")
    from genbound.execution.cluster import open_client

    return open_client(cluster)


@contextmanager
def open_executor(
    jobs: int | None, cluster: Any, note: Callable[[str], None]
) -> Iterator[Executor]:
    """Yield the executor for `jobs` or `cluster`, and stop its workers when the block ends.

    Enter this block before any other work, so that a wrong address costs no time and touches no
    folder.

    Args:
        jobs: the number of workers on this machine, or None for one on each core.
        cluster: a Dask scheduler's address or a Dask client, or None to use this machine.
        note: a function that shows a message to the user.
    """
    with connect_to_cluster(cluster) as client:
        executor: Executor
        if client is None:
            executor = LocalExecutor(jobs, note)
        else:
            from genbound.execution.cluster import ClusterExecutor

            executor = ClusterExecutor(client, note)
        with closing(executor):
            yield executor
