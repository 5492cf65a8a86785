"""Look for signs that the rows are not independent draws, or that a feature holds the answer."""

from dataclasses import replace
from typing import Any

import numpy as np

from genbound.data.checks.answers import columns_with_the_answer
from genbound.data.checks.columns import TellingColumn, telling_columns
from genbound.data.checks.copies import unexplained_copies
from genbound.data.checks.dependence import Rows, SketchedRows
from genbound.data.checks.sketch import feature_sketch, label_sketch
from genbound.data.dataset import Dataset
from genbound.data.wording import listing
from genbound.errors import Caution

_OVERRULE = "state --independent-rows (independent_rows=True)"


def check_rows(dataset: Dataset) -> list[Caution]:
    """Return a warning for each sign that the rows bear out. No row or column is ever dropped."""
    answers = columns_with_the_answer(dataset)
    columns = [each for each in telling_columns(dataset) if each.name not in answers]
    copies, share = unexplained_copies(dataset)
    cautions = [_copied_rows(dataset, copies, share)] if len(copies) else []
    cautions += _dependence(dataset, _separate_rows(dataset, copies), columns, answers)
    if answers:
        message = (
            f"The label can be read off {_columns(answers)} in every row, so the learner is given "
            "the answer. Remove that from X (--ignore)."
        )
        cautions.append(Caution("target_in_features", message, doubts_guarantee=True))
    return cautions


def _separate_rows(dataset: Dataset, copies: Rows) -> Rows:
    """Return the rows that ought to be independent: no copies, and one row for each group."""
    rows = np.delete(np.arange(len(dataset)), copies)
    if dataset.groups is None:
        return rows
    return np.sort(rows[np.unique(dataset.groups[rows], return_index=True)[1]])


def _copied_rows(dataset: Dataset, later: Rows, share: float) -> Caution:
    where = "" if dataset.groups is None else " of another group"
    message = (
        f"The features and label of an earlier row{where} recur in {len(later):,} of "
        f"{len(dataset):,} rows ({listing(later, 3)}; counted from 0), which chance does not "
        "explain. Copies fall on both sides of a split, and can lower the held-out loss by about "
        f"{share:.2g}. Remove the copies of one record, or keep them together with --groups "
        f"(groups=). If they are separate records, {_OVERRULE}."
    )
    return Caution("duplicate_rows", message, copied_share=share)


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

    cautions = []
    if groups:
        cautions.append(_possible_groups(groups))
    if times:
        cautions.append(_time_order(times))
    if ordering_ids:
        cautions.append(_ordering_ids(ordering_ids))
    elif idle_ids:
        cautions.append(_idle_ids(idle_ids))
    if not borne_out:
        if sketched.depend_along(np.arange(len(rows)), strict=False):
            cautions.append(_LINE_ORDER)
        elif sketched.have_near_copies():
            cautions.append(_NEAR_COPIES)
    return cautions


def _is_borne_out(column: TellingColumn, rows: SketchedRows) -> bool:
    if column.role == "group_id":
        return rows.depend_within(column.ranks)
    if column.role == "repeating":
        return rows.depend_by_value(column.ranks)
    # An ID that the learner does not see says no more than the order of the lines.
    return rows.depend_along(column.ranks, strict=column.role == "time" or column.is_feature)


def _columns(names: list[Any]) -> str:
    return f"column {listing(names)}" if len(names) == 1 else f"columns {listing(names)}"


def _possible_groups(names: list[Any]) -> Caution:
    message = (
        f"Rows that share a value of {_columns(names)} are more alike than chance allows. If they "
        "come from one source, such as a patient, they fall on both sides of a split and make the "
        f"held-out loss too low. Keep them together with --groups {names[0]} (groups=). If new "
        f"rows will come from these same sources, {_OVERRULE}."
    )
    return Caution("possible_groups", message, doubts_guarantee=True)


def _time_order(names: list[Any]) -> Caution:
    message = (
        f"The rows are in time order by {_columns(names)}, and neighbours in time are more alike "
        "than chance allows. Random splits mix past and future, so later rows may fare far worse "
        "than held-out ones. Test on later rows, or keep long periods together with --groups "
        f"(groups=). If it is an attribute, such as a birth date, {_OVERRULE}."
    )
    return Caution("time_order", message, doubts_guarantee=True)


def _ordering_ids(names: list[Any]) -> Caution:
    message = (
        f"Rows with neighbouring IDs in {_columns(names)} are more alike than chance allows. The "
        "IDs may follow time order, a shared source or the label, so new rows may fare far worse "
        "than held-out ones. Keep IDs out of X (--id-column), and keep rows of one source or "
        f"period together with --groups (groups=). If it is an ordinary feature, {_OVERRULE}."
    )
    return Caution("id_column", message, doubts_guarantee=True)


def _idle_ids(names: list[Any]) -> Caution:
    message = (
        f"A row's ID seems to be among the features, in {_columns(names)}. It shows no link with "
        "the label, but a learner can memorize rows by it. Move it from X to the index "
        "(--id-column)."
    )
    return Caution("id_column", message)


_LINE_ORDER = Caution(
    "line_order",
    "Neighbouring lines of the table are far more alike than lines picked at random. They may be "
    "in time order, or come from one source, such as a patient, and new rows may then fare far "
    "worse than held-out ones. Add a column that names the source or the period, and give it to "
    f"--groups (groups=). If independent rows were merely sorted, {_OVERRULE}.",
    doubts_guarantee=True,
)
_NEAR_COPIES = Caution(
    "near_copies",
    "Many rows are near-copies of others, or interpolated between them. Such rows fall on both "
    "sides of a split, and make the held-out loss too low. If they were oversampled, as by SMOTE, "
    "give the original rows, and oversample inside the learner. If they come from one source, such "
    "as a patient, name it in a column, and give that to --groups (groups=). If new rows will come "
    f"from these same sources, {_OVERRULE}.",
    doubts_guarantee=True,
)
