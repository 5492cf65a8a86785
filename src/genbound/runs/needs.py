"""The memory and disk that a run will take, from its sizes alone. docs/limits.md explains it."""

import sys
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from genbound.capacity import Needs
from genbound.data.dataset import Dataset, Features
from genbound.runs.plan import BLOCK
from genbound.runs.settings import Settings, Size, count_units

_FILE = 4096  # the least that a file takes on disk
_TRAINING = 1500  # a training's Python objects: in the plan, and as a task
_RESULT = 2000  # and those of its result, while its supersample is analysed
_ROW = 500  # a row's tallies, its line in the table, and that line as text
_ROW_ON_DISK = 120  # in data.npz and rows.csv
_OUTCOME = 14  # a loss and its masks, for one row in one split
_PROCESS, _TORCH_PROCESS = 130 * 10**6, 350 * 10**6
_COPIES_OF_WEIGHTS = 12  # gradients, the optimizer's moments, noise, and float64 sums


@dataclass(frozen=True)
class Stored:
    """What each training keeps."""

    checkpoints: int
    own_loss: bool
    keep_scores: bool
    draw_labels: bool


def run_needs(
    dataset: Dataset, features: Features, settings: Settings, size: Size, stored: Stored,
    *, finished: int, at_once: int, exported: bool,
) -> Needs:  # fmt: skip
    """All in Python's integers, which cannot overflow, however many splits were asked for."""
    rows, classes = len(dataset), len(dataset.classes or ())
    sampled = 2 * settings.n * rows // count_units(rows, dataset.groups)
    each = size.splits + size.flips
    trainings = size.supersamples * each
    left = max(0, trainings - finished)

    said = np.min_scalar_type(classes - 1).itemsize if classes else 8
    plain, scores = said + 8 * stored.own_loss, 4 * classes
    result = stored.checkpoints * sampled * plain
    scored = stored.checkpoints * sampled * scores * (stored.keep_scores or stored.draw_labels)
    plan = trainings * (settings.n // 8 + 80) + size.supersamples * 8 * settings.n
    files = left * (result + scored + _FILE)
    if exported:
        files += trainings * (sampled * (len(str(rows)) + 3) + _FILE)

    laws = scores * stored.draw_labels
    analysis = (
        each * (result + _RESULT + stored.checkpoints * sampled * laws)
        + size.splits * sampled * (plain + laws + _OUTCOME + (0 if classes else 8))
        + size.supersamples * sampled * 8 * (1 + -(-size.splits // BLOCK))
        + rows * _ROW
        + 2 * scored
    )
    data = 0 if exported else bytes_of(features)
    # The training half for each model, then the whole supersample to predict.
    copies = data * sampled * (at_once + 2) // (2 * rows)
    smaller = "--splits, --supersamples, --flips" if size.flips else "--splits, --supersamples"
    return Needs(
        disk=files + plan + (0 if finished else rows * _ROW_ON_DISK),
        main=3 * plan + trainings * _TRAINING,
        analysis=2 * size.splits * settings.n if exported else analysis,
        job=data + plan + 24 * rows,
        task=copies + 3 * at_once * (result + scored) + 48 * sampled,
        process=_process(),
        tasks=0 if exported else -(-left // at_once),
        remedy=f"Lower {smaller} or --n ({smaller.replace('--', '').replace(',', '=,')}= or n=)"
        + (", or leave out the class scores." if scored else "."),
    )


def certificate_needs(
    features: Features, *, parameters: int, checkpoints: int, trainings: int, finished: int
) -> Needs:
    data, weights = bytes_of(features), 4 * parameters
    tasks = trainings + checkpoints + 1
    kept = weights * ((trainings + 1) * checkpoints + 2)
    return Needs(
        disk=kept * max(0, tasks - finished) // tasks + 4 * weights,
        main=6 * weights * checkpoints,
        analysis=_COPIES_OF_WEIGHTS * weights,
        job=data,
        task=2 * data + weights * (_COPIES_OF_WEIGHTS + 2 * checkpoints),
        process=_process(),
        tasks=min(max(trainings, checkpoints), max(0, tasks - finished)),  # the most at a time
        remedy="Use fewer rows, a smaller network, or fewer --checkpoints or checkpoints=.",
    )


def bytes_of(X: Features) -> int:
    if isinstance(X, pd.DataFrame):
        return int(X.memory_usage().sum())
    if sparse.issparse(X):
        return int(X.data.nbytes + X.indices.nbytes + X.indptr.nbytes)
    return int(X.nbytes)


def _process() -> int:
    return _TORCH_PROCESS if "torch" in sys.modules else _PROCESS
