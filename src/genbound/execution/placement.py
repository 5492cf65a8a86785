"""Where the trainings run: on this machine's cores, or on a Dask cluster."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from genbound.capacity import Needs
from genbound.data.dataset import Dataset
from genbound.execution.local import LocalExecutor
from genbound.execution.process import exits_refused, interrupts_watched
from genbound.execution.tasks import Observer
from genbound.extras import require
from genbound.learners.loading import LoadedObject
from genbound.learners.protocol import Trainer
from genbound.learners.resolve import Resolved, is_network, resolve_learner
from genbound.learners.seeding import exclusive

if TYPE_CHECKING:
    from distributed import Client

    from genbound.execution.cluster import ClusterExecutor

Cluster: TypeAlias = "str | Client"


@dataclass(frozen=True)
class Placement:
    _executor: "LocalExecutor | ClusterExecutor"

    def resolve(self, loaded: object, dataset: Dataset, *, device: str, **options: Any) -> Resolved:
        """On a cluster it is the workers' GPUs that count, not this machine's."""
        value = loaded.value if isinstance(loaded, LoadedObject) else loaded
        if (
            isinstance(self._executor, LocalExecutor)
            or device not in ("auto", "cuda")
            or not is_network(value, "the learner")
        ):
            return resolve_learner(loaded, dataset, device=device, **options)
        from genbound.learners.torch import devices

        resolved = resolve_learner(loaded, dataset, device="auto", **options)
        if device == "cuda":
            self._executor.requirement = partial(devices.require_device, device, "on a worker")
        gpu = device == "cuda" or self._executor.ask(devices.has_gpu)
        network: Any = resolved.learner
        return replace(resolved, learner=replace(network, device=device, workers_have_gpu=gpu))

    def reserve(self, needs: Needs, folder: Path, trainer: Trainer) -> None:
        """Refuse work that would not fit in memory or on the disk."""
        self.executor(trainer).reserve(needs, folder)

    def executor(self, trainer: Trainer) -> "LocalExecutor | ClusterExecutor":
        if trainer.max_workers and isinstance(self._executor, LocalExecutor):
            self._executor.workers = min(self._executor.workers, trainer.max_workers)
        return self._executor


def reached(cluster: "Cluster | None") -> AbstractContextManager["Client | None"]:
    """A client that several runs can share as their `cluster`. None stays None."""
    if cluster is None:
        return nullcontext()
    require("distributed", "cluster", "cluster= / --cluster")
    from genbound.execution.cluster import connected

    return connected(cluster)


@contextmanager
def placed(jobs: int | None, cluster: "Cluster | None", observer: Observer) -> Iterator[Placement]:
    """All of a user's code runs in this block.

    A cluster is reached first, so that a wrong address costs no time and touches no folder.
    """
    with reached(cluster) as client, ExitStack() as stack:
        workers: LocalExecutor | ClusterExecutor
        if client is None:
            workers = LocalExecutor(jobs, observer.note)
        else:
            from genbound.execution import cluster as dask

            workers = stack.enter_context(closing(dask.ClusterExecutor(client, observer.note)))
        with exclusive(), interrupts_watched(), exits_refused():
            yield Placement(workers)
