"""Choose between a stack and a loop, by a rule, so that a run repeats."""

from typing import Any

import numpy as np
import torch

from genbound.errors import GenboundError
from genbound.learners.protocol import TrainingSet
from genbound.learners.torch.problem import Problem, has_convolution
from genbound.learners.torch.steps import Stack
from genbound.learners.torch.trainee import Trainee

DEVICES = ("auto", "cpu", "cuda")
# docs/networks.md has the measurements behind the three limits for a CPU.
_MOST_CPU_PARAMETERS = 100_000
_MOST_CPU_WORK = 10_000_000  # parameters × rows in a batch
_MOST_CPU_ROW_VALUES = 1024
_CPU_STACK = 25  # 150 trainings make six tasks, for two, three or six workers
_GPU_STACKS = ((1_000_000, 30), (5_000_000, 10))  # (most parameters, models at once)
# Of the training rows in one task, which are held several times over while they are prepared.
_MOST_BYTES = {"cpu": 2**27, "cuda": 2**30}


def has_gpu() -> bool:
    return torch.cuda.is_available()


def require_device(device: str, where: str = "here") -> None:
    if device not in DEVICES:
        raise GenboundError(f"device= / --device is {device!r}. Choose {', '.join(DEVICES)}.")
    if device == "cuda" and not has_gpu():
        raise GenboundError(
            f"device= / --device is cuda, but PyTorch finds no GPU {where}. Choose auto or cpu, "
            "or install a build of PyTorch with CUDA."
        )


def present(device: str) -> torch.device:
    """The device to use in this process, which may lack the one that was chosen elsewhere."""
    return torch.device("cuda" if device != "cpu" and has_gpu() else "cpu")


def choose(problem: Problem, X: Any, n: int, kind: str) -> dict[str, Any]:
    """`kind` is the device that will train, which this process need not have."""
    at_once = 1 if problem.preset == "resnet50" else _stack_size(problem, X, n, kind)
    return {"method": "vmap" if at_once > 1 else "loop", "at_once": at_once, "device": kind}


def _stack_size(problem: Problem, X: Any, n: int, device: str) -> int:
    # Zeros stand in for the rows: the choice must not depend on any that may be held out.
    integers = isinstance(X, np.ndarray) and X.dtype.kind in "iu"
    blank = np.zeros((4, *X.shape[1:]), X.dtype if integers else np.float32)
    labels = np.zeros(4) if problem.classes is None else problem.classes[[0] * 4]

    def trainee() -> Trainee:
        return Trainee(problem, TrainingSet(blank, labels, 0), torch.device("cpu"), stacked=True)

    try:
        first = trainee()
    except GenboundError:
        raise
    except Exception:
        return 1  # a training will report the fault, if real rows meet it too
    size = sum(weight.numel() for weight in first.network.parameters())
    row = first.rows[0]
    if device == "cuda":
        at_once = next((count for most, count in _GPU_STACKS if size <= most), 1)
    else:
        work = size * min(n, problem.recipe.batch_size)
        small = size <= _MOST_CPU_PARAMETERS and work <= _MOST_CPU_WORK
        dense = row.numel() <= _MOST_CPU_ROW_VALUES and not has_convolution(first.network)
        at_once = _CPU_STACK if small and dense else 1
    fitting = _MOST_BYTES[device] / max(1, n * row.nbytes)
    if at_once > fitting:
        at_once = 5 if fitting >= 5 else 1
    if at_once > 1:
        try:
            with torch.enable_grad():
                Stack([first, trainee()]).epoch(0)
        except Exception:
            return 1
    return at_once
