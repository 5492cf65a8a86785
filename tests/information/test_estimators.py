"""The samplewise estimates against scikit-learn, and against tables worked out in full."""

import tracemalloc

import numpy as np
import pytest
from scipy.special import rel_entr
from sklearn.metrics import mutual_info_score

from genbound import bounds
from genbound.errors import GenboundError
from genbound.information.samplewise import loss_information, outcome_information, shuffle_in_blocks


def balanced(splits, pairs, rng):
    return rng.permuted(np.tile(np.arange(splits)[:, None] % 2 == 1, pairs), axis=0)


def by_sklearn(coins, outcomes):
    codes = [np.unique(pair, axis=0, return_inverse=True)[1] for pair in outcomes.swapaxes(0, 1)]
    return [
        mutual_info_score(coin, code.ravel()) for coin, code in zip(coins.T, codes, strict=True)
    ]


@pytest.mark.parametrize("splits", [1, 2, 7, 40, 4096])
@pytest.mark.parametrize(
    "classes",
    [
        np.arange(2, dtype=np.uint8),
        np.arange(128, dtype=np.int8),
        np.array([-(2**63), -1, 2**30, 2**62]),
    ],
)
def test_plug_in_estimate_equals_scikit_learn(splits, classes):
    rng = np.random.default_rng(splits)
    coins = rng.random((splits, 18)) < np.linspace(0, 1, 18)  # from always 0 to always 1
    outcomes = classes[(rng.geometric(0.4, (splits, 18, 2)) + coins[..., None]) % len(classes)]
    found = outcome_information(coins, outcomes)
    np.testing.assert_allclose(found, by_sklearn(coins, outcomes), atol=1e-13)
    assert found[0] == found[-1] == 0


def test_memory_does_not_grow_with_classes():
    rng = np.random.default_rng(0)
    coins, peaks = balanced(40, 5000, rng), []
    for classes in (1, 10, 1000, 10**6):
        outcomes = rng.integers(classes, size=(40, 5000, 2))
        tracemalloc.start()
        outcome_information(coins, outcomes)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert max(peaks) < 2 * min(peaks)


@pytest.mark.parametrize("splits", [3, 30, 4096])
def test_what_never_varies_holds_exactly_no_information(splits):
    rng = np.random.default_rng(0)
    coins = rng.random((splits, 50)) < 0.3
    constant = np.broadcast_to(rng.random((50, 2)) ** 9, (splits, 50, 2))
    assert not outcome_information(coins, (constant * 10).astype(int)).any()
    assert not np.any(loss_information(coins, constant))
    assert not np.any(loss_information(coins, constant.astype(np.float32)))


def test_what_is_independent_of_the_coin_holds_exactly_no_information():
    rng = np.random.default_rng(0)
    coins = np.tile(np.repeat([True, False, False], 7)[:, None], 50)
    losses = np.tile(rng.random((7, 50, 2)), (3, 1, 1))
    assert not outcome_information(coins, (losses * 3).astype(int)).any()
    assert not np.any(loss_information(coins, losses))
    assert not np.any(loss_information(coins, losses.round()))


def test_zero_one_losses_give_the_plug_in_estimate():
    rng = np.random.default_rng(0)
    coins = rng.random((40, 2000)) < np.linspace(0, 1, 2000)
    errors = rng.random((40, 2000, 2)) < 0.3
    difference = np.repeat(np.diff(errors.astype(int)), 2, axis=2)
    expected = [outcome_information(coins, errors), outcome_information(coins, difference)]
    np.testing.assert_allclose(loss_information(coins, errors.astype(float)), expected, atol=1e-14)


def test_real_losses_count_the_chances_of_each_rounding():
    rng = np.random.default_rng(0)
    coins, losses = rng.random((9, 20)) < 0.4, rng.random((9, 20, 2))
    found = loss_information(coins, losses)
    for pair in range(20):
        joint = np.zeros((2, 4))
        for coin, (a, b) in zip(coins[:, pair], losses[:, pair], strict=True):
            joint[int(coin)] += np.outer([1 - a, a], [1 - b, b]).ravel() / 9
        merged = np.c_[joint[:, 1:3], joint[:, 0] + joint[:, 3]]
        for table, values in zip((joint, merged), found, strict=True):
            expected = rel_entr(table, np.outer(table.sum(axis=1), table.sum(axis=0))).sum()
            assert values[pair] == pytest.approx(expected, abs=1e-14)


@pytest.mark.parametrize("splits", [2, 4, 10, 40])
@pytest.mark.parametrize("levels", [2, 5, 10**6])
def test_under_balanced_coins_every_samplewise_bound_covers_the_measured_gap(splits, levels):
    rng = np.random.default_rng([splits, levels])
    coins = balanced(splits, 1500, rng)
    train, heldout = rng.binomial(levels - 1, rng.beta(0.4, 0.4, (2, 1, 1500)), (2, splits, 1500))
    train[:, :300] = 0
    outcomes = np.where(
        coins[..., None], np.stack([heldout, train], 2), np.stack([train, heldout], 2)
    )
    p, q = train.mean(axis=0) / (levels - 1), heldout.mean(axis=0) / (levels - 1)
    chain = [
        outcome_information(coins, outcomes),
        *loss_information(coins, outcomes / (levels - 1)),
    ]
    assert (np.diff(chain, axis=0) <= 1e-14).all()
    for information in chain:
        assert (information >= 0).all()
        assert (np.abs(q - p) <= bounds.sqrt_gap_bound(information) + 1e-12).all()
        for bound in (bounds.psi_bound, bounds.binary_kl_bound, bounds.fast_rate_bound):
            assert (q <= bound(p, information) + 1e-12).all()
        assert (q[:300] <= bounds.interpolating_bound(information[:300]) + 1e-12).all()


def test_shuffle_is_uniform_within_each_block_and_column():
    coins = np.tile(np.array([1, 0, 0, 0, 1, 1, 0], bool)[:, None], 6000)
    shuffled = shuffle_in_blocks(coins, [4, 3], np.random.default_rng(0))
    assert coins[0].all()
    assert (shuffled[:4].sum(axis=0) == 1).all()
    assert (shuffled[4:].sum(axis=0) == 2).all()
    counts = np.bincount(shuffled[:4].argmax(axis=0) * 3 + shuffled[4:].argmin(axis=0))
    np.testing.assert_allclose(counts, np.full(12, 500), atol=90)


def test_misshapen_input_is_refused():
    coins = np.zeros((4, 3), bool)
    for estimator in (outcome_information, loss_information):
        with pytest.raises(GenboundError, match="shape"):
            estimator(coins, np.zeros((4, 3), int))
    with pytest.raises(GenboundError, match="integer"):
        outcome_information(coins, np.zeros((4, 3, 2)))
    for bad in (np.nan, 1.5):
        with pytest.raises(GenboundError, match="from 0 to 1"):
            loss_information(coins, np.full((4, 3, 2), bad))
    with pytest.raises(GenboundError, match="cover"):
        shuffle_in_blocks(coins, [2, 1], np.random.default_rng(0))
