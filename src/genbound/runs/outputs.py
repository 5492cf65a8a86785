"""A model's answer is checked and turned into the arrays that a training stores.

docs/run-folder.md lists those arrays. `check_outputs` checks them again when they are read.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.special import logsumexp

from genbound.errors import GenboundError
from genbound.evidence.loss import Loss
from genbound.evidence.ranks import ranks_if_needed
from genbound.execution.files import Arrays, require, stored_array, within
from genbound.learners.protocol import ModelOutput
from genbound.runs.losses import (
    LossFunction,
    asks_for_probabilities,
    call_loss_function,
    require_rowwise,
)

# With more classes than this, `summarize_scores` gives what is stored in place of the scores.
MOST_SCORED_CLASSES = 20
# The gradient bound watches only the first pairs. Pairs are in random order, so these are a sample.
WATCHED_PAIRS = 400
_MOST_WARNINGS = 100  # A stored result with more warnings counts as damaged.
_NO_MARGIN = float(np.finfo(np.float32).min)  # the margin of a class that a training never saw


class BadOutputError(GenboundError):
    """A model's answer cannot be scored. The message continues the words "The learner"."""


@dataclass(frozen=True)
class Scoring:
    """A scoring turns answers into stored arrays, wherever the training ran.

    Attributes:
        classes: the sorted labels as the user wrote them, or None for regression.
        function: computes the loss, if the loss does not follow from the stored predictions.
        keep_scores: whether to store all scores, however many classes there are.
        draw_labels: whether each prediction is drawn at random from the model's probabilities.
        has_labels: if False, an answer is each row's loss, and nothing else is stored.
    """

    classes: NDArray[Any] | None  # as the user wrote them
    loss: Loss
    function: LossFunction | None = None
    keep_scores: bool = False
    draw_labels: bool = False
    has_labels: bool = True

    @property
    def needs_scores(self) -> bool:
        """Whether an answer without valid scores stops the run."""
        return self.keep_scores or self.draw_labels or asks_for_probabilities(self.function)

    def outputs(
        self, answer: ModelOutput, targets: NDArray[Any], *, seed: int = 0, probe_loss: bool = True
    ) -> Arrays:
        """Return the arrays to store for a model's answer, keyed by their names.

        For classes, the scores are stored too. If they are faulty and nothing needs them, the
        reason is stored as "no_scores" instead. Losses are stored only if a `function` computes
        them.

        Args:
            targets: the class codes, or the numbers, of the rows that were predicted.
            seed: the seed from which labels are drawn, under `draw_labels`.
            probe_loss: whether to check that the loss function scores each row on its own.

        Raises:
            BadOutputError: if the predictions are faulty, or scores that are needed are.
        """
        if not self.has_labels:
            return {"losses": checked_losses(answer.losses, len(targets))}
        predictions = self.predictions(answer, len(targets))
        outputs: Arrays = {"predictions": predictions}
        labels, answers = targets, predictions  # as a loss function takes them
        if self.classes is not None:
            try:
                scores = self.scores(answer, len(targets))
                outputs |= self._scores_to_store(scores, targets, margins=answer.margins)
            except BadOutputError as error:
                if self.needs_scores:
                    raise
                outputs["no_scores"] = np.array(f"The learner {error}"[:300])
            if self.draw_labels:
                outputs["predictions"] = _draw_labels(outputs["scores"], seed)
            labels, answers = self.classes[targets], self.classes[outputs["predictions"]]
            if asks_for_probabilities(self.function):
                answers = scores
        if self.function:
            if probe_loss:
                require_rowwise(self.function, self.loss, labels, answers, self.classes)
            outputs["losses"] = call_loss_function(
                self.function, self.loss, labels, answers, self.classes
            )
        return outputs

    def predictions(self, answer: ModelOutput, rows: int) -> NDArray[Any]:
        """Return an answer's checked predictions, as positions in `classes` or as numbers."""
        try:
            values = np.asarray(answer.predictions)
        except (ValueError, TypeError, RuntimeError) as error:
            raise BadOutputError(
                f"returned no array ({error}). Return one prediction a row."
            ) from None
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
                "converges, and that it handles missing values."
            )
        return _real_numbers(values) if self.classes is None else _class_codes(values, self.classes)

    def scores(self, answer: ModelOutput, rows: int) -> NDArray[np.float64]:
        """Return an answer's checked scores, with shape (rows, classes).

        A class that the model never saw gets probability 0, or the lowest possible margin.

        Margins are scores that are no probabilities, as from `decision_function`. The model's
        columns are for the classes that it saw, and are moved to their places among all classes.

        Raises:
            BadOutputError: if the scores are missing or faulty.
        """
        assert self.classes is not None
        probabilities_needed = self.draw_labels or asks_for_probabilities(self.function)
        if answer.scores is None or (answer.margins and probabilities_needed):
            ending = ", or ask for nothing that needs them." if self.needs_scores else "."
            raise BadOutputError(
                "gives no class probabilities. "
                f"Give it predict_proba and classes_, or scores(X){ending}"
            )
        try:
            given = np.asarray(answer.scores, dtype=np.float64)
        except (ValueError, TypeError) as error:
            raise BadOutputError(f"returned scores that are no numbers ({error}).") from None
        known = self.classes if answer.classes is None else np.asarray(answer.classes)
        if answer.margins and len(known) == 2 and given.shape in ((rows,), (rows, 1)):
            given = given.reshape(rows, 1) * [-0.5, 0.5]  # The columns differ by the margin.
        if given.shape != (rows, len(known)):
            raise BadOutputError(
                f"returned scores of shape {given.shape}. Return {(rows, len(known))}: a line for "
                "each row, and a column for each class."
            )
        if np.isnan(given).any():
            raise BadOutputError("returned scores that are NaN. Check that its training converges.")
        if answer.margins:
            given = given.clip(_NO_MARGIN, -_NO_MARGIN)
        elif (given < 0).any() or (np.abs(given.sum(axis=1) - 1) > 1e-3).any():
            raise BadOutputError(
                "returned scores that are no probabilities. Each line must sum to 1."
            )
        scores = np.full((rows, len(self.classes)), _NO_MARGIN if answer.margins else 0, float)
        scores[:, _class_codes(known, self.classes)] = given
        return scores

    def _scores_to_store(
        self, scores: NDArray[np.float64], targets: NDArray[Any], *, margins: bool
    ) -> Arrays:
        """Return the scores in float32, with their ranks if needed, or else only a summary."""
        stored: Arrays = {"margins": np.array(True)} if margins else {}
        if scores.shape[1] > MOST_SCORED_CLASSES and not (self.keep_scores or self.draw_labels):
            return stored | {"score_summary": summarize_scores(scores, targets, margins=margins)}
        stored["scores"] = scores.astype(np.float32)
        ranks = ranks_if_needed(scores, targets, margins=margins)
        return stored if ranks is None else stored | {"score_ranks": ranks}


def checked_losses(losses: ArrayLike | None, rows: int) -> NDArray[np.float64]:
    """Return the losses that a model gave for this many rows. They may be infinite, but not NaN."""
    try:
        values = np.asarray(losses, dtype=np.float64)
    except (ValueError, TypeError, RuntimeError) as error:
        raise BadOutputError(f"returned losses that are no numbers ({error}).") from None
    if values.shape not in ((rows,), (rows, 1)):
        raise BadOutputError(
            f"returned losses of shape {values.shape} for {rows} rows. Return one loss for each "
            "row, not their mean."
        )
    if (missing := np.isnan(values)).any():
        raise BadOutputError(
            f"returned a loss of NaN for {missing.sum()} of {rows} rows. Check that its training "
            "converges, and that it handles missing values and empty rows."
        )
    return values.reshape(rows)


def summarize_scores(
    scores: NDArray[Any], targets: NDArray[Any], *, margins: bool
) -> NDArray[np.float32]:
    """Return three numbers for each row, with shape (3, rows), from (rows, classes) scores.

    They are the log-odds of the row's own label, the highest probability, and the sum of the
    squared probabilities. For margins, the last two are NaN.

    Margins are scores that are no probabilities. Their log-odds are those of their softmax.
    """
    others, rows = np.array(scores.T, np.float64, order="C"), np.arange(len(targets))
    own = others[targets, rows]
    with np.errstate(divide="ignore", over="ignore"):
        if margins:
            others[targets, rows] = -np.inf
            unknown = np.full(len(own), np.nan)
            return np.array([own - logsumexp(others, axis=0), unknown, unknown], np.float32)
        top, squares = others.max(axis=0), np.square(others).sum(axis=0)
        others[targets, rows] = 0  # The others are summed, as 1 − p has no digits left near 1.
        return np.array([np.log(own / others.sum(axis=0)), top, squares], np.float32)


def _real_numbers(values: NDArray[Any]) -> NDArray[np.float64]:
    """Return a regression's predictions as floats, and refuse any that is not a finite number."""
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
    """Return each value's position in `labels`, in the smallest unsigned type that fits."""
    positions, distinct = pd.factorize(values)
    # A dict compares as Python does, so that 1, 1.0 and True name one class.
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


def _draw_labels(scores: NDArray[np.float32], seed: int) -> NDArray[Any]:
    """Draw a class for each row, independently, with the probabilities in `scores`."""
    cumulative = scores.cumsum(axis=1, dtype=np.float64)
    # The learner has used the seed's main stream, so the draw takes another.
    generator = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(2**31,)))
    drawn = generator.random((len(scores), 1)) * cumulative[:, -1:]
    codes: NDArray[Any] = (cumulative <= drawn).sum(axis=1)
    return codes.astype(np.min_scalar_type(scores.shape[1] - 1))


def check_outputs(
    result: Arrays,
    shape: tuple[int, int],
    loss: Loss,
    classes: int,
    *,
    draw_labels: bool,
    has_labels: bool,
) -> None:
    """Raise ValueError unless a stored result could have come from a training of this run.

    `stored_array` returns an array after checking its NumPy kind, such as "f" for floats, and its
    shape, in which None allows any length. `require` raises the error, with the faulty array's
    name. Most arrays are optional, and are checked only if they are there.

    Args:
        shape: the number of checkpoints, and the number of rows in the training's supersample.
        classes: the number of classes, or 0 for regression.
    """
    checkpoints, rows = shape
    least, most = 0.0, np.inf if loss.scale else 1.0  # of a stored loss
    if not has_labels:
        require("predictions" not in result, "predictions")
        least, most = -np.inf, np.inf
    elif classes:
        predictions = stored_array(result, "predictions", "u", *shape)
        compact = predictions.dtype == np.min_scalar_type(classes - 1)
        require(compact and within(predictions, 0, classes - 1), "predictions")
    else:
        predictions = stored_array(result, "predictions", "f", *shape)
        require(predictions.dtype == np.float64 and np.isfinite(predictions).all(), "predictions")
    require(("losses" in result) == loss.stored, "losses")
    if loss.stored:
        losses = stored_array(result, "losses", "f", *shape)
        require(losses.dtype == np.float64 and within(losses, least, most), "losses")
    if draw_labels or "scores" in result:
        lines = checkpoints if draw_labels else None
        scores = stored_array(result, "scores", "f", lines, rows, classes)
        if draw_labels or "margins" not in result:
            sums = scores @ np.ones(classes, np.float32)
            require(within(scores, 0, 2) and within(sums, 0.99, 1.01), "scores")
        require(within(scores, _NO_MARGIN, -_NO_MARGIN), "scores")
    if "score_ranks" in result:
        ranks = stored_array(result, "score_ranks", "u", None, rows, classes)
        require("scores" in result and within(ranks, 0, rows - 1), "score_ranks")
    if "score_summary" in result:
        summary = stored_array(result, "score_summary", "f", 1, 3, rows)
        require(classes and not np.isnan(summary[:, 0]).any(), "score_summary")
        require("margins" in result or within(summary[:, 1:], 0, 1.01), "score_summary")
    if "hypothesis" in result:
        digests = stored_array(result, "hypothesis", "u", checkpoints, 32)
        require(digests.itemsize == 1, "hypothesis")
    for name in result.keys() & {"rowwise", "isolated", "repeatable", "margins"}:
        stored_array(result, name, "b")
    if "gradients" in result:
        sums = stored_array(result, "gradients", "f", checkpoints, min(rows // 2, WATCHED_PAIRS))
        require(within(sums, 0, np.finfo(float).max), "gradients")
    for name in result.keys() & {"no_scores", "no_gradients"}:
        stored_array(result, name, "U")
    if "seconds" in result:
        require(within(stored_array(result, "seconds", "f"), 0, 1e12), "seconds")
    if "warnings" in result:
        require(len(stored_array(result, "warnings", "U", None)) <= _MOST_WARNINGS, "warnings")
