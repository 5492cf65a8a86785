"""What each tuning of a network's training buys. On Linux: python -m benchmarks.tuning [NAME]…"""

import multiprocessing
import statistics
import sys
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
_IMAGES = _RANDOM.integers(0, 256, (250, 28, 28, 1), dtype=np.uint8)
_TABLE = _RANDOM.normal(size=(1000, 32))
_PLAIN_SEQUENCE = tuning.Sequential, "forward", torch.nn.Sequential.forward
_CHANGES = {  # the preset on which it is timed, and how it is switched off
    "mallopt": ("cnn", (loop, "keep_freed_memory", lambda: None)),
    "channels-last": ("cnn", (training, "has_convolution", lambda network: False)),
    "whole-kernel": ("cnn", (tuning.Conv2d, "forward", torch.nn.Conv2d.forward)),
    "relu": ("cnn", _PLAIN_SEQUENCE),
    "fused": ("tabular-net", (loop, "fuse", lambda optimizer, network: None)),
    "onednn": ("fcnn", (tuning.Linear, "forward", torch.nn.Linear.forward)),
    "pooling": ("lenet", _PLAIN_SEQUENCE),
    "spectrum": ("lenet", (tuning, "_spectrum_is_cheaper", lambda *_: False)),
}


def _seconds(change: str, off: bool) -> float:
    preset, switch = _CHANGES[change]
    X, at_once = (_TABLE, 25) if preset == "tabular-net" else (_IMAGES, 1)
    y = np.arange(len(X)) % 2
    dataset = as_dataset(X, y, task="classification")
    learner: Any = resolve_learner(preset, dataset, epochs=4, device="cpu").learner
    trainings = [TrainingSet(X, y, seed) for seed in range(at_once)]
    with patch.object(*switch) if off else nullcontext():
        for _ in range(4):  # the first three let the heap grow to its size
            start = time.process_time()
            list(replace(learner, at_once=at_once).fit_many(trainings))
    return time.process_time() - start


def main(changes: list[str]) -> None:
    torch.set_num_threads(1)
    torch.optim.Adam([torch.zeros(1, requires_grad=True)])  # its imports, before the forks
    # Each timing has a process of its own, since mallopt cannot be undone.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for change in changes:
            ratios = [
                pool.apply(_seconds, (change, True)) / pool.apply(_seconds, (change, False))
                for _ in range(PAIRS)
            ]
            low, middle, high = statistics.quantiles(ratios)
            print(f"{change}: {middle:.2f} (quartiles {low:.2f} and {high:.2f})", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or list(_CHANGES))
