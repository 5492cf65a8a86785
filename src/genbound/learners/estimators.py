"""Anything that follows scikit-learn's conventions, as a Trainer."""

import copy
import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn import config_context, ensemble, get_config
from sklearn.base import clone
from sklearn.compose import ColumnTransformer, TransformedTargetRegressor
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.multioutput import RegressorChain
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from genbound.cautions import Caution, about_learner
from genbound.data.dataset import Dataset, Features, TaskKind, class_labels
from genbound.errors import Correction, GenboundError
from genbound.learners.adapter import (
    Adapted,
    FittedModel,
    asked_for,
    linear_hypothesis,
    metadata,
    spare,
)
from genbound.learners.fingerprint import THREAD_PARAMETERS, describe
from genbound.learners.inspection import (
    STATEMENT,
    fitted_parts,
    held_cautions,
    is_estimator,
    is_fitted,
    is_scikit_learns,
    is_users,
    library_of,
    reachable,
)
from genbound.learners.protocol import TrainingSet
from genbound.learners.renumbering import Renumbering, UnknownMeaningError

_METADATA = ("groups", "sample_weight")
_SEEDS = {"random_state", "random_seed", "seed"}
# What scikit-learn's wrappers do with sample weights when there is no metadata routing.
_ENSEMBLES = (
    ensemble.StackingClassifier,
    ensemble.StackingRegressor,
    ensemble.VotingClassifier,
    ensemble.VotingRegressor,
)
_DRAW_ROWS_BY_WEIGHT = (
    ensemble.AdaBoostRegressor,
    ensemble.BaggingClassifier,
    ensemble.BaggingRegressor,
)
_HAND_KEYWORDS_ON = (RFE, RegressorChain, TransformedTargetRegressor)

_TAKE_ANY_LABELS = ("catboost", "imblearn", "lightgbm")
_LABELS_IN_PARAMETERS = Correction(
    "labels_in_parameters",
    "An earlier version numbered the labels from 0 for this learner, so that a parameter such as "
    "pos_label, or a scorer, could name the wrong class.",
)


@dataclass(frozen=True)
class EstimatorTrainer(Adapted):
    template: Any  # never fitted by us, and sharing nothing with the user's object
    labels: NDArray[Any] | None  # all the data's classes, if it may be given their numbers
    keywords: Mapping[str, str]  # a keyword of its `fit` -> `groups` or `sample_weight`
    pairwise: bool  # X holds a kernel, or distances, between all the data's rows
    y_is_column: bool
    needs_correction: bool = False  # whether its parameters name labels that may be renumbered

    @property
    def corrections(self) -> tuple[Correction, ...]:
        return (_LABELS_IN_PARAMETERS,) if self.needs_correction else ()

    @property
    def takes_weights(self) -> bool:
        return "sample_weight" in self.keywords.values()

    @property
    def has_own_code(self) -> bool:
        # Other libraries can be told to resume from a file; scikit-learn cannot.
        return any(
            is_users(part) if isinstance(part, FunctionType | type) else _is_foreign(part)
            for _, part in reachable(self.template)
        )

    def describe(self) -> dict[str, Any]:
        return dict(describe(self.template))

    def parameters(self, n: int) -> str:
        return re.sub(r" at 0x\w+", "", " ".join(repr(self.template).split()))[:1000]

    def fit_one(self, training: TrainingSet) -> FittedModel:
        if not self.pairwise:
            return self._fit_any_labels(training)
        assert training.rows is not None
        columns = partial(_columns, training.rows)
        fitted = self._fit_any_labels(replace(training, X=columns(training.X)))
        return replace(fitted, prepare=columns)

    def _fit_any_labels(self, training: TrainingSet) -> FittedModel:
        """On the user's labels, which its parameters may name. Failing that, on 0, 1, 2, ..."""
        ways, errors = self._labellings(training.y), list[Exception]()
        for labels, y in ways:
            X = spare(training.X) if len(errors) + 1 < len(ways) else training.X
            try:
                return self._fit(replace(training, X=X, y=y), labels)
            except Exception as error:
                errors.append(error)
        # A complaint about labels has been answered, so another says more.
        others = (e for e in errors if not re.search("label|class|target", str(e).lower()))
        raise next(others, errors[-1])

    def _labellings(self, y: NDArray[Any]) -> list[tuple[NDArray[Any] | None, NDArray[Any]]]:
        """The labels as they are; numbered among all classes; and among this training's."""
        if self.labels is None:
            return [(None, y)]
        found: list[tuple[NDArray[Any] | None, NDArray[Any]]] = [(None, y)]
        codes = pd.Index(self.labels).get_indexer(y).astype(np.int64)
        if y.dtype != np.int64 or not np.array_equal(codes, y):
            found.append((self.labels, codes))
        present, dense = np.unique(codes, return_inverse=True)
        return found if present[-1] < len(present) else [*found, (self.labels[present], dense)]

    def _fit(self, training: TrainingSet, labels: NDArray[Any] | None) -> FittedModel:
        estimator = copy.deepcopy(_unfitted(self.template))  # a custom clone may be its original
        if labels is not None and self.labels is not None:
            renumbering = Renumbering.of(self.labels.tolist(), labels.tolist())
            for part, name, value in renumbering.changes(_estimators(estimator)):
                _assign(part, name, value)
        seeds = np.random.default_rng(training.seed)
        for part in _parts(estimator):
            unlisted = _unlisted_parameters(part)
            if _lacks_seed(part, unlisted):
                _assign(part, "random_state", int(seeds.integers(2**31 - 1)))
            for name in unlisted.intersection(THREAD_PARAMETERS):
                _assign(part, name, 1)
            if "allow_writing_files" in unlisted:  # all trainings would share one folder of logs
                _assign(part, "allow_writing_files", False)
        given = metadata(training)
        extras = {key: given[name] for key, name in self.keywords.items()}
        y = training.y[:, None] if self.y_is_column else training.y
        estimator.fit(training.X, y, **{k: v for k, v in extras.items() if v is not None})
        hypothesis = linear_hypothesis(estimator) if labels is None else None
        return FittedModel(estimator, labels=labels, hypothesis=hypothesis)


def adapt_estimator(
    estimator: Any, name: str, dataset: Dataset, *, pretrained_elsewhere: bool
) -> tuple[EstimatorTrainer, tuple[Caution, ...]]:
    implied = estimator_task(estimator)
    # A stacking ensemble shows predict only once fitted, so its class is asked too.
    predicts = hasattr(estimator, "predict") or (implied and hasattr(type(estimator), "predict"))
    if not predicts or not hasattr(estimator, "fit"):
        raise GenboundError(
            f"The learner {name} does not have both fit and predict. Put a transformer in a "
            "Pipeline that ends with a classifier or a regressor."
        )
    if implied not in (None, dataset.task):
        raise GenboundError(
            f"The learner {name} is for {implied}, but the task is {dataset.task}. Choose a "
            f"learner for {dataset.task}, or another target."
        )
    template = _template(estimator)
    pairwise = bool((tags := _tags(template)) and tags.input_tags.pairwise)
    if pairwise and dataset.X.shape != (len(dataset),) * 2:
        raise GenboundError(
            f"The learner {name} takes a precomputed kernel or distances, but X has the shape "
            f"{dataset.X.shape}. Give it a square X, with a column for each row."
        )
    keywords, config = _routes(template)
    labels, needs_correction = _labels_to_renumber(template, dataset)
    trainer = EstimatorTrainer(
        template,
        labels,
        keywords,
        pairwise,
        y_is_column=dataset.y_is_column and _needs_column(template, dataset.task),
        needs_correction=needs_correction,
        table=None if pairwise else dataset.table_kind,
        config=config,
    )
    parts = fitted_parts(template)
    if parts and not pretrained_elsewhere:
        # Nothing tells a network's new weights from trained ones, unless its estimator was fitted.
        if not fitted_parts(template, networks=False) and not fitted_parts(
            estimator, networks=False
        ):
            return trainer, held_cautions(template, pretrained_elsewhere=False)
        raise GenboundError(
            f"Part of the learner stays fitted in every training ({', '.join(parts)}). If it saw "
            "these rows, held-out rows leak and every figure is false. Pass it unfitted and "
            f"unfrozen, or state that it never saw these rows with {STATEMENT}."
        )
    return trainer, (about_learner.Pretrained(", ".join(parts)),) if parts else ()


def estimator_task(estimator: Any) -> TaskKind | None:
    tasks: dict[str, TaskKind] = {"classifier": "classification", "regressor": "regression"}
    return tasks.get(tags.estimator_type) if (tags := _tags(estimator)) else None


def reads_cells_itself(estimator: Any) -> bool:
    """Whether some part of it may expect a table's lists, dictionaries or images as they are."""
    return any(
        isinstance(part, ColumnTransformer | FunctionTransformer)
        or is_users(type(part))
        or "embedding_features" in part.get_params(deep=False)
        or bool((tags := _tags(part)) and not tags.input_tags.two_d_array)
        for part in _parts(estimator)
        if is_estimator(part)
    )


def _is_foreign(part: Any) -> bool:
    return is_estimator(part) and not is_scikit_learns(type(part))


def _needs_column(estimator: Any, task: TaskKind) -> bool:
    """Whether a y of shape (rows, 1) must keep it. A network's squared error would broadcast."""
    if (tags := _tags(estimator)) and not tags.target_tags.single_output:
        return True
    return task == "regression" and any(map(_is_foreign, _parts(estimator)))


def _estimators(value: Any) -> list[Any]:
    """Return the estimators among nested parameters, once each even if two wrappers share one."""
    return list({id(part): part for part in _parts(value) if is_estimator(part)}.values())


def _labels_to_renumber(estimator: Any, dataset: Dataset) -> tuple[NDArray[Any] | None, bool]:
    """Return the classes if the estimator may be given their numbers, and otherwise None.

    The second value says whether numbers would change what one of its parameters names.
    """
    parts = _estimators(estimator)
    foreign = [part for part in parts if _is_foreign(part)]
    if not dataset.classes or not foreign:  # scikit-learn takes any labels
        return None, False
    labels = class_labels(dataset)
    may_refuse_labels = labels.tolist() != list(range(len(labels))) and any(
        hasattr(part, "predict") and library_of(part) not in _TAKE_ANY_LABELS for part in foreign
    )
    try:
        changes = list(Renumbering.of(labels.tolist(), labels.tolist()).changes(parts))
    except UnknownMeaningError:
        # Outside a search's grid or scorer, such a parameter has always ruled numbers out.
        return None, may_refuse_labels and any(hasattr(part, "scoring") for part in parts)
    return labels, may_refuse_labels and bool(changes)


def _tags(estimator: Any) -> Any:
    with suppress(AttributeError, IndexError):  # it has no tags, or is an empty Pipeline
        return get_tags(estimator)
    return None


def _columns(rows: NDArray[np.intp], X: Features) -> Features:
    """Those of the training rows, so that a training sees nothing of a held-out one."""
    return (X if sparse.issparse(X) else np.asarray(X))[:, rows]


def _template(estimator: Any) -> Any:
    try:
        private = copy.deepcopy(estimator)
        for part in filter(is_estimator, list(_parts(private))):
            _freeze_prefit(part)
        template = _unfitted(private)
    except Exception as error:
        raise GenboundError(
            f"Cannot make a fresh copy of the {type(estimator).__name__} for each training "
            f"({error}). Make sklearn.base.clone work on it, or build it inside a function "
            "fit(X, y, seed)."
        ) from error
    for part in filter(is_estimator, _parts(template)):
        # To scikit-learn None means one thread, and any other value may be deprecated.
        # To LightGBM and XGBoost it means every core.
        one = None if is_scikit_learns(getattr(type(part), "fit", None)) else 1
        for name in part.get_params(deep=False).keys() & THREAD_PARAMETERS:
            _assign(part, name, one)
    return template


def _unfitted(value: Any) -> Any:
    """`clone`, also of an estimator that keeps a copy of a parameter in place of the original."""
    try:
        return clone(value, safe=False)
    except RuntimeError:
        if type(value) in (list, tuple):
            return type(value)(map(_unfitted, value))
        if not is_estimator(value):
            raise
        given = {name: _unfitted(part) for name, part in value.get_params(deep=False).items()}
        rebuilt = type(value)(**given)
        if describe(rebuilt.get_params(deep=False)) != describe(given):
            raise
        return rebuilt


def _freeze_prefit(estimator: Any) -> None:
    """Make the parts that this estimator expects to be fitted already survive `clone`."""
    parameters = estimator.get_params(deep=False)
    cv = parameters.get("cv")
    if (
        parameters.get("prefit") is True
        or (isinstance(cv, str) and cv == "prefit")
        or isinstance(estimator, FunctionTransformer)
    ):
        for name, value in parameters.items():
            if fitted_parts(value):
                setattr(estimator, name, _frozen(value))


def _frozen(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_frozen, value))
    if isinstance(value, dict):
        return {key: _frozen(item) for key, item in value.items()}
    if is_estimator(value) and not isinstance(value, FrozenEstimator) and fitted_parts(value):
        return FrozenEstimator(value)
    return value


def _routes(estimator: Any) -> tuple[dict[str, str], dict[str, Any]]:
    """The keywords by which groups and weights reach it, and the settings under which they do."""
    config = get_config()
    if not config["enable_metadata_routing"]:
        keywords = dict.fromkeys(_group_keywords(estimator), "groups")
        keywords |= dict.fromkeys(_weight_keywords(estimator), "sample_weight")
        if "groups" in keywords.values() or not any(map(_splits_by_group, _parts(estimator))):
            return keywords, config
        config["enable_metadata_routing"] = True  # the only way to a splitter deep inside
    with config_context(**config), suppress(NotImplementedError):
        asked = get_routing_for_object(estimator).consumes("fit", _METADATA)
        return {name: name for name in asked}, config
    return {}, get_config()


def _group_keywords(estimator: Any) -> list[str]:
    """Return the keywords that take groups to those who ask, without metadata routing."""
    if not is_estimator(estimator) or not hasattr(estimator, "fit"):
        return []
    if isinstance(estimator, Pipeline):
        return [f"{name}__{key}" for name, step in estimator.steps for key in _group_keywords(step)]
    signature = inspect.signature(estimator.fit)
    if is_scikit_learns(type(estimator)):
        takes = _is_search(estimator) or "groups" in signature.parameters
        return ["groups"] if takes and _splits_by_group(getattr(estimator, "cv", None)) else []
    return ["groups"] if "groups" in asked_for(signature) else []


def _weight_keywords(estimator: Any) -> list[str]:
    """Return the keyword that takes weights to the model itself, without metadata routing.

    The list is empty if a wrapper on the way would refuse the weights, or drop them.
    """
    if not is_estimator(estimator) or not hasattr(estimator, "fit"):
        return []
    if isinstance(estimator, Pipeline):
        if any(hasattr(step, "fit_resample") for _, step in estimator.steps):
            return []  # the rows change on the way, and the weights would not
        last = estimator.steps[-1:]
        return [f"{name}__{key}" for name, step in last for key in _weight_keywords(step)]

    signature, wrapped = inspect.signature(estimator.fit), _wrapped(estimator)
    models = [
        each for each in wrapped if estimator_task(each) and not isinstance(each, FrozenEstimator)
    ]
    all_take_them = all(_weight_keywords(model) == ["sample_weight"] for model in models)
    if isinstance(estimator, _ENSEMBLES):
        return ["sample_weight"] if all_take_them else []
    is_own_fit = not is_scikit_learns(type(estimator).fit)
    if "sample_weight" in asked_for(signature):
        if is_own_fit or isinstance(estimator, _DRAW_ROWS_BY_WEIGHT):
            return ["sample_weight"]
        # The other wrappers look for that very name in the signatures of their models.
        all_name_them = all(has_fit_parameter(model, "sample_weight") for model in models)
        return ["sample_weight"] if all_take_them and all_name_them else []

    takes_any_keyword = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
    hands_them_on = is_own_fit or _is_search(estimator) or type(estimator) in _HAND_KEYWORDS_ON
    return _weight_keywords(wrapped[0]) if wrapped and takes_any_keyword and hands_them_on else []


def _wrapped(estimator: Any) -> list[Any]:
    """Return the estimators that this one holds itself, by the order of its parameters' names."""
    found: list[Any] = []
    for _, value in sorted(estimator.get_params(deep=False).items()):
        for item in value if isinstance(value, list | tuple) else [value]:
            is_named = isinstance(item, tuple | list)  # as in estimators=[("name", model)]
            found += filter(is_estimator, item if is_named else [item])
    return found


def _is_search(estimator: Any) -> bool:
    return hasattr(type(estimator), "_run_search")


def _splits_by_group(part: Any) -> bool:
    splits = hasattr(type(part), "get_n_splits")
    return splits and bool(get_routing_for_object(part).consumes("split", ["groups"]))


def _parts(value: Any) -> Iterator[Any]:
    """The estimators and splitters among nested parameters and grids, in a fixed order."""
    if is_estimator(value):
        yield value
        yield from _parts(value.get_params(deep=False))
    elif isinstance(value, dict):
        for key in sorted(value, key=str):
            yield from _parts(value[key])
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _parts(item)
    elif hasattr(type(value), "get_n_splits"):
        yield value


def _unlisted_parameters(part: Any) -> set[str]:
    """Those that a library's `get_params` leaves out while they are unset."""
    cls = type(part)
    if not _is_foreign(part) or is_users(cls) or is_fitted(part):
        return set()
    return set(inspect.signature(cls).parameters) - set(part.get_params(deep=False))


def _lacks_seed(part: Any, unlisted: set[str]) -> bool:
    if not is_estimator(part):
        return getattr(part, "random_state", 0) is None and bool(getattr(part, "shuffle", True))
    parameters = part.get_params(deep=False)
    if "random_state" in unlisted:
        return not _SEEDS & parameters.keys()
    return parameters.get("random_state", 0) is None


def _assign(part: Any, name: str, value: Any) -> None:
    if hasattr(part, "set_params"):
        part.set_params(**{name: value})
    else:
        setattr(part, name, value)
