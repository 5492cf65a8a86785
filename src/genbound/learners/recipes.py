"""Recover a fitted model's recipe: an unfitted learner that trains afresh, as the model did.

A recipe must carry nothing that the model learned from its rows, and must not guess a setting that
the model has lost. Where either would happen, `recipe_of` refuses and asks for a learner.
"""

import copy
import json
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.compose import ColumnTransformer, make_column_selector
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import PredefinedSplit
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.utils.metaestimators import available_if

from genbound.errors import GenboundError
from genbound.learners.boosters import is_booster
from genbound.learners.columns import respelled
from genbound.learners.inspection import (
    estimator_task,
    fitted_parts,
    is_estimator,
    is_fitted,
    library_of,
    nested_estimators,
    reachable,
)

# LightGBM's settings for the machine, the seed and the stopping, which a recipe leaves out.
_LIGHTGBM_LEFT_OUT = (
    *("data", "valid", "device_type", "tree_learner", "num_threads", "verbosity", "metric"),
    *("machine", "num_machines", "local_listen_port", "num_iterations", "early_stopping"),
)


class _NoRecipeError(Exception):
    """The model gives no recipe. The message continues the word "because"."""


def recipe_of(model: Any, name: str) -> object:
    """Return an unfitted learner that trains as a fitted model did, and shares nothing with it.

    Raises:
        GenboundError: if there is no such learner. The message calls the model `name`.
    """
    try:
        if is_booster(model, "lightgbm"):
            return _lightgbm_recipe(model)
        if is_booster(model, "xgboost"):
            return _xgboost_recipe(model)
        if is_estimator(model):
            return _estimator_recipe(model)
        raise _NoRecipeError("it does not say how it was trained")
    except _NoRecipeError as error:
        raise GenboundError(
            f"The audit trains reference models like the model ({name}), but cannot copy its "
            f"recipe, because {error}. Give the recipe, unfitted, with learner= / --learner: an "
            "estimator, a TorchLearner, a function fit(X, y, seed), or file.py:object."
        ) from error.__cause__


def _estimator_recipe(model: Any) -> Any:
    """Return an unfitted copy of an estimator, which takes labels in any spelling."""
    try:
        recipe = _unfitted(model)
    except _NoRecipeError:
        raise
    except Exception as error:
        raise _NoRecipeError(f"copying it raised {type(error).__name__}: {error}") from error
    _name_selected_columns(recipe, model)
    if kept := fitted_parts(recipe):
        raise _NoRecipeError(f"a copy would keep what it learned ({', '.join(kept)})")
    # A parameter such as `class_weight` spells labels as the model does, and the data may spell
    # them otherwise. `OwnLabels` translates between the two.
    if estimator_task(model) == "classification" and _names_labels(recipe):
        return OwnLabels(recipe, np.asarray(model.classes_).tolist())
    return recipe


def _unfitted(value: Any) -> Any:
    """Return a copy of a value in which each estimator is built anew from its parameters.

    `sklearn.base.clone` would not do: it lets an estimator keep its state, it refuses CatBoost, and
    it loses what a model was told or found out only in `fit`, such as its number of rounds.
    """
    if type(value) in (list, tuple):
        return type(value)(map(_unfitted, value))
    if type(value) is dict:
        return {key: _unfitted(item) for key, item in value.items()}
    if not is_estimator(value):
        return copy.deepcopy(value)
    _require_fresh_start(value)
    rebuilt = type(value)(**_unfitted(_parameters_as_trained(value)))
    for setting in ("_sklearn_output_config", "_metadata_request"):  # as `clone` keeps them
        if setting in vars(value):
            setattr(rebuilt, setting, copy.deepcopy(vars(value)[setting]))
    return rebuilt


def _require_fresh_start(part: Any) -> None:
    """Refuse an estimator that one call of `fit` on other rows would not train as before."""
    name, parameters = type(part).__name__, part.get_params(deep=False)
    cv = parameters.get("cv")
    is_prefit = parameters.get("prefit") is True or (isinstance(cv, str) and cv == "prefit")
    holds_model = isinstance(part, FunctionTransformer) and fitted_parts(parameters)
    if isinstance(part, FrozenEstimator) or is_prefit or holds_model:
        raise _NoRecipeError(f"its {name} uses a part that was fitted beforehand")
    if isinstance(cv, list | tuple | PredefinedSplit):
        raise _NoRecipeError(f"the folds of its {name} are positions in the training table")
    # An ensemble's parameters give its final size, however many calls of `fit` it took.
    if parameters.get("warm_start") and not type(part).__module__.startswith("sklearn.ensemble"):
        raise _NoRecipeError(f"its {name} has warm_start, and may have been fitted many times")
    if library_of(part) == "xgboost":
        if parameters.get("callbacks"):
            raise _NoRecipeError(f"its {name} has callbacks, which keep state from the training")
        # `load_model` sets base_score, and leaves the parameters of the trees at their defaults.
        may_be_loaded = is_fitted(part) and parameters.get("base_score") is not None
        if may_be_loaded:
            # This call refuses a model whose parameters may have been lost in a file.
            _xgboost_settings(part.get_booster())


def _parameters_as_trained(part: Any) -> dict[str, Any]:
    """Return an estimator's parameters, with those settled that depended on the call of `fit`.

    Early stopping on an evaluation set becomes the number of rounds that the model kept. The
    columns that the model took as categories are stated, since a text file has no such dtype.
    """
    parameters = dict(part.get_params(deep=False))
    library = library_of(part)
    if isinstance(part, Pipeline):
        parameters["memory"] = None  # A cache holds fitted steps, as pickles.
    if not is_fitted(part):
        return parameters
    if getattr(part, "is_categorical_", None) is not None:  # histogram gradient boosting
        parameters["categorical_features"] = part.is_categorical_.tolist()
    elif library == "lightgbm":
        other_names_of_rounds = ("num_iter", "n_iter", "num_tree", "num_round", "num_boost_round")
        parameters = _without(parameters, ("early_stopping", *other_names_of_rounds))
        parameters["n_estimators"] = part.best_iteration_ or part.booster_.current_iteration()
        if declared := part.booster_.params.get("categorical_column"):
            parameters["categorical_column"] = declared
    elif library == "xgboost" and parameters.get("early_stopping_rounds"):
        parameters |= {"early_stopping_rounds": None, "n_estimators": part.best_iteration + 1}
    elif library == "catboost":
        rounds = ("iterations", "n_estimators", "num_boost_round", "num_trees")
        # CatBoost's settings for early stopping start with "od_", for overfitting detector.
        stopping = ("early_stopping", "od_", "use_best_model")
        parameters = _without(parameters, (*rounds, *stopping, "save_snapshot", "snapshot"))
        parameters["iterations"] = part.tree_count_
        if part.get_best_iteration() is not None and "eta" not in parameters:
            parameters["learning_rate"] = part.learning_rate_  # Its default follows the rounds.
        parameters["cat_features"] = part.get_cat_feature_indices() or None
    return parameters


def _name_selected_columns(recipe: Any, model: Any) -> None:
    """Replace each `make_column_selector` in the recipe by the columns that it chose for the model.

    A text file has other dtypes than the training table, so a selector could choose other columns.
    """

    def outline(transformer: Any) -> list[Any]:
        return [
            (name, vars(columns) if isinstance(columns, make_column_selector) else None)
            for name, _, columns in transformer.transformers
        ]

    parts = (part for _, part in reachable(model))
    fitted = [part for part in parts if isinstance(part, ColumnTransformer) and is_fitted(part)]
    for part in nested_estimators(recipe):
        if not isinstance(part, ColumnTransformer):
            continue
        # A search or an ensemble fits copies, so the fitted transformer is found by its outline.
        twins = [each for each in fitted if outline(each) == outline(part)]
        part.transformers = list(part.transformers)
        for place, (name, step, columns) in enumerate(part.transformers):
            if isinstance(columns, make_column_selector):
                # A fitted entry is (name, step, columns). Take the columns if all twins agree.
                choices = {tuple(twin.transformers_[place][2]) for twin in twins}
                if len(choices) == 1:
                    part.transformers[place] = (name, step, list(choices.pop()))


def _without(parameters: dict[str, Any], prefixes: tuple[str, ...]) -> dict[str, Any]:
    """Return the parameters whose names start with none of the prefixes."""
    return {name: value for name, value in parameters.items() if not name.startswith(prefixes)}


def _names_labels(recipe: Any) -> bool:
    """Return whether some parameter may name a label, as the keys of `class_weight` do."""
    for part in nested_estimators(recipe):
        parameters = part.get_params(deep=False)
        by_label = ("class_weight", "class_weights", "sampling_strategy")
        if any(isinstance(parameters.get(name), dict) for name in by_label):
            return True
        if parameters.get("pos_label") is not None or callable(parameters.get("scoring")):
            return True
        if "class_weight" in str(parameters.get("param_grid") or ""):
            return True
    return False


class OwnLabels(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Trains a classifier on labels in the spelling that its parameters use, such as "1" for 1.

    It answers in the spelling that it was given.

    Args:
        estimator: the unfitted classifier.
        labels: the classes, as the classifier's parameters spell them.
    """

    def __init__(self, estimator: Any, labels: list[Any]) -> None:
        self.estimator = estimator
        self.labels = labels

    def fit(self, X: Any, y: NDArray[Any]) -> Self:
        """Fit a copy of the classifier on the respelled labels."""
        own_labels = np.array(respelled(y.tolist(), self.labels))
        self.estimator_ = copy.deepcopy(self.estimator).fit(X, own_labels)
        self.given_labels_ = dict(zip(own_labels.tolist(), y.tolist(), strict=True))
        self.classes_ = self._as_given(self.estimator_.classes_)
        return self

    def predict(self, X: Any) -> NDArray[Any]:
        """Return each row's label, in the spelling that `fit` was given."""
        return self._as_given(self.estimator_.predict(X))

    @available_if(lambda self: hasattr(self.estimator, "predict_proba"))  # type: ignore
    def predict_proba(self, X: Any) -> Any:
        """Return the classifier's probabilities, with a column for each of `classes_`."""
        return self.estimator_.predict_proba(X)

    @available_if(lambda self: hasattr(self.estimator, "decision_function"))  # type: ignore
    def decision_function(self, X: Any) -> Any:
        """Return the classifier's margins."""
        return self.estimator_.decision_function(X)

    def _as_given(self, own_labels: Any) -> NDArray[Any]:
        return np.array([self.given_labels_[label] for label in np.ravel(own_labels).tolist()])


@dataclass(frozen=True)
class BoosterRecipe:
    """Trains a Booster with the `train` function of LightGBM or XGBoost, on one thread.

    Attributes:
        library: "lightgbm" or "xgboost".
        parameters: the library's parameters, without a seed.
        rounds: the number of rounds of boosting.
    """

    library: str
    parameters: dict[str, Any]
    rounds: int

    def describe(self) -> dict[str, Any]:
        """Return the fingerprint: the library, its parameters and the number of rounds."""
        return {"library": self.library, "parameters": self.parameters, "rounds": self.rounds}

    def fit(self, X: Any, y: NDArray[Any], *, seed: int) -> Any:
        """Return a new Booster that was trained on these rows."""
        library = import_module(self.library)
        parameters = self.parameters | {"seed": seed % 2**31, "nthread": 1}
        if self.library == "xgboost":
            rows = library.DMatrix(X, y.astype(float), enable_categorical=True, nthread=1)
        else:
            categories = parameters.pop("categorical_feature", "auto")
            rows = library.Dataset(X, y.astype(float), categorical_feature=categories)
        return library.train(parameters, rows, self.rounds)


def lightgbm_parameters(booster: Any) -> dict[str, Any]:
    """Return the parameters that a LightGBM Booster stores, under their main names."""
    return dict(type(booster)(model_str=booster.model_to_string(num_iteration=1)).params)


def _lightgbm_recipe(booster: Any) -> BoosterRecipe:
    """Return the recipe of a LightGBM Booster, which stores all its parameters."""
    stored = lightgbm_parameters(booster)
    if stored.get("objective", "custom") in ("custom", "none", "lambdarank", "rank_xendcg"):
        raise _NoRecipeError("it does not hold its objective, or the groups for its ranking")
    kept = _without(stored, _LIGHTGBM_LEFT_OUT)
    parameters = {name: value for name, value in kept.items() if not name.endswith("seed")}
    parameters["data_sample_strategy"] = stored.get("data_sample_strategy", "bagging")
    rounds = booster.best_iteration if booster.best_iteration > 0 else booster.current_iteration()
    return BoosterRecipe("lightgbm", parameters | {"verbosity": -1}, rounds)


def _xgboost_settings(booster: Any) -> dict[str, Any]:
    """Return the configuration of an XGBoost Booster, if it is sure to be that of the training.

    XGBoost's model files leave out the parameters of the trees, and a Booster that was loaded from
    one reports the defaults. So only parameters that saving would lose are known to be real.
    """
    reloaded = type(booster)(model_file=booster.save_raw("ubj"))
    settings: dict[str, Any] = json.loads(booster.save_config())["learner"]
    after_saving = json.loads(reloaded.save_config())["learner"]
    trees = settings["gradient_booster"].get("tree_train_param")
    if trees is None:
        raise _NoRecipeError("only the parameters of XGBoost's booster gbtree can be read back")
    if trees == after_saving["gradient_booster"]["tree_train_param"]:
        raise _NoRecipeError(
            "XGBoost's files do not hold parameters such as the depth and the learning rate, and "
            "this model reports only the defaults"
        )
    return settings


def _xgboost_recipe(booster: Any) -> BoosterRecipe:
    """Return the recipe of an XGBoost Booster that still knows its parameters."""
    settings = _xgboost_settings(booster)
    trees, objective = settings["gradient_booster"], dict(settings["objective"])
    name = objective.pop("name")
    if name.startswith(("rank:", "survival:")):
        raise _NoRecipeError("its objective needs more than a label for each row")
    parameters = trees["tree_train_param"] | {
        "objective": name,
        "tree_method": trees["gbtree_train_param"]["tree_method"],
        "num_parallel_tree": trees["gbtree_model_param"]["num_parallel_tree"],
    }
    for group in objective.values():  # such as scale_pos_weight or num_class
        parameters |= group
    model_settings = settings["learner_model_param"]
    if model_settings.get("boost_from_average") == "0":  # Otherwise the rows gave base_score.
        parameters["base_score"] = model_settings["base_score"]
    given = {name: value for name, value in parameters.items() if value not in ("", "()")}
    return BoosterRecipe("xgboost", given, booster.num_boosted_rounds())
