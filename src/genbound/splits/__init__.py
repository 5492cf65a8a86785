"""Ways to split the rows into those that train and those that are held out, one in each file."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Split:
    """Says which rows one training is scored on, and which of those it trains on.

    Attributes:
        key: the name under which the training's result is stored.
        seed: the source of all the training's randomness.
        rows: the places of the rows in the data, in the order in which they are predicted. That
            order must not show which rows train.
        trained: for each of those rows, whether it trains.
    """

    key: str
    seed: int
    rows: NDArray[np.intp]
    trained: NDArray[np.bool_]
