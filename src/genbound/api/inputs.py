"""Turn what a user passes as data and loss into checked objects."""

import os
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from genbound.data.build import make_dataset
from genbound.data.dataset import Dataset, TaskKind
from genbound.data.images import from_torch_dataset, is_torch_dataset
from genbound.data.source import ReadOptions, read_dataset
from genbound.data.wording import suggestion
from genbound.errors import GenboundError
from genbound.learners.fingerprint import describe
from genbound.learners.loading import load_object, send_by_value
from genbound.runs.losses import TASK_OF_LOSS, LossFunction


@dataclass(frozen=True)
class Source:
    """The command line's DATA with its flags. It is read once the task is known."""

    location: str
    options: ReadOptions


def as_dataset(X: Any, y: Any, *, task: TaskKind | None, groups: Any = None) -> Dataset:
    if task not in (None, "classification", "regression"):
        raise GenboundError(f"task is {task!r}. Use 'classification' or 'regression'.")
    if isinstance(X, Dataset):
        return X
    if isinstance(X, str | os.PathLike):
        if not all(name is None or isinstance(name, str) for name in (y, groups)):
            raise GenboundError("X is a file or a built-in set, so y and groups must name columns.")
        X = Source(os.fspath(X), ReadOptions(target=y, groups=groups))
    if isinstance(X, Source):
        return read_dataset(X.location, replace(X.options, task=task))
    if is_torch_dataset(X):
        if y is not None or groups is not None:
            raise GenboundError("A PyTorch data set brings its own labels. Leave out y and groups.")
        return from_torch_dataset(X, task=task)
    if y is None:
        raise GenboundError("The labels are missing. Pass them as y, after X.")
    X, y = _split_off(X, y, "y")
    X, groups = _split_off(X, groups, "groups")
    return make_dataset(X, y, task=task, groups=groups)


def _split_off(X: Any, column: Any, argument: str) -> tuple[Any, Any]:
    """A DataFrame's column may be given by name. It is then no feature."""
    if not isinstance(column, str):
        return X, column
    names = list(X.columns) if isinstance(X, pd.DataFrame) else []
    if column not in names:
        raise GenboundError(
            f"{argument} is {column!r}, and X has no such column."
            f"{suggestion(column, map(str, names))} Name a column, or pass a value for each row."
        )
    return X.drop(columns=column), X[column]


@dataclass(frozen=True)
class GivenLoss:
    name: str | None
    function: LossFunction | None = None
    file_hash: str | None = None

    @property
    def task(self) -> TaskKind | None:
        return None if self.function or self.name is None else TASK_OF_LOSS[self.name]

    def fingerprint(self, learner_id: str | None, *, needed: bool) -> Any:
        if self.function is None:
            return None
        try:
            return {"function": describe(self.function), "file_hash": self.file_hash}
        except GenboundError:
            if needed and learner_id is None:
                raise
            return {"learner_id": learner_id}


def as_loss(loss: str | LossFunction | None) -> GivenLoss:
    if loss is None or (isinstance(loss, str) and loss in TASK_OF_LOSS):
        return GivenLoss(loss)
    if isinstance(loss, str) and ":" in loss:
        loaded = load_object(loss)
        if callable(loaded.value):
            return GivenLoss(loaded.name, loaded.value, loaded.file_hash)
    elif callable(loss):
        send_by_value(loss)
        return GivenLoss(getattr(loss, "__name__", "loss").replace("<lambda>", "loss"), loss)
    raise GenboundError(
        f"{loss!r} is not a loss. Use {', '.join(TASK_OF_LOSS)}, a function "
        "loss(labels, predictions), or file.py:function."
    )
