"""Recognise an array of images, whichever way its axes lie."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

_CHANNEL_COUNTS = (1, 3, 4)


def as_images(X: Any) -> NDArray[Any] | None:
    """A view of shape (rows, height, width, channels), or None if X holds no images."""
    if not isinstance(X, np.ndarray) or X.dtype.kind not in "uif":
        return None
    if X.ndim == 3:
        return X[..., None]
    if X.ndim == 4 and X.shape[3] in _CHANNEL_COUNTS:
        return X
    if X.ndim == 4 and X.shape[1] in _CHANNEL_COUNTS:
        return X.transpose(0, 2, 3, 1)
    return None
