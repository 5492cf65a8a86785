"""Signs that the rows are not independent draws, or that the features give the label away."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from genbound.data.dataset import Dataset, Features
from genbound.data.fingerprint import (
    CHUNK_CELLS,
    canonical_column,
    canonical_csr,
    canonical_numbers,
    row_chunks,
)
from genbound.data.wording import listing
from genbound.errors import Caution

Hashes = NDArray[np.uint64]

HEAD = 200  # a whole column is examined only if its first rows give cause
MIN_PATTERN_ROWS = 12  # fewer values are distinct or sorted by chance
MIN_GROUPS = 5
_HARMLESS = ", too little to put the guarantee in doubt"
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
        elif _is_group_id(name, column) and _crosses_groups(column, dataset):
            units.append(name)
    for level in range(dataset.index.nlevels):
        index = dataset.index.get_level_values(level)
        if isinstance(index, pd.DatetimeIndex | pd.PeriodIndex):
            times.append(index.name or "index")
        elif index.name is not None and _crosses_groups(index, dataset):
            units.append(index.name)

    cautions = _duplicates(dataset)
    if ids:
        message = (
            f"{_subject(ids, 'looks', 'look')} like a row ID, by which a learner can memorize "
            "rows or exploit their order. New rows have other IDs, so they may fare far worse "
            "than held-out ones. If it is one, move it from X to the index (--id-column)."
        )
        cautions.append(Caution("id_column", message, doubts_guarantee=True))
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
        cautions.append(Caution("target_in_features", message, doubts_guarantee=True))
    return cautions


def reconsidered(
    stored: Iterable[Caution], loss: float = 0.5, units: int | None = None
) -> list[Caution]:
    """A folder's warnings, each with the doubt that it casts today, whichever version wrote it.

    The lower the `loss`, the fewer copies among the rows or groups it takes to matter.
    """

    def judged(caution: Caution) -> Caution:
        message, doubts = caution.message, caution.doubts_guarantee
        counted = re.search(r"an earlier row recur in ([\d,]+) of ([\d,]+)", message)
        stated = re.search(r"by up to about ([\d.e-]*\d)", message)
        if caution.name == "duplicate_rows" and counted:
            repeats, rows = (int(count.replace(",", "")) for count in counted.groups())
            doubts = _moves_the_loss(repeats / rows, rows, loss)
        elif caution.name == "duplicate_rows" and stated and units:
            doubts = doubts or _moves_the_loss(float(stated[1]), units, loss)
        doubts |= caution.name in ("id_column", "target_in_features", "random_transform")
        return Caution(caution.name, message.replace(_HARMLESS, "") if doubts else message, doubts)

    return list(map(judged, stored))


def _subject(names: list[Any], singular: str, plural: str) -> str:
    if len(names) == 1:
        return f"Column {listing(names)} {singular}"
    return f"Columns {listing(names)} {plural}"


def _columns(dataset: Dataset) -> Iterator[tuple[Any, pd.Series]]:
    """The columns worth a look. There may be millions, so numbers are sifted all at once."""
    X = dataset.X
    if isinstance(X, pd.DataFrame):
        numbers = np.array([_is_plain(dtype) for dtype in X.dtypes], dtype=bool)
        looked_at = np.array([_is_telling(name) for name in X.columns], dtype=bool) | ~numbers
        looked_at[numbers] |= _give_cause(X.iloc[:HEAD, numbers].to_numpy(np.float64), dataset)
        for place in np.flatnonzero(looked_at):
            name, column = X.columns[place], X.iloc[:, place]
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
    whole = (
        ((head == np.round(head)) | np.isnan(head)).all(axis=0) if head.dtype.kind == "f" else True
    )
    cause = whole & (ordered[1:] != ordered[:-1]).all(axis=0)
    cause |= _rises_evenly(head[:MIN_PATTERN_ROWS])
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


def _is_telling(name: Any) -> bool:
    return _is_named_as_id(name) or not (TIME_WORDS | DATE_WORDS).isdisjoint(_name_words(name))


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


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


def _rises_evenly(values: NDArray[Any]) -> Any:
    """For each column: is it the row number, scaled, shifted or rounded?"""
    with np.errstate(invalid="ignore", over="ignore"):
        steps = np.diff(values.astype(np.float64), axis=0)
        even = (np.abs(steps - steps[:1]) < np.abs(steps[:1]) / 2).all(axis=0)
    return even & (len(values) >= MIN_PATTERN_ROWS)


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
    if _is_number(column) and _rises_evenly(head.to_numpy(np.float64, na_value=np.nan)):
        return True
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


def _crosses_groups(ids: pd.Series | pd.Index, dataset: Dataset) -> bool:
    """Whether rows that share an ID can fall on both sides of a split."""
    groups = np.arange(len(dataset)) if dataset.groups is None else dataset.groups
    pairs = pd.DataFrame({"id": np.asarray(ids), "group": groups}).dropna().drop_duplicates()
    return not pairs["id"].is_unique


def _duplicates(dataset: Dataset) -> list[Caution]:
    later, earlier = repeated_rows(dataset)
    if not len(later):
        return []
    groups = np.arange(len(dataset)) if dataset.groups is None else dataset.groups
    sizes = np.bincount(groups)
    # A held-out row that has a copy meets it in about half the trainings.
    share = max(float(np.sum(1 / sizes[groups[rows]])) for rows in (later, earlier)) / len(sizes)
    matters = _moves_the_loss(share, len(sizes))
    where = "" if dataset.groups is None else " of another group"
    message = (
        f"The features and label of an earlier row{where} recur in {len(later):,} of "
        f"{len(dataset):,} rows ({listing(later, 3)}; counted from 0). Copies straddle the "
        f"split and hide the gap: these can lower the held-out loss by up to about {share:.2g}"
        f"{'' if matters else _HARMLESS}. If they are copies "
        "of one record, remove them or keep them together with groups= (--groups). Chance "
        "repeats in discrete data do no harm, and must stay."
    )
    return [Caution("duplicate_rows", message, doubts_guarantee=matters)]


def _moves_the_loss(share: float, units: int, loss: float = 0.5) -> bool:
    """By over a third of the loss's standard error on half the units, and by over two units."""
    loss = min(max(loss, 16 / units), 0.5)
    return bool(share > np.sqrt(loss * (1 - loss) / units) / 2)


def repeated_rows(dataset: Dataset) -> list[NDArray[np.intp]]:
    """The rows with the features and the label of an earlier row of another group, and those
    with a later one's. Rows are compared by a 64-bit hash."""
    hashes = _mix(_feature_hashes(dataset.X)) + canonical_numbers(dataset.targets).view(np.uint64)
    hashes = _mix(hashes)
    found = []
    for kept in ("first", "last"):
        repeats = pd.Series(hashes).duplicated(kept).to_numpy()
        if dataset.groups is not None and repeats.any():
            within_group = pd.Series(hashes + dataset.groups.astype(np.uint64)).duplicated(kept)
            repeats = repeats & ~within_group.to_numpy()
        found.append(np.flatnonzero(repeats))
    return found


def _mix(words: Hashes) -> Hashes:
    """Scramble in place, one to one, as the SplitMix64 generator does."""
    words ^= words >> np.uint64(30)
    words *= np.uint64(0xBF58476D1CE4E5B9)
    words ^= words >> np.uint64(27)
    words *= np.uint64(0x94D049BB133111EB)
    words ^= words >> np.uint64(31)
    return words


def _salts(columns: NDArray[Any]) -> Hashes:
    return _mix(columns.astype(np.uint64) + np.uint64(1))


def _feature_hashes(X: Features) -> Hashes:
    if sparse.issparse(X):
        return _sparse_hashes(canonical_csr(X))
    if isinstance(X, np.ndarray) and X.dtype.kind in "biuf":
        salts = _salts(np.arange(_words(next(row_chunks(X))).shape[1]))
        return np.concatenate([_mix(_words(rows) ^ salts).sum(axis=1) for rows in row_chunks(X)])
    frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X.reshape(len(X), -1))
    hashes = np.zeros(len(frame), dtype=np.uint64)
    dtypes, width = frame.dtypes.tolist(), max(1, CHUNK_CELLS // len(frame))
    for dtype in dict.fromkeys(filter(_is_plain, dtypes)):
        places = [place for place, each in enumerate(dtypes) if _is_plain(each) and each == dtype]
        for start in range(0, len(places), width):
            hashes += _feature_hashes(frame.iloc[:, places[start : start + width]].to_numpy())
            _mix(hashes)
    for place in (place for place, dtype in enumerate(dtypes) if not _is_plain(dtype)):
        hashes += canonical_column(frame.iloc[:, place])[1].view(np.uint64)
        _mix(hashes)
    return hashes


def _words(rows: NDArray[Any]) -> Hashes:
    if rows.dtype.kind == "f":
        return canonical_numbers(rows).view(np.uint64)
    raw = np.ascontiguousarray(rows).view(np.uint8)
    return np.pad(raw, ((0, 0), (0, -raw.shape[1] % 8))).view(np.uint64)


def _sparse_hashes(X: Any) -> Hashes:
    step = max(1, CHUNK_CELLS * X.shape[0] // max(X.nnz, 1))
    parts = []
    for start in range(0, X.shape[0], step):
        rows = X[start : start + step]
        cells = _mix(rows.data.astype(np.float64).view(np.uint64) ^ _salts(rows.indices))
        running = np.concatenate([np.zeros(1, dtype=np.uint64), np.cumsum(cells)])
        parts.append(np.diff(running[rows.indptr]))
    return np.concatenate(parts)
