"""Hashes of a Dataset's values, by which a run folder knows its own data.

Values are first brought to one canonical form, whatever dtype or memory layout holds them.
"""

import hashlib
import json
import math
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from numpy.typing import NDArray
from PIL import Image
from scipy import sparse

from genbound.data.dataset import Dataset, Features

CHUNK_CELLS = 1 << 16
EXACT_INTEGERS = 2**53  # float64 holds every integer up to here
_NUMBER_KINDS = ("integer", "floating", "mixed-integer-float", "boolean", "decimal", "empty")
COLUMN_ORDER = "(column order)"
SHORT_HASH = 16


class DataFingerprint(msgspec.Struct, frozen=True):
    rows: int
    features: str | dict[str, str]
    labels: str
    groups: str | None


def data_fingerprint(dataset: Dataset) -> DataFingerprint:
    """The number of rows, and SHA-256 hashes of the features, labels and groups.

    A frame's features are a hash for each column, and one for the columns' order. The index,
    the name and the memory layout are left out, and 1 is the same value as 1.0.
    """
    groups = dataset.groups
    return DataFingerprint(
        rows=len(dataset),
        features=_features(dataset.X),
        labels=_digest(dataset.task, _column_parts(pd.Series(dataset.y))),
        groups=None if groups is None else _digest("groups", _array_parts(groups)),
    )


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


def row_chunks(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """A few rows at a time, each flattened."""
    step = max(1, CHUNK_CELLS // math.prod(array.shape[1:]))
    for start in range(0, len(array), step):
        chunk = array[start : start + step]
        yield chunk.reshape(len(chunk), -1)


def canonical_numbers(values: NDArray[Any]) -> NDArray[Any]:
    """A C-ordered float64 copy with one zero and one NaN, or int64 where that would round."""
    if values.dtype.kind in "iu" and values.size and _too_large(values):
        return values.astype("<i8", order="C")
    numbers = values.astype("<f8", order="C")
    gaps = np.isnan(numbers)
    if gaps.any():
        numbers[gaps] = np.nan
    numbers += 0.0
    return numbers


def _too_large(values: Any) -> bool:
    return bool(values.max() > EXACT_INTEGERS or values.min() < -EXACT_INTEGERS)


def canonical_column(column: pd.Series) -> tuple[str, NDArray[Any], list[str]]:
    """The column's kind, its values as 8-byte numbers, and the texts that those number, if any."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        kind, values, texts = canonical_column(column.astype(object))
        return kind if kind == "text" else f"category of {kind}", values, texts
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return "number", canonical_numbers(column.to_numpy()), []
    if pd.api.types.is_datetime64_any_dtype(column.dtype):
        times = pd.to_datetime(column, utc=True).dt.tz_localize(None).to_numpy()
        return "time", times.astype("datetime64[us]").astype("<i8"), []
    kind = pd.api.types.infer_dtype(column)
    if kind in _NUMBER_KINDS and not (kind == "integer" and _has_large_integers(column)):
        numbers = column.astype(object).where(column.notna(), np.nan).to_numpy(dtype=np.float64)
        return "number", canonical_numbers(numbers), []
    if kind != "string":
        column = column.astype(object).map(_as_json, na_action="ignore")
    codes, texts = pd.factorize(column)
    return "text" if kind == "string" else "object", codes.astype("<i8"), texts.tolist()


def _has_large_integers(column: pd.Series) -> bool:
    present = column.dropna()
    return len(present) > 0 and _too_large(present)


def _as_json(value: object) -> str:
    return json.dumps(value, default=_plain)


def _plain(value: Any) -> object:
    if isinstance(value, set | frozenset):
        return sorted(map(_as_json, value))
    if isinstance(value, Image.Image):
        return _digest([value.mode, value.size], [value.tobytes()])
    if hasattr(value, "__array__"):
        plain = np.asarray(value).tolist()
        if plain is not value:
            return plain
    return str(value)


def canonical_csr(X: Any) -> Any:
    """The matrix with sorted indices and no repeated or zero entries. X is left as it is."""
    if X.has_canonical_format and X.data.all():
        return X
    X = X.copy()
    X.sum_duplicates()
    X.eliminate_zeros()
    return X
