"""What the analysis of a run finds, as plain records. Their fields are the keys of the JSON."""

from dataclasses import asdict, dataclass
from typing import Any

from genbound.analysis.intervals import Spread as Spread
from genbound.errors import Caution


@dataclass(frozen=True)
class Losses:
    train_loss: Spread
    heldout_loss: Spread
    gap: Spread


@dataclass(frozen=True)
class Bound:
    """A bound on the expected gap. Never a guarantee: it has no confidence level."""

    gap: float
    std: float
    noise_floor: float
    standard_error: float | None  # from sampling the flips
    information: str
    nats: float | None
    form: str
    kind: str  # "estimate", "exact" or "stated"
    source: str


@dataclass(frozen=True)
class SquaredGapBound:
    squared_gap: float
    std: float
    standard_error: float | None
    information: str
    nats: float | None
    kind: str
    source: str
    tails: list[dict[str, float]]  # P(|gap| ≥ epsilon) ≤ probability


@dataclass(frozen=True)
class Guarantee:
    risk: float | None  # None if an assumption was seen to fail
    delta: float
    statement: str
    assumptions: list[str]
    doubts: list[str]  # the warnings that bear on the assumptions


@dataclass(frozen=True)
class ClassFigures:
    label: Any
    rows: int
    train_loss: Spread | None  # None if no row of the class was sampled
    heldout_loss: Spread | None
    gap: Spread | None
    memorization: float | None
    flagged: int
    suspect: int


@dataclass(frozen=True)
class LossFigures:
    name: str
    formula: str
    scale: float | None
    scale_from_data: bool
    clipped_share: float  # of all losses
    heldout_clipped_share: float
    baseline: float  # of always predicting the majority class, or the median


@dataclass(frozen=True)
class RowFigures:
    scored: int
    scored_share: float
    threshold: float
    flagged: int
    suspect: int


@dataclass(frozen=True)
class EpochFigures:
    epoch: int
    train_loss: Spread
    heldout_loss: Spread
    gap: Spread
    bounds: dict[str, Bound]


@dataclass(frozen=True)
class Findings:
    learner: str
    data: str
    task: str
    rows: int
    groups: int | None
    n: int
    supersamples: int
    splits: int
    flips: int
    coins: str  # "balanced", "independent" or "all"
    seed: int
    finished: bool
    trainings: int  # that these figures rest on
    loss: LossFigures
    train_loss: Spread
    heldout_loss: Spread
    gap: Spread
    by_row: Losses | None  # with groups: each row weighing the same, and not each group
    carried_state: bool  # if so, every figure is too good
    heldout_guarantee: Guarantee
    bounds: dict[str, Bound]
    squared_gap_bounds: dict[str, SquaredGapBound]
    not_applicable: dict[str, str]
    stability: dict[str, dict[str, float | None]] | None
    exact: dict[str, Any] | None
    classes: list[ClassFigures]
    memorization: RowFigures
    by_supersample: list[dict[str, float]]
    by_epoch: list[EpochFigures]
    notes: list[str]
    warnings: list[Caution]

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)
