"""Refuse data that would not fit, before it is read."""

from typing import IO, Any

from genbound import capacity
from genbound.errors import GenboundError

_BLOCK = 1 << 24


def require_memory(size: int, what: str, remedy: str) -> None:
    """Data may take half of what is free, since every training copies its rows."""
    free = capacity.free_memory()
    if 2 * size > free:
        raise GenboundError(
            f"{what} would take {size / 1e9:,.2f} GB, more than half of the {free / 1e9:,.2f} GB "
            f"of free memory. {remedy}"
        )


def read_table_bytes(stream: IO[bytes] | Any) -> bytes:
    """All of a stream whose size may be unknown. Parsing it takes about twice as much again."""
    most, blocks, size = capacity.free_memory() // 3, [], 0
    while block := stream.read(_BLOCK):
        blocks.append(block)
        if (size := size + len(block)) > most:
            raise GenboundError(
                f"The table, once unpacked, is over {capacity.in_units(most)}: a third of the "
                "free memory. Use a sample of its rows, fewer columns, or a larger machine."
            )
    return b"".join(blocks)
