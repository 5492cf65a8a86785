"""Time the networks' trainings on one thread, beside those of an earlier commit.

    python -m benchmarks.tuning REVISION [CASE]...

Each version runs in a process of its own, and they take turns. Times are processor times. The
working tree is timed twice: with the allocator settings that genbound gives its workers, and
without them, as when `jobs=1` trains in the caller's process. The command needs the git history.
"""

import io
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

ROUNDS = 7
_ROOT = Path(__file__).resolve().parents[1]
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 << 20), "MALLOC_TRIM_THRESHOLD_": str(256 << 20)}
_IMAGE, _ROW = (28, 28, 1), (32,)
# For each case: the shape of a row, the training rows, the epochs, and the networks in a stack.
CASES = {
    "cnn": (_IMAGE, 250, 8, 1),
    "cnn-wide": (_IMAGE, 250, 1, 1),
    "lenet": (_IMAGE, 1024, 2, 1),
    "fcnn": (_IMAGE, 1024, 8, 1),
    "tabular-net": (_ROW, 1000, 6, 25),
    "scattering": ((2401,), 1000, 30, 1),  # the trained layer, on made-up features
    "own-cnn": (_IMAGE, 250, 4, 1),
    "own-dense": (_ROW, 1000, 6, 25),
}


def _learner(case: str) -> Any:
    """Return a preset's name, or a network such as a user might write."""
    from torch import nn

    from genbound.learners import TorchLearner

    def convolutional() -> nn.Module:
        first = nn.Conv2d(1, 16, 3), nn.ReLU(), nn.MaxPool2d(2)
        second = nn.Conv2d(16, 32, 3), nn.ReLU(), nn.MaxPool2d(2)
        return nn.Sequential(*first, *second, nn.Flatten(), nn.Linear(800, 2))

    def dense() -> nn.Module:
        return nn.Sequential(nn.Linear(32, 64), nn.ReLU(), nn.Dropout(0.2), nn.Linear(64, 2))

    own = {"own-cnn": convolutional, "own-dense": TorchLearner(dense, batch_size=32)}
    return own.get(case, case)


def _seconds(case: str) -> float:
    """Return the processor time of one case's trainings, with whichever genbound is imported."""
    from genbound.data.source import as_dataset
    from genbound.learners.protocol import TrainingPath, TrainingSet
    from genbound.learners.resolve import resolve_learner

    shape, rows, epochs, at_once = CASES[case]
    random = np.random.default_rng(0)
    images = random.integers(0, 256, (rows, *_IMAGE), dtype=np.uint8)
    X = images if shape == _IMAGE else random.normal(size=(rows, *shape))
    y = np.arange(rows) % 2
    dataset = as_dataset(images if case == "scattering" else X, y, task="classification")
    learner = resolve_learner(_learner(case), dataset, epochs=epochs, device="cpu").learner
    learner = learner.on_path(TrainingPath("vmap" if at_once > 1 else "loop", at_once, "cpu"))
    started = time.process_time()
    list(learner.fit_many([TrainingSet(X, y, seed) for seed in range(at_once)]))
    return time.process_time() - started


@contextmanager
def _worker(source: Path, settings: dict[str, str]) -> Iterator[Callable[[str], float]]:
    """Start a process that imports genbound from `source`, and yield what times a case there."""
    path = f"{source}{os.pathsep}{_ROOT}"
    environment = os.environ | settings | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"}
    command, pipe = [sys.executable, "-m", "benchmarks.tuning", "--serve"], subprocess.PIPE
    with subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True) as process:

        def seconds(case: str) -> float:
            assert process.stdout
            print(case, file=process.stdin, flush=True)
            return float(process.stdout.readline())

        yield seconds


def compare(revision: str, cases: list[str]) -> None:
    """Print each case's speed in the working tree, as a share of its speed at `revision`."""
    archive = subprocess.check_output(["git", "archive", revision, "src"], cwd=_ROOT)
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
        with (
            _worker(Path(folder, "src"), _ALLOCATOR) as earlier,
            _worker(_ROOT / "src", _ALLOCATOR) as in_a_worker,
            _worker(_ROOT / "src", {}) as in_the_caller,
        ):
            for case in cases:
                versions = earlier, in_a_worker, in_the_caller
                rounds = [[seconds(case) for seconds in versions] for _ in range(1 + ROUNDS)]
                before, *now = np.transpose(rounds[1:])  # the first round warms up
                shares = []
                for times in now:
                    low, middle, high = statistics.quantiles(before / times)
                    shares.append(f"{middle:.2f} (quartiles {low:.2f} and {high:.2f})")
                print(f"{case}: {shares[0]} in a worker, {shares[1]} in the caller", flush=True)


if __name__ == "__main__":
    if sys.argv[1:] == ["--serve"]:
        for line in sys.stdin:
            print(_seconds(line.strip()), flush=True)
    elif len(sys.argv) < 2 or not set(sys.argv[2:]) <= CASES.keys():
        sys.exit(f"Give a git revision, and any of these cases: {', '.join(CASES)}.")
    else:
        compare(sys.argv[1], sys.argv[2:] or list(CASES))
