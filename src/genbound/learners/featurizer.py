"""Any rows in, a finite matrix out, by rules that were learned from some rows and no others.

A fitted `Featurizer` is a record of plain values: msgspec writes it as JSON and reads it back.
"""

import re
import warnings
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray
from PIL.Image import Image
from scipy import sparse
from sklearn.feature_extraction.text import TfidfVectorizer

from genbound.data.dataset import Features
from genbound.data.source import as_features
from genbound.data.wording import listing
from genbound.errors import GenboundError

MOST_CATEGORIES = 100
MOST_WORDS = 5000
MOST_DENSE_COLUMNS = 512
_LARGEST = 1e30  # trees work in float32, and sums of these must stay finite there
_FARTHEST = 100  # standard deviations, in a certificate: few rows fitted them
_ISO_DATE = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d.*)?"
_WORD = r"\w+"

Floats = NDArray[np.float64]
Sparse = Any  # a CSR matrix


class _Rule(Struct, frozen=True, tag=str.lower):
    """For one column that is not plain numbers: measurements with NaN for gaps, or counts."""

    position: int
    counts: ClassVar[bool] = False


class Numerals(_Rule, frozen=True):
    def apply(self, column: pd.Series) -> Floats:
        return _numbers(column)


class Seconds(_Rule, frozen=True):
    def apply(self, column: pd.Series) -> Floats:
        return _numbers(column.dt.total_seconds())


class Dates(_Rule, frozen=True):
    def apply(self, column: pd.Series) -> Floats:
        if isinstance(column.dtype, pd.PeriodDtype):
            column = column.dt.to_timestamp()
        times = pd.to_datetime(column, errors="coerce", utc=True, format="ISO8601")
        seconds = times.dt.tz_localize(None).to_numpy("M8[s]") - np.datetime64(0, "s")
        cycles = [times.dt.month, times.dt.day_of_week, times.dt.hour]
        parts = (part.to_numpy(float, na_value=np.nan) for part in cycles)
        return np.column_stack([seconds / np.timedelta64(1, "D"), *parts])


class Vectors(_Rule, frozen=True):
    width: int

    def apply(self, column: pd.Series) -> Floats:
        values = np.full((len(column), self.width), np.nan)
        for row, cell in enumerate(map(np.asarray, column)):
            if cell.ndim and cell.size != self.width:
                raise GenboundError(
                    f"Column {column.name!r} has cells of {self.width} and of {cell.size} numbers. "
                    "Give them all one size."
                )
            values[row] = cell.ravel() if cell.ndim else np.nan
        return values


class Categories(_Rule, frozen=True):
    values: tuple[str, ...]
    gap: str | None = ""  # the value that a missing one counts as
    settled: bool = False  # the fitted rows suggest that a new value is rare
    counts: ClassVar[bool] = True

    def apply(self, column: pd.Series) -> Sparse:
        texts = as_texts(column, self.gap)
        codes = pd.Index(self.values, dtype=object).get_indexer(texts)
        present = column.notna().to_numpy()
        if (unseen := (codes < 0) & present).any():
            known = {_respelled(value): code for code, value in enumerate(self.values)}
            codes[unseen] = [known.get(_respelled(text), -1) for text in texts[unseen]]
        if self.settled and present.sum() >= 10 and np.mean(codes[present] < 0) >= 0.9:
            warnings.warn(
                f"Nearly every value in column {column.name!r} is new to the model, which ignores "
                "such values. Write them as they were when it was fitted.",
                stacklevel=1,
            )
        rows = np.flatnonzero(codes >= 0)  # a rare, unseen or missing value is all zeros
        shape = (len(column), len(self.values))
        return sparse.csr_matrix((np.ones(len(rows)), (rows, codes[rows])), shape=shape)


def _respelled(text: str) -> str:
    """One spelling for a value that two readers of a file return differently."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", text.strip())


def _categories(at: int, texts: pd.Series, values: Iterable[str], gap: str | None) -> Categories:
    kept = tuple(values)
    repeated = texts.duplicated(keep=False) & texts.isin(kept)
    return Categories(at, kept, gap, settled=bool(repeated.sum() > 0.9 * len(texts)))


class Words(_Rule, frozen=True):
    words: tuple[str, ...]
    idf: tuple[float, ...]
    counts: ClassVar[bool] = True

    def apply(self, column: pd.Series) -> Sparse:
        vectorizer = TfidfVectorizer(vocabulary=self.words, token_pattern=_WORD)
        vectorizer.idf_ = np.array(self.idf)
        return vectorizer.transform(as_texts(column))


Rule = Numerals | Seconds | Dates | Vectors | Categories | Words


class Featurizer(Struct, frozen=True, omit_defaults=True):
    """Gives the measurements, then indicators of their gaps, then the counts."""

    names: tuple[str, ...] | None = None  # of a table's columns
    rules: tuple[Rule, ...] = ()
    # Of the measurements:
    centre: tuple[float, ...] = ()  # fills a gap
    spread: tuple[float, ...] | None = None  # None leaves them unscaled
    empty: tuple[int, ...] = ()  # never seen, so constant
    with_gaps: tuple[int, ...] = ()
    # Of the counts:
    takes_sparse: bool = False  # X itself is the counts
    shrink: tuple[float, ...] | None = None
    kept: tuple[int, ...] | None = None  # None keeps all, in a sparse matrix
    for_certificate: bool = False  # dense float32, in the table's own order of columns

    def transform(self, X: Features) -> Features:
        return self._joined(self._blocks(self._table(X)))

    def _table(self, X: Features) -> Features:
        """X in the form that the rules were learned on."""
        if self.takes_sparse:
            return X
        if not isinstance(X, pd.DataFrame) or not set(self.names or ()) <= set(map(str, X)):
            X = as_features(X)  # new rows from a user, whose vectors are not yet columns
        rows = _tabular(X.toarray() if sparse.issparse(X) else X)
        if not isinstance(X, pd.DataFrame) or self.names is None:
            if rows.shape[1] != (width := len(self.names or self.centre)):
                raise GenboundError(f"X has {rows.shape[1]} columns. Give it the {width} fitted.")
            return pd.DataFrame(rows) if self.rules else rows
        if (names := tuple(map(str, X.columns))) == self.names:
            return X
        if absent := [name for name in self.names if name not in names]:
            raise GenboundError(f"X lacks the columns {listing(absent)}. Give it those fitted.")
        if len(set(names)) < len(names):
            raise GenboundError("Two columns of X have one name. Rename one of them.")
        return X.iloc[:, [names.index(name) for name in self.names]]

    def _blocks(self, rows: Features) -> "_Blocks":
        if self.takes_sparse:
            counts = sparse.csr_matrix(rows, dtype=np.float64, copy=True)
            counts.data = np.nan_to_num(_bounded(counts.data))
            counts.eliminate_zeros()
            return _Blocks(np.empty((rows.shape[0], 0)), counts, [])
        if not isinstance(rows, pd.DataFrame):
            return _Blocks(_bounded(rows), None, list(range(rows.shape[1])))
        sources = sorted(set(range(rows.shape[1])) - {rule.position for rule in self.rules})
        numbers = [_plain_numbers(rows.iloc[:, sources] if self.rules else rows)]
        wide: list[Sparse] = []
        for rule in sorted(self.rules, key=lambda rule: rule.counts):
            if (block := rule.apply(rows.iloc[:, rule.position])).shape[1]:
                (wide if rule.counts else numbers).append(block)
                sources += [rule.position] * block.shape[1]
        counts = sparse.hstack(wide, format="csr") if wide else None
        return _Blocks(_bounded(np.hstack(numbers)), counts, sources)

    def _joined(self, blocks: "_Blocks") -> Features:
        gaps = np.isnan(blocks.numbers)
        indicators = gaps[:, list(self.with_gaps)]
        gaps[:, list(self.empty)] = True
        numbers, counts = np.where(gaps, self.centre, blocks.numbers), blocks.counts
        if self.spread is not None:
            farthest = _FARTHEST if self.for_certificate else _LARGEST
            numbers = np.clip((numbers - self.centre) / self.spread, -farthest, farthest)
        if self.with_gaps:
            numbers = np.hstack([numbers, indicators])
        if counts is not None and self.shrink is not None:
            counts.data *= np.array(self.shrink)[counts.indices]
        if self.for_certificate:
            parts = [numbers] if counts is None else [numbers, counts.toarray()]
            order = np.argsort(blocks.sources, kind="stable")
            return np.hstack(parts, dtype=np.float32).take(order, axis=1)
        if counts is None:
            return numbers if numbers.shape[1] else np.zeros((len(numbers), 1))
        if self.kept is not None:
            return np.hstack([numbers, counts[:, list(self.kept)].toarray()])
        joined = sparse.hstack([sparse.csr_matrix(numbers), counts], format="csr")
        # Building it anew narrows the indices to 32 bits, which trees insist on.
        return sparse.csr_matrix((joined.data, joined.indices, joined.indptr), shape=joined.shape)


class _Blocks(Struct):
    numbers: Floats  # the measurements, with NaN for gaps
    counts: Sparse | None
    sources: list[int]  # the position in the table from which each column of the two came


def featurize(X: Features, *, scale: bool, dense: bool) -> tuple[Featurizer, Features]:
    """Learn from a training's rows. Returns the featurizer, and what it makes of those rows."""
    rows = _tabular(X)
    rules = (_rule(at, column) for at, column in _other_columns(rows, "biuf"))
    fitted = Featurizer(_names(rows), tuple(rules), takes_sparse=sparse.issparse(rows))
    blocks = fitted._blocks(rows)
    numbers, counts = blocks.numbers, blocks.counts
    gaps = np.isnan(numbers)
    empty = gaps.all(axis=0)
    centre = np.where(gaps, 0, numbers).sum(axis=0) / np.maximum((~gaps).sum(axis=0), 1)
    fitted = replace(
        fitted,
        centre=_values(centre),
        empty=_values(np.flatnonzero(empty)),
        with_gaps=_values(np.flatnonzero(gaps.any(axis=0) & ~empty)),
    )
    if scale:
        variance = (np.where(gaps, 0, numbers - centre) ** 2).mean(axis=0)
        if getattr(X, "ndim", 2) > 2:  # one scale, or the rare ink in a corner would outweigh all
            variance[:] = variance.mean()
        spread = np.sqrt(variance)
        spread = np.where(spread > 1e-12 * np.abs(centre), spread, 1)
        fitted = replace(fitted, spread=_values(spread), shrink=_shrink(counts))
    if counts is not None and (dense or counts.shape[1] <= MOST_DENSE_COLUMNS):
        fullest = np.argsort(-counts.getnnz(axis=0), kind="stable")
        fitted = replace(fitted, kept=_values(np.sort(fullest[:MOST_DENSE_COLUMNS])))
    return fitted, fitted._joined(blocks)


def certificate_featurizer(X: Features, *, only_categories: bool = False) -> Featurizer:
    """Learn from the few rows that a certificate sets aside.

    Dates become days, and gaps get no indicators: each column more costs weights in the KL.
    With `only_categories`, each whole text or vector is read as a category.
    """
    rows = _tabular(X.toarray() if sparse.issparse(X) else X)
    if (names := _names(rows)) and len(set(names)) < len(names):
        raise GenboundError("Two columns of X have one name. Rename one of them.")
    rules: list[Rule] = []
    for at, column in _other_columns(rows, "biufmM"):
        rule = None if only_categories else _rule(at, column, MOST_DENSE_COLUMNS)
        if not isinstance(rule, Words | Vectors):
            texts = as_texts(column.dropna())
            common = texts.value_counts().index[:MOST_CATEGORIES]
            rule = _categories(at, texts, sorted(common), gap=None)
        rules.append(rule)
    fitted = Featurizer(names, tuple(rules), for_certificate=True)
    blocks = fitted._blocks(rows)
    known = [column[~np.isnan(column)] for column in blocks.numbers.T]
    return replace(
        fitted,
        centre=tuple(float(each.mean()) if len(each) else 0.0 for each in known),
        spread=tuple((float(each.std()) if len(each) else 0.0) or 1.0 for each in known),
        shrink=_shrink(blocks.counts),
    )


def _rule(at: int, column: pd.Series, most_words: int = MOST_WORDS) -> Rule:
    if column.dtype.kind == "m":
        return Seconds(at)
    if column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype):
        return Dates(at)
    if shape := _array_shape(column):
        return Vectors(at, int(np.prod(shape)))
    present = column.dropna()
    texts = as_texts(present)
    if not isinstance(column.dtype, pd.CategoricalDtype):
        # The first rows settle most columns, and parsing text is slow.
        if not any(np.isnan(_numbers(rows)).any() for rows in (present.head(20), present)):
            return Numerals(at)
        if all(rows.str.fullmatch(_ISO_DATE).all() for rows in (texts.head(20), texts)):
            return Dates(at)
        if is_free_text(texts):
            words = TfidfVectorizer(max_features=most_words, token_pattern=_WORD).fit(texts)
            return Words(at, _values(words.get_feature_names_out()), _values(words.idf_))
    counts = texts.value_counts(sort=False).sort_index()
    common = counts.sort_values(ascending=False, kind="stable").index[:MOST_CATEGORIES]
    return _categories(at, texts, common, gap="")


def is_free_text(texts: pd.Series) -> bool:
    varied = texts.nunique() > min(MOST_CATEGORIES, len(texts) / 2)
    return bool(varied and texts.str.count(r"\S+").mean() >= 2 and texts.str.contains(r"\w").any())


def _array_shape(column: pd.Series) -> tuple[int, ...] | None:
    """The shape of the column's cells, if they are vectors or images of one shape."""
    shapes = set()
    for cell in column.dropna() if column.dtype.kind == "O" else ():
        if not isinstance(cell, np.ndarray | list | tuple | Image):
            return None
        try:
            array = np.asarray(cell)
        except ValueError:  # lists of several lengths
            return None
        shapes.add(array.shape if array.dtype.kind in "biuf" else None)
    return shapes.pop() if len(shapes) == 1 else None


def as_texts(column: pd.Series, gap: str | None = "") -> pd.Series:
    cells = column.astype(object).to_numpy()  # to_numpy alone turns 1 into 1.0 beside a gap
    pairs = zip(cells, pd.isna(cells), strict=True)
    return pd.Series([gap if missing else str(cell) for cell, missing in pairs], dtype=object)


def _tabular(X: Features) -> Features:
    """A sparse matrix, a DataFrame, or a two-dimensional array of numbers."""
    if sparse.issparse(X) or isinstance(X, pd.DataFrame):
        return X
    array = np.asarray(X).reshape(len(X), -1)
    if array.dtype.kind in "biuf":
        return array
    return pd.DataFrame(array, dtype=None if array.dtype.kind in "mM" else object)


def _names(rows: Features) -> tuple[str, ...] | None:
    return tuple(map(str, rows.columns)) if isinstance(rows, pd.DataFrame) else None


def _other_columns(rows: Features, kinds: str) -> list[tuple[int, pd.Series]]:
    dtypes = rows.dtypes if isinstance(rows, pd.DataFrame) else ()
    return [(at, rows.iloc[:, at]) for at, dtype in enumerate(dtypes) if dtype.kind not in kinds]


def _plain_numbers(rows: pd.DataFrame) -> Floats:
    if others := _other_columns(rows, "biuf"):  # a certificate's dates, or rows given later
        rows = rows.copy()
    for at, column in others:
        if column.dtype.kind == "M":
            column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
        if column.dtype.kind == "m":
            column = column / pd.Timedelta(days=1)
        try:
            rows.isetitem(at, column.to_numpy(dtype=np.float64, na_value=np.nan))
        except (TypeError, ValueError):
            raise GenboundError(
                f"Column {column.name!r} held numbers or dates when it was fitted. Convert it to "
                "those."
            ) from None
    return np.asarray(rows.to_numpy(dtype=np.float64, na_value=np.nan))


def _number(cell: Any) -> float:
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return np.nan


def _numbers(column: pd.Series) -> Floats:
    return np.fromiter(map(_number, column), dtype=np.float64).reshape(-1, 1)


def _bounded(values: Any) -> Floats:
    """Floats of a safe size, in which an infinity has become a gap."""
    numbers = np.asarray(values, dtype=np.float64)
    return np.where(np.isinf(numbers), np.nan, np.clip(numbers, -_LARGEST, _LARGEST))


def _shrink(counts: Sparse | None) -> tuple[float, ...] | None:
    if counts is None:
        return None
    largest = abs(counts).max(axis=0).toarray().ravel()
    return _values(1 / np.where(largest > 1 / _LARGEST, largest, 1))


def _values(array: NDArray[Any]) -> tuple[Any, ...]:
    return tuple(array.tolist())
