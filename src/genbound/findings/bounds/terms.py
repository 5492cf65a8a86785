"""Estimate, from one supersample's splits, how much each pair's outcomes tell of its coin.

A supersample is n pairs of rows. In each split, a coin for each pair picks the row that trains. A
term is an amount of information about the coins, from which a bound is computed.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from genbound.evidence.paired import PairedTrainings
from genbound.information.pooled import pooled_information
from genbound.information.samplewise import loss_information, outcome_information, shuffle_in_blocks
from genbound.stats.arrays import Floats, Mask

Terms = dict[str, Floats]  # by their names in the catalogue
_PAIRS_FOR_FLOOR = 1000  # Fewer pairs are shuffled several times, to steady the floor.
_MOST_SHUFFLES = 10  # of the coins, however few the pairs are


class Pooled(NamedTuple):
    """What the pooled terms come with. They describe pairs drawn from a fitted law.

    Attributes:
        train_loss: the expected training loss of each of those pairs.
        gap: the gap that was measured on the real pairs.
    """

    train_loss: Floats
    gap: float


class PairTerms(NamedTuple):
    """What the bounds' formulas take: the terms, and each pair's mean training loss."""

    terms: Terms
    train_loss: Floats
    pooled: Pooled | None = None


def has_label_pairs(trainings: PairedTrainings) -> bool:
    """Return whether each pair's outputs are two class labels, whose frequencies can be counted.

    Real numbers, and the many predictions of a group, hardly ever take the same value twice.
    """
    return trainings.outputs.dtype.kind != "f" and not trainings.grouped


def joined(parts: list[Terms], join: Callable[..., Any] = np.concatenate) -> Terms:
    """Return the terms that every part has, with the parts' values joined."""
    names = [name for name in parts[0] if all(name in part for part in parts)] if parts else []
    return {name: join([part[name] for part in parts]) for name in names}


def estimate_terms(
    trainings: PairedTrainings, *, seed: int, exact: bool
) -> tuple[PairTerms, PairTerms | None]:
    """Return each pair's information, and the same with shuffled coins, where the truth is 0.

    The second is the noise floor. An exact run, which trains on every possible split, has no noise,
    and so neither a floor nor pooled terms.
    """
    codes = None
    if has_label_pairs(trainings):
        # Numbered as they appear, so that the classes' names cannot move even a last bit.
        codes = pd.factorize(trainings.outputs.ravel())[0].astype(trainings.outputs.dtype)
        codes = codes.reshape(trainings.pair_losses.shape)

    def estimate(coins: Mask) -> PairTerms:
        """Return what each pair's predictions, losses and loss difference tell of these coins."""
        losses, difference = loss_information(coins, trainings.pair_losses)
        predictions = losses if codes is None else outcome_information(coins, codes)
        terms = {"predictions": predictions, "losses": losses, "difference": difference}
        return PairTerms(terms, trainings.train_losses(coins).mean(axis=0))

    real = estimate(trainings.coins)
    if trainings.gradients is not None:  # Average before the bound takes its square root.
        real.terms["gradients"] = trainings.gradients.mean(axis=0)
    if exact:
        return real, None
    generator = np.random.default_rng((seed, trainings.supersample))
    count = min(_MOST_SHUFFLES, math.ceil(_PAIRS_FOR_FLOOR / len(real.train_loss)))
    shuffled = [
        shuffle_in_blocks(trainings.coins, trainings.blocks, generator) for _ in range(count)
    ]
    shuffles = [estimate(coins) for coins in shuffled]
    train_loss = np.concatenate([each.train_loss for each in shuffles])
    floor = PairTerms(joined([each.terms for each in shuffles]), train_loss)
    return (
        _with_pooled(real, trainings, trainings.coins, generator),
        _with_pooled(floor, trainings, shuffled[0], generator),
    )


def _with_pooled(
    plug_in: PairTerms, trainings: PairedTrainings, coins: Mask, generator: np.random.Generator
) -> PairTerms:
    """Return the plug-in terms, together with the pooled terms for these coins."""
    pairs = pooled_information(coins, trainings.pair_losses, generator)
    terms = {"pooled_losses": pairs.losses, "pooled_difference": pairs.difference}
    # Half of the losses are training losses, and the others are held-out losses.
    gap = 2 * float(trainings.pair_losses.mean() - plug_in.train_loss.mean())
    return PairTerms(plug_in.terms | terms, plug_in.train_loss, Pooled(pairs.train_loss, gap))
