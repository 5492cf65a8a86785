"""Inputs that break similar tools."""

import copy

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from support import blobs, line, nearest, run, snapshot, summary, table, warned

from genbound import GenboundError


def with_one_seven(rows):
    X, y = blobs(rows, shift=12)
    y = 2 * y
    X[5], y[5] = -30, 7
    return X, y


def test_a_class_with_one_row_shifts_no_other_label():
    rows = summary(KNeighborsClassifier(1), *with_one_seven(60)).rows
    assert rows.loc[5, ["label", "train_loss", "heldout_loss"]].tolist() == [7, 0, 1]
    others = rows.drop(5)
    assert (others["heldout_loss"] == 0).all()
    assert (others["usual_prediction"] == others["label"]).all()


@pytest.mark.parametrize("preset", ["linear", "forest", "boosting", "knn", "mlp"])
def test_a_class_with_one_row_in_20000(preset):
    rows = summary(preset, *with_one_seven(20_000), supersamples=1, splits=2).rows
    assert rows.loc[5, "heldout_loss"] == 1
    assert rows["heldout_loss"].mean() < 0.01


@pytest.mark.slow
def test_a_training_that_sees_one_class_predicts_it():
    X, _ = blobs(200)
    y = np.isin(np.arange(200), [3, 50, 90, 170]).astype(int)
    finished = run(LogisticRegression(), X, y, supersamples=5, splits=30)
    plan, store = finished._folder.plan, finished._folder.store
    blind = []
    for training in plan.trainings:
        sample = plan.supersample(training.supersample, None)
        if not y[sample.rows[sample.trained(plan.coins(training))]].any():
            blind.append(store.read(training.key)["predictions"])
    assert blind
    assert not np.any(blind)
    assert warned(finished.summary())["one_class_training"].startswith(f"{len(blind)} trainings")


def test_labels_that_look_missing_are_labels(cli):
    frame = table(90).assign(label=["NA", "None", "EU"] * 30, a=["", *range(89)])
    frame.to_csv("regions.csv", index=False)
    with open("model.py", "w") as file:  # noqa: PTH123
        file.write(
            "def fit(X, y, seed):\n"
            "    assert X['a'].dtype.kind == 'f'\n"
            "    return lambda rows: [y[0]] * len(rows)\n"
        )
    result = cli(
        "measure", "regions.csv", "--target", "label", "--learner", "model.py:fit", "--jobs", 1,
        "--splits", 2, "--json",
    ).json  # fmt: skip
    assert result["rows"] == 90
    assert {c["label"]: c["rows"] for c in result["classes"]} == {"EU": 30, "NA": 30, "None": 30}


@pytest.mark.parametrize("coins", ["balanced", "independent"])
@pytest.mark.parametrize("data", [blobs, line])
def test_a_constant_learner_has_exactly_no_information(coins, data):
    result = summary(lambda X, y, seed: lambda rows: np.ones(len(rows)), *data(), coins=coins)
    assert len(result.bounds) == 11
    for bound in result.bounds.values():
        assert (bound.nats, bound.gap, bound.noise_floor, bound.std) == (0, 0, 0, 0)
    assert "no_better_than_baseline" in warned(result)
    assert "mostly_noise_floor" not in warned(result)


def test_random_guessing_is_all_noise_floor():
    def guess(X, y, seed):
        generator = np.random.default_rng(seed)
        return lambda rows: generator.integers(10, size=len(rows))

    result = summary(guess, blobs(600)[0], np.arange(600) % 10, splits=30)
    for name in ("fcmi", "difference_psi"):
        assert result.bounds[name].noise_floor == pytest.approx(result.bounds[name].gap, rel=0.15)
    assert result.bounds["fcmi"].gap > 1
    assert "mostly noise floor" in " ".join(str(result).split())
    assert not result.rows["flagged"].any()
    assert result.heldout_guarantee.risk > 0.9


@pytest.mark.slow
def test_nearest_neighbour_on_random_labels():
    X, y = blobs(400, shift=0)
    result = summary(KNeighborsClassifier(1), X, y, supersamples=5, splits=30)
    assert result.train_loss.mean == 0
    assert result.gap.mean == pytest.approx(0.5, abs=0.05)
    renamed = np.array(["zebra", "ant"])[y]
    other = summary(KNeighborsClassifier(1), X, renamed, supersamples=5, splits=30)
    assert (other.gap, other.bounds) == (result.gap, result.bounds)
    assert other.rows["p_value"].equals(result.rows["p_value"])


def test_a_fitted_warm_estimator_starts_afresh_and_is_unchanged():
    X, y = blobs(shift=0.3)
    fresh = SGDClassifier(warm_start=True, random_state=0)
    fitted = copy.deepcopy(fresh).fit(X, y)
    weights = fitted.coef_.copy()
    assert summary(fitted, X, y).to_dict() == summary(fresh, X, y).to_dict()
    assert np.array_equal(fitted.coef_, weights)
    assert not hasattr(fresh, "coef_")


@pytest.mark.parametrize(
    "wrap", [lambda step: step, lambda step: make_pipeline("passthrough", step)]
)
def test_a_frozen_estimator_needs_the_users_statement(wrap):
    X, y = blobs()
    learner = wrap(FrozenEstimator(KNeighborsClassifier(1).fit(*blobs(seed=1))))
    with pytest.raises(GenboundError, match="never saw these rows"):
        run(learner, X, y)
    stated = summary(learner, X, y, pretrained_elsewhere=True)
    assert stated.bounds["fcmi"].gap == 0
    assert "pretrained" in warned(stated)


def test_an_unknown_category_names_handle_unknown(cli, tmp_path):
    table().assign(town=["Oslo"] * 79 + ["Pisa"])[["town", "label"]].to_csv("t.csv", index=False)
    (tmp_path / "model.py").write_text(
        "from sklearn import linear_model, pipeline, preprocessing\n"
        "model = pipeline.make_pipeline(\n"
        "    preprocessing.OneHotEncoder(), linear_model.LogisticRegression())\n"
    )
    outcome = cli("measure", "t.csv", "--target", "label", "--learner", "model.py:model")
    assert outcome.code == 2
    assert "handle_unknown" in outcome.err


class WatchedScaler(StandardScaler):
    fitted_on = []  # noqa: RUF012

    def fit(self, X, y=None):
        self.fitted_on.append(X.index.tolist())
        return super().fit(X, y)


def test_a_pipeline_is_fitted_on_training_rows_alone_in_pair_order():
    frame = table().assign(town=["Oslo", "Pisa"] * 40)
    steps = (WatchedScaler(), list("abc")), (OneHotEncoder(handle_unknown="ignore"), ["town"])
    finished = run(make_pipeline(make_column_transformer(*steps), LinearSVC()), frame, "label")
    plan = finished._folder.plan
    repeat, relabelled = (plan.splits(0)[-1], plan.trainings[0]), plan.trainings[0]
    assert WatchedScaler.fitted_on == [
        [
            pair[int(coin)]
            for pair, coin in zip(plan.pairs[t.supersample], plan.coins(t), strict=True)
        ]
        for t in (*plan.trainings, *repeat, relabelled)
    ]


@pytest.mark.slow
def test_one_worker_and_two_agree():
    X, y = blobs(shift=0.5)
    one, two = (run(RandomForestClassifier(5), X, y, jobs=jobs) for jobs in (1, 2))
    assert one.summary().to_dict() == two.summary().to_dict()
    assert one.summary().rows.equals(two.summary().rows)
    seeds = {training.seed for training in one._folder.plan.trainings}
    assert len(seeds) == 20
    assert max(seeds) < 2**31


def changed_cell():
    frame = table()
    frame.loc[7, "b"] += 1e-4
    return frame


@pytest.mark.parametrize(
    ("learner", "frame", "options", "named"),
    [
        (
            RandomForestClassifier(2, max_features=1.0),
            table(),
            {},
            "max_features was 1, is now 1.0",
        ),
        (LogisticRegression(), table(), {}, "LogisticRegression"),
        (RandomForestClassifier(2, max_features=1), changed_cell(), {}, "data.features.b"),
        (RandomForestClassifier(2, max_features=1), table(), {"seed": 1}, "seed was 0"),
    ],
)
def test_a_folder_with_other_work_is_refused_untouched(tmp_path, learner, frame, options, named):
    run(RandomForestClassifier(2, max_features=1), table(), "label", out=tmp_path, splits=2)
    before = snapshot(tmp_path)
    with pytest.raises(GenboundError, match=named):
        run(learner, frame, "label", out=tmp_path, splits=2, **options)
    assert snapshot(tmp_path) == before


def test_copied_rows_get_a_warning_and_stay():
    X, y = blobs()
    result = summary(nearest, np.tile(X, (2, 1)), np.tile(y, 2))
    assert "both sides of a split" in warned(result)["duplicate_rows"]
    assert result.heldout_guarantee.risk is None
    assert result.heldout_guarantee.doubts == ["duplicate_rows"]
    assert "duplicate_rows" in result.heldout_guarantee.statement
    assert len(result.rows) == 240


def test_lightgbm_on_categories_and_gaps():
    frame = table(200).assign(town=pd.Categorical(["Oslo", "Pisa", None, "Oslo"] * 50))
    frame.loc[::7, "a"] = np.nan
    assert (
        summary(LGBMClassifier(n_estimators=10, verbose=-1), frame, "label").heldout_loss.mean < 0.3
    )


def test_sparse_rows_give_what_dense_rows_give():
    X, y = blobs()
    dense, thin = (summary(KNeighborsClassifier(3), each, y) for each in (X, sparse.coo_array(X)))
    assert dense.to_dict() == thin.to_dict()


def test_rows_keep_the_index_of_x():
    frame = table()
    frame.index = pd.MultiIndex.from_product([list("wxyz"), range(20)], names=["site", "visit"])
    assert summary("knn", frame, "label").rows.index.equals(frame.index)
