"""The pooled estimate, on simulated laws whose bound is known from theory."""

import itertools

import numpy as np
import pytest
from scipy.stats import entropy

from genbound.bounds import psi_bound
from genbound.evidence.paired import PairedTrainings
from genbound.findings.bounds.terms import estimate_terms
from genbound.findings.bounds.values import BoundTally
from genbound.information.samplewise import loss_information, shuffle_in_blocks

# Each kind of row is its share, its error rate while it trains, and its rate while held out.
LAWS = {
    "guesses": [(1, 0.5, 0.5)],
    "memorizes": [(0.7, 0, 0), (0.2, 0, 0.4), (0.1, 0, 1)],
    "training raises the error": [(0.7, 0.3, 0.3), (0.3, 0.6, 0.2)],
    "noisy": [(0.8, 0.1, 0.1), (0.2, 0.3, 0.6)],
}


def truth(law, failing=0):
    """Return both bounds by enumeration. In a share `failing` of the splits, every row errs."""
    root = psi = 0
    for (share, a, b), (other_share, c, d) in itertools.product(law, repeat=2):
        sides = np.array([np.outer([1 - p, p], [1 - q, q]).ravel() for p, q in ((a, d), (b, c))])
        sides = (1 - failing) * sides + failing * np.eye(4)[3]
        differences = np.column_stack([sides[:, 0] + sides[:, 3], sides[:, 1], sides[:, 2]])
        pair, difference = (
            max(0, entropy(each.mean(axis=0)) - entropy(each, axis=1).mean())
            for each in (sides, differences)
        )
        train = (1 - failing) * (a + c) / 2 + failing
        root += share * other_share * np.sqrt(2 * pair)
        psi += share * other_share * (psi_bound(train, difference) - train)
    return root, psi


def rates_of(law, n, generator, splits=30, balanced=True):
    """Return coins, and each row's error rate in each split."""
    coins = generator.random((splits, n)) < 0.5
    if balanced:
        alternating = np.tile(np.arange(splits)[:, None] % 2 == 1, n)
        coins = shuffle_in_blocks(alternating, [splits], generator)
    shares, when_trained, held_out = np.array(law).T
    kinds = generator.permutation(np.repeat(range(len(law)), np.rint(2 * n * shares).astype(int)))
    trained = np.stack([~coins, coins], axis=-1).reshape(splits, -1)
    return coins, np.where(trained, when_trained[kinds], held_out[kinds])


def bounds_of(coins, losses):
    rows = np.arange(losses.shape[1])
    trainings = PairedTrainings(
        rows=rows,
        units=rows,
        blocks=(len(coins),),
        trained=np.stack([~coins, coins], axis=-1).reshape(losses.shape),
        losses=losses.astype(float),
        supersample=0,
        coins=coins,
        outputs=losses.astype(float),
    )
    tally = BoundTally(["pooled", "pooled_psi", "losses", "difference_psi"])
    tally.add(*estimate_terms(trainings, seed=0, exact=False))
    bounds = tally.tables(exact=False, label_pairs=False, reasons={}).bounds
    return {name: each.gap for name, each in bounds.items()}


@pytest.mark.parametrize("balanced", [True, False])
@pytest.mark.parametrize("name", LAWS)
def test_thirty_splits_give_nearly_the_true_bound(name, balanced):
    generator = np.random.default_rng(0)
    coins, rates = rates_of(LAWS[name], 2000, generator, balanced=balanced)
    bounds = bounds_of(coins, generator.random(rates.shape) < rates)
    root, psi = truth(LAWS[name])
    assert bounds["pooled"] == pytest.approx(root, abs=0.015)
    assert bounds["pooled_psi"] == pytest.approx(psi, abs=0.015)
    assert name == "memorizes" or bounds["losses"] > root + 0.1


@pytest.mark.parametrize("concentration", [2, 20, 2000])
def test_a_loss_between_0_and_1_has_the_bound_of_its_rounding(concentration):
    generator = np.random.default_rng(0)
    coins, rates = rates_of(LAWS["noisy"], 2000, generator)
    losses = generator.beta(concentration * rates, concentration * (1 - rates))
    assert bounds_of(coins, losses)["pooled"] == pytest.approx(truth(LAWS["noisy"])[0], abs=0.015)


def test_errors_too_rare_for_thirty_splits_lower_only_the_plug_in_estimate():
    generator, law = np.random.default_rng(0), [(0.93, 0, 0), (0.06, 0, 0.03), (0.01, 0, 0.6)]
    coins, rates = rates_of(law, 4000, generator)
    bounds, (root, _) = bounds_of(coins, generator.random(rates.shape) < rates), truth(law)
    assert bounds["losses"] < 0.8 * root
    assert root < bounds["pooled"] < 1.2 * root


def test_a_very_stable_regression_stays_near_zero():
    generator = np.random.default_rng(0)
    coins, _ = rates_of(LAWS["guesses"], 100, generator)
    losses = generator.normal(generator.uniform(0.1, 0.5, 200), 0.001, (30, 200))
    assert bounds_of(coins, losses)["pooled"] < 0.002


def test_trainings_that_fail_together_do_not_lower_the_estimate():
    generator, law = np.random.default_rng(0), [(0.7, 0.05, 0.05), (0.3, 0.1, 0.5)]
    coins, rates = rates_of(law, 2000, generator)
    losses = generator.random(rates.shape) < rates
    losses[::3] = True
    assert 0 < bounds_of(coins, losses)["pooled"] - truth(law, failing=1 / 3)[0] < 0.04


@pytest.mark.parametrize("loss", [0, 0.3, 1])
def test_a_constant_loss_gives_exactly_zero(loss):
    coins, rates = rates_of([(1, loss, loss)], 50, np.random.default_rng(0))
    assert set(bounds_of(coins, rates).values()) == {0}


@pytest.mark.parametrize("seed", range(12))
def test_the_estimate_lies_between_the_gap_and_its_ceiling(seed):
    generator = np.random.default_rng(seed)
    law, n, splits = LAWS["noisy"], (5, 10, 50)[seed % 3], (2, 4)[seed % 2]
    coins, rates = rates_of(law, n, generator, splits)
    losses = generator.random(rates.shape) ** (1 / rates - 1)
    trained = np.stack([~coins, coins], axis=-1).reshape(splits, -1)
    gap, bounds = losses[~trained].mean() - losses[trained].mean(), bounds_of(coins, losses)
    information, _ = loss_information(coins, losses.reshape(splits, n, 2))
    ceiling = np.sqrt(2 * information.mean())
    assert gap - 1e-12 <= bounds["pooled"] <= ceiling + 1e-12
    assert gap - 1e-12 <= bounds["pooled_psi"] <= bounds["difference_psi"]
