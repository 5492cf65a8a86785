"""What this machine has room for."""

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
# By controller, for versions 2 and 1: the folder, the limit, and the memory that cannot be freed.
_LAYOUTS = {
    "": ("", "memory.max", ("anon", "shmem")),
    "memory": ("memory", "memory.limit_in_bytes", ("total_rss", "total_shmem")),
}


@dataclass(frozen=True)
class Needs:
    """Bytes, beyond what this process holds already. The learner's own are not known."""

    disk: int
    main: int  # in this process, throughout
    analysis: int  # in this process, once the workers have gone
    job: int  # what is sent to the workers
    task: int  # in each worker, while it trains
    process: int  # a worker's libraries
    tasks: int  # that are still to do
    remedy: str

    def memory(self, workers: int) -> int:
        """The peak of all processes together. One worker is this process itself."""
        workers = min(workers, self.tasks)
        pool = self.job + workers * (self.process + self.task)
        return self.main + max(self.analysis, pool if workers > 1 else workers * self.task)


def free_memory() -> int:
    limits = [*_room_in_control_groups(), *_room_under_ulimit()]
    return max(0, min([int(psutil.virtual_memory().available), *limits]))


def _room_under_ulimit() -> Iterator[int]:
    if sys.platform == "linux":  # others accept `ulimit -v`, and do not enforce it
        process = psutil.Process()
        if (most := process.rlimit(psutil.RLIMIT_AS)[0]) != psutil.RLIM_INFINITY:
            yield most - process.memory_info().vms


def _room_in_control_groups() -> Iterator[int]:
    """A container or a batch job may be limited by its own group, or by any above it."""
    try:
        lines = _MEMBERSHIP.read_text().splitlines()
    except OSError:
        return
    for _, controllers, name in (line.split(":", 2) for line in lines):
        for controller in _LAYOUTS.keys() & controllers.split(","):
            top, limit, held = _LAYOUTS[controller]
            own = Path(name.lstrip("/"))
            for folder in (_GROUPS / top / group for group in (own, *own.parents)):
                with suppress(OSError, ValueError):  # no such group, or the limit is "max"
                    most = int((folder / limit).read_text())
                    used = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                    yield most - sum(int(used.get(kind, 0)) for kind in held)


def free_disk(path: Path) -> int | None:
    """Where `path` is or would be. None if the file system does not say."""
    for place in (path.absolute(), *path.absolute().parents):
        with suppress(OSError):
            usage = shutil.disk_usage(place)
            return usage.free if usage.total else None
    return None


def require_memory(size: int, what: str, remedy: str) -> None:
    if size > (free := free_memory()):
        raise GenboundError(
            f"{what} needs about {in_units(size)} of memory, and {in_units(free)} are free. "
            f"{remedy}"
        )


def require_disk(size: int, path: Path, what: str, remedy: str) -> None:
    if (free := free_disk(path)) is not None and size > free:
        raise GenboundError(
            f"{what} needs about {in_units(size)} of disk in {path}, and {in_units(free)} are "
            f"free. {remedy}"
        )


def require_room(memory: int, needs: Needs, folder: Path) -> None:
    require_memory(memory, "This run", f"{needs.remedy} Or use a larger machine.")
    remedy = f"{needs.remedy} Or free some space, or name another disk with --out or out=."
    require_disk(needs.disk, folder, "This run", remedy)


def in_units(size: int) -> str:
    if size >= 10**15:
        return f"{Decimal(size):.1e} bytes"  # a mistyped count may be too large for a float
    unit, scale = ("GB", 1e9) if size >= 1e9 else ("MB", 1e6)
    return f"{size / scale:,.1f} {unit}"
