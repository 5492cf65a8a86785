"""Prepare a model that was fitted elsewhere, so that it answers rightly for a data set's rows.

Start at `adopt`, which settles four things that would otherwise give an error or a false figure:
the order of the columns, their categories, how a file's cells were read for training, and how the
labels are spelled.
"""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genbound.data.dataset import Dataset, Features, Rereading, class_labels
from genbound.data.wording import listing, quoted
from genbound.errors import GenboundError
from genbound.learners.adapter import FittedModel, as_fitted, as_unsupervised, stated_classes
from genbound.learners.boosters import booster_classes, is_booster
from genbound.learners.columns import find_columns, known_values, meaning, respelled
from genbound.learners.featurizer import Featurizer
from genbound.learners.inspection import reachable
from genbound.learners.probabilities import ProbabilityReader
from genbound.learners.protocol import Fitted, Model, ModelOutput
from genbound.learners.seeding import seeded

_TRIED_ROWS = 500  # the most rows on which two readings of a column are compared


@dataclass(frozen=True)
class AdoptedModel:
    """Holds a fitted model, with the data in the form in which to ask it and score its answers.

    Attributes:
        fitted: the model, which answers with the data's spelling of the labels.
        dataset: the data, with X in the form that `fitted.answer` takes, and with each target as a
            position in `classes`.
        classes: the data's classes and any more that the model knows, sorted. None for regression.
    """

    fitted: Fitted
    dataset: Dataset
    classes: NDArray[Any] | None


class ByName(FittedModel):
    """Gives a model its columns by name. The model itself is `inner`.

    The model's fitted attributes, such as `feature_importances_`, can be read here too. Its other
    methods cannot be called, since they would take the columns by position. Saved models name this
    class.
    """

    def __getattr__(self, name: str) -> Any:
        """Return a public attribute of the model, unless the attribute is a method."""
        if name.startswith("_") or name == "inner" or callable(getattr(self.inner, name)):
            raise AttributeError(f"{name} is not offered here. The model itself is `inner`.")
        return getattr(self.inner, name)


def adopt(model: Any, dataset: Dataset) -> AdoptedModel:
    """Prepare a fitted model to answer for the rows of a data set.

    Args:
        model: an object with `predict`, a function that gives labels or class probabilities, a
            Booster of LightGBM or XGBoost, or a `Fitted` that already takes these rows.
        dataset: the rows. The model is never told their labels.

    Raises:
        GenboundError: if the model's columns or labels cannot be matched with the data's.
    """
    labels = None if dataset.classes is None else class_labels(dataset)
    # Such a model, for example a wrapped network, already takes the rows as they are.
    if isinstance(model, Fitted) and not isinstance(model, FittedModel):
        return AdoptedModel(model, *_with_all_classes(dataset, stated_classes(model.model)))

    if dataset.no_labels:
        fitted = as_unsupervised(model, dataset.table_kind)
    else:
        fitted = as_fitted(model, dataset.table_kind, labels)
    own_classes = stated_classes(model)
    if labels is not None and is_booster(model):
        # A Booster predicts probabilities for the classes 0, 1, ... The reader makes them labels.
        own_classes = booster_classes(model)
        fitted = replace(fitted, reader=ProbabilityReader([own_classes]))

    fitted, X = _match_table(model, fitted, dataset)
    dataset, classes = _with_all_classes(replace(dataset, X=X), own_classes)
    # The wrapper spells the model's labels as the data does, such as 1 for "1".
    answering = fitted if classes is None else _InDatasSpelling(fitted, classes.tolist())
    return AdoptedModel(answering, dataset, classes)


def matching_columns_by_name(fitted: Fitted, X: Features) -> Fitted:
    """Make a model that was trained on X safe for later tables whose columns are in another order.

    Most models check the names themselves, and are returned as they are.
    """
    if not isinstance(fitted, FittedModel) or fitted.prepare or not isinstance(X, pd.DataFrame):
        return fitted
    columns = find_columns(fitted.inner, X)
    if columns is None or columns.may_be_absent:
        return fitted
    return replace(ByName(**vars(fitted)), prepare=columns.with_categories(fitted.inner, X))


def _match_table(model: Any, fitted: FittedModel, dataset: Dataset) -> tuple[FittedModel, Features]:
    """Return `fitted` with a step that selects its columns, and X as the model must read it."""
    X = dataset.X
    if not isinstance(X, pd.DataFrame):
        return fitted, X
    if any(isinstance(part, Featurizer) for _, part in reachable(model)):
        # Only genbound's ready-made learners hold a Featurizer. They were trained on the file as
        # genbound reads it, and they match the columns' names themselves.
        return fitted, X
    columns = find_columns(model, X)
    if columns is not None:
        columns = columns.with_categories(model, X)
        # Only a model that checks names itself, and needs nothing changed, goes without the step.
        if not columns.may_be_absent or columns.categories or columns.names != tuple(X.columns):
            fitted = replace(ByName(**vars(fitted)), prepare=columns)

    # If the rows came from a file, read it as pandas would too. The model may have been fitted on
    # that reading, in which some cells differ from genbound's.
    other = dataset.reread() if dataset.reread else None
    if other is None:
        return fitted, X
    return fitted, _choose_reading(X, other, known_values(model, columns, X), fitted)


def _choose_reading(
    X: pd.DataFrame, other: Rereading, categories: Mapping[Any, list[Any]], fitted: Fitted
) -> pd.DataFrame:
    """Return X with each column in the reading that the model was fitted on.

    A reading is one way to turn a file's cells into values. genbound strips spaces, parses dates,
    and keeps `NA` and `007` as text. pandas does none of that. A model that was fitted on one
    reading may accept the other without an error, and answer wrongly.

    No label plays a part in the choice. Where the model's categories for a column are known, the
    reading with the most known values is taken. Otherwise the model must refuse one of the
    readings, or answer both alike.

    Args:
        X: the columns that the model takes, as genbound read them.
        other: the other readings of the same rows.
        categories: the values that the model knows, for some columns of X.
        fitted: the model.

    Raises:
        GenboundError: if the reading changes the model's answers, and nothing says which is right.
    """
    # Both map a column's name to a replacement: one that the categories chose, or else pandas'
    # differing reading, which they did not decide on.
    chosen, undecided = {}, {}
    for name in X.columns.intersection(other.by_pandas.columns):
        by_pandas, as_text = other.by_pandas[name], other.as_text[name]
        differs = _differing_cells(X[name], by_pandas).any()
        # pandas' reading comes first, so that it wins a tie: if the model knows no category "NA",
        # then such a cell was a missing value in training.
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
        return X

    # Take the first set of replacement columns on which the model raises no error. Even `chosen`
    # may fail, since a step before the model's encoder may convert a column.
    trials = [chosen, chosen | undecided, undecided, {}]
    accepted = (each for each in trials if _ask(fitted, _with_columns(X, each)) is not None)
    chosen = next(accepted, chosen)
    table = _with_columns(X, chosen)
    # For each column that the categories did not decide, both readings must give the same answers.
    for name, by_pandas in undecided.items():
        rival = _with_columns(table, {name: X[name] if name in chosen else by_pandas})
        rows = np.flatnonzero(_differing_cells(X[name], by_pandas))[:_TRIED_ROWS]
        first, second = _ask(fitted, table.iloc[rows]), _ask(fitted, rival.iloc[rows])
        if first and second and not all(map(_are_alike, first, second)):
            ours, theirs = X[name].iloc[rows].tolist()[0], by_pandas.iloc[rows].tolist()[0]
            raise GenboundError(
                f"In column {quoted(name)} genbound reads {quoted(ours)} where pandas reads "
                f"{quoted(theirs)}. The model answers them differently, and does not say which it "
                "was fitted on. Read the file as you did for training, and pass that table in "
                "Python. Or give a function predict(X) that converts the column."
            )
    return table


def _with_columns(X: pd.DataFrame, columns: Mapping[Any, pd.Series]) -> pd.DataFrame:
    """Return X with these columns in place of its own. Rows are matched by position."""
    table = X.copy(deep=False)
    for name, column in columns.items():
        table[name] = column.set_axis(X.index)
    return table


def _are_alike(first: Any, second: Any) -> bool:
    """Return whether two arrays are equal, apart from the rounding of floats."""
    first, second = np.asarray(first), np.asarray(second)
    if first.dtype.kind == second.dtype.kind == "f" and first.shape == second.shape:
        return bool(np.allclose(first, second, rtol=1e-5, atol=1e-7, equal_nan=True))
    return bool(np.array_equal(first, second))


def _differing_cells(ours: pd.Series, theirs: pd.Series) -> Any:
    """Return a mask of the cells where two readings differ. Two numeric columns never differ."""
    if ours.dtype.kind in "biuf" and theirs.dtype.kind in "biuf":
        return np.zeros(len(ours), dtype=bool)
    first, second = (each.astype(object).where(each.notna(), None) for each in (ours, theirs))
    return first.to_numpy() != second.to_numpy()


def _ask(fitted: Fitted, rows: pd.DataFrame) -> list[Any] | None:
    """Return the model's answers on some rows, or None if it raises an error."""
    try:
        with seeded(0), warnings.catch_warnings(action="ignore"):
            answer = fitted.answer(rows.copy(), scores=True)
    except Exception:
        return None
    return [answer.predictions, answer.scores, answer.losses]


@dataclass(frozen=True)
class _InDatasSpelling(Fitted):
    """Spells a model's labels as the data does: 1 where the model says "1" and the data has 1."""

    fitted: Fitted
    labels: list[Any]

    @property
    def model(self) -> Model:
        """The model for the user, which keeps its own spelling of the labels."""
        return self.fitted.model

    def answer(self, X: Features, *, scores: bool) -> ModelOutput:
        """Return the model's answer, with its predictions and classes respelled."""
        answer = self.fitted.answer(X, scores=scores)
        predictions = _as_labels(answer.predictions, self.labels)
        classes = None if answer.classes is None else _as_labels(answer.classes, self.labels)
        return replace(answer, predictions=predictions, classes=classes)


def _as_labels(values: Any, labels: list[Any]) -> Any:
    """Return an array of values as `labels` spells them. Other values are left unchanged."""
    try:
        array = np.asarray(values)
        codes, distinct = pd.factorize(array.ravel(), use_na_sentinel=False)
    except (TypeError, ValueError, RuntimeError):  # `runs.outputs` reports a faulty answer.
        return values
    spelled = respelled(distinct.tolist(), labels)
    if spelled == distinct.tolist():
        return values
    return np.array(spelled, dtype=object)[codes].reshape(array.shape)


def _with_all_classes(dataset: Dataset, own_classes: Any) -> tuple[Dataset, NDArray[Any] | None]:
    """Add the classes that only the model knows to the data's classes.

    Returns:
        The data with its targets numbered among all those classes, and the sorted classes.

    Raises:
        GenboundError: if the model knows the classes only by number, or knows none of them.
    """
    if dataset.classes is None:
        return dataset, None
    labels = class_labels(dataset)
    ours = labels.tolist()
    stated = np.asarray(own_classes).tolist() if np.ndim(own_classes) == 1 else []
    theirs = respelled(stated, ours)
    extra = [label for label in theirs if label not in ours]
    if not extra:
        return dataset, labels
    # The classes cannot be matched if the model numbers them 0, 1, ..., or knows none of ours.
    is_renumbered = theirs == list(range(len(ours)))
    if is_renumbered or len(extra) == len(theirs):
        raise GenboundError(
            f"The model answers {listing(theirs)}, but the labels are {listing(ours)}, and nothing "
            "says which is which. Give a function predict(X) that returns these labels, or write "
            "the labels as in training. If the model predicts numbers, set --task regression."
        )
    if labels.dtype == object:
        more = np.array([str(label) for label in extra], dtype=object)
    else:
        more = np.array([meaning(label) for label in extra])
    if more.dtype.kind == "U":  # the model also has a class such as "other"
        labels = np.array([str(label) for label in ours], dtype=object)
    both = np.union1d(labels, more)
    return replace(dataset, targets=np.searchsorted(both, labels)[dataset.targets]), both
