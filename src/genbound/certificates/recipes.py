"""How a network trains under weight noise when the user gives no recipe.

Stored identities name this module's loss and schedule.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from genbound.certificates.ledger import Vector
from genbound.learners.torch.learner import TorchLearner
from genbound.learners.torch.recipe import Recipe

_WARM_UP_STEPS = 20
_FULL_SIZE = 30_000  # the n for which the steps below were tuned
_STEPS = 2400
_RATE_TIMES_WIDTH = 16  # a step's effect on the outputs grows with the layers' width
_SIGMA_SHARE = 0.5  # of the root mean square of the initial weights
# As shares of the image's side.
_BLUR = 1.5 / 28
_WINDOW = 2.5 / 28
_MARGIN = 3.5 / 28
_SMALLEST_SIDE = 16


@dataclass(frozen=True)
class DownToZero:
    """A short warm-up, then a straight line to 0."""

    steps: int

    def __call__(self, step: int, epoch: int) -> float:
        return min(1, (step + 1) / min(_WARM_UP_STEPS, self.steps)) * (1 - step / self.steps)


def softened_cross_entropy(outputs: Tensor, targets: Tensor, *, power: float) -> Tensor:
    """(1 − probability^power) / power. It lets go of hopeless rows, which would add most to K."""
    surprise = functional.cross_entropy(outputs, targets, reduction="none")
    return -torch.expm1(-power * surprise).mean() / power


def default_recipe(
    network: nn.Module, rows: int, epochs: int | None, sgd: tuple[float, float], *, classifies: bool
) -> Recipe:
    """It depends on the network's shape and the number of training rows, and on nothing in them."""
    batch_size = min(256, max(16, rows // 8))
    batches = -(-rows // batch_size)
    # Fewer rows can pay for less K, so they get a shorter training.
    steps = _STEPS * math.sqrt(rows / _FULL_SIZE)
    epochs = max(1, round(steps / batches)) if epochs is None else epochs
    loss: Any = partial(softened_cross_entropy, power=0.3) if classifies else functional.huber_loss
    width = max((w[0].numel() for w in network.parameters() if w.ndim > 1 and len(w)), default=1)
    rate, momentum = min(sgd[0], _RATE_TIMES_WIDTH / width), sgd[1]
    return TorchLearner(
        nn.Identity,
        epochs=epochs,
        batch_size=batch_size,
        optimizer=partial(torch.optim.SGD, lr=rate, momentum=momentum),
        schedule=DownToZero(epochs * batches),
        loss=loss,
    )._recipe


def default_sigma(weights: Vector) -> float:
    typical = math.sqrt(float((weights.astype(float) ** 2).mean()))
    return float(f"{_SIGMA_SHARE * typical:.2g}") or 0.02


def initialize(network: nn.Module, shape: tuple[int, ...]) -> None:
    """Weights that pass a signal through the noise, which the paper's 0.01 does not.

    The prior shares them, so whatever they already achieve costs no K. A first dense layer on
    images therefore starts as small edge filters.
    """
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    for layer in (each for each in layers if each.weight.any()):  # one that starts at 0 stays so
        nn.init.kaiming_normal_(
            layer.weight, nonlinearity="relu" if layer is layers[-1] else "linear"
        )
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
    first = layers[0]
    if isinstance(first, nn.Linear) and len(shape) == 3 and min(shape[1:]) >= _SMALLEST_SIDE:
        with torch.no_grad():
            first.weight.copy_(_local_filters(first.out_features, *shape))


def _local_filters(count: int, channels: int, height: int, width: int) -> Tensor:
    """Blurred noise under a window at a random place, with mean 0 and length 1."""
    (blur_down, window_down), (blur_across, window_across) = (
        _along(side, count) for side in (height, width)
    )
    window = (window_down[:, :, None] * window_across[:, None, :])[:, None]
    filters = blur_down @ torch.randn(count, channels, height, width) @ blur_across * window
    filters -= window * filters.sum((2, 3), keepdim=True) / window.sum((2, 3), keepdim=True)
    return nn.functional.normalize(filters.flatten(1))


def _along(side: int, count: int) -> tuple[Tensor, Tensor]:
    places = (torch.arange(side) + 0.5) / side
    centres = _MARGIN + (1 - 2 * _MARGIN) * torch.rand(count, 1)
    return _bell(places[:, None] - places, _BLUR), _bell(places - centres, _WINDOW)


def _bell(distance: Tensor, width: float) -> Tensor:
    # Cut off, since arithmetic on subnormal numbers is very slow.
    return torch.exp(-((distance / width) ** 2) / 2) * (distance.abs() < 4 * width)
