"""What a certificate states. The fields are JSON keys."""

from dataclasses import asdict, dataclass, field
from typing import Any

from genbound.cautions import Caution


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


@dataclass(frozen=True, kw_only=True)
class EpochBound:
    epoch: int
    risk_bound: float | None = None
    heldout_loss_bound: float | None = None
    slow: float | None = None
    fast: float | None = None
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
    risk: float | None  # None where it is withheld
    delta: float
    doubts: list[str]
    kind: str  # "guarantee" or "estimate"


@dataclass(frozen=True, kw_only=True)
class SingleDraw:
    risk_bound: float | None = None
    heldout_loss_bound: float | None = None
    form: str
    log_ratio: float
    train_loss: float
    heldout_guarantee: HeldoutGuarantee | None = None
    ledger: list[LedgerLine]
    doubts: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Posterior:
    """What only a certificate of a Gaussian over weights has."""

    chosen: EpochBound
    parameters: int
    heldout_guarantee: HeldoutGuarantee
    single_draw: SingleDraw
    by_epoch: list[EpochBound]
    advice: str | None


@dataclass(frozen=True)
class ClassBound:
    label: Any
    n: int  # held-out rows of the class, or groups that hold it
    heldout_loss: float | None
    risk_bound: float


@dataclass(frozen=True)
class OneModel:
    """What only a certificate of one fitted model has."""

    trained_on: int
    heldout_loss_on_rows: float | None  # where groups are the units
    classes: list[ClassBound]
    classes_statement: str | None
    model_sha256: str | None


@dataclass(frozen=True, kw_only=True)
class Certification:
    risk_bound: float | None  # None for `published`, and where it is withheld
    vacuous: bool
    withheld: bool
    method: str
    kind: str  # "guarantee" or "estimate"
    statement: str
    predictor: str
    scope: str
    model: str
    data: str
    rows: int
    rows_set_aside: int
    n: int
    loss: str
    delta: float
    train_loss: float | None
    heldout_loss: float | None
    ledger: list[LedgerLine]
    assumptions: list[str]
    doubts: list[str]
    data_fingerprint: dict[str, Any]
    notes: list[str]
    warnings: list[Caution]
    posterior: Posterior | None = None
    one_model: OneModel | None = None

    def to_dict(self) -> dict[str, Any]:
        record = asdict(self)
        record["warnings"] = [each.to_dict() for each in self.warnings]
        parts = (record.pop("posterior") or {}) | (record.pop("one_model") or {})
        return {**record, **parts.pop("chosen", {}), **parts}
