"""A shipped model opens from each form, answers as it does itself, and gives a true recipe."""

import copy
import pickle
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

import genbound
from genbound.data.source import as_dataset
from genbound.errors import GenboundError
from genbound.evidence.loss import Loss
from genbound.learners.inspection import fitted_parts
from genbound.learners.resolve import resolve_learner
from genbound.learners.shipped import is_fitted_model, open_model
from genbound.runs.outputs import Scoring
from genbound.runs.trainings import Fitter

RANDOM = np.random.default_rng(0)
NUMBERS = pd.DataFrame(RANDOM.normal(size=(200, 2)).round(3), columns=["a", "b"])
TABLE = NUMBERS.assign(town=pd.Categorical(RANDOM.choice(["x", "y", "z"], 200)))
Y = (TABLE.a + (TABLE.town == "y") + RANDOM.normal(size=200) > 0.5).to_numpy().astype(int)


@pytest.fixture
def dataset(tmp_path):
    """The table as a CSV file gives it, with its columns in another order and an extra one."""
    path = tmp_path / "rows.csv"
    TABLE.assign(extra=Y + NUMBERS.b / 9, y=Y)[["extra", "town", "b", "y", "a"]].to_csv(
        path, index=False
    )
    return as_dataset(path, "y", task=None)


def opened(given):
    return open_model(given, trust_pickle=False)


def answers(shipped, dataset):
    adopted = shipped.adopted(dataset, "cpu")
    return adopted.fitted.answer(adopted.dataset.X, scores=True)


def assert_reproduced(shipped, dataset, expected):
    """The model, and its recipe trained on the same rows, both give the expected chances."""
    np.testing.assert_allclose(answers(shipped, dataset).scores[:, 1], expected, atol=1e-6)
    adopted, recipe = shipped.adopted(dataset, "cpu"), shipped.recipe()
    assert not fitted_parts(recipe)
    resolved = resolve_learner(recipe, adopted.dataset)
    assert not resolved.cautions
    fitter = Fitter(resolved.learner, adopted.dataset, Scoring(adopted.classes, Loss("zero_one")))
    [(_, _, reference)] = fitter.fit([(np.arange(len(Y)), 0, None)])
    answer = reference.answer(adopted.dataset.X, scores=True)
    assert list(answer.classes) == list(adopted.classes)
    np.testing.assert_allclose(answer.scores[:, 1], expected, atol=1e-6)


def pipeline(final):
    towns = (OneHotEncoder(), make_column_selector(dtype_include="category"))
    return make_pipeline(make_column_transformer(towns, remainder="passthrough"), final)


@pytest.mark.parametrize(
    ("model", "X", "y"),
    [
        (pipeline(RandomForestClassifier(5, random_state=0, warm_start=True)), TABLE, Y),
        (
            pipeline(LogisticRegression(class_weight={"False": 1, "True": 9})),
            TABLE,
            np.array(["False", "True"])[Y],
        ),
        (HistGradientBoostingClassifier(max_iter=5), TABLE, Y),
        (
            GridSearchCV(
                pipeline(LogisticRegression()), {"logisticregression__C": [0.01, 1]}, cv=2
            ),
            TABLE,
            Y,
        ),
    ],
)
def test_a_skops_file_and_its_recipe_give_the_models_answers(model, X, y, dataset, tmp_path):
    import skops.io

    skops.io.dump(model.fit(X, y), tmp_path / "model.skops")
    assert_reproduced(opened(tmp_path / "model.skops"), dataset, model.predict_proba(X)[:, 1])


def test_a_pipeline_is_described_in_words_and_left_unchanged(dataset):
    model = pipeline(RandomForestClassifier(5, random_state=0))
    assert not is_fitted_model(model)
    before = joblib.hash(model.fit(TABLE, Y))
    shipped = opened(model)
    assert is_fitted_model(model)
    assert (shipped.name, shipped.task) == ("RandomForestClassifier", "classification")
    assert shipped.description == (
        "a RandomForestClassifier in a Pipeline, after a ColumnTransformer"
    )
    assert_reproduced(shipped, dataset, model.predict_proba(TABLE)[:, 1])
    assert joblib.hash(model) == before


def test_lightgbm_keeps_its_parameters_categories_and_best_round(dataset, tmp_path):
    import skops.io

    lightgbm = pytest.importorskip("lightgbm")
    model = lightgbm.LGBMClassifier(learning_rate=0.4, early_stopping_round=2, verbose=-1, n_jobs=1)
    model.fit(TABLE, Y, eval_set=[(TABLE[:50], np.r_[Y[:40], 1 - Y[40:50]])])
    assert model.best_iteration_ < 50
    model.booster_.save_model(tmp_path / "model.txt")
    skops.io.dump(model, tmp_path / "model.skops")
    for given in (model, model.booster_, tmp_path / "model.txt", tmp_path / "model.skops"):
        assert_reproduced(opened(given), dataset, model.predict_proba(TABLE)[:, 1])
    (tmp_path / "cut.txt").write_text((tmp_path / "model.txt").read_text()[:600])
    with pytest.raises(GenboundError, match="damaged"):
        opened(tmp_path / "cut.txt")


def test_xgboost_gives_a_recipe_only_while_it_knows_its_parameters(dataset, tmp_path):
    xgboost = pytest.importorskip("xgboost")
    model = xgboost.XGBClassifier(
        max_depth=2, early_stopping_rounds=2, enable_categorical=True, scale_pos_weight=2, n_jobs=1
    )
    model.fit(TABLE, Y, eval_set=[(TABLE[:50], np.r_[Y[:40], 1 - Y[40:50]])], verbose=False)
    expected = model.predict_proba(TABLE)[:, 1]
    assert_reproduced(opened(model), dataset, expected)
    rows = xgboost.DMatrix(TABLE, Y, enable_categorical=True)
    for more in ({"scale_pos_weight": 2}, {"base_score": 0.2}):
        booster = xgboost.train({"objective": "binary:logistic", "max_depth": 2} | more, rows, 4)
        assert_reproduced(opened(booster), dataset, booster.predict(rows))
    for path in (tmp_path / "model.json", tmp_path / "model.ubj"):
        model.save_model(path)
        loaded = xgboost.XGBClassifier()
        loaded.load_model(path)
        for shipped in (opened(path), opened(loaded)):
            np.testing.assert_allclose(answers(shipped, dataset).scores[:, 1], expected, atol=1e-6)
            with pytest.raises(GenboundError, match=r"only the defaults.*--learner"):
                shipped.recipe()


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
@pytest.mark.parametrize("task", ["classification", "regression"])
def test_a_boosters_recipe_serves_three_classes_and_regression(library, task):
    module = pytest.importorskip(library)
    X = NUMBERS.assign(code=TABLE.town.cat.codes).to_numpy()
    y = Y + (X[:, 1] > 0) if task == "classification" else X.sum(axis=1)
    parameters = {"eta": 0.2, "max_depth": 2, "lambda": 3}
    if task == "classification":
        objective = "multiclass" if library == "lightgbm" else "multi:softprob"
        parameters |= {"objective": objective, "num_class": 3}
    if library == "lightgbm":
        parameters |= {"verbose": -1, "monotone_constraints": [0, -1, 0], "max_bin": 15}
        booster = module.train(parameters, module.Dataset(X, y, categorical_feature=[2]), 3)
    else:
        booster = module.train(parameters, module.DMatrix(X, y), 3)
    shipped, dataset = opened(booster), as_dataset(X, y, task=task)
    assert shipped.task == task
    reference = resolve_learner(shipped.recipe(), dataset).learner.fit(X, y, seed=0)
    answer, expected = reference.answer(X, scores=True), answers(shipped, dataset)
    np.testing.assert_allclose(answer.predictions, expected.predictions, atol=1e-6)
    if task == "classification":
        np.testing.assert_allclose(answer.scores, expected.scores, atol=1e-6)


def test_catboost_keeps_the_categories_that_fit_was_told(dataset, tmp_path):
    catboost = pytest.importorskip("catboost")
    model = catboost.CatBoostClassifier(
        5, depth=2, random_seed=0, verbose=0, thread_count=1, allow_writing_files=False
    )
    model.fit(TABLE, Y, cat_features=["town"]).save_model(str(tmp_path / "model.cbm"))
    for given in (model, tmp_path / "model.cbm"):
        assert_reproduced(opened(given), dataset, model.predict_proba(TABLE)[:, 1])


def test_a_model_that_would_not_start_afresh_gives_no_recipe():
    fitted = LogisticRegression().fit(NUMBERS, Y)
    folds = [(np.arange(100), np.arange(100, 200))]
    models = [
        CalibratedClassifierCV(FrozenEstimator(fitted)),
        make_pipeline(FunctionTransformer(fitted.predict_proba), LogisticRegression()),
        LogisticRegression(warm_start=True),
        GridSearchCV(LogisticRegression(), {"C": [1]}, cv=folds),
    ]
    for model in [each.fit(NUMBERS, Y) for each in models] + [fitted.predict_proba]:
        with pytest.raises(GenboundError, match="learner= / --learner"):
            opened(model).recipe()


class TouchesFile:
    """Makes a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.mark.parametrize("name", ["m.pkl", "m.skops", "m.txt", "m.json", "m.cbm", "m"])
def test_a_pickle_is_refused_unopened_whatever_its_suffix(name, tmp_path):
    (tmp_path / name).write_bytes(pickle.dumps(TouchesFile(tmp_path / "ran")))
    with pytest.raises(GenboundError, match="--trust-pickle"):
        opened(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_trust_opens_joblib_files_and_unknown_types(tmp_path):
    import skops.io

    model = make_pipeline(FunctionTransformer(copy.copy), Ridge()).fit(NUMBERS, Y)
    skops.io.dump(model, tmp_path / "model.skops")
    joblib.dump(model, tmp_path / "model.joblib", compress=3)
    with pytest.raises(GenboundError, match=r"copy\.copy.*--trust-pickle"):
        opened(tmp_path / "model.skops")
    for name in ("model.skops", "model.joblib"):
        assert open_model(tmp_path / name, trust_pickle=True).task == "regression"


def test_a_python_file_gives_its_function(dataset, tmp_path):
    (tmp_path / "rule.py").write_text("def predict(X):\n    return (X['a'] > 0) * 1\n")
    shipped = opened(f"{tmp_path}/rule.py:predict")
    assert list(answers(shipped, dataset).predictions) == list(TABLE.a > 0)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (pipeline(Ridge()), "not fitted"),
        (Ridge, "is a class"),
        ("forest", "preset"),
        ("absent.skops", "Check the path"),
        ({"0.weight": np.ones(2)}, "state dict"),
        (lambda X, y, seed: None, "rows alone"),
    ],
)
def test_what_is_no_fitted_model_is_refused(given, message):
    with pytest.raises(GenboundError, match=message):
        opened(given)


@pytest.mark.slow
def test_a_module_predicts_in_eval_mode_and_stays_as_it_was(tmp_path):
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.BatchNorm1d(2), torch.nn.Linear(2, 2))
    dataset = as_dataset(NUMBERS, Y, task=None)
    scores = answers(opened(module), dataset).scores
    assert module.training
    assert module[0].num_batches_tracked == 0
    expected = module.eval()(torch.tensor(NUMBERS.to_numpy()).float()).softmax(1).detach()
    np.testing.assert_allclose(scores, expected, atol=1e-6)
    torch.save(module, tmp_path / "model.pt")
    with pytest.raises(GenboundError, match="--trust-pickle"):
        opened(tmp_path / "model.pt")
    with pytest.raises(GenboundError, match="--learner"):
        open_model(tmp_path / "model.pt", trust_pickle=True).recipe()
    with pytest.raises(GenboundError, match="logits"):
        answers(opened(module.append(torch.nn.Softmax(1))), dataset)


@pytest.mark.slow
@pytest.mark.parametrize("learner", ["forest", "lightgbm"])
def test_a_model_that_certify_saved_can_be_audited(learner, dataset, tmp_path):
    if learner == "lightgbm":
        learner = pytest.importorskip("lightgbm").LGBMClassifier(n_estimators=5, verbose=-1)
    path = tmp_path / "model.pkl"
    certificate = genbound.certify(learner, TABLE, Y, save_model=path, progress=False)
    scores = answers(open_model(path, trust_pickle=True), dataset).scores
    np.testing.assert_allclose(scores, certificate.model.predict_proba(TABLE))
