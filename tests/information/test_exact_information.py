import numpy as np
import pytest
from sklearn.metrics import mutual_info_score

from genbound.errors import GenboundError
from genbound.information.exact import erasure_information, labels, subset_information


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
    erased = [between([i], -1) - between([i], ~(1 << i)) for i in range(n)]
    np.testing.assert_allclose(erasure_information(outcomes), erased, atol=1e-13)


def test_parity_hides_in_every_proper_subset():
    parity = np.bitwise_count(np.arange(256)) % 2
    information = subset_information(parity)
    assert not information[:-1].any()
    assert information[-1] == pytest.approx(np.log(2))
    np.testing.assert_allclose(erasure_information(parity), np.log(2))


def test_the_split_itself_reveals_every_coin_of_twelve():
    splits = np.arange(4096)
    np.testing.assert_allclose(subset_information(splits), np.bitwise_count(splits) * np.log(2))


def objects(*items):
    array = np.empty(len(items), dtype=object)
    array[:] = items
    return array


@pytest.mark.parametrize(
    "values",
    [
        [[1, 2], [2, 1], [1, 2]],
        [[0.0, np.nan], [0.0, 1.0], [-0.0, -np.nan]],
        [np.nan, 1.0, np.nan],
        np.array([[[1, 2]], [[1, 3]], [[1, 2]]], np.float32),
        [["ab", "c"], ["a", "bc"], ["ab", "c"]],
        np.array([(1, np.nan), (2, 0.5), (1, np.nan)], dtype="i1,f8"),
        np.array([[None, float("nan")], [1, "1"], [None, float("nan")]], dtype=object),
        objects({"w": np.ones(2)}, {"w": np.ones(3)}, {"w": np.ones(2)}),
    ],
)
def test_equal_lines_share_a_label(values):
    codes = labels(values)
    assert codes.dtype == np.int64
    assert codes.tolist() == [0, 1, 0]


def test_what_cannot_be_enumerated_is_refused():
    for function in (subset_information, erasure_information):
        for shape in ((), (1,), (6,), (8, 2), (2**13,)):
            with pytest.raises(GenboundError, match="from 1 to 12"):
                function(np.zeros(shape, int))
        with pytest.raises(GenboundError, match="integer"):
            function(np.zeros(4))
    with pytest.raises(GenboundError, match="compared"):
        labels(objects({1}, {2}))
