"""Find rows that are copies of others, and tell copies of one record from chance repeats."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from genbound.data.dataset import Dataset, Features
from genbound.data.fingerprint import (
    CHUNK_CELLS,
    canonical_column,
    canonical_csr,
    canonical_numbers,
    row_chunks,
)

Hashes = NDArray[np.uint64]
Rows = NDArray[np.intp]

_COMMON = 20  # A row that recurs this often is a common value, and no single record.
_SHORT_TEXT = 25  # characters. Many people may write "ok" or "no comment".
_MOST_COLUMNS = 200  # Wider rows never repeat by chance, unless they are common.
_MOST_ONE_HOT_COLUMNS = 20_000  # Wider tables are not searched for one-hot codes.
# How many copies of a row chance must be expected to give, to explain one. Columns that go together
# give far more than independent ones would, so the first limit is low.
_BY_INDEPENDENT_COLUMNS = 1e-4
_BY_NEAR_MISSES = 0.02


def unexplained_copies(dataset: Dataset) -> tuple[Rows, float]:
    """Return the rows that repeat an earlier one although chance does not explain it.

    The second value is the share of the rows, or of the groups, that such copies make up. A
    held-out row meets its copy in about half the trainings, so the held-out loss can be too low by
    about that share.
    """
    later, earlier = repeated_rows(dataset)
    if len(later):
        by_chance = _repeat_by_chance(dataset)
        later, earlier = later[~by_chance[later]], earlier[~by_chance[earlier]]
    groups = np.arange(len(dataset)) if dataset.groups is None else dataset.groups
    sizes = np.bincount(groups)
    units = max(float(np.sum(1 / sizes[groups[rows]])) for rows in (later, earlier))
    return later, units / len(sizes)


def _repeat_by_chance(dataset: Dataset) -> NDArray[np.bool_]:
    """Return, for each row, whether independent draws could well give the same features again.

    That is judged from the *other* distinct rows, in two ways: by how common each of the row's
    values is, and by how many rows miss it in only one column.
    """
    X = dataset.X
    hashes = _feature_hashes(X)
    _, firsts, distinct, counts = np.unique(
        hashes, return_index=True, return_inverse=True, return_counts=True
    )
    explained = counts >= _COMMON
    if narrow := _few_columns(X, firsts):
        columns = [canonical_column(column) for column in narrow]
        codes = [pd.factorize(values, use_na_sentinel=False)[0] for _, values, _ in columns]
        cells = [_mix(_salts(each) + np.uint64(place)) for place, each in enumerate(codes)]
        whole = np.sum(cells, axis=0, dtype=np.uint64)
        others = np.maximum(len(dataset) - counts, 1)
        expected = np.full(len(counts), float(len(dataset)))
        for (kind, values, texts), code, cell in zip(columns, codes, cells, strict=True):
            chance = _other_rows_with(code, counts) / others
            if kind == "number":
                chance = np.maximum(chance, _chance_on_grid(values))
                chance[np.isnan(values)] = 1  # Gaps come together, and tell of no record.
            elif kind == "text":
                is_short = np.array([*(len(text) < _SHORT_TEXT for text in texts), True])
                chance = np.maximum(chance, is_short[values] / len(is_short))
            expected *= chance
            near_misses = _other_rows_with(pd.factorize(whole - cell)[0], counts)
            explained |= near_misses * chance >= _BY_NEAR_MISSES
        explained |= expected >= _BY_INDEPENDENT_COLUMNS
    return np.asarray(explained[distinct])


def _few_columns(X: Features, rows: Rows) -> list[pd.Series]:
    """Return these rows as at most 200 columns, or no column if they are too wide for that.

    In a wider table, each one-hot code counts as the one column that it was made from. A code is a
    run of neighbouring columns of 0 and 1, of which no row has more than one 1.
    """
    width = math.prod(X.shape[1:])
    if width <= _MOST_COLUMNS:
        return list(_columns(X, rows))
    if width > _MOST_ONE_HOT_COLUMNS:
        return []
    others: list[pd.Series] = []
    codes = [np.zeros(len(rows), dtype=np.int32)]  # each row's category from 1, or 0 for none
    for column in _columns(X, rows):
        if (ones := _ones_of_indicator(column)) is None:
            others.append(column)
        elif codes[-1][ones].any():
            codes.append(ones.astype(np.int32))
        else:
            codes[-1][ones] = codes[-1].max() + 1
        if len(others) + len(codes) > _MOST_COLUMNS:
            return []
    return others + [pd.Series(code) for code in codes]


def _columns(X: Features, rows: Rows) -> Iterator[pd.Series]:
    """Yield these rows of each column."""
    if isinstance(X, pd.DataFrame):
        for _, column in X.items():
            yield column.iloc[rows]
    elif sparse.issparse(X):
        by_column = X[rows].T.tocsr()
        for place in range(X.shape[1]):
            yield pd.Series(by_column[place : place + 1].toarray().ravel())
    else:
        for values in X.reshape(len(X), -1).T:
            yield pd.Series(values[rows])


def _ones_of_indicator(column: pd.Series) -> NDArray[np.bool_] | None:
    """Return where a column of 0 and 1 has a 1, or None for any other column."""
    values = column.to_numpy()
    if not _is_plain(values.dtype):
        return None
    ones = values == 1
    return ones if (ones | (values == 0)).all() else None


def _other_rows_with(codes: Rows, counts: NDArray[Any]) -> NDArray[Any]:
    """Return, for each distinct row, how many rows share its code without being copies of it."""
    return np.asarray(np.bincount(codes, counts)[codes] - counts)


def _chance_on_grid(values: NDArray[Any]) -> float:
    """Return 1 over the number of values that a column could hold, or 0 if it is continuous."""
    steps = np.diff(np.unique(values[np.isfinite(values)]).astype(np.float64))
    if not len(steps):
        return 1.0
    with np.errstate(all="ignore"):
        multiples = steps / steps.min()
        on_grid = np.allclose(multiples, multiples.round(), rtol=0, atol=1e-3)
    return float(1 / (multiples.sum() + 1)) if on_grid else 0.0


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def repeated_rows(dataset: Dataset) -> list[NDArray[np.intp]]:
    """Return the rows that repeat an earlier row, and those that a later row repeats.

    A repeat has the same features and label, and lies in another group. Rows are compared by a
    64-bit hash.
    """
    hashes = _mix(_feature_hashes(dataset.X)) + canonical_numbers(dataset.targets).view(np.uint64)
    hashes = _mix(hashes)
    found = []
    for kept in ("first", "last"):
        repeats = pd.Series(hashes).duplicated(kept).to_numpy()
        if dataset.groups is not None and repeats.any():
            within_group = pd.Series(hashes + dataset.groups.astype(np.uint64)).duplicated(kept)
            repeats = repeats & ~within_group.to_numpy()
        found.append(np.flatnonzero(repeats))
    return found


def _mix(words: Hashes) -> Hashes:
    """Scramble in place, one to one, as the SplitMix64 generator does."""
    words ^= words >> np.uint64(30)
    words *= np.uint64(0xBF58476D1CE4E5B9)
    words ^= words >> np.uint64(27)
    words *= np.uint64(0x94D049BB133111EB)
    words ^= words >> np.uint64(31)
    return words


def _salts(columns: NDArray[Any]) -> Hashes:
    return _mix(columns.astype(np.uint64) + np.uint64(1))


def _feature_hashes(X: Features) -> Hashes:
    if sparse.issparse(X):
        return _sparse_hashes(canonical_csr(X))
    if isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
        salts = _salts(np.arange(_words(next(row_chunks(X))).shape[1]))
        return np.concatenate([_mix(_words(rows) ^ salts).sum(axis=1) for rows in row_chunks(X)])
    frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X.reshape(len(X), -1))
    hashes = np.zeros(len(frame), dtype=np.uint64)
    dtypes, width = frame.dtypes.tolist(), max(1, CHUNK_CELLS // len(frame))
    for dtype in dict.fromkeys(filter(_is_plain, dtypes)):
        places = [place for place, each in enumerate(dtypes) if _is_plain(each) and each == dtype]
        for start in range(0, len(places), width):
            hashes += _feature_hashes(frame.iloc[:, places[start : start + width]].to_numpy())
            _mix(hashes)
    for place in (place for place, dtype in enumerate(dtypes) if not _is_plain(dtype)):
        hashes += canonical_column(frame.iloc[:, place])[1].view(np.uint64)
        _mix(hashes)
    return hashes


def _words(rows: NDArray[Any]) -> Hashes:
    if rows.dtype.kind == "f":
        return canonical_numbers(rows).view(np.uint64)
    raw = np.ascontiguousarray(rows).view(np.uint8)
    return np.pad(raw, ((0, 0), (0, -raw.shape[1] % 8))).view(np.uint64)


def _sparse_hashes(X: Any) -> Hashes:
    step = max(1, CHUNK_CELLS * X.shape[0] // max(X.nnz, 1))
    parts = []
    for start in range(0, X.shape[0], step):
        rows = X[start : start + step]
        cells = _mix(rows.data.astype(np.float64).view(np.uint64) ^ _salts(rows.indices))
        running = np.concatenate([np.zeros(1, dtype=np.uint64), np.cumsum(cells)])
        parts.append(np.diff(running[rows.indptr]))
    return np.concatenate(parts)
