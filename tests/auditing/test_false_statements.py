"""Audits of models whose truth is known, in which a statement could easily be false."""

import numpy as np
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsRegressor
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from support import warned

import genbound

pytestmark = pytest.mark.filterwarnings("ignore::genbound.GenboundWarning")


def numbers(rows, seed, noise=1.0, shift=0.0):
    generator = np.random.default_rng(seed)
    X = generator.normal(shift, size=(rows, 5))
    return X, X[:, 0] + X[:, 1] + noise * generator.normal(size=rows)


def classes(rows, seed, shift=0.0):
    X, y = numbers(rows, seed, shift=shift)
    return X, 1 * (y > 0)


def rare(rows, seed, share=0.02):
    X, _ = numbers(rows, seed)
    return X, 1 * (np.random.default_rng(seed + 99).random(rows) < 2 * share * (X[:, 0] > 0))


def tree():
    return DecisionTreeClassifier(random_state=0)


def audit(model, train, test=(), **options):
    return genbound.audit(model, *train, *test, jobs=1, progress=False, **options)


def finding(summary, topic):
    return next(each for each in summary.findings if each.topic == topic)


def test_another_learners_leakage_is_in_no_figure_and_no_comparison():
    train, test = classes(400, 0), classes(300, 1, shift=0.8)
    wrong = audit(tree().fit(*train), train, test, learner=LogisticRegression())
    assert wrong.summary().audit.auc is None
    assert finding(wrong.summary(), "overfitting").level == "unknown"
    text = str(genbound.compare(wrong, audit(LogisticRegression().fit(*train), train, test)))
    assert "attack estimated" in text
    assert "memorized" not in text


def test_rows_that_were_not_judged_are_not_counted_as_safe():
    train = numbers(400, 0)
    model = DecisionTreeRegressor(random_state=0).fit(*train)
    shifted = audit(model, train, numbers(300, 1, shift=1)).summary()
    assert shifted.audit.exposed is None
    assert "exposed: 0" not in str(shifted)
    assert audit(model, train, numbers(99, 1)).summary().audit.exposed > 390


@pytest.mark.parametrize("seed", range(4))
def test_ten_test_rows_do_not_clear_a_tree(seed):
    train = classes(400, seed)
    summary = audit(tree().fit(*train), train, classes(10, 50 + seed)).summary()
    assert finding(summary, "leakage").level != "none"


def test_a_leak_within_a_rare_class_counts():
    train = rare(2000, 0)
    summary = audit(tree().fit(*train), train, rare(1000, 1)).summary()
    assert finding(summary, "leakage").level == "serious"


@pytest.mark.parametrize("seed", range(3))
def test_a_test_table_with_few_rare_rows_does_not_clear_a_tree(seed):
    train = rare(800, 2 * seed)
    summary = audit(tree().fit(*train), train, rare(200, 2 * seed + 1)).summary()
    assert finding(summary, "leakage").level != "none"


def test_small_losses_do_not_hide_a_wrong_learner():
    train = numbers(400, 0, noise=0.02)
    model = KNeighborsRegressor(weights="distance").fit(*train)
    summary = audit(model, train, learner=LinearRegression()).summary()
    assert "unlike_references" in warned(summary)
    assert finding(summary, "leakage").level == finding(summary, "overfitting").level == "unknown"


def test_a_tenth_fewer_rows_do_not_make_the_references_unlike_the_model():
    train = classes(1500, 0)
    model = HistGradientBoostingClassifier(max_iter=15, max_leaf_nodes=64, min_samples_leaf=5)
    assert not warned(audit(model.fit(*train), train, references=20).summary())


def test_the_shared_page_does_not_place_a_lone_positive_row():
    train, (X, _) = rare(2000, 0, share=0.1), numbers(150, 1)
    test = X, 1 * (np.arange(150) == X[:, 0].argmax())
    summary = audit(LogisticRegression().fit(*train), train, test).summary()
    assert summary.calibration.heldout
    assert not summary.to_dict(rows=False)["calibration"]["heldout"]


@pytest.mark.parametrize("rows", [15, 40])
def test_a_shift_in_few_test_rows_is_neither_a_leak_nor_overfitting(rows):
    X, y = classes(rows, 1)
    summary = audit(
        LogisticRegression().fit(*classes(400, 7)), classes(400, 0), (X, 1 - y)
    ).summary()
    assert finding(summary, "leakage").level == "unknown"
    assert "It overfits" not in finding(summary, "overfitting").statement


def test_a_tree_that_was_fitted_on_seven_rare_test_rows_is_found_out():
    train, (X, _) = rare(2000, 0, share=0.01), numbers(500, 1)
    test = X, 1 * np.isin(np.arange(500), np.flatnonzero(X[:, 0] > 0)[::37])
    model = tree().fit(np.r_[train[0], X], np.r_[train[1], test[1]])
    assert audit(model, train, test).summary().heldout_guarantee.doubts == ["saw_test_rows"]
