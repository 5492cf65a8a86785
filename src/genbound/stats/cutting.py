"""Cut a column into slices: the subgroups that each get their own figures."""

from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from genbound.stats.arrays import Codes

LEAST_ROWS = 20  # for a slice to have figures
MOST_VALUES = 20  # Beyond these, the rarer values share one slice.
MOST_NUMBERS = 10  # A column with more distinct numbers is cut at its quartiles.
MISSING, OTHER = "(missing)", "(other)"


def cut(column: pd.Series) -> tuple[Codes, list[str]]:
    """Return the number of each row's slice, and the slices' names. No slice is empty."""
    ordered = column.dtype.kind in "iufmM"
    if ordered and column.nunique() > MOST_NUMBERS:
        codes, names = _quartiles(column)
    else:
        codes, values = pd.factorize(column if ordered else column.map(str, "ignore"), sort=True)
        names = [_name(value, digits=6) for value in values]
        if len(set(names)) < len(names):
            names = [_name(value) for value in values]
    sizes = np.bincount(codes[codes >= 0], minlength=len(names))
    if len(names) > MOST_VALUES:
        common = np.argsort(-sizes, kind="stable")[: MOST_VALUES - 1]
        codes = np.where(np.isin(codes, common[sizes[common] >= LEAST_ROWS]), codes, len(names))
    names += [OTHER, MISSING]
    used, codes = np.unique(np.where(column.isna(), len(names) - 1, codes), return_inverse=True)
    return codes, [names[code] for code in used]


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
