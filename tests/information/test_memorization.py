"""The test of memorization against exact counting."""

import itertools
from fractions import Fraction
from math import comb, prod

import numpy as np
import pytest
from scipy.stats import hypergeom

from genbound.errors import GenboundError
from genbound.information.memorization import block_counts, p_values


def by_integers(row):
    ways = np.array([1], dtype=object)
    for size, out, errors, _ in row.tolist():
        block = [comb(errors, k) * comb(size - errors, out - k) for k in range(out + 1)]
        ways = np.convolve(ways, np.array(block, dtype=object))
    total = prod(comb(size, out) for size, out, _, _ in row.tolist())
    return float(Fraction(sum(ways[row[:, 3].sum() :]), total))


def test_zero_one_losses_are_their_own_errors():
    losses = np.array(list(itertools.product([0.0, 1.0], repeat=6))[1:]).T
    heldout = np.random.default_rng(0).random(losses.shape) < 0.5
    counts = block_counts(heldout, losses, [4, 2])
    for index, block in enumerate((slice(4), slice(4, 6))):
        events = [np.ones_like(losses), heldout, losses, losses * heldout]
        assert np.array_equal(counts[:, index].T, [each[block].sum(axis=0) for each in events])


@pytest.mark.parametrize("splits", [5, 6])
def test_real_losses_split_at_the_median(splits):
    losses = np.random.default_rng(0).integers(4, size=(splits, 500)) / 3
    median = np.median(losses, axis=0)
    errors = np.where(median == losses.max(axis=0), losses == median, losses > median)
    counts = block_counts(np.ones_like(errors), losses, [1] * splits)
    assert np.array_equal(counts[:, :, 2].T, errors)


@pytest.mark.parametrize(("blocks", "largest"), [(1, 200), (2, 9), (3, 30), (15, 10), (40, 4)])
def test_p_values_equal_exact_counting(blocks, largest):
    rng = np.random.default_rng(blocks)
    size = rng.integers(largest + 1, size=(60, blocks)) * (rng.random((60, blocks)) < 0.8)
    out, errors = rng.binomial(size, 0.5), rng.integers(size + 1)
    least, most = np.maximum(out + errors - size, 0), np.minimum(out, errors)
    observed = least + rng.binomial(most - least, np.linspace(0, 1, 60)[:, None])
    counts = np.stack([size, out, errors, observed], axis=2).astype(np.uint8)
    np.testing.assert_allclose(p_values(counts), [by_integers(row) for row in counts], rtol=1e-11)


def test_far_tails_keep_their_digits():
    counts = np.tile([60, 30, 30, 30], (1, 15, 1))
    np.testing.assert_allclose(p_values(counts), 1 / comb(60, 30) ** 15, rtol=1e-10)
    assert 0 < p_values(np.array([[[4096, 2048, 2048, 2048]]]))[0] < 1e-300


def test_rows_are_not_mixed_up_across_chunks():
    observed = np.random.default_rng(0).integers(990, 1100, size=5000)
    counts = np.stack(np.broadcast_arrays(4096, 2048, 2048, observed), axis=1)[:, None]
    tails = hypergeom.sf(np.arange(989, 1099), 4096, 2048, 2048)
    np.testing.assert_allclose(p_values(counts), tails[observed - 990], rtol=1e-9)


def test_rows_without_evidence_get_one():
    for shape in ((3, 2, 4), (3, 0, 4), (0, 2, 4)):
        assert p_values(np.zeros(shape, int)).tolist() == [1] * shape[0]
    heldout = np.tile([[True], [False]], (5, 2))
    assert p_values(block_counts(heldout, np.tile([0, 0.3], (10, 1)), [10])).tolist() == [1, 1]


def test_p_values_are_valid_under_the_null():
    rng = np.random.default_rng(0)
    heldout = rng.permuted(np.tile([[True], [False]], (4, 5, 20_000)), axis=1).reshape(40, -1)
    p = p_values(block_counts(heldout, rng.random(heldout.shape), [10] * 4))
    for level in (0.01, 0.05, 0.3):
        assert level / 5 < np.mean(p <= level) <= level


def test_losses_of_another_shape_are_refused():
    with pytest.raises(GenboundError, match="shape"):
        block_counts(np.zeros((4, 2), bool), np.zeros((4, 3)), [4])
