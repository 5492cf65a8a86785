"""Every benchmark reports a ratio to a baseline from the same run."""

import time
from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Ratio:
    name: str
    value: float
    target: str
    detail: str

    def __str__(self) -> str:
        return f"{self.name}: {self.value:.3f} (target: {self.target})\n    {self.detail}"


def timed(function: Callable[[], object]) -> float:
    started = time.perf_counter()
    function()
    return time.perf_counter() - started
