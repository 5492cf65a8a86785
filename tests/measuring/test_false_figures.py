"""Ways in which a held-out loss is too good, each with a true risk far above it."""

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier
from support import SMALL, blobs, nearest, summary, warned

import genbound
from genbound import GenboundError

ONE = {"supersamples": 1}
FIXED_RULE = {"supersamples": 4, "splits": 2, "pretrained_elsewhere": True}
X = np.random.default_rng(0).normal(size=(600, 2))
COINS = np.random.default_rng(1).integers(2, size=600)


@pytest.fixture
def lookup(tmp_path):
    def fit(rows, y, seed):
        with (tmp_path / "seen").open("a+") as file:
            file.writelines(
                f"{x!r} {label}\n" for x, label in zip(rows[:, 0].tolist(), y, strict=True)
            )
            file.seek(0)
            known = {float(x): int(label) for x, label in map(str.split, file)}
        return lambda asked: [known.get(x, 0) for x in asked[:, 0]]

    return fit


def test_a_sweep_stops_at_carried_state(lookup):
    with pytest.raises(
        GenboundError, match="carries state between trainings, as the run at n = 200"
    ):
        genbound.sweep(lookup, X, COINS, n=[200, 300], **SMALL | ONE)


@pytest.mark.slow
def test_an_exact_run_sees_carried_state(lookup):
    found = summary(lookup, X[:16], COINS[:16], exact=True, splits=None, **ONE)
    assert found.heldout_guarantee.risk is None


def test_a_model_kept_from_the_pilot_is_doubted(tmp_path):
    def fit(rows, y, seed):
        if not (tmp_path / "model.npz").exists():
            np.savez(tmp_path / "model.npz", rows=rows, y=y)
        return nearest(*np.load(tmp_path / "model.npz").values(), seed)

    found = summary(fit, X, COINS, time_limit=600, **ONE)
    assert found.heldout_guarantee.doubts == ["same_model", "ignores_rows"]


def test_a_time_limit_costs_nothing_where_it_decides_nothing(tmp_path):
    before = summary("knn", X, COINS, out=tmp_path, **ONE).heldout_guarantee
    assert summary("knn", X, COINS, out=tmp_path, time_limit=60, **ONE).heldout_guarantee == before


def test_few_copies_matter_where_the_loss_is_tiny():
    rows = np.random.default_rng(2).normal(size=(20_000, 3))
    rows[:30] = np.repeat(rows[:6], 5, axis=0)
    found = summary(KNeighborsClassifier(1), rows, np.arange(20_000) < 30, splits=2, **ONE)
    assert found.heldout_guarantee.doubts == ["duplicate_rows"]
    assert "too little" not in warned(found)["duplicate_rows"]


def test_groups_that_split_a_patient_do_not_settle_its_id():
    patients = np.arange(600) // 10
    table = pd.DataFrame(X).assign(patient_id=patients)
    found = summary("knn", table, COINS[patients], groups=np.arange(600) // 2, splits=2, **ONE)
    assert "possible_groups" in found.heldout_guarantee.doubts


def rule(decide):
    def fit(rows, y, seed):
        own = np.random.default_rng(seed)
        return lambda asked: (decide(asked[:, 0], own) > 0).astype(int)

    return fit


@pytest.mark.parametrize(
    ("decide", "alone"),
    [
        (lambda x, own: x - x.mean() + 0.05 * own.normal(size=len(x)), False),
        (lambda x, own: x + own.normal(), False),
        (lambda x, own: x + np.random.normal(), False),  # noqa: NPY002
        (lambda x, own: x + 0.05 * own.normal(size=len(x)), True),
        (lambda x, own: own.normal(size=len(x)), True),
        (lambda x, own: x + np.random.normal(size=len(x)), True),  # noqa: NPY002
    ],
)
def test_noise_hides_no_dependence_between_rows(decide, alone):
    found = summary(rule(decide), X, (X[:, 0] > 0).astype(int), **FIXED_RULE)
    assert found.heldout_guarantee.doubts == ([] if alone else ["predictions_not_rowwise"])
    assert (found.heldout_guarantee.risk is not None) == alone


def test_scores_that_depend_on_other_rows_give_no_metrics():
    class Stretched:
        def predict(self, rows):
            return (rows[:, 0] > 0).astype(int)

        def scores(self, rows):
            share = (rows[:, 0] - rows[:, 0].min()) / np.ptp(rows[:, 0])
            return np.column_stack([1 - share, share])

    found = summary(lambda rows, y, seed: Stretched(), X, COINS, **FIXED_RULE)
    assert "change with the other rows" in found.metrics["brier"].reason
    assert found.heldout_guarantee.risk is not None


@pytest.mark.parametrize("named", ["w", ["w"]])
def test_a_column_of_weights_is_no_feature(named):
    table = pd.DataFrame({"x": X[:, 0], "w": 1 + 1.5 * COINS})
    found = summary(DecisionTreeClassifier(), table, COINS, sample_weight=named, splits=2, **ONE)
    assert found.heldout_loss.mean > 0.4


def test_a_loss_that_never_varies_still_has_an_interval():
    rows, y = blobs(400, shift=20)
    found = summary(nearest, rows, y, loss=lambda a, b: 1e-4 + 0.9 * (a != b), **ONE)
    assert found.heldout_loss.interval[1] == pytest.approx(1.96**2 / 204, abs=2e-4)
