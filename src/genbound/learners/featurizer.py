"""Turn any rows into a finite matrix, by rules that were learned from the training rows alone.

A column becomes features of one of two kinds. Measurements, such as numbers and dates, are dense,
and have NaN for a missing value. Counts, such as one-hot categories and words, are sparse.

A fitted `Featurizer` is a record of plain values. Certificates store it as JSON and saved models
pickle it, so the classes here and their fields keep their names. In the stored names `gap` and
`with_gaps`, the word means a missing value.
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
# A certificate's features are clipped at this many standard deviations, because those deviations
# were estimated from few rows.
_MOST_DEVIATIONS = 100
_ISO_DATE = r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d.*)?"
_WORD = r"\w+"

Floats = NDArray[np.float64]
Sparse = Any  # a CSR matrix


class _Rule(Struct, frozen=True, tag=str.lower):
    """Says how to turn one column that is not plain numbers into features.

    Attributes:
        position: the column's place in the table.
        gives_counts: whether `apply` returns counts, and not measurements.
    """

    position: int
    gives_counts: ClassVar[bool] = False


class Numerals(_Rule, frozen=True):
    """Reads a column of numbers that are held as text or as objects, such as decimals."""

    def apply(self, column: pd.Series) -> Floats:
        """Return the numbers, of shape (rows, 1)."""
        return _numbers(column)


class Seconds(_Rule, frozen=True):
    """Reads a column of durations."""

    def apply(self, column: pd.Series) -> Floats:
        """Return the durations in seconds, of shape (rows, 1)."""
        return _numbers(column.dt.total_seconds())


class Dates(_Rule, frozen=True):
    """Reads a column of dates, periods or ISO text."""

    def apply(self, column: pd.Series) -> Floats:
        """Return the days since 1970, the month, the weekday and the hour, of shape (rows, 4)."""
        if isinstance(column.dtype, pd.PeriodDtype):
            column = column.dt.to_timestamp()
        times = pd.to_datetime(column, errors="coerce", utc=True, format="ISO8601")
        seconds = times.dt.tz_localize(None).to_numpy("M8[s]") - np.datetime64(0, "s")
        cycles = [times.dt.month, times.dt.day_of_week, times.dt.hour]
        parts = (part.to_numpy(float, na_value=np.nan) for part in cycles)
        return np.column_stack([seconds / np.timedelta64(1, "D"), *parts])


class Vectors(_Rule, frozen=True):
    """Reads a column whose cells are vectors or images of `width` numbers each."""

    width: int

    def apply(self, column: pd.Series) -> Floats:
        """Return the cells' numbers, of shape (rows, width)."""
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
    """Encodes a column of categories as one-hot features.

    Attributes:
        values: the categories that have a feature, as text.
        gap: the text that stands for a missing value, or None if no category can match one.
        settled: whether the training rows suggest that a new category is rare. If so, a column of
            nearly all new categories gets a warning.
    """

    values: tuple[str, ...]
    gap: str | None = ""
    settled: bool = False
    gives_counts: ClassVar[bool] = True

    def apply(self, column: pd.Series) -> Sparse:
        """Return the one-hot matrix, of shape (rows, categories)."""
        texts = as_texts(column, self.gap)
        codes = pd.Index(self.values, dtype=object).get_indexer(texts)
        present = column.notna().to_numpy()
        unseen = (codes < 0) & present
        # Match the unseen values once more, ignoring outer spaces and a final ".0".
        known = {_plain_spelling(value): code for code, value in enumerate(self.values)}
        codes[unseen] = [known.get(_plain_spelling(text), -1) for text in texts[unseen]]
        if self.settled and present.sum() >= 10 and np.mean(codes[present] < 0) >= 0.9:
            warnings.warn(
                f"Nearly every value in column {column.name!r} is new to the model, which ignores "
                "such values. Write them as they were when it was fitted.",
                stacklevel=1,
            )
        rows = np.flatnonzero(codes >= 0)  # a rare, unseen or missing value is all zeros
        shape = (len(column), len(self.values))
        return sparse.csr_matrix((np.ones(len(rows)), (rows, codes[rows])), shape=shape)


def _plain_spelling(text: str) -> str:
    """Return a category without outer spaces or a final ".0", which file readers differ on."""
    return re.sub(r"^(-?\d+)\.0$", r"\1", text.strip())


def _categories(at: int, texts: pd.Series, values: Iterable[str], blank: str | None) -> Categories:
    """Return the rule that one-hot encodes `values` for the column at position `at`.

    `texts` is that column in the training rows, and `blank` stands for a missing value. New
    categories are expected to be rare if over 90% of the rows hold a kept value that repeats.
    """
    kept = tuple(values)
    repeated = texts.duplicated(keep=False) & texts.isin(kept)
    return Categories(at, kept, blank, settled=bool(repeated.sum() > 0.9 * len(texts)))


class Words(_Rule, frozen=True):
    """Encodes a column of free text by TF-IDF. `idf` holds the weight of each of the `words`."""

    words: tuple[str, ...]
    idf: tuple[float, ...]
    gives_counts: ClassVar[bool] = True

    def apply(self, column: pd.Series) -> Sparse:
        """Return the TF-IDF matrix, of shape (rows, words)."""
        vectorizer = TfidfVectorizer(vocabulary=self.words, token_pattern=_WORD)
        vectorizer.idf_ = np.array(self.idf)
        return vectorizer.transform(as_texts(column))


Rule = Numerals | Seconds | Dates | Vectors | Categories | Words


class _Blocks(Struct):
    """Holds the features of some rows before they are filled, scaled and joined.

    Attributes:
        numbers: the measurements, with NaN for missing values.
        counts: the counts, or None if there are none.
        sources: for each measurement and then each count, the place of its column in the table.
    """

    numbers: Floats
    counts: Sparse | None
    sources: list[int]


class Featurizer(Struct, frozen=True, omit_defaults=True):
    """Turns rows into features: measurements, then marks of missing values, then counts.

    Attributes:
        names: the names of the columns, if the training rows were a table.
        rules: a rule for each column that is not plain numbers.
        centre: the mean of each measurement, which also replaces its missing values.
        spread: the standard deviation of each measurement, or None to leave them unscaled.
        empty: the positions of the measurements that were missing in every training row. They stay
            constant.
        with_gaps: the positions of the measurements that get a further feature, which is 1 where
            the value is missing.
        takes_sparse: whether X is a sparse matrix, which is then taken as the counts.
        shrink: the factor for each count, or None to leave them unscaled.
        kept: the positions of the counts to keep, in a dense matrix. None keeps all, in a sparse
            matrix.
        for_certificate: whether to give dense float32 features, in the order of their columns.
    """

    names: tuple[str, ...] | None = None
    rules: tuple[Rule, ...] = ()
    centre: tuple[float, ...] = ()
    spread: tuple[float, ...] | None = None
    empty: tuple[int, ...] = ()
    with_gaps: tuple[int, ...] = ()
    takes_sparse: bool = False
    shrink: tuple[float, ...] | None = None
    kept: tuple[int, ...] | None = None
    for_certificate: bool = False

    def transform(self, X: Features) -> Features:
        """Return the features of X, of shape (rows, features). Each row is encoded on its own."""
        return self._join(self._blocks(self._table(X)))

    def _table(self, X: Features) -> Features:
        """Return X with the columns of the training rows, in their order."""
        if self.takes_sparse:
            return X
        if not isinstance(X, pd.DataFrame) or not set(self.names or ()) <= set(map(str, X)):
            X = as_features(X)  # new rows from a user, whose vectors are not yet columns
        rows = _tabular(X.toarray() if sparse.issparse(X) else X)
        if not isinstance(X, pd.DataFrame) or self.names is None:
            width = len(self.names or self.centre)
            if rows.shape[1] != width:
                raise GenboundError(f"X has {rows.shape[1]} columns. The model needs {width}.")
            return pd.DataFrame(rows) if self.rules else rows
        names = tuple(map(str, X.columns))
        if names == self.names:
            return X
        if absent := [name for name in self.names if name not in names]:
            raise GenboundError(f"X lacks the columns {listing(absent)}. Add them to X.")
        _require_distinct(names)
        return X.iloc[:, [names.index(name) for name in self.names]]

    def _blocks(self, rows: Features) -> _Blocks:
        """Apply the rules to the rows, and return their measurements and counts."""
        if self.takes_sparse:
            counts = sparse.csr_matrix(rows, dtype=np.float64, copy=True)
            counts.data = np.nan_to_num(_bounded(counts.data))
            counts.eliminate_zeros()
            return _Blocks(np.empty((rows.shape[0], 0)), counts, [])
        if not isinstance(rows, pd.DataFrame):
            return _Blocks(_bounded(rows), None, list(range(rows.shape[1])))
        # `sources` lists the table's column for each feature. Columns without a rule are plain
        # numbers, and come first. The rules' measurements follow, and then the counts.
        sources = sorted(set(range(rows.shape[1])) - {rule.position for rule in self.rules})
        numbers = [_plain_numbers(rows.iloc[:, sources] if self.rules else rows)]
        count_blocks: list[Sparse] = []
        for rule in sorted(self.rules, key=lambda rule: rule.gives_counts):
            block = rule.apply(rows.iloc[:, rule.position])
            if block.shape[1]:
                (count_blocks if rule.gives_counts else numbers).append(block)
                sources += [rule.position] * block.shape[1]
        counts = sparse.hstack(count_blocks, format="csr") if count_blocks else None
        return _Blocks(_bounded(np.hstack(numbers)), counts, sources)

    def _join(self, blocks: _Blocks) -> Features:
        """Fill in the missing values, scale the features, and return them as one matrix."""
        is_missing = np.isnan(blocks.numbers)
        # The measurements in `with_gaps` get a further feature that marks missing values. Those in
        # `empty` had no value in training, and so always count as missing.
        indicators = is_missing[:, list(self.with_gaps)]
        is_missing[:, list(self.empty)] = True
        numbers, counts = np.where(is_missing, self.centre, blocks.numbers), blocks.counts
        if self.spread is not None:
            farthest = _MOST_DEVIATIONS if self.for_certificate else _LARGEST
            numbers = np.clip((numbers - self.centre) / self.spread, -farthest, farthest)
        if self.with_gaps:
            numbers = np.hstack([numbers, indicators])
        if counts is not None and self.shrink is not None:
            counts.data *= np.array(self.shrink)[counts.indices]
        if self.for_certificate:
            parts = [numbers] if counts is None else [numbers, counts.toarray()]
            # Put the features in the order of the table's columns that they came from.
            order = np.argsort(blocks.sources, kind="stable")
            return np.hstack(parts, dtype=np.float32).take(order, axis=1)
        if counts is None:
            return numbers if numbers.shape[1] else np.zeros((len(numbers), 1))
        if self.kept is not None:
            return np.hstack([numbers, counts[:, list(self.kept)].toarray()])
        joined = sparse.hstack([sparse.csr_matrix(numbers), counts], format="csr")
        # Building it anew narrows the indices to 32 bits, which trees insist on.
        return sparse.csr_matrix((joined.data, joined.indices, joined.indptr), shape=joined.shape)


def featurize(X: Features, *, scale: bool, dense: bool) -> tuple[Featurizer, Features]:
    """Learn a featurizer from one training's rows, and return it with those rows' features.

    Args:
        X: the training rows.
        scale: whether to standardize the measurements, and to scale the counts to at most 1.
        dense: whether the features must be a dense matrix. Of the counts, only the
            `MOST_DENSE_COLUMNS` that are most often nonzero are then kept.
    """
    rows = _tabular(X)
    # Each column that is not boolean, integer or float gets a rule that makes its features.
    rules = (_choose_rule(at, column) for at, column in _other_columns(rows, "biuf"))
    fitted = Featurizer(_names(rows), tuple(rules), takes_sparse=sparse.issparse(rows))
    blocks = fitted._blocks(rows)
    numbers, counts = blocks.numbers, blocks.counts
    is_missing = np.isnan(numbers)
    empty = is_missing.all(axis=0)
    centre = np.where(is_missing, 0, numbers).sum(axis=0) / np.maximum((~is_missing).sum(axis=0), 1)
    fitted = replace(
        fitted,
        centre=_as_tuple(centre),
        empty=_as_tuple(np.flatnonzero(empty)),
        with_gaps=_as_tuple(np.flatnonzero(is_missing.any(axis=0) & ~empty)),
    )
    if scale:
        variance = (np.where(is_missing, 0, numbers - centre) ** 2).mean(axis=0)
        # All pixels of an image share one scale. Otherwise a pixel that is nearly always blank
        # would outweigh the rest whenever it is not.
        if getattr(X, "ndim", 2) > 2:
            variance[:] = variance.mean()
        spread = np.sqrt(variance)
        # A measurement that is constant, apart from rounding, is not scaled.
        spread = np.where(spread > 1e-12 * np.abs(centre), spread, 1)
        fitted = replace(fitted, spread=_as_tuple(spread), shrink=_count_scales(counts))
    if counts is not None and (dense or counts.shape[1] <= MOST_DENSE_COLUMNS):
        fullest = np.argsort(-counts.getnnz(axis=0), kind="stable")
        fitted = replace(fitted, kept=_as_tuple(np.sort(fullest[:MOST_DENSE_COLUMNS])))
    return fitted, fitted._join(blocks)


def certificate_featurizer(X: Features, *, only_categories: bool = False) -> Featurizer:
    """Learn a featurizer from the few rows that a certificate sets aside.

    A date becomes one number, and no feature marks missing values, because each further feature
    adds weights to the network, which loosens the certificate. With `only_categories`, each whole
    text or vector is read as a category.
    """
    rows = _tabular(X.toarray() if sparse.issparse(X) else X)
    names = _names(rows)
    _require_distinct(names or ())
    rules: list[Rule] = []
    # Numbers, durations and dates need no rule. Any other column is read as free text, as vectors,
    # or else as categories.
    for at, column in _other_columns(rows, "biufmM"):
        rule = None if only_categories else _choose_rule(at, column, MOST_DENSE_COLUMNS)
        if not isinstance(rule, Words | Vectors):
            texts = as_texts(column.dropna())
            common = texts.value_counts().index[:MOST_CATEGORIES]
            rule = _categories(at, texts, sorted(common), blank=None)
        rules.append(rule)
    fitted = Featurizer(names, tuple(rules), for_certificate=True)
    blocks = fitted._blocks(rows)
    known = [column[~np.isnan(column)] for column in blocks.numbers.T]
    known = [each if len(each) else np.zeros(1) for each in known]
    return replace(
        fitted,
        centre=tuple(float(each.mean()) for each in known),
        spread=tuple(float(each.std()) or 1.0 for each in known),
        shrink=_count_scales(blocks.counts),
    )


def _require_distinct(names: tuple[str, ...]) -> None:
    """Raise an error if two columns have the same name, since columns are matched by name."""
    if len(set(names)) < len(names):
        raise GenboundError("Two columns of X have the same name. Rename one of them.")


def _choose_rule(at: int, column: pd.Series, most_words: int = MOST_WORDS) -> Rule:
    """Return the rule that suits the column at place `at`, judged by its training rows."""
    if column.dtype.kind == "m":
        return Seconds(at)
    if column.dtype.kind == "M" or isinstance(column.dtype, pd.PeriodDtype):
        return Dates(at)
    if shape := _array_shape(column):
        return Vectors(at, int(np.prod(shape)))
    present = column.dropna()
    texts = as_texts(present)
    if not isinstance(column.dtype, pd.CategoricalDtype):
        # Try the first 20 rows before all of them: they rule out most columns, and parsing text is
        # slow.
        if not any(np.isnan(_numbers(rows)).any() for rows in (present.head(20), present)):
            return Numerals(at)
        if all(rows.str.fullmatch(_ISO_DATE).all() for rows in (texts.head(20), texts)):
            return Dates(at)
        if is_free_text(texts):
            words = TfidfVectorizer(max_features=most_words, token_pattern=_WORD).fit(texts)
            return Words(at, _as_tuple(words.get_feature_names_out()), _as_tuple(words.idf_))
    counts = texts.value_counts(sort=False).sort_index()
    common = counts.sort_values(ascending=False, kind="stable").index[:MOST_CATEGORIES]
    return _categories(at, texts, common, blank="")


def is_free_text(texts: pd.Series) -> bool:
    """Return whether a column holds varied phrases, and not a few categories."""
    varied = texts.nunique() > min(MOST_CATEGORIES, len(texts) / 2)
    return bool(varied and texts.str.count(r"\S+").mean() >= 2 and texts.str.contains(r"\w").any())


def _array_shape(column: pd.Series) -> tuple[int, ...] | None:
    """Return the shape of a column's cells if all are numeric arrays of one shape, else None."""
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


def as_texts(column: pd.Series, if_missing: str | None = "") -> pd.Series:
    """Return each cell of a column as text, with `if_missing` for a missing value."""
    # Without astype, a column with a missing value would turn 1 into 1.0.
    cells = column.astype(object).to_numpy()
    pairs = zip(cells, pd.isna(cells), strict=True)
    return pd.Series([if_missing if absent else str(cell) for cell, absent in pairs], dtype=object)


def _tabular(X: Features) -> Features:
    """Return the rows as a sparse matrix, a DataFrame, or a two-dimensional array of numbers."""
    if sparse.issparse(X) or isinstance(X, pd.DataFrame):
        return X
    array = np.asarray(X).reshape(len(X), -1)
    if array.dtype.kind in "biuf":
        return array
    return pd.DataFrame(array, dtype=None if array.dtype.kind in "mM" else object)


def _names(rows: Features) -> tuple[str, ...] | None:
    """Return the names of a table's columns as text, or None for an array."""
    return tuple(map(str, rows.columns)) if isinstance(rows, pd.DataFrame) else None


def _other_columns(rows: Features, kinds: str) -> list[tuple[int, pd.Series]]:
    """Return (position, column) for each column whose `dtype.kind` is not a letter of `kinds`.

    "biuf" stands for booleans, integers and floats, "m" for durations, and "M" for dates.
    """
    dtypes = rows.dtypes if isinstance(rows, pd.DataFrame) else ()
    return [(at, rows.iloc[:, at]) for at, dtype in enumerate(dtypes) if dtype.kind not in kinds]


def _plain_numbers(rows: pd.DataFrame) -> Floats:
    """Return the columns that have no rule as floats. Dates and durations become days."""
    rows = rows.copy(deep=False)  # `isetitem` replaces a column, and never writes into one.
    # Other types occur in a certificate's dates, and in rows that a user gives to a fitted model.
    for at, column in _other_columns(rows, "biuf"):
        if column.dtype.kind == "M":
            column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
        if column.dtype.kind == "m":
            column = column / pd.Timedelta(days=1)
        try:
            rows.isetitem(at, column.to_numpy(dtype=np.float64, na_value=np.nan))
        except (TypeError, ValueError):
            raise GenboundError(
                f"Column {column.name!r} held numbers or dates when the model was fitted. "
                "Give it the same type now."
            ) from None
    return np.asarray(rows.to_numpy(dtype=np.float64, na_value=np.nan))


def _number(cell: Any) -> float:
    """Return a cell as a float, or NaN if the cell is no number."""
    try:
        return float(cell)
    except (TypeError, ValueError, OverflowError):
        return np.nan


def _numbers(column: pd.Series) -> Floats:
    """Return a column as floats of shape (rows, 1), with NaN for each cell that is no number."""
    return np.fromiter(map(_number, column), dtype=np.float64).reshape(-1, 1)


def _bounded(values: Any) -> Floats:
    """Return the values as floats clipped to ±`_LARGEST`, with NaN for each infinity."""
    numbers = np.asarray(values, dtype=np.float64)
    return np.where(np.isinf(numbers), np.nan, np.clip(numbers, -_LARGEST, _LARGEST))


def _count_scales(counts: Sparse | None) -> tuple[float, ...] | None:
    """Return the factors that scale each count to a largest magnitude of 1."""
    if counts is None:
        return None
    largest = abs(counts).max(axis=0).toarray().ravel()
    return _as_tuple(1 / np.where(largest > 1 / _LARGEST, largest, 1))


def _as_tuple(array: NDArray[Any]) -> tuple[Any, ...]:
    """Return an array as a tuple of plain Python values, which msgspec can store."""
    return tuple(array.tolist())
