"""Whatever `cross_validate` can run, `measure` can."""

import inspect

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import sklearn
from catboost import CatBoostClassifier
from imblearn.ensemble import BalancedRandomForestClassifier
from imblearn.over_sampling import SMOTE
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from lightgbm import LGBMClassifier
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin, is_classifier
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.utils import all_estimators, get_tags
from support import blobs, line, run, table, warned
from xgboost import XGBClassifier

import genbound
from genbound import GenboundError
from genbound.data.source import as_dataset
from genbound.learners.resolve import resolve_learner

TWO = {"supersamples": 1, "splits": 2}
X, Y = blobs(80, shift=3)
WORDS = np.array(["no", "yes"])[Y]
GROUPS = np.arange(80) // 4


def heldout(learner, X=X, y=Y, **options):
    return run(learner, X, y, **TWO | options).summary().heldout_loss.mean


def fitted(learner, seed=0):
    return resolve_learner(learner, as_dataset(X, Y, task=None)).learner.fit(X, Y, seed=seed).model


CHEAP = {"n_estimators": 2, "max_iter": 5, "cv": 2, "n_components": 1, "max_subpopulation": 20}
ESTIMATORS = dict(all_estimators(type_filter=["classifier", "regressor"]))


@pytest.mark.parametrize("name", ESTIMATORS)
def test_each_of_scikit_learns_estimators_runs(name):
    """None is left out. Those for several targets get y as a column."""
    cls, generator = ESTIMATORS[name], np.random.default_rng(0)
    inner = LogisticRegression() if issubclass(cls, ClassifierMixin) else Ridge()
    takes = inspect.signature(cls).parameters
    settings = {key: value for key, value in CHEAP.items() if key in takes}
    if "estimators" in takes:
        settings["estimators"] = [("inner", inner)]
    elif "estimator" in takes and "AdaBoost" not in name and "RANSAC" not in name:
        settings["estimator"] = inner
    estimator = cls(**settings, **({"radius": 9} if "radius" in takes else {}))
    rows = generator.integers(3, size=(60, 6)).astype(float)
    rows = rows[:, :1] if name == "IsotonicRegression" else rows
    y = np.array(["a", "b"], object)[np.arange(60) % 2]
    y = y if is_classifier(estimator) else rows[:, 0] + generator.uniform(1, 2, 60)
    y = y if get_tags(estimator).target_tags.single_output else np.arange(60)[:, None] % 2
    assert run(estimator, rows, y, **TWO).evidence()


def boosters():
    return {
        "XGBoost": XGBClassifier(n_estimators=3),
        "LightGBM": LGBMClassifier(n_estimators=3, min_child_samples=3, verbose=-1),
        "CatBoost": CatBoostClassifier(iterations=5, depth=2, verbose=0),
        "imbalanced-learn": BalancedRandomForestClassifier(5),
    }


@pytest.mark.parametrize("library", boosters())
def test_other_libraries_take_any_labels_and_leave_no_files(library, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for labels in (WORDS, Y == 1, np.r_[2, 7 * Y[1:]]):  # one training in two lacks class 2
        assert heldout(boosters()[library], y=labels) < 0.3
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("library", "threads"),
    [("XGBoost", "n_jobs"), ("LightGBM", "n_jobs"), ("CatBoost", "thread_count")],
)
def test_other_libraries_get_a_seed_and_one_thread(library, threads):
    first, again, other = (fitted(boosters()[library], seed).get_params() for seed in (1, 1, 2))
    assert first["random_state"] == again["random_state"] != other["random_state"]
    assert first[threads] == 1


def test_catboost_with_categories_keeps_its_seed_and_starts_afresh():
    rows = pd.DataFrame({"town": np.array(["Oslo", "Pune"])[Y]})
    model = CatBoostClassifier(
        iterations=5, cat_features=["town"], random_seed=3, verbose=0, allow_writing_files=False
    )
    assert heldout(make_pipeline(FunctionTransformer(), model), rows) == 0
    assert heldout(model.fit(rows, 1 - Y), rows) == 0
    held = run(lambda X, y, seed: model, rows, Y, **TWO).summary()
    assert "CatBoostClassifier" in warned(held)["fitted_part"]


def test_a_sampler_sees_training_rows_alone():
    assert heldout(make_sampling_pipeline(SMOTE(k_neighbors=2), LogisticRegression())) < 0.1


def test_the_error_that_remains_is_named_and_not_the_labels():
    with pytest.raises(GenboundError, match="X has text"):
        heldout(XGBClassifier(), pd.DataFrame({"a": WORDS.astype(object)}), WORDS)


def test_a_weight_for_one_label_never_lands_on_another():
    weighted = XGBClassifier(n_estimators=1, class_weight={1: 5})
    with pytest.raises(GenboundError, match="labels 0, 1, 2"):
        heldout(weighted, y=Y + 1)


def test_skorch():
    skorch, nn = pytest.importorskip("skorch"), pytest.importorskip("torch.nn")
    usual = {"max_epochs": 5, "lr": 0.3, "verbose": 0, "train_split": None, "batch_size": 8}
    rows = (X - 1.5).astype(np.float32)

    def classifier(module, **sizes):
        return skorch.NeuralNetClassifier(module, criterion=nn.CrossEntropyLoss, **usual, **sizes)

    network = classifier(nn.Linear, module__in_features=3, module__out_features=3)
    labels = np.array(["maybe", *WORDS[1:]])
    first, again = (run(network, rows, labels, **TWO).summary() for _ in range(2))
    assert first.heldout_loss.mean < 0.1
    assert first.to_dict() == again.to_dict()
    assert not {"fitted_part", "learner_warnings"} & warned(first).keys()

    built = classifier(nn.Linear(3, 2))
    assert "fitted_part" in warned(run(built, rows, Y, **TWO).summary())
    with pytest.raises(GenboundError, match="stays fitted"):
        run(built.fit(rows, Y), rows, Y, **TWO)
    with pytest.raises(GenboundError, match="float32"):
        run(network, X, labels, **TWO)

    rows, y = (each.astype(np.float32) for each in line())
    sizes = {"module__in_features": 2, "module__out_features": 1}
    assert heldout(
        skorch.NeuralNetRegressor(nn.Linear, **usual | {"lr": 0.05}, **sizes), rows, y[:, None]
    ) < 1.2 * heldout(Ridge(), rows, y)


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_a_precomputed_kernel_is_cut_both_ways(form):
    rows, y = blobs(80, shift=0.7)
    search = GridSearchCV(SVC(kernel="precomputed"), {"C": [1]}, cv=2)
    assert heldout(search, form(rows @ rows.T), y) == heldout(SVC(kernel="linear"), rows, y) > 0
    with pytest.raises(GenboundError, match="square X"):
        heldout(search, rows, y)


def test_a_training_sees_no_distance_to_a_heldout_row():
    class Watched(KNeighborsClassifier):
        def fit(self, X, y):
            self.seen_ = set(X.toarray()[0] % 100)
            assert self.seen_ == set(X.toarray()[:, 0] // 100)
            return self

        def predict(self, X):
            assert set(X.toarray()[0] % 100) == self.seen_
            return np.zeros(X.shape[0], int)

    places = np.arange(80)
    assert heldout(
        Watched(metric="precomputed"), sparse.csr_matrix(100.0 * places[:, None] + places)
    )


class WatchedFolds(GroupKFold):
    def split(self, X, y=None, groups=None):
        np.testing.assert_array_equal(groups, np.asarray(X)[:, 0])
        return super().split(X, y, groups)


@pytest.mark.parametrize("place", ["alone", "in a pipeline", "deep inside", "routed"])
def test_the_training_rows_groups_reach_a_splitter(place):
    search = GridSearchCV(LogisticRegression(), {"C": [1]}, cv=WatchedFolds(2))
    learner = {
        "in a pipeline": make_pipeline(FunctionTransformer(), search),
        "deep inside": CalibratedClassifierCV(LogisticRegression(), cv=WatchedFolds(2)),
    }.get(place, search)
    with sklearn.config_context(enable_metadata_routing=place == "routed"):
        assert heldout(learner, np.c_[GROUPS, X], groups=GROUPS) < 0.2


class Asking(ClassifierMixin, BaseEstimator):
    def fit(self, X, y, groups=None, sample_weight=None):
        np.testing.assert_array_equal(np.c_[groups, sample_weight], X)
        self.asked_ = True
        return self

    def predict(self, X):
        return np.zeros(len(X), int)


def asking(X, y, seed, *, groups, sample_weight=None):
    return Asking().fit(X, y, groups, sample_weight)


@pytest.mark.parametrize("learner", [Asking(), make_pipeline("passthrough", Asking()), asking])
def test_groups_and_weights_reach_whoever_names_them(learner):
    weights = np.arange(1.0, 81)
    assert heldout(learner, np.c_[GROUPS, weights], groups=GROUPS, sample_weight=weights)


def test_an_option_named_groups_is_left_alone():
    def fit(X, y, seed, groups=1):
        return lambda rows: np.full(len(rows), groups)

    assert heldout(fit, groups=GROUPS) > 0


@pytest.mark.parametrize("kind", ["preset", "search", "routed"])
def test_weights_change_what_is_learned(kind):
    with sklearn.config_context(enable_metadata_routing=kind == "routed"):
        model = DummyClassifier()
        if kind == "routed":
            learner = make_pipeline(
                FunctionTransformer(), model.set_fit_request(sample_weight=True)
            )
        else:
            search = GridSearchCV(make_pipeline(StandardScaler(), model), {}, cv=2)
            learner = "linear" if kind == "preset" else search
        rare = (np.arange(80) % 4 == 0).astype(int)
        assert heldout(learner, 0 * X, rare, sample_weight=1 + 99 * rare) == pytest.approx(0.75)


@pytest.mark.parametrize("learner", ["knn", KNeighborsClassifier(), lambda X, y, seed: len])
def test_weights_are_never_dropped_in_silence(learner):
    with pytest.raises(GenboundError, match="weights"):
        heldout(learner, sample_weight=np.ones(80))


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.Table])
def test_a_learner_gets_the_kind_of_table_that_was_given(kind):
    def columns(rows):
        assert isinstance(rows, kind)
        return np.column_stack([rows[name] for name in "abc"])

    def fit(rows, y, seed):
        model = LogisticRegression().fit(columns(rows), y)
        return lambda rows: model.predict(columns(rows))

    given = (pa.table if kind is pa.Table else kind)(table().to_dict("list"))
    expected = heldout(LogisticRegression(), table(), "label")
    pipeline = make_pipeline(FunctionTransformer(columns), LogisticRegression())
    assert heldout(fit, given, "label") == heldout(pipeline, given, "label") == expected
    assert heldout("linear", given, "label") == heldout("linear", table(), "label")


@pytest.mark.slow
def test_scikit_learns_settings_reach_the_workers():
    by_name = make_column_transformer(("passthrough", ["a", "b"]))
    pipeline = make_pipeline(StandardScaler(), by_name, LogisticRegression())
    with sklearn.config_context(transform_output="pandas"):
        assert heldout(pipeline, table(), "label", jobs=2) == heldout(pipeline, table(), "label")


def test_a_returned_model_keeps_the_settings_that_it_was_fitted_under():
    by_name = make_column_transformer(("passthrough", ["x0"]))
    with sklearn.config_context(transform_output="pandas"):
        model = fitted(make_pipeline(StandardScaler(), by_name, LogisticRegression()))
    assert np.mean(model.predict(X) == Y) > 0.8


def test_an_error_names_the_users_own_line(tmp_path):
    (tmp_path / "model.py").write_text(
        "def column(X):\n    return X['absent']\n\ndef fit(X, y, seed):\n    column(X)\n"
    )
    with pytest.raises(GenboundError, match=r"KeyError.*model\.py, line 2, in column"):
        genbound.measure(f"{tmp_path}/model.py:fit", table(), "label", jobs=1, progress=False)
