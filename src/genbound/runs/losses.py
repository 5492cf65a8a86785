"""Losses, and how an unbounded one is clipped into [0, 1]."""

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
from genbound.learners.fingerprint import describe
from genbound.learners.loading import load_object

LossFunction = Callable[..., ArrayLike]  # of (labels, predictions) or (labels, probabilities)
TASK_OF_LOSS: dict[str, TaskKind] = {
    "zero_one": "classification",
    "brier": "classification",
    "absolute": "regression",
    "squared": "regression",
}
_FORMULAS = {"zero_one": "0-1 loss", "brier": "Brier score, scaled to [0, 1]"}


@dataclass(frozen=True)
class Loss:
    """What a run folder says of its loss. A user's function is not in it, only its values."""

    name: str
    own: bool = False
    scale: float | None = None
    scale_from_data: bool = False

    @property
    def stored(self) -> bool:
        """Whether each training keeps its values, since the predictions do not give them."""
        return self.own or self.name == "brier"

    @property
    def lipschitz(self) -> float | None:
        """The most that the clipped loss changes for a unit change of a real prediction."""
        if self.own or self.scale is None:
            return math.sqrt(2) if self == Loss("brier") else None  # of all probabilities together
        return (2 if self.name == "squared" else 1) / self.scale

    @property
    def formula(self) -> str:
        if self.scale is None:
            return f"min({self.name}, 1)" if self.own else _FORMULAS[self.name]
        term = self.name if self.own else "|error|"
        power = "²" if self.name == "squared" and not self.own else ""
        return f"min({term} / {self.scale:g}, 1){power}"

    def of_predictions(
        self, targets: NDArray[Any], predictions: NDArray[Any]
    ) -> NDArray[np.float64]:
        """A built-in loss before scaling: a mistake, or the size of the error."""
        if self.name == "zero_one":
            return np.asarray(predictions != targets, dtype=np.float64)
        with np.errstate(over="ignore"):
            return np.asarray(np.abs(predictions - targets), dtype=np.float64)

    def clip(self, raw: NDArray[np.float64]) -> NDArray[np.float64]:
        if self.scale is None:
            return raw
        scaled = np.minimum(raw, self.scale) / self.scale
        return scaled**2 if self.name == "squared" and not self.own else scaled


def brier(labels: NDArray[Any], probabilities: NDArray[Any], classes: NDArray[Any]) -> ArrayLike:
    """Half the squared distance from certainty in the label. For two classes it is (p − y)²."""
    halved: NDArray[Any] = np.square(probabilities - (labels[:, None] == classes)).sum(axis=1) / 2
    return halved.clip(max=1)


@dataclass(frozen=True)
class GivenLoss:
    """What a user passed as the loss."""

    name: str | None
    function: LossFunction | None = None
    file_hash: str | None = None

    @classmethod
    def of(cls, loss: str | LossFunction | None) -> "GivenLoss":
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
        return self.function not in (None, brier)

    @property
    def task(self) -> TaskKind | None:
        if asks_for_probabilities(self.function):
            return "classification"
        return None if self.own or self.name is None else TASK_OF_LOSS[self.name]

    def fingerprint(self, learner_id: str | None, *, needed: bool) -> dict[str, Any] | None:
        if not self.own:
            return None
        try:
            return {"function": describe(self.function), "file_hash": self.file_hash}
        except GenboundError:
            if needed and learner_id is None:
                raise
            return {"learner_id": learner_id}

    def chosen(self, scale: float | None, dataset: Dataset) -> Loss:
        if self.task not in (None, dataset.task):
            raise GenboundError(
                f"The {self.name} loss is for {self.task}, and the task is {dataset.task}. "
                "Choose another loss, or set --task or task=."
            )
        if scale is not None:
            scale = positive_number("loss_scale", scale)
        if self.own:
            return Loss(self.name or "loss", own=True, scale=scale)
        if dataset.task == "regression":
            name = self.name or "absolute"
            return Loss(name, False, scale or default_scale(dataset.targets), scale is None)
        loss = Loss(self.name or "zero_one")
        if scale is not None:
            raise GenboundError(f"The {loss.formula} is never clipped. Leave out the loss's scale.")
        return loss


def _parameters(function: LossFunction | None) -> list[str]:
    with suppress(TypeError, ValueError):  # None, or a compiled function that does not tell
        return list(inspect.signature(function).parameters)  # type: ignore[arg-type]
    return []


def asks_for_probabilities(function: LossFunction | None) -> bool:
    """By the name of its second parameter, such as `probabilities` or `y_proba`."""
    return any("prob" in name for name in _parameters(function)[1:2])


def default_scale(targets: NDArray[np.float64]) -> float:
    deviations = np.abs(targets - np.median(targets))
    # A target that is nearly always the same has a 95th percentile of 0.
    typical = float(np.percentile(deviations, 95)) or float(deviations.max())
    typical = typical or 1.0
    mantissa, exponent = math.frexp(typical)
    return math.ldexp(1.0, min(exponent - (mantissa == 0.5), 1023))


def own_losses(
    function: LossFunction,
    loss: Loss,
    labels: NDArray[Any],
    said: NDArray[Any],
    classes: NDArray[Any] | None = None,
) -> NDArray[np.float64]:
    """A loss function on each row, before clipping. `said` is predictions, or probabilities."""
    asked = "probabilities" if asks_for_probabilities(function) else "predictions"
    if asked == "probabilities" and said.ndim != 2:
        raise GenboundError(
            f"The loss {loss.name} needs class probabilities, and there are none here. Use a "
            "learner that gives them, or a loss of the predicted labels."
        )
    more = {"classes": classes} if said.ndim == 2 and "classes" in _parameters(function) else {}
    try:
        values = np.asarray(function(labels.copy(), said.copy(), **more), dtype=np.float64)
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
    said: NDArray[Any],
    classes: NDArray[Any] | None = None,
) -> None:
    """Refuse a loss that looks at other rows, such as one divided by the largest error."""
    whole = own_losses(function, loss, labels, said, classes)
    for part in (slice(0, 2), slice(len(labels) // 2, None)):
        alone = own_losses(function, loss, labels[part], said[part], classes)
        if not np.allclose(alone, whole[part], rtol=1e-6):
            raise GenboundError(
                "The loss of a row changes with the other rows that are passed, or at random. "
                "Every bound needs it to depend on the row's label and prediction alone: "
                "use fixed constants in it."
            )


def baseline_losses(dataset: Dataset, loss: Loss, function: LossFunction | None) -> NDArray[Any]:
    """Each row's loss if the majority class, the classes' shares or the median were always said."""
    targets, classes = dataset.targets, None
    if dataset.classes is None:
        constant = said = np.full(len(targets), np.median(targets))
    else:
        counts, classes = np.bincount(targets), class_labels(dataset)
        constant = np.full(len(targets), counts.argmax())
        said = classes[constant]
        if asks_for_probabilities(function):
            said = np.tile(counts / len(targets), (len(targets), 1))
    if function is None:
        return loss.clip(loss.of_predictions(targets, constant)).astype(np.float32)
    # No learner need make this prediction, so a value above 1 is no mistake here.
    lenient = Loss(loss.name, own=True, scale=loss.scale or 1.0)
    return lenient.clip(own_losses(function, lenient, dataset.y, said, classes)).astype(np.float32)
