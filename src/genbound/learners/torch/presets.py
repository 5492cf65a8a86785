"""The built-in networks' recipes."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from genbound.learners.torch import resnet
from genbound.learners.torch.networks import build_network


@dataclass(frozen=True)
class Architecture:
    """A built-in network, whose first and last layers are sized by the data."""

    name: str
    side: int = resnet.IMAGENET_SIDE  # at which resnet50 sees its images

    def build(self, input_shape: tuple[int, ...], outputs: int) -> nn.Module:
        if self.name == "resnet50":
            return resnet.classifier(outputs, self.side)
        if self.name == "resnet50-frozen":
            return nn.Linear(input_shape[0], outputs)
        return build_network(self.name, input_shape, outputs)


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
_CNN = {"epochs": 200, "batch_size": 128, "optimizer": partial(torch.optim.Adam, lr=0.001)}
_RESNET = {
    "epochs": 40,
    "batch_size": 64,
    "optimizer": partial(torch.optim.SGD, lr=0.01, momentum=0.9),
}
_PLAIN_SGD = {
    "epochs": 100,
    "batch_size": 512,
    "optimizer": partial(torch.optim.SGD, lr=0.01),
    "schedule": decay_every_20_epochs,
}
RECIPES: dict[str, dict[str, Any]] = {
    "cnn": _CNN,
    "cnn-wide": _CNN,
    "lenet": _PLAIN_SGD,
    "fcnn": _PLAIN_SGD,
    "tabular-net": {
        "epochs": 100,
        "batch_size": 32,
        "optimizer": partial(torch.optim.Adam, lr=0.001),
    },
    "resnet50": _RESNET | {"augment": flip_and_crop},
    "resnet50-frozen": _RESNET,
}
