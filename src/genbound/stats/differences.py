"""Does a part of the rows, such as a class or a subgroup, differ from the other parts?"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from genbound.stats.intervals import LEVEL, holm, interval, p_value


@dataclass(frozen=True)
class Difference:
    """A part's figure minus the mean of the other parts' figures, weighted by their sizes."""

    mean: float
    interval: list[float]  # for this difference alone
    p_value: float  # by Holm, over all differences of all slices, or of all classes
    verdict: str  # "higher", "lower" or "cannot_tell"


@dataclass(frozen=True)
class Measured:
    """A part's figure, its standard error, and the size by which the part is weighted."""

    mean: float
    error: float
    units: float


@dataclass(frozen=True)
class Contrast:
    """A difference and its standard error, before any correction for the number of tests."""

    mean: float
    error: float

    @property
    def p_value(self) -> float:
        """The two-sided p-value of this difference alone."""
        return p_value(self.mean, self.error)

    def judged(self, adjusted_p: float, *, can_judge: bool) -> Difference:
        """Return this difference with its interval, and a verdict on whether it is significant.

        `adjusted_p` is its p-value, corrected for the number of tests. `can_judge` is False if a
        warning shows that the held-out losses are too good. The verdict is then "cannot_tell".
        """
        verdict = "cannot_tell"
        if can_judge and adjusted_p <= LEVEL:
            verdict = "higher" if self.mean > 0 else "lower"
        return Difference(self.mean, interval(self.mean, self.error), adjusted_p, verdict)


def against_the_rest(parts: Sequence[Measured]) -> list[Contrast]:
    """Contrast each of two or more parts with all the others. The parts must share no row."""
    means, errors, units = np.array([(part.mean, part.error, part.units) for part in parts]).T
    # By chance a small part shows no errors, and so no variance: allow it that of all parts.
    variances = np.maximum(errors**2, np.average(errors**2 * units, weights=units) / units)
    contrasts = []
    for place in range(len(parts)):
        weights = -units / (units.sum() - units[place])
        weights[place] = 1
        contrasts.append(Contrast(float(weights @ means), float(np.sqrt(weights**2 @ variances))))
    return contrasts


def corrected_p_values(contrasts: Sequence[Contrast], tests: int = 0) -> list[float]:
    """Return the contrasts' p-values by Holm, as if there were at least this many `tests`.

    The report for other people leaves some tests out, which must not make the others easier to
    pass.
    """
    p_values = [contrast.p_value for contrast in contrasts]
    left_out = [1.0] * (tests - len(p_values))
    return [float(each) for each in holm(p_values + left_out)[: len(p_values)]]
