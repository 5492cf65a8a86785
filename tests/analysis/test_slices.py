"""Slices: how a column is cut, their figures, and which differ."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.naive_bayes import GaussianNB
from sklearn.tree import DecisionTreeClassifier
from support import blobs, line, run

from genbound.stats.cutting import cut

DAYS = pd.Series(pd.date_range("2020-01-01 12:00", periods=40))


@pytest.mark.parametrize(
    ("column", "sizes"),
    [
        (["b", "a", None, "b"], {"a": 1, "b": 2, "(missing)": 1}),
        (pd.Categorical(["x", "x"], ["w", "x"]), {"x": 2}),
        (pd.array([10, None, 9], "Int64"), {"9": 1, "10": 1, "(missing)": 1}),
        ([True, False], {"False": 1, "True": 1}),
        ([1.0, 2.5, np.nan], {"1": 1, "2.5": 1, "(missing)": 1}),
        ([1 / 3, 1234567.0], {"0.333333": 1, "1234567": 1}),
        ([1.0000001, 1.0000002], {"1.0000001": 1, "1.0000002": 1}),
        ([None, None], {"(missing)": 2}),
        (range(40), {"≤ 9": 10, "> 9, ≤ 19": 10, "> 19, ≤ 29": 10, "> 29": 10}),
        (np.arange(12) / 7, {"≤ 0.4": 3, "> 0.4, ≤ 0.8": 3, "> 0.8, ≤ 1.2": 3, "> 1.2": 3}),
        ([0] * 90 + [*range(1, 12), np.inf, np.nan], {"≤ 0": 90, "> 0": 12, "(missing)": 1}),
        ([*range(22)] + [99] * 90, {"≤ 60": 22, "> 60": 90}),
        ([*range(12)] * 3, {str(code): 3 for code in range(12)}),
        ([*range(12), np.nan], {str(code): 1 for code in range(12)} | {"(missing)": 1}),
        (
            DAYS,
            {
                "≤ 2020-01-11": 10,
                "> 2020-01-11, ≤ 2020-01-21": 10,
                "> 2020-01-21, ≤ 2020-01-31": 10,
                "> 2020-01-31": 10,
            },
        ),
        (
            ["a"] * 20 + [f"id{i}" for i in range(30)] + [None],
            {"a": 20, "(other)": 30, "(missing)": 1},
        ),
    ],
)
def test_a_column_is_cut_into_named_slices(column, sizes):
    slicing = cut(pd.Series(column))
    assert list(zip(slicing.names, np.bincount(slicing.codes), strict=True)) == list(sizes.items())


@pytest.fixture(scope="module")
def noisy_north():
    """A tree, on rows whose labels are at random in the north."""
    X, y = blobs(900, shift=3)
    region = np.repeat(["east", "north", "south", "tiny"], [300, 200, 395, 5])
    y = np.where(region == "north", np.random.default_rng(1).integers(2, size=900), y)
    X = np.column_stack([X, region == "north"])
    return run(DecisionTreeClassifier(), X, y), region


def test_a_slice_that_is_overfitted_differs_in_loss_gap_and_leak(noisy_north):
    measured, region = noisy_north
    east, north, _, tiny = measured.summary(slices=pd.DataFrame({"region": region})).slices
    assert (north.column, north.value, north.rows) == ("region", "north", 200)
    assert {name: each.verdict for name, each in north.differences.items()} == {
        **dict.fromkeys(("heldout_loss", "gap", "audit", "false_positive_rate"), "higher"),
        **dict.fromkeys(("recall", "precision"), "lower"),
        "selection_rate": "cannot_tell",
    }
    assert east.differences["gap"].verdict == "lower"
    assert north.heldout_loss.interval[0] < 0.5 < north.heldout_loss.interval[1]
    assert north.audit.auc > 0.75 > 0.6 > east.audit.auc
    assert north.audit.exposure == pytest.approx(
        measured.summary().rows["exposure"][region == "north"].mean()
    )
    assert (tiny.rows, tiny.gap, tiny.audit, tiny.differences) == (5, None, None, {})
    assert "Too few rows" in tiny.reason


def test_a_slices_figures_are_those_of_its_rows(noisy_north):
    measured, region = noisy_north
    north = measured.summary(slices=pd.DataFrame({"region": region})).slices[1]
    losses, aucs = [], []
    for each in measured.evidence():
        heldout = ~each.trained & (region[each.rows] == "north")
        losses.append(each.losses[heldout].mean())
        for at, scores in zip(heldout, each.scores.columns, strict=True):
            aucs.append(roc_auc_score(each.labels[at], scores[at, 1]))
    found = (north.heldout_loss.mean, north.metrics["roc_auc"].heldout.mean)
    assert found == pytest.approx((np.mean(losses), np.mean(aucs)))


def test_a_slice_of_all_rows_repeats_the_runs_figures():
    X, y = line()
    found = run("knn", X, y).summary(slices=pd.DataFrame({"all": ["yes"] * len(y)}))
    (whole,) = found.slices
    assert whole.gap.mean == pytest.approx(found.gap.mean)
    assert whole.heldout_loss.interval == pytest.approx(found.heldout_loss.interval)
    assert (whole.metrics, whole.audit.auc) == (found.metrics, found.audit.auc)
    assert whole.differences == {}


def test_slices_at_random_seldom_differ_even_where_errors_are_few():
    X, y = blobs(600, shift=2)
    measured, generator = run(GaussianNB(), X, y, splits=4), np.random.default_rng(0)
    columns = pd.DataFrame(generator.choice(4, (600, 12), p=[0.05, 0.15, 0.3, 0.5]))
    tests = [d for s in measured.summary(slices=columns).slices for d in s.differences.values()]
    assert len(tests) > 130
    assert {each.verdict for each in tests} == {"cannot_tell"}
    assert np.mean([each.interval[0] < 0 < each.interval[1] for each in tests]) > 0.95


def test_a_slice_of_one_class_has_a_reason_for_its_auc(noisy_north):
    measured, _ = noisy_north
    found = measured.summary(slices=measured.summary().rows[["label"]])
    first, _ = found.slices
    assert first.gap == found.classes[0].gap
    assert "one class" in first.metrics["roc_auc"].reason
    assert first.metrics["brier"].heldout.mean > 0


def verdicts(found):
    return {each.verdict for part in found.slices for each in part.differences.values()}


@pytest.mark.slow
def test_a_small_slice_without_errors_makes_no_other_slice_differ():
    generator = np.random.default_rng(0)
    X = generator.normal(size=(1030, 2))
    y = (X[:, 0] > 0) ^ (generator.random(1030) < 0.05)
    options = {"supersamples": 1, "splits": 4, "pretrained_elsewhere": True}
    measured = run(lambda X, y, seed: lambda rows: rows[:, 0] > 0, X, y, **options)
    # Slices of 30 rows at random. One in five has no error.
    found = [measured.summary(slices=generator.permutation(1030) < 30) for _ in range(30)]
    assert sum(each.slices[1].heldout_loss.mean == 0 for each in found) >= 3
    assert sum(verdicts(each) != {"cannot_tell"} for each in found) <= 1


@pytest.mark.parametrize(("centred", "expected"), [(0, {"higher", "lower"}), (1, set())])
def test_predictions_that_depend_on_other_rows_get_no_verdict(centred, expected):
    X = np.random.default_rng(0).normal(size=(400, 2))

    def fit(X, y, seed):
        return lambda rows: rows[:, 0] > centred * rows[:, 0].mean()

    y = (X[:, 0] > 0) ^ (X[:, 1] > 0)
    found = run(fit, X, y, splits=2, pretrained_elsewhere=True).summary(slices=X[:, 1] > 0)
    assert verdicts(found) - {"cannot_tell"} == expected
