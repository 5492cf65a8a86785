"""Tests of whether a learner carries state between trainings, and so sees its held-out rows.

docs/theory/methods.md explains the two tests. Together they accuse a learner without state in at
most 3 of 10,000 runs, however much its trainings differ.

The rows are paired. In each split, a coin for each pair picks the row that trains.
"""

import numpy as np
from scipy.special import bdtr

from genbound.cautions import Caution, about_learner
from genbound.stats.arrays import Floats, Mask

_COINS_LEVEL, _ORDER_LEVEL = 1e-4, 2e-4  # each test's chance of a false alarm
_MOST_SPLITS, _MOST_PAIRS = 150, 20_000  # More would cost time, and add little.


def follows_other_coins(coins: Mask, heldout: Floats) -> bool:
    """Return whether some training does better on held-out rows that another one trained on.

    Both arrays are (splits, pairs). Given one split, another's coins differ from it independently
    for each pair, so Hoeffding's inequality applies. The order of the trainings plays no part.
    """
    coins, heldout = coins[:_MOST_SPLITS, :_MOST_PAIRS], heldout[:_MOST_SPLITS, :_MOST_PAIRS]
    sides, excess = 2.0 * coins - 1, heldout - heldout.mean(axis=1, keepdims=True)
    loss_saved = np.maximum((excess * sides) @ sides.T / 2, 0)
    surprise = 2 * loss_saved**2 / ((excess**2).sum(axis=1, keepdims=True) + 1e-9)
    return bool(surprise.max() > np.log(surprise.size / _COINS_LEVEL))


def judge_repeat(
    first: Floats, repeat: Floats, between: Floats, deterministic: bool = False
) -> Caution | None:
    """Return a warning if the first split did suspiciously better when it was trained again last.

    The repeat must be better on more held-out rows than a sign test allows, or on just more rows if
    the learner is deterministic. One warning is for losses that fall throughout the run. The other
    is for a repeat that differs although it should not, or that stands out from the other trainings
    and has lost most of its gap.

    Args:
        first: the split's training and held-out losses, of shape (2, pairs).
        repeat: the same losses when the split was trained again.
        between: the mean held-out loss of each training in between.
        deterministic: whether the learner should repeat itself exactly.
    """
    fell, rose = np.sum(repeat[1] < first[1]), np.sum(repeat[1] > first[1])
    if fell <= rose or not (deterministic or bdtr(rose, fell + rose, 0.5) <= 0.01):
        return None
    (train_before, before), (train_after, after) = first.mean(axis=1), repeat.mean(axis=1)
    # A learner that ignores its seed may just have been luckier. Then any order is as likely.
    chance = _chance_of_order(np.r_[before, between[:_MOST_SPLITS], after])
    if chance <= _ORDER_LEVEL:
        return about_learner.FallingLosses()
    stands_out = chance <= 0.01 or before - after > 1.5 * (between.max() - after)
    gap_closed = before - train_before > 4 * max(after - train_after, 0.01)
    if deterministic or (stands_out and gap_closed):
        return about_learner.RepeatDiffers(float(before), float(after))
    return None


def _chance_of_order(losses: Floats) -> float:
    """Return the chance that a random order has the high losses at least as early as this one.

    The loss in place k weighs 1/k. Random orders are tried until the answer is clear.
    """
    weights = 1 / np.arange(1, len(losses) + 1)
    generator, tried, as_early = np.random.default_rng(0), 1, 1
    while as_early <= 10 and tried < 10 / _ORDER_LEVEL:
        orders = generator.permuted(np.tile(losses, (200, 1)), axis=1)
        as_early += int(np.sum(orders @ weights >= losses @ weights - 1e-12))
        tried += len(orders)
    return as_early / tried
