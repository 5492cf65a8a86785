"""The demo's data: a real table in which known labels are wrong."""

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_breast_cancer

from genbound.data.build import make_dataset
from genbound.data.dataset import Dataset
from genbound.errors import GenboundError


def flipped_breast_cancer(flips: int = 20, seed: int = 0) -> tuple[Dataset, NDArray[np.int64]]:
    """scikit-learn's breast cancer table with `flips` labels swapped, and those rows in order."""
    table = load_breast_cancer(as_frame=True)
    codes = table.target.to_numpy(copy=True)
    if not 0 <= flips <= len(codes):
        raise GenboundError(f"Cannot flip {flips} labels. Set flips from 0 to {len(codes)}.")
    flipped = np.sort(np.random.default_rng(seed).choice(len(codes), flips, replace=False))
    codes[flipped] = 1 - codes[flipped]
    return make_dataset(table.data, table.target_names[codes], name="breast-cancer"), flipped
