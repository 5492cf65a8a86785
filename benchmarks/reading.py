"""Reading a CSV file, with its header and types to find, against pandas.read_csv."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Ratio
from genbound.data.source import ReadOptions, read_dataset

ROUNDS = 3


def _cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def _ratio(rows: int, columns: int, target: str) -> Ratio:
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(rows, columns))).add_prefix("x")
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "table.csv")
        frame.assign(y=np.arange(rows) % 2).to_csv(path, index=False)
        readers = (lambda: read_dataset(path, ReadOptions(target="y")), lambda: pd.read_csv(path))
        ours, theirs = (min(_cpu_seconds(read) for _ in range(ROUNDS)) for read in readers)
    detail = f"{ours:.2f} s against {theirs:.2f} s; the best of {ROUNDS} rounds"
    return Ratio(
        f"{rows:,} × {columns:,} CSV, CPU time over pandas'", ours / theirs, target, detail
    )


def run() -> list[Ratio]:
    return [_ratio(100, 20_000, "≤ 3"), _ratio(200_000, 20, "none")]
