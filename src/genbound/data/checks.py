"""Signs that the rows are not independent draws, or that the features give the label away."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from genbound.data.dataset import Dataset
from genbound.data.duplicates import repeated_rows
from genbound.data.wording import listing
from genbound.errors import Caution

HEAD = 200  # a whole column is examined only if its first rows give cause
MIN_PATTERN_ROWS = 12  # fewer values are distinct or sorted by chance
MIN_GROUPS = 5
UNIX_TIMES = ((6e8, 4e9), (6e11, 4e12))  # 1989 to 2096, in seconds and in milliseconds

ID_WORDS = {"id", "uuid", "guid", "identifier"}
UNIT_WORDS = {
    "patient", "subject", "participant", "user", "customer", "client", "speaker", "household",
    "student", "person", "session", "account", "author", "donor",
}  # fmt: skip
DATE_WORDS = {"date", "datetime", "timestamp"}
TIME_WORDS = {"time", "year", "quarter", "month", "week", "day", "hour"}
DATE_TEXT = r"\d{4}[-/]\d\d?[-/]\d\d?(?:[T ].*)?|\d\d?[-/.]\d\d?[-/.]\d{4}(?: .*)?|\d{4}-[01]\d"
CODE_TEXT = r"[A-Za-z]{1,12}[-_ ]?\d{2,}"


def check_rows(dataset: Dataset) -> list[Caution]:
    """A named warning for each sign found. No row and no column is ever dropped."""
    ids, times, units, leaks = [], [], [], []
    for name, column in _columns(dataset):
        if _equals_label(column, dataset):
            leaks.append(name)
        elif _is_time(name, column):
            times.append(name)
        elif _is_row_id(name, column):
            ids.append(name)
        elif dataset.groups is None and _is_group_id(name, column):
            units.append(name)
    for level in range(dataset.index.nlevels):
        index = dataset.index.get_level_values(level)
        if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex):
            times.append(index.name or "index")
        elif dataset.groups is None and index.name is not None and not index.is_unique:
            units.append(index.name)

    cautions = _duplicates(dataset)
    if ids:
        message = (
            f"{_subject(ids, 'looks', 'look')} like a row ID, by which a learner can memorize "
            "rows or exploit their order. If so, move it from X to the index (--id-column)."
        )
        cautions.append(Caution("id_column", message))
    if times:
        message = (
            f"{_subject(times, 'looks', 'look')} like time. Random splits mix past and future, "
            "so the figures say nothing of later rows, and the guarantees fail if neighbouring "
            "rows depend on each other. Keep each period together with groups= (--groups), and "
            "test on later rows too."
        )
        cautions.append(Caution("time_order", message, doubts_guarantee=True))
    if units:
        message = (
            f"{_subject(units, 'looks', 'look')} like an ID that repeats. If rows that share it "
            "come from one source, such as a patient, they straddle the split and hide the gap. "
            "Keep them together with groups= (--groups)."
        )
        cautions.append(Caution("possible_groups", message, doubts_guarantee=True))
    if leaks:
        message = (
            f"{_subject(leaks, 'equals', 'equal')} the label in every row, so the learner is "
            "given the answer. Remove it from X (--ignore)."
        )
        cautions.append(Caution("target_in_features", message))
    return cautions


def _subject(names: list[Any], singular: str, plural: str) -> str:
    if len(names) == 1:
        return f"Column {listing(names)} {singular}"
    return f"Columns {listing(names)} {plural}"


def _duplicates(dataset: Dataset) -> list[Caution]:
    repeats = repeated_rows(dataset)
    if not len(repeats):
        return []
    where = "" if dataset.groups is None else " of another group"
    message = (
        f"The features and label of an earlier row{where} recur in {len(repeats):,} of "
        f"{len(dataset):,} rows ({listing(repeats, 3)}; counted from 0). Copies straddle the "
        "split and hide the gap. If they are copies of one record, remove them or keep them "
        "together with groups= (--groups). Chance repeats in discrete data do no harm, and "
        "must stay."
    )
    return [Caution("duplicate_rows", message, doubts_guarantee=True)]


def _columns(dataset: Dataset) -> Iterator[tuple[Any, pd.Series]]:
    """The columns worth a look. A matrix may have millions, so they are sifted all at once."""
    X = dataset.X
    if isinstance(X, pd.DataFrame):
        for name, column in X.items():
            categorical = isinstance(column.dtype, pd.CategoricalDtype)
            yield name, column.astype(object).infer_objects() if categorical else column
    elif sparse.issparse(X):
        filled = np.bincount(X.indices[X.data != 0], minlength=X.shape[1])
        sizes = [len(dataset), len(dataset) - 1, int(np.count_nonzero(dataset.targets))]
        places = np.flatnonzero(np.isin(filled, sizes))
        for place in places[_give_cause(X[:HEAD][:, places].toarray(), dataset)]:
            yield int(place), pd.Series(X[:, [place]].toarray().ravel())
    elif X.ndim <= 2:
        X = X.reshape(len(X), -1)
        numeric = X.dtype.kind in "biuf"
        for place in np.flatnonzero(_give_cause(X[:HEAD], dataset) if numeric else [1] * len(X.T)):
            yield int(place), pd.Series(X[:, place]).infer_objects()


def _give_cause(head: Any, dataset: Dataset) -> Any:
    ordered = np.sort(head, axis=0)
    whole = (head == np.round(head)).all(axis=0) if head.dtype.kind == "f" else True
    cause = whole & (ordered[1:] != ordered[:-1]).all(axis=0)
    cause |= ordered[0].astype(np.float64) >= UNIX_TIMES[0][0]
    for labels in (dataset.y, dataset.targets):
        if labels.dtype.kind != "O":
            cause |= (head == labels[:HEAD, None]).all(axis=0)
    return cause


def _name_words(name: Any) -> list[str]:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(name))
    return re.findall(r"[a-z]+", spaced.lower())


def _is_named_as_id(name: Any) -> bool:
    words = _name_words(name)
    if ID_WORDS.intersection(words[:1] + words[-1:]):
        return True
    return re.sub(r"(id|no|nr|number|code|name)$", "", "".join(words)) in UNIT_WORDS


def _is_number(column: pd.Series) -> bool:
    return column.dtype.kind in "iuf"


def _is_whole(column: pd.Series) -> bool:
    if not _is_number(column):
        return False
    values = column.to_numpy(dtype=np.float64, na_value=np.nan)
    return bool(((values == np.round(values)) | np.isnan(values)).all())


def _head_text(column: pd.Series) -> pd.Series | None:
    if column.dtype.kind not in "OU":
        return None
    head = column.iloc[:HEAD].dropna().astype(object)
    return head if pd.api.types.infer_dtype(head) == "string" else None


def _is_sorted(column: pd.Series) -> bool:
    if len(column) < MIN_PATTERN_ROWS or column.hasnans or column.iloc[0] == column.iloc[-1]:
        return False
    return bool(column.is_monotonic_increasing or column.is_monotonic_decreasing)


def _equals_label(column: pd.Series, dataset: Dataset) -> bool:
    first = column.iloc[0]
    if not np.isscalar(first) or column.hasnans:
        return False
    return any(
        first == labels[0] and (column.to_numpy(dtype=object) == labels).all()
        for labels in (dataset.y, dataset.targets)
    )


def _is_time(name: Any, column: pd.Series) -> bool:
    if column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype):
        return True
    words = _name_words(name)
    if _is_number(column):
        if DATE_WORDS.intersection(words[-1:]) and (column.iloc[:HEAD] > 1000).any():
            return True
        if not _is_sorted(column.iloc[:HEAD]) and not TIME_WORDS.intersection(words):
            return False
        first = column.iloc[0]
        unix = not pd.isna(first) and any(low < first < high for low, high in UNIX_TIMES)
        timelike = (unix and not _is_named_as_id(name)) or (TIME_WORDS | DATE_WORDS) & set(words)
        return bool(timelike) and _is_sorted(column)
    text = _head_text(column)
    if text is not None:
        named = DATE_WORDS.intersection(words) and text.str.contains(r"\d").all()
        return bool(named or text.str.fullmatch(DATE_TEXT).all())
    head = column.iloc[:HEAD].dropna().astype(object)
    return pd.api.types.infer_dtype(head) in ("date", "datetime")


def _is_row_id(name: Any, column: pd.Series) -> bool:
    head, text, named = column.iloc[:HEAD], _head_text(column), _is_named_as_id(name)
    if (text is None and not _is_whole(head)) or not head.is_unique:
        return False
    if named:
        return bool(column.is_unique)
    if len(column) < MIN_PATTERN_ROWS:
        return False
    if text is not None:  # sentences are distinct too, but are meant as features
        return not text.str.contains(r"\s").any() and bool(column.is_unique)
    if not _is_whole(column) or not column.is_unique:
        return False
    return float(column.max()) - float(column.min()) < 1.5 * len(column) or _is_sorted(column)


def _is_group_id(name: Any, column: pd.Series) -> bool:
    text = _head_text(column)
    if _is_named_as_id(name) and (text is not None or _is_whole(column.iloc[:HEAD])):
        fewest = MIN_GROUPS
    elif text is not None and text.str.fullmatch(CODE_TEXT).all():
        fewest = 4 * MIN_GROUPS
    else:
        return False
    return bool(fewest <= column.nunique() < column.count())
