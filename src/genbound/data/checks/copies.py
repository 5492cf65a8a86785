"""Find rows that repeat others, and tell copies of one record from rows that repeat by chance.

Rows are compared by a 64-bit hash of their features.
"""

import math
from collections.abc import Callable
from itertools import islice, pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.util import hash_array
from scipy import sparse

from genbound.data.checks.features import Rows, as_table, feature_columns
from genbound.data.checks.texts import SHORT_TEXT, WORD
from genbound.data.dataset import Dataset, Features
from genbound.data.fingerprint import canonical_column, canonical_csr, canonical_numbers, row_chunks

_COMMON = 20  # A row that occurs this often is a common value, and not a copied record.
# A table was multiplied if nearly all its rows recur, and most are copies of ten or more records.
_NEARLY_ALL, _FEWEST_RECORDS = 0.9, 10
_PROSE = 4  # words. A text with fewer may be the name of a category.
_MOST_COLUMNS = 200  # Chance explains a repeat of a wider row only if that row is common.
_MOST_ONE_HOT_COLUMNS = 20_000  # Wider tables are not searched for one-hot codes.
# `_could_repeat_by_chance` estimates in two ways how many repeats of a row chance would give.
# Chance explains the repeats if either estimate reaches its limit below. The first limit is low,
# because correlated columns give far more repeats than the independent columns that it assumes.
_BY_INDEPENDENT_COLUMNS = 1e-4
_BY_NEAR_MISSES = 0.02


def unexplained_copies(dataset: Dataset) -> tuple[Rows, float]:
    """Return the rows that repeat an earlier row although chance does not explain the repeat.

    The second value is the share of the rows, or of the groups, that such copies make up. When a
    row is held out, its copy is among the training rows about half the time. So the held-out loss
    can be too low by about that share.
    """
    later, earlier = repeated_rows(dataset)
    if len(later):
        by_chance = _could_repeat_by_chance(dataset.X)
        later, earlier = later[~by_chance[later]], earlier[~by_chance[earlier]]
    groups = np.arange(len(dataset)) if dataset.groups is None else dataset.groups
    sizes = np.bincount(groups)
    # A copy in a group of k rows counts as 1/k of a group. Either the later or the earlier row of a
    # repeat may be the copy, so the larger total is taken.
    copied_groups = max(float(np.sum(1 / sizes[groups[rows]])) for rows in (later, earlier))
    return later, copied_groups / len(sizes)


def repeated_rows(dataset: Dataset) -> list[Rows]:
    """Return the rows that repeat an earlier row, and then those that a later row repeats.

    A repeat has the same features and the same label, and lies in another group.
    """
    records = pd.DataFrame({"features": feature_hashes(dataset.X), "label": dataset.targets})
    repeats = []
    for kept in ("first", "last"):
        is_repeat = records.duplicated(keep=kept)
        if dataset.groups is not None:
            is_repeat &= ~records.assign(group=dataset.groups).duplicated(keep=kept)
        repeats.append(np.flatnonzero(is_repeat))
    return repeats


def feature_hashes(
    X: Features, spell: Callable[[NDArray[Any]], NDArray[Any]] = canonical_numbers
) -> NDArray[Any]:
    """Return a hash for each row. Equal rows have equal hashes, but only within one process.

    `spell` returns numbers in the 8-byte form in which they are compared.
    """
    if sparse.issparse(X):
        X = canonical_csr(X)
        values, rows = spell(X.data), (slice(start, end) for start, end in pairwise(X.indptr))
        return np.array([hash((X.indices[row].tobytes(), values[row].tobytes())) for row in rows])
    if isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
        # Only floats have several spellings of one value, such as 0 and -0.
        chunks = map(spell, row_chunks(X)) if X.dtype.kind == "f" else row_chunks(X)
        return np.array([hash(row.tobytes()) for chunk in chunks for row in chunk])
    # Any other table is hashed column by column. `canonical_column` gives a number for each cell,
    # whatever the column's type.
    hashes = np.zeros(len(X), dtype=np.uint64)
    for _, column in as_table(X).items():
        hashes = hash_array(hashes + spell(canonical_column(column)[1]).view(np.uint64))
    return hashes


def _could_repeat_by_chance(X: Features) -> NDArray[np.bool_]:
    """Return, for each row, whether independent draws could well give the same features again.

    The answer is yes for a row that is very common. For any other row, the repeats to be expected
    are estimated from the rows that differ from it, in two ways:

    - The chances of its values are multiplied, as if the columns were independent.
    - Its near misses are counted, which are the rows that differ from it in only one column.

    None of this excuses the records of a table that consists of little but their copies.
    """
    _, first_rows, distinct_row, counts = np.unique(
        feature_hashes(X), return_index=True, return_inverse=True, return_counts=True
    )
    # From here on, arrays have an entry for each distinct row, and `counts` says how often that row
    # occurs. `distinct_row` leads from the rows of X to those entries.
    explained = counts >= _COMMON
    columns = [canonical_column(column) for column in _narrowed_columns(X, first_rows)]
    multiplied = _multiplied_records(columns, counts)
    if not columns:
        return np.asarray((explained & ~multiplied)[distinct_row])

    codes = [pd.factorize(values, use_na_sentinel=False)[0] for _, values, _ in columns]
    # A row's hash is the sum of its cells' hashes, so a subtraction leaves one column out.
    cell_hashes = [hash_array(code * len(codes) + place) for place, code in enumerate(codes)]
    row_hashes = np.sum(cell_hashes, axis=0, dtype=np.uint64)
    other_rows = np.maximum(X.shape[0] - counts, 1)
    expected_repeats = np.full(len(counts), float(X.shape[0]))
    for column, code, cell_hash in zip(columns, codes, cell_hashes, strict=True):
        # This is the chance that a new row has the same value in this column. It has a floor, since
        # a value that no other row has could still be drawn again.
        chance = np.maximum(_other_rows_with(code, counts) / other_rows, _least_chance(*column))
        expected_repeats *= chance
        near_misses = _other_rows_with(pd.factorize(row_hashes - cell_hash)[0], counts)
        explained |= near_misses * chance >= _BY_NEAR_MISSES
    explained |= expected_repeats >= _BY_INDEPENDENT_COLUMNS
    return np.asarray((explained & ~multiplied)[distinct_row])


def _multiplied_records(
    columns: list[tuple[str, NDArray[Any], list[str]]], counts: NDArray[Any]
) -> NDArray[np.bool_]:
    """Mark the distinct rows that are records, if the table consists of little but their copies.

    A *record*, unlike a combination of categories, has something that no other distinct row has:
    a text of four or more words, or two continuous measurements. A very wide row is a record too.

    Args:
        columns: `canonical_column` of each column of the distinct rows, or none if they are wide.
        counts: how often each distinct row occurs.
    """
    recurs = counts > 1
    if counts[recurs].sum() < _NEARLY_ALL * counts.sum():
        return np.zeros_like(recurs)
    is_record = np.full(len(counts), not columns)
    measurements = np.zeros(len(counts), dtype=int)
    for kind, values, texts in columns:
        is_own = ~pd.Series(values).duplicated(keep=False).to_numpy()
        if kind == "text":
            for row in np.flatnonzero(is_own & (values >= 0)):
                is_record[row] |= _is_prose(texts[values[row]])
        elif kind == "number" and is_own.any() and _chance_on_grid(values) == 0:
            measurements += is_own
    copied = recurs & (is_record | (measurements >= 2))
    is_multiplied = copied.sum() >= _FEWEST_RECORDS and counts[copied].sum() > counts.sum() / 2
    return np.asarray(copied & is_multiplied)


def _is_prose(text: str) -> bool:
    """Return whether a text has four or more words. The rest of a long text is not read."""
    return len(list(islice(WORD.finditer(text), _PROSE))) == _PROSE


def _narrowed_columns(X: Features, rows: Rows) -> list[pd.Series]:
    """Return the columns of these rows, or an empty list if there are more than 200.

    In a table of over 200 columns, each one-hot code is first turned back into the single column
    that it was made from. A one-hot code is a stretch of neighbouring columns of 0 and 1, in which
    no row has more than one 1.
    """
    width = math.prod(X.shape[1:])
    if width > _MOST_ONE_HOT_COLUMNS:
        return []
    columns = (column.iloc[rows] for column in feature_columns(as_table(X)))
    if width <= _MOST_COLUMNS:
        return list(columns)
    others: list[pd.Series] = []
    codes = [np.zeros(len(rows), dtype=np.int32)]  # each row's category from 1, or 0 for none
    for column in columns:
        values = column.to_numpy()
        if values.dtype.kind not in "biuf" or not ((values == 0) | (values == 1)).all():
            others.append(column)
        elif codes[-1][values == 1].any():  # A row would have two ones, so a new code starts.
            codes.append(values.astype(np.int32))
        else:
            codes[-1][values == 1] = codes[-1].max() + 1
        if len(others) + len(codes) > _MOST_COLUMNS:
            return []
    return others + [pd.Series(code) for code in codes]


def _other_rows_with(codes: Rows, counts: NDArray[Any]) -> NDArray[Any]:
    """Return, for each distinct row, how many rows share its code without being copies of it.

    `codes` has an integer for each distinct row, and `counts` says how often each such row occurs.
    """
    return np.asarray(np.bincount(codes, counts)[codes] - counts)


def _least_chance(kind: str, values: NDArray[Any], texts: list[str]) -> NDArray[Any] | float:
    """Return the chance of drawing each value of a column again, even if no other row has it.

    The arguments are the three results of `canonical_column`.
    """
    if kind == "number":
        # Values often go missing together, so sharing a missing value is no sign of a copy.
        return np.where(np.isnan(values), 1, _chance_on_grid(values))
    if kind == "text":
        # Only short texts recur by chance. A missing value has the code -1, and so picks the last
        # item, which is True.
        is_short = np.array([*(len(text) < SHORT_TEXT for text in texts), True])
        return np.asarray(is_short[values] / len(is_short))
    return 0.0


def _chance_on_grid(values: NDArray[Any]) -> float:
    """Return 1 divided by the number of values that a column could hold, or 0 if it is continuous.

    The possible values are taken to run from the least to the greatest, in steps of the smallest
    difference between two values. A column with a value between those steps is continuous.
    """
    steps = np.diff(np.unique(values[np.isfinite(values)]).astype(np.float64))
    if not len(steps):
        return 1.0
    with np.errstate(all="ignore"):
        multiples = steps / steps.min()
        on_grid = np.allclose(multiples, multiples.round(), rtol=0, atol=1e-3)
    return float(1 / (multiples.sum() + 1)) if on_grid else 0.0
