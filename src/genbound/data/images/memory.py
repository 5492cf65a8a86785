"""Refuse data that would not fit, before it is read."""

from pathlib import Path

import psutil

from genbound.errors import GenboundError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def free_memory() -> int:
    free = int(psutil.virtual_memory().available)
    try:
        return min(free, int(_CONTAINER_LIMIT.read_text()))
    except (OSError, ValueError):  # no container, or no limit
        return free


def require_memory(size: int, what: str, remedy: str) -> None:
    """Data may take half of what is free, since every training copies its rows."""
    free = free_memory()
    if 2 * size > free:
        raise GenboundError(
            f"{what} would take {size / 1e9:,.2f} GB, more than half of the {free / 1e9:,.2f} GB "
            f"of free memory. {remedy}"
        )
