"""Wrap any fitted model, so that genbound can ask each for predictions and scores in one way.

Saved models name `FittedModel`, `_Function` and their fields, so those keep their names and module.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn import calibration, config_context, ensemble, get_config, neighbors
from sklearn.pipeline import Pipeline

from genbound.data.dataset import Features, TableKind
from genbound.errors import GenboundError
from genbound.learners.boosters import XGBoostModel, is_booster
from genbound.learners.fingerprint import hypothesis_digest
from genbound.learners.inspection import active_steps, gives_losses, is_estimator
from genbound.learners.probabilities import ProbabilityReader
from genbound.learners.protocol import Fitted, Model, ModelOutput

# These classifiers predict the likeliest class, so one call of predict_proba gives their labels
# too. True means that a tie always goes to the first class. Subclasses do not count, since they may
# predict in another way.
_PREDICT_LIKELIEST = {
    calibration.CalibratedClassifierCV: True,
    ensemble.BaggingClassifier: True,
    ensemble.ExtraTreesClassifier: True,
    ensemble.RandomForestClassifier: True,
    ensemble.GradientBoostingClassifier: False,
    ensemble.HistGradientBoostingClassifier: False,
    neighbors.KNeighborsClassifier: False,
}


@dataclass(frozen=True)
class FittedModel(Fitted):
    """An object with `predict`, together with all that is needed to ask it about the data's rows.

    Attributes:
        inner: the model itself.
        prepare: turns the data's rows into those that `inner` takes.
        labels: the user's label for each of the numbers 0, 1, 2, ..., if `inner` was fitted on such
            numbers in place of the labels.
        scores: the user's function for class probabilities. Without one, the scores come from
            `inner.predict_proba` or `inner.decision_function`.
        classes: the class of each column of `scores`.
        hypothesis: returns a value, such as the coefficients, that two models share only if they
            predict alike for every possible row.
        table: the kind of table that `inner` takes, if that is not pandas'.
        config: scikit-learn's settings, as they were when the model was fitted.
        reader: turns probabilities into labels, for a model whose `predict` may give either.
        is_unsupervised: whether the model is asked for each row's loss, in place of predictions.
    """

    inner: Any
    prepare: Callable[[Features], Features] | None = None
    labels: NDArray[Any] | None = None
    scores: Callable[[Any], ArrayLike] | None = None
    classes: ArrayLike | None = None
    hypothesis: Callable[[], object] | None = None
    table: TableKind | None = None
    config: Mapping[str, Any] = field(default_factory=dict)
    reader: ProbabilityReader | None = None
    is_unsupervised: bool = False

    @property
    def model(self) -> Model:
        """The model for the user: `inner`, or this wrapper if rows or answers need converting."""
        has_usual_settings = self.config.get("transform_output", "default") == "default"
        gives_labels = self.labels is None and (self.reader is None or self.reader.classes is None)
        return self.inner if has_usual_settings and gives_labels and self.prepare is None else self

    @property
    def classes_(self) -> Any:
        """The classes that the model knows, in the order of the columns of `predict_proba`."""
        if self.reader and self.reader.classes is not None:
            return self.reader.classes
        return self._decode(self.inner.classes_)

    def predict_proba(self, X: Features) -> ArrayLike:
        """Return the class probabilities, for a user who is given this wrapper as their model."""
        answer = self.answer(X, scores=True)
        if answer.scores is None or answer.margins:
            raise GenboundError("This model gives no class probabilities. Use predict.")
        return answer.scores

    def hypothesis_digest(self) -> bytes | None:
        """Return a hash of what `hypothesis` gives, or None if the model has no such function."""
        return hypothesis_digest(self.hypothesis()) if self.hypothesis else None

    def answer(self, X: Features, *, scores: bool) -> ModelOutput:
        """Return the predictions as the user's labels, with the scores if they are wanted."""
        with config_context(**self.config):
            rows = self.prepare(X) if self.prepare else X
            answer = self._ask_inner(as_users_table(rows, self.table), scores=scores)
        return self.reader.read(answer) if self.reader else answer

    def _ask_inner(self, rows: Any, *, scores: bool) -> ModelOutput:
        """Return what the model itself says about rows that are ready for it."""
        if self.is_unsupervised:
            return ModelOutput(None, losses=_losses_of(self.inner, rows))
        if scores and self.scores:
            return ModelOutput(
                self.inner.predict(spare_copy(rows)), self.scores(rows), self.classes
            )
        classes = getattr(self.inner, "classes_", None) if scores else None
        if classes is None or np.ndim(classes) != 1:
            return ModelOutput(self._decode(_call_on_one_thread(self.inner.predict, rows)))
        answer = _predict_with_scores(self.inner, rows, np.asarray(classes))
        predictions = self._decode(answer.predictions)
        return replace(answer, predictions=predictions, classes=self._decode(classes))

    def _decode(self, codes: Any) -> Any:
        """Return the user's labels for the classes that `inner` gives, which may be numbered."""
        return codes if self.labels is None else self.labels[np.asarray(codes).astype(np.intp)]


def _losses_of(model: Any, X: Any) -> Any:
    """Return the model's own `losses`, or else minus its `score_samples`."""
    if callable(getattr(model, "losses", None)):
        return model.losses(X)
    return -np.asarray(model.score_samples(X))


def _predict_with_scores(model: Any, X: Any, classes: NDArray[Any]) -> ModelOutput:
    """Return a classifier's predictions, with its probabilities or else its margins.

    Predicting can take as long as training, so this avoids a second pass over the rows where the
    result is sure to be the same.

    Margins are the values of `decision_function`.
    """
    if type(model) is Pipeline:
        *transformers, classifier = active_steps(model)
        for transformer in transformers:
            X = transformer.transform(X)
        return _predict_with_scores(classifier, X, classes)
    # These classifiers predict their likeliest class, so the probabilities give the labels too. The
    # dictionary's value says whether a tie is sure to go to the first class, as in `argmax`.
    if type(model) in _PREDICT_LIKELIEST and len(classes) > 1:
        table = model.predict_proba(X)[:, : len(classes)]
        has_ties = (table == table.max(axis=1, keepdims=True)).sum() > len(table)
        votes_equally = getattr(model, "weights", None) == "uniform"  # Ties go to the first class.
        if _PREDICT_LIKELIEST[type(model)] or votes_equally or not has_ties:
            return ModelOutput(classes[table.argmax(axis=1)], table)

    predictions = _call_on_one_thread(model.predict, spare_copy(X))
    # Boosted trees would give two columns of probabilities, although they saw only one class.
    if len(classes) == 1:
        return ModelOutput(predictions, np.ones((len(predictions), 1)))
    if hasattr(model, "predict_proba"):
        table = np.asarray(_call_on_one_thread(model.predict_proba, X))
        if table.shape[1] > len(classes):  # A network has outputs for classes that it never saw.
            table = table[:, classes] / table[:, classes].sum(axis=1, keepdims=True)
        return ModelOutput(predictions, table)
    if hasattr(model, "decision_function") and (len(classes) == 2 or not _is_one_vs_one(model)):
        return ModelOutput(predictions, model.decision_function(X), margins=True)
    return ModelOutput(predictions)


def _is_one_vs_one(model: Any) -> bool:
    """Return whether the model's margins have a column for each pair of classes."""
    chosen = getattr(model, "best_estimator_", model)
    settings = chosen.get_params() if is_estimator(chosen) else {}
    shapes = [value for key, value in settings.items() if key.endswith("decision_function_shape")]
    return shapes[:1] == ["ovo"]


def _call_on_one_thread(method: Any, X: Any) -> Any:
    """Return `method(X)`, and tell CatBoost to use one thread for the call.

    CatBoost would otherwise predict on every core, whatever its parameters say.
    """
    is_catboosts = str(getattr(method, "__module__", "")).startswith("catboost.")
    return method(X, thread_count=1) if is_catboosts else method(X)


def spare_copy(X: Any) -> Any:
    """Return a copy of the rows for the first of two calls, since a model may change its input."""
    return X.copy() if hasattr(X, "copy") else X


def as_users_table(X: Features, table: TableKind | None) -> Any:
    """Return the rows as a Polars or an Arrow table, if that is what the user gave."""
    return table.restore(X) if table and isinstance(X, pd.DataFrame) else X


@dataclass(frozen=True)
class _Function:
    """Offers a plain function as the method `predict`."""

    predict: Callable[[Any], ArrayLike]


def as_unsupervised(result: Any, table: TableKind | None = None) -> FittedModel:
    """Wrap a model that was fitted without labels. The arguments are those of `as_fitted`."""
    if not gives_losses(result):
        raise GenboundError(
            f"The learner returned {type(result).__name__}, which gives no loss for a row. Have "
            "fit(X, y, seed) return an object with the method losses(X), or a density model with "
            "score_samples(X)."
        )
    return FittedModel(result, table=table, config=get_config(), is_unsupervised=True)


def as_fitted(
    result: Any,
    table: TableKind | None = None,
    all_classes: NDArray[Any] | None = None,
    trained_classes: NDArray[Any] | None = None,
) -> FittedModel:
    """Wrap what a user's `fit` returned, or a model that was fitted elsewhere.

    Args:
        result: an object with `predict` or `scores`, a function that predicts, or a Booster.
        table: the kind of table that the model takes, if that is not pandas'.
        all_classes: the data's sorted classes, or None for regression.
        trained_classes: the classes that the model was trained on, if they are known.
    """
    # A model may offer `scores(X)`, its class probabilities, and a `hypothesis`: a value, such as
    # its coefficients, that two models share only if they always predict alike.
    scores, hypothesis = getattr(result, "scores", None), getattr(result, "hypothesis", None)
    own_classes = stated_classes(result)
    classes = all_classes if own_classes is None else own_classes
    reader = None
    if all_classes is not None:
        # `predict` may return probabilities in place of labels. The reader then turns them into
        # labels, and the candidates are the lists of classes that the columns may stand for.
        candidates = [own_classes] if np.ndim(own_classes) == 1 else [trained_classes, all_classes]
        reader = ProbabilityReader([np.asarray(each) for each in candidates if each is not None])
    if is_booster(result, "xgboost"):
        result = XGBoostModel(result)
    if callable(getattr(result, "predict", None)):
        inner = result
    elif callable(result):
        inner = _Function(result)
    elif callable(scores) and classes is not None:
        inner = _Function(lambda X: np.asarray(classes)[np.argmax(np.asarray(scores(X)), axis=1)])
    else:
        raise GenboundError(
            f"The learner returned {type(result).__name__}, which cannot predict. Have "
            "fit(X, y, seed) return a function predict(X), or an object with that method."
        )
    return FittedModel(
        inner,
        scores=scores if callable(scores) else None,
        classes=classes,
        # A model may give its `hypothesis` as a plain value, in place of a method.
        hypothesis=hypothesis if hypothesis is None or callable(hypothesis) else lambda: hypothesis,
        table=table,
        config=get_config(),
        reader=reader,
    )


def stated_classes(model: Any) -> Any:
    """Return a model's attribute `classes` or `classes_`, or None if it has neither.

    If `model` is a bound method `predict_proba`, the classes are those of the method's object.
    """
    if getattr(model, "__name__", None) == "predict_proba":
        model = getattr(model, "__self__", None)
    classes = getattr(model, "classes", None)
    return getattr(model, "classes_", None) if classes is None else classes
