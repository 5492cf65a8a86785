"""Each form of learner becomes a trainer that starts afresh, or is refused with advice."""

import json
import random
import threading
from functools import partial

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    BaggingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    StackingClassifier,
)
from sklearn.feature_selection import SelectFromModel
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge, SGDClassifier
from sklearn.model_selection import FixedThresholdClassifier, GridSearchCV, GroupKFold, KFold
from sklearn.multiclass import OutputCodeClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier
from support import run

from genbound.data.dataset import Dataset
from genbound.errors import GenboundError
from genbound.learners.fingerprint import hypothesis_digest
from genbound.learners.remedies import remedy_for
from genbound.learners.resolve import load_learner, resolve_learner, task_of
from genbound.learners.seeding import seeded

X = np.random.default_rng(0).normal(size=(40, 3))
Y = (X[:, 0] > 0).astype(np.int64)
DATA = Dataset(X, Y, Y, (0, 1), pd.RangeIndex(40))


def trained(learner, seed=0, **options):
    return resolve_learner(learner, DATA, **options).learner.fit(X, Y, seed=seed)


def test_task_of():
    assert task_of(make_pipeline(StandardScaler(), LGBMClassifier())) == "classification"
    assert task_of(Ridge()) == "regression"
    assert [task_of(other) for other in ("forest", Ridge, len, StandardScaler())] == [None] * 4


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        ("frost", "linear, forest, boosting, knn, mlp"),
        (LogisticRegression, r"LogisticRegression \(class\) is not a learner.*an instance of"),
        (StandardScaler(), "Pipeline that ends"),
        (make_pipeline(StandardScaler()), "Pipeline that ends"),
        (Ridge(), "is for regression"),
        (lambda X, y: None, r"\(X, y, seed\)"),
        (lambda X, y, epochs=10: None, r"\(X, y, seed\)"),
        (lambda X, y, seed: None, "returned NoneType"),
        (None, "not a learner"),
    ],
)
def test_what_is_not_a_learner(learner, message):
    with pytest.raises(GenboundError, match=message):
        trained(load_learner(learner))


def test_a_fitted_warm_start_estimator_starts_afresh_and_is_unchanged():
    used = SGDClassifier(warm_start=True).fit(X, 1 - Y)
    before = used.coef_.copy()
    fresh = SGDClassifier(warm_start=True)
    np.testing.assert_array_equal(trained(used).model.coef_, trained(fresh).model.coef_)
    np.testing.assert_array_equal(used.coef_, before)
    assert used.random_state is None
    assert resolve_learner(used, DATA).fingerprint == resolve_learner(fresh, DATA).fingerprint


def test_each_missing_seed_is_filled_and_a_fixed_one_kept():
    candidates = [DecisionTreeClassifier(), DecisionTreeClassifier(random_state=5)]
    pipeline = Pipeline([("tree", DecisionTreeClassifier())])
    search = GridSearchCV(pipeline, {"tree": candidates}, cv=KFold(2, shuffle=True))

    def seeds(seed):
        fitted = trained(search, seed).model
        parts = [fitted.cv, fitted.estimator[0], *fitted.param_grid["tree"]]
        return [part.random_state for part in parts]

    first, second = seeds(1), seeds(2)
    assert first == seeds(1)
    assert first[3] == second[3] == 5
    assert len({*first[:3], *second[:3]} - {None}) == 6


@pytest.mark.filterwarnings("error::FutureWarning")
@pytest.mark.parametrize(
    ("estimator", "jobs"),
    [
        (LGBMClassifier(n_estimators=2, verbose=-1), 1),
        (RandomForestClassifier(2, n_jobs=-1), None),
        (LogisticRegression(), None),
    ],
)
def test_inner_parallelism_is_off(estimator, jobs):
    assert trained(estimator).model.get_params().get("n_jobs") == jobs


def test_a_model_offers_only_what_it_has():
    def offers(learner):
        fitted = trained(learner)
        answer = fitted.answer(X, scores=True)
        kind = "nothing" if answer.scores is None else "margins" if answer.margins else "scores"
        return kind, fitted.hypothesis_digest() is not None

    assert offers(LinearSVC()) == ("margins", True)
    assert offers(make_pipeline(StandardScaler(), LogisticRegression())) == ("scores", False)
    assert offers(StackingClassifier([("a", LinearSVC())], cv=2)) == ("scores", False)
    assert offers(OutputCodeClassifier(LinearSVC())) == ("nothing", False)


@pytest.mark.parametrize(
    "estimator",
    [
        RandomForestClassifier(2),
        BaggingClassifier(n_estimators=2),
        KNeighborsClassifier(2),
        KNeighborsClassifier(2, weights=lambda distances: np.ones_like(distances)),
        HistGradientBoostingClassifier(max_iter=2),
        FixedThresholdClassifier(LogisticRegression(), threshold=0.9),
        make_pipeline(StandardScaler(), "passthrough", RandomForestClassifier(2)),
    ],
)
def test_labels_that_come_with_scores_are_the_models_own_also_in_ties(estimator):
    rows = np.random.default_rng(1).normal(size=(200, 3))
    fitted = resolve_learner(estimator, DATA).learner.fit(X, np.arange(40) % 2, seed=0)
    answer = fitted.answer(rows, scores=True)
    np.testing.assert_array_equal(answer.predictions, fitted.model.predict(rows))
    np.testing.assert_array_equal(answer.scores, fitted.model.predict_proba(rows))


def test_a_forests_rows_are_transformed_and_predicted_once(monkeypatch):
    fitted = trained(make_pipeline(StandardScaler(), RandomForestClassifier(2)))
    calls = []
    for cls, name in ((StandardScaler, "transform"), (RandomForestClassifier, "predict_proba")):
        method = getattr(cls, name)
        monkeypatch.setattr(cls, name, lambda *a, f=method: calls.append(f.__name__) or f(*a))
    fitted.answer(X, scores=True)
    assert calls == ["transform", "predict_proba"]


def test_margins_for_pairs_of_classes_are_no_scores():
    def scores(shape):
        learner = resolve_learner(SVC(decision_function_shape=shape), DATA).learner
        return learner.fit(X, np.arange(40) % 3, seed=0).answer(X, scores=True).scores

    assert scores("ovo") is None
    assert scores("ovr").shape == (40, 3)


class Shy(LogisticRegression):
    def predict_proba(self, X):
        raise NotImplementedError("never")

    scores = predict_proba


@pytest.mark.parametrize("learner", [Shy(), lambda X, y, seed: Shy().fit(X, y)])
def test_scores_that_fail_cost_only_the_scores(learner):
    measured = run(learner, X, Y, splits=2)
    assert "raised NotImplementedError" in measured.evidence().no_scores
    assert measured.summary().train_loss.mean < 0.1


class Sticky(ClassifierMixin, BaseEstimator):
    def __sklearn_clone__(self):
        return self

    def fit(self, X, y):
        self.weights = getattr(self, "weights", X.T @ y)
        return self

    def predict(self, X):
        return (X @ self.weights > 0).astype(int)


def pretrained(X):
    model, scaler = LogisticRegression().fit(X, Y), StandardScaler().fit(X)
    tree = DecisionTreeClassifier(random_state=0).fit(X, Y)
    booster = LGBMClassifier(n_estimators=2, min_child_samples=2, verbose=-1, n_jobs=1).fit(X, Y)
    steps = {
        "frozen step": FrozenEstimator(scaler),
        "prefit": SelectFromModel(model, prefit=True),
        "method": FunctionTransformer(scaler.transform),
        "closure": FunctionTransformer(lambda X: scaler.transform(X)),
        "keyword": FunctionTransformer(lambda X, s: s.transform(X), kw_args={"s": scaler}),
    }
    return {name: make_pipeline(step, LogisticRegression()) for name, step in steps.items()} | {
        "frozen": FrozenEstimator(tree),
        "frozen LightGBM": FrozenEstimator(booster),
        "frozen pipeline": FrozenEstimator(make_pipeline(scaler, model)),
        "calibrated": CalibratedClassifierCV(FrozenEstimator(model), cv=2),
        "grid": GridSearchCV(Pipeline([("m", LinearSVC())]), {"m": [FrozenEstimator(model)]}, cv=2),
        "stack": StackingClassifier([("m", model)], cv="prefit"),
        "own clone": Sticky().fit(X, Y),
    }


PRETRAINED, SAME, OTHER = pretrained(X), pretrained(X), pretrained(2 * X)


@pytest.mark.parametrize("kind", PRETRAINED)
def test_a_part_that_stays_fitted_needs_a_statement(kind):
    with pytest.raises(GenboundError, match="--pretrained-elsewhere"):
        resolve_learner(PRETRAINED[kind], DATA, learner_id="mine")
    stated, same, other = (
        resolve_learner(learners[kind], DATA, pretrained_elsewhere=True)
        for learners in (PRETRAINED, SAME, OTHER)
    )
    assert [(c.name, c.doubts_guarantee) for c in stated.cautions] == [("pretrained", False)]
    assert same.fingerprint == stated.fingerprint != other.fingerprint
    assert np.mean(stated.learner.fit(X, Y, seed=0).predict(X) == Y) > 0.7


def test_a_clone_that_returns_itself_carries_nothing_between_trainings():
    learner = resolve_learner(Sticky(), DATA).learner
    learner.fit(X, 1 - Y, seed=0)
    assert np.mean(learner.fit(X, Y, seed=0).predict(X) == Y) > 0.7


def test_a_function_that_holds_an_estimator():
    def cautions(held, **options):
        resolved = resolve_learner(lambda X, y, seed: held.predict, DATA, **options)
        return [(c.name, c.doubts_guarantee) for c in resolved.cautions]

    fitted = LogisticRegression().fit(X, Y)
    assert cautions(fitted) == [("fitted_part", True)]
    assert cautions(fitted, pretrained_elsewhere=True) == [("pretrained", False)]
    assert cautions(SGDClassifier(warm_start=True)) == [("warm_start", True)]
    assert cautions(make_pipeline(FunctionTransformer(), LGBMClassifier())) == []


@pytest.mark.parametrize(
    "fit",
    [
        lambda X, y, s: lambda X: s,
        lambda X, y, *, seed: lambda X: seed,
        lambda X, y, seed, /: lambda X: seed,
        lambda X, y, epochs=3, seed=0: lambda X: seed,
        partial(lambda X, y, depth, seed: lambda X: seed, depth=2),
    ],
)
def test_a_function_gets_the_seed(fit):
    assert trained(fit, seed=17).predict(X) == 17


def test_a_functions_extras_pass_through():
    def fit(X, y, seed):
        def predict(X):
            return y

        predict.scores, predict.classes, predict.hypothesis = np.abs, (1, 0), 0.25
        return predict

    model = trained(fit)
    answer = model.answer(X, scores=True)
    np.testing.assert_array_equal(answer.scores, np.abs(X))
    assert (answer.classes, model.hypothesis_digest()) == ((1, 0), hypothesis_digest(0.25))


def test_a_protocol_learner_is_used_as_it_is():
    class Mine:
        def describe(self):
            return {"limit": np.inf, "depth": np.int64(3)}

        def fit(self, X, y, *, seed):
            return LinearSVC().fit(X, y)

    resolved = resolve_learner(mine := Mine(), DATA)
    assert resolved.learner.code is mine
    stored = json.loads(json.dumps(resolved.fingerprint, allow_nan=False))
    assert stored["parameters"] == {"limit": {"float": "inf"}, "depth": 3}


def test_a_learner_without_a_fingerprint():
    fit = partial(lambda X, y, seed, lock: len, lock=threading.Lock())
    with pytest.raises(GenboundError, match="learner_id= / --learner-id"):
        resolve_learner(fit, DATA)
    assert resolve_learner(fit, DATA, learner_id="v1").fingerprint == {"learner_id": "v1"}
    assert "undescribed" in resolve_learner(fit, DATA, need_fingerprint=False).fingerprint


def test_seeded_repeats_and_restores():
    def draw():
        return random.random(), np.random.random()  # noqa: NPY002

    with seeded(1):
        expected = [draw(), draw()]
    with seeded(1):
        first = draw()
        with seeded(2):
            assert draw() not in expected
        assert [first, draw()] == expected


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda: OneHotEncoder().fit([["a"]]).transform([["b"]]), "handle_unknown"),
        (lambda: Ridge().fit([["a"], ["b"]], [0, 1]), "has text"),
        (lambda: GridSearchCV(LinearSVC(), {}, cv=GroupKFold()).fit(X, Y), "groups= / --groups"),
        (lambda: Ridge().fit(X * np.nan, Y), "takes missing values"),
        (lambda: KNeighborsClassifier(99).fit(X, Y).predict(X), "half of these rows"),
        (lambda: 1 / 0, "Check that"),
    ],
)
def test_remedies_match_real_errors(mistake, advice):
    with pytest.raises((ValueError, TypeError, ZeroDivisionError)) as raised:
        mistake()
    assert advice in remedy_for(raised.value)
