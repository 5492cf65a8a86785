"""The information of each pair, estimated from ordinary splits, and its noise floor."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from genbound.analysis.evidence import Outcomes
from genbound.analysis.flips import joined
from genbound.bounds.catalogue import Values
from genbound.information.samplewise import loss_information, outcome_information, shuffle_in_blocks

_PAIRS_FOR_FLOOR = 1000  # fewer pairs are shuffled several times, to steady the floor
_MOST_SHUFFLES = 10


@dataclass(frozen=True)
class Estimate:
    """Terms of the catalogue, from one supersample."""

    terms: dict[str, Values]
    train_loss: Values  # of each pair


def estimate(outcomes: Outcomes, coins: NDArray[np.bool_]) -> Estimate:
    losses, difference = loss_information(coins, outcomes.pair_losses)
    predictions = losses
    if outcomes.has_label_pairs:
        predictions = outcome_information(coins, outcomes.label_pairs)
    terms = {"predictions": predictions, "losses": losses, "difference": difference}
    return Estimate(terms, outcomes.train_losses(coins).mean(axis=0))


def floor(outcomes: Outcomes, blocks: Sequence[int], seed: Sequence[int]) -> Estimate:
    """The same estimate with shuffled coins, where the true information is 0."""
    generator = np.random.default_rng(seed)
    count = min(_MOST_SHUFFLES, -(-_PAIRS_FOR_FLOOR // outcomes.coins.shape[1]))
    shuffles = [
        estimate(outcomes, shuffle_in_blocks(outcomes.coins, blocks, generator))
        for _ in range(count)
    ]
    terms = joined([each.terms for each in shuffles])
    return Estimate(terms, np.concatenate([each.train_loss for each in shuffles]))
