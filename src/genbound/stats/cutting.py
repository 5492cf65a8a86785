"""Cut columns into slices: the subgroups that each get their own figures.

To cross columns is to make a slice for each combination of their values.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from genbound.stats.arrays import Codes

LEAST_ROWS = 20  # for a slice to have figures, of which each side needs half
MOST_VALUES = 20  # Beyond these, the rarer values share one slice.
MOST_COMBINATIONS = 60  # the same, for crossed columns
MOST_NUMBERS = 10  # More distinct numbers are cut at their quartiles, unless they are codes.
MISSING, OTHER = "(missing)", "(other)"  # the slices of missing values, and of rare values
# Separates a crossing's title from a column's name in a heading. No ordinary name holds this
# control character.
_WITHIN = "\x1f"


@dataclass(frozen=True)
class Slicing:
    """The slices of one column, or of several crossed columns. No slice is empty.

    Attributes:
        columns: the columns' names.
        codes: the number of each row's slice.
        names: each slice's name.
        shareable_names: the same, with a number in place of each range, since the edges of a
            range are values of rows.
    """

    columns: tuple[str, ...]
    codes: Codes
    names: list[str]
    shareable_names: list[str]

    @property
    def title(self) -> str:
        """The column's name, or the crossed columns' names, as in "sex+race"."""
        return "+".join(self.columns)


def crossed_headings(names: Sequence[str]) -> list[str]:
    """Return the headings that mark these columns as crossed, in a table for `slicings`.

    The mark is part of the heading, so that it is stored with the table in a folder.
    """
    return [f"{'+'.join(names)}{_WITHIN}{name}" for name in names]


def slicings(table: pd.DataFrame) -> list[Slicing]:
    """Cut each column of a table, and cross those whose headings are `crossed_headings`."""
    by_title: dict[str, list[Slicing]] = {}
    for heading, column in table.items():
        title, _, name = str(heading).partition(_WITHIN)
        by_title.setdefault(title, []).append(cut(column.rename(name or title)))
    return [each[0] if len(each) == 1 else _cross(each) for each in by_title.values()]


def cut(column: pd.Series) -> Slicing:
    """Return a column's slices: its values, or else ranges of its numbers or dates.

    Rare values share the slice "(other)", and missing ones have their own. Each slice also gets a
    name for the report that other people may see, which hides a range's edges, since those may be
    values of single rows.
    """
    ordered = column.dtype.kind in "iufmM"
    in_ranges = ordered and column.nunique() > (MOST_VALUES if _is_whole(column) else MOST_NUMBERS)
    if in_ranges:
        codes, names = _quartiles(column)
    else:
        codes, values = pd.factorize(column if ordered else column.map(str, "ignore"), sort=True)
        names = [_name(value, digits=6) for value in values]
        if len(set(names)) < len(names):
            names = [_name(value) for value in values]
        codes = _with_other(codes, len(names), MOST_VALUES)
    names += [OTHER, MISSING]
    used, codes = np.unique(np.where(column.isna(), len(names) - 1, codes), return_inverse=True)
    names = [names[code] for code in used]
    shareable = [*names]
    if in_ranges:
        count = len(names) - int(column.hasnans)
        shareable[:count] = [f"range {place} of {count}" for place in range(1, count + 1)]
        shareable[0] += " (lowest)"
    return Slicing((str(column.name),), codes, names, shareable)


def _is_whole(column: pd.Series) -> bool:
    """Return whether a column holds whole numbers, which may be codes for categories."""
    return column.dtype.kind in "iuf" and bool((column.dropna() % 1 == 0).all())


def _with_other(codes: Codes, count: int, most: int) -> Codes:
    """Return the codes. If their `count` is above `most`, the rarer ones all become `count`."""
    if count <= most:
        return codes
    sizes = np.bincount(codes[codes >= 0], minlength=count)
    common = np.argsort(-sizes, kind="stable")[: most - 1]
    return np.where(np.isin(codes, common[sizes[common] >= LEAST_ROWS]), codes, count)


def _cross(parts: Sequence[Slicing]) -> Slicing:
    """Return a slice for each combination of the parts' slices that some row has."""
    by_row = np.column_stack([part.codes for part in parts])
    combinations, codes = np.unique(by_row, axis=0, return_inverse=True)
    codes = _with_other(codes.ravel(), len(combinations), MOST_COMBINATIONS)
    used, codes = np.unique(codes, return_inverse=True)

    def joined(names_by_part: list[list[str]]) -> list[str]:
        """Return a name such as "Female & White" for each slice of the crossed columns."""
        names = [
            " & ".join(names[code] for names, code in zip(names_by_part, each, strict=True))
            for each in combinations
        ]
        names.append(OTHER)
        return [names[code] for code in used]

    return Slicing(
        tuple(part.title for part in parts),
        codes,
        joined([part.names for part in parts]),
        joined([part.shareable_names for part in parts]),
    )


def _quartiles(column: pd.Series) -> tuple[Codes, list[str]]:
    """Cut numbers or dates near their quartiles, into ranges that include their upper ends."""
    values = column.dropna().sort_values()
    edges = sorted({_round_edge(values, share) for share in (0.25, 0.5, 0.75)})
    codes = np.sum([(column > edge).fillna(False).to_numpy(bool) for edge in edges], axis=0)
    ends = [_name(edge) for edge in edges]
    between = (f"> {low}, ≤ {high}" for low, high in pairwise(ends))
    return codes, [f"≤ {ends[0]}", *between, f"> {ends[-1]}"]


def _round_edge(values: pd.Series, share: float) -> Any:
    """Return the roundest value that cuts off this share of the sorted values, to within 0.2%."""
    place = min(int(share * (len(values) - 1)), (values < values.iloc[-1]).sum() - 1)
    slack = min(len(values) // 500, place)
    low, edge, high = values.iloc[[place - slack, place, place + slack + 1]].tolist()
    if isinstance(edge, pd.Timestamp):
        rounded = [high.normalize()]
    elif isinstance(edge, pd.Timedelta):
        rounded = []
    else:
        rounded = [type(edge)(float(f"{(low + high) / 2:.{digits}g}")) for digits in range(1, 16)]
    return next((each for each in rounded if low <= each < high), edge)


def _name(value: object, digits: int | None = None) -> str:
    """Return a value as text, without a needless decimal point or time of midnight."""
    if isinstance(value, float | np.floating):
        return np.format_float_positional(
            value, None if value.is_integer() else digits, fractional=False, trim="-"
        )
    return str(value).removesuffix(" 00:00:00") if isinstance(value, pd.Timestamp) else str(value)
