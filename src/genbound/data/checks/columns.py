"""Find the *telling* columns: those that look like a time, a row's ID or an ID that repeats.

These are guesses from names and values. `dependence.py` tests whether the rows confirm them.
"""

import math
import re
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from genbound.data.checks.features import feature_columns, sift_columns
from genbound.data.checks.texts import UNSPACED
from genbound.data.dataset import Dataset, Features

Role = Literal["time", "row_id", "group_id", "repeating"]

_HEAD = 200  # A column's *head* is this many first rows. They decide whether the rest is examined.
# In a wider table, a column is examined only if its name or its head suggests an ID or a time.
_WIDE = 200
_FEWEST_ROWS = 12  # Fewer values may be distinct, or sorted, by chance.
_FEWEST_GROUPS = 5
_UNIX_TIMES = ((6e8, 4e9), (6e11, 4e12))  # 1989 to 2096, in seconds and in milliseconds

_ID_WORDS = {"id", "uuid", "guid", "identifier", "mrn", "pid", "ptid", "subjid", "usubjid"}
# These name someone or something that may have several rows.
_UNIT_WORDS = {
    "patient", "subject", "participant", "user", "customer", "client", "speaker", "household",
    "student", "person", "session", "account", "author", "donor", "animal",
}  # fmt: skip
_DATE_WORDS = {"date", "datetime", "timestamp"}
# For each unit of time, this is its largest value within a cycle, as 12 is for the months of a
# year. A column with larger values counts the time since some start.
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
_CODE_TEXT = r"[A-Za-z]{1,12}[-_ ]?\d{2,}"  # P017


@dataclass(frozen=True)
class TellingColumn:
    """A telling column looks like a time or an ID, and so may show which rows belong together.

    Attributes:
        name: the column's name, or its place in an array.
        role: what the column looks like. "repeating" is any column with ten or more values that
            recur, as an ID's would.
        is_feature: whether the learner sees the column.
        ranks: for each row, the place of its value among the sorted values, or -1 if missing.
    """

    name: Any
    role: Role
    is_feature: bool
    ranks: NDArray[np.intp]


def telling_columns(dataset: Dataset) -> list[TellingColumn]:
    """Return the telling columns among the features, the other columns and the index."""
    telling = []
    features = [(column.name, column, True) for column in _examined_features(dataset.X)]
    others = [(name, column, False) for name, column in _other_columns(dataset)]
    for name, column, is_feature in features + others:
        if isinstance(column.dtype, pd.CategoricalDtype):
            column = column.astype(object).infer_objects()
        if column.dtype.kind == "O" and _head_text(column) is None and not _holds_dates(column):
            continue  # lists, images and the like
        # The role says what the column looks like, such as "time", and is None for most columns.
        role = _role(name, column, is_index=not is_feature and name in dataset.index.names)
        if role is not None:
            telling.append(TellingColumn(name, role, is_feature, _ranks(column, role)))
    return telling


def _examined_features(X: Features) -> Iterable[pd.Series]:
    """Return the features of a narrow table, or those of a wide one that could be IDs or times."""
    if X.ndim > 2:  # images
        return []
    if not sparse.issparse(X) and math.prod(X.shape[1:]) <= _WIDE:
        return feature_columns(X)
    rows = X.shape[0]
    examined = sift_columns(X, slice(_HEAD), _look_like_counters, nonzeros=[rows - 1, rows])
    if isinstance(X, pd.DataFrame):
        examined |= [_has_telling_name(name) for name in X.columns]
    return feature_columns(X, examined)


def _other_columns(dataset: Dataset) -> Iterator[tuple[Any, pd.Series]]:
    """Yield the columns that the learner does not see, except for the labels."""
    for name, read in dataset.aside.items():
        column = pd.Series(read())
        head = column.iloc[:_HEAD].astype(str)
        if dataset.y is None or not np.array_equal(head, dataset.y[:_HEAD].astype(str)):
            yield name, column
    if not isinstance(dataset.index, pd.RangeIndex):
        for level, name in enumerate(dataset.index.names):
            if name not in dataset.aside:
                yield name or "index", pd.Series(dataset.index.get_level_values(level))


def _look_like_counters(head: NDArray[Any]) -> NDArray[np.bool_]:
    """Return, for each column of the first rows, whether it could be a row's ID or a time."""
    # It could if it has distinct whole numbers, or even steps, or numbers as large as Unix times.
    ordered = np.sort(head, axis=0)
    whole = ((ordered == np.round(ordered)) | np.isnan(ordered)).all(axis=0)
    distinct = (ordered[1:] != ordered[:-1]).all(axis=0)
    evenly = _rises_evenly(head[:_FEWEST_ROWS])
    return np.asarray((whole & distinct) | evenly | (ordered[0] >= _UNIX_TIMES[0][0]))


def _role(name: Any, column: pd.Series, *, is_index: bool) -> Role | None:
    """Return what a column looks like, or None. `is_index` says that it holds the rows' IDs."""
    if _is_time(name, column):
        return "time"
    if _is_row_id(name, column):
        return "row_id"
    if _is_group_id(name, column) or (is_index and not column.is_unique):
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
    if keys is None:  # Padded with zeros, the numbers within the texts sort by their value.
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
    """Return the lower-case words of a name, such as "patient" and "id" for `patientId`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))
    return re.findall(r"[a-z]+", spaced.lower())


def is_named_as_id(name: Any) -> bool:
    """Return whether a column's name, such as `patient_id` or `subject`, is that of an ID."""
    words = _name_words(name)
    if _ID_WORDS.intersection(words[:1] + words[-1:]):
        return True
    return re.sub(r"(id|no|nr|number|code|name)$", "", "".join(words)) in _UNIT_WORDS


def _has_telling_name(name: Any) -> bool:
    """Return whether a column is named like an ID, a date or a unit of time."""
    return is_named_as_id(name) or not (_CYCLES.keys() | _DATE_WORDS).isdisjoint(_name_words(name))


def _is_number(column: pd.Series) -> bool:
    """Return whether a column's type is integer or floating-point."""
    return column.dtype.kind in "iuf"


def _is_whole(column: pd.Series) -> bool:
    """Return whether a column holds only whole numbers and missing values."""
    if not _is_number(column):
        return False
    values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    return bool(((values == np.round(values)) | np.isnan(values)).all())


def _head_text(column: pd.Series) -> pd.Series | None:
    """Return the first values of a column of text, or None for any other column."""
    if column.dtype.kind not in "OU":
        return None
    head = column.iloc[:_HEAD].dropna().astype(object)
    return head if pd.api.types.infer_dtype(head) == "string" else None


def _holds_dates(column: pd.Series) -> bool:
    """Return whether a column's values have a type for dates. Dates written as text do not."""
    if column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype):
        return True
    return pd.api.types.infer_dtype(column.iloc[:_HEAD].dropna()) in ("date", "datetime")


def _is_sorted(column: pd.Series) -> bool:
    """Return whether a column only rises or only falls, and is too long to do so by chance."""
    if len(column) < _FEWEST_ROWS or column.hasnans or column.iloc[0] == column.iloc[-1]:
        return False
    return bool(column.is_monotonic_increasing or column.is_monotonic_decreasing)


def _rises_evenly(values: NDArray[Any]) -> Any:
    """Return, for each column, whether it is the row number, scaled, shifted or rounded."""
    # Every step must differ from the first step by less than half of the first step.
    with np.errstate(invalid="ignore", over="ignore"):
        steps = np.diff(values, axis=0)
        even = (np.abs(steps - steps[:1]) < np.abs(steps[:1]) / 2).all(axis=0)
    return even & (len(values) >= _FEWEST_ROWS)


def _is_time(name: Any, column: pd.Series) -> bool:
    """Return whether a column holds points in time, as dates, numbers or text."""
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
    # Numbers in these ranges are taken for seconds or milliseconds since 1970.
    if any(first < low and high < last for first, last in _UNIX_TIMES):
        return True
    if _DATE_WORDS.intersection(words[-1:]) or _spells_dates(column):
        return True
    if words[-1:] == ["year"] and 1800 < low <= high < 2200:
        return True
    # A column such as "month" counts time if it goes beyond one cycle, here beyond 12.
    unit = [word for word in words if word not in ("index", "number", "no", "nr")]
    if len(unit) == 1 and unit[0] in _CYCLES and high > _CYCLES[unit[0]]:
        return True
    # Any other name with a unit of time in it counts only if the column is sorted.
    return not _CYCLES.keys().isdisjoint(words) and _is_sorted(column)


def _spells_dates(column: pd.Series) -> bool:
    """Return whether these numbers are dates or months, written as 20190131 or 201901."""
    head = column.iloc[:_HEAD].dropna()
    if not _is_whole(head) or not 190_001 <= head.min() <= head.max() <= 21_001_231:
        return False
    texts = head.astype(np.int64).astype(str)
    return bool(texts.str.fullmatch(r"(19|20)\d\d(0[1-9]|1[0-2])([0-3]\d)?").all())


def _is_row_id(name: Any, column: pd.Series) -> bool:
    """Return whether a column counts the rows, or gives each row a number or code of its own."""
    head, text = column.iloc[:_HEAD], _head_text(column)
    if _is_number(column) and _rises_evenly(head.to_numpy(np.float64, na_value=np.nan)):
        return True
    is_prose = text is not None and text.str.contains(rf"[\s{UNSPACED}]").any()
    if is_prose and not is_named_as_id(name):  # Prose is distinct too, but is not an ID.
        return False
    if (text is None and not _is_whole(head)) or not head.is_unique or not column.is_unique:
        return False
    if is_named_as_id(name):
        return True
    if len(column) < _FEWEST_ROWS:
        return False
    if text is not None:
        return True
    # Whole numbers such as prices are distinct too, but neither sorted nor close together.
    is_dense = float(column.max()) - float(column.min()) < 1.5 * len(column)
    return _is_whole(column) and (is_dense or _is_sorted(column))


def _is_group_id(name: Any, column: pd.Series) -> bool:
    """Return whether a column's values recur, and it is named as an ID or has codes like P017."""
    text = _head_text(column)
    if is_named_as_id(name) and (text is not None or _is_whole(column.iloc[:_HEAD])):
        fewest = _FEWEST_GROUPS
    elif text is not None and text.str.fullmatch(_CODE_TEXT).all():
        fewest = 4 * _FEWEST_GROUPS  # Without the name of an ID, a few codes are just categories.
    else:
        return False
    return bool(fewest <= column.nunique() < column.count())


def _repeats_like_an_id(column: pd.Series) -> bool:
    """Return whether at least ten values recur, and none fills a quarter of the rows."""
    head = column.iloc[: 10 * _HEAD]
    # Continuous measurements are ruled out early, since counting all their values is slow.
    if _is_number(column) and not _is_whole(head) and head.is_unique:
        return False
    sizes = column.value_counts()
    return bool((sizes > 1).sum() >= 10 and sizes.max() < len(column) / 4)
