"""Tests of whether rows that belong together are more alike than chance allows.

Rows that belong together, such as a patient's visits or the rows of one week, form a *bunch*.
Every function here takes plain arrays, with a line for each row.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.spatial.distance import cdist

Values = NDArray[np.floating]
Bunches = NDArray[np.intp]

_SHUFFLES, _SHUFFLES_AT_ONCE = 2000, 20
_NEIGHBOURS = 20
_QUERIES = 200
_GAP = 3


def likeness(values: Values, bunches: Bunches) -> float:
    """Return the correlation between two rows of one bunch, averaged over the columns.

    The result is about 0 for independent rows, and 1 where each bunch holds copies of one row.

    Args:
        values: (rows, columns), with a mean of 0 in each column.
        bunches: (rows,) each row's bunch. The rows of a bunch must be adjacent.
    """
    return float(_likeness_in_orders(values, bunches, np.arange(len(values))[None])[0])


def _likeness_in_orders(values: Values, bunches: Bunches, orders: NDArray[np.intp]) -> Values:
    """Return the likeness of `values[order]`, for each line of the (orders, rows) `orders`."""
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
    found = likeness(values, bunches)
    if found <= least:
        return False
    generator = np.random.default_rng(0)
    unshuffled = np.tile(np.arange(len(values)), (_SHUFFLES_AT_ONCE, 1))
    for _ in range(_SHUFFLES // _SHUFFLES_AT_ONCE):
        orders = generator.permuted(unshuffled, axis=1)
        if _likeness_in_orders(values, bunches, orders).max() >= found - 1e-9:
            return False
    return True


def residuals(features: Values, labels: Values) -> Values:
    """Return the part of the labels that a linear model of the features does not explain."""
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


def share_in_tight_clusters(features: Values, among: NDArray[np.intp]) -> float:
    """Return the share of rows that have a few near-copies, and no other row anywhere near.

    A row counts if, among its 20 nearest rows, one lies three times as far away as the one before.
    For independent rows that is rare, unless they vary in only one direction, where the share is
    about 0.44. Exact copies are ignored.

    Args:
        features: (rows, columns), on comparable scales.
        among: the rows to look at. At most 200 of them are drawn.
    """
    queries = np.random.default_rng(0).permutation(among)[:_QUERIES]
    nearest = np.empty((len(queries), 0))
    for part in np.array_split(features, -(-len(features) // 20_000)):
        distances = np.hstack([nearest, cdist(features[queries], part)])
        nearest = np.partition(distances, _NEIGHBOURS, axis=1)[:, : _NEIGHBOURS + 1]
    nearest = np.sort(nearest, axis=1)
    inner, outer = nearest[:, :-1], nearest[:, 1:]
    return float(((inner > 0) & (outer > _GAP * inner)).any(axis=1).mean())
