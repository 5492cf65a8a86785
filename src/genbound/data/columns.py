"""Give each column of text its type, and refuse where that would be a guess."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from genbound.cautions import about_data
from genbound.data.files import ReadOptions, Remarks
from genbound.data.fingerprint import EXACT_INTEGERS
from genbound.data.grid import BATCH_CELLS, Column, Grid
from genbound.data.labels import FEW_VALUES
from genbound.data.spellings import (
    ANY_NUMBER,
    BARE_NUMBER,
    CURRENCY,
    DATE,
    OTHER_MARK,
    PLAIN_NUMBER,
    Mask,
    Numbers,
    Times,
    as_series,
    date_readings,
    flags,
    floats,
    is_blank,
    is_missing_mark,
    matches,
    readings,
    sample,
    tidy,
)
from genbound.data.wording import quoted
from genbound.errors import Correction, GenboundError

TYPO_SHARE = 0.1  # more text than this among numbers or dates is no slip
MISSING_VALUES = "marks such as NA for missing values"
DATE_WORD = re.compile(r"(?<![A-Za-z])(date|DATE)(?![A-Za-z])|Date(?![a-z])")
# Matched against a name's words: "sales to date" and "due date balance", but not "valid to date".
AMOUNT_NAME = re.compile(
    r"(?<!valid)(?<!effective) (to|at|on|by|per|since|until|as of) date\b"
    r"|date.* (amount|balance|cost|count|income|price|revenue|salary|sales|total|usd|eur|gbp)$"
)
DIGITS = r"\d+(?:[.,]\d+)?"
WHOLE_NUMBER = r"(?:0|-?[1-9]\d{0,17})"

CODES_KEPT_APART = Correction(
    "codes_kept_apart", "An earlier version took labels such as 250.1 and 250.10 for one number."
)
GROUPS_JOINED = Correction(
    "groups_joined", "An earlier version took groups such as 1 and 1.0 for two groups."
)


@dataclass(frozen=True)
class Undecided:
    """Numbers such as 1.234, which wait for the file's other columns to show the decimal mark."""

    values: dict[str, Numbers]
    example: str
    written: str  # the mark in the example


class ColumnReader:
    """Reads the columns of one file, which share a decimal mark."""

    def __init__(self, options: ReadOptions, point_is_usual: bool, remarks: Remarks) -> None:
        decimal, self.date_order, self.task = options.decimal, options.date_order, options.task
        self.decimal = {"point": ".", "comma": ","}.get(decimal or "", decimal)
        if self.decimal not in (None, *OTHER_MARK):
            raise GenboundError(f"--decimal is {decimal!r}. Set it to point or comma.")
        self.point_is_usual = point_is_usual
        self.remarks = remarks
        self.marks_seen: set[str] = set()

    def read(self, grid: Grid, places: dict[str, int], label: str | None = None) -> dict[str, Any]:
        """The values of these columns, by name. One of them may be the label."""
        bare = {name: rest for name, *rest in self._bare_numbers(grid, places)}

        def read_with_care(name: str) -> Any:
            column = grid.column(places[name], name)
            return self._label(column) if name == label else self._feature(column)

        columns = {n: bare[n][0] if n in bare else read_with_care(n) for n in places}
        if "," in self.marks_seen or not (self.marks_seen or self.point_is_usual):
            columns |= {name: read_with_care(name) for name, (_, sure) in bare.items() if not sure}
        columns = {name: self._settled(name, values) for name, values in columns.items()}
        if label is not None:
            labels = grid.column(places[label], label)
            if _is_text(columns[label]):
                typed = (grid.column(places[n], n) for n in places if not _is_text(columns[n]))
                _refuse_unknown_labels(labels, typed)
            elif self.task != "regression":
                columns[label] = self._numbered_classes(labels, columns[label])
        return columns

    def leniently(self, column: Column) -> Any:
        """Read a column that is no feature. If it holds what would be refused, it is text."""
        try:
            return self._settled(column.name, self._feature(column))
        except GenboundError:
            return self.identifier(column)

    def groups(self, column: Column) -> Any:
        """Read groups as `identifier` does, except that 1 and 1.0 are one group."""
        as_written, cells = self.identifier(column), tidy(column.cells)
        if column.objects is not None or not matches(cells, rf"{WHOLE_NUMBER}(?:[.,]0)?").all():
            return as_written
        joined = pc.replace_substring_regex(cells, "[.,]0$", "").to_pandas()
        if joined.nunique() == as_written.nunique():
            return as_written
        self.remarks.spelling("1 and 1.0 as the same", column.name)
        self.remarks.corrections.append(GROUPS_JOINED)
        return joined

    def identifier(self, column: Column) -> Any:
        """IDs and groups stay as written, so that 007 and 7, or 1.1 and 1.10, stay apart."""
        if column.objects is not None:
            return column.objects.map(str, na_action="ignore")
        cells = tidy(column.cells)
        whole, missing = matches(cells, WHOLE_NUMBER), is_missing_mark(cells)
        if whole.all():
            return cells.cast(pa.int64()).to_pandas()
        return as_series(
            cells, missing if whole.any() and (whole | missing).all() else is_blank(cells)
        )

    def _bare_numbers(
        self, grid: Grid, places: dict[str, int]
    ) -> Iterator[tuple[str, NDArray[Any], bool]]:
        """Columns of numbers as programs write them, many at a time, with `_feature`'s result.

        Each comes with whether it is sure to have a decimal point, if any: 1.234 is not.
        """
        first = grid.cells.take(grid.positions(list(places.values()), slice(5)).ravel())
        fits = (matches(first, BARE_NUMBER) | is_missing_mark(first)).reshape(-1, min(5, len(grid)))
        likely = [
            name
            for name, fit in zip(places, np.all(fits, axis=1), strict=True)
            if fit and not DATE_WORD.search(name)
        ]
        step = max(1, BATCH_CELLS // len(grid))
        for names in (likely[start : start + step] for start in range(0, len(likely), step)):
            at = grid.positions([places[name] for name in names])
            cells = grid.cells.take(at.ravel())
            missing = is_missing_mark(cells).reshape(at.shape)
            try:
                numbers = floats(cells, ~missing.ravel()).reshape(at.shape)
            except pa.ArrowInvalid:
                continue
            length, point, from_zero = (
                np.asarray(each).reshape(at.shape)
                for each in (
                    pc.binary_length(cells),
                    pc.find_substring(cells, "."),
                    flags(pc.starts_with(cells, "0")),
                )
            )
            size, pointed = np.abs(numbers), point >= 0
            written = pointed if grid.stored is None else pointed & ~grid.stored[at]
            shown = (written & ((length - point != 4) | (size < 1) | (size >= 1000))).any(axis=1)
            codes = (from_zero & (length > 1)).any(axis=1) & ~pointed.any(axis=1)
            usable = (missing | (size < EXACT_INTEGERS)).all(axis=1) & ~missing.all(axis=1) & ~codes
            unwritten = ~np.any(written, axis=1)
            usable &= unwritten | (self.decimal != ",")
            if (shown & usable).any():
                self.marks_seen.add(".")
            whole = np.all(numbers == np.round(numbers), axis=1)
            marked = np.any(missing & (length > 0), axis=1)
            for i in np.flatnonzero(usable).tolist():
                if marked[i]:
                    self.remarks.spelling(MISSING_VALUES, names[i])
                values = numbers[i].astype(np.int64) if whole[i] else numbers[i]
                yield names[i], values, shown[i] or unwritten[i] or self.decimal == "."

    def _feature(self, column: Column) -> Any:
        return self._read(column, "leave the column out with --ignore", is_label=False)

    def _label(self, column: Column) -> Any:
        remedy = "set --task classification to take each value as a class"
        values = self._read(column, None if self.task == "classification" else remedy, True)
        if (
            isinstance(values, pd.Series)
            and column.objects is None
            and len(pc.unique(column.cells)) > values.nunique()
        ):
            self._point_out_merged_labels(column)
        return values

    def _numbered_classes(self, column: Column, numbers: Any) -> Any:
        """Return labels that were read as numbers, or their text if the numbers merge codes."""
        if not _are_numbers(numbers):
            return numbers
        may_be_classes = self.task == "classification" or has_few_values(numbers)
        codes = as_codes(column, numbers) if may_be_classes else None
        if codes is None:
            if may_be_classes and _respelled(column, numbers).any():
                self.remarks.spelling("1 and 1.0 as the same", column.name)
            return numbers
        example = column.example(_respelled(column, numbers))
        self.remarks.cautions.append(about_data.SimilarCodes(example))
        self.remarks.corrections.append(CODES_KEPT_APART)
        return codes

    def _settled(self, name: str, values: Any) -> Any:
        """The values of a column, once all columns have been read."""
        if not isinstance(values, Undecided):
            return values
        if len(self.marks_seen) == 1:
            (mark,) = self.marks_seen
        elif self.point_is_usual and values.written == ".":
            mark = "."
        else:
            raise GenboundError(
                f"{values.example}, where {values.written!r} may mark decimals or thousands. "
                "Give the decimal mark with --decimal point or --decimal comma."
            )
        if values.written != mark:
            self.remarks.spelling(f"{values.written!r} to mark thousands", name)
        elif mark == ",":
            self.remarks.spelling("',' to mark decimals", name)
        return narrowed(values.values[mark])

    def _read(self, column: Column, remedy: str | None, is_label: bool) -> Any:
        if column.objects is not None:
            return column.objects
        cells = tidy(column.cells)
        if not cells.equals(column.cells):
            self.remarks.spelling("stray spaces and accents in their plain form", column.name)
        column = replace(column, cells=cells)
        missing = is_missing_mark(cells)
        values = self._booleans(column, missing)
        if values is None:
            values = self._numbers(column, missing, remedy)
        if values is None and not is_label:
            values = self._dates(column, missing)
        elif not is_label and isinstance(values, np.ndarray) and _are_day_counts(column, values):
            self.remarks.spelling("numbers as a spreadsheet's dates", column.name)
            times = pd.to_datetime(values, unit="D", origin="1899-12-30").round("s")
            values = np.asarray(times, dtype="datetime64[us]")
        if values is None:
            return as_series(cells, is_blank(cells))
        if missing.any() and (missing & ~is_blank(cells)).any():
            self.remarks.spelling(MISSING_VALUES, column.name)
        return values

    def _booleans(self, column: Column, missing: Mask) -> Any:
        if missing.all() or not matches(column.cells[int(np.argmin(missing)) :][:1], "true|false"):
            return None
        lower = pc.ascii_lower(column.cells)
        true, false = flags(pc.equal(lower, "true")), flags(pc.equal(lower, "false"))
        if not (true | false | missing).all():
            return None
        return np.where(missing, np.nan, true) if missing.any() else true

    def _numbers(self, column: Column, missing: Mask, remedy: str | None) -> Any:
        cells = column.cells
        some = sample(cells.filter(pa.array(~missing)) if missing.any() else cells)
        if not len(some) or _share_of_numbers(some) < 0.3:
            return None
        if _are_codes(cells, missing):
            self.remarks.spelling("digits with leading zeros as text", column.name)
            return None
        values = readings(cells, column.stored)
        failures = {mark: np.isnan(numbers) & ~missing for mark, numbers in values.items()}
        best = min(failures, key=lambda mark: failures[mark].sum())
        mark = self.decimal or best
        if failures[mark].any():
            never = np.logical_and.reduce(list(failures.values()))
            self._refuse_or_warn(column, values[best], failures[mark], never, missing, remedy)
            return None
        numbers = values[mark]
        self._remark_on(column, numbers)
        other = OTHER_MARK[mark]
        if failures[other].any():
            self.marks_seen.add(mark)
        elif self.decimal is None and (differ := (numbers != values[other]) & ~missing).any():
            written = "." if "." in cells[int(np.argmax(differ))].as_py() else ","
            return Undecided(values, column.example(differ), written)
        for sign, role in ((",", "decimals" if mark == "," else "thousands"), (".", "thousands")):
            if (sign, mark) != (".", ".") and pc.any(pc.match_substring(some, sign)).as_py():
                self.remarks.spelling(f"{sign!r} to mark {role}", column.name)
        if (np.abs(numbers) >= EXACT_INTEGERS).any() and matches(cells, r"-?\d+").all():
            fits = (np.abs(numbers) < 2.0**63).all()
            return cells.cast(pa.int64()).to_pandas() if fits else None
        return narrowed(numbers)

    def _remark_on(self, column: Column, numbers: Numbers) -> None:
        some = sample(column.cells)
        for pattern, what in (
            (".*%", "percentages as fractions"),
            (f".*{CURRENCY}.*", "amounts without their currency"),
            (r"\(.*\)|.*\d-", "(1) or 1- as negative"),
        ):
            if matches(some, pattern).any():
                self.remarks.spelling(what, column.name)
        if np.isinf(numbers).any():
            example = column.example(np.isinf(numbers))
            self.remarks.cautions.append(about_data.InfiniteValues(example))

    def _refuse_or_warn(
        self,
        column: Column,
        numbers: Numbers,
        failed: Mask,
        never: Mask,
        missing: Mask,
        remedy: str | None,
    ) -> None:
        """Some cells `failed` under the column's decimal mark, and some are `never` numbers."""
        if not never.any():
            raise GenboundError(
                f"{column.example(failed)}, which has another decimal mark than "
                f"{'--decimal gives' if self.decimal else 'most numbers there'}. Correct it"
                f"{' or --decimal' if self.decimal else ''}{f', or {remedy}' if remedy else ''}."
            )
        words, present = int(never.sum()), int((~missing).sum())
        if 2 * words > present:
            return
        counts = pc.value_counts(column.cells.filter(pa.array(never))).field("counts").to_numpy()
        are_levels = counts.min() > 1 and len(np.unique(numbers)) <= FEW_VALUES  # 0, 1, 2, 3+
        if remedy and words <= max(1, TYPO_SHARE * present) and not are_levels:
            raise GenboundError(
                f"{column.example(never)}, but numbers in {present - words:,} other cells. "
                f"Correct or empty each cell with text ({words:,} in all), or {remedy}."
            )
        caution = about_data.MixedColumn(column.example(never), present - words, present)
        self.remarks.cautions.append(caution)

    def _dates(self, column: Column, missing: Mask) -> Times | None:
        present, order = column.cells.filter(pa.array(~missing)), self.date_order
        if not len(present) or matches(sample(present), DATE).mean() < (1 - TYPO_SHARE) / 2:
            return None
        day_first, month_first = date_readings(column.cells)
        failed_day, failed_month = np.isnat(day_first) & ~missing, np.isnat(month_first) & ~missing
        by_day = order == "day" if order else failed_day.sum() <= failed_month.sum()
        times, failed = (day_first, failed_day) if by_day else (month_first, failed_month)
        if (failures := (failed_day & failed_month).sum()) > 1 and failures >= TYPO_SHARE * len(
            present
        ):
            return None
        remedy = "or leave the column out with --ignore."
        if failed.any():
            unlike = f"with the {order} first (--date-order)" if order else "like the others"
            raise GenboundError(
                f"{column.example(failed)}, which is not a date {unlike}. Correct it, {remedy}"
            )
        differ = (day_first != month_first) & ~missing
        if differ.any() and not order and not (failed_day | failed_month).any():
            first = np.argmax(differ)
            raise GenboundError(
                f"{column.example(differ)}, which may be {day_first[first].astype('M8[D]')} or "
                f"{month_first[first].astype('M8[D]')}, and no other date there settles it. "
                f"Say which comes first with --date-order day or --date-order month, {remedy}"
            )
        if differ.any():
            self.remarks.spelling(f"the {'day' if by_day else 'month'} to come first", column.name)
        return times

    def _point_out_merged_labels(self, column: Column) -> None:
        written = pc.unique(column.cells)
        meant = tidy(written).to_pylist()
        for label, plain, merged in zip(
            written.to_pylist(), meant, pd.Series(meant).duplicated(keep=False), strict=True
        ):
            if merged and plain and label != plain:
                example = column.example(flags(pc.equal(column.cells, label)))
                self.remarks.cautions.append(about_data.MergedLabels(example, plain))
                return


def _is_text(values: Any) -> bool:
    return bool(values.dtype.kind == "O")


def _are_numbers(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind in "if"


def has_few_values(values: Any) -> bool:
    """Whether these are a few numbers that repeat, as classes or the values of a slice are."""
    if not _are_numbers(values):
        return False
    most = min(FEW_VALUES, len(values) // 2)
    # The first rows settle most columns.
    return all(len(np.unique(rows)) <= most for rows in (values[: 2 * FEW_VALUES], values))


def as_codes(column: Column, numbers: NDArray[Any]) -> pd.Series | None:
    """Return the cells as text if they are codes, such as 250.1 and 250.10, that numbers merge.

    Whole numbers are no such codes: 1 and 1.0 are what two programs write for the same value.
    """
    if numbers.dtype.kind != "f" or not (numbers > np.floor(numbers)).any():
        return None
    if len(pc.unique(column.cells)) == len(np.unique(numbers)):  # a quick test, for wide tables
        return None
    cells, missing = tidy(column.cells), np.isnan(numbers)
    if _respelled(column, numbers).any() and (matches(cells, DIGITS) | missing).all():
        return as_series(cells, missing)
    return None


def _respelled(column: Column, numbers: NDArray[Any]) -> Mask:
    """Mark each cell that gives a new spelling to the number of a cell above it."""
    is_new_spelling = ~tidy(column.cells).to_pandas().duplicated()
    return np.asarray(is_new_spelling & pd.Series(numbers).duplicated() & ~np.isnan(numbers))


def _refuse_unknown_labels(labels: Column, others: Iterable[Column]) -> None:
    """Refuse a label such as NA if the file writes just that for missing numbers or dates."""
    cells = tidy(labels.cells)
    marks = pc.unique(cells.filter(pa.array(is_missing_mark(cells) & ~is_blank(cells))))
    if not len(marks):
        return
    for other in others:
        other_cells = tidy(other.cells)
        shared = other_cells.filter(pc.is_in(other_cells, marks))
        if len(shared):
            mark = quoted(shared[0].as_py())
            raise GenboundError(
                f"{labels.example(flags(pc.equal(cells, shared[0])))}, and in column "
                f"{quoted(other.name)} that marks a missing value. If {mark} is an unknown label, "
                "remove those rows. If it is a class, give it another name, or leave the missing "
                "values of the other columns empty."
            )


def _share_of_numbers(cells: Any) -> float:
    # The full pattern takes a millisecond to compile, which tells over thousands of columns.
    return 1.0 if matches(cells, PLAIN_NUMBER).all() else float(matches(cells, ANY_NUMBER).mean())


def _are_codes(cells: Any, missing: Mask) -> bool:
    """Whether these are digits with leading zeros, such as postcodes."""
    digits = flags(pc.ascii_is_decimal(cells))
    if not (digits | missing).all():
        return False
    return bool(pc.any(pc.and_(pc.starts_with(cells, "0"), pc.not_equal(cells, "0"))).as_py())


def narrowed(numbers: Numbers) -> Any:
    whole = (np.abs(numbers) < EXACT_INTEGERS).all() and (numbers == np.round(numbers)).all()
    return numbers.astype(np.int64) if whole else numbers


def _are_day_counts(column: Column, values: NDArray[Any]) -> bool:
    """Whether a column named as a date holds a spreadsheet's numbers for 1954 to 2064."""
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", column.name)).lower()
    return (
        DATE_WORD.search(column.name) is not None
        and not AMOUNT_NAME.search(words)
        and not ((values < 20_000) | (values > 60_000)).any()
        and not matches(column.cells, f".*{CURRENCY}.*").any()
    )
