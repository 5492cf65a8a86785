"""The memory and disk that a run will take, from its sizes alone. See docs/guide/running.md."""

import sys

import numpy as np
import pandas as pd
from scipy import sparse

from genbound.capacity import Needs
from genbound.data.dataset import Dataset, Features
from genbound.runs.folder import Manifest
from genbound.runs.outputs import MOST_SCORED_CLASSES
from genbound.runs.plan import BLOCK
from genbound.runs.spec import count_units

_FILE = 4096  # the least that a file takes on disk
_TRAINING = 1500  # a training's Python objects: in the plan, and as a task
_RESULT = 2000  # and those of its result, while its supersample is analysed
_ROW = 500  # a row's tallies, its line in the table, and that line as text
_ROW_ON_DISK = 120  # in data.npz and rows.csv
_OUTCOME = 14  # a loss and its masks, for one row in one split
_PROCESS, _TORCH_PROCESS = 130 * 10**6, 350 * 10**6
_COPIES_OF_WEIGHTS = 12  # gradients, the optimizer's moments, noise, and float64 sums


def run_needs(dataset: Dataset, manifest: Manifest, *, finished: int) -> Needs:
    """`dataset.X` is what the learner takes. All is in Python's integers, which cannot overflow."""
    spec, checkpoints = manifest.spec, len(manifest.checkpoints)
    exported, path = manifest.learner is None, manifest.training_path
    at_once = path.at_once if path else 1
    rows, classes = len(dataset), len(dataset.classes or ())
    sampled = 2 * spec.n * rows // count_units(rows, dataset.groups)
    each = spec.splits + spec.flips
    trainings = spec.supersamples * each
    left = max(0, trainings - finished)

    said = np.min_scalar_type(classes - 1).itemsize if classes else 8
    plain, every_score = said + 8 * manifest.loss.stored, spec.keep_scores or spec.draw_labels
    scores = 4 * 3  # a summary of them
    if every_score or classes <= MOST_SCORED_CLASSES:
        rank = np.min_scalar_type(min(sampled, sys.maxsize) - 1).itemsize  # some learners need them
        scores = (4 + rank) * classes
    result = checkpoints * sampled * plain
    scored = (checkpoints if every_score else 1) * sampled * scores
    plan = trainings * (spec.n // 8 + 80) + spec.supersamples * 8 * spec.n
    files = left * (result + scored + _FILE)
    if exported:
        files += trainings * (sampled * (len(str(rows)) + 3) + _FILE)

    analysis = (
        each * (result + scored + _RESULT)
        + spec.splits * sampled * checkpoints * (plain + _OUTCOME + (0 if classes else 8))
        + spec.splits * sampled * (scores * (1 + spec.draw_labels) + 12 * bool(classes))
        + spec.supersamples * sampled * 8 * (1 + -(-spec.splits // BLOCK))
        + rows * _ROW
        + 2 * scored
    )
    data = 0 if exported else bytes_of(dataset.X)
    # The training half for each model, then the whole supersample to predict.
    copies = data * sampled * (at_once + 2) // (2 * rows)
    smaller = "--splits, --supersamples, --flips" if spec.flips else "--splits, --supersamples"
    return Needs(
        disk=files + plan + (0 if finished else rows * _ROW_ON_DISK),
        main=3 * plan + trainings * _TRAINING,
        analysis=2 * spec.splits * spec.n if exported else analysis,
        job=data + plan + 24 * rows,
        task=copies + 3 * at_once * (result + scored) + 48 * sampled,
        process=_process(),
        tasks=0 if exported else -(-left // at_once),
        remedy=f"Lower {smaller} or --n ({smaller.replace('--', '').replace(',', '=,')}= or n=)"
        + (", or leave out the class scores." if every_score else "."),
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
