"""The parameters that name labels, for an estimator that is given numbers in place of labels.

XGBoost and skorch take only the labels 0, 1, 2, ... If the labels are 1 and 2, then `pos_label=1`
must become `pos_label=0`, or it would name the other class.
"""

import copy
import inspect
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from sklearn.dummy import DummyClassifier
from sklearn.metrics import get_scorer, get_scorer_names

from genbound.learners.inspection import is_scikit_learns

_GRIDS = ("param_grid", "param_distributions")


class UnknownMeaningError(Exception):
    """A parameter may name labels in a way that cannot be rewritten."""


@dataclass(frozen=True)
class Renumbering:
    """Rewrites parameters, so that they name the same classes by their numbers."""

    numbers: Mapping[Any, int]  # of each of the data's labels

    @classmethod
    def of(cls, all_labels: Iterable[Any], numbered: Iterable[Any]) -> "Renumbering":
        """Number the labels in `numbered` from 0. Any other gets a number that no row has."""
        numbers = {label: number for number, label in enumerate(numbered)}
        for label in all_labels:
            numbers.setdefault(label, len(numbers))
        return cls(numbers)

    def changes(self, estimators: Iterable[Any]) -> Iterator[tuple[Any, str, Any]]:
        """Yield each estimator with the name and the new value of a parameter that must change.

        Raises:
            UnknownMeaningError: if the estimators cannot safely be given numbers.
        """
        for estimator in estimators:
            for name, value in estimator.get_params(deep=False).items():
                if name == "constant" and not isinstance(estimator, DummyClassifier):
                    continue
                rewritten = self._parameter(name, value)
                if rewritten is not value:
                    yield estimator, name, rewritten

    # Each of these methods returns the very value that it was given if nothing in it changes.

    def _parameter(self, name: str, value: Any) -> Any:
        name = name.rpartition("__")[2]
        if name in ("pos_label", "constant"):
            return self._label(value)
        if name == "scoring":
            return self._scoring(value)
        if name in _GRIDS:
            return self._grid(value)
        weighs_labels = name.startswith("class_weight") and isinstance(value, dict)
        samples_labels = name == "sampling_strategy" and not isinstance(value, str | float | int)
        if weighs_labels or samples_labels:
            raise UnknownMeaningError(name)
        return value

    def _label(self, value: Any) -> Any:
        """A value that is no label is left alone: beside text labels, 1 can only be a number."""
        for label, number in self.numbers.items():
            if label == value and number != value:
                return number
        return value

    def _grid(self, grid: Any) -> Any:
        if isinstance(grid, list | tuple):
            return _if_changed(grid, [self._grid(each) for each in grid])
        rewritten = {}
        for name, choices in grid.items():
            if hasattr(choices, "rvs"):  # a distribution of numbers
                rewritten[name] = choices
            else:
                given = list(choices)
                new = _if_changed(given, [self._parameter(name, each) for each in given])
                rewritten[name] = choices if new is given else new
        return _if_changed(grid, rewritten)

    def _scoring(self, scoring: Any) -> Any:
        if isinstance(scoring, list | tuple | set):
            by_name = {name: name for name in scoring}
            rewritten = self._scoring(by_name)
            return scoring if rewritten is by_name else rewritten
        if isinstance(scoring, dict):
            return _if_changed(scoring, {key: self._scoring(each) for key, each in scoring.items()})
        if not callable(scoring) and scoring not in get_scorer_names():
            return scoring
        scorer = get_scorer(scoring)
        # scikit-learn has no public way to read or set a scorer's arguments.
        metric = getattr(scorer, "_score_func", None)
        if metric is None or not is_scikit_learns(metric):
            raise UnknownMeaningError("scoring")
        arguments = dict(scorer._kwargs)
        positive = inspect.signature(metric).parameters.get("pos_label")
        averages_classes = len(self.numbers) > 2 or (
            scorer._response_method == "predict" and arguments.get("average", "binary") != "binary"
        )
        if positive and not averages_classes:
            arguments.setdefault("pos_label", positive.default)  # "f1" is that of the label 1
        rewritten = dict(arguments)
        if "pos_label" in arguments:
            rewritten["pos_label"] = self._label(arguments["pos_label"])
        if arguments.get("labels") is not None:
            rewritten["labels"] = [self._label(label) for label in arguments["labels"]]
        if _if_changed(arguments, rewritten) is arguments:
            return scoring
        scorer = copy.copy(scorer)
        scorer._kwargs = rewritten
        return scorer


def _if_changed(old: Any, new: Any) -> Any:
    """Return the list or dictionary `new` if it holds other objects than `old`, or else `old`."""
    keys = old if isinstance(old, dict) else range(len(old))
    return old if all(old[key] is new[key] for key in keys) else new
