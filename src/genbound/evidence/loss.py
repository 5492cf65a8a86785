"""The loss that scored the predictions, and how an unbounded one is clipped into [0, 1]."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

# How a report writes each built-in loss. The braces take the division by the scale.
_FORMULAS = {
    "zero_one": "0-1 loss",
    "brier": "Brier score, scaled to [0, 1]",
    "absolute": "min(|error|{}, 1)",
    "squared": "min(|error|{}, 1)²",
}


@dataclass(frozen=True)
class Loss:
    """A folder describes its loss by this record. A user's function is never stored.

    Attributes:
        name: the name of a built-in loss, or of the user's function.
        own: whether the loss is the user's own function, or without labels, the model's own.
        scale: the value at which the loss is clipped, and by which it is then divided. It is None
            for a loss that already lies in [0, 1], and for a model's own loss that has no scale.
        scale_from_data: whether the scale was chosen from the very rows that are scored.
    """

    name: str
    own: bool = False
    scale: float | None = None
    scale_from_data: bool = False

    @property
    def delta_share(self) -> float:
        """The share of δ, the chance that a guarantee fails, that is left to use.

        A scale 2^k that was chosen from the labels has seen the held-out rows. So δ is divided
        among all the scales that could have been chosen.
        """
        if not (self.scale and self.scale_from_data):
            return 1.0
        k = abs(math.log2(self.scale))
        return 1 / (2 * (k + 1) * (k + 2))

    @property
    def stored(self) -> bool:
        """Whether a training must store its losses, since its predictions do not give them."""
        return self.own or self.name == "brier"

    @property
    def lipschitz(self) -> float | None:
        """The most that the clipped loss changes for a unit change of a prediction, if known."""
        if self == Loss("brier"):
            return math.sqrt(2)  # for the Euclidean distance between two lines of probabilities
        if self.own or self.scale is None:
            return None
        return (2 if self.name == "squared" else 1) / self.scale

    @property
    def formula(self) -> str:
        """The loss as reports write it, such as "min(|error| / 8, 1)"."""
        division = "" if self.scale is None else f" / {self.scale:g}"
        if self.own:
            return f"min({self.name}{division}, 1)"
        return _FORMULAS[self.name].format(division)

    @property
    def scaled_formula(self) -> str:
        """A model's own loss as the bounds take it, which is clipped at both ends."""
        return f"min(max(loss / {self.scale:g}, 0), 1)"

    def of_predictions(
        self, targets: NDArray[Any], predictions: NDArray[Any]
    ) -> NDArray[np.float64]:
        """Return each row's loss before `clip`: 1 for a wrong class, or the size of an error.

        This serves only the losses that are not `stored`.
        """
        if self.name == "zero_one":
            return np.asarray(predictions != targets, dtype=np.float64)
        with np.errstate(over="ignore"):
            return np.asarray(np.abs(predictions - targets), dtype=np.float64)

    def is_clipped(self, raw: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Return where `clip` cuts a raw loss off, at either end."""
        if self.scale is None:
            return np.zeros(raw.shape, dtype=bool)
        return (raw < 0) | (raw > self.scale)

    def clip(self, raw: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return raw losses scaled and clipped into [0, 1]. The squared loss is squared here."""
        if self.scale is None:
            return raw
        scaled = np.clip(raw, 0, self.scale) / self.scale
        return scaled**2 if self.name == "squared" and not self.own else scaled
