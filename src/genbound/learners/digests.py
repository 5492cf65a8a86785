"""Short stand-ins for hypotheses, which need only be compared."""

import hashlib
from numbers import Number
from typing import Any

import numpy as np
from scipy import sparse

from genbound.errors import GenboundError


def hypothesis_digest(value: object) -> bytes:
    """32 bytes that are equal for equal values: 1 and 1.0, -0.0 and 0.0, any two NaNs."""
    kind, content = _canonical(value)
    return hashlib.sha256(kind.encode() + b":" + content).digest()


def _canonical(value: Any) -> tuple[str, bytes]:
    if value is None:
        return "none", b""
    if isinstance(value, str):
        return "text", value.encode(errors="surrogatepass")
    if isinstance(value, bytes):
        return "bytes", value
    if isinstance(value, list | tuple):
        return "sequence", b"".join(map(hypothesis_digest, value))
    if isinstance(value, set | frozenset):
        return "set", b"".join(sorted(map(hypothesis_digest, value)))
    if isinstance(value, dict):
        return "mapping", b"".join(sorted(map(hypothesis_digest, value.items())))
    if sparse.issparse(value):
        matrix = sparse.csr_matrix(value, copy=True)
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
        return "sparse", hypothesis_digest(
            (value.shape, matrix.indptr, matrix.indices, matrix.data)
        )
    if isinstance(value, np.generic) and value.dtype.kind in "biufc":
        value = value.item()
    if isinstance(value, complex):
        return _canonical(value.real if value.imag == 0 else ("complex", value.real, value.imag))
    if isinstance(value, Number) and hasattr(value, "as_integer_ratio"):
        try:
            return "number", b"%x/%x" % value.as_integer_ratio()
        except (OverflowError, ValueError):  # infinite or NaN
            return "number", str(value).encode()
    if hasattr(value, "__array__"):
        return _canonical_array(np.asarray(value))
    raise GenboundError(
        f"hypothesis() returned a {type(value).__name__}, which cannot be compared between "
        "trainings. Return numbers, strings, arrays, or tuples of them."
    )


def _canonical_array(array: Any) -> tuple[str, bytes]:
    if array.dtype.kind in "mM":
        return f"{array.dtype}{array.shape}", array.tobytes()
    if array.ndim == 0 or array.dtype.kind not in "biuf":
        return _canonical(array.tolist())
    numbers = array.astype(np.float64) + 0.0  # the sum turns -0.0 into 0.0
    if array.dtype.kind in "iu" and (np.abs(numbers) >= 2**53).any():
        return _canonical(array.tolist())  # floats would merge neighbouring integers
    numbers[np.isnan(numbers)] = np.nan
    return f"array{array.shape}", numbers.tobytes()
