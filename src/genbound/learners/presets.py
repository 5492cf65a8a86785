"""Ready-made learners that take any table as it is."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import dummy, ensemble, linear_model, neighbors, neural_network
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import has_fit_parameter

from genbound.data.dataset import TaskKind
from genbound.learners.adapter import Adapted, FittedModel
from genbound.learners.featurizer import featurize
from genbound.learners.protocol import TrainingSet

PRESETS = ("linear", "forest", "boosting", "knn", "mlp")
# Raise this when a recipe or the encoding changes, so that older runs are not resumed with it.
_RECIPE_VERSION = 1


@dataclass(frozen=True)
class Preset(Adapted):
    name: str
    task: TaskKind

    def describe(self) -> dict[str, Any]:
        return {"preset": self.name, "task": self.task, "recipe": _RECIPE_VERSION}

    @property
    def has_own_code(self) -> bool:
        return False

    @property
    def takes_weights(self) -> bool:
        return bool(has_fit_parameter(self._estimator(1, 0), "sample_weight"))

    def parameters(self, n: int) -> str:
        return " ".join(repr(self._estimator(n, None)).split())

    def fit_one(self, training: TrainingSet) -> FittedModel:
        scale, dense = self.name not in ("forest", "boosting"), self.name == "boosting"
        featurizer, features = featurize(training.X, scale=scale, dense=dense)
        estimator = self._estimator(len(training.y), training.seed)
        weights = {} if training.weights is None else {"sample_weight": training.weights}
        with warnings.catch_warnings():
            # A recipe's budget of steps is part of it, and the task has been settled already.
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "The number of unique classes")
            if self.task == "regression":
                values = np.asarray(training.y, dtype=np.float64)
                centre, spread = float(values.mean()), float(values.std()) or 1.0
                estimator.fit(features, (values - centre) / spread, **weights)
                return FittedModel(_Rescaled(estimator, centre, spread), featurizer.transform)
            classes, codes = np.unique(training.y, return_inverse=True)
            if len(classes) == 1:
                estimator = dummy.DummyClassifier()
            estimator.fit(features, codes, **weights)
            return FittedModel(estimator, featurizer.transform, labels=classes)

    def _estimator(self, rows: int, seed: int | None) -> Any:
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
class _Rescaled:
    estimator: Any
    centre: float
    spread: float

    def predict(self, X: Any) -> Any:
        return self.centre + self.spread * self.estimator.predict(X)
