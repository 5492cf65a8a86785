"""Train anything that follows scikit-learn's conventions, from a fresh and seeded copy each time.

An estimator is called foreign here if its class is not scikit-learn's: it is another library's, or
the user's own.
"""

import copy
import inspect
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from genbound.cautions import Caution, about_learner
from genbound.data.dataset import Dataset, Features, TaskKind, class_labels
from genbound.errors import Correction, GenboundError
from genbound.learners import inspection
from genbound.learners.adapter import FittedModel, spare_copy
from genbound.learners.fingerprint import THREAD_PARAMETERS, describe
from genbound.learners.inspection import fitted_parts, is_estimator, is_user_code, nested_estimators
from genbound.learners.protocol import TrainingSet
from genbound.learners.renumbering import Renumbering, UnknownMeaningError
from genbound.learners.routing import find_routes
from genbound.learners.trainers import SequentialTrainer, linear_hypothesis

_SEED_PARAMETERS = {"random_state", "random_seed", "seed"}
_TAKE_ANY_LABELS = ("catboost", "imblearn", "lightgbm")  # libraries that need no numbered labels
# The `score_samples` of these classes of scikit-learn is a log-likelihood.
_DENSITIES = (
    "BayesianGaussianMixture",
    "FactorAnalysis",
    "GaussianMixture",
    "KernelDensity",
    "PCA",
)
_LABELS_IN_PARAMETERS = Correction(
    "labels_in_parameters",
    "An earlier version numbered the labels from 0 for this learner, so that a parameter such as "
    "pos_label, or a scorer, could name the wrong class.",
)


@dataclass(frozen=True)
class EstimatorTrainer(SequentialTrainer):
    """Fits a copy of an estimator on each training's rows.

    Attributes:
        template: the estimator. It is never fitted, and shares nothing with the user's object.
        labels: the data's sorted classes, if the estimator may be given the numbers 0, 1, 2, ... in
            place of labels that it refuses. Otherwise None.
        pairwise: whether X holds a kernel, or distances, between all the data's rows.
        y_is_column: whether the estimator gets y in the shape (rows, 1).
        corrections: the bugs, since fixed, that made an earlier genbound train this estimator
            differently. A folder that was begun before such a fix cannot resume.
    """

    template: Any
    labels: NDArray[Any] | None
    pairwise: bool
    y_is_column: bool
    corrections: tuple[Correction, ...] = ()

    @property
    def has_own_code(self) -> bool:
        """Whether any part of the estimator is the user's code, or a foreign estimator.

        Such a part could carry state from one training to the next, for example through a file.
        """
        return any(
            is_user_code(part) if isinstance(part, FunctionType | type) else _is_foreign(part)
            for _, part in inspection.reachable(self.template)
        )

    @property
    def needs_labels(self) -> bool:
        """Whether the estimator gives no loss of its own for a row."""
        return not inspection.gives_losses(self.template)

    @property
    def loss_name(self) -> str:
        """What the report calls the loss, which is minus `score_samples` for a density."""
        final = nested_estimators(self.template)[-1]  # of a Pipeline, or inside a search
        if type(final).__name__ not in _DENSITIES or _is_foreign(final):
            return "loss"
        if self.loss_space:
            return "negative log-likelihood of the transformed rows"
        return "negative log-likelihood"

    @property
    def loss_space(self) -> str:
        """The steps that come before the last in any Pipeline of the estimator, as text."""
        pipelines = [each for each in nested_estimators(self.template) if type(each) is Pipeline]
        steps = [step for each in pipelines for step in inspection.active_steps(each)[:-1]]
        return ", ".join(map(_on_one_line, steps))

    def describe(self) -> dict[str, Any]:
        """Return the fingerprint: the estimator's classes and parameters, at any depth."""
        return dict(describe(self.template))

    def parameters(self, n: int) -> str:
        """Return the estimator's `repr` on one line."""
        return _on_one_line(self.template)[:1000]

    def fit_one(self, training: TrainingSet) -> FittedModel:
        """Fit a fresh copy of the estimator on one training's rows.

        If X is a kernel, only its columns for the training rows are kept, now and when predicting.
        """
        if not self.pairwise:
            return self._fit_any_labels(training)
        assert training.rows is not None
        cut = partial(_columns, training.rows)
        return replace(self._fit_any_labels(replace(training, X=cut(training.X))), prepare=cut)

    def _fit_any_labels(self, training: TrainingSet) -> FittedModel:
        """Fit on the user's labels. If the estimator raises an error, try numbered labels."""
        if training.y is None:
            return self._fit(training, None)
        labellings = list(self._labellings(training.y))
        errors: list[Exception] = []
        for attempt, (labels, y) in enumerate(labellings, start=1):
            # A failed attempt may have changed its rows, so all but the last get a copy.
            X = training.X if attempt == len(labellings) else spare_copy(training.X)
            try:
                return self._fit(replace(training, X=X, y=y), labels)
            except Exception as error:
                errors.append(error)
        # Every form of the labels failed, so an error that is not about labels is likelier to name
        # the real cause.
        others = (each for each in errors if not re.search("label|class|target", str(each).lower()))
        raise next(others, errors[-1])

    def _labellings(self, y: NDArray[Any]) -> Iterator[tuple[NDArray[Any] | None, NDArray[Any]]]:
        """Yield (the label that each number stands for or None, y) for each form of y to try.

        The labels come first as they are. Then they are numbered among all the data's classes, as a
        network needs them. Last they are numbered among this training's classes, for XGBoost.
        """
        yield None, y
        if self.labels is None:
            return
        codes = pd.Index(self.labels).get_indexer(y).astype(np.int64)
        if y.dtype != np.int64 or not np.array_equal(codes, y):
            yield self.labels, codes
        present, consecutive = np.unique(codes, return_inverse=True)
        if present[-1] >= len(present):
            yield self.labels[present], consecutive

    def _fit(self, training: TrainingSet, labels: NDArray[Any] | None) -> FittedModel:
        """Fit a fresh copy of the estimator. With `labels`, y holds positions in that array."""
        estimator = copy.deepcopy(_clone(self.template))  # A custom clone may return its original.
        if labels is not None and self.labels is not None:
            # A parameter that names a label, such as `pos_label`, must name its number instead.
            renumbering = Renumbering(self.labels.tolist(), labels.tolist())
            for part, name, value in renumbering.changes(nested_estimators(estimator)):
                _set_parameter(part, name, value)
        _seed_and_restrict_parts(estimator, training.seed)
        given = {key: value for key, value in self._metadata(training).items() if value is not None}
        if training.y is None:
            estimator.fit(training.X, **given)
            return FittedModel(estimator, is_unsupervised=True)
        estimator.fit(training.X, training.y[:, None] if self.y_is_column else training.y, **given)
        # For a linear model, the coefficients tell whether two trainings gave the same model.
        hypothesis = linear_hypothesis(estimator) if labels is None else None
        return FittedModel(estimator, labels=labels, hypothesis=hypothesis)


def _on_one_line(estimator: Any) -> str:
    """Return an estimator's `repr` on one line, without addresses in memory."""
    return re.sub(r" at 0x\w+", "", " ".join(repr(estimator).split()))


def _columns(rows: NDArray[np.intp], X: Features) -> Features:
    """Return a kernel's columns for the training rows. Saved models name this function."""
    return (X if sparse.issparse(X) else np.asarray(X))[:, rows]


def adapt_estimator(
    estimator: Any, name: str, dataset: Dataset, *, pretrained_elsewhere: bool
) -> tuple[EstimatorTrainer, tuple[Caution, ...]]:
    """Return a trainer for the user's estimator, and the warnings about the estimator.

    The template is an unfitted copy, from which each training starts. A part that is still fitted
    in the template, such as a FrozenEstimator, may have seen the held-out rows.

    Raises:
        GenboundError: if the estimator does not suit the data, cannot be copied, or has a part that
            stays fitted and that the user has not stated to be `pretrained_elsewhere`.
    """
    task = inspection.estimator_task(estimator)
    # A stacking ensemble shows predict only once it is fitted, so its class is asked too.
    predicts = hasattr(estimator, "predict") or (task and hasattr(type(estimator), "predict"))
    if not (predicts or dataset.no_labels) or not hasattr(estimator, "fit"):
        remedy = "Put a transformer in a Pipeline that ends with a classifier or a regressor."
        if inspection.gives_losses(estimator):
            remedy += " To measure a model of the rows alone, leave out y (--target)."
        raise GenboundError(f"The learner {name} does not have both fit and predict. {remedy}")
    if task not in (None, dataset.task):
        raise GenboundError(
            f"The learner {name} is for {task}, but the task is {dataset.task}. Choose a "
            f"learner for {dataset.task}, or another target."
        )
    template = _make_template(estimator)
    pairwise = inspection.tags_of(template).input_tags.pairwise
    if pairwise and dataset.X.shape != (len(dataset), len(dataset)):
        raise GenboundError(
            f"The learner {name} takes a precomputed kernel or distances, but X has the shape "
            f"{dataset.X.shape}. Give it a square X, with a column for each row."
        )
    # Find the keywords of `fit`, and scikit-learn's settings, that pass on groups and weights.
    keywords, config = find_routes(template)
    # `labels` is None unless the estimator may get numbers for labels. A correction keeps a folder
    # from resuming if an earlier genbound may have trained this estimator wrongly.
    labels, needs_correction = _labels_to_renumber(template, dataset)
    trainer = EstimatorTrainer(
        template,
        labels,
        pairwise,
        y_is_column=dataset.y_is_column and _needs_column(template, dataset.task),
        corrections=(_LABELS_IN_PARAMETERS,) if needs_correction else (),
        table=None if pairwise else dataset.table_kind,
        config=config,
        keywords=keywords,
    )
    parts = ", ".join(fitted_parts(template))
    if not parts:
        return trainer, ()
    if pretrained_elsewhere:
        return trainer, (about_learner.Pretrained(parts),)
    # If only PyTorch modules look fitted, warn and do not refuse: their weights may be untrained,
    # and there is no way to tell.
    if not fitted_parts([template, estimator], networks=False):
        return trainer, inspection.held_cautions(template, pretrained_elsewhere=False)
    raise GenboundError(
        f"Part of the learner stays fitted in every training ({parts}). If it saw these rows, "
        "held-out rows leak and every figure is false. Pass it unfitted and unfrozen, or state "
        f"that it never saw these rows with {inspection.PRETRAINED_OPTION}."
    )


def reads_cells_itself(estimator: Any) -> bool:
    """Return whether some part may expect a table's lists, dictionaries or images as they are."""
    return any(
        isinstance(part, ColumnTransformer | FunctionTransformer)
        or is_user_code(type(part))
        or "embedding_features" in part.get_params(deep=False)
        or not inspection.tags_of(part).input_tags.two_d_array
        for part in nested_estimators(estimator)
    )


def _is_foreign(part: Any) -> bool:
    """Return whether a part is an estimator whose class is not scikit-learn's."""
    return is_estimator(part) and not inspection.is_scikit_learns(type(part))


def _needs_column(estimator: Any, task: TaskKind) -> bool:
    """Return whether a y that the user gave in the shape (rows, 1) must keep that shape."""
    if not inspection.tags_of(estimator).target_tags.single_output:
        return True
    # A network's squared error would broadcast a flat y against its column of outputs.
    return task == "regression" and any(map(_is_foreign, nested_estimators(estimator)))


def _labels_to_renumber(estimator: Any, dataset: Dataset) -> tuple[NDArray[Any] | None, bool]:
    """Return the classes if the estimator may get numbers in place of labels, otherwise None.

    The second value is True if an earlier genbound may have trained this estimator wrongly. That
    version numbered the labels, but did not rewrite parameters such as `pos_label` to match.
    """
    parts = nested_estimators(estimator)
    foreign = [part for part in parts if _is_foreign(part)]
    if not dataset.classes or not foreign:  # scikit-learn takes any labels.
        return None, False
    labels = class_labels(dataset)
    may_refuse_labels = labels.tolist() != list(range(len(labels))) and any(
        hasattr(part, "predict") and inspection.library_of(part) not in _TAKE_ANY_LABELS
        for part in foreign
    )
    try:
        # List the parameters that numbering would change. The error means that one may name labels
        # in a way that cannot be rewritten, as a `class_weight` dictionary does.
        changes = list(Renumbering(labels.tolist(), labels.tolist()).changes(parts))
    except UnknownMeaningError:
        # Earlier versions did not number the labels beside such a parameter either, unless it was
        # in a search's grid or scorer. So only an estimator with `scoring` can have been trained
        # wrongly.
        return None, may_refuse_labels and any(hasattr(part, "scoring") for part in parts)
    return labels, may_refuse_labels and bool(changes)


def _make_template(estimator: Any) -> Any:
    """Return an unfitted copy of the user's estimator that trains on one thread."""
    try:
        private = copy.deepcopy(estimator)
        # Cloning would reset the parts that are meant to be fitted already, so freeze them.
        for part in nested_estimators(private):
            _freeze_prefit(part)
        template = _clone(private)
    except Exception as error:
        raise GenboundError(
            f"Cannot make a fresh copy of the {type(estimator).__name__} for each training "
            f"({error}). Make sklearn.base.clone work on it, or build it inside a function "
            "fit(X, y, seed)."
        ) from error
    for part in nested_estimators(template):
        # To scikit-learn None means one thread, and any other value may be deprecated.
        # To LightGBM and XGBoost None means every core.
        one_thread = None if inspection.is_scikit_learns(getattr(type(part), "fit", None)) else 1
        for name in part.get_params(deep=False).keys() & THREAD_PARAMETERS:
            _set_parameter(part, name, one_thread)
    return template


def _clone(value: Any) -> Any:
    """Return an unfitted copy, also of an estimator that copies a parameter, as CatBoost does.

    `sklearn.base.clone` refuses such an estimator, because it compares parameters by identity.
    """
    try:
        return clone(value, safe=False)
    except RuntimeError:
        if type(value) in (list, tuple):
            return type(value)(map(_clone, value))
        if not is_estimator(value):
            raise
        given = {name: _clone(part) for name, part in value.get_params(deep=False).items()}
        # Build it from its parameters, and accept it if it holds equal values for them.
        rebuilt = type(value)(**given)
        if describe(rebuilt.get_params(deep=False)) != describe(given):
            raise
        return rebuilt


def _freeze_prefit(estimator: Any) -> None:
    """Wrap the parts that an estimator expects to be fitted already, so that `clone` keeps them."""
    parameters = estimator.get_params(deep=False)
    cv = parameters.get("cv")
    is_prefit = parameters.get("prefit") is True or (isinstance(cv, str) and cv == "prefit")
    if is_prefit or isinstance(estimator, FunctionTransformer):
        for name, value in parameters.items():
            if fitted_parts(value):
                setattr(estimator, name, _freeze(value))


def _freeze(value: Any) -> Any:
    """Return a parameter's value with each fitted estimator in it wrapped in a FrozenEstimator."""
    if type(value) in (list, tuple):
        return type(value)(map(_freeze, value))
    if isinstance(value, dict):
        return {key: _freeze(item) for key, item in value.items()}
    if is_estimator(value) and not isinstance(value, FrozenEstimator) and fitted_parts(value):
        return FrozenEstimator(value)
    return value


def _seed_and_restrict_parts(estimator: Any, seed: int) -> None:
    """Give each unseeded part a seed of its own, and keep CatBoost to one thread and no files."""
    seeds = np.random.default_rng(seed)
    for part in inspection.nested_parts(estimator):
        unlisted = _unlisted_parameters(part)
        if _lacks_seed(part, unlisted):
            _set_parameter(part, "random_state", int(seeds.integers(2**31 - 1)))
        for name in unlisted.intersection(THREAD_PARAMETERS):
            _set_parameter(part, name, 1)
        if "allow_writing_files" in unlisted:  # All trainings would share one folder of logs.
            _set_parameter(part, "allow_writing_files", False)


def _unlisted_parameters(part: Any) -> set[str]:
    """Return the parameters that a library's `get_params` leaves out because they are unset."""
    if not _is_foreign(part) or is_user_code(type(part)) or inspection.is_fitted(part):
        return set()
    return set(inspect.signature(type(part)).parameters) - set(part.get_params(deep=False))


def _lacks_seed(part: Any, unlisted: set[str]) -> bool:
    """Return whether an estimator or a splitter takes a `random_state` that the user left unset.

    `unlisted` holds the parameters that the part takes, but that its `get_params` leaves out.
    """
    if not is_estimator(part):
        return getattr(part, "random_state", 0) is None and bool(getattr(part, "shuffle", True))
    parameters = part.get_params(deep=False)
    if "random_state" in unlisted:
        return _SEED_PARAMETERS.isdisjoint(parameters)
    return parameters.get("random_state", 0) is None


def _set_parameter(part: Any, name: str, value: Any) -> None:
    """Set a parameter of an estimator, or of a splitter, which has no `set_params`."""
    if hasattr(part, "set_params"):
        part.set_params(**{name: value})
    else:
        setattr(part, name, value)
