"""The presets' preprocessing: any rows in, a finite matrix out."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from genbound.learners.columns import ColumnRule, is_numeric, learn_rule

MOST_DENSE_COLUMNS = 512
_LARGEST = 1e30  # trees work in float32, and sums of these must stay finite there


class Encoder:
    """Learns from the rows given to `fit_transform`, and from no others."""

    def __init__(self, *, scale: bool, dense: bool) -> None:
        self._scale = scale
        self._dense = dense
        self._numeric: list[int] = []
        self._rules: dict[int, ColumnRule] = {}
        self._kept: NDArray[np.intp] | None = None

    def fit_transform(self, X: Any) -> Any:
        rows = _tabular(X)
        if isinstance(rows, pd.DataFrame):
            for position, dtype in enumerate(rows.dtypes):
                if is_numeric(dtype):
                    self._numeric.append(position)
                else:
                    self._rules[position] = learn_rule(rows.iloc[:, position])
        numbers, wide = self._blocks(rows)
        self._learn_numbers(numbers, is_image=getattr(X, "ndim", 2) > 2)
        if wide is not None:
            largest = abs(wide).max(axis=0).toarray().ravel()
            self._shrink = 1 / np.where(largest > 1 / _LARGEST, largest, 1)
            if self._dense or wide.shape[1] <= MOST_DENSE_COLUMNS:
                fullest = np.argsort(-wide.getnnz(axis=0), kind="stable")
                self._kept = np.sort(fullest[:MOST_DENSE_COLUMNS])
        return self._joined(numbers, wide)

    def transform(self, X: Any) -> Any:
        return self._joined(*self._blocks(_tabular(X)))

    def _blocks(self, rows: Any) -> tuple[NDArray[np.float64], Any]:
        """The measurements, with NaN for gaps; and the sparse columns, if there are any."""
        if sparse.issparse(rows):
            wide = sparse.csr_matrix(rows, dtype=np.float64, copy=True)
            wide.data = np.nan_to_num(_bounded(wide.data))
            wide.eliminate_zeros()
            return np.empty((rows.shape[0], 0)), wide
        if not isinstance(rows, pd.DataFrame):
            return _bounded(rows), None
        plain = rows.iloc[:, self._numeric] if self._rules else rows
        blocks = [plain.to_numpy(dtype=np.float64, na_value=np.nan)]
        blocks += [rule(rows.iloc[:, position]) for position, rule in self._rules.items()]
        numbers = np.hstack([block for block in blocks if not sparse.issparse(block)])
        wides = [block for block in blocks if sparse.issparse(block) and block.shape[1]]
        return _bounded(numbers), sparse.hstack(wides, format="csr") if wides else None

    def _learn_numbers(self, numbers: NDArray[np.float64], *, is_image: bool) -> None:
        gaps = np.isnan(numbers)
        self._empty = gaps.all(axis=0)
        self._with_gaps = gaps.any(axis=0) & ~self._empty
        self._centre = np.where(gaps, 0, numbers).sum(axis=0) / np.maximum((~gaps).sum(axis=0), 1)
        variance = (np.where(gaps, 0, numbers - self._centre) ** 2).mean(axis=0)
        if is_image:  # one scale, or the rare ink in a corner would outweigh the picture
            variance[:] = variance.mean()
        spread = np.sqrt(variance)
        self._spread = np.where(spread > 1e-12 * np.abs(self._centre), spread, 1)

    def _joined(self, numbers: NDArray[np.float64], wide: Any) -> Any:
        gaps = np.isnan(numbers)
        numbers = np.where(gaps | self._empty, self._centre, numbers)
        if self._scale:
            numbers = np.clip((numbers - self._centre) / self._spread, -_LARGEST, _LARGEST)
        if self._with_gaps.any():
            numbers = np.hstack([numbers, gaps[:, self._with_gaps]])
        if wide is None:
            return numbers if numbers.shape[1] else np.zeros((len(numbers), 1))
        if self._scale:
            wide.data *= self._shrink[wide.indices]
        if self._kept is not None:
            return np.hstack([numbers, wide[:, self._kept].toarray()])
        joined = sparse.hstack([sparse.csr_matrix(numbers), wide], format="csr")
        # Building it anew narrows the indices to 32 bits, which trees insist on.
        return sparse.csr_matrix((joined.data, joined.indices, joined.indptr), shape=joined.shape)


def _tabular(X: Any) -> Any:
    """A sparse matrix, a DataFrame, or a two-dimensional array of numbers."""
    if sparse.issparse(X) or isinstance(X, pd.DataFrame):
        return X
    array = np.asarray(X).reshape(len(X), -1)
    if array.dtype.kind in "biuf":
        return array
    return pd.DataFrame(array, dtype=None if array.dtype.kind in "mM" else object)


def _bounded(values: Any) -> NDArray[np.float64]:
    """Floats of a safe size, in which an infinity has become a gap."""
    numbers = np.asarray(values, dtype=np.float64)
    return np.where(np.isinf(numbers), np.nan, np.clip(numbers, -_LARGEST, _LARGEST))
