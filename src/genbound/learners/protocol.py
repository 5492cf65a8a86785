"""What the rest of genbound asks of a learner."""

from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import ArrayLike, NDArray


class Model(Protocol):
    """A fitted learner.

    It may also have `scores(X)`, class probabilities with one column for each entry of its
    `classes` (or of the data's sorted classes, if it has no such attribute), and `hypothesis()`,
    a value that is equal for two models only if they are the same function.
    """

    def predict(self, X: Any) -> ArrayLike: ...


class Learner(Protocol):
    """Fits on the training rows alone, with all its preprocessing inside."""

    def describe(self) -> dict[str, Any]:
        """Everything that affects the fit, as JSON values: the learner's fingerprint."""
        ...

    def fit(self, X: Any, y: NDArray[Any], *, seed: int) -> Model: ...


@dataclass(frozen=True)
class TrainingSet:
    """What a learner's optional `fit_many(trainings)` is given for each training.

    `fit_many` yields (index in `trainings`, checkpoint, Model). Such a learner may have
    `checkpoints`, the epochs at which it yields, and `at_once`, how many trainings it takes.
    """

    X: Any
    y: NDArray[Any]
    seed: int


def checkpoints_of(learner: Learner) -> tuple[int | None, ...]:
    """The epochs whose predictions are stored, or (None,) if there is only the final model."""
    listed = getattr(learner, "checkpoints", None) if hasattr(learner, "fit_many") else None
    return tuple(int(epoch) for epoch in listed) if listed else (None,)
