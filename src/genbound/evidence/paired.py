"""What the papers' splits add to a batch of trainings: pairs and coins.

A supersample is 2n units, put into n pairs. In each split, a coin for each pair picks the side
that trains, and the other side is held out. The bounds on the gap need this structure.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from genbound.evidence import LossMap, Trainings


class Flip(NamedTuple):
    """A training that repeats the split numbered `base`, except for the coin of one `pair`."""

    base: int
    pair: int
    training: "PairedTrainings"


@dataclass(frozen=True, kw_only=True)
class PairedTrainings(Trainings):
    """The finished trainings on one supersample, whose rows stand in the order of its pairs.

    Attributes:
        supersample: the supersample's number.
        coins: (trainings, n). It is True where a pair's second side trained.
        outputs: (trainings, rows). The f-CMI bound measures what these tell of the coins. With the
            label they must decide the loss. So they are the predictions, or the losses themselves
            if the loss reads the class probabilities or there are no labels.
        loss_of_scores: whether the loss reads the class probabilities.
        probabilities: (trainings, rows, classes), if labels were drawn from them or if flips
            compare them.
        hypotheses: (trainings, 32), a hash of each model, if the models have `hypothesis()`.
        gradients: (trainings, the first pairs), the sums that the gradient bound of SGLD needs.
        earlier: the same trainings at each checkpoint but the last.
        flips: the trainings that each change one coin of a split.
    """

    supersample: int
    coins: NDArray[np.bool_]
    outputs: NDArray[Any]
    loss_of_scores: bool = False
    probabilities: NDArray[np.float32] | None = None
    hypotheses: NDArray[np.uint8] | None = None
    gradients: NDArray[np.float64] | None = None
    earlier: tuple["PairedTrainings", ...] = ()
    flips: tuple[Flip, ...] = ()

    @property
    def slots(self) -> NDArray[np.intp]:
        """For each row, 2 × its pair + its side. The rows of a group share a slot."""
        return self.units

    def mapped(self, into_unit_range: LossMap) -> Self:
        """Return the batch with its losses in [0, 1], as are its checkpoints' and its flips'."""
        batch = super().mapped(into_unit_range)
        return replace(
            batch,
            outputs=batch.losses,
            earlier=tuple(each.mapped(into_unit_range) for each in self.earlier),
            flips=tuple(
                flip._replace(training=flip.training.mapped(into_unit_range)) for flip in self.flips
            ),
        )

    @cached_property
    def pair_losses(self) -> NDArray[np.float64]:
        """The losses of shape (trainings, n, 2). A group's loss is the mean over its rows."""
        return self.by_unit().losses.reshape(len(self.coins), -1, 2)

    def train_losses(self, coins: NDArray[np.bool_]) -> NDArray[np.float64]:
        """Return the (trainings, n) losses of the sides that `coins` pick.

        With `~coins`, these are the held-out losses.
        """
        return np.where(coins, self.pair_losses[..., 1], self.pair_losses[..., 0])
