"""Ready-made learners that take any table as it is."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import dummy, ensemble, linear_model, neighbors, neural_network
from sklearn.exceptions import ConvergenceWarning

from genbound.data.dataset import TaskKind
from genbound.learners.featurizer import Featurizer, featurize
from genbound.learners.protocol import Model

PRESETS = ("linear", "forest", "boosting", "knn", "mlp")
# Raise this when a recipe or the encoding changes, so that older runs are not resumed with it.
_RECIPE_VERSION = 1


@dataclass(frozen=True)
class Preset:
    name: str
    task: TaskKind

    def describe(self) -> dict[str, Any]:
        return {"preset": self.name, "task": self.task, "recipe": _RECIPE_VERSION}

    def fit(self, X: Any, y: NDArray[Any], *, seed: int) -> Model:
        is_trees = self.name in ("forest", "boosting")
        encoder, features = featurize(X, scale=not is_trees, dense=self.name == "boosting")
        estimator = self._estimator(len(y), seed)
        with warnings.catch_warnings():
            # A recipe's budget of steps is part of it, and the task has been settled already.
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "The number of unique classes")
            if self.task == "regression":
                values = np.asarray(y, dtype=np.float64)
                centre, spread = float(values.mean()), float(values.std()) or 1.0
                estimator.fit(features, (values - centre) / spread)
                return _Regressor(encoder, estimator, centre, spread)
            classes, codes = np.unique(y, return_inverse=True)
            if len(classes) == 1:
                estimator = dummy.DummyClassifier()
            return _Classifier(encoder, estimator.fit(features, codes), classes)

    def _estimator(self, rows: int, seed: int) -> Any:
        classify = self.task == "classification"
        if self.name == "linear":
            if classify:
                return linear_model.LogisticRegression(max_iter=1000)
            return linear_model.Ridge(random_state=seed)
        if self.name == "forest":
            if classify:
                return ensemble.RandomForestClassifier(50, random_state=seed)
            return ensemble.RandomForestRegressor(50, max_features=1 / 3, random_state=seed)
        if self.name == "boosting":
            kind = (
                ensemble.HistGradientBoostingClassifier
                if classify
                else ensemble.HistGradientBoostingRegressor
            )
            # Early stopping cannot split a class of one row, whose leaves also need the penalty.
            return kind(
                early_stopping=False,
                l2_regularization=1.0,
                min_samples_leaf=min(20, max(1, rows // 10)),
                random_state=seed,
            )
        if self.name == "knn":
            kind = neighbors.KNeighborsClassifier if classify else neighbors.KNeighborsRegressor
            return kind(min(5, rows))
        kind = neural_network.MLPClassifier if classify else neural_network.MLPRegressor
        epochs = min(200, max(20, 400_000 // rows))
        return kind(
            hidden_layer_sizes=(64,), learning_rate_init=0.003, max_iter=epochs, random_state=seed
        )


@dataclass(frozen=True)
class _Classifier:
    encoder: Featurizer
    estimator: Any
    classes: NDArray[Any]

    def predict(self, X: Any) -> Any:
        return self.classes[self.estimator.predict(self.encoder.transform(X))]

    def scores(self, X: Any) -> Any:
        return self.estimator.predict_proba(self.encoder.transform(X))


@dataclass(frozen=True)
class _Regressor:
    encoder: Featurizer
    estimator: Any
    centre: float
    spread: float

    def predict(self, X: Any) -> Any:
        return self.centre + self.spread * self.estimator.predict(self.encoder.transform(X))
