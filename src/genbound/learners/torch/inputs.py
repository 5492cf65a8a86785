"""Rows as tensors: stored compactly, and converted one batch at a time."""

from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from genbound.data.layout import as_images
from genbound.errors import GenboundError

# Means and standard deviations of pixels in [0, 1], by channel count. They are fixed, since
# statistics of the data would carry held-out rows into a training.
_PIXEL_MOMENTS = {
    1: ((0.1307,), (0.3081,)),
    3: ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    4: ((0.485, 0.456, 0.406, 0.5), (0.229, 0.224, 0.225, 0.5)),
}


def resident(X: Any, device: torch.device | str, *, keep_integers: bool = False) -> Tensor:
    """A copy of the rows on the device. Images become (rows, channels, height, width).

    8-bit images stay uint8. Anything else becomes float32, except that `keep_integers` makes
    integers int64, in their own shape, for a network that starts with an embedding.
    """
    array = _numbers(X)
    images = as_images(array)
    if images is not None and images.dtype == np.uint8:
        tensor = torch.from_numpy(np.array(images, order="C")).permute(0, 3, 1, 2)
    elif keep_integers and array.dtype.kind in "iu":
        tensor = torch.from_numpy(np.array(array, np.int64, order="C"))
    else:
        with np.errstate(over="ignore"):
            values = np.array(array if images is None else images, np.float32, order="C")
        if not np.isfinite(values).all():
            raise GenboundError(
                "X has missing or infinite values, which a network cannot take. Fill them in, or "
                "use the preset tabular-net, which does so in each training."
            )
        tensor = torch.from_numpy(values)
        tensor = tensor if images is None else tensor.permute(0, 3, 1, 2)
    return tensor.to(device)


def network_input(batch: Tensor) -> Tensor:
    """8-bit images, standardized by fixed constants. Anything else is returned as it is."""
    if batch.dtype != torch.uint8 or batch.ndim < 4:
        return batch
    scale, shift = _pixel_scaling(batch.shape[-3], batch.device)
    return batch.float().mul_(scale).add_(shift)


def row_shape(X: Any) -> tuple[int, ...]:
    """The shape of one row of `resident(X)`, read without looking at any value."""
    images = as_images(X)
    if images is None:
        return tuple(X.shape[1:]) or (1,)
    return (images.shape[3], images.shape[1], images.shape[2])


@cache
def _pixel_scaling(channels: int, device: torch.device) -> tuple[Tensor, Tensor]:
    with torch.inference_mode(False):
        mean, spread = torch.tensor(_PIXEL_MOMENTS[channels], device=device)[..., None, None]
        return 1 / (255 * spread), -mean / spread


def _numbers(X: Any) -> NDArray[Any]:
    array = np.asarray(X.toarray() if sparse.issparse(X) else X)
    if array.dtype.kind not in "biuf":
        try:
            array = np.where(pd.isna(array), np.nan, array).astype(np.float64)
        except (TypeError, ValueError):
            raise GenboundError(
                "X has text or dates, and a network takes only numbers. Encode them, or use the "
                "preset tabular-net, which does so in each training."
            ) from None
    return array[:, None] if array.ndim == 1 else array
