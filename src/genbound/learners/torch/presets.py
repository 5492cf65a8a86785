"""The built-in networks and their recipes.

Stored runs name `flip_and_crop` and `decay_every_20_epochs` by this module's path.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from genbound.data.dataset import as_images
from genbound.errors import GenboundError
from genbound.learners.torch import resnet, scattering

Shape = tuple[int, ...]  # of a row: (channels, height, width) or (features,)


@dataclass(frozen=True)
class Preset:
    """A built-in network, whose first and last layers are sized by the data."""

    name: str
    layers: Callable[..., nn.Module]  # of a row's shape, the number of outputs and the options
    recipe: Mapping[str, Any]  # TorchLearner's keywords
    options: Mapping[str, int] = field(default_factory=dict)
    smallest_side: int = 0  # of the images that it needs
    featurizes: Literal["nothing", "tables", "everything"] = "nothing"
    batch_norm: bool = False  # whether its training learns statistics beside the weights
    pretrained: bool = False  # whether it uses the ResNet
    fixed_layers: Callable[[Any, torch.device], Any] | None = None  # run once on each image

    def build(self, shape: Shape, outputs: int) -> nn.Module:
        if (side := self.smallest_side) and (len(shape) != 3 or min(shape[1:]) < side):
            raise GenboundError(
                f"The network {self.name} needs images of at least {side}×{side} pixels, but a row "
                f"has the shape {tuple(shape)}. Give it such images, or choose fcnn or tabular-net."
            )
        return self.layers(shape, outputs, **self.options)

    def require_images(self, X: Any) -> None:
        if (self.pretrained or self.fixed_layers) and as_images(_as_pixels(X)) is None:
            raise GenboundError(
                f"{self.name} needs images, but a row has the shape {tuple(X.shape[1:])}. Give it "
                "an image folder or an array of images, or choose tabular-net."
            )

    def fixed_features(self, X: Any, device: torch.device) -> Any:
        self.require_images(X)
        if self.featurizes == "nothing":  # the others take a row of booleans as a table's
            X = _as_pixels(X)
        return self.fixed_layers(X, device) if self.fixed_layers else X


def _as_pixels(X: Any) -> Any:
    """Return boolean images as black and white 8-bit images, and any other rows as they are."""
    if isinstance(X, np.ndarray) and X.dtype == bool and X.ndim > 2:
        return X * np.uint8(255)
    return X


def find(name: str, *, side: int | None = None, augments: bool = False) -> Preset:
    if name not in PRESETS:
        raise GenboundError(f"There is no network named {name!r}. Choose {', '.join(PRESETS)}.")
    preset = PRESETS[name]
    if augments and preset.fixed_layers:
        raise GenboundError(f"{name} sees each image once, so it cannot augment. Use another.")
    if side is None:
        return preset
    if "side" not in preset.options or not isinstance(side, int) or side < 1:
        raise GenboundError(f"side= is {side!r}. Give it only to resnet50, in whole pixels.")
    return replace(preset, options={"side": side})


def _cnn(shape: Shape, outputs: int, scale: int = 1) -> nn.Sequential:
    """Harutyunyan et al. (2021), Table 1."""
    channels, height, width = shape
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


def _lenet(shape: Shape, outputs: int) -> nn.Sequential:
    """Hellström and Durisi (2021), Table 2: the convolutions have no activation."""
    height, width = (((side - 4) // 2 - 4) // 2 for side in shape[1:])
    network = nn.Sequential(
        nn.Conv2d(shape[0], 20, 5),
        nn.MaxPool2d(2),
        nn.Conv2d(20, 50, 5),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(50 * height * width, 500),
        nn.ReLU(),
        nn.Linear(500, outputs),
    )
    return _with_small_weights(network)


def _dense(shape: Shape, outputs: int, units: int = 32) -> nn.Sequential:
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(math.prod(shape), units),
        nn.ReLU(),
        nn.Linear(units, units),
        nn.ReLU(),
        nn.Linear(units, outputs),
    )


def _fcnn(shape: Shape, outputs: int) -> nn.Sequential:
    return _with_small_weights(_dense(shape, outputs, 600))


def _with_small_weights(network: nn.Sequential) -> nn.Sequential:
    """The initial weights of Hellström and Durisi (2021), appendix B.2."""
    for layer in network:
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.normal_(layer.weight, std=0.01)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return network


def _resnet(shape: Shape, outputs: int, side: int) -> nn.Module:
    return resnet.classifier(outputs, side)


def _linear(shape: Shape, outputs: int) -> nn.Module:
    return nn.Linear(shape[0], outputs)


def _linear_at_zero(shape: Shape, outputs: int) -> nn.Module:
    layer = _linear(shape, outputs)
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    return layer


def flip_and_crop(batch: Tensor) -> Tensor:
    """Mirror each image with probability 1/2, and keep a random 7/8 of each side: 28 of 32."""
    rows, _, height, width = batch.shape

    def window(side: int) -> Tensor:
        kept = side - side // 8
        return torch.randint(side - kept + 1, (rows, 1)) + torch.arange(kept)

    down, across = window(height), window(width)
    across = torch.where(torch.rand(rows, 1) < 0.5, across.flip(1), across)
    places = torch.arange(rows)[:, None, None], down[:, :, None], across[:, None, :]
    return batch.permute(0, 2, 3, 1)[places].permute(0, 3, 1, 2)


def decay_every_20_epochs(step: int, epoch: int) -> float:
    """Hellström and Durisi (2021), equation 37."""
    return 1 / (1 + 2 * (epoch // 20))


# Harutyunyan et al. (2021), Tables 2 and 4; Hellström and Durisi (2021), appendix B.2.
_ADAM = {"epochs": 200, "batch_size": 128, "optimizer": partial(torch.optim.Adam, lr=0.001)}
_MOMENTUM = {
    "epochs": 40,
    "batch_size": 64,
    "optimizer": partial(torch.optim.SGD, lr=0.01, momentum=0.9),
}
# At this rate, a squared loss on 2,401 features of unit size cannot diverge.
_GENTLE = _MOMENTUM | {"optimizer": partial(torch.optim.SGD, lr=0.0005, momentum=0.9)}
_PLAIN_SGD = {
    "epochs": 100,
    "batch_size": 512,
    "optimizer": partial(torch.optim.SGD, lr=0.01),
    "schedule": decay_every_20_epochs,
}
PRESETS = {
    preset.name: preset
    for preset in (
        Preset("cnn", _cnn, _ADAM, smallest_side=28, batch_norm=True),
        Preset("cnn-wide", partial(_cnn, scale=4), _ADAM, smallest_side=28, batch_norm=True),
        Preset("lenet", _lenet, _PLAIN_SGD, smallest_side=16),
        Preset("fcnn", _fcnn, _PLAIN_SGD, featurizes="tables"),
        Preset(
            "tabular-net",
            _dense,
            _ADAM | {"epochs": 100, "batch_size": 32},
            featurizes="everything",
        ),
        Preset(
            "resnet50",
            _resnet,
            _MOMENTUM | {"augment": flip_and_crop},
            options={"side": resnet.IMAGENET_SIDE},
            batch_norm=True,
            pretrained=True,
        ),
        Preset(
            "resnet50-frozen", _linear, _MOMENTUM, pretrained=True, fixed_layers=resnet.features
        ),
        Preset("scattering", _linear_at_zero, _GENTLE, fixed_layers=scattering.features),
    )
}
