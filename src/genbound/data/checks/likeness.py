"""Test whether rows that belong together are more alike than chance allows.

Rows that belong together, such as a patient's visits or the rows of one week, form a *bunch*.
Every function here takes plain arrays, with a line for each row.
"""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial.distance import cdist

Values = NDArray[np.floating]
Bunches = NDArray[np.intp]

_SHUFFLES, _SHUFFLES_AT_ONCE = 2000, 20
_NEIGHBOURS = 20
_LARGEST_ANGLE = 2e-4  # radians


def likeness(values: Values, bunches: Bunches) -> float:
    """Return the correlation between two rows of one bunch, averaged over the columns.

    The result is about 0 for independent rows, and 1 where each bunch holds copies of one row.

    Args:
        values: (rows, columns), with a mean of 0 in each column.
        bunches: (rows,) each row's bunch. The rows of a bunch must be adjacent.
    """
    return float(_likeness_in_orders(values, bunches, np.arange(len(values))[None])[0])


def _likeness_in_orders(values: Values, bunches: Bunches, orders: NDArray[np.intp]) -> Values:
    """Return the likeness of `values[order]`, for each line of the (orders, rows) `orders`.

    Within a bunch, the products of all pairs of rows add up to the square of the bunch's sum, less
    the squares of its rows. Several orders are taken at once, since each call has a fixed cost.
    """
    starts = np.flatnonzero(np.r_[True, bunches[1:] != bunches[:-1]])
    sizes = np.diff(starts, append=len(bunches))
    pairs = float(np.sum(sizes * (sizes - 1)))
    squares = float(np.square(values).sum())
    if pairs == 0 or squares < 1e-12:
        return np.zeros(len(orders))
    # A matrix with a line for each bunch of each order adds up all the bunches in one product.
    ends = np.r_[0, np.tile(sizes, len(orders)).cumsum()]
    members = sparse.csr_array(
        (np.ones(orders.size), orders.ravel(), ends), shape=(len(ends) - 1, len(values))
    )
    products = np.square(members @ values).reshape(len(orders), -1).sum(axis=1) - squares
    return np.asarray((products / pairs) / (squares / len(values)))


def are_alike(values: Values, bunches: Bunches, *, least: float) -> bool:
    """Return whether the likeness is above `least`, and above that of 2,000 shuffles of the rows.

    Independent rows pass this test with a chance of at most 1 in 2,001.
    """
    observed = likeness(values, bunches)
    if observed <= least:
        return False
    generator = np.random.default_rng(0)
    unshuffled = np.tile(np.arange(len(values)), (_SHUFFLES_AT_ONCE, 1))
    for _ in range(_SHUFFLES // _SHUFFLES_AT_ONCE):
        orders = generator.permuted(unshuffled, axis=1)
        if _likeness_in_orders(values, bunches, orders).max() >= observed - 1e-9:
            return False
    return True


def residuals(features: Values, labels: Values) -> Values:
    """Return the part of the labels that a linear model of the features does not explain.

    Both arguments must be centred. A small ridge penalty copes with features that repeat others.
    """
    penalty = np.eye(features.shape[1])
    weights = np.linalg.solve(features.T @ features + penalty, features.T @ labels)
    return np.asarray(labels - features @ weights)


def slope_pulls(features: Values, label: Values) -> Values:
    """Return each row's pull on the slopes of a linear model of a (rows, 1) label.

    Neighbours in time pull the same way if the link between features and label drifts. The
    likeness of the pulls, times the number of features, is about the share of the unexplained
    variance that a separate model for each bunch would explain.
    """
    directions, sizes, _ = np.linalg.svd(features, full_matrices=False)
    whitened = directions[:, sizes > 1e-6 * sizes.max(initial=0)]
    pulls = whitened * residuals(features, label)
    return np.asarray(pulls - pulls.mean(axis=0))


def nearest_rows(features: Values, queries: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return (queries, 21): each query row itself, and its 20 nearest rows, nearest first.

    The distances to all rows are computed, ten million at a time. For so few queries in so many
    columns, a search tree is slower.
    """
    nearest = []
    for part in np.array_split(queries, math.ceil(len(queries) * len(features) / 10**7)):
        distances = cdist(features[part], features)
        rows = np.argpartition(distances, _NEIGHBOURS, axis=1)[:, : _NEIGHBOURS + 1]
        order = np.take_along_axis(distances, rows, axis=1).argsort(axis=1)
        nearest.append(np.take_along_axis(rows, order, axis=1))
    return np.concatenate(nearest)


def in_tight_cluster(offsets: Values) -> NDArray[np.bool_]:
    """Return, for each row, whether it has a few near-copies and no other row nearly as close.

    A row counts if one of its neighbours lies three times as far away as the one before, or twice
    as far from the fifth neighbour on. For independent rows that is rare, unless they vary in only
    one direction, where half count. Exact copies are ignored.

    Args:
        offsets: (rows, neighbours, columns), from each row to its neighbours, nearest first.
    """
    distances = np.linalg.norm(offsets, axis=2)
    inner, outer = distances[:, :-1], distances[:, 1:]
    gaps = np.where(np.arange(inner.shape[1]) < 4, 3, 2)
    return np.asarray(((inner > 0) & (outer > gaps * inner)).any(axis=1))


def on_a_line(offsets: Values) -> NDArray[np.bool_]:
    """Return, for each row, whether it lies on a straight line with two of its neighbours.

    Rows that SMOTE has interpolated do, and continuous measurements do not. Where most pairs of
    neighbours line up, the rows vary in only one direction, which is no sign.

    Args:
        offsets: (rows, neighbours, columns), from each row to its neighbours.
    """
    lengths = np.linalg.norm(offsets.astype(np.float64), axis=2, keepdims=True)
    directions = offsets / np.where(lengths > 0, lengths, np.inf)
    first, second = np.triu_indices(offsets.shape[1], 1)
    cosines = np.abs(np.sum(directions[:, first] * directions[:, second], axis=2))
    distinct = (offsets[:, first] != offsets[:, second]).any(axis=2)
    share = ((cosines > np.cos(_LARGEST_ANGLE)) & distinct).mean(axis=1)
    return np.asarray((share > 0) & (share < 0.5))
