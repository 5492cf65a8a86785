"""What was asked of a certificate, and the manifest that records it."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from msgspec import UNSET, Struct, UnsetType

from genbound.cautions.kinds import StoredCaution
from genbound.data.fingerprint import DataFingerprint
from genbound.data.mnist import Developed
from genbound.errors import Correction, GenboundError, checked_delta, positive_number, whole_number
from genbound.learners.encoders import Encoder
from genbound.runs.losses import Loss

Json = dict[str, Any]
_SIGMA_RANGE = (1e-12, 1e6)  # so that K and the noise stay finite


@dataclass(kw_only=True)
class CertificateSpec:
    """Each field is the argument of `certify` that has its name."""

    delta: float = 0.05
    seed: int = 0
    epochs: int | None = None
    precision: str | None = None
    loss_scale: float | None = None
    pretrained_elsewhere: bool = False
    n: int | None = None
    checkpoints: Any = None
    sigma: float | None = None
    sigma_threshold: float = 0.05
    prior_share: float = 0.5
    split: int = 0
    prior_from: Path | None = None
    cluster: bool = False  # only whether one was given: a client cannot be sent to workers
    holdout_share: float = 0.25
    already_fitted: bool = False
    save_model: Path | None = None

    def __post_init__(self) -> None:
        self.delta = checked_delta(self.delta)
        self.seed = whole_number("seed", self.seed, least=0)
        self.split = whole_number("split", self.split, least=0)
        if self.epochs is not None:
            self.epochs = whole_number("epochs", self.epochs, least=1)
        if self.sigma is not None:
            self.sigma = _between("sigma", self.sigma, *_SIGMA_RANGE)
        self.sigma_threshold = _between("sigma_threshold", self.sigma_threshold)
        self.prior_share = _between("prior_share", self.prior_share)
        self.holdout_share = _between("holdout_share", self.holdout_share)
        self.already_fitted = bool(self.already_fitted)
        if self.already_fitted:
            self.refuse(("holdout_share", "epochs", "precision"), "a model that is already fitted")

    def refuse(self, names: Collection[str], by: str) -> None:
        """Any of these options that was given."""
        for option in fields(self):
            value, default = getattr(self, option.name), option.default
            if option.name in names and value is not None and (default is None or value != default):
                raise GenboundError(
                    f"{option.name}= / --{option.name.replace('_', '-')} is not for {by}. Leave it "
                    "out, or choose another method."
                )


def _between(name: str, value: float, low: float = 0, high: float = 1) -> float:
    if not low < positive_number(name, value) < high:
        raise GenboundError(f"{name} is {value!r}. Give a number between {low:g} and {high:g}.")
    return float(value)


class Design(Struct, frozen=True):
    """The sizes that were fixed before any coin was seen."""

    method: str
    n: int  # what the bound counts: pairs, or the rows or groups that were kept from a training
    parameters: int
    delta: float
    sigmas: int  # candidates for the prior's σ
    checkpoints: int
    zero_one: bool


class Identity(Struct, frozen=True, kw_only=True):
    """What a resumed folder must match.

    Its hash is in every stored training. So a field that is added must default to UNSET, which
    leaves it out of the hash.
    """

    model: Json
    recipe: Json | None = None  # a user's own recipe is in `model`
    epochs: list[int] = []
    data: DataFingerprint
    classes: list[Any] | None
    rows_set_aside: int = 0
    prior_rows: int = 0
    design: Design
    loss: Loss
    loss_function: Json | None
    pretrained: bool
    sigma: float | None = None
    sigma_threshold: float
    seed: int
    split: int
    encoder: Json | UnsetType = UNSET
    options: Json | UnsetType = UNSET  # a method's further arguments of `certify`


class Manifest(Struct, frozen=True, kw_only=True):
    """certificate.json. The method that its identity names gives `counts` and `network` a type."""

    result: Json | None = None  # once it is finished
    identity: Identity
    model_name: str
    data_name: str
    notes: list[str]
    cautions: list[StoredCaution]
    corrections: list[Correction] = []
    rows_checked: bool = True  # whether today's checks of independence gave the cautions
    independent_rows: bool = False  # whether the user overruled those checks
    developed_on_rows: Developed = "no"  # the model's recipe, if that is one of genbound's
    search_charge: int = 1  # a further divisor of δ, for a search among recipes on these rows
    command: str | None
    versions: dict[str, str]
    text_as_categories: bool = False  # whether its network reads each whole text as a category
    encoder: Encoder | None = None
    counts: Json | None = None
    network: Json | None = None
    hashes: dict[str, str] = {}  # of each file of tensors

    @property
    def binding(self) -> bool:
        return self.result is not None
