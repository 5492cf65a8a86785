"""Where the trainings run, and whether they fit there."""

import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from genbound import capacity
from genbound.capacity import Needs, in_units
from genbound.data.dataset import Dataset
from genbound.errors import GenboundError
from genbound.execution.local import LocalExecutor
from genbound.execution.tasks import Executor
from genbound.learners.loading import LoadedObject
from genbound.learners.recognition import is_network
from genbound.learners.resolve import Resolved, resolve_learner
from genbound.report.progress import ProgressReport

if TYPE_CHECKING:
    from genbound.execution.cluster import ClusterExecutor


class Placement:
    """This machine's cores."""

    def __init__(self, jobs: int | None, observer: ProgressReport) -> None:
        self._chosen = jobs not in (None, -1)
        self._workers = LocalExecutor(jobs).workers
        self.observer = observer

    def resolve(self, loaded: Any, dataset: Dataset, *, device: str, **options: Any) -> Resolved:
        return resolve_learner(loaded, dataset, device=device, **options)

    def reserve(self, needs: Needs, folder: Path, learner: Any) -> None:
        """Refuse what cannot fit. Where the user named no number of workers, take fewer."""
        require_room(needs.memory(1), needs, folder)
        asked = min(self._workers, getattr(learner, "max_workers", None) or self._workers)
        asked, free = min(asked, needs.tasks), capacity.free_memory()
        fitting = next((count for count in range(asked, 1, -1) if needs.memory(count) <= free), 1)
        scratch = Path(tempfile.gettempdir())
        room = capacity.free_disk(scratch)
        if fitting > 1 and self._chosen:
            remedy = "Free some space, point TMPDIR elsewhere, or use --jobs 1 or jobs=1."
            capacity.require_disk(needs.job, scratch, "The workers' copy of the data", remedy)
        elif fitting > 1 and room is not None and needs.job > room:
            self._workers = 1
            self.observer.note(f"Using one worker: {scratch} has no room for a copy of the data.")
            return
        if fitting < asked:
            lack = (
                f"{asked} workers need about {in_units(needs.memory(asked))} of memory, and "
                f"{in_units(free)} are free."
            )
            if self._chosen:
                raise GenboundError(f"{lack} Use --jobs {fitting} or jobs={fitting}.")
            self._workers = fitting
            self.observer.note(f"{lack} Using {fitting}.")

    def executor(self, learner: Any) -> Executor:
        return LocalExecutor(self._workers, most=getattr(learner, "max_workers", None))


class _OnCluster(Placement):
    def __init__(self, cluster: "ClusterExecutor", observer: ProgressReport) -> None:
        super().__init__(None, observer)
        self._cluster = cluster

    def resolve(self, loaded: Any, dataset: Dataset, *, device: str, **options: Any) -> Resolved:
        """It is the workers' GPUs that count, not this machine's."""
        value = loaded.value if isinstance(loaded, LoadedObject) else loaded
        if device not in ("auto", "cuda") or not is_network(value, "the learner"):
            return super().resolve(loaded, dataset, device=device, **options)
        from genbound.learners.torch import paths

        resolved = super().resolve(loaded, dataset, device="auto", **options)
        if device == "cuda":
            self._cluster.requirement = partial(paths.require_device, device, "on a worker")
        gpu = device == "cuda" or self._cluster.ask(paths.has_gpu)
        network: Any = resolved.learner
        return replace(resolved, learner=replace(network, device=device, workers_have_gpu=gpu))

    def reserve(self, needs: Needs, folder: Path, learner: Any) -> None:
        sending = needs.job if needs.tasks else 0
        require_room(needs.main + max(needs.analysis, sending), needs, folder)
        # The job is held twice while it is unpacked.
        each = needs.process + needs.job + max(needs.job, needs.task)
        if needs.tasks and (limit := self._cluster.worker_memory()) and each > limit:
            raise GenboundError(
                f"Each worker needs about {in_units(each)} of memory, and may use "
                f"{in_units(limit)}. Raise --memory-limit of `dask worker`, or use fewer rows."
            )

    def executor(self, learner: Any) -> Executor:
        return self._cluster


def require_room(memory: int, needs: Needs, folder: Path) -> None:
    capacity.require_memory(memory, "This run", f"{needs.remedy} Or use a larger machine.")
    remedy = f"{needs.remedy} Or free some space, or name another disk with --out or out=."
    capacity.require_disk(needs.disk, folder, "This run", remedy)


def reached(cluster: Any) -> AbstractContextManager[Any]:
    """A client that several runs can share as their `cluster`. None stays None."""
    if cluster is None:
        return nullcontext()
    from genbound.execution.cluster import connected

    return connected(cluster)


@contextmanager
def placed(jobs: int | None, cluster: Any, observer: ProgressReport) -> Iterator[Placement]:
    """A cluster is reached first, so that a wrong address costs no time and touches no folder."""
    if cluster is None:
        yield Placement(jobs, observer)
        return
    from genbound.execution.cluster import ClusterExecutor

    with reached(cluster) as client, closing(ClusterExecutor(client, observer.note)) as executor:
        yield _OnCluster(executor, observer)
