"""Define the presets: ready-made learners, such as "forest", which take any table as it is."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn import dummy, ensemble, linear_model, neighbors, neural_network
from sklearn.exceptions import ConvergenceWarning

from genbound.data.dataset import TaskKind
from genbound.learners.adapter import FittedModel
from genbound.learners.featurizer import featurize
from genbound.learners.protocol import TrainingSet
from genbound.learners.trainers import SequentialTrainer

# Each preset's classifier and regressor.
_ESTIMATORS = {
    "linear": (linear_model.LogisticRegression, linear_model.Ridge),
    "forest": (ensemble.RandomForestClassifier, ensemble.RandomForestRegressor),
    "boosting": (ensemble.HistGradientBoostingClassifier, ensemble.HistGradientBoostingRegressor),
    "knn": (neighbors.KNeighborsClassifier, neighbors.KNeighborsRegressor),
    "mlp": (neural_network.MLPClassifier, neural_network.MLPRegressor),
}
PRESETS = tuple(_ESTIMATORS)
# Increase this when a preset's settings or preprocessing change, so that a run that began with the
# old ones cannot resume.
_RECIPE_VERSION = 1


@dataclass(frozen=True)
class Preset(SequentialTrainer):
    """Trains the preprocessing and a scikit-learn model together, for a name in `PRESETS`."""

    name: str
    task: TaskKind
    has_own_code = False  # A preset runs only genbound's and scikit-learn's code.

    @property
    def takes_weights(self) -> bool:
        """Whether the preset's estimator takes sample weights, as all but `knn` do."""
        return self.name != "knn"

    def describe(self) -> dict[str, Any]:
        """Return the fingerprint: the name, "classification" or "regression", and the version."""
        return {"preset": self.name, "task": self.task, "recipe": _RECIPE_VERSION}

    def parameters(self, n: int) -> str:
        """Return the `repr` of the estimator that n training rows get, on one line."""
        return " ".join(repr(self._estimator(n, None)).split())

    def fit_one(self, training: TrainingSet) -> FittedModel:
        """Learn the preprocessing and the model from one training's rows."""
        is_trees = self.name in ("forest", "boosting")
        # Turn the table into numbers. Trees need no scaling, and boosting takes no sparse matrix.
        featurizer, X = featurize(training.X, scale=not is_trees, dense=self.name == "boosting")
        estimator = self._estimator(len(training.y), training.seed)
        weights = {} if training.weights is None else {"sample_weight": training.weights}
        with warnings.catch_warnings():
            # The limit on steps is deliberate, and genbound has already decided between
            # classification and regression. So a user can do nothing about these two warnings.
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "The number of unique classes")
            if self.task == "regression":
                values = np.asarray(training.y, dtype=np.float64)
                centre, spread = float(values.mean()), float(values.std()) or 1.0
                estimator.fit(X, (values - centre) / spread, **weights)
                return FittedModel(_Rescaled(estimator, centre, spread), featurizer.transform)
            classes, codes = np.unique(training.y, return_inverse=True)
            if len(classes) == 1:
                estimator = dummy.DummyClassifier()
            estimator.fit(X, codes, **weights)
            return FittedModel(estimator, featurizer.transform, labels=classes)

    def _estimator(self, rows: int, seed: int | None) -> Any:
        """Return the preset's unfitted estimator for this number of training rows."""
        classifier, regressor = _ESTIMATORS[self.name]
        classifies = self.task == "classification"
        make = classifier if classifies else regressor
        if self.name == "linear":
            return make(max_iter=1000) if classifies else make(random_state=seed)
        if self.name == "forest":
            # The forest has 50 trees.
            return make(50, max_features="sqrt" if classifies else 1 / 3, random_state=seed)
        if self.name == "boosting":
            # A class may have a single row. Early stopping could not divide that class between
            # training and validation, and without the L2 penalty its leaves would get huge values.
            return make(
                early_stopping=False,
                l2_regularization=1.0,
                min_samples_leaf=min(20, max(1, rows // 10)),
                random_state=seed,
            )
        if self.name == "knn":
            return make(n_neighbors=min(5, rows))
        # The epochs fall from 200 to 20 as the rows grow from 2,000 to 20,000.
        epochs = min(200, max(20, 400_000 // rows))
        return make(
            hidden_layer_sizes=(64,), learning_rate_init=0.003, max_iter=epochs, random_state=seed
        )


@dataclass(frozen=True)
class _Rescaled:
    """Undoes the standardizing of a regressor's targets. Saved models name this class."""

    estimator: Any
    centre: float
    spread: float

    def predict(self, X: Any) -> Any:
        """Return the predictions in the targets' own units."""
        return self.centre + self.spread * self.estimator.predict(X)
