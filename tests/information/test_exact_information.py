"""Exact information against brute force."""

import numpy as np
import pytest
from sklearn.metrics import mutual_info_score

from genbound.errors import GenboundError
from genbound.information.exact import labels, subset_information


@pytest.mark.parametrize("n", [1, 2, 5])
@pytest.mark.parametrize("for_each_pair", [False, True])
@pytest.mark.parametrize("classes", [2, 40])
def test_information_equals_brute_force(n, for_each_pair, classes):
    shape = (2**n, n) if for_each_pair else (2**n,)
    outcomes = (np.random.default_rng(n).integers(classes, size=shape) - 1) * 10**15
    splits = np.arange(2**n)

    def between(pairs, mask):
        seen = outcomes[:, pairs] if for_each_pair else outcomes
        return mutual_info_score([str(line) for line in seen], splits & mask)

    subsets = [between([i for i in range(n) if mask >> i & 1], mask) for mask in splits]
    np.testing.assert_allclose(subset_information(outcomes), subsets, atol=1e-13)


def test_parity_hides_in_every_proper_subset():
    parity = np.bitwise_count(np.arange(256)) % 2
    information = subset_information(parity)
    assert not information[:-1].any()
    assert information[-1] == pytest.approx(np.log(2))


def test_the_split_itself_reveals_every_coin_of_twelve():
    splits = np.arange(4096)
    np.testing.assert_allclose(subset_information(splits), np.bitwise_count(splits) * np.log(2))


@pytest.mark.parametrize(
    "values",
    [
        [[1, 2], [2, 1], [1, 2]],
        [[0.0, 0.5], [0.0, 1.0], [-0.0, 0.5]],
        [True, False, True],
        np.array([[[1, 2]], [[1, 3]], [[1, 2]]], np.float32),
        np.array([[255, 255, 255], [0, 1, 0]], np.uint8).T,
    ],
)
def test_equal_lines_share_a_label(values):
    codes = labels(np.asarray(values))
    assert codes.dtype == np.int64
    assert codes.tolist() == [0, 1, 0]


@pytest.mark.parametrize("shape", [(), (1,), (6,), (8, 2), (2**13,)])
def test_what_cannot_be_enumerated_is_refused(shape):
    with pytest.raises(GenboundError, match="from 1 to 12"):
        subset_information(np.zeros(shape, int))
