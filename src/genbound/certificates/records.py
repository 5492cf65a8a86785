"""What was counted for a certificate, and what follows from it. The fields are JSON keys."""

from dataclasses import asdict, dataclass, field
from typing import Any

from genbound.errors import Caution

METHODS = ("paired", "published", "self")


@dataclass(frozen=True)
class Design:
    """The sizes that were fixed before any coin was seen."""

    method: str
    n: int  # pairs; for `self`, the rows that the prior never saw
    parameters: int
    delta: float
    sigmas: int  # candidates for the prior's σ
    checkpoints: int
    zero_one: bool


@dataclass(frozen=True)
class Searched(Design):
    """With the number of recipes that these very rows may have helped to choose from."""

    searched: int = 1


@dataclass(frozen=True)
class Measured:
    """One checkpoint's posterior and prior, and losses that were measured after choosing them."""

    epoch: int
    sigma: float
    prior_sigma: float
    squared_distance: float
    train_loss: float
    train_count: float  # how many independent losses that mean is worth
    heldout_loss: float  # for `self`, of the prior network
    heldout_count: float


@dataclass(frozen=True)
class Drawn:
    """One network, drawn once from the chosen posterior."""

    log_ratio: float
    train_loss: float
    heldout_loss: float | None


@dataclass(frozen=True)
class LedgerLine:
    purpose: str
    delta: float
    choices: int  # over which it is divided
    each: float


@dataclass(frozen=True)
class Step:
    name: str
    value: float  # the bound so far


@dataclass(frozen=True)
class EpochBound:
    epoch: int
    risk_bound: float | None  # None for `published`, which gives no guarantee
    heldout_loss_bound: float | None  # None for `self`, which holds no rows out
    slow: float | None
    fast: float | None
    kl: float
    sigma: float
    prior_sigma: float
    train_loss: float
    heldout_loss: float | None
    steps: list[Step]

    @property
    def value(self) -> float:
        return self.steps[-1].value


@dataclass(frozen=True)
class HeldoutGuarantee:
    predictor: str
    loss: float
    risk: float
    delta: float
    doubts: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class SingleDraw:
    risk_bound: float | None
    heldout_loss_bound: float | None
    form: str
    log_ratio: float
    train_loss: float
    heldout_guarantee: HeldoutGuarantee | None
    ledger: list[LedgerLine]
    doubts: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Certification:
    method: str
    kind: str  # "guarantee" or "estimate"
    statement: str
    predictor: str
    model: str
    data: str
    rows: int
    rows_set_aside: int
    n: int
    parameters: int
    loss: str
    delta: float
    chosen: EpochBound
    ledger: list[LedgerLine]
    heldout_guarantee: HeldoutGuarantee
    single_draw: SingleDraw
    by_epoch: list[EpochBound]
    assumptions: list[str]
    data_fingerprint: dict[str, Any]
    notes: list[str]
    warnings: list[Caution]
    doubts: list[str]
    withheld: bool

    def to_dict(self) -> dict[str, Any]:
        record = asdict(self)
        chosen: dict[str, Any] = record.pop("chosen")
        return chosen | {"vacuous": self.chosen.value >= 1} | record
