"""Tables from different populations are told apart, and random splits are not."""

import msgspec
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score

from genbound.data.checks.shift import _auc, compare_tables
from genbound.data.pool import read_pool


def compared(X, y, size=1500, groups=None, seed=0):
    pair = None if groups is None else (groups[:size], groups[size:])
    pool = read_pool(X[:size], y[:size], X[size:], y[size:], task=None, groups=pair, unpack=True)
    return compare_tables(pool, seed)


def drawn(seed=0, rows=2000, columns=20):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, columns))
    return X, (X[:, 0] + X[:, 1] + rng.normal(size=rows) > 0).astype(int)


def test_the_auc_is_scikit_learns():
    rng = np.random.default_rng(0)
    is_test, folds = np.arange(500) >= 400, np.arange(500) % 5
    scores = (rng.normal(size=500) + is_test).round()
    auc, _ = _auc(lambda *given: given[2], scores, is_test, np.arange(500), folds)
    each = [roc_auc_score(is_test[folds == k], scores[folds == k]) for k in range(1, 5)]
    assert auc == pytest.approx(np.mean(each))


def test_a_small_shift_in_many_columns():
    X, y = drawn()
    X[1500:, 2:] += 0.15
    assert compared(X, y).verdict == "differ"


@pytest.mark.parametrize("change", [lambda x: x + 0.5, lambda x: 2 * x, lambda x: x * np.nan])
def test_a_shift_in_one_column_is_named(change):
    X, y = drawn()
    X[1500:, 7] = change(X[1500:, 7])
    shift = compared(pd.DataFrame(X).add_prefix("x"), y)
    assert (shift.verdict, shift.columns) == ("differ", ["x7"])
    assert 0.5 < shift.interval[0] < shift.auc <= shift.interval[1] <= 1
    assert msgspec.json.decode(msgspec.json.encode(shift))["reason"] is None


def test_a_changed_class_share():
    X, y = drawn()
    y = np.random.default_rng(1).random(2000) < np.where(np.arange(2000) < 1500, 0.3, 0.5)
    assert compared(X, y).columns == ["the label"]


def test_a_changed_relation():
    X, y = drawn()
    X[1500:, 1] *= -1
    assert compared(X, y).columns == ["the label"]


@pytest.mark.parametrize("shifted", [False, True])
@pytest.mark.parametrize("kind", ["text", "images", "sparse", "few rows"])
def test_other_kinds_of_rows(kind, shifted):
    rng = np.random.default_rng(0)
    moved = (np.arange(1000) >= 700) * shifted
    if kind == "text":
        X = [" ".join(f"w{n}" for n in rng.integers(100 * m, 500, 20)) for m in moved]
    elif kind == "images":
        X = (rng.integers(0, 200, (1000, 12, 12, 3)) + 5 * moved[:, None, None, None]).astype("u1")
    elif kind == "sparse":
        X = sparse.csr_array(rng.random((1000, 900)) < 0.01 + 0.005 * moved[:, None])
    else:
        X = rng.random((1000, 2)) < 0.3 + 0.3 * moved[:, None]
    assert compared(X, rng.integers(0, 3, 1000), 700).verdict == ("differ" if shifted else "alike")


def test_ids_are_no_shift():
    X, y = drawn()
    table = pd.DataFrame(X).assign(row_id=range(2000))
    assert compared(table, y).verdict == "alike"
    assert compared(table.to_numpy(), y).verdict == "alike"


@pytest.mark.parametrize("named", [True, False])
def test_groups_and_copies_are_no_shift(named):
    X, y = drawn(rows=200)
    groups = np.arange(2000) // 10
    noise = np.random.default_rng(1).normal(size=(2000, 20)) * (0.1 if named else 0)
    shift = compared(X[groups] + noise, y[groups], groups=groups if named else None)
    assert shift.verdict == "cannot_tell"


@pytest.mark.parametrize("rows", [40, 200])
def test_few_rows_are_not_called_alike(rows):
    shift = compared(*drawn(rows=rows), size=rows * 3 // 4)
    assert (shift.verdict, shift.columns) == ("cannot_tell", [])
    assert "too few rows" in shift.reason


@pytest.mark.slow
def test_random_splits_are_rarely_called_shifted():
    verdicts = [compared(*drawn(seed, 500, 5), 400, seed=seed).verdict for seed in range(50)]
    assert verdicts.count("differ") <= 1
