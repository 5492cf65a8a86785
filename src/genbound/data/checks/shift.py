"""Test whether the training table and the test table come from one population.

If they do not, an attack tells their rows apart without any leak. So classifiers try to tell the
tables apart from features and label alone. Each looks for one kind of shift: in the label, in many
features at once, in how the label depends on the features, or of any shape in a few columns.

The rows are dealt into five folds, and each fold is scored by classifiers that were fitted on the
folds *before* it. In ordinary cross-validation, two folds each help to score the other, so their
errors go together and the interval is too narrow. Here the folds' errors are uncorrelated.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.stats import norm, rankdata
from threadpoolctl import threadpool_limits

from genbound.data.checks.features import Rows, feature_columns
from genbound.data.checks.overlap import (
    Mask,
    copied_rows,
    id_columns,
    record_codes,
    without_columns,
)
from genbound.data.dataset import Dataset, Features, as_images
from genbound.data.fingerprint import canonical_column
from genbound.data.pool import Pool, select_rows

Matrix = NDArray[Any]  # (rows, columns) of numbers
Classifier = Callable[[Matrix, Mask, Matrix], NDArray[Any]]  # fits on two, and scores the third

THE_LABEL = "the label"

_LEVEL = 0.01  # the chance of calling a random split shifted, shared among the classifiers
_FOLDS = 5
_FEWEST_UNITS = 20  # rows or groups in each table
# Half a standard deviation in one column gives an AUC of 0.64, which this error is likely to show.
_LARGEST_ERROR = 0.03
_FEWEST_SAMPLED, _MOST_SAMPLED = 1_000, 10_000  # rows of each table
_SAMPLED_CELLS = 2_000_000  # of each table
_CATEGORIES = 30  # A column with more values than this is also read as words.
_HASHED_COLUMNS = 256  # Words, and sparse columns, are summed into this many columns.
_IMAGE_SIDE = 8
_TREE_COLUMNS = 16
_CLEAR_DIFFERENCE = 3.5  # standard errors


@dataclass(frozen=True)
class Shift:
    """A shift says whether the two tables differ. It holds nothing of any single row.

    Attributes:
        auc: how well the best classifier tells the tables apart, where 0.5 is chance.
        interval: the lower and the upper 99% limit of that AUC. Both allow for choosing the best.
        verdict: "differ" if the lower limit is above 0.5. Otherwise "alike" if there are enough
            rows to have shown a moderate shift, and "cannot_tell" if there are not.
        columns: up to three columns that differ most, or none unless the tables differ.
        reason: why the verdict is "cannot_tell".
    """

    auc: float | None
    interval: list[float] | None
    verdict: Literal["differ", "alike", "cannot_tell"]
    columns: list[str]
    reason: str | None


def compare_tables(pool: Pool, seed: int) -> Shift:
    """Return whether the pool's tables differ. Of a large table, a sample is used.

    Each of four classifiers sees its own *view* of the rows, and is judged by its AUC, where 0.5 is
    chance. The tables differ if even the lower limit of the best AUC is above 0.5. A *unit* is a
    row, or a set of rows that must stay in one fold: a group, or copies.
    """
    if pool.test is None:
        return Shift(None, None, "cannot_tell", [], "There is no test table.")
    generator = np.random.default_rng(seed)
    rows = _sampled_rows(pool, generator)
    ids = id_columns(pool, "row_id", "group_id")
    dataset = without_columns(select_rows(pool.dataset, rows), ids)
    is_test, units = ~pool.members[rows], _units(dataset)
    too_few = (
        f"The tables have too few {'rows' if dataset.groups is None else 'groups'} to show a "
        "moderate difference between them."
    )
    if min(len(np.unique(units[side])) for side in (is_test, ~is_test)) < _FEWEST_UNITS:
        return Shift(None, None, "cannot_tell", [], too_few)

    folds = _deal_folds(units, is_test, generator)
    import sklearn.ensemble  # noqa: F401  (only the threads of loaded libraries can be limited)

    with threadpool_limits(1):
        names, features = _encoded_features(dataset.X, ids)
        label = _encoded_label(dataset)
        # These columns change if the label depends on the features in another way. The first two
        # sum that up, and the rest belong to one feature each.
        relation = _relation(features, label)
        views: dict[str, tuple[Classifier, Matrix]] = {
            "label": (_linear_scores, np.hstack([label, _standardized(label**2)])),
            "features": (_linear_scores, features),
            "relation": (_linear_scores, relation),
            "anything": (_tree_scores, np.hstack([features, label, relation[:, :2]])),
        }
        if dataset.no_labels:
            del views["label"], views["relation"]
        results = {name: _auc(*view, is_test, units, folds) for name, view in views.items()}

    critical_value = float(norm.isf(_LEVEL / len(views)))
    best = max(results, key=lambda name: results[name][0] - critical_value * results[name][1])
    auc, error = results[best]
    interval = [max(auc - critical_value * error, 0.0), min(auc + critical_value * error, 1.0)]
    if interval[0] > 0.5:
        about_label = np.hstack([label, relation if best == "relation" else relation[:, :2]])
        names += [THE_LABEL] * about_label.shape[1]
        columns = _most_different(names, np.hstack([features, about_label]), is_test)
        return Shift(auc, interval, "differ", columns, None)
    # Finding no shift means little if a standard error is too large to have shown one.
    if max(error for _, error in results.values()) > _LARGEST_ERROR:
        return Shift(auc, interval, "cannot_tell", [], too_few)
    return Shift(auc, interval, "alike", [], None)


def _sampled_rows(pool: Pool, generator: np.random.Generator) -> Rows:
    """Return a random sample of each table's rows, which is smaller if the rows are wide."""
    X = pool.dataset.X
    width = _HASHED_COLUMNS if sparse.issparse(X) else math.prod(X.shape[1:])
    most = int(np.clip(_SAMPLED_CELLS // width, _FEWEST_SAMPLED, _MOST_SAMPLED))
    sides = (np.flatnonzero(side) for side in (pool.members, ~pool.members))
    return np.sort(np.concatenate([generator.permutation(side)[:most] for side in sides]))


def _units(dataset: Dataset) -> Rows:
    """Return each row's unit, from 0. The rows of a group are one unit, and so are copies."""
    size, records = len(dataset), record_codes(dataset)
    rows = np.arange(size)
    groups = rows if dataset.groups is None else dataset.groups
    copies = rows[copied_rows(dataset, records)]
    # In this graph the groups come first, and then the records that join them.
    links = (np.ones(len(copies)), (groups[copies], size + records[copies]))
    graph = sparse.csr_matrix(links, shape=(2 * size, 2 * size))
    return np.asarray(pd.factorize(connected_components(graph, directed=False)[1][groups])[0])


def _deal_folds(units: Rows, is_test: Mask, generator: np.random.Generator) -> Rows:
    """Return each row's fold. A unit stays whole, and each fold gets its share of each table."""
    order = generator.permutation(units.max() + 1)
    has_test_rows = np.bincount(units, is_test) > 0
    order = order[np.argsort(has_test_rows[order], kind="stable")]
    return np.asarray(np.argsort(order)[units] % _FOLDS)


def _auc(
    classifier: Classifier, columns: Matrix, is_test: Mask, units: Rows, folds: Rows
) -> tuple[float, float]:
    """Return a classifier's AUC within the folds, and its standard error if there is no shift.

    The classifier is fitted on `columns` to predict `is_test`. `units` gives the same number to
    rows that are not independent, such as those of a group.
    """
    terms = np.zeros(len(units))  # each row's part of the Mann-Whitney statistic
    weight = variance_of_rows = 0.0
    for fold in range(1, _FOLDS):
        earlier, scored = folds < fold, folds == fold
        scores = classifier(columns[earlier], is_test[earlier], columns[scored])
        # The AUC exceeds 0.5 as far as a high rank of the score goes with being a test row.
        sides = is_test[scored] - is_test[scored].mean()
        terms[scored] = sides * (rankdata(scores) - (len(scores) + 1) / 2) / len(scores)
        weight += float(sides @ sides)
        variance_of_rows += float(sides @ sides) / 12  # the variance of a uniform rank
    # Rows of one unit go together. Units are never taken to be more precise than separate rows.
    variance = max(float(np.sum(np.bincount(units, terms) ** 2)), variance_of_rows)
    if not weight:
        return 0.5, 0.5
    return 0.5 + float(terms.sum()) / weight, math.sqrt(variance) / weight


def _ridge_weights(columns: Matrix, targets: Matrix) -> Matrix:
    """Return the weights of a linear fit, penalized enough to suit many weak columns."""
    from sklearn.linear_model import ridge_regression

    centered = (targets - targets.mean(axis=0)).astype(np.float32)
    penalty = 0.1 * len(columns) + columns.shape[1]
    weights = ridge_regression(columns, centered, penalty, solver="lsqr", tol=1e-3)
    return np.asarray(weights).reshape(-1, columns.shape[1]).T


def _linear_scores(columns: Matrix, is_test: Mask, scored: Matrix) -> NDArray[Any]:
    """Return the scores that a linear classifier gives to the rows `scored`."""
    return np.asarray(scored @ _ridge_weights(columns, is_test)[:, 0])


def _tree_scores(columns: Matrix, is_test: Mask, scored: Matrix) -> NDArray[Any]:
    """Return the scores of boosted trees, which see the columns that differ most."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    kept = np.argsort(-_differences(columns, is_test), kind="stable")[:_TREE_COLUMNS]
    trees = HistGradientBoostingRegressor(
        max_iter=20, max_depth=3, max_bins=32, early_stopping=False, random_state=0
    )
    return np.asarray(trees.fit(columns[:, kept], is_test).predict(scored[:, kept]))


def _differences(columns: Matrix, is_test: Mask) -> NDArray[Any]:
    """Return by how many standard errors each column's mean or spread differs between tables."""
    sides = _standardized(is_test[:, None])[:, 0] / math.sqrt(len(is_test))
    of_mean, of_spread = (np.abs(sides @ _standardized(each)) for each in (columns, columns**2))
    return np.asarray(np.maximum(of_mean, of_spread))


def _most_different(names: list[str], columns: Matrix, is_test: Mask) -> list[str]:
    """Return the name that differs most, and up to two more that differ clearly."""
    by_name = pd.Series(_differences(columns, is_test)).groupby(names).max().nlargest(3)
    first, *others = by_name.index
    return [first, *(name for name in others if by_name[name] > _CLEAR_DIFFERENCE)]


def _relation(features: Matrix, label: Matrix) -> Matrix:
    """Return columns whose means change if the label depends on the features in another way.

    They come from the residuals of a linear fit to both tables. The first is the residual's size,
    and the second its product with the prediction. The rest are its products with the features.
    """
    predicted = features @ _ridge_weights(features, label)
    residuals = label - predicted
    overall = [np.sum(residuals * each, axis=1) for each in (residuals, predicted)]
    return _standardized(np.column_stack([*overall, residuals[:, :1] * features]))


def _encoded_label(dataset: Dataset) -> Matrix:
    """Return the labels as ranks for regression, and otherwise as a column for each class."""
    if dataset.classes is None or len(dataset.classes) == 2:
        return _standardized(rankdata(dataset.targets)[:, None])
    return _standardized(_one_hot(dataset.targets))


def _encoded_features(X: Features, ids: list[Any]) -> tuple[list[str], Matrix]:
    """Return the features as standardized numbers, and the name that each column came from."""
    parts = list(_blocks(X, ids))
    parts.append((THE_LABEL, np.zeros((X.shape[0], 1))))  # so that there is always a column
    names = [name for name, block in parts for _ in range(block.shape[1])]
    return names, _standardized(np.hstack([block for _, block in parts], dtype=np.float32))


def _blocks(X: Features, ids: list[Any]) -> Iterator[tuple[str, Matrix]]:
    """Yield the name of each feature that is no ID, with the numbers that stand for it."""
    images = as_images(X)
    if images is not None:
        yield "the images", _image_numbers(images)
    elif sparse.issparse(X) and X.shape[1] > _HASHED_COLUMNS:
        # A wide sparse matrix is summed into fewer columns, and each row's count of nonzero cells
        # is added.
        places = np.arange(X.shape[1])
        folding = sparse.csr_matrix((np.ones(len(places)), (places, places % _HASHED_COLUMNS)))
        sizes = np.asarray((X != 0).sum(axis=1)).reshape(-1, 1)
        yield "the features", _ranks(np.hstack([(X @ folding).toarray(), sizes]))
    else:
        table = X.toarray() if sparse.issparse(X) else X
        for column in feature_columns(table):
            name = column.name
            if not (isinstance(X, pd.DataFrame) and name in ids):
                shown = name if isinstance(name, str) else f"column {name}"
                yield shown, _column_numbers(column)


def _column_numbers(column: pd.Series) -> Matrix:
    """Return the numbers that stand for a column of any type."""
    if isinstance(column.iloc[0], Image.Image):
        small = [np.asarray(image.convert("RGB").resize((32, 32))) for image in column]
        return _image_numbers(np.stack(small))
    # For numbers and times `texts` is empty. Otherwise it lists the distinct values, and `values`
    # are positions in that list.
    kind, values, texts = canonical_column(column)
    if not texts:
        ranks, is_gap = _ranks(values[:, None]), column.isna().to_numpy()
        return np.column_stack([ranks, is_gap]) if is_gap.any() else ranks
    if len(texts) <= _CATEGORIES:
        return _one_hot(values)

    from sklearn.feature_extraction.text import HashingVectorizer

    texts = [*texts, ""]  # A gap has the code -1, and so picks the last text.
    # Many distinct texts are described by the commonest values, their lengths and their words.
    is_prose = kind == "text" and len(texts) > len(column) / 2
    width = _HASHED_COLUMNS if is_prose else _CATEGORIES
    words = HashingVectorizer(n_features=width, token_pattern=r"\w+", dtype=np.float32)
    lengths = _ranks(np.array([len(text) for text in texts])[values, None])
    return np.hstack([_one_hot(values), lengths, words.transform(texts)[values].toarray()])


def _image_numbers(images: NDArray[Any]) -> Matrix:
    """Return each image's colours on a coarse grid, with its contrast and its sharpness."""
    coarse = images
    for axis in (1, 2):
        starts = np.unique(np.arange(_IMAGE_SIDE) * images.shape[axis] // _IMAGE_SIDE)
        coarse = np.add.reduceat(coarse, starts, axis=axis, dtype=np.float32)
    details = [
        (image.std(), np.abs(np.diff(image, axis=1)).sum())
        for image in (each.astype(np.float32) for each in images)
    ]
    return _ranks(np.hstack([coarse.reshape(len(images), -1), details]))


def _one_hot(codes: NDArray[Any]) -> Matrix:
    """Return a column of 0 and 1 for each of the most common codes."""
    common = pd.Series(codes).value_counts().index[:_CATEGORIES].to_numpy()
    return np.asarray(codes[:, None] == common)


def _ranks(columns: Matrix) -> Matrix:
    """Return each value's rank in its column, which no outlier can distort. Gaps rank last."""
    return np.asarray(rankdata(np.where(np.isnan(columns), np.inf, columns), axis=0))


def _standardized(columns: Matrix) -> Matrix:
    """Return the columns with mean 0 and standard deviation 1. A constant column becomes 0."""
    centered = columns - columns.mean(axis=0, dtype=np.float64)
    spread = centered.std(axis=0)
    return np.asarray(centered / np.where(spread > 1e-6, spread, np.inf), dtype=np.float32)
