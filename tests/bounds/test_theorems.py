"""The papers' results, on learners small enough to sum over every split."""

import itertools
import runpy
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from scipy.special import logsumexp, rel_entr, softmax
from scipy.stats import binom, laplace, logistic, norm
from scipy.stats import t as student

from genbound import bounds
from genbound.information.exact import labels, subset_information

N = 7
PAIRS = np.arange(N)
COINS = np.arange(2**N)[:, None] >> PAIRS & 1
SIZES = COINS.sum(axis=1)  # a split's bits also spell a subset
CUTS = np.linspace(-2, 2, 9)
SLACK = 1e-12


def nearest(x, y, everywhere):
    return y[np.abs(everywhere[..., None] - x).argmin(axis=-1)], x


def threshold(x, y, everywhere):
    cut = CUTS[((x > CUTS[:, None]) != y).sum(axis=1).argmin()]
    return everywhere > cut, cut


def majority(x, y, everywhere):
    return np.full(everywhere.shape, y.mean() > 0.5), y.mean() > 0.5


def ridge(x, y, everywhere):
    slope = x @ (y - 0.5) / (x @ x + 1)
    return np.clip(0.5 + slope * everywhere, 0, 1), slope


def supersample(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(N, 2))
    return x, (x + 2 * rng.normal(size=(N, 2)) > 0).astype(float)


def erasure_information(codes):
    """Given the other coins, a pair's outcome reveals its coin exactly where a flip changes it."""
    each = np.broadcast_to(codes.reshape(2**N, -1), (2**N, N))
    flipped = np.arange(2**N)[:, None] ^ 1 << PAIRS
    return (each != each[flipped, PAIRS]).mean(axis=0) * np.log(2)


class Enumerated:
    def __init__(self, learner, seed):
        x, y = supersample(seed)
        fits = [learner(x[PAIRS, coins], y[PAIRS, coins], x) for coins in COINS]
        predictions = np.array([fit[0] for fit in fits], float)
        losses = np.abs(predictions - y)
        self.train = np.take_along_axis(losses, COINS[..., None], 2)[..., 0]
        self.heldout = losses.sum(axis=2) - self.train
        self.gaps = (self.heldout - self.train).mean(axis=1)
        self.all_predictions = labels(predictions)
        self.chain = [labels(np.array([fit[1] for fit in fits]))] + [
            np.stack([labels(values[:, pair]) for pair in PAIRS], axis=1)
            for values in (predictions, losses, losses[..., 1] - losses[..., 0])
        ]
        self.informations = np.array([subset_information(codes) for codes in self.chain])


@pytest.fixture(
    scope="module",
    params=itertools.product([nearest, threshold, majority, ridge], range(3)),
    ids=lambda param: f"{param[0].__name__}-{param[1]}",
)
def run(request):
    return Enumerated(*request.param)


def test_information_falls_from_weights_to_predictions_to_losses_to_differences(run):
    assert (np.diff(run.informations, axis=0) <= SLACK).all()


def test_square_root_bounds_hold_and_grow_with_m(run):
    for information in run.informations:
        by_m = [bounds.sqrt_gap_bound(information[m == SIZES], m=m).mean() for m in range(1, N + 1)]
        assert (np.diff([abs(run.gaps.mean()), *by_m]) >= -SLACK).all()


def test_squared_gap_bounds_and_their_tails_hold(run):
    squared = bounds.heldout_squared_gap_bound(run.informations[:, -1].min(), n=N)
    assert np.mean(run.gaps**2) <= squared
    assert np.mean(np.abs(run.gaps) >= 0.5) <= bounds.tail_bound(np.mean(run.gaps**2), epsilon=0.5)
    # The step to the risk adds the variance of n held-out losses.
    assert 2 * squared + 1 / (2 * N) <= bounds.squared_gap_bound(run.informations[:, -1].min(), n=N)


def test_erasure_information_is_the_larger(run):
    for codes, information in zip(run.chain, run.informations, strict=True):
        erased = erasure_information(codes)
        assert (information[1 << PAIRS] <= erased + SLACK).all()
        assert abs(run.gaps.mean()) <= bounds.erasure_gap_bound(erased) + SLACK
    for codes in (run.chain[0], run.all_predictions):
        joint = bounds.squared_gap_bound(subset_information(codes)[-1], n=N)
        assert joint <= bounds.erasure_squared_gap_bound(erasure_information(codes)) + SLACK


def test_a_subset_holds_more_than_its_parts(run):
    for information in run.informations:
        for subset in np.flatnonzero(SIZES >= 2):
            parts = information[subset ^ 1 << PAIRS[COINS[subset] == 1]]
            assert information[subset] >= parts.sum() / (SIZES[subset] - 1) - SLACK


def test_heldout_bounds_hold(run):
    p, q = run.train.mean(axis=0), run.heldout.mean(axis=0) - SLACK
    for information in run.informations:
        each = information[1 << PAIRS]
        assert (q <= bounds.psi_bound(p, each)).all()
        assert (q <= bounds.binary_kl_bound(p, each)).all()
        for total in (each.sum(), information[-1]):
            assert q.mean() <= bounds.slow_rate_bound(p.mean(), total, n=N)
            assert q.mean() <= bounds.fast_rate_bound(p.mean(), total, n=N)
            assert q.mean() <= bounds.fast_rate_bound(p.mean(), total, n=N, lam=1 / 3, gamma=2)


@pytest.mark.parametrize("seed", range(3))
def test_interpolating_bounds_hold_with_known_slack(seed):
    run = Enumerated(nearest, seed)
    assert not run.train.any()
    q = run.heldout.mean()
    for information in run.informations:
        assert q <= bounds.interpolating_bound(information[-1], n=N) + SLACK
    # An error reveals the coin. So, in part, does no error, unless both rows err equally often.
    correct = np.stack([((1 - run.heldout) * (coin == COINS)).mean(axis=0) for coin in (0, 1)])
    slack = rel_entr(correct, correct.mean(axis=0)).sum(axis=0).mean() / np.log(2)
    in_differences = run.informations[-1, 1 << PAIRS].sum()
    assert bounds.interpolating_bound(in_differences, n=N) == pytest.approx(q + slack)


@pytest.mark.parametrize("seed", range(3))
def test_interpolating_exponential_inequality(seed):
    run = Enumerated(nearest, seed)
    for codes in (run.chain[0], run.all_predictions):
        marginal = np.bincount(codes)[codes] / 2**N
        assert np.mean(2 ** run.heldout.sum(axis=1) * marginal) <= 1 + SLACK
        guarantee = bounds.pac_bayes_interpolating_bound(-np.log(marginal), n=N, delta=0.5)
        assert np.mean(run.heldout.mean(axis=1) > guarantee) <= 0.5


def test_vc_bound_covers_the_growth_function():
    for d, n in itertools.product(range(12), range(1, 40)):
        log_patterns = binom.logcdf(d, 2 * n, 0.5) + 2 * n * np.log(2)
        assert log_patterns <= bounds.vc_information_bound(d, n=n)
    codes = Enumerated(threshold, 0).all_predictions
    assert 0 < subset_information(codes)[-1] <= bounds.vc_information_bound(1, n=N)


def gibbs(seed, heat):
    """A learner with noise: the law of its cut, and each cut's losses, on every split."""
    x, y = supersample(seed)
    losses = ((x > CUTS[:, None, None]) != y).astype(float)
    p, q = (losses[:, PAIRS, coins].mean(axis=2).T for coins in (COINS, 1 - COINS))
    return softmax(-heat * N * p, axis=1), p, q


noisy = pytest.mark.parametrize(("seed", "heat"), list(itertools.product(range(3), (0.3, 3))))


@noisy
def test_divergence_between_flips_bounds_erasure_information(seed, heat):
    law, p, q = gibbs(seed, heat)
    by_coin = [law[np.arange(2**N)[:, None] & ~(1 << PAIRS) | coin << PAIRS] for coin in (0, 1)]

    def divergence(a, b):
        return rel_entr(a, b).sum(axis=2).mean(axis=0)

    exact = sum(divergence(side, sum(by_coin) / 2) for side in by_coin) / 2
    bound = bounds.erasure_information_bound(divergence(*by_coin), divergence(*by_coin[::-1]))
    assert (exact <= bound + SLACK).all()
    assert abs((law * (q - p)).sum(axis=1).mean()) <= bounds.erasure_gap_bound(exact)


@noisy
def test_exponential_inequalities(seed, heat):
    law, p, q = gibbs(seed, heat)
    for prior in (law.mean(axis=0), np.full(len(CUTS), 1 / len(CUTS))):
        density = np.log(law / prior)
        for exponent in (
            N / 2.98 * (q - 1.795 * p),
            N * 0.6 * (q - 2.9 * p),  # meets only the exact condition
            (N - 1) / 2 * (q - p) ** 2 - np.log(N) / 2,
            N * bounds.psi(p, q) - np.log(2 * np.sqrt(N)),
        ):
            assert (law * np.exp(exponent - density)).sum(axis=1).mean() <= 1 + SLACK
        mean_p, mean_q, mean_kl = ((law * x).sum(axis=1).mean() for x in (p, q, density))
        assert mean_q <= bounds.fast_rate_bound(mean_p, mean_kl, n=N)


@noisy
def test_change_of_measure_is_tight_at_the_log_density(seed, heat):
    law, p, q = gibbs(seed, heat)
    joint, product = law / 2**N, np.broadcast_to(law.mean(axis=0) / 2**N, law.shape)
    information = rel_entr(joint, product).sum()

    def dual(x):
        return (joint * x).sum() - logsumexp(x, b=product)

    assert dual(np.log(joint / product)) == pytest.approx(information)
    assert max(dual(scale * (q - p)) for scale in range(-20, 21)) <= information
    assert abs((joint * (q - p)).sum()) <= bounds.subgaussian_gap_bound(information, sigma=N**-0.5)
    squared = bounds.subgaussian_squared_gap_bound(information, sigma=1, n=N)
    assert (joint * (q - p) ** 2).sum() <= squared


def test_moments_of_subgaussian_variables():
    law, p, q = gibbs(0, 1)
    for t in np.linspace(-20, 20, 9):
        # The gap has variance proxy 1/N for each cut, and so for a cut that ignores the coins.
        assert (law.mean(axis=0) * np.exp(t * (q - p))).sum(axis=1).mean() <= np.exp(
            t**2 / (2 * N)
        ) + SLACK
    x = np.linspace(-20, 20, 4001)
    for lam in (0.01, 0.1, 0.2499):
        assert np.trapezoid(np.exp(lam * x**2) * norm.pdf(x), x) <= 1 + 8 * lam
        assert np.exp(lam * N * (q - p) ** 2).mean(axis=0).max() <= 1 + 8 * lam


def test_stability_bounds_hold_for_the_mean():
    """Rows are fair bits, the prediction is their mean, and the loss is the absolute error."""
    for n in (2, 10, 1000):
        mean = np.arange(n + 1) / n
        chance, gap = binom.pmf(np.arange(n + 1), n, 0.5), 0.5 - 2 * mean * (1 - mean)
        beta = np.sqrt(0.5) / n
        assert chance @ gap <= bounds.stability_gap_bound(beta, lipschitz=1)
        assert chance @ gap**2 <= bounds.stability_squared_gap_bound(
            beta, beta, beta, lipschitz=1, n=n
        )


def test_gaussian_noise_hides_a_small_shift_best():
    x, shift = np.linspace(-30, 30, 60_001), 0.05

    def divergence(noise):
        assert noise.var() == pytest.approx(1)
        return np.trapezoid(noise.pdf(x) * (noise.logpdf(x) - noise.logpdf(x - shift)), x)

    assert divergence(norm()) == pytest.approx(shift**2 / 2)
    for noise in (laplace(0, 0.5**0.5), logistic(0, 3**0.5 / np.pi), student(5, 0, 0.6**0.5)):
        assert divergence(noise) > 1.05 * shift**2 / 2


@pytest.mark.parametrize("y", [(0, 0, 1, 1), (0, 1, 1, 1), (0, 1, 0, 1), (1, 0, 0, 1)])
def test_corollaries_4_and_7_hold_given_the_pair_alone(y):
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "pair_alone.py"))
    found, chance = example["figures"](np.array(y)), example["CHANCE"]

    # Given one row of the training set, the others are fresh draws: no supersample is needed.
    laws = defaultdict(lambda: np.zeros(5))
    for own, *others in itertools.product(range(4), repeat=3):
        errors = [sum((row >= cut) != y[row] for row in (own, *others)) for cut in range(5)]
        laws[own][np.argmin(errors)] += chance[others].prod()
    nats = sum(
        chance[a] * chance[b] * rel_entr(laws[a], (laws[a] + laws[b]) / 2).sum()
        for a, b in itertools.product(range(4), repeat=2)
    )
    risks = [chance @ ((np.arange(4) >= cut) != y) for cut in range(5)]
    assert found["risk"] == pytest.approx(sum(chance[a] * laws[a] @ risks for a in range(4)))
    assert found["nats_pair"] == pytest.approx(3 * nats)

    interpolates = list(y) == sorted(y)
    assert ("corollary_7_pair" in found) == interpolates
    for name in ("corollary_4", "corollary_7")[: 1 + interpolates]:
        assert found["risk"] <= found[f"{name}_pair"] < found[f"{name}_supersample"]
    best = bounds.fast_rate_bound(found["train_loss"], found["nats_pair"], n=3)
    assert found["risk"] <= best <= found["corollary_4_pair"]
