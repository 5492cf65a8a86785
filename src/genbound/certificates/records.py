"""These records hold what a certificate states. Their fields are the keys of its JSON.

A bound fails with probability at most δ, and the ledger lists how δ is divided among the steps of
its proof. A bound is withheld, and then None, if a warning says that it could be false. The names
of such warnings are the `doubts`. `methods.pac_bayes` explains the posterior, the prior and K.
"""

from dataclasses import asdict, dataclass, field
from typing import Any

from genbound.cautions import Caution


@dataclass(frozen=True)
class LedgerLine:
    """A line of the ledger gives one step a share of δ, and divides it among the step's choices."""

    purpose: str
    delta: float
    choices: int
    each: float  # delta / choices


@dataclass(frozen=True)
class Step:
    """A step of a bound's proof raises the bound to `value`."""

    name: str
    value: float


@dataclass(frozen=True, kw_only=True)
class EpochBound:
    """This record has a PAC-Bayes method's figures at one checkpoint.

    A bound is None if the method does not give it, or if it is withheld.

    Attributes:
        slow: the published bound that shrinks as 1/√n.
        fast: the published bound that shrinks as 1/n.
        kl: K, the KL divergence of the posterior from the prior, in nats.
        steps: the training loss, and then the bound after each step of the proof. If the bound is
            withheld, only the training loss is listed.
    """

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
        """The last step's value is the method's bound, unless that is withheld."""
        return self.steps[-1].value


@dataclass(frozen=True)
class HeldoutGuarantee:
    """This limit on a predictor's risk comes from its held-out loss alone, without PAC-Bayes."""

    predictor: str
    loss: float
    risk: float | None  # None where it is withheld
    delta: float
    doubts: list[str]
    kind: str  # "guarantee" or "estimate"


@dataclass(frozen=True, kw_only=True)
class SingleDraw:
    """This record has the bounds for one ordinary network that was drawn from the posterior.

    Attributes:
        form: the name of the PAC-Bayes bound that came out least.
        log_ratio: the log of the posterior's density over the prior's, at the drawn weights. It
            takes the place of K.
    """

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
    """This record has the figures that only a PAC-Bayes certificate states.

    Attributes:
        chosen: the checkpoint that is certified.
        advice: a remark for the reader, if the held-out guarantee is below the certificate.
    """

    chosen: EpochBound
    parameters: int
    heldout_guarantee: HeldoutGuarantee
    single_draw: SingleDraw
    by_epoch: list[EpochBound]
    advice: str | None


@dataclass(frozen=True)
class ClassBound:
    """This record bounds a fitted model's risk on the rows of one class."""

    label: Any
    n: int  # held-out rows of the class, or groups that hold it
    heldout_loss: float | None
    risk_bound: float


@dataclass(frozen=True)
class OneModel:
    """This record has the figures that only a holdout certificate states."""

    trained_on: int
    heldout_loss_on_rows: float | None  # with groups: the loss if every row weighs the same
    classes: list[ClassBound]
    classes_statement: str | None
    model_sha256: str | None


@dataclass(frozen=True, kw_only=True)
class Certification:
    """A certification is all that a certificate states. It has `posterior` or `one_model`.

    Attributes:
        predictor: what is certified, in words.
        scope: the numbers of rows and weights, and the loss, in words.
        doubts: the names of the warnings that withhold the bounds.
    """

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
        """Return the JSON, with the fields of `posterior` or `one_model` at its top level."""
        record = asdict(self)
        record["warnings"] = [each.to_dict() for each in self.warnings]
        parts = (record.pop("posterior") or {}) | (record.pop("one_model") or {})
        return {**record, **parts.pop("chosen", {}), **parts}
