"""A certificate's fixed preprocessing: fitted on rows outside the bound, and stored as JSON."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from genbound.data.wording import listing
from genbound.errors import GenboundError

_MOST_CATEGORIES = 100
_FARTHEST = 100  # standard deviations, since few rows fitted them


@dataclass(frozen=True)
class Preprocessing:
    columns: list[dict[str, Any]] | None = None  # name, and centre and spread or categories
    target_centre: float = 0.0
    target_spread: float = 1.0

    def features(self, X: Any) -> Any:
        if self.columns is None:
            return X
        frame = _frame(X)
        if not isinstance(X, pd.DataFrame) and frame.shape[1] == len(self.columns):
            frame.columns = [column["name"] for column in self.columns]
        if absent := [each["name"] for each in self.columns if each["name"] not in frame]:
            raise GenboundError(
                f"X lacks the columns {listing(absent)}. Give it those that were certified."
            )
        blocks = [_encode(frame[column["name"]], column) for column in self.columns]
        return np.hstack(blocks, dtype=np.float32)


def fit_preprocessing(X: Any | None, targets: NDArray[np.float64] | None) -> Preprocessing:
    """Either may be None, to be left as it is."""
    columns = None if X is None else [_learn(name, values) for name, values in _frame(X).items()]
    if targets is None:
        return Preprocessing(columns)
    return Preprocessing(columns, float(targets.mean()), float(targets.std()) or 1.0)


def _frame(X: Any) -> pd.DataFrame:
    if not isinstance(X, pd.DataFrame):
        array = np.asarray(X.toarray() if sparse.issparse(X) else X)
        X = pd.DataFrame(array.reshape(len(array), -1))
    frame = X.rename(columns=str)
    if not frame.columns.is_unique:
        raise GenboundError("Two columns of X have one name. Rename one of them.")
    return frame


def _learn(name: str, values: pd.Series) -> dict[str, Any]:
    if values.dtype.kind not in "biufmM":
        common = values.dropna().map(str).astype(object).value_counts().index[:_MOST_CATEGORIES]
        return {"name": name, "categories": sorted(common)}
    numbers = _numbers(name, values)
    known = numbers[np.isfinite(numbers)]
    centre, spread = (float(known.mean()), float(known.std())) if len(known) else (0.0, 0.0)
    return {"name": name, "centre": centre, "spread": spread or 1.0}


def _encode(values: pd.Series, column: dict[str, Any]) -> NDArray[Any]:
    if "categories" in column:
        codes = pd.Index(column["categories"]).get_indexer(values.map(str, na_action="ignore"))
        return np.asarray(codes[:, None] == np.arange(len(column["categories"])))
    scaled = (_numbers(column["name"], values) - column["centre"]) / column["spread"]
    return np.asarray(
        np.clip(np.where(np.isfinite(scaled), scaled, 0), -_FARTHEST, _FARTHEST)[:, None]
    )


def _numbers(name: str, values: pd.Series) -> NDArray[np.float64]:
    if values.dtype.kind == "M":
        values = pd.to_datetime(values, utc=True) - pd.Timestamp(0, tz="UTC")
    if values.dtype.kind == "m":
        values = values / pd.Timedelta(days=1)
    try:
        return np.asarray(values.to_numpy(dtype=np.float64, na_value=np.nan))
    except (TypeError, ValueError):
        raise GenboundError(
            f"Column {name!r} held numbers or dates when it was certified. Convert it to those."
        ) from None
