"""Turn one column of a table into numbers, by a rule learned from the training rows alone."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

MOST_CATEGORIES = 100
MOST_WORDS = 5000
_ISO_DATE = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d.*)?"

# Gives a dense array of measurements, with NaN for gaps, or a sparse matrix of values in [0, 1].
ColumnRule = Callable[[pd.Series], Any]


def is_numeric(dtype: Any) -> bool:
    return not isinstance(dtype, pd.CategoricalDtype) and dtype.kind in "biuf"


def learn_rule(column: pd.Series) -> ColumnRule:
    if column.dtype.kind == "m":
        return _durations
    if column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype):
        return _dates
    present = column.dropna()
    texts = _texts(present)
    if isinstance(column.dtype, pd.CategoricalDtype):
        return _category_rule(texts)
    # The first rows settle most columns, and parsing text is slow.
    if not any(np.isnan(_numbers(rows)).any() for rows in (present.head(20), present)):
        return _numbers
    if all(rows.str.fullmatch(_ISO_DATE).all() for rows in (texts.head(20), texts)):
        return _dates
    varied = texts.nunique() > min(MOST_CATEGORIES, len(texts) / 2)
    if varied and texts.str.count(r"\S+").mean() >= 2 and texts.str.contains(r"\w").any():
        words = TfidfVectorizer(max_features=MOST_WORDS, token_pattern=r"\w+").fit(texts)
        return lambda rows: words.transform(_texts(rows))
    return _category_rule(texts)


def _texts(column: pd.Series) -> pd.Series:
    cells = column.to_numpy(dtype=object)
    texts = ["" if gap else str(cell) for cell, gap in zip(cells, pd.isna(cells), strict=True)]
    return pd.Series(texts, dtype=object)


def _number(cell: Any) -> float:
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return np.nan


def _numbers(column: pd.Series) -> NDArray[np.float64]:
    return np.fromiter(map(_number, column), dtype=np.float64).reshape(-1, 1)


def _durations(column: pd.Series) -> NDArray[np.float64]:
    return _numbers(column.dt.total_seconds())


def _dates(column: pd.Series) -> NDArray[np.float64]:
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    times = pd.to_datetime(column, errors="coerce", utc=True, format="ISO8601")
    days = (times.dt.tz_localize(None).to_numpy("M8[s]") - np.datetime64(0, "s")) / np.timedelta64(
        1, "D"
    )
    cycles = [times.dt.month, times.dt.day_of_week, times.dt.hour]
    return np.column_stack([days, *(part.to_numpy(float, na_value=np.nan) for part in cycles)])


def _category_rule(texts: pd.Series) -> ColumnRule:
    counts = texts.value_counts(sort=False).sort_index()
    common = counts.sort_values(ascending=False, kind="stable").index[:MOST_CATEGORIES]

    def one_hot(column: pd.Series) -> Any:
        codes = common.get_indexer(_texts(column))
        rows = np.flatnonzero(codes >= 0)  # a rare, unseen or missing value is all zeros
        shape = (len(column), len(common))
        return sparse.csr_matrix((np.ones(len(rows)), (rows, codes[rows])), shape=shape)

    return one_hot
