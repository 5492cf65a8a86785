"""Train one model at a time: the base of such trainers, and the trainer for a user's own code."""

import inspect
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn import config_context, get_config, linear_model, svm

from genbound.data.dataset import TableKind
from genbound.errors import GenboundError
from genbound.learners.adapter import FittedModel, as_fitted, as_unsupervised, as_users_table
from genbound.learners.fingerprint import describe
from genbound.learners.protocol import Fitted, Trainer, TrainingSet
from genbound.learners.routing import requested_metadata

# These predict from coef_, intercept_ and classes_ alone. A subclass may predict in another way.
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


def linear_hypothesis(fitted: Any) -> Callable[[], object] | None:
    """Return a function that gives a linear model's coefficients, or None for any other model.

    genbound compares the coefficients to tell whether two trainings gave the same model.
    """
    if type(fitted) not in _LINEAR:
        return None
    return lambda: (fitted.coef_, fitted.intercept_, getattr(fitted, "classes_", None))


@dataclass(frozen=True, kw_only=True)
class SequentialTrainer(Trainer):
    """A trainer that fits one model after another, as presets, estimators and functions do.

    Attributes:
        table: the kind of table that the learner takes, if that is not pandas'.
        config: scikit-learn's settings. The trainer carries them, since `set_config` has no effect
            in a worker process.
        keywords: maps keywords of the learner's `fit` to "groups" or "sample_weight".
    """

    table: TableKind | None = None
    config: Mapping[str, Any] = field(default_factory=get_config)
    keywords: Mapping[str, str] = field(default_factory=dict)

    @abstractmethod
    def fit_one(self, training: TrainingSet) -> FittedModel:
        """Return a new model that was fitted on one training's rows."""

    def fit_many(self, trainings: Sequence[TrainingSet]) -> Iterator[tuple[int, None, Fitted]]:
        """Fit on each training's rows in turn, under the user's settings of scikit-learn."""
        for place, training in enumerate(trainings):
            with config_context(**self.config):
                fitted = self.fit_one(replace(training, X=as_users_table(training.X, self.table)))
                fitted = replace(fitted, table=self.table, config=get_config())
            yield place, None, fitted

    @property
    def takes_weights(self) -> bool:
        """Whether some keyword of the learner's `fit` takes the weights to the model."""
        return "sample_weight" in self.keywords.values()

    def _metadata(self, training: TrainingSet) -> dict[str, NDArray[Any] | None]:
        """Return a training's groups and weights, under the keywords that `fit` has for them."""
        given = {"groups": training.groups, "sample_weight": training.weights}
        return {keyword: given[name] for keyword, name in self.keywords.items()}


@dataclass(frozen=True)
class CodeTrainer(SequentialTrainer):
    """Trains with a user's function `fit(X, y, seed)`, or with a `Learner` object.

    Attributes:
        code: the function or the object.
        is_object: whether `code` is an object with the methods `describe` and `fit`.
        seed_keyword: the keyword for the seed, or None if the seed is the third argument.
        classes: the data's sorted classes, or None for regression.
    """

    code: Any
    is_object: bool
    seed_keyword: str | None
    classes: NDArray[Any] | None = None

    @classmethod
    def of(cls, code: Any, *, is_object: bool) -> Self | None:
        """Return a trainer for the code, or None if the code cannot take X, y and a seed."""
        try:
            signature = inspect.signature(code.fit if is_object else code)
        except ValueError:  # A compiled function may have no signature.
            return cls(code, is_object, "seed" if is_object else None)
        # These are the keywords for groups and sample weights, if the code asks for them.
        keywords = {name: name for name in requested_metadata(signature)}
        for seed_keyword in ["seed"] if is_object else _seed_keywords(signature):
            trainer = cls(code, is_object, seed_keyword, keywords=keywords)
            # `bind` checks that the arguments fit the signature, without running the code.
            with suppress(TypeError):
                trainer._call(signature.bind, TrainingSet(np.empty(0), np.empty(0), seed=0))
                return trainer
        return None

    @property
    def needs_labels(self) -> bool:
        """False, since only running the code shows whether it reads the labels."""
        return False

    def describe(self) -> dict[str, Any]:
        """Return the fingerprint: a function's code, or what an object says about itself."""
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
        """Run the user's code on one training's rows, and wrap the model that the code returns."""
        fit = self.code.fit if self.is_object else self.code
        if training.y is None:
            return as_unsupervised(self._call(fit, training))
        trained_classes = None if self.classes is None else np.unique(training.y)
        result = self._call(fit, training)
        fitted = as_fitted(result, all_classes=self.classes, trained_classes=trained_classes)
        if fitted.hypothesis or self.is_object:  # A Learner states its hypothesis itself.
            return fitted
        return replace(fitted, hypothesis=linear_hypothesis(result))

    def _call(self, fit: Callable[..., Any], training: TrainingSet) -> Any:
        """Call `fit` with a training's rows, labels and seed, and any groups and weights."""
        metadata = self._metadata(training)
        if self.seed_keyword is None:
            return fit(training.X, training.y, training.seed, **metadata)
        return fit(training.X, training.y, **{self.seed_keyword: training.seed}, **metadata)


def _seed_keywords(signature: inspect.Signature) -> Iterator[str | None]:
    """Yield the keywords by which a function may take its seed, best first.

    None means that the seed is the third positional argument. The final "seed" is for a function
    that takes `**kwargs`.
    """
    yield from (name for name in ("seed", "random_state") if name in signature.parameters)
    third = list(signature.parameters.values())[2:3]
    # The seed must not land in an option such as epochs=10.
    if all(each.default is each.empty or each.name == "seed" for each in third):
        yield None
    yield "seed"
