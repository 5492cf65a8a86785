"""Whether the learner carries state from one training to the next, and so sees held-out rows.

docs/theory/methods.md has the two tests. Together they accuse a learner without state in at most
3 of 10,000 runs, however much its trainings differ.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr

from genbound.analysis.losses import LossTally
from genbound.analysis.question import Found
from genbound.bounds.catalogue import Values
from genbound.cautions import Caution, about_learner
from genbound.runs.evidence import Evidence, Trainings
from genbound.runs.relabelling import agree
from genbound.runs.spec import RunSpec, count_units

_COINS_LEVEL, _ORDER_LEVEL = 1e-4, 2e-4
_MOST_SPLITS, _MOST_PAIRS = 150, 20_000  # more would cost time, and add little


@dataclass(frozen=True)
class StateFindings:
    carried_state: bool  # if so, every figure is too good


class StateTally:
    def __init__(self, evidence: Evidence, options: RunSpec) -> None:
        self._evidence, self._follows, self._one_model = evidence, False, False

    def add(self, trainings: Trainings) -> None:
        if trainings.supersample == 0 and not self._evidence.spec.exact:
            coins = trainings.coins
            self._follows = follows_other_coins(coins, trainings.train_losses(~coins))
            said = trainings.scores.log_odds if trainings.scores else trainings.predictions
            self._one_model = bool((said == said[0]).all() and np.ptp(trainings.predictions))

    def finish(self, found: Found) -> StateFindings:
        evidence, spec = self._evidence, self._evidence.spec
        cautions: list[Caution] = []
        if self._follows:
            cautions.append(about_learner.CarriedState())
        elif both := evidence.repeat:
            sides = np.stack([both.train_losses(both.coins), both.train_losses(~both.coins)], 1)
            # Supersamples of a larger table differ in difficulty, which would look like a trend.
            same_rows = spec.n == count_units(len(evidence.labels), evidence.groups) // 2
            between = found.of(LossTally).final.heldout()[1 : None if same_rows else spec.splits]
            cautions += about_repeat(
                sides[0],
                sides[1],
                between,
                spec.exact and "repeatable" not in evidence.failed_checks,
            )
            if self._one_model and (evidence.manifest.n_share or 1) < 1:
                cautions.append(about_learner.SameModel())
        carried_state = any(isinstance(each, about_learner.CarriedState) for each in cautions)
        if not carried_state and self._ignores_rows():
            cautions.append(about_learner.IgnoresRows())
        found.warnings[:0] = cautions
        return StateFindings(carried_state)

    def _ignores_rows(self) -> bool:
        both = self._evidence.relabelled
        if both is None or self._evidence.manifest.pretrained_elsewhere:
            return False
        right, wrong = both.predictions[:, ~both.trained[0]]
        return agree(right, wrong, classifies=bool(self._evidence.classes))


def follows_other_coins(coins: NDArray[np.bool_], heldout: Values) -> bool:
    """Whether some training does better on the held-out rows that some other one trained on.

    Both arrays are (splits, pairs). Given one split, another's coins differ from it independently
    for each pair, so Hoeffding's inequality applies. The order of the trainings plays no part.
    """
    coins, heldout = coins[:_MOST_SPLITS, :_MOST_PAIRS], heldout[:_MOST_SPLITS, :_MOST_PAIRS]
    sides, excess = 2.0 * coins - 1, heldout - heldout.mean(axis=1, keepdims=True)
    saved = np.maximum((excess * sides) @ sides.T / 2, 0)
    nats = 2 * saved**2 / ((excess**2).sum(axis=1, keepdims=True) + 1e-9)
    return bool(nats.max() > np.log(nats.size / _COINS_LEVEL))


def about_repeat(
    first: Values, repeat: Values, between: Values, deterministic: bool = False
) -> Iterator[Caution]:
    """`first` and `repeat` are (2, pairs): the training and held-out losses of one split, trained
    first and again last. `between` has the mean held-out loss of each training in between."""
    fell, rose = np.sum(repeat[1] < first[1]), np.sum(repeat[1] > first[1])
    if fell <= rose or not (deterministic or bdtr(rose, fell + rose, 0.5) <= 0.01):
        return
    (train, before), (train_again, after) = first.mean(axis=1), repeat.mean(axis=1)
    # A learner that ignores its seed may just have been luckier. Then any order is as likely.
    chance = _chance_of_order(np.r_[before, between[:_MOST_SPLITS], after])
    stands_out = before - after > 1.5 * (between.max() - after)
    if chance <= _ORDER_LEVEL:
        yield about_learner.FallingLosses()
    elif deterministic or (
        (chance <= 0.01 or stands_out) and before - train > 4 * max(after - train_again, 0.01)
    ):
        yield about_learner.RepeatDiffers(float(before), float(after))


def _chance_of_order(losses: Values) -> float:
    """How often a random order puts the worst as early. The earliest trainings weigh most."""
    weights = 1 / np.arange(1, len(losses) + 1)
    generator, tried, as_early = np.random.default_rng(0), 1, 1
    while as_early <= 10 and tried < 10 / _ORDER_LEVEL:
        orders = generator.permuted(np.tile(losses, (200, 1)), axis=1)
        as_early += int(np.sum(orders @ weights >= losses @ weights - 1e-12))
        tried += len(orders)
    return as_early / tried
