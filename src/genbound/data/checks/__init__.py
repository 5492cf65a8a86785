"""Look for signs that the rows are not independent draws, or that a feature holds the answer."""

from dataclasses import replace
from typing import Any

import numpy as np

from genbound.cautions import Caution, about_rows
from genbound.data.checks.answers import columns_with_the_answer
from genbound.data.checks.columns import TellingColumn, telling_columns
from genbound.data.checks.copies import unexplained_copies
from genbound.data.checks.dependence import Rows, SketchedRows
from genbound.data.checks.sketch import feature_sketch, label_sketch
from genbound.data.dataset import Dataset
from genbound.data.wording import listing


def check_rows(dataset: Dataset) -> list[Caution]:
    """Return a warning for each sign that the rows bear out. No row or column is ever dropped."""
    answers = columns_with_the_answer(dataset)
    columns = [each for each in telling_columns(dataset) if each.name not in answers]
    copies, share = unexplained_copies(dataset)
    cautions: list[Caution] = []
    if len(copies):
        examples = listing(copies, 3)
        cautions.append(about_rows.DuplicateRows(len(copies), len(dataset), examples, float(share)))
    cautions += _dependence(dataset, _separate_rows(dataset, copies), columns, answers)
    if answers:
        cautions.append(about_rows.TargetInFeatures(_storable(answers)))
    return cautions


def _separate_rows(dataset: Dataset, copies: Rows) -> Rows:
    """Return the rows that ought to be independent: no copies, and one row for each group."""
    rows = np.delete(np.arange(len(dataset)), copies)
    if dataset.groups is None:
        return rows
    return np.sort(rows[np.unique(dataset.groups[rows], return_index=True)[1]])


def _dependence(
    dataset: Dataset, rows: Rows, columns: list[TellingColumn], answers: list[Any]
) -> list[Caution]:
    """Test each telling column. Only if none shows dependence, test the table without one."""
    keys = [each.name for each in columns if each.is_feature and each.role != "repeating"]
    sketched = SketchedRows(
        feature_sketch(dataset.X, without=keys + answers)[rows],
        label_sketch(dataset)[rows],
        dataset.targets[rows],
        classifies=dataset.classes is not None,
    )
    borne_out = [
        each for each in columns if _is_borne_out(replace(each, ranks=each.ranks[rows]), sketched)
    ]
    groups = [each.name for each in borne_out if each.role == "group_id"]
    groups = groups or [each.name for each in borne_out if each.role == "repeating"]
    times = [each.name for each in borne_out if each.role == "time"]
    ordering_ids = [each.name for each in borne_out if each.role == "row_id"]
    idle_ids = [each.name for each in columns if each.role == "row_id" and each.is_feature]

    cautions: list[Caution] = []
    if groups:
        cautions.append(about_rows.PossibleGroups(_storable(groups)))
    if times:
        cautions.append(about_rows.TimeOrder(_storable(times)))
    if ordering_ids:
        cautions.append(about_rows.IdColumn(_storable(ordering_ids)))
    elif idle_ids:
        cautions.append(about_rows.IdAmongFeatures(_storable(idle_ids)))
    if not borne_out:
        if sketched.depend_along(np.arange(len(rows)), strict=False):
            cautions.append(about_rows.LineOrder())
        elif sketched.have_near_copies():
            cautions.append(about_rows.NearCopies())
    return cautions


def _is_borne_out(column: TellingColumn, rows: SketchedRows) -> bool:
    if column.role == "group_id":
        return rows.depend_within(column.ranks)
    if column.role == "repeating":
        return rows.depend_by_value(column.ranks)
    # An ID that the learner does not see says no more than the order of the lines.
    return rows.depend_along(column.ranks, strict=column.role == "time" or column.is_feature)


def _storable(names: list[Any]) -> about_rows.ColumnNames:
    """Return the names of columns as JSON can hold them: pandas allows any object for a name."""
    return tuple(int(name) if isinstance(name, int | np.integer) else str(name) for name in names)
