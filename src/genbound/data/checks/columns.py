"""Which columns of the user's table look like a time, a row's ID or an ID that repeats.

These are guesses from names and values. `dependence.py` asks whether the rows bear them out.
"""

import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from genbound.data.dataset import Dataset, Features

Role = Literal["time", "row_id", "group_id", "repeating"]

HEAD = 200  # A whole column is examined only if its first rows give cause.
_WIDE = 200  # Of more columns than this, only those are examined whose names or heads give cause.
_FEWEST_ROWS = 12  # Fewer values are distinct, or sorted, by chance.
_FEWEST_GROUPS = 5
_UNIX_TIMES = ((6e8, 4e9), (6e11, 4e12))  # 1989 to 2096, in seconds and in milliseconds

_ID_WORDS = {"id", "uuid", "guid", "identifier", "mrn", "pid", "ptid", "subjid", "usubjid"}
_UNIT_WORDS = {
    "patient", "subject", "participant", "user", "customer", "client", "speaker", "household",
    "student", "person", "session", "account", "author", "donor", "animal",
}  # fmt: skip
_DATE_WORDS = {"date", "datetime", "timestamp"}
# Up to these values a column may be a place in a cycle, such as the month of the year.
_CYCLES = {
    "time": 24, "hour": 24, "day": 31, "week": 53, "month": 12, "quarter": 4, "year": 0,
    "period": 0,
}  # fmt: skip
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE_FORMS = (
    r"\d{4}[-/.]\d\d?[-/.]\d\d?",  # 2019-01-31
    r"\d\d?[-/.]\d\d?[-/.](?:\d\d){1,2}",  # 31/01/19
    rf"(?:\d\d?[-/ ]?)?{_MONTH}[-/ ,]*(?:\d\d){{1,2}}",  # 31Jan2019, Jan-19
    rf"{_MONTH} \d\d?,? \d{{4}}",  # January 31, 2019
    r"\d{4}(?:-[01]\d|[- ]?[QW]\d\d?)",  # 2019-01, 2019Q1
)
_DATE_TEXT = f"(?:{'|'.join(_DATE_FORMS)})(?:[T :].*)?"
_CODE_TEXT = r"[A-Za-z]{1,12}[-_ ]?\d{2,}"


@dataclass(frozen=True)
class TellingColumn:
    """A column by which rows might belong together.

    Attributes:
        name: the column's name, or its place in an array.
        role: what the column looks like. "repeating" is any column with ten or more values that
            recur, as an ID's would.
        is_feature: whether the learner sees the column.
        ranks: for each row, the place of its value among the sorted values, or -1 for a gap.
    """

    name: Any
    role: Role
    is_feature: bool
    ranks: NDArray[np.intp]


def telling_columns(dataset: Dataset) -> list[TellingColumn]:
    """Return the telling columns among the features, the columns set aside and the index."""
    found = []
    features = [(name, column, True) for name, column in _feature_columns(dataset.X)]
    others = [(name, column, False) for name, column in _other_columns(dataset)]
    for name, column, is_feature in features + others:
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = column.astype(object).infer_objects()
        if column.dtype.kind == "O" and _head_text(column) is None and not _holds_dates(column):
            continue  # lists, images and the like
        role = _role(name, column, names_rows=not is_feature and name in dataset.index.names)
        if role is not None:
            found.append(TellingColumn(name, role, is_feature, _ranks(column, role)))
    return found


def _feature_columns(X: Features) -> Iterator[tuple[Any, pd.Series]]:
    """Yield the features that are worth a look. There may be millions of them."""
    if isinstance(X, pd.DataFrame):
        examined = np.ones(X.shape[1], dtype=bool)
        if X.shape[1] > _WIDE:
            numeric = np.array([dtype.kind in "biuf" for dtype in X.dtypes])
            head = X.iloc[:HEAD, numeric].to_numpy(np.float64, na_value=np.nan)
            examined[numeric] = _look_like_counters(head)
            examined |= [_has_telling_name(name) for name in X.columns]
        for place in np.flatnonzero(examined):
            yield X.columns[place], X.iloc[:, place]
    elif sparse.issparse(X):
        filled = np.bincount(X.indices[X.data != 0], minlength=X.shape[1])
        places = np.flatnonzero(filled >= X.shape[0] - 1)
        for place in places[_look_like_counters(X[:HEAD][:, places].toarray())]:
            yield int(place), pd.Series(X[:, [place]].toarray().ravel())
    elif X.ndim <= 2:
        X = X.reshape(len(X), -1)
        is_wide = X.shape[1] > _WIDE and X.dtype.kind in "biuf"
        places = np.flatnonzero(_look_like_counters(X[:HEAD])) if is_wide else np.arange(len(X.T))
        for place in places:
            yield int(place), pd.Series(X[:, place]).infer_objects()


def _other_columns(dataset: Dataset) -> Iterator[tuple[Any, pd.Series]]:
    """Yield the columns that the learner does not see, except for the labels."""
    for name, read in dataset.aside.items():
        column = pd.Series(read())
        if not np.array_equal(column.iloc[:HEAD].astype(str), dataset.y[:HEAD].astype(str)):
            yield name, column
    if not isinstance(dataset.index, pd.RangeIndex):
        for level, name in enumerate(dataset.index.names):
            if name not in dataset.aside:
                yield name or "index", pd.Series(dataset.index.get_level_values(level))


def _look_like_counters(head: NDArray[Any]) -> NDArray[np.bool_]:
    """Return, for each column of the first rows, whether it could be a row's ID or a time."""
    ordered = np.sort(head.astype(np.float64), axis=0)
    whole = ((ordered == np.round(ordered)) | np.isnan(ordered)).all(axis=0)
    distinct = (ordered[1:] != ordered[:-1]).all(axis=0)
    evenly = _rises_evenly(head[:_FEWEST_ROWS])
    return np.asarray((whole & distinct) | evenly | (ordered[0] >= _UNIX_TIMES[0][0]))


def _role(name: Any, column: pd.Series, *, names_rows: bool) -> Role | None:
    """Return what a column looks like. `names_rows` says that the user gave it as the IDs."""
    if _is_time(name, column):
        return "time"
    if _is_row_id(name, column):
        return "row_id"
    if _is_group_id(name, column) or (names_rows and not column.is_unique):
        return "group_id"
    if _repeats_like_an_id(column):
        return "repeating"
    return None


def _ranks(column: pd.Series, role: Role) -> NDArray[np.intp]:
    """Return each value's place in the column's natural order, in which P9 comes before P10."""
    if column.dtype.kind not in "OU" or _holds_dates(column):
        return np.asarray(pd.factorize(column, sort=True)[0])
    codes, values = pd.factorize(column)
    texts = pd.Series(values, dtype=object).astype(str)
    keys = _parsed_dates(texts) if role == "time" else None
    if keys is None:
        keys = texts.str.replace(r"\d+", lambda digits: digits[0].zfill(20), regex=True)
    ranks = keys.rank(method="first").to_numpy(np.intp) - 1
    return np.where(codes < 0, -1, ranks[codes])


def _parsed_dates(texts: pd.Series) -> pd.Series | None:
    """Return the texts as dates, with the day or the month first, or None if neither fits all."""
    for day_first, form in ((False, None), (True, None), (False, "mixed")):
        with warnings.catch_warnings(action="ignore"):  # pandas warns as it guesses the format
            dates = pd.to_datetime(
                texts, errors="coerce", dayfirst=day_first, format=form, utc=True
            )
        if not dates.hasnans:
            return dates
    return None


def _name_words(name: Any) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))
    return re.findall(r"[a-z]+", spaced.lower())


def is_named_as_id(name: Any) -> bool:
    """Return whether a column's name, such as `patient_id` or `subject`, is that of an ID."""
    words = _name_words(name)
    if _ID_WORDS.intersection(words[:1] + words[-1:]):
        return True
    return re.sub(r"(id|no|nr|number|code|name)$", "", "".join(words)) in _UNIT_WORDS


def _has_telling_name(name: Any) -> bool:
    return is_named_as_id(name) or not (_CYCLES.keys() | _DATE_WORDS).isdisjoint(_name_words(name))


def _is_number(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


def _is_whole(column: pd.Series) -> bool:
    if not _is_number(column):
        return False
    values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    return bool(((values == np.round(values)) | np.isnan(values)).all())


def _head_text(column: pd.Series) -> pd.Series | None:
    """Return the first values of a column of text, or None for any other column."""
    if column.dtype.kind not in "OU":
        return None
    head = column.iloc[:HEAD].dropna().astype(object)
    return head if pd.api.types.infer_dtype(head) == "string" else None


def _holds_dates(column: pd.Series) -> bool:
    if column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype):
        return True
    return pd.api.types.infer_dtype(column.iloc[:HEAD].dropna()) in ("date", "datetime")


def _is_sorted(column: pd.Series) -> bool:
    if len(column) < _FEWEST_ROWS or column.hasnans or column.iloc[0] == column.iloc[-1]:
        return False
    return bool(column.is_monotonic_increasing or column.is_monotonic_decreasing)


def _rises_evenly(values: NDArray[Any]) -> Any:
    """Return, for each column, whether it is the row number, scaled, shifted or rounded."""
    with np.errstate(invalid="ignore", over="ignore"):
        steps = np.diff(values.astype(np.float64), axis=0)
        even = (np.abs(steps - steps[:1]) < np.abs(steps[:1]) / 2).all(axis=0)
    return even & (len(values) >= _FEWEST_ROWS)


def _is_time(name: Any, column: pd.Series) -> bool:
    if _holds_dates(column):
        return True
    if _is_number(column):
        return _counts_time(name, column)
    text = _head_text(column)
    if text is None:
        return False
    if _DATE_WORDS.intersection(_name_words(name)) and text.str.contains(r"\d").all():
        return True
    return bool(text.str.fullmatch(_DATE_TEXT, case=False).all())


def _counts_time(name: Any, column: pd.Series) -> bool:
    """Return whether these numbers are points in time. Durations and weekdays are not."""
    words, low, high = _name_words(name), column.min(), column.max()
    if pd.isna(low) or is_named_as_id(name):
        return False
    if any(first < low and high < last for first, last in _UNIX_TIMES):
        return True
    if _DATE_WORDS.intersection(words[-1:]) or _spells_dates(column):
        return True
    if words[-1:] == ["year"] and 1800 < low <= high < 2200:
        return True
    unit = [word for word in words if word not in ("index", "number", "no", "nr")]
    if len(unit) == 1 and unit[0] in _CYCLES and high > _CYCLES[unit[0]]:
        return True
    return not _CYCLES.keys().isdisjoint(words) and _is_sorted(column)


def _spells_dates(column: pd.Series) -> bool:
    """Return whether these numbers are dates or months, written as 20190131 or 201901."""
    head = column.iloc[:HEAD].dropna()
    if not _is_whole(head) or not 190_001 <= head.min() <= head.max() <= 21_001_231:
        return False
    texts = head.astype(np.int64).astype(str)
    return bool(texts.str.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])([0-3]\d)?").all())


def _is_row_id(name: Any, column: pd.Series) -> bool:
    head, text = column.iloc[:HEAD], _head_text(column)
    if _is_number(column) and _rises_evenly(head.to_numpy(np.float64, na_value=np.nan)):
        return True
    if (text is None and not _is_whole(head)) or not head.is_unique or not column.is_unique:
        return False
    if is_named_as_id(name):
        return True
    if len(column) < _FEWEST_ROWS:
        return False
    if text is not None:  # Sentences are distinct too, but are meant as features.
        return not text.str.contains(r"\s").any()
    is_dense = float(column.max()) - float(column.min()) < 1.5 * len(column)
    return _is_whole(column) and (is_dense or _is_sorted(column))


def _is_group_id(name: Any, column: pd.Series) -> bool:
    text = _head_text(column)
    if is_named_as_id(name) and (text is not None or _is_whole(column.iloc[:HEAD])):
        fewest = _FEWEST_GROUPS
    elif text is not None and text.str.fullmatch(_CODE_TEXT).all():
        fewest = 4 * _FEWEST_GROUPS
    else:
        return False
    return bool(fewest <= column.nunique() < column.count())


def _repeats_like_an_id(column: pd.Series) -> bool:
    """Return whether at least ten values recur, and none fills a quarter of the rows."""
    head = column.iloc[: 10 * HEAD]
    if _is_number(column) and not _is_whole(head) and head.is_unique:
        return False
    sizes = column.value_counts()
    return bool((sizes > 1).sum() >= 10 and sizes.max() < len(column) / 4)
