"""This module checks the labels, chooses the task, and numbers the classes.

With labels, the *task* is "classification" or "regression".
"""

from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genbound.cautions import Caution, about_data
from genbound.data.dataset import TaskKind
from genbound.data.wording import counted, folded, listing
from genbound.errors import GenboundError

FEW_VALUES = 20  # up to this many distinct numbers may well be classes
ROWS_PER_CLASS = 5  # values count as repeating if they have this many rows on average
ONE_LABEL_A_ROW = (
    "genbound takes one label for each row. Make a run for each label, with a target that says "
    "whether a row has it."
)


def read_labels(
    column: pd.Series, task: TaskKind | None, cautions: list[Caution]
) -> tuple[NDArray[Any], NDArray[Any], tuple[Any, ...] | None]:
    """Return a column's checked labels, as the `y`, `targets` and `classes` of a Dataset.

    If `task` is None, the labels decide the task. Any warning is added to `cautions`.
    """
    if task not in (None, "classification", "regression"):
        raise GenboundError(
            f"There is no task {task!r}. Set task= (--task) to classification or regression, or "
            "to unsupervised for a model of the rows alone."
        )
    y = _plain_values(column)
    codes, values = pd.factorize(y, sort=True)
    # Text, booleans and categories are classes. Only for numbers is the task a guess.
    if task is None and (y.dtype.kind in "Ob" or isinstance(column.dtype, pd.CategoricalDtype)):
        task = "classification"
    elif task is None:
        task, is_sure = _guess_task(values, np.bincount(codes))
        if not is_sure:
            other: TaskKind = "regression" if task == "classification" else "classification"
            least, most = float(values[0]), float(values[-1])
            cautions.append(about_data.TaskGuessed(task, other, len(values), least, most))
    if len(values) == 1:
        cause = "There is only one class" if task == "classification" else "The target is constant"
        raise GenboundError(
            f"{cause}: every label is {listing(values)}, so there is nothing to learn. "
            "Check y (--target), or add rows with other labels."
        )
    if task == "regression":
        if y.dtype.kind == "O":
            raise GenboundError(
                f"Regression needs numbers, but the labels are text: {listing(values)}. "
                "Convert them, or set task='classification' (--task classification)."
            )
        return y, y.astype(np.float64), None
    _check_classes(values, len(y), cautions)
    return y, codes.astype(np.int64), tuple(values.tolist())


def _plain_values(column: pd.Series) -> NDArray[Any]:
    """Return labels as an array of finite numbers, of booleans or of str. Refuse any others."""
    refuse_rows(column.isna().to_numpy(), "The label is missing")
    y = np.array(column.to_numpy())
    if y.dtype.kind in "OS":
        y = y.astype(object)
        kind = pd.api.types.infer_dtype(y)
        if kind == "string":
            return np.array([str(label) for label in y], dtype=object)
        if kind == "bytes":
            return np.array([label.decode(errors="backslashreplace") for label in y], dtype=object)
        if kind in ("integer", "floating", "mixed-integer-float", "boolean", "decimal"):
            y = y.astype(np.float64) if kind == "decimal" else np.array(y.tolist())
    if y.dtype.kind not in "biuf":
        if any(isinstance(cell, list | tuple | set | np.ndarray) and len(cell) > 1 for cell in y):
            raise GenboundError(
                f"y (--target) has several values in a row, as multi-label data has. "
                f"{ONE_LABEL_A_ROW} If they are one-hot, take the position of each 1 instead."
            )
        types = sorted({type(label).__name__ for label in y})
        raise GenboundError(
            f"Labels must be all text, all real numbers or all booleans, but these are of type "
            f"{' and '.join(types)}. Convert y (--target) to one of those."
        )
    refuse_rows(np.isinf(y), "The label is infinite")
    return y


def refuse_rows(bad: NDArray[np.bool_], fault: str, argument: str = "y (--target)") -> None:
    """Refuse an argument if any row is marked as `bad`. `fault` says what is wrong there."""
    if bad.any():
        raise GenboundError(
            f"{fault} in {counted(int(bad.sum()), 'row')}: {listing(np.flatnonzero(bad))} "
            f"(counted from 0). Correct {argument} there, or remove those rows."
        )


def _are_whole(values: NDArray[Any]) -> bool:
    """Return whether no value is a number with a fractional part."""
    return values.dtype.kind != "f" or bool((values == np.round(values)).all())


def _guess_task(values: NDArray[Any], counts: NDArray[Any]) -> tuple[TaskKind, bool]:
    """Return the likelier task for numeric labels, and whether that guess needs no warning.

    Args:
        values: the distinct labels, in rising order.
        counts: the number of rows with each of them.
    """
    distinct, rows = len(values), counts.sum()
    repeated = bool(rows >= ROWS_PER_CLASS * distinct)
    if not _are_whole(values):
        return "regression", distinct > FEW_VALUES or not repeated
    if distinct <= 2:
        return "classification", True
    consecutive = values[0] in (0, 1) and values[-1] - values[0] == distinct - 1
    if distinct <= FEW_VALUES:
        # The labels could also be counts, whose large values are rare, or ratings, which start at
        # 1. So classes are certain only if they start at 0 and are of similar sizes.
        even = 3 * counts.min() >= counts.max()  # within a factor of 3
        return "classification", bool(consecutive and values[0] == 0 and even and repeated)
    # Many labels are likely classes if a typical label is a third as common as the commonest.
    if consecutive and repeated and 3 * np.median(counts) >= counts.max():
        return "classification", False
    return "regression", not repeated


def _check_classes(values: NDArray[Any], rows: int, cautions: list[Caution]) -> None:
    """Refuse classes that look like measurements, and warn of very many or of near-equal classes.

    `values` are the distinct labels, and `rows` is the number of rows. Warnings go to `cautions`.
    """
    if 2 * len(values) > rows and not _are_whole(values):
        raise GenboundError(
            f"The labels are {len(values):,} distinct real numbers in {rows:,} rows, which "
            "cannot be classes. Set task='regression' (--task regression)."
        )
    if 2 * len(values) > rows and len(values) > FEW_VALUES:
        cautions.append(about_data.ManyClasses(len(values), rows))
    if values.dtype.kind == "O":
        spellings = defaultdict(list)
        for label in values:
            spellings[folded(label).rstrip(".")].append(label)
        alike = [labels for labels in spellings.values() if len(labels) > 1]
        if alike:
            cautions.append(about_data.SimilarLabels("; ".join(map(listing, alike[:3]))))
