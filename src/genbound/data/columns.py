"""This module gives each column of text its type, and refuses where that would be a guess.

A column becomes booleans, numbers or dates if all its cells can be read so, and otherwise stays
text. Booleans, numbers and dates come as NumPy arrays, and text comes as a Series.

The *decimal mark* is the point or comma before a number's fraction. *Codes* are values that look
like numbers but differ by their spelling, such as the diagnoses 250.1 and 250.10. A column's
*place* is its number, counted from 0.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from genbound.cautions import about_data
from genbound.data import spellings
from genbound.data.files import ReadOptions, Remarks
from genbound.data.fingerprint import EXACT_INTEGERS
from genbound.data.grid import BATCH_CELLS, Column, Grid
from genbound.data.labels import FEW_VALUES
from genbound.data.spellings import CURRENCY, Mask, Numbers, Times, as_series, is_blank, matches
from genbound.data.wording import quoted
from genbound.errors import Correction, GenboundError

Columns = dict[str, Any]  # the values of each column, by its name

TYPO_SHARE = 0.1  # up to this share of text among numbers or dates is taken for typing errors
MISSING_VALUES = "marks such as NA for missing values"
ONE_AND_ONE_POINT_ZERO = "1 and 1.0 as the same"
LEAVE_OUT = "leave the column out with --ignore"
AS_CLASSES = "set --task classification to take each value as a class"
DATE_WORD = re.compile(r"(?<![A-Za-z])(date|DATE)(?![A-Za-z])|Date(?![a-z])")
# This matches the names of columns that mention a date but hold amounts, such as "sales to date"
# and "due date balance". It does not match "valid to date".
AMOUNT_NAME = re.compile(
    r"(?<!valid)(?<!effective) (to|at|on|by|per|since|until|as of) date\b"
    r"|date.* (amount|balance|cost|count|income|price|revenue|salary|sales|total|usd|eur|gbp)$"
)
WHOLE_NUMBER = r"(?:0|-?[1-9]\d{0,17})"  # without leading zeros, and within int64
# A number as programs write it, too short to be infinite or to lose whole digits as a float.
SIMPLE_NUMBER = r"[-+]?(?:\d{1,15}(?:\.\d*)?|\.\d+)(?:e-\d+|e\+?\d\d?)?"
ZERO_PADDED = r"0\d+"  # as in postcodes
POINT_OR_THOUSANDS = r"[-+]?[1-9]\d{0,2}\.\d{3}"  # as in 1.234, which could also mean 1234

# These record fixes to genbound, so that a run which began before a fix is not resumed after it.
CODES_KEPT_APART = Correction(
    "codes_kept_apart", "An earlier version took labels such as 250.1 and 250.10 for one number."
)
GROUPS_JOINED = Correction(
    "groups_joined", "An earlier version took groups such as 1 and 1.0 for two groups."
)


@dataclass
class ColumnReader:
    """A column reader gives types to the columns of one file, which share a decimal mark.

    A column such as 1.234, 5.678 is numbers under either mark. Reading it is postponed until
    all other columns have been read, since one of those may show which mark the file uses.

    Attributes:
        options: the user's options for reading.
        remarks: collects the notes and warnings on how the columns were read.
        point_is_usual: whether 1.234 is a decimal in this format, if nothing shows otherwise.
        marks_seen: the decimal marks that the columns have shown so far.
    """

    options: ReadOptions
    remarks: Remarks
    point_is_usual: bool
    marks_seen: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        given = self.options.decimal
        self.decimal = {"point": ".", "comma": ","}.get(given or "", given)
        if self.decimal not in (None, ".", ","):
            raise GenboundError(f"--decimal is {given!r}. Set it to point or comma.")

    def read(self, grid: Grid, places: dict[str, int], label: str | None = None) -> Columns:
        """Return the values of some columns of a grid, by name.

        Args:
            grid: the data rows, without their header.
            places: the name and the place of each column to be read.
            label: the name of the column that holds the labels, if it is among them.
        """
        # A shortcut reads the plain numbers first. `in_doubt` names its columns like 1.234, whose
        # point could also group thousands.
        columns, in_doubt = self._read_simple_numbers(grid, places)
        for name, place in places.items():
            if name not in columns:
                columns[name] = self._read_column(grid.column(place, name), name == label)
        if self._decimal_mark_for(".") != ".":  # The shortcut wrongly assumed a decimal point.
            columns |= {name: grid.column(places[name], name) for name in in_doubt}
        columns = {name: self._read_if_postponed(columns[name]) for name in places}
        if label is not None:
            labels = grid.column(places[label], label)
            if columns[label].dtype.kind == "O":  # The labels are text.
                # A label such as NA is refused if one of these columns writes it for a missing
                # value.
                typed = (grid.column(places[n], n) for n in places if columns[n].dtype.kind != "O")
                _require_known_labels(labels, typed)
                self._warn_of_merged_labels(labels)
            elif self.options.task != "regression":
                columns[label] = self._numeric_labels(labels, columns[label])
        return columns

    def read_leniently(self, column: Column) -> Any:
        """Return the values of a column that is not a feature, or its text if they are unclear."""
        try:
            return self._read_if_postponed(self._read_column(column))
        except GenboundError:
            return read_ids(column)

    def read_groups(self, column: Column) -> pd.Series:
        """Return each row's group as `read_ids` would, except that 1 and 1.0 are one group."""
        as_written = read_ids(column)
        joined = pc.replace_substring_regex(column.cells, "[.,]0$", "")
        if not matches(joined, WHOLE_NUMBER).all() or len(joined.unique()) == as_written.nunique():
            return as_written
        self.remarks.spelling(ONE_AND_ONE_POINT_ZERO, column.name)
        self.remarks.corrections.append(GROUPS_JOINED)
        return joined.to_pandas()

    def _read_simple_numbers(self, grid: Grid, places: dict[str, int]) -> tuple[Columns, list[str]]:
        """Find the columns of numbers as programs write them, and read many of them at once.

        This gives the same result as `_read_column`, which would take milliseconds for each column.
        The benchmark `reading` measures this shortcut on 20,000 columns.

        Returns:
            Those columns' values under a decimal point, and the names of the columns in which
            that point is in doubt, as it is in 1.234.
        """
        columns, in_doubt = {}, []
        names = [name for name in places if not DATE_WORD.search(name)]
        step = max(1, BATCH_CELLS // len(grid))
        for batch in (names[start : start + step] for start in range(0, len(names), step)):
            at = grid.positions([places[name] for name in batch])  # (columns, rows)
            cells = grid.cells.take(at.ravel())
            simple = matches(cells, SIMPLE_NUMBER).reshape(at.shape)
            missing = spellings.is_missing_mark(cells).reshape(at.shape)
            numbers = spellings.floats(cells, simple.ravel()).reshape(at.shape)
            # The point of a missing value that is written "." counts too. This must not change,
            # since the hashes of the data in stored runs depend on it.
            any_point = np.asarray(pc.match_substring(cells, ".")).reshape(at.shape)
            # A cell that the file stores as a number, as Excel can, says nothing about the mark.
            has_point = any_point & ~grid.stored[at]
            shows_point = has_point & ~matches(cells, POINT_OR_THOUSANDS).reshape(at.shape)
            usable = (simple | missing) & ~(has_point & (self.decimal == ","))
            padded = matches(cells, ZERO_PADDED).reshape(at.shape)
            # In a column without decimals, digits such as 01234 must stay text.
            usable &= ~padded | any_point.any(axis=1, keepdims=True)
            for i in np.flatnonzero(usable.all(axis=1) & simple.any(axis=1)):
                columns[batch[i]] = narrowed(numbers[i])
                if shows_point[i].any():
                    self.marks_seen.add(".")
                elif has_point[i].any():
                    in_doubt.append(batch[i])
                if (missing[i] & grid.is_filled[at[i]]).any():
                    self.remarks.spelling(MISSING_VALUES, batch[i])
        return columns, in_doubt

    def _read_column(self, column: Column, is_label: bool = False) -> Any:
        """Return a column's values, or the column itself if its decimal mark is still in doubt.

        Labels are never dates.
        """
        # The cells hold lists, and stay as they are.
        if column.objects is not None:
            return column.objects
        # `written` has the cells as in the file, and `cells` has them tidied.
        if not column.cells.equals(column.written):
            self.remarks.spelling("stray spaces and accents in their plain form", column.name)
        values = _booleans(column)
        if values is None:
            values = self._read_numbers(column, is_label)
        if values is None and not is_label:
            values = self._read_dates(column)
        elif not is_label and isinstance(values, np.ndarray) and _are_day_counts(column, values):
            self.remarks.spelling("numbers as a spreadsheet's dates", column.name)
            # Spreadsheets count the days since this origin.
            times = pd.to_datetime(values, unit="D", origin="1899-12-30").round("s")
            values = np.asarray(times, dtype="datetime64[us]")
        if values is None:
            return as_series(column.cells, is_blank(column.cells))
        if (column.missing & ~is_blank(column.cells)).any():
            self.remarks.spelling(MISSING_VALUES, column.name)
        return values

    def _read_numbers(self, column: Column, is_label: bool) -> Any:
        """Return a column's numbers, or None if the column does not hold numbers.

        If the decimal mark is still in doubt, the column itself is returned, to be read later.
        """
        present = column.cells.filter(~column.missing)
        if _sampled_share(present, spellings.ANY_NUMBER) < 0.3:  # plainly text
            return None
        if matches(present, r"\d+").all() and matches(present, ZERO_PADDED).any():
            self.remarks.spelling("digits with leading zeros as text", column.name)
            return None
        # For each decimal mark, `failed` marks the cells that are not numbers with that mark.
        failed = {mark: np.isnan(each) & ~column.missing for mark, each in column.numbers.items()}
        best = min(failed, key=lambda mark: failed[mark].sum())
        mark = self.decimal or best
        if (failed["."] & failed[","]).any():
            self._check_words(column, failed["."] & failed[","], column.numbers[best], is_label)
            return None
        if failed[mark].any():
            expected = "--decimal gives" if self.decimal else "most numbers there"
            raise GenboundError(
                f"{column.example(failed[mark])}, which has another decimal mark than {expected}. "
                "Write all numbers with one mark, and check --decimal if you gave it."
            )
        # If only this mark fits, the column shows the file's mark. If both fit but give different
        # values, the column must wait for the others.
        if failed[spellings.OTHER_MARK[mark]].any():
            self.marks_seen.add(mark)
        elif self.decimal is None and _depends_on_mark(column).any():
            return column
        return self._numbers_with_mark(mark, column)

    def _check_words(self, column: Column, words: Mask, numbers: Numbers, is_label: bool) -> None:
        """Raise an error, or add a warning, for a column that has words among its numbers.

        A few words are taken for typing errors, and refused. More words give a warning, unless they
        fill over half of the cells, so that the column is simply text. Words that repeat among a
        few numbers, as in 0, 1, 2, 3+, are not typing errors. Nor are words among labels that are
        known to be classes.

        `words` marks the cells that are not numbers, and `numbers` has the other cells' values.
        """
        count, present = int(words.sum()), int((~column.missing).sum())
        if 2 * count > present:
            return
        words_repeat = column.cells.filter(words).to_pandas().duplicated(keep=False).all()
        are_levels = words_repeat and len(np.unique(numbers)) <= FEW_VALUES
        are_classes = is_label and self.options.task == "classification"
        if count <= max(1, TYPO_SHARE * present) and not are_levels and not are_classes:
            remedy = AS_CLASSES if is_label else LEAVE_OUT
            raise GenboundError(
                f"{column.example(words)}, but numbers in {present - count:,} other cells. "
                f"Correct or empty each cell with text ({count:,} in all), or {remedy}."
            )
        caution = about_data.MixedColumn(column.example(words), present - count, present)
        self.remarks.cautions.append(caution)

    def _decimal_mark_for(self, written: str) -> str | None:
        """Return the file's decimal mark, or None if that is unknown.

        The mark is needed to read a number such as 1.234 or 1,234. `written` is the point or the
        comma in that number.
        """
        if self.decimal is not None:
            return self.decimal
        if len(self.marks_seen) == 1:
            return next(iter(self.marks_seen))
        return "." if self.point_is_usual and written == "." else None

    def _read_if_postponed(self, values: Any) -> Any:
        """Finish reading a column whose decimal mark was in doubt.

        `values` is a result of `_read_column`. Unless it is a postponed Column, it is returned as
        is.
        """
        if not isinstance(values, Column):
            return values
        column, doubtful = values, _depends_on_mark(values)
        written = "." if "." in column.cells.filter(doubtful)[0].as_py() else ","
        mark = self._decimal_mark_for(written)
        if mark is None:
            raise GenboundError(
                f"{column.example(doubtful)}, where {written!r} may mark decimals or thousands. "
                "Give the decimal mark with --decimal point or --decimal comma."
            )
        return self._numbers_with_mark(mark, column)

    def _numbers_with_mark(self, mark: str, column: Column) -> Any:
        """Return a column's numbers under this decimal mark, and note how they were written.

        Integers that float64 would round are read exactly. If int64 cannot hold them either, the
        result is None.
        """
        numbers = column.numbers[mark]
        notes = {
            ".*%": "percentages as fractions",
            f".*{CURRENCY}.*": "amounts without their currency",
            r"\(.*\)|.*\d-": "(1) or 1- as negative",
            ".*,.*": f"',' to mark {'decimals' if mark == ',' else 'thousands'}",
        }
        if mark == ",":
            notes[r".*\d\.\d.*"] = "'.' to mark thousands"
        for pattern, note in notes.items():
            if (matches(column.cells, pattern) & np.logical_not(column.stored)).any():
                self.remarks.spelling(note, column.name)
        if np.isinf(numbers).any():
            example = column.example(np.isinf(numbers))
            self.remarks.cautions.append(about_data.InfiniteValues(example))
        if (np.abs(numbers) >= EXACT_INTEGERS).any() and matches(column.cells, r"-?\d+").all():
            fits = (np.abs(numbers) < 2.0**63).all()
            return column.cells.cast(pa.int64()).to_pandas() if fits else None
        return narrowed(numbers)

    def _read_dates(self, column: Column) -> Times | None:
        """Return a column's times in UTC, or None if the column does not hold dates."""
        present, order = column.cells.filter(~column.missing), self.options.date_order
        if _sampled_share(present, spellings.DATE) < (1 - TYPO_SHARE) / 2:  # plainly not dates
            return None
        times = dict(zip(("day", "month"), spellings.date_readings(column.cells), strict=True))
        # For the day first and the month first, `failed` marks the cells that are not such dates.
        failed = {first: np.isnat(each) & ~column.missing for first, each in times.items()}
        if (failed["day"] & failed["month"]).sum() >= max(2, TYPO_SHARE * len(present)):
            return None
        first = order or min(failed, key=lambda first: failed[first].sum())
        if failed[first].any():
            how = f"with the {order} first (--date-order)" if order else "like the others"
            raise GenboundError(
                f"{column.example(failed[first])}, which is not a date {how}. "
                f"Correct it, or {LEAVE_OUT}."
            )
        differ = (times["day"] != times["month"]) & ~column.missing
        if differ.any() and not order and not (failed["day"] | failed["month"]).any():
            days = " or ".join(str(each[differ][0].astype("M8[D]")) for each in times.values())
            raise GenboundError(
                f"{column.example(differ)}, which may be {days}. No other date there shows the "
                f"order. Give --date-order day or --date-order month, or {LEAVE_OUT}."
            )
        if differ.any():
            self.remarks.spelling(f"the {first} to come first", column.name)
        return times[first]

    def _numeric_labels(self, column: Column, numbers: Any) -> Any:
        """Return labels that were read as numbers, or their text if they are codes.

        As numbers, the codes 250.1 and 250.10 would become one class.
        """
        may_be_classes = self.options.task == "classification" or has_few_values(numbers)
        if not may_be_classes or not _are_numbers(numbers):
            return numbers
        codes, respelled = as_codes(column, numbers), _is_second_spelling(column, numbers)
        if codes is not None:
            self.remarks.cautions.append(about_data.SimilarCodes(column.example(respelled)))
            self.remarks.corrections.append(CODES_KEPT_APART)
            return codes
        if respelled.any():
            self.remarks.spelling(ONE_AND_ONE_POINT_ZERO, column.name)
        return numbers

    def _warn_of_merged_labels(self, column: Column) -> None:
        """Warn if two labels became one when spaces and accents were tidied, as "a" and "a " do."""
        written, labels = column.written.to_pandas(), column.cells.to_pandas()
        merged = (written != labels) & (written.groupby(labels).transform("nunique") > 1)
        if merged.any():
            caution = about_data.MergedLabels(column.example(merged), labels[merged].iloc[0])
            self.remarks.cautions.append(caution)


def read_ids(column: Column) -> pd.Series:
    """Return a column of IDs. They stay as written, so that 007 and 7, or 1.1 and 1.10, differ.

    IDs that are all whole numbers become integers. NA is missing only among whole numbers.
    """
    if column.objects is not None:
        return column.objects.map(str, na_action="ignore")
    whole = matches(column.cells, WHOLE_NUMBER)
    if whole.all():
        return column.cells.cast(pa.int64()).to_pandas()
    are_numbers = whole.any() and (whole | column.missing).all()
    return as_series(column.cells, column.missing if are_numbers else is_blank(column.cells))


def narrowed(numbers: Numbers) -> Any:
    """Return the numbers as int64 if all are exact whole numbers, and otherwise unchanged."""
    whole = (np.abs(numbers) < EXACT_INTEGERS).all() and (numbers == np.round(numbers)).all()
    return numbers.astype(np.int64) if whole else numbers


def has_few_values(values: Any) -> bool:
    """Return whether a column holds only a few distinct numbers, which repeat as classes do."""
    return _are_numbers(values) and len(np.unique(values)) <= min(FEW_VALUES, len(values) // 2)


def as_codes(column: Column, numbers: NDArray[Any]) -> pd.Series | None:
    """Return the cells as text if two codes, such as 250.1 and 250.10, are equal as `numbers`.

    Otherwise return None. Whole numbers are never such codes, since 1 and 1.0 are what two
    programs write for the same value.
    """
    if not (numbers > np.floor(numbers)).any() or not _is_second_spelling(column, numbers).any():
        return None
    are_digits = (matches(column.cells, r"\d+(?:[.,]\d+)?") | column.missing).all()
    return as_series(column.cells, column.missing) if are_digits else None


def _is_second_spelling(column: Column, numbers: NDArray[Any]) -> Mask:
    """Mark each cell whose number appeared in an earlier row, but never spelled this way."""
    is_new_spelling = ~pd.Index(np.asarray(column.cells.dictionary_encode().indices)).duplicated()
    return np.asarray(is_new_spelling & pd.Index(numbers).duplicated() & ~column.missing)


def _are_numbers(values: Any) -> bool:
    """Return whether a column's values are an array of integers or floats."""
    return isinstance(values, np.ndarray) and values.dtype.kind in "if"


def _booleans(column: Column) -> NDArray[Any] | None:
    """Return a column of true and false as booleans, or return None for any other column.

    If values are missing, the result is floats: 1, 0 and NaN.
    """
    if column.missing.all() or not (matches(column.cells, "true|false") | column.missing).all():
        return None
    true = matches(column.cells, "true")
    return np.where(column.missing, np.nan, true) if column.missing.any() else true


def _sampled_share(cells: Any, pattern: str) -> float:
    """Return the share of a sample of the cells that match a pattern, or 0 without cells."""
    return float(matches(spellings.sample(cells), pattern).mean()) if len(cells) else 0.0


def _depends_on_mark(column: Column) -> Mask:
    """Mark the cells whose value under a decimal point differs from that under a comma."""
    return np.asarray((column.numbers["."] != column.numbers[","]) & ~column.missing)


def _require_known_labels(labels: Column, others: Iterable[Column]) -> None:
    """Refuse a label such as NA if another column writes the same for a missing value.

    `others` are the file's columns of numbers, booleans and dates.
    """
    marks = labels.cells.filter(labels.missing & ~is_blank(labels.cells)).unique()
    if not len(marks):
        return
    for other in others:
        shared = other.cells.filter(pc.is_in(other.cells, marks))
        if len(shared):
            mark = quoted(shared[0].as_py())
            raise GenboundError(
                f"{labels.example(np.asarray(pc.equal(labels.cells, shared[0])))}, and in column "
                f"{quoted(other.name)} that marks a missing value. If {mark} is an unknown label, "
                "remove those rows. If it is a class, give it another name, or leave the missing "
                "values of the other columns empty."
            )


def _are_day_counts(column: Column, values: NDArray[Any]) -> bool:
    """Return whether a column is named as a date, and holds a spreadsheet's counts of days.

    The counts must lie from 20,000 to 60,000, which are dates from 1954 to 2064.
    """
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", column.name)).lower()
    return (
        DATE_WORD.search(column.name) is not None
        and not AMOUNT_NAME.search(words)
        and not ((values < 20_000) | (values > 60_000)).any()
        and not matches(column.cells, f".*{CURRENCY}.*").any()
    )
