"""Look for signs that the rows are not independent draws, or that a feature gives the label away.

`check_rows` is the entry. It gathers the results of four searches:

- `answers` finds features from which the label can be read off.
- `copies` finds rows that repeat an earlier row.
- `texts` finds texts that are near-copies of each other.
- `columns` finds columns that look like a time or an ID, and `dependence` tests whether the rows
  that such a column puts together are alike. It compares rows by a few numbers for each row,
  their *sketch*, which `features` computes.

The limits in these modules were calibrated on simulated tables. tests/data/test_dependence.py
measures how often the checks miss a fault, and how often they raise a false alarm.
"""

from typing import Any

import numpy as np

from genbound.cautions import Caution, about_rows
from genbound.data.checks.answers import columns_with_the_answer
from genbound.data.checks.columns import TellingColumn, telling_columns
from genbound.data.checks.copies import unexplained_copies
from genbound.data.checks.dependence import SketchedRows
from genbound.data.checks.features import Rows, feature_sketch, label_sketch, text_sketch
from genbound.data.checks.texts import have_near_copied_texts
from genbound.data.dataset import Dataset, take_rows
from genbound.data.wording import listing

_MOST_SINGLE_FEATURES = 1000  # Without labels, up to this many features are each tested alone.


def check_rows(dataset: Dataset) -> list[Caution]:
    """Return warnings of copied rows, dependent rows and give-away features. Nothing is dropped."""
    answers = columns_with_the_answer(dataset)
    columns = [column for column in telling_columns(dataset) if column.name not in answers]
    copies, share = unexplained_copies(dataset)
    cautions: list[Caution] = []
    if len(copies):
        examples = listing(copies, 3)
        cautions.append(about_rows.DuplicateRows(len(copies), len(dataset), examples, share))
    cautions += _dependence_cautions(dataset, _separate_rows(dataset, copies), columns, answers)
    if answers:
        cautions.append(about_rows.TargetInFeatures(_storable_names(answers)))
    return cautions


def _separate_rows(dataset: Dataset, copies: Rows) -> Rows:
    """Return the rows that ought to be independent: no copies, and one row for each group."""
    rows = np.delete(np.arange(len(dataset)), copies)
    if dataset.groups is None:
        return rows
    return np.sort(rows[np.unique(dataset.groups[rows], return_index=True)[1]])


def _dependence_cautions(
    dataset: Dataset, rows: Rows, columns: list[TellingColumn], answers: list[Any]
) -> list[Caution]:
    """Return the warnings that these rows depend on each other.

    Each of the `columns` is tested first. Only if no column shows dependence are the rows tested
    for signs that need no column: the order of the lines, and near-copies.

    A column's `role` says what it looks like: a "time", a "row_id", a "group_id", or "repeating"
    for any other column whose values recur as an ID's would.

    Args:
        rows: the rows that ought to be independent.
        columns: the columns that look like a time or an ID.
        answers: the names of the features that give the label away, which are not compared.
    """
    # Rows that share an ID would be alike in that very column, so IDs and times are left out.
    keys = [each.name for each in columns if each.is_feature and each.role != "repeating"]
    features = feature_sketch(dataset.X, without=keys + answers)
    if dataset.no_labels:  # Only their words can then show that two texts are related.
        features = np.hstack([features, text_sketch(dataset.X, without=keys)])
    sketched = SketchedRows(
        features[rows],
        label_sketch(dataset)[rows],
        dataset.targets[rows],
        classifies=dataset.classes is not None,
        all_features=lambda some: feature_sketch(
            take_rows(dataset.X, rows[some]), without=keys, most=_MOST_SINGLE_FEATURES
        ),
        has_labels=not dataset.no_labels,
    )
    confirmed = [each for each in columns if _shows_dependence(each, rows, sketched)]

    def confirmed_names(role: str) -> about_rows.ColumnNames:
        return _storable_names([each.name for each in confirmed if each.role == role])

    groups = confirmed_names("group_id") or confirmed_names("repeating")
    id_features = [each.name for each in columns if each.role == "row_id" and each.is_feature]
    time_features = [each.name for each in columns if each.role == "time" and each.is_feature]
    cautions: list[Caution] = []
    if groups:
        cautions.append(about_rows.PossibleGroups(groups))
    if times := confirmed_names("time"):
        cautions.append(about_rows.TimeOrder(times))
    elif time_features and dataset.no_labels:  # With labels, a date is an ordinary predictor.
        cautions.append(about_rows.TimeColumn(_storable_names(time_features)))
    if row_ids := confirmed_names("row_id"):
        cautions.append(about_rows.IdColumn(row_ids))
    elif id_features:
        cautions.append(about_rows.IdAmongFeatures(_storable_names(id_features)))
    if not confirmed:
        # The rows are taken in the order of the lines, where only a strong likeness counts.
        if sketched.depend_along(np.arange(len(rows)), strict=False):
            cautions.append(about_rows.LineOrder())
        elif sketched.have_near_copies() or have_near_copied_texts(dataset.X, rows, keys):
            cautions.append(about_rows.NearCopies())
    return cautions


def _shows_dependence(column: TellingColumn, rows: Rows, sketched: SketchedRows) -> bool:
    """Return whether rows with equal or neighbouring values in this column are alike.

    `sketched` holds the sketches of just these `rows`.
    """
    ranks = column.ranks[rows]
    if column.role == "group_id":
        return sketched.depend_within(ranks)
    if column.role == "repeating":
        return sketched.depend_by_value(ranks)
    # A row ID that is not a feature only repeats the order of the lines, so the test is lenient.
    return sketched.depend_along(ranks, strict=column.role == "time" or column.is_feature)


def _storable_names(names: list[Any]) -> about_rows.ColumnNames:
    """Return the names of columns as JSON can hold them: pandas allows any object for a name."""
    return tuple(int(name) if isinstance(name, int | np.integer) else str(name) for name in names)
