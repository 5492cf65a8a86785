"""Give each column of text its type, and refuse where that would be a guess."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from genbound.data.canonical import EXACT_INTEGERS
from genbound.data.labels import FEW_VALUES
from genbound.data.options import ReadOptions
from genbound.data.tables.dates import are_day_counts, from_day_counts, read_dates
from genbound.data.tables.grid import Column, Mask, Remarks, flags, is_blank, matches, sample, tidy
from genbound.data.tables.numbers import (
    ANY_NUMBER,
    OTHER_MARK,
    PLAIN_NUMBER,
    Numbers,
    is_missing_mark,
    readings,
)
from genbound.errors import Caution, GenboundError

TYPO_SHARE = 0.1  # more text than this among numbers is no slip


@dataclass(frozen=True)
class Undecided:
    """Numbers such as 1.234, which wait for the file's other columns to show the decimal mark."""

    values: dict[str, Numbers]
    example: str
    written: str  # the mark in the example


class ColumnReader:
    """Reads the columns of one file, which share a decimal mark."""

    def __init__(self, options: ReadOptions, point_is_usual: bool, remarks: Remarks) -> None:
        decimal, self.date_order = options.decimal, options.date_order
        self.decimal = {"point": ".", "comma": ","}.get(decimal or "", decimal)
        if self.decimal not in (None, *OTHER_MARK):
            raise GenboundError(f"--decimal is {decimal!r}. Set it to point or comma.")
        self.point_is_usual = point_is_usual
        self.remarks = remarks
        self.marks_seen: set[str] = set()

    def feature(self, column: Column) -> Any:
        return self._read(column, "leave the column out with --ignore", is_label=False)

    def label(self, column: Column, as_classes: bool) -> Any:
        remedy = None if as_classes else "set --task classification to take each value as a class"
        values = self._read(column, remedy, is_label=True)
        if isinstance(values, pd.Series) and len(pc.unique(column.cells)) > values.nunique():
            self._point_out_merged_labels(column)
        return values

    def identifier(self, column: Column) -> Any:
        """IDs and groups stay as written, so that 007 and 7, or 1.1 and 1.10, stay apart."""
        cells = tidy(column.cells)
        whole, missing = matches(cells, r"0|-?[1-9]\d{0,17}"), is_missing_mark(cells)
        if whole.all():
            return cells.cast(pa.int64()).to_pandas()
        return _text(cells, missing if whole.any() and (whole | missing).all() else is_blank(cells))

    def settle(self, name: str, values: Any) -> Any:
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
        return _narrowed(values.values[mark])

    def _read(self, column: Column, remedy: str | None, is_label: bool) -> Any:
        cells = tidy(column.cells)
        if (
            pc.sum(pc.binary_length(cells)).as_py()
            != pc.sum(pc.binary_length(column.cells)).as_py()
        ):
            self.remarks.spelling("stray spaces and accents in their plain form", column.name)
        column = replace(column, cells=cells)
        missing = is_missing_mark(cells)
        values = self._booleans(column, missing)
        if values is None:
            values = self._numbers(column, missing, remedy)
        if values is None and not is_label:
            values = read_dates(column, missing, self.date_order, self.remarks)
        elif not is_label and isinstance(values, np.ndarray) and are_day_counts(column, values):
            self.remarks.spelling("numbers as a spreadsheet's dates", column.name)
            values = from_day_counts(values)
        if values is None:
            return _text(cells, is_blank(cells))
        if missing.any() and (missing & ~is_blank(cells)).any():
            self.remarks.spelling("marks such as NA for missing values", column.name)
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
        values = readings(column, both=self.decimal == ",")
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
        if other not in values or failures[other].any():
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
        return _narrowed(numbers)

    def _remark_on(self, column: Column, numbers: Numbers) -> None:
        some = sample(column.cells)
        for pattern, what in (
            (".*%", "percentages as fractions"),
            (".*[$€£¥₹].*", "amounts without their currency"),
            (r"\(.*\)|.*\d-", "(1) or 1- as negative"),
        ):
            if matches(some, pattern).any():
                self.remarks.spelling(what, column.name)
        if np.isinf(numbers).any():
            message = (
                f"{column.example(np.isinf(numbers))}, and most learners refuse infinite values. "
                "Empty such cells to make them missing values."
            )
            self.remarks.cautions.append(Caution("infinite_values", message))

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
        message = (
            f"{column.example(never)}, so it was read as text, though {present - words:,} of its "
            f"{present:,} values are numbers. If all should be, correct or empty the others."
        )
        self.remarks.cautions.append(Caution("mixed_column", message))

    def _point_out_merged_labels(self, column: Column) -> None:
        written = pc.unique(column.cells)
        meant = tidy(written).to_pylist()
        for label, plain, merged in zip(
            written.to_pylist(), meant, pd.Series(meant).duplicated(keep=False), strict=True
        ):
            if merged and plain and label != plain:
                message = (
                    f"{column.example(flags(pc.equal(column.cells, label)))}, which was counted "
                    f"as the class {plain!r}. If it is another class, give it another name."
                )
                self.remarks.cautions.append(Caution("similar_labels", message))
                return


def _share_of_numbers(cells: Any) -> float:
    # The full pattern takes a millisecond to compile, which tells over thousands of columns.
    return 1.0 if matches(cells, PLAIN_NUMBER).all() else float(matches(cells, ANY_NUMBER).mean())


def _are_codes(cells: Any, missing: Mask) -> bool:
    """Whether these are digits with leading zeros, such as postcodes."""
    digits = flags(pc.ascii_is_decimal(cells))
    if not (digits | missing).all():
        return False
    return bool(pc.any(pc.and_(pc.starts_with(cells, "0"), pc.not_equal(cells, "0"))).as_py())


def _narrowed(numbers: Numbers) -> Any:
    whole = (np.abs(numbers) < EXACT_INTEGERS).all() and (numbers == np.round(numbers)).all()
    return numbers.astype(np.int64) if whole else numbers


def _text(cells: Any, missing: Mask) -> pd.Series:
    return pc.if_else(missing, None, cells).to_pandas()
