"""Define the presets: the built-in networks, each with a recipe that says how it is trained.

Stored runs name `flip_and_crop` and `decay_every_20_epochs` by this module's path. Saved
models name `_linear` and `_linear_at_zero` so too, and hold a preset's fields. Stored
certificates name each weight by its layer's position, so the layers must keep their order.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from genbound.data.dataset import as_images
from genbound.errors import GenboundError
from genbound.learners.torch import resnet, scattering
from genbound.learners.torch.convolutions import PooledConv2d, WholeImageConv2d

Shape = tuple[int, ...]  # of a row: (channels, height, width) or (features,)


@dataclass(frozen=True)
class NetworkPreset:
    """Describes a built-in network and its recipe.

    The sizes of the first and the last layer are left open, since they depend on the data.

    Attributes:
        name: what users give as the learner.
        layers: builds the network from the shape of a row, the number of outputs and `options`.
        recipe: the keywords for TorchLearner.
        options: further keywords for `layers`, which are part of the fingerprint.
        smallest_side: the least height and width of an image, or 0 if any row will do.
        featurizes: which data first go through a `Featurizer`: none, all but images, or all.
        batch_norm: whether the network has batch norm, which learns statistics beside the weights.
        pretrained: whether the network uses the pretrained ResNet.
        fixed_layers: a function from (images, device) to features, which never trains, or None. It
            runs once for each image, and the network from `layers` trains on its features.
    """

    name: str
    layers: Callable[..., nn.Module]
    recipe: Mapping[str, Any]
    options: Mapping[str, int] = field(default_factory=dict)
    smallest_side: int = 0
    featurizes: Literal["nothing", "tables", "everything"] = "nothing"
    batch_norm: bool = False
    pretrained: bool = False
    fixed_layers: Callable[[Any, torch.device], Any] | None = None

    def build(self, shape: Shape, outputs: int) -> nn.Module:
        """Return a new network for rows of this shape, with this many outputs."""
        side = self.smallest_side
        if side and (len(shape) != 3 or min(shape[1:]) < side):
            raise GenboundError(
                f"The network {self.name} needs images of at least {side}×{side} pixels, but a row "
                f"has the shape {tuple(shape)}. Give it such images, or choose fcnn or tabular-net."
            )
        return self.layers(shape, outputs, **self.options)

    def require_images(self, X: Any) -> None:
        """Refuse rows that are not images, if the network has pretrained or fixed layers."""
        if (self.pretrained or self.fixed_layers) and as_images(_as_pixels(X)) is None:
            raise GenboundError(
                f"{self.name} needs images, but a row has the shape {tuple(X.shape[1:])}. Give it "
                "an image folder or an array of images, or choose tabular-net."
            )

    def fixed_features(self, X: Any, device: torch.device) -> Any:
        """Return the rows as the trained layers take them, after `fixed_layers` if it is set."""
        self.require_images(X)
        # A preset with a featurizer reads booleans as a table's columns, and not as pixels.
        if self.featurizes == "nothing":
            X = _as_pixels(X)
        return self.fixed_layers(X, device) if self.fixed_layers else X


Preset = NetworkPreset  # Models that earlier versions saved need this name, to be unpickled.


def _as_pixels(X: Any) -> Any:
    """Return boolean images as black and white 8-bit images, and any other rows as they are."""
    if isinstance(X, np.ndarray) and X.dtype == bool and X.ndim > 2:
        return X * np.uint8(255)
    return X


def _cnn(shape: Shape, outputs: int, scale: int = 1) -> nn.Sequential:
    """Build the CNN of Harutyunyan et al. (2021), Table 1, with `scale` times its width."""
    channels, height, width = shape
    layers: list[nn.Module] = []
    convolutions = ((32, 4, 2, 1), (32, 4, 2, 1), (64, 3, 2, 0), (256, 3, 1, 0))
    for filters, kernel, stride, padding in convolutions:
        # Only the last convolution has a stride of 1. For images of 28×28 it gets 3×3 pixels, which
        # its kernel covers whole.
        kind = WholeImageConv2d if stride == 1 else nn.Conv2d
        # No bias: batch normalization cancels it, and Adam would follow its rounding errors.
        convolution = kind(channels, filters * scale, kernel, stride, padding, bias=False)
        channels = filters * scale
        layers += [convolution, nn.BatchNorm2d(channels), nn.ReLU(inplace=True)]
        height, width = ((side + 2 * padding - kernel) // stride + 1 for side in (height, width))
    return nn.Sequential(
        *layers,
        nn.Flatten(),
        nn.Linear(channels * height * width, 128 * scale),
        nn.ReLU(),
        nn.Linear(128 * scale, outputs),
    )


def _lenet(shape: Shape, outputs: int) -> nn.Sequential:
    """Build the LeNet-5 of Hellström and Durisi (2021), Table 2, with linear convolutions."""
    height, width = (((side - 4) // 2 - 4) // 2 for side in shape[1:])
    network = nn.Sequential(
        nn.Conv2d(shape[0], 20, kernel_size=5),
        nn.MaxPool2d(2),
        PooledConv2d(20, 50, kernel_size=5),
        nn.Identity(),  # PooledConv2d pools too. This keeps the later layers' positions.
        nn.Flatten(),
        nn.Linear(50 * height * width, 500),
        nn.ReLU(),
        nn.Linear(500, outputs),
    )
    return _with_small_weights(network)


def _dense(shape: Shape, outputs: int, units: int = 32) -> nn.Sequential:
    """Build a network of two hidden layers, each of `units` units."""
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(math.prod(shape), units),
        nn.ReLU(),
        nn.Linear(units, units),
        nn.ReLU(),
        nn.Linear(units, outputs),
    )


def _fcnn(shape: Shape, outputs: int) -> nn.Sequential:
    """Build the fully connected network of Hellström and Durisi (2021)."""
    return _with_small_weights(_dense(shape, outputs, units=600))


def _with_small_weights(network: nn.Sequential) -> nn.Sequential:
    """Give the network the initial weights of Hellström and Durisi (2021), appendix B.2."""
    for layer in network:
        if isinstance(layer, nn.Linear | nn.Conv2d):
            nn.init.normal_(layer.weight, std=0.01)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
    return network


def _resnet(shape: Shape, outputs: int, side: int) -> nn.Module:
    """Build the pretrained ResNet with a new last layer. It takes images of any size."""
    return resnet.classifier(outputs, side)


def _linear(shape: Shape, outputs: int) -> nn.Module:
    """Build one linear layer, to go on top of fixed features."""
    return nn.Linear(shape[0], outputs)


def _linear_at_zero(shape: Shape, outputs: int) -> nn.Module:
    """Build one linear layer whose weights all start at 0."""
    layer = _linear(shape, outputs)
    for weight in layer.parameters():
        nn.init.zeros_(weight)
    return layer


def flip_and_crop(batch: Tensor) -> Tensor:
    """Return a random window of each image, mirrored with probability 1/2.

    The window keeps 7/8 of each side, such as 28 pixels of 32.
    """
    rows, _, height, width = batch.shape

    def window(side: int) -> Tensor:
        """Return the positions of each image's window along one side."""
        kept = side - side // 8
        return torch.randint(side - kept + 1, (rows, 1)) + torch.arange(kept)

    down, across = window(height), window(width)
    across = torch.where(torch.rand(rows, 1) < 0.5, across.flip(1), across)
    places = torch.arange(rows)[:, None, None], down[:, :, None], across[:, None, :]
    return batch.permute(0, 2, 3, 1)[places].permute(0, 3, 1, 2)


def decay_every_20_epochs(step: int, epoch: int) -> float:
    """Return the factor on the learning rate of Hellström and Durisi (2021), equation 37."""
    return 1 / (1 + 2 * (epoch // 20))


# Harutyunyan et al. (2021), Tables 2 and 4; Hellström and Durisi (2021), appendix B.2.
_ADAM = {"epochs": 200, "batch_size": 128, "optimizer": partial(torch.optim.Adam, lr=0.001)}
_MOMENTUM = {
    "epochs": 40,
    "batch_size": 64,
    "optimizer": partial(torch.optim.SGD, lr=0.01, momentum=0.9),
}
# At this rate, a squared loss on scattering's 2,401 features of unit size cannot diverge.
_GENTLE = _MOMENTUM | {"optimizer": partial(torch.optim.SGD, lr=0.0005, momentum=0.9)}
_PLAIN_SGD = {
    "epochs": 100,
    "batch_size": 512,
    "optimizer": partial(torch.optim.SGD, lr=0.01),
    "schedule": decay_every_20_epochs,
}
_SMALL_BATCHES = _ADAM | {"epochs": 100, "batch_size": 32}
_ALL = (
    NetworkPreset("cnn", _cnn, _ADAM, smallest_side=28, batch_norm=True),
    NetworkPreset("cnn-wide", partial(_cnn, scale=4), _ADAM, smallest_side=28, batch_norm=True),
    NetworkPreset("lenet", _lenet, _PLAIN_SGD, smallest_side=16),
    NetworkPreset("fcnn", _fcnn, _PLAIN_SGD, featurizes="tables"),
    NetworkPreset("tabular-net", _dense, _SMALL_BATCHES, featurizes="everything"),
    NetworkPreset(
        "resnet50",
        _resnet,
        _MOMENTUM | {"augment": flip_and_crop},
        options={"side": resnet.IMAGENET_SIDE},
        batch_norm=True,
        pretrained=True,
    ),
    NetworkPreset(
        "resnet50-frozen", _linear, _MOMENTUM, pretrained=True, fixed_layers=resnet.features
    ),
    NetworkPreset("scattering", _linear_at_zero, _GENTLE, fixed_layers=scattering.features),
)
PRESETS = {preset.name: preset for preset in _ALL}
