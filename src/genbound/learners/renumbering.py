"""Rewrite the parameters that name labels, for an estimator that gets numbers in place of labels.

XGBoost and skorch take only the labels 0, 1, 2, ... If the labels are 1 and 2, then `pos_label=1`
must become `pos_label=0`, or it would name the other class.
"""

import copy
import inspect
from collections.abc import Iterable, Iterator
from typing import Any

from sklearn.dummy import DummyClassifier
from sklearn.metrics import get_scorer, get_scorer_names

from genbound.learners.inspection import is_scikit_learns


class UnknownMeaningError(Exception):
    """A parameter may name labels in a way that cannot be rewritten."""


class Renumbering:
    """Rewrites parameters, so that they name the same classes by their numbers.

    Args:
        all_labels: the data's classes.
        numbered: the classes that get the numbers 0, 1, 2, ... Any other class gets a later number,
            which no training row has.
    """

    def __init__(self, all_labels: Iterable[Any], numbered: Iterable[Any]) -> None:
        in_order = dict.fromkeys([*numbered, *all_labels])
        self._numbers = {label: number for number, label in enumerate(in_order)}
        self._has_replaced = False  # whether the parameter at hand named a label that moved

    def changes(self, estimators: Iterable[Any]) -> Iterator[tuple[Any, str, Any]]:
        """Yield each estimator with the name and the new value of a parameter that must change.

        Raises:
            UnknownMeaningError: if the estimators cannot safely be given numbers.
        """
        for estimator in estimators:
            for name, value in estimator.get_params(deep=False).items():
                # Only a DummyClassifier's `constant` is a label.
                if name == "constant" and not isinstance(estimator, DummyClassifier):
                    continue
                # `_parameter` sets this flag if it replaces a label by a number.
                self._has_replaced = False
                rewritten = self._parameter(name, value)
                if self._has_replaced:
                    yield estimator, name, rewritten

    def _parameter(self, name: str, value: Any) -> Any:
        """Return a parameter's value with numbers in place of labels.

        The name may be a key of a search's grid, such as "model__pos_label".
        """
        name = name.rpartition("__")[2]
        if name in ("pos_label", "constant"):
            return self._label(value)
        if name == "scoring":
            return self._scoring(value)
        if name in ("param_grid", "param_distributions"):
            return self._grid(value)
        weighs_labels = name.startswith("class_weight") and isinstance(value, dict)
        samples_labels = name == "sampling_strategy" and not isinstance(value, str | float | int)
        if weighs_labels or samples_labels:
            raise UnknownMeaningError(name)
        return value

    def _label(self, value: Any) -> Any:
        """Return the number that replaces a label, or the value itself if it is not a label."""
        for label, number in self._numbers.items():
            if label == value and number != value:
                self._has_replaced = True
                return number
        return value

    def _grid(self, grid: Any) -> Any:
        """Return a search's grid, or list of grids, with each choice rewritten."""
        if isinstance(grid, list | tuple):
            return [self._grid(each) for each in grid]
        rewritten = dict(grid)
        for name, choices in grid.items():
            if not hasattr(choices, "rvs"):  # A distribution names no label.
                rewritten[name] = [self._parameter(name, each) for each in choices]
        return rewritten

    def _scoring(self, scoring: Any) -> Any:
        """Return a scorer, or a dictionary of scorers, for whatever `scoring` may be set to."""
        if isinstance(scoring, list | tuple | set):
            return {name: self._scoring(name) for name in scoring}
        if isinstance(scoring, dict):
            return {name: self._scoring(each) for name, each in scoring.items()}
        if not callable(scoring) and scoring not in get_scorer_names():
            return scoring
        scorer = copy.copy(get_scorer(scoring))
        # scikit-learn has no public way to read or set a scorer's arguments.
        metric = getattr(scorer, "_score_func", None)
        if metric is None or not is_scikit_learns(metric):
            raise UnknownMeaningError("scoring")
        arguments = scorer._kwargs = dict(scorer._kwargs)
        positive = inspect.signature(metric).parameters.get("pos_label")
        # A metric that averages over the classes has no positive label.
        averages_classes = len(self._numbers) > 2 or (
            scorer._response_method == "predict" and arguments.get("average", "binary") != "binary"
        )
        if positive and not averages_classes:
            # A scorer such as "f1" means the label 1 by default, so that label must be rewritten
            # too.
            arguments.setdefault("pos_label", positive.default)
        if "pos_label" in arguments:
            arguments["pos_label"] = self._label(arguments["pos_label"])
        if arguments.get("labels") is not None:
            arguments["labels"] = [self._label(label) for label in arguments["labels"]]
        return scorer
