"""Spread work on large arrays over a few threads, which NumPy lets run at the same time."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import loky

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")

_MOST_THREADS = 4  # Each holds arrays of its own, and the memory's speed limits the gain.
_LEAST_CELLS = 2**20  # On smaller arrays, threads would mostly wait for each other.


def map_in_threads(
    function: Callable[[Item], Outcome], items: Iterable[Item], *, cells: int
) -> list[Outcome]:
    """Return the function's outcome for each item, in order.

    The calls must not depend on each other, so that the number of threads changes no figure.

    Args:
        cells: about how many array entries the calls work on in all.
    """
    if cells < _LEAST_CELLS:
        return [function(item) for item in items]
    with ThreadPoolExecutor(min(_MOST_THREADS, loky.cpu_count())) as pool:
        return list(pool.map(function, items))
