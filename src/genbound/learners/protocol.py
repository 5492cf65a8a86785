"""What a user's learner offers, and what the rest of genbound asks of any learner."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from genbound.data.dataset import Features
from genbound.errors import Correction


class Model(Protocol):
    """A fitted learner.

    It may also have `scores(X)`, class probabilities with one column for each entry of its
    `classes` (or of the data's sorted classes, if it has no such attribute), and `hypothesis()`,
    a value that is equal for two models only if they are the same function.
    """

    def predict(self, X: Any) -> ArrayLike:
        """A label, or a number, for each row."""
        ...


class Learner(Protocol):
    """Fits on the training rows alone, with all its preprocessing inside.

    Examples:
        >>> import genbound, numpy as np
        >>> class Mean:
        ...     def describe(self):
        ...         return {"predicts": "the mean"}
        ...     def fit(self, X, y, *, seed):
        ...         self.mean = y.mean()
        ...         return self
        ...     def predict(self, X):
        ...         return np.full(len(X), self.mean)
        >>> genbound.measure(Mean(), "diabetes", jobs=1, progress=False).summary().n
        221
    """

    def describe(self) -> dict[str, Any]:
        """Everything that affects the fit, as JSON values: the learner's fingerprint."""
        ...

    def fit(self, X: Any, y: NDArray[Any], *, seed: int) -> Model:
        """Train afresh on these rows, drawing all randomness from `seed`."""
        ...


@dataclass(frozen=True)
class HeldoutSample:
    """Some held-out rows, which a trainer may observe for an extra output, and never trains on.

    Attributes:
        load: returns the rows and their labels. Row i is the partner of training row i.
        obstacle: why this run's design gives no bound from observing the rows, or else empty.
    """

    load: Callable[[], tuple[Features, NDArray[Any]]]
    obstacle: str = ""


@dataclass(frozen=True)
class TrainingSet:
    """A private copy of one training's rows."""

    X: Features
    y: NDArray[Any]
    seed: int
    rows: NDArray[np.intp] | None = None  # their places in the data
    groups: NDArray[np.int64] | None = None
    weights: NDArray[np.float64] | None = None
    heldout: HeldoutSample | None = None


@dataclass(frozen=True)
class Answer:
    """What a model says of some rows. It is checked where it is stored."""

    predictions: ArrayLike
    scores: ArrayLike | None = None  # (rows, classes)
    classes: ArrayLike | None = None  # of those columns; None for all the data's, sorted
    margins: bool = False  # the scores are no probabilities. Two classes may share one column


class Fitted(ABC):
    """One training's model."""

    # Arrays that the training recorded beside the model. They are stored under these names.
    extra_outputs: Mapping[str, NDArray[Any]] = MappingProxyType({})

    @abstractmethod
    def answer(self, X: Features, *, scores: bool) -> Answer:
        """With the scores, if they are wanted and it has any."""

    def hypothesis_digest(self) -> bytes | None:
        """32 bytes that are equal only for models that are the same function."""
        return None

    @property
    def model(self) -> Model:
        """What a user gets back, to predict with."""
        return self

    def predict(self, X: Features) -> ArrayLike:
        return self.answer(X, scores=False).predictions


@dataclass(frozen=True)
class TrainingPath:
    """How a run's networks train. It is stored, so that a resumed run rounds as it began."""

    method: str
    at_once: int
    device: str


class Trainer(ABC):
    """Any learner, with its abilities declared."""

    @abstractmethod
    def fit_many(
        self, trainings: Sequence[TrainingSet]
    ) -> Iterator[tuple[int, int | None, Fitted]]:
        """Yield (place in `trainings`, checkpoint, model). Use each model before the next."""

    def fit(self, X: Features, y: NDArray[Any], *, seed: int) -> Fitted:
        """One training's final model."""
        *_, (_, _, fitted) = self.fit_many([TrainingSet(X, y, seed)])
        return fitted

    @property
    def checkpoints(self) -> tuple[int | None, ...]:
        """The epochs at which it yields, or (None,) if there is only the final model."""
        return (None,)

    @property
    def trainings_at_once(self) -> int:
        return 1

    @property
    def max_workers(self) -> int | None:
        return None

    @property
    def has_own_code(self) -> bool:
        """Whether it runs the user's code, which could carry state between trainings."""
        return True

    @property
    def is_network(self) -> bool:
        """Whether it is a network that genbound's own loop trains on the rows it is given."""
        return self.checkpoints != (None,)

    @property
    def developed_on_mnist(self) -> bool:
        """Whether it is one of genbound's presets that were chosen by their results on MNIST."""
        return False

    @property
    def takes_weights(self) -> bool:
        """Whether a training's `weights` reach it. If not, a run with weights is refused."""
        return False

    @property
    def corrections(self) -> tuple[Correction, ...]:
        """The fixes by which this learner trains otherwise than in an earlier version."""
        return ()

    def parameters(self, n: int) -> str:
        """Its settings for n training rows, for people to read. Empty if they are not known."""
        return ""

    def fixed_features(self, X: Features) -> Features:
        """The rows as it takes them. Each depends on its own row alone, and on no training."""
        return X

    def choose_path(self, X: Features, n: int) -> TrainingPath | None:
        return None

    def on_path(self, path: TrainingPath) -> Self:
        return self
