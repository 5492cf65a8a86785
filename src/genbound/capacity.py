"""Find how much memory and disk are free, and refuse work that would not fit."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import psutil

from genbound.errors import GenboundError

_GROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")
# Linux's control groups limit the memory of containers and batch jobs. Version 2 lists a process
# under the controller "", and version 1 under "memory". For each, this gives the top folder, the
# file with the limit, and the kinds of memory that cannot be freed.
_LAYOUTS = {
    "": ("", "memory.max", ("anon", "shmem")),
    "memory": ("memory", "memory.limit_in_bytes", ("total_rss", "total_shmem")),
}


@dataclass(frozen=True)
class Needs:
    """This holds the bytes that some work will take, beyond what this process holds already.

    The memory of the learner itself is left out, unless the learner states it.

    Attributes:
        disk: the disk space in the output folder.
        main: the memory that this process needs from start to end.
        analysis: the further memory that this process needs after the workers have ended.
        job: the size of what is sent to the workers: the data, and which rows each training uses.
        task: the memory that each worker needs for one training.
        tasks: the number of trainings that could run at the same time.
        remedy: a sentence that tells the user how to need less.
    """

    disk: int
    main: int
    analysis: int
    job: int
    task: int
    tasks: int
    remedy: str

    @property
    def process(self) -> int:
        """The memory of a worker that has imported its libraries, and has no data yet."""
        return 350 * 10**6 if "torch" in sys.modules else 130 * 10**6

    def memory(self, workers: int, *, in_workers: bool = False) -> int:
        """Return the peak memory of all processes together.

        With one worker, this process is taken to do the training itself. Set `in_workers` if even a
        single worker is a separate process.
        """
        workers = min(workers, self.tasks)
        training = workers * self.task
        if workers > 1 or (workers and in_workers):
            training += self.job + workers * self.process
        return self.main + max(self.analysis, training)


def free_memory() -> int:
    """Return the bytes of memory that this process can still take, under all of its limits."""
    limits = [*_room_in_control_groups(), *_room_under_ulimit()]
    return max(0, min([int(psutil.virtual_memory().available), *limits]))


def _room_under_ulimit() -> Iterator[int]:
    """Yield the bytes that are left under `ulimit -v`, if that is set. Only Linux enforces it."""
    if sys.platform == "linux":
        process = psutil.Process()
        limit, _ = process.rlimit(psutil.RLIMIT_AS)
        if limit != psutil.RLIM_INFINITY:
            yield limit - process.memory_info().vms


def _room_in_control_groups() -> Iterator[int]:
    """Yield the bytes that are left in each of Linux's control groups that holds this process.

    A container or a batch job may be limited by its own group, or by any group above it.
    """
    try:
        lines = _MEMBERSHIP.read_text().splitlines()
    except OSError:
        return
    for _, controllers, name in (line.split(":", 2) for line in lines):
        for controller in _LAYOUTS.keys() & controllers.split(","):
            top_folder, limit_file, kinds_in_use = _LAYOUTS[controller]
            own_group = Path(name.lstrip("/"))
            for group in (own_group, *own_group.parents):
                folder = _GROUPS / top_folder / group
                with suppress(OSError, ValueError):  # no such group, or the limit is "max"
                    limit = int((folder / limit_file).read_text())
                    used = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    yield limit - sum(int(used.get(kind, 0)) for kind in kinds_in_use)


def free_disk(path: Path) -> int | None:
    """Return the free bytes on the disk where `path` is or would be, or None if that is unknown."""
    for place in (path.absolute(), *path.absolute().parents):
        with suppress(OSError):
            usage = shutil.disk_usage(place)
            return usage.free if usage.total else None
    return None


def require_memory(size: int, what: str, remedy: str) -> None:
    """Refuse to go on unless `size` bytes of memory are free. `what` starts the message."""
    free = free_memory()
    if size > free:
        raise GenboundError(
            f"{what} needs about {in_units(size)} of memory, and {in_units(free)} are free. "
            f"{remedy}"
        )


def require_room(memory: int, needs: Needs, folder: Path) -> None:
    """Refuse a run whose peak `memory`, or whose files in `folder`, would not fit."""
    require_memory(memory, "This run", f"{needs.remedy} Or use a larger machine.")
    free = free_disk(folder)
    if free is not None and needs.disk > free:
        raise GenboundError(
            f"This run needs about {in_units(needs.disk)} of disk in {folder}, and "
            f"{in_units(free)} are free. {needs.remedy} Or free some space, or name another disk "
            "with --out or out=."
        )


def in_units(size: int) -> str:
    """Return a number of bytes as text for people to read, such as "1.5 GB"."""
    if size >= 10**15:
        return f"{Decimal(size):.1e} bytes"  # a mistyped count may be too large for a float
    unit, scale = ("GB", 1e9) if size >= 1e9 else ("MB", 1e6)
    return f"{size / scale:,.1f} {unit}"
