"""Count the rows that repeat an earlier row, by a 64-bit hash of each."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from genbound.data.canonical import (
    CHUNK_CELLS,
    canonical_column,
    canonical_csr,
    canonical_numbers,
    row_chunks,
)
from genbound.data.dataset import Dataset, Features

Hashes = NDArray[np.uint64]


def repeated_rows(dataset: Dataset) -> NDArray[np.intp]:
    """The rows with the features and the label of an earlier row of another group."""
    hashes = _mix(_feature_hashes(dataset.X)) + canonical_numbers(dataset.targets).view(np.uint64)
    hashes = _mix(hashes)
    repeats = pd.Series(hashes).duplicated().to_numpy()
    if dataset.groups is not None and repeats.any():
        within_group = pd.Series(hashes + dataset.groups.astype(np.uint64)).duplicated()
        repeats = repeats & ~within_group.to_numpy()
    return np.flatnonzero(repeats)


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
    for _, column in frame.items():
        hashes += canonical_column(column)[1].view(np.uint64)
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
