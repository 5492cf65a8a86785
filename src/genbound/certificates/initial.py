"""The built-in networks' initial weights under weight noise. They depend on no row."""

import torch
from torch import Tensor, nn

# As shares of the image's side.
_BLUR = 1.5 / 28
_WINDOW = 2.5 / 28
_MARGIN = 3.5 / 28
_SMALLEST_SIDE = 16


def initialize(network: nn.Module, shape: tuple[int, ...]) -> None:
    """Weights that pass a signal through the noise, which the paper's 0.01 does not.

    The prior shares them, so whatever they already achieve costs no K. A first dense layer on
    images therefore starts as small edge filters.
    """
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Linear | nn.Conv2d)]
    for layer in layers:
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
