"""Measure how time and memory grow from 100,000 to 1,000,000 rows, with a cheap learner.

`python -m benchmarks.scale regression` gives the same figures for regression, which takes longer.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

import genbound
from benchmarks.harness import Ratio, timed

COLUMNS = 20
GIB = 2**30


@dataclass(frozen=True)
class Cost:
    """Holds what one run took. All fields but `seconds` are in bytes."""

    seconds: float
    peak: int  # of all processes together
    before: int  # when measure was called: the libraries and the data
    estimate: int  # of what measure would add to that
    disk: int
    disk_estimate: int


def run(task: str = "classification") -> list[Ratio]:
    """Return how time and memory grow with ten times the rows, and the larger run's memory."""
    small, large = cost(100_000, task), cost(1_000_000, task)
    times = f"{small.seconds:.1f} s at 100,000 rows and {large.seconds:.1f} s at 1,000,000"
    peaks = f"{small.peak / GIB:.2f} GiB and {large.peak / GIB:.2f} GiB, of all processes"
    estimates = (
        f"estimated {(large.before + large.estimate) / GIB:.2f} GiB; on disk "
        f"{large.disk / GIB:.2f} GiB, estimated {large.disk_estimate / GIB:.2f} GiB"
    )
    return [
        Ratio(f"{task}, time for 10 times the rows", large.seconds / small.seconds, "≤ 12", times),
        Ratio(f"{task}, memory for 10 times the rows", large.peak / small.peak, "≤ 12", peaks),
        Ratio(f"{task}, GiB at 1,000,000 rows", large.peak / GIB, "< 4", estimates),
    ]


def cost(rows: int, task: str) -> Cost:
    """Return the cost of a whole run. It gets a new process, so that no other work counts."""
    command = [sys.executable, "-m", "benchmarks.scale", str(rows), task]
    root, peak = Path(__file__).parents[1], 0
    with psutil.Popen(command, stdout=subprocess.PIPE, cwd=root) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                peak = max(peak, sum(map(_memory, [process, *process.children(recursive=True)])))
            time.sleep(0.25)
        return Cost(peak=peak, **json.loads(process.stdout.read()))


def _memory(process: psutil.Process) -> int:
    """Return a process's memory. On Linux, a shared page is divided among its processes."""
    info = process.memory_full_info()
    return getattr(info, "pss", info.rss)


def _linear(X, y, seed):
    """Fit a linear model in one pass: each weight is its column's covariance with the label."""
    centre = y.mean()
    weights = (y - centre) @ X / len(y)
    if y.dtype.kind == "f":
        return lambda rows: centre + rows @ weights
    return _Logistic(weights)


@dataclass(frozen=True)
class _Logistic:
    """This model gives probabilities, so that the audit and the metrics do their most work."""

    weights: np.ndarray

    def predict(self, rows):
        return (rows @ self.weights > 0).astype(int)

    def scores(self, rows):
        chance = 1 / (1 + np.exp(-rows @ self.weights))
        return np.column_stack([1 - chance, chance])


def _table(rows: int, task: str = "classification") -> tuple[np.ndarray, np.ndarray]:
    """Return made-up rows, and labels that depend on their first column."""
    generator = np.random.default_rng(0)
    X = generator.normal(size=(rows, COLUMNS))
    y = X[:, 0] + generator.normal(size=rows)
    return X, y if task == "regression" else (y > 0).astype(int)


def analysis_seconds() -> float:
    """Return the seconds that the analysis of 150 stored trainings of 200,000 rows takes."""
    run = genbound.measure(_linear, *_table(200_000), supersamples=5, progress=False)
    return timed(genbound.load(run.path).summary)


def million_seconds() -> float:
    """Return the seconds that a default run on a million rows takes, with its reports."""
    measure, (X, y) = genbound.measure, _table(1_000_000)
    with tempfile.TemporaryDirectory() as out:
        return timed(lambda: measure(_linear, X, y, out=out, progress=False))


def _measure(rows: int, task: str) -> None:
    """Make one run in this process, and print its cost as JSON."""
    from genbound.execution.local import LocalExecutor

    X, y = _table(rows, task)
    figures, reserve = {}, LocalExecutor.reserve

    def recording(executor, needs, folder):
        reserve(executor, needs, folder)
        estimate = needs.memory(executor.workers)
        figures.update(
            before=_memory(psutil.Process()), estimate=estimate, disk_estimate=needs.disk
        )

    LocalExecutor.reserve = recording
    measure = genbound.measure
    with tempfile.TemporaryDirectory() as out:
        # Two workers, so that the memory does not depend on this machine's cores.
        seconds = timed(lambda: measure(_linear, X, y, task=task, out=out, jobs=2, progress=False))
        disk = sum(path.stat().st_size for path in Path(out).rglob("*"))
    print(json.dumps(figures | {"seconds": seconds, "disk": disk}))


if __name__ == "__main__":
    if len(sys.argv) == 3:
        _measure(int(sys.argv[1]), sys.argv[2])
    else:
        for ratio in run(*sys.argv[1:]):
            print(ratio)
