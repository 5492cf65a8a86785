"""Check what a model returns, and put it in the form that is stored."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genbound.errors import GenboundError


class BadOutputError(GenboundError):
    """Predictions that cannot be scored. The message continues "The learner ..."."""


def encode_predictions(raw: Any, rows: int, labels: NDArray[Any] | None) -> NDArray[Any]:
    """Positions in `labels`, or real numbers where there are no classes."""
    try:
        values = np.asarray(raw)
    except (ValueError, TypeError, RuntimeError) as error:
        raise BadOutputError(f"returned no array ({error}). Return one prediction a row.") from None
    if values.shape == (rows, 1):
        values = values[:, 0]
    if values.shape != (rows,):
        raise BadOutputError(
            f"returned predictions of shape {values.shape} for {rows} rows. Return one "
            "prediction for each row: a label, not class probabilities."
        )
    if (missing := pd.isna(values)).any():
        raise BadOutputError(
            f"returned NaN for {missing.sum()} of {rows} rows. Check that its training "
            "converges, and that it handles gaps in the data."
        )
    return _real_numbers(values) if labels is None else _class_codes(values, labels)


def _real_numbers(values: NDArray[Any]) -> NDArray[np.float64]:
    try:
        numbers = values.astype(np.float64)
    except (ValueError, TypeError):
        raise BadOutputError(
            f"returned {values[:1].tolist()[0]!r}, and the task is regression. Return numbers, "
            "or set --task or task= to classification."
        ) from None
    if not np.isfinite(numbers).all():
        raise BadOutputError("returned an infinite prediction. Check that its training converges.")
    return numbers


def _class_codes(values: NDArray[Any], labels: NDArray[Any]) -> NDArray[Any]:
    positions, distinct = pd.factorize(values)
    # Python's equality, so that 1, 1.0 and True name one class.
    code_of = {label: code for code, label in enumerate(labels.tolist())}
    for value in distinct.tolist():
        if value not in code_of:
            raise BadOutputError(
                f"predicted {value!r}, which is not one of the labels ({labels[:5].tolist()}"
                f"{' and more' if len(labels) > 5 else ''}). Return labels as they are in y, "
                "or set --task or task= to regression."
            )
    codes = [code_of[value] for value in distinct.tolist()]
    return np.asarray(np.array(codes, dtype=np.min_scalar_type(len(labels) - 1))[positions])


def class_scores(model: Any, X: Any, rows: int, labels: NDArray[Any]) -> NDArray[np.float32]:
    """The model's class probabilities, with zeros for classes that it never saw."""
    if not hasattr(model, "scores"):
        raise BadOutputError(
            "gives no class probabilities. Use one with predict_proba or scores(X), or leave "
            "out draw_labels and keep_scores."
        )
    given = np.asarray(model.scores(X), dtype=np.float32)
    known = np.asarray(getattr(model, "classes", labels))
    if given.shape != (rows, len(known)):
        raise BadOutputError(
            f"returned scores of shape {given.shape}. Return {(rows, len(known))}: a line for "
            "each row, and a column for each class."
        )
    if not (given >= 0).all() or not np.allclose(given.sum(axis=1), 1, atol=1e-3):
        raise BadOutputError("returned scores that are no probabilities. Each line must sum to 1.")
    scores = np.zeros((rows, len(labels)), dtype=np.float32)
    scores[:, _class_codes(known, labels)] = given
    return scores


def draw_classes(scores: NDArray[np.float32], seed: int) -> NDArray[Any]:
    """An independent draw for each row, so that the scores are the law of the prediction."""
    cumulative = scores.cumsum(axis=1, dtype=np.float64)
    # A stream of its own: the learner has used the seed's main one.
    generator = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(2**31,)))
    drawn = generator.random((len(scores), 1)) * cumulative[:, -1:]
    codes: NDArray[Any] = (cumulative <= drawn).sum(axis=1)
    return codes.astype(np.min_scalar_type(scores.shape[1] - 1))
