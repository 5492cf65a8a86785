"""The records of the bounds on the gap.

The gap is the held-out loss minus the training loss. The rows are paired, and a coin picks the row
of each pair that trains. A supersample is one draw of such pairs, and a flip is a training that is
repeated with one coin changed.
"""

from dataclasses import dataclass
from typing import Any

from genbound.findings.question import Record
from genbound.stats.sides import Losses


@dataclass(frozen=True)
class Bound:
    """A bound on the expected gap. It is never a guarantee, as it has no confidence level.

    Attributes:
        gap: the bound's value.
        std: its standard deviation over supersamples.
        noise_floor: the value that the estimate would have, from sampling noise alone, if the
            predictions did not depend on the coins.
        standard_error: from sampling the flips, or the pairs whose gradients are seen.
        information: what the information is measured in, such as a pair's predictions.
        nats: the amount of that information.
        form: the formula that turns the information into a bound.
        kind: "estimate", "exact" or "stated".
        source: the theorem.
    """

    gap: float
    std: float
    noise_floor: float
    standard_error: float | None
    information: str
    nats: float | None
    form: str
    kind: str
    source: str


@dataclass(frozen=True)
class SquaredGapBound:
    """A bound on the expected squared gap.

    Each entry of `tails` has an `epsilon`, and an upper bound on the `probability` that |gap| ≥
    epsilon. The other fields are as in `Bound`.
    """

    squared_gap: float
    std: float
    standard_error: float | None
    information: str
    nats: float | None
    kind: str
    source: str
    tails: list[dict[str, float]]


@dataclass(frozen=True)
class CurvePoint(Losses):
    """The losses and the bounds at one point of a curve: an epoch, or one n of a sweep."""

    bounds: dict[str, Bound]
    epoch: int = 0


@dataclass(frozen=True)
class BoundTables:
    """The bounds that apply, keyed by their names, and the reason why each other does not."""

    bounds: dict[str, Bound]
    squared_gap_bounds: dict[str, SquaredGapBound]
    not_applicable: dict[str, str]


@dataclass(frozen=True)
class BoundRecord(BoundTables, Record):
    """The final models' bounds. `stability` needs flips, and `exact` needs an exact run.

    `counts_predictions` is False if the predictions are no class labels, so that `fcmi` reads the
    rounded losses in their place. `losses_tell_predictions` is True for two classes with the 0-1
    loss. The bound on a pair's losses is then the f-CMI bound.
    """

    INTERNAL = ("counts_predictions", "losses_tell_predictions")
    counts_predictions: bool
    losses_tell_predictions: bool
    stability: dict[str, dict[str, float | None]] | None
    exact: dict[str, Any] | None
    by_epoch: list[CurvePoint]
