"""A loss scores each prediction. The bounds need it in [0, 1], so a larger loss is clipped."""

import inspect
import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from genbound.data.dataset import Dataset, TaskKind, class_labels
from genbound.errors import GenboundError, positive_number
from genbound.evidence.loss import Loss
from genbound.learners.fingerprint import describe
from genbound.learners.loading import load_object
from genbound.learners.protocol import Trainer

# A loss function takes (labels, predictions) or (labels, probabilities), and scores each row.
LossFunction = Callable[..., ArrayLike]
# The built-in losses, and the task that each is for.
TASK_OF_LOSS: dict[str, TaskKind] = {
    "zero_one": "classification",
    "brier": "classification",
    "absolute": "regression",
    "squared": "regression",
}


def brier(labels: NDArray[Any], probabilities: NDArray[Any], classes: NDArray[Any]) -> ArrayLike:
    """Return each row's Brier score, halved so that it lies in [0, 1].

    `probabilities` has a column for each of `classes`. For two classes the result is (p − y)².
    """
    halved: NDArray[Any] = np.square(probabilities - (labels[:, None] == classes)).sum(axis=1) / 2
    return halved.clip(max=1)


@dataclass(frozen=True)
class GivenLoss:
    """This record holds the loss that a user asked for, before the data has been read.

    Attributes:
        name: the loss's name, or None if the task's default is wanted.
        function: computes the loss. It is None where `Loss.of_predictions` does so.
        file_hash: the hash of the file that the function was loaded from, if there is such a file.
    """

    name: str | None
    function: LossFunction | None = None
    file_hash: str | None = None

    @classmethod
    def of(cls, loss: str | LossFunction | None) -> "GivenLoss":
        """Read a loss given as a built-in name, a function, "file.py:function" or None."""
        if loss is None or (isinstance(loss, str) and loss in TASK_OF_LOSS):
            return cls(loss, brier if loss == "brier" else None)
        if isinstance(loss, str) and ":" in loss:
            loaded = load_object(loss)
            if callable(loaded.value):
                return cls(loaded.name, loaded.value, loaded.file_hash)
        elif callable(loss):
            return cls(getattr(loss, "__name__", "loss").replace("<lambda>", "loss"), loss)
        raise GenboundError(
            f"{loss!r} is not a loss. Use {', '.join(TASK_OF_LOSS)}, a function "
            "loss(labels, predictions) or loss(labels, probabilities), or file.py:function."
        )

    @property
    def own(self) -> bool:
        """Whether the loss is the user's own function."""
        return self.function not in (None, brier)

    @property
    def task(self) -> TaskKind | None:
        """The task that the loss implies, or None if it suits either task."""
        if asks_for_probabilities(self.function):
            return "classification"
        return None if self.own or self.name is None else TASK_OF_LOSS[self.name]

    def fingerprint(self, learner_id: str | None, *, needed: bool) -> dict[str, Any] | None:
        """Return what identifies the user's function in a folder, or None for a built-in loss.

        Args:
            learner_id: stands in for a function that cannot be described.
            needed: whether to refuse such a function if there is no `learner_id`.
        """
        if not self.own:
            return None
        try:
            return {"function": describe(self.function), "file_hash": self.file_hash}
        except GenboundError:
            if needed and learner_id is None:
                raise
            return {"learner_id": learner_id}

    def chosen(self, scale: float | None, dataset: Dataset, trainer: Trainer | None = None) -> Loss:
        """Return the loss for this data, with defaults for its name and its scale.

        The scale is the error that counts as a loss of 1, and larger errors are clipped. A built-in
        regression loss takes it from the labels by default. A built-in loss of classes takes none.
        Without labels, the `trainer` names the loss, and may have a default for its scale.
        """
        if dataset.no_labels and self.name:
            raise GenboundError(
                "Without a target, the model gives its own loss. Leave out loss= / --loss."
            )
        if self.task not in (None, dataset.task):
            raise GenboundError(
                f"The {self.name} loss is for {self.task}, and the task is {dataset.task}. "
                "Choose another loss, or set --task or task=."
            )
        if scale is not None:
            scale = positive_number("loss_scale", scale)
        if dataset.no_labels and trainer:
            return Loss(trainer.loss_name, own=True, scale=scale or trainer.loss_scale)
        if self.own:
            return Loss(self.name or "loss", own=True, scale=scale)
        if dataset.task == "regression":
            used = scale or default_scale(dataset.targets)
            return Loss(self.name or "absolute", scale=used, scale_from_data=scale is None)
        loss = Loss(self.name or "zero_one")
        if scale is not None:
            raise GenboundError(f"The {loss.formula} is never clipped. Leave out the loss's scale.")
        return loss


def _parameters(function: LossFunction | None) -> list[str]:
    """Return the names of a function's parameters, or no names if they cannot be read."""
    with suppress(TypeError, ValueError):  # None, or a compiled function that does not tell
        return list(inspect.signature(function).parameters)  # type: ignore[arg-type]
    return []


def asks_for_probabilities(function: LossFunction | None) -> bool:
    """Return whether a loss's second parameter has "prob" in its name, as `y_proba` has."""
    return any("prob" in name for name in _parameters(function)[1:2])


def default_scale(targets: NDArray[np.float64]) -> float:
    """Return the 95th percentile of |target − median|, rounded up to a power of two."""
    deviations = np.abs(targets - np.median(targets))
    # A target that is nearly always the same has a 95th percentile of 0.
    typical = float(np.percentile(deviations, 95) or deviations.max() or 1)
    mantissa, exponent = math.frexp(typical)
    if mantissa == 0.5:  # The typical deviation is itself a power of two.
        return typical
    return math.ldexp(1.0, min(exponent, 1023))  # No float holds a higher power.


def call_loss_function(
    function: LossFunction,
    loss: Loss,
    labels: NDArray[Any],
    answers: NDArray[Any],
    classes: NDArray[Any] | None = None,
) -> NDArray[np.float64]:
    """Call a loss function, check what it returns, and return each row's loss before clipping.

    Args:
        labels: (rows,), as the user wrote them.
        answers: (rows,) predictions, or (rows, classes) probabilities if the function takes those.
        classes: the labels of the probabilities' columns. They are passed on to a function that
            has a parameter of this name.
    """
    asked = "probabilities" if asks_for_probabilities(function) else "predictions"
    if asked == "probabilities" and answers.ndim != 2:
        raise GenboundError(
            f"The loss {loss.name} needs class probabilities, and there are none here. Use a "
            "learner that gives them, or a loss of the predicted labels."
        )
    takes_classes = answers.ndim == 2 and "classes" in _parameters(function)
    keywords = {"classes": classes} if takes_classes else {}
    try:
        values = np.asarray(function(labels.copy(), answers.copy(), **keywords), dtype=np.float64)
    except Exception as error:
        raise GenboundError(
            f"The loss raised {type(error).__name__}: {error}. It is called as "
            f"loss(labels, {asked}) with two arrays, and must return a number for each row."
        ) from error
    if values.shape != labels.shape:
        raise GenboundError(
            f"The loss returned shape {values.shape} for {len(labels)} rows. "
            "Return one number for each row, not their mean."
        )
    if not (values >= 0).all():
        raise GenboundError(
            f"The loss returned {values[~(values >= 0)][0]}. It must be 0 or more on every row."
        )
    if loss.scale is None and values.max() > 1:
        raise GenboundError(
            f"The loss returned {values.max():g}, and the bounds need a loss in [0, 1]. Give "
            "--loss-scale C or loss_scale=C to use min(loss / C, 1)."
        )
    return values


def require_rowwise(
    function: LossFunction,
    loss: Loss,
    labels: NDArray[Any],
    answers: NDArray[Any],
    classes: NDArray[Any] | None = None,
) -> None:
    """Refuse a loss that depends on other rows, such as an error divided by the largest error.

    The arguments are those of `call_loss_function`. Two parts of the rows are scored apart from
    the rest, and must get the same losses as before.
    """
    whole = call_loss_function(function, loss, labels, answers, classes)
    for part in (slice(0, 2), slice(len(labels) // 2, None)):
        alone = call_loss_function(function, loss, labels[part], answers[part], classes)
        if not np.allclose(alone, whole[part], rtol=1e-6):
            raise GenboundError(
                "The loss of a row changes with the other rows that are passed, or at random. "
                "Every bound needs it to depend on the row's label and prediction alone: "
                "use fixed constants in it."
            )


def baseline_losses(dataset: Dataset, loss: Loss, function: LossFunction | None) -> NDArray[Any]:
    """Return each row's clipped loss under a constant guess.

    The guess is the median for regression, and the majority class for classification. A loss of
    probabilities gets the classes' shares.
    """
    targets, classes = dataset.targets, None
    if dataset.classes is None:
        constant = answers = np.full(len(targets), np.median(targets))
    else:
        counts, classes = np.bincount(targets), class_labels(dataset)
        constant = np.full(len(targets), counts.argmax())
        answers = classes[constant]
        if asks_for_probabilities(function):
            answers = np.tile(counts / len(targets), (len(targets), 1))
    if function is None:
        return loss.clip(loss.of_predictions(targets, constant)).astype(np.float32)
    # The learner may never make this prediction, so a loss above 1 is clipped and not refused.
    lenient = Loss(loss.name, own=True, scale=loss.scale or 1.0)
    losses = call_loss_function(function, lenient, dataset.labels, answers, classes)
    return lenient.clip(losses).astype(np.float32)
