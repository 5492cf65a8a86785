"""Measured figures and their 95% intervals. docs/theory/methods.md explains the widths."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import ndtr, ndtri, stdtrit

LEVEL = 0.05  # the chance that an interval misses the truth, or that a test errs
Z = float(ndtri(1 - LEVEL / 2))  # 1.96, the standard errors on each side of a 95% interval


@dataclass(frozen=True)
class Spread:
    """A measured figure: its `mean`, and an approximate 95% `interval` as [low, high].

    `std` is the standard deviation over supersamples. They share their rows, so it is far
    smaller than the uncertainty about the population. An end that the rows cannot give is
    infinite here, and null in the JSON.
    """

    mean: float
    std: float
    interval: list[float] | None = None

    @classmethod
    def of(
        cls, values: Sequence[float] | NDArray[Any], error: float | None = None, units: float = 0
    ) -> "Spread":
        """Summarize a value for each supersample. `error` and `units` are as in `interval`."""
        mean = float(np.mean(values))
        ends = None if error is None or np.isnan(error) else interval(mean, error, units)
        return cls(mean, float(np.std(values)), ends)

    def is_above(self, limit: float) -> bool:
        """Return whether the whole interval lies above the limit."""
        return bool(self.interval and self.interval[0] > limit)

    def margins(self) -> tuple[float, float]:
        """Return how far the interval reaches below the mean, and above it."""
        low, high = self.interval or (np.nan, np.nan)
        return self.mean - low, high - self.mean


def standard_error(variances: ArrayLike, figures: ArrayLike) -> float:
    """Return the standard error of the mean of `figures`, which has a value for each training.

    `variances` are the sampling variances of single trainings' figures. Trainings share their rows,
    so their mean is taken to vary as much as one of them does. To that is added the noise of seeds
    and splits, which more trainings do average out.
    """
    count = np.size(figures)
    between = np.var(np.asarray(figures), ddof=1) / count if count > 1 else 0.0
    return float(np.sqrt(np.mean(np.asarray(variances)) + between))


def student_widening(units: float) -> float:
    """Return how much wider Student's 95% interval is than the normal one, for so many units.

    Multiply a standard error by this where that error was itself estimated from few units.
    """
    return float(stdtrit(max(units - 1, 1), 1 - LEVEL / 2)) / Z


def interval(mean: float, error: float, units: float = 0) -> list[float]:
    """Return the 95% interval of a mean with this standard error.

    By default it is the normal interval. For a mean of `units` values in [0, 1] it is Wilson's
    score interval, for the number of 0-1 values that would have this error. That interval stays
    inside [0, 1], and a loss of exactly 0 does not give it a width of 0.
    """
    if not units:
        return [mean - Z * error, mean + Z * error]
    spread = mean * (1 - mean)
    pull = Z**2 * (error**2 / spread if spread > 1e-12 else 1 / units)
    half = float(np.sqrt(pull * (max(spread, 0) + pull / 4)))
    low, high = ((mean + pull / 2 + side * half) / (1 + pull) for side in (-1, 1))
    # However alike the values are, a share of the population this small may have gone unseen.
    unseen = Z**2 / (units + Z**2)
    return [
        max(min(low, mean * (1 - unseen)), 0.0),
        min(max(high, mean + (1 - mean) * unseen), 1.0),
    ]


def share_found_interval(
    fpr: NDArray[Any],
    tpr: NDArray[Any],
    rate: float,
    units: float,
    between: float = 0.0,
    others: tuple[float, float] | None = None,
) -> list[float]:
    """Return the interval of a ROC curve's true positive rate at a false positive rate.

    The members are a sample, and so are the others, who set the threshold. Each gives a margin,
    and the two add in squares. The threshold's margins are read off the curve.

    Args:
        fpr, tpr: the curve's points, rising from (0, 0).
        rate: the most false positives that are allowed, as a share.
        units: how many independent members one training has.
        between: the variance that the differences between trainings add to the figure.
        others: how many independent non-members one training has, and all trainings together. By
            default a training has as many as members, and every row is a non-member in some.
    """
    of_one, of_all = others or (units, 2 * units)
    most = interval(rate, math.sqrt(rate * (1 - rate) / of_one), of_one)[1]
    # `lax` is the share found if the threshold could really be lower, and `strict`, below, the
    # share if it had to be higher.
    share, lax = tpr[fpr.searchsorted([rate, most], "right") - 1].tolist()
    # A threshold's true false positive rate may be `excess` times what is allowed. Accusing only
    # one in `excess` of its rows then keeps to the rate.
    allowed, pull = fpr[fpr <= rate], Z**2 / of_all
    highest = (allowed + pull / 2 + np.sqrt(pull * (allowed + pull / 4))) / (1 + pull)
    excess = np.maximum(highest / rate, 1)
    strict = float(np.max(tpr[: len(allowed)] / excess))
    low, high = interval(share, math.sqrt(share * (1 - share) / units + between), units)
    return [
        max(share - math.hypot(share - low, share - strict), 0.0),
        min(share + math.hypot(high - share, lax - share), 1.0),
    ]


def gap_between(train: Spread, heldout: Spread, gaps: NDArray[Any]) -> Spread:
    """Return the mean of the supersamples' `gaps`, with an interval made from the two sides'.

    The sides share no row, so their margins add in squares.
    """
    (train_below, train_above), (heldout_below, heldout_above) = train.margins(), heldout.margins()
    gap = Spread.of(gaps)
    low = gap.mean - math.hypot(heldout_below, train_above)
    high = gap.mean + math.hypot(heldout_above, train_below)
    return Spread(gap.mean, gap.std, [low, high] if train.interval and heldout.interval else None)


def p_value(difference: float, error: float) -> float:
    """Return the two-sided p-value of a difference, if the true difference were 0."""
    return float(2 * ndtr(-abs(difference) / error)) if error else float(difference == 0)


def widening_for(tests: int) -> float:
    """Return the factor that widens the margins of so many intervals, so that all hold together."""
    return float(ndtri(1 - LEVEL / 2 / tests)) / Z


def holm(p_values: ArrayLike) -> NDArray[np.float64]:
    """Return Holm's adjusted p-values, which account for the number of tests.

    The chance that any true null hypothesis gets a value of `LEVEL` or less is at most `LEVEL`.
    """
    given = np.asarray(p_values, dtype=np.float64)
    order = np.argsort(given)
    adjusted = np.empty(len(given))
    adjusted[order] = np.maximum.accumulate(given[order] * np.arange(len(given), 0, -1))
    return np.minimum(adjusted, 1.0)
