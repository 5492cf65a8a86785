"""Prepare a model that was fitted elsewhere, so that it answers rightly for a data set's rows.

Start at `adopt`, which settles four things that would otherwise give an error or a false figure:
the order of the columns, their categories, how a file's cells were read for training, and how the
labels are spelled.
"""

import warnings
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.pipeline import Pipeline

from genbound.data.dataset import Dataset, Features, class_labels
from genbound.data.wording import listing
from genbound.errors import GenboundError
from genbound.learners.adapter import FittedModel, as_fitted, stated_classes
from genbound.learners.boosters import booster_categories, booster_classes, is_booster
from genbound.learners.columns import (
    ModelColumns,
    find_columns,
    meaning,
    parts_given,
    respelled,
    stated_columns,
)
from genbound.learners.featurizer import Featurizer
from genbound.learners.inspection import is_estimator, library_of, reachable
from genbound.learners.probabilities import ProbabilityReader
from genbound.learners.protocol import Fitted, Model, ModelOutput
from genbound.learners.readings import choose_reading, with_columns
from genbound.learners.seeding import seeded

_PASS_ROWS_ON = ("lightgbm", "sklearn", "xgboost")  # libraries whose wrappers change no row


@dataclass(frozen=True)
class AdoptedModel:
    """Holds a fitted model, with the data in the form in which to ask it and score its answers.

    Attributes:
        fitted: the model, which answers with the data's spelling of the labels.
        dataset: the data. Its X suits `fitted.answer`, and its targets are positions in `classes`.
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

    @classmethod
    def of(cls, fitted: FittedModel, columns: ModelColumns) -> "ByName":
        """Return a copy of `fitted` that selects these columns before it predicts."""
        return replace(cls(**vars(fitted)), prepare=columns)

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
        dataset: rows with labels. The model is never told the labels.

    Raises:
        GenboundError: if the model's columns or labels cannot be matched with the data's.
    """
    labels = None if dataset.classes is None else class_labels(dataset)
    if isinstance(model, Fitted) and not isinstance(model, FittedModel):
        return AdoptedModel(model, *_with_all_classes(dataset, stated_classes(model.model)))

    fitted = as_fitted(model, dataset.table_kind, labels)
    own_classes = stated_classes(model)
    if labels is not None and is_booster(model):
        own_classes = booster_classes(model)
        fitted = replace(fitted, reader=ProbabilityReader([own_classes]))

    fitted, X = _match_table(model, fitted, dataset)
    dataset, classes = _with_all_classes(replace(dataset, X=X), own_classes)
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
    return ByName.of(fitted, _with_categories(columns, fitted.inner, X))


def _match_table(model: Any, fitted: FittedModel, dataset: Dataset) -> tuple[FittedModel, Features]:
    """Return `fitted` with a step that selects its columns, and X as the model must read it."""
    X = dataset.X
    if not isinstance(X, pd.DataFrame):
        return fitted, X
    if any(isinstance(part, Featurizer) for _, part in reachable(model)):
        return fitted, X  # A preset was trained on genbound's reading, and matches names itself.
    columns = find_columns(model, X)
    if columns is not None:
        columns = _with_categories(columns, model, X)
        if not columns.may_be_absent or columns.categories or columns.names != tuple(X.columns):
            fitted = ByName.of(fitted, columns)

    other = dataset.reread() if dataset.reread else None
    if other is None:
        return fitted, X
    chosen = choose_reading(X, other, _known_values(model, columns, X), partial(_ask, fitted))
    return fitted, with_columns(X, chosen)


def _with_categories(columns: ModelColumns, model: Any, X: pd.DataFrame) -> ModelColumns:
    """Return `columns` with a Booster's categories, which a file holds as text or numbers."""
    places = columns.places_in(X)
    booster = next(filter(is_booster, parts_given(model, columns.names)), None)
    if booster is None or None in places or not _gets_rows_directly(model):
        return columns
    return replace(columns, categories=booster_categories(booster, X.iloc[:, places]))


def _gets_rows_directly(model: Any) -> bool:
    """Return whether no code or earlier step can change the rows on their way to the Booster."""
    estimators = [part for _, part in reachable(model) if is_estimator(part)]
    has_steps = any(isinstance(each, Pipeline) and len(each.steps) > 1 for each in estimators)
    has_own_code = any(library_of(each) not in _PASS_ROWS_ON for each in estimators)
    return is_booster(model) or (is_estimator(model) and not has_steps and not has_own_code)


def _known_values(
    model: Any, columns: ModelColumns | None, X: pd.DataFrame
) -> dict[Any, list[Any]]:
    """Return the values that the model's encoders or its Booster know, by the columns of X."""
    known: dict[str, list[Any]] = {}
    if columns is not None:
        known = {columns.names[place]: values for place, values in columns.categories.items()}
    for _, part in reachable(model):
        names = stated_columns(part)
        if names is None:
            continue
        # Within a Pipeline, an imputer before the encoder may be the last to see the names.
        steps = [step for _, step in part.steps] if isinstance(part, Pipeline) else [part]
        for step in steps:
            lists = getattr(step, "categories_", ())
            if len(lists) == len(names) and stated_columns(step) in (None, names):
                known |= {name: list(values) for name, values in zip(names, lists, strict=True)}
    columns = columns or ModelColumns(tuple(known), may_be_absent=True)
    return {
        X.columns[place]: known[name]
        for name, place in zip(columns.names, columns.places_in(X), strict=True)
        if name in known and place is not None
    }


def _ask(fitted: Fitted, rows: pd.DataFrame) -> list[Any] | None:
    """Return the model's predictions and scores for some rows, or None if it refuses them."""
    try:
        with seeded(0), warnings.catch_warnings(action="ignore"):
            answer = fitted.answer(rows.copy(), scores=True)
    except Exception:
        return None
    return [answer.predictions, answer.scores]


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
    """Return an array of values as `labels` spells them. A value that is no label stays."""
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
    if own_classes is None or np.ndim(own_classes) != 1:
        return dataset, labels
    ours = labels.tolist()
    theirs = respelled(np.asarray(own_classes).tolist(), ours)
    extra = [label for label in theirs if label not in ours]
    if not extra:
        return dataset, labels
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
