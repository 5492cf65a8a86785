"""Read the user's `slices`: columns, or their names, by which the figures are cut."""

from typing import Any

import pandas as pd

from genbound.data.dataset import Dataset
from genbound.data.source import as_columns
from genbound.data.wording import quoted
from genbound.errors import GenboundError
from genbound.stats.cutting import crossed_headings

_FLAG = "slices= / --slice"  # how messages name the option


def slice_columns(given: Any, index: pd.Index, dataset: Dataset | None) -> pd.DataFrame | None:
    """Return the columns to slice by, or None. Names are looked up in `dataset`, if given.

    Among names, "sex+race" and ("sex", "race") both cross two columns. The table then has each
    of those columns under a heading that marks it as crossed.
    """
    if isinstance(given, str):
        given = [given]
    # A list with an entry for each row is a column of values, and not a list of names.
    are_names = isinstance(given, list | tuple) and len(given) not in (0, len(index))
    if dataset is None or not are_names:
        return as_columns(given, "slices", index, dataset)
    columns: dict[str, pd.Series] = {}
    crossings = []
    for entry in given:
        parts = _named_columns(entry, dataset)
        if len(parts) == 1:
            columns |= parts
        else:
            crossings.append("+".join(parts))
            columns |= dict(zip(crossed_headings(list(parts)), parts.values(), strict=True))
    for title in crossings:
        if title in columns:
            raise GenboundError(
                f"{quoted(title)} would name both a column and two crossed columns ({_FLAG}). "
                "Give the crossed columns in another order."
            )
    return as_columns(columns, "slices", index, dataset)


def _named_columns(entry: Any, dataset: Dataset) -> dict[str, pd.Series]:
    """Return the column that an entry names, or those that it crosses, keyed by their names.

    A tuple of names crosses those columns. So does "a+b", unless a column has that very name.
    """
    if isinstance(entry, list | tuple):
        names = [str(name) for name in entry]
    else:
        try:
            return {str(entry): dataset.column(str(entry), _FLAG)}
        except GenboundError:
            if "+" not in str(entry):
                raise
        names = [name.strip() for name in str(entry).split("+")]
    if not names or not all(names):
        raise GenboundError(
            f"{entry!r} lacks the name of a column ({_FLAG}). Cross two columns as in sex+race."
        )
    return {name: dataset.column(name, _FLAG) for name in names}
