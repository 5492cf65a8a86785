"""Losses, and how an unbounded one is clipped into [0, 1]."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from genbound.data.dataset import Dataset, TaskKind, class_labels
from genbound.errors import GenboundError

LossFunction = Callable[[NDArray[Any], NDArray[Any]], ArrayLike]  # (labels, predictions)
TASK_OF_LOSS: dict[str, TaskKind] = {
    "zero_one": "classification",
    "absolute": "regression",
    "squared": "regression",
}
POWERS_OF_TWO = 2098  # in float64, from 2^-1074 to 2^1023


@dataclass(frozen=True)
class Loss:
    """What a run folder says of its loss. A user's function is not in it, only its values."""

    name: str
    own: bool = False
    scale: float | None = None
    scale_from_data: bool = False

    @property
    def choices(self) -> int:
        """How many losses the held-out labels helped to choose from. A guarantee pays for them."""
        return POWERS_OF_TWO if self.scale_from_data else 1

    @property
    def lipschitz(self) -> float | None:
        """The most that the clipped loss changes for a unit change of a real prediction."""
        if self.own or self.scale is None:
            return None
        return (2 if self.name == "squared" else 1) / self.scale

    @property
    def formula(self) -> str:
        if self.scale is None:
            return f"min({self.name}, 1)" if self.own else "0-1 loss"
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


def choose_loss(name: str | None, scale: float | None, dataset: Dataset, *, own: bool) -> Loss:
    if scale is not None:
        scale = positive_number("loss_scale", scale)
    if own:
        return Loss(name or "loss", own=True, scale=scale)
    name = name or ("zero_one" if dataset.task == "classification" else "absolute")
    if TASK_OF_LOSS[name] != dataset.task:
        raise GenboundError(
            f"The {name} loss is for {TASK_OF_LOSS[name]}, and the task is {dataset.task}. "
            "Choose another loss, or set --task or task=."
        )
    if name == "zero_one":
        if scale is not None:
            raise GenboundError("The 0-1 loss is never clipped. Leave out the loss's scale.")
        return Loss(name)
    if scale is not None:
        return Loss(name, scale=scale)
    return Loss(name, scale=default_scale(dataset.targets), scale_from_data=True)


def positive_number(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise GenboundError(f"{name} is {value!r}. Give a finite number above 0.")
    return float(value)


def default_scale(targets: NDArray[np.float64]) -> float:
    deviations = np.abs(targets - np.median(targets))
    # A target that is nearly always the same has a 95th percentile of 0.
    typical = float(np.percentile(deviations, 95)) or float(deviations.max())
    typical = typical or 1.0
    mantissa, exponent = math.frexp(typical)
    return math.ldexp(1.0, min(exponent - (mantissa == 0.5), 1023))


def own_losses(
    function: LossFunction, loss: Loss, labels: NDArray[Any], predictions: NDArray[Any]
) -> NDArray[np.float64]:
    """A user's loss on each row, before clipping."""
    try:
        values = np.asarray(function(labels.copy(), predictions.copy()), dtype=np.float64)
    except Exception as error:
        raise GenboundError(
            f"The loss raised {type(error).__name__}: {error}. It is called as "
            "loss(labels, predictions) with two arrays, and must return a number for each row."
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
    function: LossFunction, loss: Loss, labels: NDArray[Any], predictions: NDArray[Any]
) -> None:
    """Refuse a loss that looks at other rows, such as one divided by the largest error."""
    whole = own_losses(function, loss, labels, predictions)
    for part in (slice(0, 2), slice(len(labels) // 2, None)):
        alone = own_losses(function, loss, labels[part], predictions[part])
        if not np.allclose(alone, whole[part], rtol=1e-6):
            raise GenboundError(
                "The loss of a row changes with the other rows that are passed, or at random. "
                "Every bound needs it to depend on the row's label and prediction alone: "
                "use fixed constants in it."
            )


def baseline_losses(dataset: Dataset, loss: Loss, function: LossFunction | None) -> NDArray[Any]:
    """Each row's loss if the majority class, or the median, were always predicted."""
    targets = dataset.targets
    if dataset.classes is None:
        constant = labels = np.full(len(targets), np.median(targets))
    else:
        constant = np.full(len(targets), np.bincount(targets).argmax())
        labels = class_labels(dataset)[constant]
    if function is None:
        return loss.clip(loss.of_predictions(targets, constant)).astype(np.float32)
    # No learner need make this prediction, so a value above 1 is no mistake here.
    unchecked = Loss(loss.name, own=True, scale=loss.scale or 1.0)
    return unchecked.clip(own_losses(function, unchecked, dataset.y, labels)).astype(np.float32)
