"""Hash a Dataset's values, so that a stored run is resumed only with the same data.

Values are first brought to a *canonical* form, which is the same whatever dtype or memory layout
holds them. Stored folders hold these hashes, so nothing that enters a hash may change. That
includes the size of the chunks.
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

_CHUNK_CELLS = 1 << 16
EXACT_INTEGERS = 2**53  # float64 holds every integer up to here
_NUMBER_KINDS = ("integer", "floating", "mixed-integer-float", "boolean", "decimal", "empty")
_COLUMN_ORDER = "(column order)"
_SHORT_HASH = 16  # hexadecimal digits


class DataFingerprint(msgspec.Struct, frozen=True):
    """A fingerprint holds the number of rows, and SHA-256 hashes of the data's parts.

    Attributes:
        rows: the number of rows.
        features: one hash for an array or a matrix. A DataFrame has a short hash for each column
            and one for the columns' order, so that a message can name the column that changed.
        labels: the hash of the labels and of the task's name. Without labels it covers the
            features in their place, since those are then what a loss is about.
        groups: the hash of the groups, if there are any.
    """

    rows: int
    features: str | dict[str, str]
    labels: str
    groups: str | None


def data_fingerprint(dataset: Dataset) -> DataFingerprint:
    """Return the fingerprint of the features, labels and groups.

    The index, the name and the memory layout are left out, and 1 is the same value as 1.0.
    """
    groups, features = dataset.groups, _hash_features(dataset.X)
    labels = pd.Series([json.dumps(features)] if dataset.y is None else dataset.y)
    return DataFingerprint(
        rows=len(dataset),
        features=features,
        labels=_digest(dataset.task, _column_parts(labels)),
        groups=None if groups is None else _digest("groups", _array_parts(groups)),
    )


def _hash_features(X: Features) -> str | dict[str, str]:
    """Return one hash of the features, or for a DataFrame a hash under each column's name."""
    if isinstance(X, pd.DataFrame):
        hashes: dict[str, str] = {}
        for name, column in X.items():
            key = str(name)
            # A name that is taken gets a suffix, so that every column keeps a hash of its own.
            while key in hashes or key == _COLUMN_ORDER:
                key += " (again)"
            hashes[key] = _digest("column", _column_parts(column))[:_SHORT_HASH]
        return hashes | {_COLUMN_ORDER: _digest(list(hashes), [])[:_SHORT_HASH]}
    if sparse.issparse(X):
        X = canonical_csr(X)
        parts = (part for array in (X.indptr, X.indices, X.data) for part in _array_parts(array))
        return _digest(["sparse", *map(int, X.shape)], parts)
    # Learners scale uint8 as pixels, so it must hash differently from the same numbers as floats.
    if X.dtype == np.uint8:
        return _digest(["bytes", *X.shape], (chunk.tobytes() for chunk in row_chunks(X)))
    return _digest(["array", *X.shape], _array_parts(X))


def _array_parts(array: np.ndarray[Any, Any]) -> Iterator[bytes]:
    """Yield the bytes of an array's canonical form, a chunk at a time."""
    for chunk in row_chunks(array):
        if chunk.dtype.kind in "biuf":
            numbers = canonical_numbers(chunk)
            yield numbers.dtype.kind.encode() + numbers.tobytes()
        else:
            yield from _column_parts(pd.Series(chunk.ravel()))


def _column_parts(column: pd.Series) -> Iterator[bytes]:
    """Yield the bytes of a column's canonical form, a chunk at a time."""
    for start in range(0, len(column), _CHUNK_CELLS):
        kind, values, texts = canonical_column(column.iloc[start : start + _CHUNK_CELLS])
        yield json.dumps([kind, values.dtype.kind, texts]).encode()
        yield values.tobytes()


def _digest(header: object, parts: Iterable[bytes]) -> str:
    """Return the SHA-256 hash of a header, written as JSON, followed by the parts."""
    digest = hashlib.sha256(json.dumps(header).encode())
    for part in parts:
        digest.update(part)
    return digest.hexdigest()


def row_chunks(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    """Yield an array a few rows at a time, as (rows, cells), so that copies stay small."""
    step = max(1, _CHUNK_CELLS // math.prod(array.shape[1:]))
    for start in range(0, len(array), step):
        chunk = array[start : start + step]
        yield chunk.reshape(len(chunk), -1)


def canonical_numbers(values: NDArray[Any]) -> NDArray[Any]:
    """Return the numbers as a C-ordered float64 copy, with one form of zero and one of NaN.

    Integers that float64 would round are returned as int64.
    """
    if values.dtype.kind in "iu" and _has_large_integers(values):
        return values.astype("<i8", order="C")
    numbers = values.astype("<f8", order="C")
    numbers[np.isnan(numbers)] = np.nan  # NaN has many bit patterns
    numbers += 0.0  # turns -0 into 0
    return numbers


def _has_large_integers(values: Any) -> bool:
    """Return whether any of these integers is so large that float64 might round it."""
    return bool(values.size and (values.max() > EXACT_INTEGERS or values.min() < -EXACT_INTEGERS))


def canonical_column(column: pd.Series) -> tuple[str, NDArray[Any], list[str]]:
    """Return a column in a form that depends on its values, and not on its dtype.

    Returns:
        The column's kind, its values as 8-byte numbers, and a list of texts. The kind is "number",
        "time", "text", "object", or "category of" one of these. For texts and objects, the values
        are positions in the list, or -1 for a missing value. For numbers and times, the list is
        empty.
    """
    if isinstance(column.dtype, pd.CategoricalDtype):
        kind, values, texts = canonical_column(column.astype(object))
        return kind if kind == "text" else f"category of {kind}", values, texts
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return "number", canonical_numbers(column.to_numpy()), []
    if pd.api.types.is_datetime64_any_dtype(column.dtype):
        times = pd.to_datetime(column, utc=True).dt.tz_localize(None).to_numpy()
        return "time", times.astype("datetime64[us]").astype("<i8"), []
    kind = pd.api.types.infer_dtype(column)
    if kind in _NUMBER_KINDS and not (kind == "integer" and _has_large_integers(column.dropna())):
        numbers = column.astype(object).where(column.notna(), np.nan).to_numpy(dtype=np.float64)
        return "number", canonical_numbers(numbers), []
    if kind != "string":
        column = column.astype(object).map(_as_json, na_action="ignore")
    codes, texts = pd.factorize(column)
    return "text" if kind == "string" else "object", codes.astype("<i8"), texts.tolist()


def _as_json(value: object) -> str:
    """Return any cell as JSON text, by which the cell can be compared and hashed."""
    return json.dumps(value, default=_as_json_value)


def _as_json_value(value: Any) -> object:
    """Return a set, an image, an array or any other object as a value that JSON can hold."""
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
    """Return the matrix with sorted indices and no repeated or zero entries. X is not changed."""
    if X.has_canonical_format and X.data.all():
        return X
    X = X.copy()
    X.sum_duplicates()
    X.eliminate_zeros()
    return X
