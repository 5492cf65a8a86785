"""Test whether rows that share an ID, or are close in time, are too alike to be independent.

A date or an ID alone does not prove dependence. The rows that it puts together must also have
labels, or features, that are more alike than those of shuffled rows. docs/theory/methods.md
describes the tests and their limits.

These words are used throughout:

- A *bunch* is a set of rows that belong together, such as a patient's visits or the rows of a week.
- The *likeness* is the correlation between two rows of the same bunch.
- A row's *sketch* is a few standardized numbers that stand for its features or its label.
- A *residual* is the part of a label that a linear model of the features does not explain.
- A value's *spread* is its distance from the mean of its column.
- A *stratum* is a stretch of rows with like labels, in a table that is sorted by its label.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from sklearn.neighbors import NearestNeighbors

from genbound.data.checks.features import Rows

Values = NDArray[np.floating]
Bunches = NDArray[np.intp]  # This gives, for each row, the number of the bunch that it is in.

_SHUFFLES, _SHUFFLES_AT_ONCE = 2000, 20
_NEIGHBOURS = 20  # how many of a row's nearest rows are searched for near-copies
# Larger clusters are sought too, up to this many rows, if each is so small a share of the table
# that they cannot be the few components of a mixture.
_LARGEST_CLUSTER, _CLUSTER_SHARE = 100, 1 / 15
_LARGEST_ANGLE = 2e-4  # in radians, between two directions that count as one straight line
_STRETCHES, _STRETCH_ROWS = 40, 100  # the sample of a large table
_FEWEST_ROWS = 12
_NEAR_COPIES = 0.65  # Near-copies are reported if a larger share of rows lies in tight clusters,
_ON_LINES = 0.15  # or if a larger share lies on a straight line with two neighbours.
_QUERIES = 200  # Near-copies are sought among the neighbours of this many rows.
# The rows on a line are divided by at least this number, so that a few chance ones raise no alarm.
_FEWEST_ELIGIBLE = 50
_COMMON = 5  # A value is common if this many of the sampled rows have it.
_SORTED_STRATUM = 30  # rows of nearly the same label, in a table sorted by a numeric label

# The least likeness that counts. Many tables are listed in the order in which they were gathered,
# and show a little likeness that does no harm, so the order of the lines must show more.
# BY_COLUMN is for bunches that an ID or a time gives, and BY_LINE for the order of the lines.
_FEATURES = 0.45
_ONE_FEATURE = 0.05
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
    """This holds the sketches of a table's rows, and has a method for each test of dependence.

    Attributes:
        features: (rows, columns), standardized.
        labels: (rows, columns), numbers that are close where the labels are alike.
        targets: (rows,) positions among the classes, or the numbers to predict.
        classifies: whether the targets are classes.
        all_features: returns the standardized features of some rows, also those not in the sketch.
        has_labels: if False, `labels` and `targets` are constant. The features are then what a
            model's loss is about, so they are held to the stricter limits of labels.
    """

    features: Values
    labels: Values
    targets: NDArray[np.number]
    classifies: bool
    all_features: Callable[[Rows], Values]
    has_labels: bool = True

    def depend_within(self, ids: Rows) -> bool:
        """Return whether rows that share an ID are alike. An ID of -1 is missing."""
        rows = _in_order(ids)
        if len(rows) < _FEWEST_ROWS:
            return False
        if self._are_alike(rows, self.features[rows], [ids[rows]], strict=True):
            return True
        if not self.has_labels:
            return _one_column_is_alike(self.all_features(rows), [ids[rows]])
        return self._slopes_differ(rows, [ids[rows]], least=_SLOPES_BY_COLUMN)

    def depend_by_value(self, values: Rows) -> bool:
        """Return whether a column that is not named like an ID behaves like one.

        Rows with the same value must have much the same labels. That also happens with an ordinary
        feature, so a second sign is needed: either 30 or more values recur in small bunches, or the
        other features are alike too. `values` has each row's rank in the column, or -1 if missing.
        """
        rows = _few_of_each_value(values)
        if len(rows) < _FEWEST_ROWS:
            return False
        bunches, features = values[rows], _centred(self.features[rows])
        labels = _centred(self.labels[rows])
        if not self.has_labels:
            labels = _without_most_alike(features, bunches)
        # The constants here are the least likeness that counts: of the labels in any case, of the
        # labels in small bunches, and of the features.
        if likeness(labels, bunches) <= _LABELS_BESIDE_FEATURES:
            return False
        sizes = np.bincount(bunches)
        sizes = sizes[sizes > 1]
        # The weighted average is the size of the bunch that a typical row is in.
        has_small_bunches = len(sizes) >= 30 and np.average(sizes, weights=sizes) <= 30
        if has_small_bunches and _alike_by_value_alone(labels, bunches, _LABELS_BY_UNNAMED_ID):
            return True
        if sizes.sum() < len(rows) / 2:
            return False
        return _alike_by_value_alone(_without_most_alike(features, bunches), bunches, _FEATURES)

    def depend_along(self, ranks: Rows, *, strict: bool) -> bool:
        """Return whether rows that are neighbours in some order are alike.

        Args:
            ranks: each row's place in that order, or -1 if it has none.
            strict: whether any likeness of the labels counts. Otherwise the likeness must be
                large, and being sorted by the label does not count as dependence.
        """
        rows = _in_order(ranks)
        if len(rows) < _FEWEST_ROWS:
            return False
        features = _without_sorted(self.features[rows])
        # Rows are bunched in four ways: in pairs, in pairs shifted by one row, by the quarter of
        # the order in which they lie, and by the twentieth.
        places = np.arange(len(rows))
        adjacent = [places // 2, (places + 1) // 2]
        # If the rows are sorted by label, only the features of adjacent rows are compared, after
        # taking out what the rows of one stratum have in common.
        strata = self._label_strata(rows) if self.has_labels and not strict else None
        if strata is not None:
            features = _centred_within(features, strata)
            return any(are_alike(features, bunches, least=_FEATURES) for bunches in adjacent)
        quarters, twentieths = (places * count // len(rows) for count in (4, 20))
        ways = [*adjacent, quarters, twentieths]
        if self._are_alike(rows, features, ways, strict=strict):
            return True
        if not self.has_labels:
            return strict and _one_column_is_alike(_without_sorted(self.all_features(rows)), ways)
        # The remaining tests look for drift: the residuals shift along the order, or the slopes of
        # a linear model change.
        if are_alike(self._residuals(rows), quarters, least=_RESIDUALS_BY_QUARTER):
            return True
        if strict:
            return self._slopes_differ(rows, [quarters, twentieths], least=_SLOPES_BY_COLUMN)
        return self._slopes_differ(rows, [quarters], least=_SLOPES_BY_LINE)

    def have_near_copies(self) -> bool:
        """Return whether many rows were made from others, by small changes or by interpolation."""
        codes = self.targets.astype(int) if self.classifies else np.zeros(len(self.targets), int)
        # A small class can be a tight cluster without any copying, so only classes of over 40 rows
        # are searched, and only if they have 60 rows in all.
        candidates = np.flatnonzero(np.bincount(codes)[codes] > 40)
        if len(candidates) < 60:
            return False
        queries = np.random.default_rng(0).permutation(candidates)[:_QUERIES]
        # Categories put rows into clusters by their nature, so only measurements are compared,
        # which are the columns with 20 or more distinct values.
        distinct = np.array([len(np.unique(each)) for each in self.features[queries].T])
        measured = self.features[:, distinct >= 20]
        if measured.shape[1] < 2:
            return False
        # `offsets` leads from each sampled row, or query, to its nearest rows. Small changes leave
        # rows in tight clusters, and interpolation leaves them on straight lines.
        reach = int(np.clip(_CLUSTER_SHARE * len(measured), _NEIGHBOURS, _LARGEST_CLUSTER))
        offsets = measured[_nearest_rows(measured, queries, reach)] - measured[queries, None]
        shares = [_in_tight_cluster(offsets).mean()]
        offsets = offsets[:, : _NEIGHBOURS + 1]
        clustered = _in_tight_cluster(offsets)
        # Oversampling copies only one class, so each class with a quarter of the queries is also
        # judged on its own.
        classes = np.flatnonzero(np.bincount(codes[queries]) >= _QUERIES / 4)
        shares += [clustered[codes[queries] == each].mean() for each in classes]
        continuous = [_is_continuous(column) for column in measured[queries].T]
        to_usual = _to_usual_point(measured[queries])[:, continuous]
        interpolated = _on_a_line(offsets[..., continuous], to_usual)
        # A row can show interpolation only if two or more of its values are not common ones.
        eligible = max(_FEWEST_ELIGIBLE, (np.count_nonzero(to_usual, axis=1) >= 2).sum())
        return bool(max(shares) > _NEAR_COPIES or interpolated.sum() > _ON_LINES * eligible)

    def _are_alike(self, rows: Rows, features: Values, ways: list[Bunches], strict: bool) -> bool:
        """Return whether these rows' features or labels are alike, in any way of bunching them.

        Args:
            rows: the rows to test, in an order in which the rows of a bunch are adjacent.
            features: the features of these rows that are to be compared.
            ways: the ways of bunching the rows, each with a bunch for every row.
            strict: whether a slight likeness of the labels counts.
        """
        # Each test pairs the values to compare with the least likeness that counts for them.
        least_of_residuals = _LABELS_BY_COLUMN if strict else _RESIDUALS_BY_LINE
        least_of_features = _FEATURES if self.has_labels else least_of_residuals
        residuals = self._residuals(rows)
        tests = [
            (_centred(self.labels[rows]), _LABELS_BY_COLUMN if strict else _LABELS_BY_LINE),
            (residuals, least_of_residuals),
            (_centred(features), least_of_features),
            (_spreads(features), least_of_features),
        ]
        if not self.classifies:
            tests.append((_spreads(residuals), least_of_residuals))
        return any(
            are_alike(values, bunches, least=least) for values, least in tests for bunches in ways
        )

    def _residuals(self, rows: Rows) -> Values:
        """Return the part of these rows' labels that a linear model does not explain."""
        return _unexplained(_centred(self.features[rows]), _centred(self.labels[rows]))

    def _slopes_differ(self, rows: Rows, ways: list[Bunches], *, least: float) -> bool:
        """Return whether the label depends on the features differently from bunch to bunch.

        The arguments are as for `_are_alike`. `least` is the smallest share of the unexplained
        variance that counts.
        """
        gradients = _slope_gradients(_centred(self.features[rows]), _centred(self.labels[rows, :1]))
        # `least` is for all features together, but the likeness is an average over the features.
        # The divisor stops at ten, since very many features each add a little without harm.
        least /= np.clip(gradients.shape[1], 1, 10)
        return any(are_alike(gradients, bunches, least=least) for bunches in ways)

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


def _without_sorted(features: Values) -> Values:
    """Return the features without those that only rise or fall, as age does with birth date."""
    steps = np.diff(features, axis=0)
    return features[:, ~((steps >= 0).all(axis=0) | (steps <= 0).all(axis=0))]


def _one_column_is_alike(features: Values, ways: list[Bunches]) -> bool:
    """Return whether a single feature, or its spread, is alike in any way of bunching the rows.

    An average over many features would hide that one. It is chosen on every other bunch and tested
    on the rest, so that many features raise no more false alarms than one does.
    """
    if not features.size:
        return False
    values = np.hstack([features, _spreads(features)])
    for bunches in ways:
        chooses = np.r_[0, np.cumsum(np.diff(bunches) != 0)] % 2 == 0
        if chooses.all():
            continue
        column = _most_alike_column(_centred(values[chooses]), bunches[chooses])
        tested = _centred(values[~chooses, column][:, None])
        if are_alike(tested, bunches[~chooses], least=_ONE_FEATURE):
            return True
    return False


def _most_alike_column(values: Values, bunches: Bunches) -> int:
    """Return the place of the column with the highest likeness. Arguments are as for `likeness`."""
    sums = np.add.reduceat(values, np.flatnonzero(np.r_[True, np.diff(bunches) != 0]))
    squares = np.square(values).sum(axis=0)
    return int(np.argmax(np.square(sums).sum(axis=0) / (squares + 1e-12)))


def _without_most_alike(features: Values, bunches: Bunches) -> Values:
    """Return the features without the most alike, which may be the column that made the bunches."""
    ranking = np.argsort([likeness(column[:, None], bunches) for column in features.T])
    return features[:, ranking[:-1]]


def _alike_by_value_alone(values: Values, bunches: Bunches, least: float) -> bool:
    """Return whether rows are alike within a bunch, and far less so across neighbouring bunches.

    Each bunch holds the rows with one value of a column. The effect of an ordinary feature, such as
    an age, changes smoothly from value to value, and the effect of an ID does not. The effect
    counts as smooth if joining every four neighbouring bunches keeps over 60% of the likeness.

    `values` and `least` are as for `are_alike`.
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


def _spreads(values: Values) -> Values:
    """Return how far each value is from the mean of its column, less the mean of that distance."""
    return _centred(np.abs(_centred(values)))


def _centred_within(values: Values, strata: Bunches) -> Values:
    """Return each row less the mean of its stratum. Strata are adjacent, and count from 0."""
    sizes = np.bincount(strata)
    means = np.add.reduceat(values.astype(np.float64), sizes.cumsum() - sizes) / sizes[:, None]
    return np.asarray(values - means[strata])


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


def _unexplained(features: Values, labels: Values) -> Values:
    """Return the part of the labels that a linear model of the features does not explain.

    Both arguments must be centred. A small ridge penalty copes with features that repeat others.
    """
    penalty = np.eye(features.shape[1])
    weights = np.linalg.solve(features.T @ features + penalty, features.T @ labels)
    return np.asarray(labels - features @ weights)


def _slope_gradients(features: Values, label: Values) -> Values:
    """Return how each row would change the slopes of a linear model of the (rows, 1) label.

    A row's gradient is its features times its residual. If the link between features and label
    drifts, neighbours in time have similar gradients. The likeness of the gradients, times the
    number of features, is about the share of the unexplained variance that a separate model for
    each bunch would explain.
    """
    directions, sizes, _ = np.linalg.svd(features, full_matrices=False)
    # Whitened features are uncorrelated, and of equal size.
    whitened = directions[:, sizes > 1e-6 * sizes.max(initial=0)]
    gradients = whitened * _unexplained(features, label)
    return _centred(gradients)


def _nearest_rows(features: Values, queries: NDArray[np.intp], count: int) -> NDArray[np.intp]:
    """Return (queries, count + 1): each query row itself, and its nearest rows, nearest first.

    For so few queries in so many columns, a search tree is slower than comparing all rows.
    """
    search = NearestNeighbors(n_neighbors=count + 1, algorithm="brute").fit(features)
    rows = search.kneighbors(features[queries], return_distance=False)
    # The search's quick formula loses digits, so near-copies are put in order by true distances.
    distances = np.linalg.norm(features[rows] - features[queries, None], axis=2)
    return np.asarray(np.take_along_axis(rows, distances.argsort(axis=1), axis=1))


def _in_tight_cluster(offsets: Values) -> NDArray[np.bool_]:
    """Return, for each row, whether it has a few near-copies and no other row nearly as close.

    A row counts if one of its neighbours lies three times as far away as the one before, or twice
    as far from the fifth neighbour on, or eight times as far after the twentieth. For independent
    rows that is rare, unless they vary in only one direction, where half count. Exact copies are
    ignored.

    Args:
        offsets: (rows, neighbours, columns), from each row to its neighbours, nearest first.
    """
    distances = np.linalg.norm(offsets, axis=2)
    inner, outer = distances[:, :-1], distances[:, 1:]
    # This is the factor by which the distance must grow, from each neighbour to the next.
    places = np.arange(inner.shape[1])
    least_jumps = np.select([places < 4, places < _NEIGHBOURS], [3, 2], default=8)
    return np.asarray(((inner > 0) & (outer > least_jumps * inner)).any(axis=1))


def _is_continuous(column: Values) -> bool:
    """Return whether a column is measured so finely that rows do not line up in it by chance.

    Two things must hold. The values are not rounded to a fixed step. And they seldom tie: either
    over half of them are distinct, or nearly all are unique once the common values, such as 0, are
    set aside. The column must have at least six distinct values.
    """
    values, counts = np.unique(column, return_counts=True)
    half_are_distinct = len(values) > len(column) / 2
    uncommon_are_unique = (counts == 1).sum() > 0.9 * counts[counts < _COMMON].sum()
    # In a rounded column, the third to the fifth smallest gaps are equal. The first two are passed
    # over, since what stands for a missing value may lie between two rounded values.
    gaps = np.sort(np.diff(values))
    is_rounded = gaps[4] < 1.01 * gaps[2]
    return bool((half_are_distinct or uncommon_are_unique) and not is_rounded)


def _to_usual_point(sample: Values) -> Values:
    """Return (rows, columns), the step from each row to its *usual point*.

    That point keeps the row's common values, such as a 0 or what stands for a missing value. In
    place of each other value, it has the most common value of that column. If two columns are
    often 0, the row (0, 3.7) has the usual point (0, 0).
    """
    steps = []
    for column in sample.T:
        values, which, counts = np.unique(column, return_inverse=True, return_counts=True)
        steps.append(np.where(counts[which] >= _COMMON, 0, values[counts.argmax()] - column))
    return np.column_stack(steps)


def _on_a_line(offsets: Values, to_usual: Values) -> NDArray[np.bool_]:
    """Return, for each row, whether it lies on a straight line with two of its neighbours.

    Rows that SMOTE has interpolated do. Independent rows line up in three ways, which do not count:

    - The rows vary in just one direction, so that most pairs of neighbours line up.
    - Three rows tie in every column but one.
    - Columns are often 0 or missing, so that rows line up with their usual point.

    Args:
        offsets: (rows, neighbours, columns), from each row to its neighbours.
        to_usual: (rows, columns), from each row to its usual point, by `_to_usual_point`.
    """
    first, second = np.triu_indices(offsets.shape[1], 1)
    differing_columns = (offsets[:, first] != offsets[:, second]).sum(axis=2)
    line_up = _are_parallel(offsets[:, first], offsets[:, second]) & (differing_columns >= 2)
    share = line_up.mean(axis=1)
    towards_usual = _are_parallel(offsets, to_usual[:, None])
    on_another_line = (line_up & ~towards_usual[:, first]).any(axis=1)
    is_usual_point = ~to_usual.any(axis=1)  # Every line through such a row leads to that point.
    return np.asarray(on_another_line & ~is_usual_point & (share < 0.5))


def _are_parallel(one: Values, other: Values) -> NDArray[np.bool_]:
    """Return whether vectors along the last axis are parallel or opposite, and are not 0."""
    one, other = one.astype(np.float64), other.astype(np.float64)
    lengths = np.linalg.norm(one, axis=-1) * np.linalg.norm(other, axis=-1)
    return np.asarray(np.abs((one * other).sum(axis=-1)) > np.cos(_LARGEST_ANGLE) * lengths)
