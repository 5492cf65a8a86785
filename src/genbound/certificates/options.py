"""The choices behind a certificate, checked."""

from collections.abc import Sequence
from dataclasses import dataclass

from genbound.analysis.options import checked_delta
from genbound.certificates.records import METHODS
from genbound.certificates.sigmas import SIGMA_RANGE
from genbound.errors import GenboundError
from genbound.runs.losses import positive_number
from genbound.runs.settings import whole_number


@dataclass(kw_only=True)
class CertifyOptions:
    method: str
    delta: float
    n: int | None
    seed: int
    split: int
    epochs: int | None
    checkpoints: tuple[int, ...]
    sigma: float | None
    sigma_threshold: float
    prior_share: float
    pretrained_elsewhere: bool

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise GenboundError(f"method is {self.method!r}. Choose {', '.join(METHODS)}.")
        self.delta = checked_delta(self.delta)
        self.seed = whole_number("seed", self.seed, least=0)
        self.split = whole_number("split", self.split, least=0)
        if self.epochs is not None:
            self.epochs = whole_number("epochs", self.epochs, least=1)
        if self.sigma is not None:
            self.sigma = _between("sigma", self.sigma, SIGMA_RANGE)
        self.sigma_threshold = _between("sigma_threshold", self.sigma_threshold, (0, 1))
        self.prior_share = _between("prior_share", self.prior_share, (0, 1))


def _between(name: str, value: float, limits: Sequence[float]) -> float:
    low, high = limits
    if not low < positive_number(name, value) < high:
        raise GenboundError(f"{name} is {value!r}. Give a number between {low:g} and {high:g}.")
    return float(value)
