"""A run's figures, against plain loops over its stored predictions."""

import json
import math
import threading

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, special, stats
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression, RidgeClassifier
from sklearn.metrics import mutual_info_score
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from support import SMALL, blobs, line, nearest, run, summary, warned

import genbound
from genbound import GenboundError
from genbound.data.builtin import flipped_breast_cancer


def stored(finished, supersample):
    """Pairs, coins (splits, n) and predictions (splits, rows)."""
    trainings = list(finished.evidence())[supersample]
    return trainings.rows.reshape(-1, 2), trainings.coins, trainings.predictions


def kl_inverse(p, c):
    def excess(q):
        return special.rel_entr(p, q) + special.rel_entr(1 - p, 1 - q) - c

    return optimize.brentq(excess, p, 1 - 1e-15)


@pytest.mark.parametrize("coins", ["balanced", "independent"])
def test_the_published_estimate(coins):
    X, y = blobs(60, shift=0.7)
    finished = run(DecisionTreeClassifier(max_depth=3), X, y, coins=coins, supersamples=3)
    bounds, gaps, ones = [], [], []
    for k in range(3):
        pairs, coin, predictions = stored(finished, k)
        predictions = predictions.reshape(10, 30, 2)
        codes = 2 * predictions[..., 0] + predictions[..., 1]
        nats = [mutual_info_score(coin[:, i], codes[:, i]) for i in range(30)]
        bounds.append(np.mean(np.sqrt(2 * np.array(nats))))
        wrong, trained = predictions != y[pairs], np.stack([~coin, coin], axis=2)
        gaps.append(wrong[~trained].mean() - wrong[trained].mean())
        ones.append(wrong[~trained & (y[pairs] == 1)].mean())
    result = finished.summary()
    assert result.bounds["fcmi"].gap == pytest.approx(np.mean(bounds), abs=1e-7)
    assert result.bounds["fcmi"].std == pytest.approx(np.std(bounds), abs=1e-7)
    assert (result.gap.mean, result.gap.std) == pytest.approx((np.mean(gaps), np.std(gaps)))
    assert result.classes[1].heldout_loss.mean == pytest.approx(np.mean(ones))
    assert (coin.sum(axis=0) == 5).all() == (coins == "balanced")


@pytest.mark.slow
@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 10**6),
    rows=st.integers(10, 40),
    splits=st.sampled_from([2, 4, 10, 14]),
    depth=st.sampled_from([1, 2, None]),
    kind=st.sampled_from(["labels", "regression", "groups", "own loss"]),
)
def test_every_samplewise_bound_is_at_least_the_gap(seed, rows, splits, depth, kind):
    X, y = blobs(2 * rows, seed=seed, shift=0.5)
    y[:2] = 0, 1
    learner, options = DecisionTreeClassifier(max_depth=depth), {}
    if kind == "regression":
        learner, y = DecisionTreeRegressor(max_depth=depth), X[:, 0] ** 2
    elif kind == "groups":
        options["groups"] = np.minimum(np.arange(2 * rows) * 2 // 3, rows)
    elif kind == "own loss":
        options["loss"] = lambda labels, said: (labels != said) * np.where(labels, 0.9, 0.2)
    result = summary(learner, X, y, seed=seed, splits=splits, **options)
    assert len(result.bounds) >= 9
    for name, bound in result.bounds.items():
        assert bound.gap >= result.gap.mean - 1e-15, name
        tightest = "pooled_psi" if name.startswith("pooled") else "difference_psi"
        assert result.bounds[tightest].gap <= bound.gap + 1e-9, name


def test_the_guarantee_counts_pairs_not_trainings():
    X, y = blobs(200)
    finished, errors = run(nearest, X, y, delta=0.1), []
    for k in range(2):
        pairs, coin, predictions = stored(finished, k)
        wrong = predictions.reshape(10, 100, 2) != y[pairs]
        errors += np.where(coin, wrong[..., 0], wrong[..., 1]).sum(axis=1).tolist()
    result = finished.summary()
    expected = genbound.bounds.mean_clopper_pearson(errors, n=100, delta=0.1)
    assert result.heldout_guarantee.risk == pytest.approx(expected)
    assert stats.beta.isf(0.1, np.mean(errors) + 1, 100 - np.mean(errors)) < expected
    shown = float(result.heldout_guarantee.statement.rsplit(" ", 1)[1].rstrip("."))
    assert expected <= shown < expected + 0.001


def test_a_scale_chosen_from_the_labels_is_paid_for():
    X, y = line(400)
    chosen = summary(LinearRegression(), X, y)
    scale = chosen.to_dict()["loss"]["scale"]
    assert scale / 2 < np.percentile(abs(y - np.median(y)), 95) <= scale == 8
    own = summary(LinearRegression(), X, y, loss_scale=scale)
    assert own.heldout_loss == chosen.heldout_loss
    for result, delta in ((own, 0.05), (chosen, 0.05 / 40)):
        expected = kl_inverse(own.heldout_loss.mean, (1 - math.log(delta)) / 200)
        assert result.heldout_guarantee.risk == pytest.approx(expected)
    small = summary(LinearRegression(), X, y / 64)  # 2^-3 gets the same share as 2^3
    assert small.heldout_guarantee.risk == pytest.approx(expected)
    assert "rounded losses" in chosen.bounds["fcmi"].information


@pytest.mark.parametrize(
    ("loss", "power"), [("absolute", 1), ("squared", 2), (lambda a, b: abs(a - b), 1)]
)
def test_clipping_is_counted(loss, power):
    X, y = line()
    zero = DummyRegressor(strategy="constant", constant=0)
    result = summary(zero, X, y, loss=loss, loss_scale=2)
    assert result.heldout_loss.mean == pytest.approx(np.mean(np.minimum(abs(y) / 2, 1) ** power))
    assert result.to_dict()["loss"]["clipped_share"] == pytest.approx(np.mean(abs(y) > 2))
    assert "much_clipped" in warned(result)


def test_groups_stay_whole_and_count_equally():
    groups = np.repeat(np.arange(20), [1, 9] * 10)
    y = (np.bincount(groups)[groups] == 1).astype(int)

    def say_zero(X, labels, seed):
        seen = X[:, 0].astype(int)
        assert len(set(seen)) == 10
        assert all((seen == group).sum() == (groups == group).sum() for group in seen)
        return lambda rows: np.zeros(len(rows))

    result = summary(say_zero, groups[:, None], y, groups=groups)
    assert (result.n, result.heldout_loss.mean) == (10, 0.5)
    expected = kl_inverse(0.5, (1 - math.log(0.05)) / 10)
    assert result.heldout_guarantee.risk == pytest.approx(expected)


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_with_errors_in_the_large_groups_the_loss_on_rows_is_shown_too(task):
    groups = np.repeat(np.arange(200), [50] * 4 + [1] * 196)
    y = (groups < 4).astype(int)
    options = {"task": task, "loss_scale": 1 if task == "regression" else None}
    zero = lambda X, y, seed: lambda rows: np.zeros(len(rows))  # noqa: E731
    result = summary(zero, blobs(len(y))[0], y, groups=groups, **options)
    assert result.heldout_loss.mean == pytest.approx(4 / 200)
    assert result.to_dict()["by_row"]["heldout_loss"]["mean"] == pytest.approx(200 / 396)
    assert result.heldout_guarantee.risk < 0.1
    for words in ("for a new group", "groups weigh equally", "0.505, which has no guarantee"):
        assert words in result.heldout_guarantee.statement


@pytest.mark.parametrize(
    "numbered",
    [lambda row: row, lambda row: (row - row.mean()) / row.std(), lambda row: 10**6 - 7 * row],
    ids=["row number", "standardized", "falling"],
)
def test_a_sorted_table_with_its_row_number_gets_no_guarantee(numbered):
    X, y = blobs(200, shift=0)
    result = summary(DecisionTreeClassifier(), np.c_[X, numbered(np.arange(200))], np.sort(y))
    assert result.heldout_loss.mean < 0.05
    assert result.heldout_guarantee.risk is None
    assert result.heldout_guarantee.doubts == ["id_column"]
    assert "withheld (id_column)" in result.heldout_guarantee.statement


def test_a_row_id_that_an_old_format_stored_without_doubt_casts_it_on_opening(tmp_path):
    X, y = blobs()
    run(DecisionTreeClassifier(), np.c_[X, np.arange(120)], y, splits=2, out=tmp_path)
    manifest = json.loads((tmp_path / "run.json").read_text())
    assert manifest["cautions"] == [{"type": "id_among_features", "columns": [3]}]
    manifest["cautions"] = [{"name": "id_column", "message": "An ID.", "doubts_guarantee": False}]
    assert genbound.load(tmp_path).summary().heldout_guarantee.doubts == []
    (tmp_path / "run.json").write_text(json.dumps(manifest | {"format_version": 2}))
    assert genbound.load(tmp_path).summary().heldout_guarantee.doubts == ["id_column"]


@pytest.mark.slow
def test_the_demos_guarantee_is_close_to_a_single_models():
    result = genbound.measure("forest", flipped_breast_cancer()[0], **SMALL).summary()
    errors = result.heldout_loss.mean * result.n
    single = stats.beta.isf(0.05, errors + 1, result.n - errors)
    assert single < result.heldout_guarantee.risk < single + 0.01
    assert result.heldout_guarantee.risk <= 0.120


@pytest.mark.slow
def test_the_guarantee_covers_the_true_risk():
    class Seen:
        risks = None

    def threshold(X, y, seed):
        cut = (X[y == 0].mean() + X[y == 1].mean()) / 2
        Seen.risks.append((stats.norm.sf(cut) + stats.norm.cdf(cut - 1.5)) / 2)
        return lambda rows: (rows[:, 0] > cut).astype(int)

    # The rule knows beforehand which class lies above the cut.
    options = {"supersamples": 1, "splits": 2, "delta": 0.2, "pretrained_elsewhere": True}
    failures = 0
    for seed in range(40):
        Seen.risks = []
        result = summary(threshold, *blobs(200, 1, seed), **options)
        failures += result.heldout_guarantee.risk < np.mean(Seen.risks)
    assert failures <= stats.binom.ppf(0.999, 40, 0.2)


def test_a_planted_label_is_flagged_and_suspect():
    X, y = blobs(100, shift=8)
    y[17] ^= 1
    rows = summary(nearest, X, y, supersamples=3).rows
    assert rows.loc[17, "memorization"] == 1
    assert rows.loc[17, "p_value"] == pytest.approx(math.comb(10, 5) ** -3)
    assert rows.index[rows["flagged"]].tolist() == rows.index[rows["suspect"]].tolist() == [17]


def test_flagging_needs_significance_too():
    X, y = blobs(100, shift=8)
    y[17] ^= 1
    result = summary(nearest, X, y, supersamples=1, splits=2)
    assert "too_few_splits" in warned(result)
    row = result.rows.loc[17]
    assert (row["memorization"], row["p_value"], row["flagged"]) == (1, 0.5, False)


def test_a_row_never_sampled_has_no_score():
    result = summary(nearest, *blobs(100), n=10, supersamples=1)
    unscored = result.rows[result.rows["times_heldout"] == 0]
    assert len(unscored) == 80
    assert unscored[["memorization", "p_value", "usual_prediction"]].isna().all(axis=None)
    assert not unscored[["flagged", "suspect"]].any(axis=None)
    assert result.to_dict()["memorization"]["scored_share"] == 0.2
    assert "small_sample" in warned(result)


@pytest.mark.parametrize(
    "reference",
    [
        np.median,
        lambda column: np.roll(column, 1),
        lambda column: np.median(column.reshape(-1, 20), axis=1).repeat(20),
    ],
)
def test_predictions_that_use_other_rows_get_no_guarantee(reference):
    def transductive(X, y, seed):
        return lambda rows: (rows[:, 0] > reference(rows[:, 0])).astype(int)

    result = summary(transductive, *blobs())
    assert result.heldout_guarantee.risk is None
    assert "predictions_not_rowwise" in warned(result)


def test_a_loss_that_uses_other_rows_is_refused():
    with pytest.raises(GenboundError, match="other rows"):
        run(LinearRegression(), *line(), loss=lambda a, b: abs(a - b) / abs(a - b).max())


def test_an_ordinary_run_has_no_warning():
    assert summary(nearest, *blobs(200), splits=30).warnings == []


MEMORY = {}


def hoard(memory, X, y):
    memory.update(zip(X[:, 0], y, strict=True))
    return lambda rows: [memory.get(value, 0) for value in rows[:, 0]]


def hoard_in_a_global(X, y, seed):
    return hoard(MEMORY, X, y)


class Hoarder:
    def __init__(self):
        self.memory = {}

    def describe(self):
        return {}

    def fit(self, X, y, *, seed):
        self.predict = hoard(self.memory, X, y)
        return self


def hoard_in_a_closure():
    memory = {}
    return lambda X, y, seed: hoard(memory, X, y)


@pytest.mark.parametrize("learner", [hoard_in_a_global, hoard_in_a_closure(), Hoarder()])
def test_no_state_passes_from_one_training_to_the_next(learner):
    X, y = blobs(shift=0)
    assert summary(learner, X, y).heldout_loss.mean == pytest.approx(y.mean())
    assert not MEMORY


def test_a_learner_that_cannot_be_copied_puts_the_guarantee_in_doubt():
    lock = threading.Lock()
    result = summary(lambda X, y, seed: lock and nearest(X, y, seed), *blobs())
    assert result.heldout_guarantee.doubts == ["shared_learner"]


def three_classes():
    generator = np.random.default_rng(0)
    y = np.arange(150) % 3
    X = generator.normal(size=(150, 3)) + 4 * np.eye(3)[y]
    y[[4, 20]] = 0, 1
    return X, np.array(["a", "b", "c"])[y]


def test_label_quality_is_the_labels_mean_probability_while_held_out():
    X, y = three_classes()
    finished, sums = run(LogisticRegression(), X, y), np.zeros((150, 3))
    for trainings in finished.evidence():
        for trained in trainings.trained:
            fit, out = trainings.rows[trained], trainings.rows[~trained]
            sums[out] += LogisticRegression().fit(X[fit], y[fit]).predict_proba(X[out]) / 10
    result = finished.summary()
    expected = sums[np.arange(150), np.unique(y, return_inverse=True)[1]]
    np.testing.assert_allclose(result.rows["label_quality"], expected, atol=1e-5)
    assert result.rows["suggested_label"].tolist() == ["abc"[c] for c in sums.argmax(axis=1)]
    assert result.to_dict()["label_quality"] == {"basis": "probabilities", "reason": None}


@pytest.mark.parametrize(
    ("learner", "basis"), [(RidgeClassifier(), "margins"), (nearest, "predictions")]
)
def test_without_probabilities_labels_are_ranked_all_the_same(learner, basis):
    result = summary(learner, *three_classes())
    record = result.to_dict()["label_quality"]
    assert record["basis"] == basis
    assert record["reason"]
    assert set(result.rows["label_quality"].nsmallest(2).index) == {4, 20}
    assert result.rows.loc[[4, 20], "suggested_label"].tolist() == ["b", "c"]


def test_a_wrong_number_has_the_lowest_label_quality():
    X, y = line()
    y[9] += 7
    rows = summary(LinearRegression(), X, y).rows
    assert rows["label_quality"].idxmin() == 9
    assert rows.loc[9, "suggested_label"] == pytest.approx(3 * X[9, 0], abs=0.5)


def test_the_brier_score_gets_the_bounds_and_the_guarantee_for_any_loss():
    X, y = blobs(200)
    result = summary(LogisticRegression(), X, y, loss="brier", vc_dimension=4, flips=4)
    expected = kl_inverse(result.heldout_loss.mean, (1 - math.log(0.05)) / 100)
    assert result.heldout_guarantee.risk == pytest.approx(expected)
    assert "rounded losses" in result.bounds["fcmi"].information
    assert "probabilities" in result.to_dict()["not_applicable"]["vc"]


def test_probabilities_can_overfit_while_the_labels_never_change():
    class Hesitant(ClassifierMixin, BaseEstimator):
        def fit(self, X, y):
            self.classes_, self.seen = np.arange(2), dict(zip(X[:, 0], y, strict=True))
            return self

        def predict(self, X):
            return np.zeros(len(X), int)

        def predict_proba(self, X):
            ones = np.array([0.49 * self.seen.get(value, 0.5) for value in X[:, 0]])
            return np.c_[1 - ones, ones]

    result = summary(Hesitant(), *blobs(10), loss="brier", exact=True, supersamples=1, splits=None)
    assert result.gap.mean > 0.1
    assert min(bound.gap for bound in result.bounds.values()) >= result.gap.mean


@pytest.mark.parametrize(("shift", "warns"), [(1.2, False), (0, True)])
def test_class_weights_on_a_rare_class_are_not_called_useless(shift, warns):
    y = (np.arange(2000) < 40).astype(int)
    X = np.random.default_rng(0).normal(size=(2000, 3)) + shift * y[:, None]
    result = summary(LogisticRegression(class_weight="balanced"), X, y, supersamples=1, splits=4)
    assert result.heldout_loss.mean > 0.1
    assert ("no_better_than_baseline" in warned(result)) == warns
