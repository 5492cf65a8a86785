"""Measure what each tuning of the presets gains, and how much faster a stack is than a loop.

    python -m benchmarks.tuning

This prints the figures of two tables in docs/performance.md. Each figure is the median ratio of
processor times on one thread, over several rounds in which the two variants take turns.
"""

import statistics
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import Any
from unittest.mock import patch

import loky
import numpy as np
from torch import nn
from torch.func import vmap

from genbound.data.source import as_dataset
from genbound.learners import TorchLearner
from genbound.learners.protocol import TrainingPath, TrainingSet
from genbound.learners.resolve import resolve_learner

_ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
# The settings that genbound gives its workers.
_ALLOCATOR = {"MALLOC_MMAP_THRESHOLD_": str(32 * 2**20), "MALLOC_TRIM_THRESHOLD_": str(256 * 2**20)}
_IMAGE = (28, 28, 1)


@dataclass(frozen=True)
class Workload:
    """Describes some trainings on made-up rows.

    Attributes:
        learner: a preset's name, or a TorchLearner.
        shape: the shape of a row.
        rows: the number of training rows.
        epochs: the number of passes over those rows.
        trainings: the number of networks that train.
        stacked: whether the networks train in one stack, or one after another.
    """

    learner: Any
    shape: tuple[int, ...]
    rows: int
    epochs: int
    trainings: int = 1
    stacked: bool = False

    def seconds(self, switch: tuple[str, Any] | None = None) -> float:
        """Return the trainings' processor time. `switch` names an object and its replacement."""
        random, size = np.random.default_rng(0), (self.rows, *self.shape)
        if self.shape == _IMAGE:
            X = random.integers(256, size=size, dtype=np.uint8)
        else:
            X = random.normal(size=size)
        y = np.arange(self.rows) % 2
        dataset = as_dataset(X, y, task="classification")
        learner = resolve_learner(self.learner, dataset, epochs=self.epochs, device="cpu").learner
        at_once = self.trainings if self.stacked else 1
        learner = learner.on_path(TrainingPath("vmap" if self.stacked else "loop", at_once, "cpu"))
        training_sets = [TrainingSet(X, y, seed) for seed in range(self.trainings)]
        with patch(*switch) if switch else nullcontext():
            started = time.process_time()
            list(learner.fit_many(training_sets))
            return time.process_time() - started


def _dense(*widths: int) -> nn.Module:
    """Build a dense network whose layers have these widths, from its inputs to its outputs."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        layers += [nn.Linear(inputs, outputs), nn.ReLU()]
    return nn.Sequential(*layers[:-1])


def _dense_stack(*widths: int, batch_size: int, epochs: int = 15) -> Workload:
    """Return a stack of 25 dense networks, each of which takes two steps in an epoch."""
    learner = TorchLearner(partial(_dense, *widths), batch_size=batch_size)
    return Workload(learner, widths[:1], 2 * batch_size, epochs, trainings=25, stacked=True)


def _do_nothing(*arguments: Any, **keywords: Any) -> None:
    """Stand in for a function that is switched off."""


def _plain_losses(setup: Any, outputs: Any, targets: Any) -> Any:
    """Return a stack's losses in the general way, without the shortcut for cross-entropy."""
    return vmap(setup.loss)(outputs, targets)


_CNN = Workload("cnn", _IMAGE, rows=250, epochs=4)
_LENET = Workload("lenet", _IMAGE, rows=1024, epochs=1)
_TABLES = Workload("tabular-net", (32,), rows=1000, epochs=4, trainings=25, stacked=True)
_TORCH = "genbound.learners.torch"
# For each tuning: the workload on which it is timed, and the replacement that switches it off.
TUNINGS = {
    "channels-last layout": (_CNN, (f"{_TORCH}.training.lay_out", _do_nothing)),
    "matrix product": (_CNN, (f"{_TORCH}.presets.WholeImageConv2d", nn.Conv2d)),
    "Fourier transform": (_LENET, (f"{_TORCH}.convolutions._MOST_PIXELS", 0)),
    "fused optimizer": (_TABLES, (f"{_TORCH}.optimizers.fuse", _do_nothing)),
    "cross-entropy": (_TABLES, (f"{_TORCH}.stacks._stacked_losses", _plain_losses)),
}
STACKS = {
    "32 inputs, two layers of 32, batches of 32": _dense_stack(32, 32, 32, 2, batch_size=32),
    "32 inputs, two layers of 32, batches of 512": _dense_stack(32, 32, 32, 2, batch_size=512),
    "32 inputs, two layers of 128": _dense_stack(32, 128, 128, 2, batch_size=128),
    "32 inputs, two layers of 256": _dense_stack(32, 256, 256, 2, batch_size=128),
    "32 inputs, two layers of 512": _dense_stack(32, 512, 512, 2, batch_size=128, epochs=5),
    "784 inputs, two layers of 32": _dense_stack(784, 32, 32, 2, batch_size=64),
    "2,048 inputs, one linear layer": _dense_stack(2048, 10, batch_size=64),
    "cnn": replace(_CNN, epochs=1, trainings=5, stacked=True),
}


def _report(name: str, slow: Callable[[], float], fast: Callable[[], float], rounds: int) -> None:
    """Print the median of the first variant's time over the second's, and that ratio's range."""
    ratios = [slow() / fast() for _ in range(rounds)]
    spread = f"{min(ratios):.2f} to {max(ratios):.2f} in {rounds} rounds"
    print(f"  {name}: {statistics.median(ratios):.2f} ({spread})", flush=True)


def _timer(process: Any, workload: Workload, switch: Any = None) -> Callable[[], float]:
    """Return a function that times the workload in a process, and returns the seconds."""
    return lambda: process.submit(workload.seconds, switch).result()


def main() -> None:
    """Time every tuning and every stack, in processes that have a worker's settings."""
    with (
        loky.ProcessPoolExecutor(1, env=_ONE_THREAD | _ALLOCATOR) as worker,
        loky.ProcessPoolExecutor(1, env=_ONE_THREAD) as plain_process,
    ):
        for process in (worker, plain_process):  # the first training imports much of PyTorch
            _timer(process, _LENET)()
        print("The time without a tuning, over the time with it:")
        for name, (workload, switch) in TUNINGS.items():
            _report(name, _timer(worker, workload, switch), _timer(worker, workload), rounds=7)
        _report("allocator", _timer(plain_process, _LENET), _timer(worker, _LENET), rounds=7)
        print("The time of a loop, over the time of a stack:")
        for name, stack in STACKS.items():
            loop = replace(stack, stacked=False)
            _report(name, _timer(worker, loop), _timer(worker, stack), rounds=3)


if __name__ == "__main__":
    main()
