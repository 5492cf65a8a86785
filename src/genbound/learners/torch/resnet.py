"""Load the pretrained ResNet-50, to be fine-tuned, or frozen with its features computed once.

Saved models name `_Pooled` and `features` by this module's path.
"""

import copy
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from genbound.cautions import about_learner
from genbound.data.dataset import as_images
from genbound.learners.encoders.cache import cached_features
from genbound.learners.encoders.files import loading_quietly
from genbound.learners.torch.model import InputFormat, evaluate

MODEL = "microsoft/resnet-50"
CAUTION = about_learner.Pretrained(f"{MODEL}, on ImageNet")
IMAGENET_SIDE = 224
# The frozen network scales each image to a square of its longer side, kept within these limits.
_SIDES = (64, IMAGENET_SIDE)
_FEATURES_VERSION = 1  # raise this when the features change, so that cached ones are not used


class _Pooled(nn.Module):
    """Runs the ResNet without its head, and gives the mean of its last stage for each image.

    Images may have one, three or four channels, and are scaled to a square of `side` pixels.
    """

    def __init__(self, body: nn.Module, side: int) -> None:
        super().__init__()
        self.body = body
        self.side = side

    def forward(self, images: Tensor) -> Tensor:
        images = images.expand(-1, 3, -1, -1) if images.shape[1] == 1 else images[:, :3]
        size = (self.side, self.side)
        images = functional.interpolate(images, size, mode="bilinear", antialias=True)
        # This gives the images the faster channels-last layout in memory. vmap does not allow
        # asking for that layout by name.
        images = images.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
        pooled: Tensor = self.body(images).pooler_output
        return pooled.flatten(1)


@cache
def pretrained() -> Any:
    """Return the pretrained network, which is downloaded only if it is not yet cached."""
    with loading_quietly(MODEL) as transformers:
        with suppress(OSError):
            return transformers.ResNetModel.from_pretrained(MODEL, local_files_only=True)
        return transformers.ResNetModel.from_pretrained(MODEL)


def classifier(outputs: int, side: int) -> nn.Module:
    """Return a copy of the pretrained network, with a new linear layer on top."""
    body = copy.deepcopy(pretrained())
    return nn.Sequential(_Pooled(body, side), nn.Linear(body.config.hidden_sizes[-1], outputs))


def features(X: Any, device: torch.device) -> NDArray[np.float32]:
    """Return the frozen network's features of each image. Cached features are reused.

    A row's features depend on that row alone, so all may be computed before the rows are split.
    """
    images = as_images(X)
    assert images is not None
    side = int(np.clip(max(images.shape[1:3]), *_SIDES))
    key = f"{MODEL} {_FEATURES_VERSION} {device.type}"
    return cached_features(images, lambda chunk: _compute(chunk, side, device), key=key)


def _compute(images: NDArray[Any], side: int, device: torch.device) -> NDArray[np.float32]:
    """Return the frozen network's features of some images, scaled to `side` pixels."""
    network: Any = _Pooled(copy.deepcopy(pretrained()), side)
    network.to(device, memory_format=torch.channels_last)
    inputs = InputFormat(device)
    return evaluate(network, inputs, inputs.rows(images)).cpu().numpy()
