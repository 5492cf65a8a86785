"""The pooled estimate of what a pair's losses tell of its coin, from all the rows together.

A few splits say little about any one pair, so an estimate for each pair is mostly noise. But the
rows are many, and come from one population. Each row has two error rates: while it trains, and
while it is held out. This module fits their *law*, which is their joint distribution across the
rows. It then computes the information of pairs that are drawn from that law.
docs/theory/methods.md has the method and its limits.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import entr, xlogy

from genbound.bounds._numbers import Floats

_MOST_TRIALS = 100  # for one rate of one row. More would need a finer grid, and so more time.
_LEAST_GRID = 31  # rates, from 0 to 1
_STEPS = 150  # of the EM algorithm
# The fit in which training may raise a row's error must gain this much log-likelihood to be used.
_GAIN_OF_FREE_FIT = 8
# Noise alone makes the two rates of some rows seem to differ. Against that, each row whose rates
# differ costs this much log-likelihood, divided by the square root of the number of rows.
_PENALTY = 0.3
# Two Fibonacci numbers in a row. They spread 4,181 points evenly over a square.
_PAIRS, _STRIDE = 4181, 2584


class ModelPairs(NamedTuple):
    """Pairs that stand for the fitted law, each with the same weight.

    Attributes:
        losses: each pair's I(its two losses; its coin), in nats.
        difference: each pair's I(the difference of those losses; its coin).
        train_loss: each pair's expected training loss.
    """

    losses: Floats
    difference: Floats
    train_loss: Floats


class _Moments(NamedTuple):
    """The moments of the losses over the splits, for each value of a pair's coin.

    Attributes:
        splits: (coin, pairs, 1), how many splits have that value of the coin.
        mean: (coin, pairs, 2), the mean loss of each of the pair's rows.
        variance: of those losses, in the same shape.
        covariance: (coin, pairs), of the pair's two losses.
    """

    splits: Floats
    mean: Floats
    variance: Floats
    covariance: Floats


class _Counts(NamedTuple):
    """The number of `errors` that each row made in its `trials`."""

    errors: NDArray[np.int64]
    trials: NDArray[np.int64]


def pooled_information(
    coins: NDArray[np.bool_], losses: NDArray[Any], generator: np.random.Generator
) -> ModelPairs:
    """Fit the law of the rows' error rates, and return the information of pairs drawn from it.

    Args:
        coins: (splits, pairs). A coin is True where the pair's second row trained.
        losses: (splits, pairs, 2), in [0, 1].
        generator: is used to turn losses other than 0 and 1 into counts of errors.

    Examples:
        A learner that errs on exactly its held-out rows gives each coin away, which is log 2 nats.

        >>> coins = np.tile([[False], [True]], (15, 100))
        >>> losses = np.stack([coins, ~coins], axis=-1).astype(float)
        >>> pairs = pooled_information(coins, losses, np.random.default_rng(0))
        >>> round(float(pairs.losses.mean()), 3)
        0.693
    """
    moments = _moments(coins, losses)
    errors, trials = _as_counts(moments, generator)
    # A row trains when the coin has the value of its own place in the pair.
    trained = _Counts(*(np.append(each[0, :, 0], each[1, :, 1]) for each in (errors, trials)))
    held_out = _Counts(*(np.append(each[1, :, 0], each[0, :, 1]) for each in (errors, trials)))
    # These rates are evenly spaced in units of their noise, and so lie closer near 0 and 1.
    size = max(_LEAST_GRID, round(5 * np.sqrt(trials.max())))
    rates = np.sin(np.linspace(0, np.pi / 2, size)) ** 2
    law = _fit_law(trained, held_out, rates)
    first, second = _draw_pairs(law, rates)
    return _information(first, second, _correlation(moments))


def _moments(coins: NDArray[np.bool_], losses: NDArray[Any]) -> _Moments:
    """Return the moments of each pair's losses, separately for each value of its coin."""
    sides = np.stack([~coins, coins]).astype(np.float64)
    splits = sides.sum(axis=1)
    first, second = losses[..., 0], losses[..., 1]

    def average(*factors: Floats) -> Floats:
        """Return the mean of the factors' product, over the splits with each value of the coin."""
        subscripts = "csp" + ",sp" * len(factors) + "->cp"
        return np.asarray(np.einsum(subscripts, sides, *factors) / np.maximum(splits, 1))

    mean = np.stack([average(first), average(second)], axis=-1).clip(0, 1)
    squares = np.stack([average(first, first), average(second, second)], axis=-1)
    covariance = average(first, second) - mean.prod(axis=-1)
    return _Moments(splits[..., None], mean, (squares - mean**2).clip(0), covariance)


def _as_counts(moments: _Moments, generator: np.random.Generator) -> _Counts:
    """Express each mean loss as errors in trials, so that a binomial law describes its noise.

    For the 0-1 loss, a trial is a split. Any other loss varies less than a 0 or 1 with the same
    mean would, so each split is worth several trials.
    """
    mean = moments.mean
    worth = np.broadcast_to(moments.splits / _dispersion(moments), mean.shape)
    trials = np.rint(np.minimum(worth, _MOST_TRIALS)).astype(np.int64)
    # Trials are capped. A mean that is worth more gets binomial noise, so that its variance is that
    # of the capped number: 1/draws + 1/worth = 1/cap. Otherwise the fit would expect more noise
    # than there is, and would take real differences between the rates for chance.
    too_sure = worth > _MOST_TRIALS + 1
    draws = np.rint(1 / (1 / _MOST_TRIALS - 1 / worth[too_sure])).astype(np.int64)
    noisy = mean.copy()
    noisy[too_sure] = generator.binomial(draws, mean[too_sure]) / draws
    errors = np.floor(np.round(noisy * trials, 9) + generator.random(mean.shape))
    return _Counts(errors.astype(np.int64), trials)


def _dispersion(moments: _Moments) -> float:
    """Return the losses' variance, as a share of that of 0-1 losses with the same means.

    The rows whose losses vary most count most, since their noise could best pass for information.
    """
    varies = moments.variance > 1e-12
    if not varies.any():
        return 1.0
    splits = np.broadcast_to(moments.splits, varies.shape)[varies]
    mean, variance = moments.mean[varies], moments.variance[varies]
    # From s splits with mean m and variance v, the unbiased estimates are sv/(s−1) for the loss's
    # variance, and m(1−m) + v/(s−1) for that of a 0-1 loss. This is their ratio.
    shares = splits * variance / ((splits - 1) * mean * (1 - mean) + variance)
    return float(np.average(shares, weights=variance))


def _correlation(moments: _Moments) -> float:
    """Return the usual correlation of a pair's two losses, once they are rounded to 0 or 1.

    It is well above 0 where some trainings go badly, so that many rows err together.
    """
    splits = moments.splits[..., 0]
    spread = np.sqrt((moments.mean * (1 - moments.mean)).prod(axis=-1))
    total = (splits * spread).sum()
    return float((splits * moments.covariance).sum() / total) if total > 1e-9 else 0.0


def _fit_law(trained: _Counts, held_out: _Counts, rates: Floats) -> Floats:
    """Return the share of rows at each two rates, by penalized maximum likelihood.

    The first axis is the rate while a row trains, and the second the rate while it is held out. One
    fit assumes that training on a row never raises its error, and another is free of that. The free
    fit follows the noise more, so it is used only if it is clearly better.
    """
    of_trained, kind_trained = _likelihoods(trained, rates)
    of_held_out, kind_held_out = _likelihoods(held_out, rates)
    # The fit needs only the number of rows with each combination of training and held-out count.
    rows = np.zeros((len(of_trained), len(of_held_out)))
    np.add.at(rows, (kind_trained, kind_held_out), 1)
    places = np.arange(len(rates))
    rise = places - places[:, None]  # from the rate in training to the held-out rate, in grid steps
    # A cost of c for each row whose rates differ changes EM's step: the share of such rows is
    # divided by about 1 + c.
    discount = np.where(rise == 0, 1, 1 / (1 + _PENALTY / np.sqrt(rows.sum())))

    def chances(law: Floats) -> Floats:
        """Return the likelihood of each combination of counts. It is kept above 0."""
        return np.asarray(of_trained @ law @ of_held_out.T + 1e-200)

    def fit(law: Floats) -> tuple[Floats, float]:
        """Improve a law by the EM algorithm, and return it with its log-likelihood."""
        for _ in range(_STEPS):
            law = discount * law * (of_trained.T @ (rows / chances(law)) @ of_held_out)
            law /= law.sum()
            law[law < 1e-100] = 0  # Processors are slow with the very smallest numbers.
        return law, float((rows * np.log(chances(law))).sum())

    start = 1 / (1 + np.abs(rise)) ** 2  # Most rows have two similar rates.
    ordered, ordered_likelihood = fit(start * (rise >= 0))
    free, free_likelihood = fit(start)
    return free if free_likelihood > ordered_likelihood + _GAIN_OF_FREE_FIT else ordered


def _likelihoods(counts: _Counts, rates: Floats) -> tuple[Floats, NDArray[np.intp]]:
    """Return the likelihood of each distinct count at each rate, and which count each row has.

    Each count's likelihoods are scaled so that their largest is 1.
    """
    base = _MOST_TRIALS + 1
    codes, kinds = np.unique(counts.trials * base + counts.errors, return_inverse=True)
    trials, errors = np.divmod(codes[:, None], base)
    logarithms = xlogy(errors, rates) + xlogy(trials - errors, 1 - rates)
    return np.exp((logarithms - logarithms.max(axis=1, keepdims=True)).clip(-150)), kinds


def _draw_pairs(law: Floats, rates: Floats) -> tuple[Floats, Floats]:
    """Return the two rates of the first and of the second row of each pair, as (2, pairs).

    The pairs are not drawn at random, but spread evenly over the law, which is far more precise.
    """
    places = np.indices(law.shape).reshape(2, -1)
    # The grid's cells are sorted by the distance between their two rates, so that evenly spaced
    # quantiles cover every distance. A Fibonacci lattice then pairs those quantiles.
    order = np.argsort(np.abs(places[1] - places[0]), kind="stable")
    quantiles = (np.arange(_PAIRS) + 0.5) / _PAIRS
    first = rates[places[:, order[np.searchsorted(law.ravel()[order].cumsum(), quantiles)]]]
    return first, first[:, np.arange(_PAIRS) * _STRIDE % _PAIRS]


def _information(first: Floats, second: Floats, correlation: float) -> ModelPairs:
    """Return the information of pairs whose rows have these two rates, as `_draw_pairs` gives."""
    # The chance that each row errs, for each value of the coin. The first row trains at coin 0.
    one, other = first, second[::-1]
    both = one * other + correlation * np.sqrt(one * (1 - one) * other * (1 - other))
    both = np.minimum(np.maximum(both, (one + other - 1).clip(0)), np.minimum(one, other))
    neither = 1 - one - other + both

    def contribution(chance: Floats) -> Floats:
        """Return one outcome's term in the information, from its chance at each coin."""
        chance = chance.clip(0)
        return np.asarray(entr(chance.mean(axis=0)) - entr(chance).mean(axis=0)).clip(0)

    unequal = contribution(one - both) + contribution(other - both)
    return ModelPairs(
        losses=unequal + contribution(both) + contribution(neither),
        difference=unequal + contribution(both + neither),
        train_loss=(first[0] + second[0]) / 2,
    )
