"""The choices that need no training, checked."""

from dataclasses import dataclass
from numbers import Real

from genbound.errors import GenboundError
from genbound.runs.losses import positive_number
from genbound.runs.settings import whole_number


@dataclass
class AnalysisOptions:
    delta: float = 0.05
    threshold: float | None = None  # the least memorization that is flagged
    vc_dimension: int | None = None
    lipschitz: float | None = None  # of a user's loss, after clipping

    def __post_init__(self) -> None:
        self.delta = checked_delta(self.delta)
        if self.threshold is not None:
            if not isinstance(self.threshold, Real) or not 0 <= float(self.threshold) <= 1:
                raise GenboundError(
                    f"threshold is {self.threshold!r}. Give a memorization from 0 to 1."
                )
            self.threshold = float(self.threshold)
        if self.vc_dimension is not None:
            self.vc_dimension = whole_number("vc_dimension", self.vc_dimension, least=1)
        if self.lipschitz is not None:
            self.lipschitz = positive_number("lipschitz", self.lipschitz)


def checked_delta(delta: object) -> float:
    if not isinstance(delta, Real) or not 0 < float(delta) < 1:
        raise GenboundError(
            f"delta is {delta!r}. It is the chance that a guarantee fails: give a number "
            "between 0 and 1, such as 0.05."
        )
    return float(delta)
