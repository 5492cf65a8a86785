"""Estimate the memory and disk that work will take, from its sizes alone.

All sums are in Python's integers, which cannot overflow however large a mistyped count is.
"""

import sys

import numpy as np
import pandas as pd
from scipy import sparse

from genbound.capacity import Needs
from genbound.data.dataset import Dataset, Features
from genbound.runs.folder import RunManifest
from genbound.runs.outputs import MOST_SCORED_CLASSES
from genbound.runs.spec import AuditSpec, count_units
from genbound.splits.paired import BLOCK

# All of these are bytes.
_FILE = 4096  # the least that a file takes on disk
_TRAINING = 1500  # a training's Python objects, in the plan and as a task
_RESULT = 2000  # a result's Python objects, while its supersample is analysed
_ROW = 500  # a row's tallies, its line in the table of rows, and that line as text
_ROW_ON_DISK = 120  # in data.npz and rows.csv
_OUTCOME = 14  # a loss and its masks, for one row in one split
_COPIES_OF_WEIGHTS = 12  # gradients, the optimizer's moments, noise, and float64 sums


def run_needs(dataset: Dataset, manifest: RunManifest, *, finished: int, model: int = 0) -> Needs:
    """Estimate what a run needs, once `finished` of its trainings are stored.

    `dataset` holds the features as the learner takes them, and `model` is the memory that the
    learner itself takes in each worker.

    All sizes are in bytes. A supersample is the draw of 2n rows, or groups, that each training
    predicts. In the result, `main` is this process's memory throughout, and `analysis` what it
    needs on top after training. `job` is what the workers are sent, and `task` the memory of one
    worker.
    """
    spec = manifest.spec
    rows = len(dataset)
    sampled_rows = 2 * spec.n * rows // count_units(rows, dataset.groups)  # in one supersample
    trainings = spec.supersamples * (spec.splits + spec.flips)
    trainings_left = max(0, trainings - finished)
    is_exported = manifest.learner is None
    at_once = manifest.training_path.at_once if manifest.training_path else 1

    # What one training stores for one row.
    classes = len(dataset.classes or ())
    prediction_bytes = np.min_scalar_type(classes - 1).itemsize if classes else 8
    if manifest.loss.stored:
        prediction_bytes += 8
    checkpoints = len(manifest.checkpoints)
    keeps_every_score = spec.keep_scores or spec.draw_labels
    score_bytes = 12  # for a summary of the scores
    if keeps_every_score or classes <= MOST_SCORED_CLASSES:
        rank_bytes = np.min_scalar_type(min(sampled_rows, sys.maxsize) - 1).itemsize
        score_bytes = (4 + rank_bytes) * classes
    scores = sampled_rows * score_bytes * (checkpoints if keeps_every_score else 1)
    result = sampled_rows * prediction_bytes * checkpoints + scores

    plan = trainings * (spec.n // 8 + 80) + spec.supersamples * 8 * spec.n
    disk = plan + trainings_left * (result + _FILE) + (0 if finished else rows * _ROW_ON_DISK)
    if is_exported:  # Each training has a CSV file of its rows' numbers.
        disk += trainings * (sampled_rows * (len(str(rows)) + 3) + _FILE)

    # The analysis holds one supersample at a time.
    per_row_and_split = checkpoints * (prediction_bytes + _OUTCOME + (0 if classes else 8))
    per_row_and_split += score_bytes * (2 if spec.draw_labels else 1) + (12 if classes else 0)
    analysis = (
        (spec.splits + spec.flips) * (result + _RESULT)
        + spec.splits * sampled_rows * per_row_and_split
        + spec.supersamples * sampled_rows * 8 * (1 + _divide_up(spec.splits, BLOCK))
        + rows * _ROW
        + 2 * scores
    )

    # A task copies the training half for each of its models, and the supersample to predict.
    features = 0 if is_exported else _bytes_of(dataset.X)
    copied_features = features * sampled_rows * (at_once + 2) // (2 * rows)
    remedy = "Lower --splits, --supersamples, --flips or --n (in Python, the same names)."
    if keeps_every_score:
        remedy += " Or leave out the class scores."
    return Needs(
        disk=disk,
        main=3 * plan + trainings * _TRAINING,
        analysis=2 * spec.splits * spec.n if is_exported else analysis,
        job=features + plan + 24 * rows,
        task=model + copied_features + 3 * at_once * result + 48 * sampled_rows,
        tasks=0 if is_exported else _divide_up(trainings_left, at_once),
        remedy=remedy,
    )


def certificate_needs(
    features: Features, *, parameters: int, checkpoints: int, trainings: int
) -> Needs:
    """Estimate what a certificate needs from start to end.

    Its tasks are the trainings, a measurement at each checkpoint, and one draw of the weights.

    `parameters` is the number of the network's weights, which take 4 bytes each. The factors count
    the copies of those weights, or of the features, that are held at once.
    """
    weights = 4 * parameters
    return Needs(
        disk=weights * ((trainings + 1) * checkpoints + 6),
        main=6 * weights * checkpoints,
        analysis=_COPIES_OF_WEIGHTS * weights,
        job=_bytes_of(features),
        task=2 * _bytes_of(features) + weights * (_COPIES_OF_WEIGHTS + 2 * checkpoints),
        tasks=max(trainings, checkpoints),
        remedy="Use fewer rows, a smaller network, or fewer --checkpoints or checkpoints=.",
    )


def _bytes_of(X: Features) -> int:
    """Return the memory that the features take. A text in a table counts only as its pointer."""
    if isinstance(X, pd.DataFrame):
        return int(X.memory_usage().sum())
    if sparse.issparse(X):
        return int(X.data.nbytes + X.indices.nbytes + X.indptr.nbytes)
    return int(X.nbytes)


def _divide_up(count: int, size: int) -> int:
    """Return count / size, rounded up, without a float that could overflow."""
    return (count + size - 1) // size


def audit_needs(dataset: Dataset, spec: AuditSpec, *, finished: int, model: int = 0) -> Needs:
    """Estimate what an audit needs, once `finished` of its references are stored.

    The references are the models that an audit trains for comparison. `result` is the bytes that
    one of them stores. With many classes, a row has a summary of 12 bytes in place of its scores.
    `model` is the memory that the learner itself takes in each worker.
    """
    rows, classes, features = len(dataset), len(dataset.classes or ()), _bytes_of(dataset.X)
    score_bytes = 8 * classes if spec.keep_scores or classes <= MOST_SCORED_CLASSES else 12
    result = rows * (score_bytes + 25)  # with a prediction, a loss, and the split itself
    left = max(0, spec.references - finished)
    return Needs(
        disk=(left + 1) * (result + _FILE) + rows * _ROW_ON_DISK,
        main=rows * spec.references,
        # The analysis holds a block at a time, and every reference's losses.
        analysis=3 * BLOCK * result + rows * (_ROW + 40 * spec.references),
        job=features + rows * (spec.references + 32),
        task=model + 2 * features + 3 * result,
        tasks=left,
        remedy="Use fewer rows, or fewer references.",
    )
