"""The array types that the statistics share, and a division that allows for empty counts."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Codes = NDArray[np.intp]  # whole numbers that stand for classes, parts, units or rows
Mask = NDArray[np.bool_]


def ratio(sums: NDArray[Any] | float, counts: NDArray[Any]) -> Floats:
    """Return sums / counts, with NaN where there is nothing to count."""
    undefined = np.full(np.broadcast(sums, counts).shape, np.nan)
    return np.asarray(np.divide(sums, counts, out=undefined, where=counts > 0))
