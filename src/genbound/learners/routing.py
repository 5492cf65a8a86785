"""Find the keywords of `fit` that take groups and sample weights to the parts of an estimator.

With metadata routing switched on, scikit-learn knows the answer. Without it, each wrapper has rules
of its own, and some drop the weights with only a warning. This module holds those rules.
"""

import inspect
from contextlib import suppress
from typing import Any

from sklearn import config_context, ensemble, get_config
from sklearn.compose import TransformedTargetRegressor
from sklearn.feature_selection import RFE
from sklearn.frozen import FrozenEstimator
from sklearn.multioutput import RegressorChain
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from genbound.learners.inspection import (
    estimator_task,
    is_estimator,
    is_scikit_learns,
    is_splitter,
    nested_parts,
)

_METADATA = ("groups", "sample_weight")
_DRAW_ROWS_BY_WEIGHT = (
    ensemble.AdaBoostRegressor,
    ensemble.BaggingClassifier,
    ensemble.BaggingRegressor,
)
_HAND_KEYWORDS_ON = (RFE, RegressorChain, TransformedTargetRegressor)


def requested_metadata(signature: inspect.Signature) -> list[str]:
    """Return those of "groups" and "sample_weight" that a function asks for.

    The parameter must be required, or be None by default. `groups=4` is an option of the function.
    """
    return [
        name
        for name, each in signature.parameters.items()
        if name in _METADATA and (each.default is None or each.default is each.empty)
    ]


def find_routes(estimator: Any) -> tuple[dict[str, str], dict[str, Any]]:
    """Return the keywords and the settings by which groups and weights reach an estimator.

    Returns:
        A map from keywords of its `fit` to "groups" or "sample_weight", and the settings of
        scikit-learn under which `fit` takes those keywords.
    """
    config = get_config()
    if not config["enable_metadata_routing"]:
        for_groups = dict.fromkeys(_group_keywords(estimator), "groups")
        if for_groups or not any(map(_splits_by_group, nested_parts(estimator))):
            return for_groups | dict.fromkeys(_weight_keywords(estimator), "sample_weight"), config
        # A splitter deep inside the estimator needs groups, and only routing can take them there.
        config["enable_metadata_routing"] = True
    with config_context(**config), suppress(NotImplementedError):
        requested = get_routing_for_object(estimator).consumes("fit", _METADATA)
        return {name: name for name in requested}, config
    # The estimator does not support routing, so it gets neither groups nor weights.
    return {}, get_config()


def _group_keywords(estimator: Any) -> list[str]:
    """Return the keywords that take groups to each part that asks, without metadata routing."""
    if not is_estimator(estimator) or not hasattr(estimator, "fit"):
        return []
    if isinstance(estimator, Pipeline):
        return [f"{name}__{key}" for name, step in estimator.steps for key in _group_keywords(step)]
    signature = inspect.signature(estimator.fit)
    if is_scikit_learns(type(estimator)):
        takes_groups = _is_search(estimator) or "groups" in signature.parameters
        needs_groups = _splits_by_group(getattr(estimator, "cv", None))
        return ["groups"] if takes_groups and needs_groups else []
    return ["groups"] if "groups" in requested_metadata(signature) else []


def _weight_keywords(estimator: Any) -> list[str]:
    """Return the keyword that takes weights to the model itself, without metadata routing.

    The list is empty if a wrapper on the way would refuse the weights, or drop them.
    """
    if not is_estimator(estimator) or not hasattr(estimator, "fit"):
        return []
    if isinstance(estimator, Pipeline):
        if any(hasattr(step, "fit_resample") for _, step in estimator.steps):
            return []  # A sampler changes the rows, and the weights would no longer match them.
        last = estimator.steps[-1:]
        return [f"{name}__{key}" for name, step in last for key in _weight_keywords(step)]

    signature, wrapped = inspect.signature(estimator.fit), _wrapped_estimators(estimator)
    # These are the classifiers and regressors that the wrapper trains, and so must weight.
    models = [
        each for each in wrapped if estimator_task(each) and not isinstance(each, FrozenEstimator)
    ]
    all_take_weights = all(_weight_keywords(model) == ["sample_weight"] for model in models)
    if hasattr(type(estimator), "named_estimators"):  # a voting or a stacking ensemble
        return ["sample_weight"] if all_take_weights else []
    has_own_fit = not is_scikit_learns(type(estimator).fit)
    if "sample_weight" in requested_metadata(signature):
        if has_own_fit or isinstance(estimator, _DRAW_ROWS_BY_WEIGHT):
            return ["sample_weight"]
        # scikit-learn's other wrappers pass the weights on only to a model whose `fit` has a
        # parameter named sample_weight.
        all_name_weights = all(has_fit_parameter(model, "sample_weight") for model in models)
        return ["sample_weight"] if all_take_weights and all_name_weights else []

    # `fit` does not name the weights, but may pass `**kwargs` on to the estimator inside.
    takes_any_keyword = any(each.kind is each.VAR_KEYWORD for each in signature.parameters.values())
    hands_them_on = has_own_fit or _is_search(estimator) or type(estimator) in _HAND_KEYWORDS_ON
    return _weight_keywords(wrapped[0]) if wrapped and takes_any_keyword and hands_them_on else []


def _wrapped_estimators(estimator: Any) -> list[Any]:
    """Return the estimators that a wrapper holds directly, ordered by its parameters' names."""
    wrapped: list[Any] = []
    for _, value in sorted(estimator.get_params(deep=False).items()):
        for item in value if isinstance(value, list | tuple) else [value]:
            is_named = isinstance(item, tuple | list)  # as in estimators=[("name", model)]
            wrapped += filter(is_estimator, item if is_named else [item])
    return wrapped


def _is_search(estimator: Any) -> bool:
    """Return whether an estimator searches over parameters, as GridSearchCV does."""
    return hasattr(type(estimator), "_run_search")


def _splits_by_group(part: Any) -> bool:
    """Return whether a part is a splitter that needs groups, such as GroupKFold."""
    return is_splitter(part) and bool(get_routing_for_object(part).consumes("split", ["groups"]))
