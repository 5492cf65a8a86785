"""Test whether the rows confirm a sign that they are not independent draws.

A date or an ID is only a sign. It counts when the rows that it puts together have labels, or
features, more alike than shuffling gives. docs/theory/methods.md has the tests and their limits.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from genbound.data.checks.features import Rows
from genbound.data.checks.likeness import (
    Bunches,
    Values,
    are_alike,
    in_tight_cluster,
    likeness,
    nearest_rows,
    on_a_line,
    residuals,
    slope_pulls,
)

_STRETCHES, _STRETCH_ROWS = 40, 100  # the sample of a large table
_FEWEST_ROWS = 12
_NEAR_COPIES = 0.65  # the share of the rows that lie in tight clusters
_ON_LINES = 0.15  # the share of the rows that lie on a line with two of their neighbours
_QUERIES = 200  # Near-copies are sought among the neighbours of this many rows.
_SORTED_STRATUM = 30  # rows of nearly the same label, in a table sorted by a numeric label

# The least likeness that counts. Many tables are listed in the order in which they were gathered,
# and show a little likeness that does no harm, so the order of the lines must show more.
_FEATURES = 0.45
_LABELS_BY_COLUMN = 0.005
_LABELS_BY_LINE = 0.35
_RESIDUALS_BY_LINE = 0.2
_RESIDUALS_BY_QUARTER = 0.05
_SLOPES_BY_COLUMN = 0.02
_SLOPES_BY_LINE = 0.04
_LABELS_BY_UNNAMED_ID = 0.5
_LABELS_BESIDE_FEATURES = 0.2


@dataclass(frozen=True)
class SketchedRows:
    """The sketches of a table's rows, with a method for each test of dependence.

    Attributes:
        features: (rows, columns), standardized.
        labels: (rows, columns), alike where the labels are.
        targets: (rows,) positions among the classes, or the numbers to predict.
        classifies: whether the targets are classes.
    """

    features: Values
    labels: Values
    targets: NDArray[np.number]
    classifies: bool

    def depend_within(self, ids: Rows) -> bool:
        """Return whether rows that share an ID are alike. An ID of -1 is missing."""
        rows = _in_order(ids)
        if len(rows) < _FEWEST_ROWS:
            return False
        if self._are_alike(rows, self.features[rows], [ids[rows]], strict=True):
            return True
        return self._slopes_differ(rows, [ids[rows]], least=_SLOPES_BY_COLUMN)

    def depend_by_value(self, values: Rows) -> bool:
        """Return whether a column that is not named like an ID behaves like one.

        The labels must be much alike within a value. An ordinary feature can do that too, so there
        must be more: either many values with a few rows each, or other features that are alike.
        """
        rows = _few_of_each_value(values)
        if len(rows) < _FEWEST_ROWS:
            return False
        bunches, features = values[rows], _centred(self.features[rows])
        labels = _centred(self.labels[rows])
        if likeness(labels, bunches) <= _LABELS_BESIDE_FEATURES:
            return False
        sizes = np.bincount(bunches)
        sizes = sizes[sizes > 1]
        has_small_bunches = len(sizes) >= 30 and np.average(sizes, weights=sizes) <= 30
        if has_small_bunches and _alike_by_value_alone(labels, bunches, _LABELS_BY_UNNAMED_ID):
            return True
        if sizes.sum() < len(rows) / 2:
            return False
        # The feature that is most alike may be the column itself.
        ranking = np.argsort([likeness(column[:, None], bunches) for column in features.T])
        return _alike_by_value_alone(features[:, ranking[:-1]], bunches, _FEATURES)

    def depend_along(self, ranks: Rows, *, strict: bool) -> bool:
        """Return whether rows that are neighbours in some order are alike.

        Args:
            ranks: each row's place in that order, or -1 if it has none.
            strict: whether any likeness of the labels counts. Otherwise the likeness must be
                large, and a table that is merely sorted by its label passes.
        """
        rows = _in_order(ranks)
        if len(rows) < _FEWEST_ROWS:
            return False
        # A column that follows the order exactly, as an age follows a birth date, is no sign.
        steps = np.diff(self.features[rows], axis=0)
        follows_order = (steps >= 0).all(axis=0) | (steps <= 0).all(axis=0)
        features = self.features[rows][:, ~follows_order]
        # Each row is put with the row after it, with the row before it, and with its period.
        places = np.arange(len(rows))
        adjacent = [places // 2, (places + 1) // 2]
        strata = None if strict else self._label_strata(rows)
        if strata is not None:
            features = _centred_within(features, strata)
            return any(are_alike(features, bunches, least=_FEATURES) for bunches in adjacent)
        quarters, twentieths = (places * count // len(rows) for count in (4, 20))
        if self._are_alike(rows, features, [*adjacent, quarters, twentieths], strict=strict):
            return True
        if are_alike(self._residuals(rows), quarters, least=_RESIDUALS_BY_QUARTER):
            return True
        if strict:
            return self._slopes_differ(rows, [quarters, twentieths], least=_SLOPES_BY_COLUMN)
        return self._slopes_differ(rows, [quarters], least=_SLOPES_BY_LINE)

    def have_near_copies(self) -> bool:
        """Return whether many rows were made from others, by small changes or by interpolation."""
        codes = self.targets.astype(int) if self.classifies else np.zeros(len(self.targets), int)
        # A small class that stands apart is a tight cluster, and rightly so.
        candidates = np.flatnonzero(np.bincount(codes)[codes] > 40)
        if len(candidates) < 60:
            return False
        queries = np.random.default_rng(0).permutation(candidates)[:_QUERIES]
        # Categories put rows into clusters by their nature, so only measurements are compared.
        distinct = np.array([len(np.unique(each)) for each in self.features[queries].T])
        measured = self.features[:, distinct >= 20]
        if measured.shape[1] < 2:
            return False
        offsets = measured[nearest_rows(measured, queries)] - measured[queries, None]
        clustered = in_tight_cluster(offsets)
        # Oversampling makes copies of one class alone.
        classes = np.flatnonzero(np.bincount(codes[queries]) >= _QUERIES / 4)
        shares = [clustered.mean(), *(clustered[codes[queries] == each].mean() for each in classes)]
        continuous = distinct[distinct >= 20] > len(queries) / 2
        interpolated = on_a_line(offsets[..., continuous])
        return bool(max(shares) > _NEAR_COPIES or interpolated.mean() > _ON_LINES)

    def _are_alike(self, rows: Rows, features: Values, ways: list[Bunches], strict: bool) -> bool:
        """Return whether these rows' features or labels are alike, in any way of bunching them.

        Args:
            rows: the rows to test, in an order in which the rows of a bunch are adjacent.
            features: the features of these rows that are to be compared.
            ways: the ways of bunching the rows, each of which gives a bunch for every row.
            strict: whether a slight likeness of the labels counts.
        """
        tests = [
            (_centred(self.labels[rows]), _LABELS_BY_COLUMN if strict else _LABELS_BY_LINE),
            (self._residuals(rows), _LABELS_BY_COLUMN if strict else _RESIDUALS_BY_LINE),
            (_centred(features), _FEATURES),
        ]
        return any(
            are_alike(values, bunches, least=least) for values, least in tests for bunches in ways
        )

    def _residuals(self, rows: Rows) -> Values:
        """Return the part of these rows' labels that a linear model does not explain."""
        return residuals(_centred(self.features[rows]), _centred(self.labels[rows]))

    def _slopes_differ(self, rows: Rows, ways: list[Bunches], *, least: float) -> bool:
        """Return whether the label depends on the features differently from bunch to bunch."""
        pulls = slope_pulls(_centred(self.features[rows]), _centred(self.labels[rows, :1]))
        # Many features each add a little, so past ten of them more is asked in all.
        least /= np.clip(pulls.shape[1], 1, 10)
        return any(are_alike(pulls, bunches, least=least) for bunches in ways)

    def _label_strata(self, rows: Rows) -> Bunches | None:
        """Return each row's stretch of like labels, or None if the rows are not sorted by label."""
        steps = np.diff(self.targets[rows])
        if self.classifies:
            strata = np.r_[0, np.cumsum(steps != 0)]
            return strata if strata[-1] < len(np.unique(self.targets[rows])) else None
        if (steps >= 0).all() or (steps <= 0).all():
            return np.arange(len(rows)) // _SORTED_STRATUM
        return None


def _few_of_each_value(values: Rows) -> Rows:
    """Return rows sorted by value, leaving out most rows of the very common values.

    A value keeps at most twice the median count of the values that recur. Otherwise a single
    common value, such as a measurement of 0, would decide the test.
    """
    rows = _in_order(values)
    ordered, sizes = values[rows], np.bincount(values[rows])
    most = 2 * np.median(sizes[sizes > 1]) if sizes.max(initial=0) > 1 else 1
    return np.asarray(rows[np.arange(len(rows)) - np.searchsorted(ordered, ordered) < most])


def _alike_by_value_alone(values: Values, bunches: Bunches, least: float) -> bool:
    """Return whether rows are alike within a column's value, and far less across its neighbours.

    What goes with an ordinary feature, such as an age, changes smoothly from value to value.
    """
    is_smooth = likeness(values, bunches // 4) > 0.6 * likeness(values, bunches)
    return not is_smooth and are_alike(values, bunches, least=least)


def _in_order(ranks: Rows) -> Rows:
    """Return the rows that have a rank, sorted by it, with ties in random order.

    Of more than 4,000 rows, only 40 evenly spaced stretches of 100 are returned.
    """
    rows = np.random.default_rng(0).permutation(np.flatnonzero(ranks >= 0))
    rows = rows[np.argsort(ranks[rows], kind="stable")]
    if len(rows) <= _STRETCHES * _STRETCH_ROWS:
        return rows
    starts = np.linspace(0, len(rows) - _STRETCH_ROWS, _STRETCHES).astype(np.intp)
    return np.asarray(rows[(starts[:, None] + np.arange(_STRETCH_ROWS)).ravel()])


def _centred(values: Values) -> Values:
    """Return the values less the mean of their column."""
    return np.asarray(values - values.mean(axis=0, dtype=np.float64))


def _centred_within(values: Values, strata: Bunches) -> Values:
    """Return each row less the mean of its stratum. Strata are adjacent, and count from 0."""
    sizes = np.bincount(strata)
    means = np.add.reduceat(values.astype(np.float64), sizes.cumsum() - sizes) / sizes[:, None]
    return np.asarray(values - means[strata])
