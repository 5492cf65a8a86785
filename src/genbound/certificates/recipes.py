"""Choose a network's initial weights and its training under weight noise, if the user does not.

A recipe is a network's training settings. A certificate is tighter the nearer the trained weights
stay to those of the prior, a reference training. K measures that distance, as a KL divergence. The
choices here keep K small.

Stored certificates refer to `DownToZero` and `softened_cross_entropy` by name, so renaming either
would stop them from resuming.
"""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from genbound.certificates.ledger import Vector
from genbound.learners.torch.recipe import Recipe

_WARM_UP_STEPS = 20
_FULL_SIZE = 30_000  # the number of rows for which the steps were tuned
_STEPS = 2400  # for _FULL_SIZE rows
_RATE_TIMES_WIDTH = 16  # the learning rate times the widest layer's number of inputs
_SIGMA_SHARE = 0.5  # the noise, as a share of the root mean square of the initial weights
# These shape the initial edge filters, as shares of the image's side: the width of the blur, the
# width of the window, and the least distance from a window's centre to the image's edge.
_BLUR = 1.5 / 28
_WINDOW = 2.5 / 28
_MARGIN = 3.5 / 28
_SMALLEST_SIDE = 16  # in pixels: smaller images get no edge filters


@dataclass(frozen=True)
class DownToZero:
    """Schedules the learning rate: a short warm-up, then a straight line to 0 at `steps`."""

    steps: int

    def __call__(self, step: int, epoch: int) -> float:
        return min(1, (step + 1) / min(_WARM_UP_STEPS, self.steps)) * (1 - step / self.steps)


def softened_cross_entropy(outputs: Tensor, targets: Tensor, *, power: float) -> Tensor:
    """Return the mean of (1 − p^power) / power, where p is the probability of a row's label.

    Unlike cross-entropy this loss is bounded, so training gives up on hopeless rows. Fitting those
    would add the most to K.
    """
    surprise = functional.cross_entropy(outputs, targets, reduction="none")
    return -torch.expm1(-power * surprise).mean() / power


def default_recipe(
    network: nn.Module, rows: int, epochs: int | None, sgd: tuple[float, float], *, classifies: bool
) -> Recipe:
    """Return the recipe for a network that trains under weight noise.

    The recipe depends on the network's shape and the number of rows, and on no value in any row.

    Args:
        network: is read for its widest layer, which limits the learning rate.
        rows: the number of training rows.
        epochs: the user's number of epochs, or None to choose it here.
        sgd: the highest learning rate, and the momentum.
        classifies: whether the labels are classes.
    """
    batch_size = min(256, max(16, rows // 8))
    batches = math.ceil(rows / batch_size)
    if epochs is None:
        # With fewer rows the same K loosens the bound more, so they get a shorter training.
        epochs = max(1, round(_STEPS * math.sqrt(rows / _FULL_SIZE) / batches))
    loss: Any = partial(softened_cross_entropy, power=0.3) if classifies else functional.huber_loss
    # A layer's width is the number of inputs to one of its units.
    width = max((w[0].numel() for w in network.parameters() if w.ndim > 1 and len(w)), default=1)
    highest_rate, momentum = sgd
    rate = min(highest_rate, _RATE_TIMES_WIDTH / width)
    optimizer = partial(torch.optim.SGD, lr=rate, momentum=momentum)
    return Recipe(epochs, batch_size, optimizer, DownToZero(epochs * batches), loss)


def default_sigma(weights: Vector) -> float:
    """Return the standard deviation of the noise for these initial weights, or 0.02 for zeros."""
    typical = math.sqrt(float((weights.astype(float) ** 2).mean()))
    return float(f"{_SIGMA_SHARE * typical:.2g}") or 0.02


def initialize(network: nn.Module, shape: tuple[int, ...]) -> None:
    """Give a built-in network initial weights that are large enough to outweigh the noise.

    Hellström and Durisi (2021) start from weights of about 0.01, which are too small. The prior
    shares the initial weights, so whatever they already achieve adds nothing to K. A first dense
    layer on images therefore starts as small edge filters. `shape` is the shape of a row.
    """
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    for layer in (each for each in layers if each.weight.any()):  # a layer of zeros stays so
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
    """Return `count` flat filters of mean 0 and length 1: blurred noise under a random window."""
    blur_down, window_down = _blur_and_windows(height, count)
    blur_across, window_across = _blur_and_windows(width, count)
    window = (window_down[:, :, None] * window_across[:, None, :])[:, None]
    filters = blur_down @ torch.randn(count, channels, height, width) @ blur_across * window
    filters -= window * filters.sum((2, 3), keepdim=True) / window.sum((2, 3), keepdim=True)
    return nn.functional.normalize(filters.flatten(1))


def _blur_and_windows(side: int, count: int) -> tuple[Tensor, Tensor]:
    """Return a matrix that blurs along one side of an image, and `count` windows on that side."""
    places = (torch.arange(side) + 0.5) / side
    centres = _MARGIN + (1 - 2 * _MARGIN) * torch.rand(count, 1)
    return _bell(places[:, None] - places, _BLUR), _bell(places - centres, _WINDOW)


def _bell(distance: Tensor, width: float) -> Tensor:
    """Return a Gaussian bell, cut off because arithmetic on subnormal numbers is very slow."""
    return torch.exp(-((distance / width) ** 2) / 2) * (distance.abs() < 4 * width)
