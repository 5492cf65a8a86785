"""Compute a scattering transform (Bruna and Mallat, 2013): two layers of fixed wavelets.

Stored certificates rest on these very features, so a change needs a preset of another name.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from genbound.data.dataset import as_images
from genbound.learners.torch.devices import repeatable
from genbound.learners.torch.model import InputFormat

# These constants were tuned on MNIST. docs/guide/certificates.md says on which rows.
_SIDE = 28  # every image is scaled to this many pixels
_ANGLES = 6  # the number of directions in which the wavelets look for edges
_FINE_SCALE = 1.4  # in pixels. The coarse wavelets are twice as large
_GRID = 7  # each map is pooled to this many cells a side
_BLUR = 0.6  # as a share of a cell of the grid
_AT_ONCE = 100  # images


def features(X: Any, device: torch.device) -> NDArray[np.float32]:
    """Return 2,401 features for each image, which have a mean square of 1.

    They are 49 maps of 7×7 cells: the grey image, its 6 fine and 6 coarse edge maps, and the 36
    coarse edge maps of the fine ones. A row's features depend on that row alone.
    """
    images = as_images(X)
    assert images is not None
    fine, coarse = (_morlets(scale).to(device) for scale in (_FINE_SCALE, 2 * _FINE_SCALE))
    result = np.empty((len(images), _GRID**2 * (1 + _ANGLES) ** 2), np.float32)
    with torch.no_grad(), repeatable(device):
        for start in range(0, len(images), _AT_ONCE):
            rows = slice(start, start + _AT_ONCE)
            grey = _upright(InputFormat(device).rows(images[rows]).to(device, torch.float32))
            edges = _modulus(grey, fine, stride=1)
            # The coarse wavelets are applied with a stride of 2.
            layers = grey, edges, _modulus(grey, coarse, 2), _modulus(edges, coarse, 2)
            pooled = torch.cat([_pooled(layer) for layer in layers], dim=1).sqrt()
            # Standardize each map, subtract the mean map, and then standardize each image's
            # features.
            maps = functional.group_norm(pooled, pooled.shape[1], eps=1e-7)
            contrasts = (maps - maps.mean(dim=1, keepdim=True)).flatten(1)
            result[rows] = functional.layer_norm(contrasts, contrasts.shape[1:]).cpu().numpy()
    return result


def _upright(images: Tensor) -> Tensor:
    """Return each image in grey from 0 to 1, centred on its mass, and sheared to stand upright."""
    grey = images[:, :3].mean(dim=1, keepdim=True)
    grey = grey - grey.amin(dim=(2, 3), keepdim=True)
    grey = grey / grey.amax(dim=(2, 3), keepdim=True).clamp_min(1e-30)
    grey = functional.interpolate(grey, _SIDE, mode="bilinear", antialias=True)
    mass = functional.normalize(grey[:, 0], p=1, dim=(1, 2))  # type: ignore[arg-type]

    def mean(values: Tensor) -> Tensor:
        """Return each image's mean of a value for each pixel, weighted by brightness."""
        return (mass * values).sum(dim=(1, 2), keepdim=True)

    x = torch.linspace(-1, 1, _SIDE, device=images.device)
    y = x[:, None]
    # The slant is the slope of x on y over the bright pixels. Sampling along it removes it.
    slant = mean((x - mean(x)) * (y - mean(y))) / mean((y - mean(y)) ** 2).clamp_min(1e-3)
    places = torch.broadcast_tensors(x + slant * y + mean(x), y + mean(y))  # type: ignore[no-untyped-call]
    return functional.grid_sample(grey, torch.stack(places, dim=-1), align_corners=True)


def _morlets(scale: float) -> Tensor:
    """Return a Morlet wavelet for each angle, as filters: the real parts, then the imaginary.

    A Morlet wavelet is a plane wave under a Gaussian window, shifted to have a mean of 0.
    """
    # The window's standard deviation is `width` pixels, and the filter ends 3.25 widths from its
    # centre.
    width = 0.8 * scale
    reach = math.ceil(3.25 * width)
    x = torch.arange(-reach, reach + 1.0)
    angle = torch.arange(_ANGLES)[:, None, None] * math.pi / _ANGLES
    along = x[:, None] * angle.cos() + x * angle.sin()
    across = (x * angle.cos() - x[:, None] * angle.sin()) * 4 / _ANGLES
    window = torch.exp(-(along**2 + across**2) / (2 * width**2))
    window /= window.sum(dim=(1, 2), keepdim=True)
    wave = torch.exp(0.75j * math.pi / scale * along)
    filters = window * (wave - (window * wave).sum(dim=(1, 2), keepdim=True))
    return torch.cat([filters.real, filters.imag])[:, None]


def _modulus(maps: Tensor, filters: Tensor, stride: int) -> Tensor:
    """Return the size of each map's response to each wavelet: (images, maps × angles, h, w)."""
    alone = maps.flatten(0, 1)[:, None]
    parts = functional.conv2d(alone, filters, stride=stride, padding=filters.shape[-1] // 2)
    return torch.hypot(*parts.chunk(2, dim=1)).reshape(len(maps), -1, *parts.shape[2:])


def _pooled(maps: Tensor) -> Tensor:
    """Return each map as a grid of cells, each a Gaussian-weighted mean of the pixels near it."""
    cells = (torch.arange(_GRID, device=maps.device) + 0.5) / _GRID
    pixels = (torch.arange(maps.shape[-1], device=maps.device) + 0.5) / maps.shape[-1]
    weights = (-(((cells[:, None] - pixels) * _GRID / _BLUR) ** 2) / 2).softmax(dim=1)
    weights = weights * (weights > 1e-9)  # arithmetic on subnormal numbers is very slow
    return weights @ maps @ weights.T
