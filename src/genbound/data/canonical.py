"""Values in one form, whatever dtype or memory layout holds them, so that they can be hashed."""

import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

CHUNK_CELLS = 1 << 16
EXACT_INTEGERS = 2**53  # float64 holds every integer up to here
_NUMBER_KINDS = ("integer", "floating", "mixed-integer-float", "boolean", "decimal", "empty")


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
