"""Recognize class probabilities that a user's model returns where labels were expected."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from genbound.learners.protocol import ModelOutput

_ROUNDING = 1e-3  # by which a row's probabilities may miss a sum of 1


@dataclass
class ProbabilityReader:
    """Takes one model's probabilities as its scores, and the likeliest class as its prediction.

    Attributes:
        candidates: lists of classes that the columns may stand for, likeliest first. A table takes
            the first list that has a class for each column. A single column takes the last list.
        classes: the class of each column, once the model has given probabilities.
    """

    candidates: list[NDArray[Any]]
    classes: NDArray[Any] | None = None

    def read(self, answer: ModelOutput) -> ModelOutput:
        """Return the answer with labels as its predictions, if those were probabilities.

        Any other answer is returned unchanged.
        """
        try:
            given = np.asarray(answer.predictions)
        except (TypeError, ValueError, RuntimeError):  # `runs.outputs` reports a faulty answer.
            return answer
        if given.dtype.kind != "f" or not ((given >= 0) & (given <= 1)).all():
            return answer
        # One column is the chance of the second of two classes, unless the model knows only one.
        saw_one_class = len(self.candidates[0]) == 1
        if given.ndim == 1 or (given.shape[1:] == (1,) and not saw_one_class):
            found = self._from_one_column(given.ravel())
        else:
            found = self._from_table(given)
        if found is None:
            return answer
        table, self.classes = found
        labels = self.classes[table.argmax(axis=1)]
        if answer.scores is not None:
            return replace(answer, predictions=labels)
        return ModelOutput(labels, table, self.classes)

    def _from_table(self, table: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]] | None:
        """Return the table and its columns' classes, or None if it holds no probabilities."""
        if table.ndim != 2 or (np.abs(table.sum(axis=1) - 1) > _ROUNDING).any():
            return None
        fitting = [classes for classes in self.candidates if len(classes) == table.shape[1]]
        return (table, fitting[0]) if fitting else None

    def _from_one_column(self, chances: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]] | None:
        """Return a table of two columns and their classes, or None if the numbers may be labels.

        Only the labels 0 and 1, or −1 and 1, say which class a single probability is for.
        """
        classes = self.candidates[-1]
        if classes.tolist() not in ([0, 1], [-1, 1]):
            return None
        if self.classes is None and np.isin(chances, classes).all():
            return None
        return np.column_stack([1 - chances, chances]), classes
