"""Hashes of a Dataset's values, by which a run folder knows its own data."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from genbound.data.canonical import (
    CHUNK_CELLS,
    canonical_column,
    canonical_csr,
    canonical_numbers,
    row_chunks,
)
from genbound.data.dataset import Dataset, Features

COLUMN_ORDER = "(column order)"
SHORT_HASH = 16


def data_fingerprint(dataset: Dataset) -> dict[str, Any]:
    """The number of rows, and SHA-256 hashes of the features, labels and groups.

    A frame's features are a hash for each column, and one for the columns' order. The index,
    the name and the memory layout are left out, and 1 is the same value as 1.0.
    """
    groups = dataset.groups
    return {
        "rows": len(dataset),
        "features": _features(dataset.X),
        "labels": _digest(dataset.task, _column_parts(pd.Series(dataset.y))),
        "groups": None if groups is None else _digest("groups", _array_parts(groups)),
    }


def _features(X: Features) -> str | dict[str, str]:
    if isinstance(X, pd.DataFrame):
        hashes: dict[str, str] = {}
        for name, column in X.items():
            key = str(name)
            while key in hashes or key == COLUMN_ORDER:
                key += " (again)"
            hashes[key] = _digest("column", _column_parts(column))[:SHORT_HASH]
        return hashes | {COLUMN_ORDER: _digest(list(hashes), [])[:SHORT_HASH]}
    if sparse.issparse(X):
        X = canonical_csr(X)
        parts = (part for array in (X.indptr, X.indices, X.data) for part in _array_parts(array))
        return _digest(["sparse", *map(int, X.shape)], parts)
    if X.dtype == np.uint8:  # pixels: learners scale them, and as floats they are 8 times larger
        return _digest(["bytes", *X.shape], (chunk.tobytes() for chunk in row_chunks(X)))
    return _digest(["array", *X.shape], _array_parts(X))


def _array_parts(array: np.ndarray[Any, Any]) -> Iterator[bytes]:
    for chunk in row_chunks(array):
        if chunk.dtype.kind in "biuf":
            numbers = canonical_numbers(chunk)
            yield numbers.dtype.kind.encode() + numbers.tobytes()
        else:
            yield from _column_parts(pd.Series(chunk.ravel()))


def _column_parts(column: pd.Series) -> Iterator[bytes]:
    for start in range(0, len(column), CHUNK_CELLS):
        kind, values, texts = canonical_column(column.iloc[start : start + CHUNK_CELLS])
        yield json.dumps([kind, values.dtype.kind, texts]).encode()
        yield values.tobytes()


def _digest(header: object, parts: Iterable[bytes]) -> str:
    digest = hashlib.sha256(json.dumps(header).encode())
    for part in parts:
        digest.update(part)
    return digest.hexdigest()
