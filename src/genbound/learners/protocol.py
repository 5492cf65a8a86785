"""What the rest of genbound asks of a learner."""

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
