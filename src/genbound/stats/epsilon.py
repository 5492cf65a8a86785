"""A lower bound on the ε of differential privacy, from one training (Steinke et al. 2023).

If the rows were split at random, a test row can be paired with a training row, and which of the
two trained is then a fair coin. A private learner lets no attack guess many of those coins right.

A member is a row that trained the model. The smaller ε is, the more private is the learner.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import binom

from genbound.stats.arrays import Codes, Floats, Mask
from genbound.stats.intervals import LEVEL

PRIVACY_DELTA = 1e-5  # the δ of (ε, δ)-differential privacy
_FEWEST_GUESSES = 8  # Fewer could hardly reject even an ε of 0.
_LARGEST_EPSILON = 30.0  # where the search for the bound ends


def pair_at_random(members: Mask, kinds: NDArray[Any], generator: np.random.Generator) -> Codes:
    """Pair each member with a non-member of its kind, such as its class, as far as they go.

    Returns:
        The places of the members and of their partners, with shape (2, pairs).
    """
    order, pairs = generator.permutation(len(members)), []
    for kind in np.unique(kinds):
        of_kind = order[kinds[order] == kind]
        inside, outside = of_kind[members[of_kind]], of_kind[~members[of_kind]]
        count = min(len(inside), len(outside))
        pairs.append(np.stack([inside[:count], outside[:count]]))
    return np.concatenate(pairs, axis=1)


def epsilon_lower_bound(leads: Sequence[Floats], generator: np.random.Generator) -> float:
    """Return the largest ε that the attacks refute, with 95% confidence in all; or 0.

    An attack guesses at the pairs whose scores differ most: at all of them, at half, at a quarter
    and so on. The 5% is divided among all those tries.

    Args:
        leads: for each attack and pair, the member's score minus its partner's.
        generator: breaks ties.
    """
    pairs, tries = len(leads[0]), []
    for lead in leads:
        order = np.lexsort((generator.random(pairs), -np.abs(lead)))
        is_right = np.where(lead == 0, generator.random(pairs) < 0.5, lead > 0)[order]
        guesses = pairs
        while guesses >= _FEWEST_GUESSES:
            tries.append((guesses, int(is_right[:guesses].sum())))
            guesses //= 2
    bounds = [_refuted(guesses, right, pairs, LEVEL / len(tries)) for guesses, right in tries]
    return max(bounds, default=0.0)


def chance_if_private(epsilon: float, guesses: int, right: int, pairs: int) -> float:
    """Return an upper bound on the chance of so many right guesses, if the learner has this ε.

    With δ = 0, the right guesses are at most a binomial count W, whose tries each succeed with a
    chance of e^ε / (1 + e^ε). A positive δ adds 2 × pairs × δ times the largest mean of W's chances
    over the i counts just below `right`, for any i.
    """
    chances = binom.pmf(np.arange(guesses + 1), guesses, expit(epsilon))
    means_just_below = chances[:right][::-1].cumsum() / np.arange(1, right + 1)
    for_delta = 2 * pairs * PRIVACY_DELTA * means_just_below.max(initial=0)
    return float(chances[right:].sum() + for_delta)


def _refuted(guesses: int, right: int, pairs: int, level: float) -> float:
    """Return the largest ε that so many right guesses rule out, or 0 if they rule out none.

    That is the ε at which the chance of so many right guesses rises to `level`.
    """

    def excess(epsilon: float) -> float:
        return chance_if_private(epsilon, guesses, right, pairs) - level

    return 0.0 if excess(0) >= 0 else float(brentq(excess, 0, _LARGEST_EPSILON, xtol=1e-6))
