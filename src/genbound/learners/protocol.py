"""Define what a user's learner offers, and what the rest of genbound asks of any learner.

A user writes a `Learner`, whose `fit` returns a `Model`. Inside genbound every learner is a
`Trainer`, which turns a `TrainingSet` into a `Fitted`, which gives a `ModelOutput` for some rows.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from genbound.data.dataset import Features
from genbound.errors import Correction, GenboundError

Labels = Any  # an array; or None, which a trainer that `needs_labels` never gets


class Model(Protocol):
    """A model is what a training returns. It needs only the method `predict`.

    A model may also have any of these:

    - `scores(X)` returns class probabilities, of shape (rows, classes).
    - `classes` names the columns of `scores`. By default they are the data's sorted classes.
    - `hypothesis()` returns a value that is equal for two models only if they are the same
      function, such as a tuple of coefficients.

    A model that was trained without labels has `losses(X)` in place of `predict`. It returns one
    loss for each row, in any units, where less is better.
    """

    def predict(self, X: Any) -> ArrayLike:
        """Return a label, or a number, for each row of X."""
        ...


class Learner(Protocol):
    """A learner fits a model on the training rows alone, with all its preprocessing inside.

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
        """Return the learner's fingerprint: everything that affects the fit, as JSON values."""
        ...

    def fit(self, X: Any, y: Any, *, seed: int) -> Model:
        """Return a model that was trained afresh on these rows, with randomness from `seed`.

        If the data has no labels, y is None.
        """
        ...


@dataclass(frozen=True)
class HeldoutSample:
    """Offers held-out rows that a trainer may measure on, but never train on.

    SGLD's gradient bound uses them, to compare the gradients on the two rows of each pair.

    Attributes:
        load: returns the rows and their labels. Row i forms a pair with training row i.
        obstacle: the reason why this run cannot give the gradient bound, or "" if it can.
    """

    load: Callable[[], tuple[Features, NDArray[Any]]]
    obstacle: str = ""


@dataclass(frozen=True)
class TrainingSet:
    """Holds a private copy of what one training may see.

    Attributes:
        X: the training rows.
        y: their labels, as the user wrote them, or None if the data has no labels.
        seed: the source of all the training's randomness.
        rows: the positions of the training rows in the whole data set.
        groups: the group of each training row, if the data has groups.
        weights: the sample weight of each training row, if the user gave weights.
        heldout: held-out rows on which a trainer may measure the gradient bound, or None.
    """

    X: Features
    y: Labels
    seed: int
    rows: NDArray[np.intp] | None = None
    groups: NDArray[np.int64] | None = None
    weights: NDArray[np.float64] | None = None
    heldout: HeldoutSample | None = None


@dataclass(frozen=True)
class ModelOutput:
    """Holds what a model says about some rows. `runs.outputs` checks it before storing it.

    Attributes:
        predictions: a label or a number for each row, or None if the data has no labels.
        scores: class probabilities or margins, of shape (rows, classes), if the model has any.
        classes: the class of each column of `scores`, or None for the data's sorted classes.
        margins: whether the scores are values of `decision_function`, and not probabilities. Two
            classes may then share one column.
        losses: the loss of each row in its own units, if the data has no labels.
    """

    predictions: ArrayLike | None
    scores: ArrayLike | None = None
    classes: ArrayLike | None = None
    margins: bool = False
    losses: ArrayLike | None = None


class Fitted(ABC):
    """Represents the model that one training gave, whatever the kind of learner."""

    # Arrays that the training recorded beside the model. They are stored under these names.
    extra_outputs: Mapping[str, NDArray[Any]] = MappingProxyType({})

    @abstractmethod
    def answer(self, X: Features, *, scores: bool) -> ModelOutput:
        """Return the predictions for X, with the scores if they are wanted and can be had.

        A model that was trained without labels returns its losses instead.
        """

    def hypothesis_digest(self) -> bytes | None:
        """Return a hash that two models share only if they always predict alike, or None.

        None means that the model offers nothing to compare.
        """
        return None

    @property
    def model(self) -> Model:
        """The object that a user gets back to predict with."""
        return self

    def predict(self, X: Features) -> ArrayLike:
        """Return a label, or a number, for each row of X."""
        predictions = self.answer(X, scores=False).predictions
        if predictions is None:
            raise GenboundError("This model was trained without labels. Call losses(X) instead.")
        return predictions

    def losses(self, X: Features) -> ArrayLike:
        """Return the loss of each row of X, for a model that was trained without labels."""
        losses = self.answer(X, scores=False).losses
        if losses is None:
            raise GenboundError("This model was trained with labels. Call predict(X) instead.")
        return losses


@dataclass(frozen=True)
class TrainingPath:
    """Says on which device a run's networks train, and how many train together in a stack.

    The choice affects rounding. So a run stores it, and trains in the same way when it resumes.

    Attributes:
        method: "vmap" if the networks train in stacks, or "loop" if they train one by one.
        at_once: how many networks a stack holds.
        device: "cpu" or "cuda".
    """

    method: str
    at_once: int
    device: str


class Trainer(ABC):
    """Represents any learner inside genbound. A subclass overrides the defaults that differ."""

    # The bugs, since fixed, that made an earlier genbound train this learner differently. A folder
    # that was begun before such a fix cannot resume.
    corrections: tuple[Correction, ...] = ()

    @abstractmethod
    def fit_many(
        self, trainings: Sequence[TrainingSet]
    ) -> Iterator[tuple[int, int | None, Fitted]]:
        """Train on each set, and yield (its place in `trainings`, the epoch or None, the model).

        Use each model before asking for the next, since a network may go on training in place.
        """

    def fit(self, X: Features, y: NDArray[Any] | None, *, seed: int) -> Fitted:
        """Train once on these rows, and return the final model."""
        *_, (_, _, fitted) = self.fit_many([TrainingSet(X, y, seed)])
        return fitted

    @property
    def checkpoints(self) -> tuple[int | None, ...]:
        """The epochs after which `fit_many` yields a model, or (None,) if there are no epochs."""
        return (None,)

    @property
    def trainings_at_once(self) -> int:
        """How many training sets `fit_many` should be given in one call."""
        return 1

    @property
    def max_workers(self) -> int | None:
        """The most workers on one machine that can usefully train, or None for no limit."""
        return None

    @property
    def is_costly(self) -> bool:
        """Whether one training takes so long that a run makes only 20 of them by default."""
        return False

    @property
    def has_own_code(self) -> bool:
        """Whether the learner runs the user's code, which could carry state between trainings."""
        return True

    @property
    def is_network(self) -> bool:
        """Whether the learner is a network that genbound's own loop trains."""
        return self.checkpoints != (None,)

    @property
    def developed_on_mnist(self) -> bool:
        """Whether the learner is built in, and its settings were chosen by results on MNIST."""
        return False

    @property
    def takes_weights(self) -> bool:
        """Whether a training's `weights` reach the model. If not, weights are refused."""
        return False

    @property
    def needs_labels(self) -> bool:
        """Whether the learner cannot train without labels. If so, data without them is refused."""
        return True

    @property
    def loss_name(self) -> str:
        """What the report calls the loss of a model that was trained without labels."""
        return "loss"

    @property
    def loss_scale(self) -> float | None:
        """The number by which the bounds divide that loss, or None if there is no natural one.

        It must not depend on the rows. A `loss_scale` that the user gives takes its place.
        """
        return None

    @property
    def loss_space(self) -> str:
        """What is done to the rows before that loss is taken, such as scaling, or else nothing.

        A density changes with its space, so two runs are compared only if they agree in this.
        """
        return ""

    @property
    def worker_memory(self) -> int:
        """The bytes that one worker needs for the model while it trains, or 0 if they are few."""
        return 0

    def losses_before_training(self, X: Features) -> ArrayLike | None:
        """Return each row's loss under the pretrained model, or None if there is no such model.

        A run without labels computes these once. They are its baseline, and help its attack.
        """
        return None

    def notes(self, X: Features) -> list[str]:
        """Return sentences for the report about how these rows are treated. None quotes a row."""
        return []

    def parameters(self, n: int) -> str:
        """Return the settings for n training rows as text for people, or nothing if unknown."""
        return ""

    def fixed_features(self, X: Features) -> Features:
        """Return the rows after any part of the learner that never trains, such as frozen layers.

        Each result depends on its own row alone and on no training, so a run computes it once.
        """
        return X

    def choose_path(self, X: Features, n: int) -> TrainingPath | None:
        """Return the device and size of stack for n rows like X's, or None if not a network."""
        return None

    def on_path(self, path: TrainingPath) -> Self:
        """Return a trainer that trains as `path` says."""
        return self
