"""The built-in architectures."""

import math

from torch import nn

from genbound.errors import GenboundError

NETWORKS = ("cnn", "cnn-wide", "lenet", "fcnn", "tabular-net")
_SMALLEST_SIDE = {"cnn": 28, "cnn-wide": 28, "lenet": 16}


def build_network(name: str, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
    """A new network for rows of shape (channels, height, width) or (features,)."""
    if name not in NETWORKS:
        raise GenboundError(f"There is no network named {name!r}. Choose {', '.join(NETWORKS)}.")
    if name == "tabular-net":
        return _dense(math.prod(input_shape), 32, outputs)
    if name == "fcnn":
        return _with_small_weights(_dense(math.prod(input_shape), 600, outputs))
    side = _SMALLEST_SIDE[name]
    if len(input_shape) != 3 or min(input_shape[1:]) < side:
        raise GenboundError(
            f"The network {name} needs images of at least {side}×{side} pixels, but a row has "
            f"the shape {tuple(input_shape)}. Give it such images, or choose fcnn or tabular-net."
        )
    if name == "lenet":
        return _with_small_weights(_lenet(*input_shape, outputs=outputs))
    return _cnn(*input_shape, outputs=outputs, scale=4 if name == "cnn-wide" else 1)


def _cnn(channels: int, height: int, width: int, *, outputs: int, scale: int) -> nn.Sequential:
    """Harutyunyan et al. (2021), Table 1."""
    layers: list[nn.Module] = []
    convolutions = ((32, 4, 2, 1), (32, 4, 2, 1), (64, 3, 2, 0), (256, 3, 1, 0))
    for filters, kernel, stride, padding in convolutions:
        # No bias: batch normalization cancels it, and Adam would follow its rounding errors.
        convolution = nn.Conv2d(channels, filters * scale, kernel, stride, padding, bias=False)
        channels = filters * scale
        layers += [convolution, nn.BatchNorm2d(channels), nn.ReLU()]
        height, width = ((side + 2 * padding - kernel) // stride + 1 for side in (height, width))
    return nn.Sequential(
        *layers,
        nn.Flatten(),
        nn.Linear(channels * height * width, 128 * scale),
        nn.ReLU(),
        nn.Linear(128 * scale, outputs),
    )


def _lenet(channels: int, height: int, width: int, *, outputs: int) -> nn.Sequential:
    """Hellström and Durisi (2021), Table 2: the convolutions have no activation."""
    height, width = (((side - 4) // 2 - 4) // 2 for side in (height, width))
    return nn.Sequential(
        nn.Conv2d(channels, 20, 5),
        nn.MaxPool2d(2),
        nn.Conv2d(20, 50, 5),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(50 * height * width, 500),
        nn.ReLU(),
        nn.Linear(500, outputs),
    )


def _dense(features: int, units: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(features, units),
        nn.ReLU(),
        nn.Linear(units, units),
        nn.ReLU(),
        nn.Linear(units, outputs),
    )


def _with_small_weights(network: nn.Sequential) -> nn.Sequential:
    """The initial weights of Hellström and Durisi (2021), appendix B.2."""
    for layer in network:
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.normal_(layer.weight, std=0.01)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return network
