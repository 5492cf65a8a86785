"""Count the people behind a figure. A figure that rests on a few is nearly their own."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

FEWEST = 10  # rows, or groups, behind any figure that is shared


def units_by_class(
    labels: NDArray[Any], groups: NDArray[np.int64] | None, among: NDArray[np.bool_] | None = None
) -> NDArray[np.intp]:
    """Return how many rows each class has, or how many groups hold it if there are groups.

    Args:
        labels: each row's position among the classes.
        groups: each row's group, or None.
        among: the rows to count. By default, all.
    """
    classes, chosen = labels.max() + 1, slice(None) if among is None else among
    if groups is None:
        return np.bincount(labels[chosen], minlength=classes)
    pairs = np.unique(groups[chosen] * classes + labels[chosen])
    return np.bincount(pairs % classes, minlength=classes)


def rows_of_rare_classes(
    labels: NDArray[Any], groups: NDArray[np.int64] | None
) -> NDArray[np.bool_]:
    """Return, for each row, whether its class has fewer than ten rows or groups."""
    return np.asarray((units_by_class(labels, groups) < FEWEST)[labels])
