"""A scikit-learn estimator as a learner."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import linear_model, svm
from sklearn.base import clone

from genbound.errors import GenboundError
from genbound.learners.fingerprint import THREAD_PARAMETERS, describe
from genbound.learners.inspection import is_estimator
from genbound.learners.pretrained import freeze_prefit
from genbound.learners.protocol import Model

# Exactly these classes predict from coef_, intercept_ and classes_ alone; a subclass may not.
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


@dataclass(frozen=True)
class EstimatorLearner:
    template: Any  # never fitted by us, and sharing nothing with the user's object

    @classmethod
    def of(cls, estimator: Any) -> "EstimatorLearner":
        try:
            private = copy.deepcopy(estimator)
            for part in list(_parts(private)):
                if is_estimator(part):
                    freeze_prefit(part)
            template = clone(private)
        except Exception as error:
            raise GenboundError(
                f"Cannot make a fresh copy of the {type(estimator).__name__} for each training "
                f"({error}). Make sklearn.base.clone work on it, or build it inside a function "
                "fit(X, y, seed)."
            ) from error
        for part in _parts(template):
            if is_estimator(part):
                _use_one_thread(part)
        return cls(template)

    def describe(self) -> dict[str, Any]:
        return dict(describe(self.template))

    def fit(self, X: Any, y: NDArray[Any], *, seed: int) -> Model:
        estimator = copy.deepcopy(clone(self.template))  # a custom clone may return its original
        seeds = np.random.default_rng(seed)
        for part in _parts(estimator):
            if _lacks_seed(part):
                _assign(part, "random_state", int(seeds.integers(2**31 - 1)))
        estimator.fit(X, y)
        return SimpleNamespace(**model_attributes(estimator))


def model_attributes(fitted: Any) -> dict[str, Any]:
    """What a fitted estimator offers, under the names of the Model protocol."""
    offered = {"predict": fitted.predict}
    classes = getattr(fitted, "classes_", None)
    if classes is not None and hasattr(fitted, "predict_proba"):
        # Boosted trees give two columns even after seeing one class.
        scores = fitted.predict_proba if len(classes) > 1 else _certain
        offered |= {"scores": scores, "classes": classes}
    if type(fitted) in _LINEAR:
        offered["hypothesis"] = lambda: (fitted.coef_, fitted.intercept_, classes)
    return offered


def _certain(X: Any) -> NDArray[np.float64]:
    return np.ones((np.shape(X)[0], 1))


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


def _lacks_seed(part: Any) -> bool:
    if is_estimator(part):
        return part.get_params(deep=False).get("random_state", 0) is None
    return getattr(part, "random_state", 0) is None and bool(getattr(part, "shuffle", True))


def _use_one_thread(estimator: Any) -> None:
    # To scikit-learn None means one thread, and any other value may be deprecated.
    # To LightGBM and XGBoost it means every core.
    fit = getattr(type(estimator), "fit", None)
    one = None if str(getattr(fit, "__module__", "")).startswith("sklearn.") else 1
    for name in estimator.get_params(deep=False).keys() & THREAD_PARAMETERS:
        _assign(estimator, name, one)


def _assign(part: Any, name: str, value: Any) -> None:
    if hasattr(part, "set_params"):
        part.set_params(**{name: value})
    else:
        setattr(part, name, value)
