"""Find out how a file must be read for a model that was fitted elsewhere.

A reading is one way to turn a file's cells into values. genbound strips spaces, parses dates, and
keeps `NA` and `007` as text. pandas does none of that. A model that was fitted on one reading may
accept the other without an error, and answer wrongly.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from genbound.data.dataset import Rereading
from genbound.data.wording import quoted
from genbound.errors import GenboundError

# Returns a model's predictions and scores for some rows, or None if the model raises an error.
Ask = Callable[[pd.DataFrame], list[Any] | None]

_TRIED_ROWS = 500


def choose_reading(
    X: pd.DataFrame, other: Rereading, categories: Mapping[Any, list[Any]], ask: Ask
) -> dict[Any, pd.Series]:
    """Return the columns that the model takes in another reading than that of X.

    No label plays a part in the choice. Where the model's categories for a column are known, the
    reading with the most known values is taken. Otherwise the model must refuse one of the
    readings, or answer both alike.

    Args:
        X: the columns that the model takes, as genbound read them.
        other: the other readings of the same rows.
        categories: the values that the model knows, for some columns of X.
        ask: puts rows like those of X to the model.

    Raises:
        GenboundError: if the reading changes the model's answers, and nothing says which is right.
    """
    chosen, undecided = {}, {}
    for name in X.columns.intersection(other.by_pandas.columns):
        by_pandas, as_text = other.by_pandas[name], other.as_text[name]
        differs = _differing_cells(X[name], by_pandas).any()
        # On a tie pandas' reading wins: an NA that the model does not know was a missing value.
        readings = [by_pandas, X[name], as_text] if differs else [X[name], as_text]
        known = categories.get(name, [])
        counts = [each.astype(object).isin(known).sum() if known else 0 for each in readings]
        if max(counts):
            best = readings[int(np.argmax(counts))]
            if _differing_cells(X[name], best).any():
                chosen[name] = best
        elif differs:
            undecided[name] = by_pandas
    if not chosen and not undecided:
        return {}

    # A step before the model's encoder may convert a column, so that even `chosen` is refused.
    trials = [chosen, chosen | undecided, undecided, {}]
    accepted = (each for each in trials if ask(with_columns(X, each)) is not None)
    chosen = next(accepted, chosen)
    table = with_columns(X, chosen)
    for name, by_pandas in undecided.items():
        rival = with_columns(table, {name: X[name] if name in chosen else by_pandas})
        rows = np.flatnonzero(_differing_cells(X[name], by_pandas))[:_TRIED_ROWS]
        if _answers_differ(ask(table.iloc[rows]), ask(rival.iloc[rows])):
            ours, theirs = X[name].iloc[rows].tolist()[0], by_pandas.iloc[rows].tolist()[0]
            raise GenboundError(
                f"In column {quoted(name)} genbound reads {quoted(ours)} where pandas reads "
                f"{quoted(theirs)}. The model answers them differently, and does not say which it "
                "was fitted on. Read the file as you did for training, and pass that table in "
                "Python. Or give a function predict(X) that converts the column."
            )
    return chosen


def with_columns(X: pd.DataFrame, columns: Mapping[Any, pd.Series]) -> pd.DataFrame:
    """Return X with these columns in place of its own. Rows are matched by position."""
    table = X.copy(deep=False)
    for name, column in columns.items():
        table[name] = column.set_axis(X.index)
    return table


def _answers_differ(one: list[Any] | None, another: list[Any] | None) -> bool:
    """Return whether the model answered both times, and gave different answers."""
    if one is None or another is None:
        return False
    return not all(map(_are_alike, one, another))


def _are_alike(one: Any, another: Any) -> bool:
    """Return whether two arrays are equal, apart from the rounding of floats."""
    one, another = np.asarray(one), np.asarray(another)
    if one.dtype.kind == another.dtype.kind == "f" and one.shape == another.shape:
        return bool(np.allclose(one, another, rtol=1e-5, atol=1e-7, equal_nan=True))
    return bool(np.array_equal(one, another))


def _differing_cells(ours: pd.Series, theirs: pd.Series) -> Any:
    """Return a mask of the cells where two readings differ. Numbers count as alike in both."""
    if ours.dtype.kind in "biuf" and theirs.dtype.kind in "biuf":
        return np.zeros(len(ours), dtype=bool)
    one, another = (each.astype(object).where(each.notna(), None) for each in (ours, theirs))
    return one.to_numpy() != another.to_numpy()
