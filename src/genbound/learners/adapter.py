"""A user's function or object as a Trainer, and whatever it returns as a Fitted."""

import inspect
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from sklearn import calibration, config_context, ensemble, get_config, linear_model, neighbors, svm
from sklearn.pipeline import Pipeline

from genbound.data.dataset import Features, TableKind
from genbound.errors import GenboundError
from genbound.learners.boosters import taking_plain_rows
from genbound.learners.fingerprint import THREAD_PARAMETERS, describe, hypothesis_digest
from genbound.learners.inspection import is_estimator, is_users
from genbound.learners.probabilities import ProbabilityReader
from genbound.learners.protocol import Answer, Fitted, Model, Trainer, TrainingSet

# Both lists hold for exactly these classes, since a subclass may predict in another way.
# These predict from coef_, intercept_ and classes_ alone.
_LINEAR = (
    linear_model.ElasticNet,
    linear_model.Lasso,
    linear_model.LinearRegression,
    linear_model.LogisticRegression,
    linear_model.Perceptron,
    linear_model.Ridge,
    linear_model.RidgeClassifier,
    linear_model.SGDClassifier,
    linear_model.SGDRegressor,
    svm.LinearSVC,
    svm.LinearSVR,
)
# These predict the likeliest class. True if it is also the first of several equally likely.
_LIKELIEST = {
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
    """Anything with `predict`. Its scores are found by scikit-learn's names, or are given."""

    inner: Any
    prepare: Callable[[Features], Features] | None = None  # makes the rows that `inner` takes
    labels: NDArray[Any] | None = None  # `inner` was fitted on positions in these
    scores: Callable[[Any], ArrayLike] | None = None
    classes: ArrayLike | None = None  # of the columns of `scores`
    hypothesis: Callable[[], object] | None = None
    table: TableKind | None = None
    config: Mapping[str, Any] = field(default_factory=dict)  # scikit-learn's
    reader: ProbabilityReader | None = None  # for a model whose `predict` may give probabilities

    @property
    def model(self) -> Model:
        usual = self.config.get("transform_output", "default") == "default"
        gives_labels = self.labels is None and (self.reader is None or self.reader.classes is None)
        return self.inner if usual and gives_labels and self.prepare is None else self

    def hypothesis_digest(self) -> bytes | None:
        return hypothesis_digest(self.hypothesis()) if self.hypothesis else None

    def answer(self, X: Features, *, scores: bool) -> Answer:
        answer = self._own_answer(X, scores=scores)
        return self.reader.read(answer) if self.reader else answer

    def _own_answer(self, X: Features, *, scores: bool) -> Answer:
        with config_context(**self.config):
            model, X = self.inner, _as_given(self.prepare(X) if self.prepare else X, self.table)
            if scores and self.scores:
                return Answer(model.predict(spare(X)), self.scores(X), classes=self.classes)
            if not scores or np.ndim(known := getattr(model, "classes_", 0)) != 1:
                return Answer(self._decoded(_ask(model.predict, X)))
            while type(model) is Pipeline:  # so that the rows are transformed once
                *steps, model = (
                    step for _, step in model.steps if step not in (None, "passthrough")
                )
                for step in steps:
                    X = step.transform(X)
            answer = _scored(model, X, np.asarray(known))
        labels = self._decoded(answer.predictions)
        return replace(answer, predictions=labels, classes=self._decoded(known))

    @property
    def classes_(self) -> Any:
        if self.reader and self.reader.classes is not None:
            return self.reader.classes
        return self._decoded(self.inner.classes_)

    def predict_proba(self, X: Features) -> ArrayLike:
        """For a user who is given this as their model. The columns are those of `classes_`."""
        answer = self.answer(X, scores=True)
        if answer.scores is None or answer.margins:
            raise GenboundError("This model gives no class probabilities. Use predict.")
        return answer.scores

    def _decoded(self, codes: Any) -> Any:
        return codes if self.labels is None else self.labels[np.asarray(codes).astype(np.intp)]


def _scored(model: Any, X: Any, classes: NDArray[Any]) -> Answer:
    if type(model) in _LIKELIEST:
        table = model.predict_proba(X)[:, : len(classes)]
        tied = (table == table.max(axis=1, keepdims=True)).sum() > len(table)
        if len(classes) > 1 and (_LIKELIEST[type(model)] or not tied or _votes(model)):
            return Answer(classes[table.argmax(axis=1)], table)
    predictions = _ask(model.predict, spare(X))
    if len(classes) == 1:  # boosted trees would give two columns
        return Answer(predictions, np.ones((len(predictions), 1)))
    if hasattr(model, "predict_proba"):
        table = np.asarray(_ask(model.predict_proba, X))
        if table.shape[1] > len(classes):  # a network has outputs for classes it never saw
            table = table[:, classes] / table[:, classes].sum(axis=1, keepdims=True)
        return Answer(predictions, table)
    # One against one has a column for each pair of classes, and none for a class.
    pairs = len(classes) > 2 and _setting(model, "decision_function_shape") == "ovo"
    if hasattr(model, "decision_function") and not pairs:
        return Answer(predictions, model.decision_function(X), margins=True)
    return Answer(predictions)


def _votes(model: Any) -> bool:
    """Whether its probabilities are counts of equal votes, whose ties go to the first class."""
    return bool(getattr(model, "weights", None) == "uniform")


def _setting(model: Any, name: str) -> Any:
    """The value of a parameter, at any depth, of an estimator or of the one that a search chose."""
    chosen = getattr(model, "best_estimator_", model)
    settings = chosen.get_params() if is_estimator(chosen) else {}
    return next((value for key, value in settings.items() if key.endswith(name)), None)


def _ask(method: Any, X: Any) -> Any:
    """Call a predicting method, on one thread if it is a library's that takes a count of them."""
    function = getattr(method, "__func__", None)
    if not inspect.isfunction(function) or is_users(function):
        return method(X)
    names = inspect.signature(function).parameters.keys() & THREAD_PARAMETERS
    return method(X, **dict.fromkeys(names, 1))


def spare(X: Any) -> Any:
    """A copy for the first of two calls, which may change its rows."""
    return X.copy() if hasattr(X, "copy") else X


def _as_given(X: Features, table: TableKind | None) -> Any:
    return table.restore(X) if table and isinstance(X, pd.DataFrame) else X


def linear_hypothesis(fitted: Any) -> Callable[[], object] | None:
    if type(fitted) not in _LINEAR:
        return None
    return lambda: (fitted.coef_, fitted.intercept_, getattr(fitted, "classes_", None))


@dataclass(frozen=True)
class _Function:
    predict: Callable[[Any], ArrayLike]


def as_fitted(
    result: Any,
    table: TableKind | None = None,
    all_classes: NDArray[Any] | None = None,
    trained_classes: NDArray[Any] | None = None,
) -> FittedModel:
    """Wrap what a user's `fit` returned, or a model that was fitted elsewhere.

    Args:
        result: an object with `predict` or `scores`, a function that predicts, or a Booster.
        table: the kind of table that it takes, if that is not pandas'.
        all_classes: the data's sorted classes, or None for regression.
        trained_classes: those among them that it was trained on, if that is known.
    """
    scores, stated = getattr(result, "scores", None), getattr(result, "hypothesis", None)
    own_classes = stated_classes(result)
    classes = all_classes if own_classes is None else own_classes
    reader = None
    if all_classes is not None:
        candidates = [own_classes] if np.ndim(own_classes) == 1 else [trained_classes, all_classes]
        reader = ProbabilityReader([np.asarray(each) for each in candidates if each is not None])
    result = taking_plain_rows(result)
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
        hypothesis=stated if stated is None or callable(stated) else lambda: stated,
        table=table,
        config=get_config(),
        reader=reader,
    )


def stated_classes(model: Any) -> Any:
    """Return the classes that a model says it has, or None. A predict_proba has its model's."""
    if getattr(model, "__name__", None) == "predict_proba":
        model = getattr(model, "__self__", None)
    named = (getattr(model, "classes", None), getattr(model, "classes_", None))
    return next((each for each in named if each is not None), None)


@dataclass(frozen=True, kw_only=True)
class Adapted(Trainer):
    """Trains one model at a time, on the user's kind of table and under their settings."""

    table: TableKind | None = None
    # Taken where the learner was given, since set_config reaches no worker.
    config: Mapping[str, Any] = field(default_factory=get_config)

    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """Its fingerprint."""

    @abstractmethod
    def fit_one(self, training: TrainingSet) -> FittedModel: ...

    def fit_many(
        self, trainings: Sequence[TrainingSet]
    ) -> Iterator[tuple[int, int | None, Fitted]]:
        for place, training in enumerate(trainings):
            with config_context(**self.config):
                fitted = self.fit_one(replace(training, X=_as_given(training.X, self.table)))
                fitted = replace(fitted, table=self.table, config=get_config())
            yield place, None, fitted


@dataclass(frozen=True)
class CodeTrainer(Adapted):
    """A function fit(X, y, seed), or an object with `describe` and such a method."""

    code: Any
    is_object: bool
    seed_keyword: str | None  # None where the seed is the third positional argument
    asks: frozenset[str]  # of `groups` and `sample_weight`
    classes: NDArray[Any] | None = None  # all the data's

    @classmethod
    def of(cls, code: Any, *, is_object: bool) -> "CodeTrainer | None":
        """None if it cannot be called with rows, labels and a seed."""
        try:
            signature = inspect.signature(code.fit if is_object else code)
        except ValueError:  # a compiled function, which may not tell
            return cls(code, is_object, "seed" if is_object else None, frozenset())
        parameters, asks = signature.parameters, asked_for(signature)
        ways: list[str | None] = [key for key in ("seed", "random_state") if key in parameters]
        # The seed must not land in an option such as epochs=10.
        if all(p.default is p.empty or p.name == "seed" for p in list(parameters.values())[2:3]):
            ways.append(None)
        for keyword in ["seed"] if is_object else [*ways, "seed"]:
            seed, named = ((), {keyword: 0}) if keyword else ((0,), {})
            if accepts(signature, "X", "y", *seed, **named, **dict.fromkeys(asks)):
                return cls(code, is_object, keyword, asks)
        return None

    @property
    def takes_weights(self) -> bool:
        return "sample_weight" in self.asks

    def describe(self) -> dict[str, Any]:
        if not self.is_object:
            return {"function": describe(self.code)}
        try:
            stated = self.code.describe()
        except (Exception, SystemExit) as error:
            raise GenboundError(
                f"The learner's describe() raised {type(error).__name__}: {error}. Mend it, or "
                "name the learner with learner_id= / --learner-id."
            ) from error
        return {"class": type(self.code).__name__, "parameters": describe(stated)}

    def fit_one(self, training: TrainingSet) -> FittedModel:
        fit, keyword = self.code.fit if self.is_object else self.code, self.seed_keyword
        seed, named = ((), {keyword: training.seed}) if keyword else ((training.seed,), {})
        extras = {name: value for name, value in metadata(training).items() if name in self.asks}
        trained_classes = None if self.classes is None else np.unique(training.y)
        result = fit(training.X, training.y, *seed, **named, **extras)
        fitted = as_fitted(result, all_classes=self.classes, trained_classes=trained_classes)
        if fitted.hypothesis or self.is_object:  # an object says itself what its hypothesis is
            return fitted
        return replace(fitted, hypothesis=linear_hypothesis(result))


def metadata(training: TrainingSet) -> dict[str, NDArray[Any] | None]:
    return {"groups": training.groups, "sample_weight": training.weights}


def asked_for(signature: inspect.Signature) -> frozenset[str]:
    """Of groups and weights, those that it names. With a default such as 4, it is an option."""
    return frozenset(
        name
        for name, p in signature.parameters.items()
        if name in ("groups", "sample_weight") and (p.default is None or p.default is p.empty)
    )


def accepts(signature: inspect.Signature, *arguments: Any, **keywords: Any) -> bool:
    try:
        signature.bind(*arguments, **keywords)
    except TypeError:
        return False
    return True
