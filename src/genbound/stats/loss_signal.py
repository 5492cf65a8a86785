"""Turn a model's own loss, in any units, into the signal that the membership attack reads.

A signal is a number of moderate size that is higher where a model fits a row better. Shifting all
losses, or scaling them by a positive factor, leaves the signals unchanged, unless their differences
are near the rounding error.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from genbound.stats.arrays import Floats

_ROUNDING = 1e-5  # A loss is taken to be rounded by up to this share of its size.
# Above the lowest loss, the signal turns from linear to logarithmic at this share of a usual loss.
_KNEE = 0.01
_LARGEST_SIGNAL = 30.0  # The attack takes a signal's sigmoid, in float32.
_LEAST_VARIANCE_SHARE = 1e-3  # of a typical row's variance over the trainings


@dataclass(frozen=True)
class LossSignal:
    """Maps losses to signals. Its constants are set without looking at which rows trained.

    For a pretrained model, the signal is how far the loss fell in training. Otherwise it is about
    minus the logarithm of the loss's excess over the lowest. So a density that is very sharp at its
    training rows is told apart from one that is merely high there.

    Attributes:
        lowest: the lowest finite loss.
        scale: the usual size of a loss's fall in training, or of its excess over the lowest.
        reach: no signal is further from 0, so that an infinite loss spoils no variance.
        least_variance: the variance that a row's signal is taken to have at least.
    """

    lowest: float
    scale: float
    reach: float = np.inf
    least_variance: float = 0.0

    @classmethod
    def fit(cls, losses: Floats, start: Floats | None) -> "LossSignal":
        """Set the constants from (trainings, rows) losses, and any losses before training."""
        finite = _finite(losses)
        lowest = float(finite.min())
        with np.errstate(invalid="ignore"):
            distances = _finite(np.abs(losses - (lowest if start is None else start)))
        rounding = _ROUNDING * float(np.median(np.abs(finite)))
        scale = max(float(np.quantile(distances, 0.75)), rounding) or 1.0
        unlimited = cls(lowest, scale)(losses, start)
        reach = min(float(np.abs(_finite(unlimited)).max()) + 1, _LARGEST_SIGNAL)
        variance = float(np.median(unlimited.clip(-reach, reach).var(axis=0)))
        return cls(lowest, scale, reach, _LEAST_VARIANCE_SHARE * variance + 1e-10)

    def __call__(self, losses: Floats, start: Floats | None) -> Floats:
        """Return the signals of (trainings, rows) losses. `start` has those before training."""
        if start is None:
            excess = (losses - self.lowest) / self.scale
            signals = np.arcsinh(1 / _KNEE) - np.arcsinh(excess / _KNEE)
        else:
            with np.errstate(invalid="ignore"):  # A loss that stays infinite has not fallen.
                signals = np.arcsinh(np.where(losses == start, 0, start - losses) / self.scale)
        return np.asarray(signals.clip(-self.reach, self.reach))


def _finite(values: Floats) -> NDArray[np.float64]:
    """Return the finite values, or a single 0 if there are none."""
    finite = values[np.isfinite(values)]
    return finite if finite.size else np.zeros(1)
