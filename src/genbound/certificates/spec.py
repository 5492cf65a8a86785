"""This module holds a certificate's options, and the records that certificate.json stores."""

from collections.abc import Collection
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from msgspec import UNSET, Struct, UnsetType

from genbound.cautions.kinds import StoredCaution
from genbound.data.fingerprint import DataFingerprint
from genbound.data.mnist import Developed
from genbound.errors import Correction, GenboundError, checked_delta, positive_number, whole_number
from genbound.evidence.loss import Loss
from genbound.learners.encoders import Encoder
from genbound.learners.featurizer import Featurizer

Json = dict[str, Any]
_SIGMA_RANGE = (1e-12, 1e6)  # so that the KL divergence and the noise stay finite


@dataclass(kw_only=True)
class CertificateSpec:
    """The spec holds the checked options of `certify`, each under its argument's name."""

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
    cluster: bool = False  # only whether a cluster was given: a client cannot be sent to workers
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
        """Raise an error if any of the named options was set to something other than its default.

        `by` names what cannot take those options, such as "the holdout method".
        """
        for option in fields(self):
            value, default = getattr(self, option.name), option.default
            if option.name in names and value is not None and (default is None or value != default):
                raise GenboundError(
                    f"{option.name}= / --{option.name.replace('_', '-')} is not for {by}. Leave it "
                    "out, or choose another method."
                )


def _between(name: str, value: float, low: float = 0, high: float = 1) -> float:
    """Return an option's value as a float, or refuse it unless it lies strictly in the range."""
    if not low < positive_number(name, value) < high:
        raise GenboundError(f"{name} is {value!r}. Give a number between {low:g} and {high:g}.")
    return float(value)


class Design(Struct, frozen=True):
    """The design holds the sizes that a bound depends on. No random split can change them.

    Attributes:
        n: the number of pairs. For the holdout method it counts the held-out rows or groups, and
            for the self-certified method the rows that the prior never saw.
        parameters: the number of learned weights, or 0 for the holdout method.
        sigmas: the number of candidates for the standard deviation of the prior.
        checkpoints: the number of epochs at which a bound is worked out.
        zero_one: whether each of the n losses is 0 or 1, which allows an exact binomial limit.
    """

    method: str
    n: int
    parameters: int
    delta: float
    sigmas: int
    checkpoints: int
    zero_one: bool


class Identity(Struct, frozen=True, kw_only=True):
    """The identity is what a command must match to resume a folder.

    Its hash is in every stored training. So a field that is added must default to UNSET, which
    leaves the field out of the hash.
    """

    model: Json
    recipe: Json | None = None  # only a recipe that genbound chose: a user's own is in `model`
    epochs: list[int] = []  # the checkpoints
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


class StoredNetwork(Struct, frozen=True, kw_only=True):
    """This record is enough to build a certified network again, and to tell it from another.

    Attributes:
        preset: the preset's name, or None if the network is the user's.
        layers: the network's `repr`, for messages.
        outputs: the single draw's outputs on made-up rows.
        eight_bit: whether the rows were 8-bit images.
        weights: the names of the learned weights, in the order of the Gaussians' vectors.
        own_shape: as in the network's `Setup`.

    The other fields are those of `NetworkBuilder`.
    """

    preset: str | None
    layers: str
    outputs: list[float]
    eight_bit: bool
    weights: list[str]
    shape: tuple[int, ...]
    own_shape: tuple[int, ...] | None = None
    seed: int
    dense: tuple[str, ...]
    featurizer: Featurizer | None
    target_scale: tuple[float, float]


class CertificateManifest(Struct, frozen=True, kw_only=True):
    """The manifest is the content of certificate.json.

    Attributes:
        result: the stated figures, or None while the certificate is unfinished.
        cautions: the warnings about the data and the learner.
        corrections: the fixes in genbound that these trainings had. The folder cannot resume if
            the same work now needs a fix that is not listed.
        rows_checked: whether this version's checks for dependent rows were run on the data.
        independent_rows: whether the user stated that the rows are independent, whatever those
            checks found.
        developed_on_rows: whether genbound chose the model's training settings on these very rows.
        search_charge: a number by which δ is further divided, for settings that were tuned on the
            rows. It is 1, except in a folder of format 2 on MNIST.
        text_as_categories: whether the network reads each whole text as a category.
        counts: what the bounds are worked out from, in the form that the method defines.
        hashes: the SHA-256 of each file of tensors.
    """

    result: Json | None = None
    identity: Identity
    model_name: str
    data_name: str
    notes: list[str]
    cautions: list[StoredCaution]
    corrections: list[Correction] = []
    rows_checked: bool = True
    independent_rows: bool = False
    developed_on_rows: Developed = "no"
    search_charge: int = 1
    command: str | None
    versions: dict[str, str]
    text_as_categories: bool = False
    encoder: Encoder | None = None
    counts: Json | None = None
    network: StoredNetwork | None = None
    hashes: dict[str, str] = {}

    @property
    def binding(self) -> bool:
        """Whether the folder refuses different work, even if its stored trainings were deleted.

        That is so once the certificate is finished.
        """
        return self.result is not None
