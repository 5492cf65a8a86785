"""Rows and labels, checked and ready to be split."""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from genbound.errors import Caution

TaskKind = Literal["classification", "regression"]
Features = Any  # a NumPy array with rows first, a DataFrame, or a CSR matrix


@dataclass(frozen=True)
class Dataset:
    X: Features
    y: NDArray[Any]  # the labels as the user gave them: this is what a learner sees
    targets: NDArray[Any]  # int64 positions in `classes`, or float64 values for regression
    classes: tuple[Any, ...] | None  # sorted str, int, float or bool; None for regression
    index: pd.Index  # the rows' IDs
    groups: NDArray[np.int64] | None = None  # 0, 1, ... in order of first appearance
    name: str = ""
    notes: tuple[str, ...] = ()  # what was read as what
    cautions: tuple[Caution, ...] = ()

    @property
    def task(self) -> TaskKind:
        return "regression" if self.classes is None else "classification"

    def __len__(self) -> int:
        return len(self.y)


def take_rows(X: Features, rows: NDArray[np.integer[Any]]) -> Features:
    """A writable copy of these rows, which a learner may change as it likes."""
    if isinstance(X, pd.DataFrame):
        return X.take(rows).copy()
    return X[rows] if sparse.issparse(X) else np.asarray(X[rows])


def class_labels(dataset: Dataset) -> NDArray[Any]:
    """Each class as the user wrote it."""
    return dataset.y[np.unique(dataset.targets, return_index=True)[1]]
