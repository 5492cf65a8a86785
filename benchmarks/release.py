"""Networks on one core, beside the first release. It needs the git history.

Each version runs in a process of its own, and they take turns. Times are processor times.
"""

import io
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import Ratio

RELEASE = "a1a1c31"
_ROOT = Path(__file__).resolve().parents[1]
# What is timed, its rounds, and the targets in float32 and in bfloat16.
_CASES = {
    "cnn": ("cnn, 2 trainings of 40 epochs at n = 250", 5, ("≥ 1.25", "≥ 1.7")),
    "lenet": ("published certificate of lenet, 20 epochs at n = 512", 2, ("≥ 1.5", "≥ 1.5")),
}


def _work(case: str, precision: str, epochs: int) -> float:
    """The held-out loss. Only the interface that both versions have is used."""
    import genbound
    from genbound.learners import TorchLearner

    random = np.random.default_rng(0)
    y = np.arange(500 if case == "cnn" else 1024) % 2
    patterns = random.integers(0, 32, (2, 28, 28, 1))
    X = (random.integers(0, 224, (len(y), 28, 28, 1)) + patterns[y]).astype(np.uint8)
    lowered: dict[str, Any] = {} if precision == "float32" else {"precision": precision}
    learner = TorchLearner.preset(case, epochs=epochs, **lowered)
    quiet: dict[str, Any] = {"jobs": 1, "device": "cpu", "progress": False}
    if case == "cnn":
        result = genbound.measure(learner, X, y, supersamples=1, splits=2, **quiet).summary()
        return float(result.to_dict()["heldout_loss"]["mean"])
    made = genbound.certify(learner, X, y, method="published", sigma=0.01, **quiet)
    return float(made.to_dict()["heldout_loss"])


def _serve() -> None:
    _work("cnn", "float32", 1)  # so that no timing pays for the imports
    print(flush=True)
    for line in sys.stdin:
        case, precision = line.split()
        started = time.process_time()
        loss = _work(case, precision, 40 if case == "cnn" else 20)
        print(time.process_time() - started, loss, flush=True)


@contextmanager
def _worker(source: Path) -> Iterator[Any]:
    environment = os.environ | {"PYTHONPATH": f"{source}{os.pathsep}{_ROOT}"}
    command, pipe = [sys.executable, "-m", "benchmarks.release"], subprocess.PIPE
    with subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True) as process:
        assert process.stdout
        replies = process.stdout
        replies.readline()

        def ask(case: str, precision: str) -> list[float]:
            print(case, precision, file=process.stdin, flush=True)
            return [float(each) for each in replies.readline().split()]

        yield ask


def run() -> Iterator[Ratio]:
    archive = subprocess.check_output(["git", "archive", RELEASE, "src"], cwd=_ROOT)
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive)) as tar:
        tar.extractall(folder, filter="data")
        with _worker(Path(folder, "src")) as old, _worker(_ROOT / "src") as new:
            for case, (name, rounds, targets) in _CASES.items():
                turns = (old, "float32"), (new, "float32"), (new, "bfloat16")
                found = [[ask(case, precision) for ask, precision in turns] for _ in range(rounds)]
                before, *ours = np.transpose(found, (1, 2, 0))
                for (seconds, loss), (_, precision), target in zip(
                    ours, turns[1:], targets, strict=True
                ):
                    detail = (
                        f"{np.median(seconds):.1f} s against {np.median(before[0]):.1f} s (median "
                        f"of {rounds}); held-out loss {loss[0]:.3f} against {before[1, 0]:.3f}"
                    )
                    ratio = statistics.median(before[0] / seconds)
                    yield Ratio(f"{name}, {precision}, over the release", ratio, target, detail)


if __name__ == "__main__":
    _serve()
