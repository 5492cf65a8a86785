"""What each tuning of a network's training buys. On Linux: python -m benchmarks.tuning"""

import multiprocessing
import statistics
import time
from contextlib import nullcontext
from dataclasses import replace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from genbound.data.source import as_dataset
from genbound.learners.protocol import TrainingSet
from genbound.learners.resolve import resolve_learner
from genbound.learners.torch import loop, training, tuning

PAIRS = 11
_RANDOM = np.random.default_rng(0)
_CASES = {  # rows, and networks at once
    "cnn": (_RANDOM.integers(0, 256, (250, 28, 28, 1), dtype=np.uint8), 1),
    "tabular-net": (_RANDOM.normal(size=(1000, 32)), 25),
}
_WITHOUT = {
    "mallopt": (loop, "keep_freed_memory", lambda: None),
    "sequences": (tuning.Sequential, "forward", torch.nn.Sequential.forward),
    "fused optimizer": (loop, "fuse", lambda optimizer, network: None),
    "channels last": (training, "has_convolution", lambda network: False),
    "matrix product": (tuning.Conv2d, "forward", torch.nn.Conv2d.forward),
}


def _seconds(preset: str, without: str | None) -> float:
    X, at_once = _CASES[preset]
    y = np.arange(len(X)) % 2
    dataset = as_dataset(X, y, task="classification")
    learner: Any = resolve_learner(preset, dataset, epochs=4, device="cpu").learner
    trainings = [TrainingSet(X, y, seed) for seed in range(at_once)]
    with patch.object(*_WITHOUT[without]) if without else nullcontext():
        for _ in range(2):  # the first is a warm-up
            start = time.process_time()
            list(replace(learner, at_once=at_once).fit_many(trainings))
    return time.process_time() - start


def main() -> None:
    torch.set_num_threads(1)
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])  # its imports, before the forks
    # Each timing has a process of its own, since mallopt cannot be undone.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for preset, changes in (("cnn", list(_WITHOUT)), ("tabular-net", list(_WITHOUT)[:3])):
            for change in changes:
                ratios = [
                    pool.apply(_seconds, (preset, change)) / pool.apply(_seconds, (preset, None))
                    for _ in range(PAIRS)
                ]
                low, middle, high = statistics.quantiles(ratios)
                print(f"{preset}, {change}: {middle:.2f} (quartiles {low:.2f} and {high:.2f})")


if __name__ == "__main__":
    main()
