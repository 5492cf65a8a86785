"""Choose where the trainings run: on this machine's cores, or on a Dask cluster."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from typing import Any

from genbound.errors import GenboundError
from genbound.execution.local import LocalExecutor
from genbound.execution.tasks import Executor
from genbound.extras import require


def connect_to_cluster(cluster: Any) -> AbstractContextManager[Any]:
    """Return a context that gives a Dask client for `cluster`, or None if there is no cluster."""
    if cluster is None:
        return nullcontext()
    require("distributed", "cluster", "cluster= / --cluster")
    from genbound.execution.cluster import open_client

    return open_client(cluster)


@contextmanager
def open_executor(
    jobs: int | None, cluster: Any, note: Callable[[str], None]
) -> Iterator[Executor]:
    """Give the executor for `jobs` or `cluster`, and stop its workers when the block ends.

    Enter this block before any other work, so that a wrong address costs no time and touches no
    folder. In the block, a call of `sys.exit` by the user's code becomes an error.
    """
    with connect_to_cluster(cluster) as client:
        executor: Executor
        if client is None:
            executor = LocalExecutor(jobs, note)
        else:
            from genbound.execution.cluster import ClusterExecutor

            executor = ClusterExecutor(client, note)
        try:
            with closing(executor):
                yield executor
        except SystemExit as error:
            raise GenboundError(
                "The learner or the loss raised SystemExit before there was a result. Have it "
                "return, or raise an error."
            ) from error
