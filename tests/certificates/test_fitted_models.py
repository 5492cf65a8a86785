"""Fitted models as people have them. Each is certified at the error that it has in their hands."""

import pickle
from pathlib import Path

import lightgbm
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xgboost
from catboost import CatBoostClassifier
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder
from support import blobs, certify, snapshot

from genbound import GenboundError
from genbound.data.source import ReadOptions, Source, as_dataset
from genbound.learners.fitted import adopt


def rows(seed, classes=2):
    generator = np.random.default_rng(seed)
    X = pd.DataFrame(generator.normal(size=(200, 3)).round(3), columns=["wind speed", "b", "c"])
    signal = X["wind speed"] + 0.3 * generator.normal(size=200)
    return X, np.digitize(signal, [0] if classes == 2 else [-0.5, 0.5])


def jobs(seed, values=("clerk", "nurse", "pilot", "welder")):
    """A table whose label depends on a category."""
    generator = np.random.default_rng(seed)
    kind = generator.integers(4, size=200)
    y = (kind % 2) ^ (generator.random(200) < 0.1)
    age = generator.integers(20, 60, size=200)
    return pd.DataFrame({"age": age, "job": np.array(values)[kind], "y": y})


def lgbm():
    return lightgbm.LGBMClassifier(n_estimators=5, min_data_per_group=5, verbose=-1, n_jobs=1)


def xgb():
    return xgboost.XGBClassifier(n_estimators=5, enable_categorical=True, n_jobs=1)


def encoded(column="job", imputed=False):
    encoder = OneHotEncoder(handle_unknown="ignore")
    steps = make_pipeline(SimpleImputer(strategy="constant"), encoder) if imputed else encoder
    return make_pipeline(make_column_transformer((steps, [column])), LogisticRegression())


def loss(model, X, y=None, **options):
    return certify(model, X, y, already_fitted=True, **options).to_dict()["heldout_loss"]


def error(model, X, y):
    rate = np.mean(np.ravel(model.predict(X)) != y)
    assert rate < 0.35
    return pytest.approx(rate)


def saved(table, path, separator=","):
    header, body = table.to_csv(index=False).split("\n", 1)
    path.write_text(f"{header}\n{body.replace(',', separator)}")
    return path


KNOW_THEIR_COLUMNS = {
    "LightGBM": lgbm,
    "XGBoost": xgb,
    "CatBoost": lambda: CatBoostClassifier(5, verbose=0, allow_writing_files=False, thread_count=1),
    "scikit-learn": LogisticRegression,
    "calibrated LightGBM": lambda: CalibratedClassifierCV(lgbm(), cv=2),
    "a pipeline": lambda: make_pipeline("passthrough", lgbm()),
}


@pytest.mark.parametrize("name", KNOW_THEIR_COLUMNS)
def test_columns_are_matched_by_name(name):
    model, (X, y) = KNOW_THEIR_COLUMNS[name]().fit(*rows(0)), rows(1)
    shuffled = X[["c", "b", "wind speed"]].assign(note="new")
    certificate = certify(model, shuffled, y, already_fitted=True)
    assert certificate.to_dict()["heldout_loss"] == error(model, X, y)
    for table in (X, shuffled):
        assert certificate.predict(table).tolist() == model.predict(X).tolist()


def test_columns_are_matched_for_a_function_a_file_and_polars(tmp_path):
    model, (X, y) = lgbm().fit(*rows(0)), rows(1)
    reverse, right = X[X.columns[::-1]], error(model, X, y)
    assert loss(lambda table: model.predict(table), reverse, y) == right
    assert loss(model, saved(reverse.assign(y=y), tmp_path / "t.csv"), "y") == right
    assert loss(model, pl.from_pandas(reverse), y) == right


def test_rows_without_names_are_taken_by_position():
    X, y = rows(1)
    model = lgbm().fit(*rows(0))
    assert loss(model, X.to_numpy(), y) == loss(model, pd.DataFrame(X.to_numpy()), y)
    assert loss(model, X.to_numpy(), y) == error(model, X, y)
    nameless = lgbm().fit(rows(0)[0].to_numpy(), rows(0)[1])
    assert loss(nameless, X, y) == error(nameless, X.to_numpy(), y)


def test_a_missing_column_is_named_unless_the_model_drops_it():
    X, y = rows(1)
    with pytest.raises(GenboundError, match="columns 'b', which these rows lack"):
        loss(lgbm().fit(*rows(0)), X.rename(columns={"b": "d"}), y)
    model, new = encoded().fit(jobs(0), jobs(0)["y"]), jobs(1)
    assert loss(model, new[["job", "y"]], "y") == error(model, new, new["y"])


@pytest.mark.parametrize("learner", [lgbm(), lambda X, y, seed: lgbm().fit(X, y).predict])
def test_the_returned_and_the_saved_model_match_columns_by_name(tmp_path, learner):
    certificate, (X, y) = certify(learner, *rows(0), save_model=tmp_path / "m.pkl"), rows(1)
    loaded = pickle.loads((tmp_path / "m.pkl").read_bytes())
    for model in (certificate.model, loaded):
        assert error(model, X[X.columns[::-1]], y) == np.mean(model.inner.predict(X) != y)
    assert loss(loaded, X[X.columns[::-1]], y) == error(loaded, X, y)


def test_a_returned_model_shows_its_attributes_and_is_plain_where_it_checks_names():
    model = certify(lgbm(), *rows(0)).model
    assert model.feature_importances_.argmax() == 0
    assert not hasattr(model, "score")
    assert type(certify(LogisticRegression(), *rows(0)).model) is LogisticRegression


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("library", ["LightGBM", "XGBoost"])
def test_a_booster_answers_as_its_classifier_does(library, classes):
    model, (X, y) = KNOW_THEIR_COLUMNS[library]().fit(*rows(0, classes)), rows(1, classes)
    booster = model.booster_ if library == "LightGBM" else model.get_booster()
    assert loss(booster, X[X.columns[::-1]], y) == error(model, X, y)
    adopted = adopt(booster, as_dataset(X[y < 2], y[y < 2], task=None))
    answer = adopted.fitted.answer(adopted.dataset.X, scores=True)
    assert adopted.classes.tolist() == list(range(classes))
    np.testing.assert_allclose(answer.scores, model.predict_proba(X[y < 2]), atol=1e-6)


def test_a_booster_for_regression():
    X, _ = rows(0)
    y, options = X["wind speed"], {"loss_scale": 8}
    for model in (lightgbm.LGBMRegressor(n_estimators=5, verbose=-1), xgboost.XGBRegressor()):
        model.fit(rows(1)[0], rows(1)[0]["wind speed"])
        booster = model.booster_ if hasattr(model, "booster_") else model.get_booster()
        right = np.mean(abs(model.predict(X) - y)) / 8
        assert loss(booster, X, y, **options) == pytest.approx(right)


@pytest.mark.parametrize("labels", [["fraud", "legit"], [1, 2], [-1, 1]])
def test_labels_that_the_model_only_knows_by_number_are_not_guessed(labels):
    model, (X, y) = xgb().fit(*rows(0)), rows(1)
    for fitted in (model, model.get_booster()):
        with pytest.raises(GenboundError, match="nothing says which is which"):
            loss(fitted, X, np.array(labels)[y])


CATEGORIES = [("clerk", "nurse", "pilot", "welder"), (30, 4, 12, 7), ("30", "4", "12", "7")]
WITH_CATEGORIES = {
    "LightGBM": (lgbm, lambda model: model),
    "its text": (lgbm, lambda model: lightgbm.Booster(model_str=model.booster_.model_to_string())),
    "XGBoost": (xgb, lambda model: model),
    "its Booster": (xgb, lambda model: model.get_booster()),
    "histograms": (lambda: HistGradientBoostingClassifier(max_iter=5), lambda model: model),
    "one-hot": (encoded, lambda model: model),
}


@pytest.mark.parametrize("values", CATEGORIES)
@pytest.mark.parametrize("name", WITH_CATEGORIES)
def test_category_columns_from_a_file(tmp_path, name, values):
    make, shipped = WITH_CATEGORIES[name]
    dtype = {"job": pd.CategoricalDtype(values[::-1])}
    old, new = jobs(0, values).astype(dtype), jobs(1, values).astype(dtype)
    new = new[new["job"] != values[0]]
    model = make().fit(old[["age", "job"]], old["y"])
    path = saved(new[["y", "job", "age"]], tmp_path / "t.csv")
    assert loss(shipped(model), path, "y") == error(model, new[["age", "job"]], new["y"])


@pytest.mark.parametrize(
    "labels", [["1", "2"], ["01", "02"], ["true", "false"], ["0.5", "1.5"], [" no", " yes"]]
)
def test_text_labels_that_a_file_spells_otherwise(tmp_path, labels):
    (old, old_y), (X, y) = rows(0), rows(1)
    labels = np.array(labels)
    model = LogisticRegression().fit(old, labels[old_y])
    path = saved(X.assign(y=labels[y]), tmp_path / "t.csv")
    assert loss(model, path, "y") == error(model, X, labels[y])
    assert loss(model.predict, path, "y", task="classification") == error(model, X, labels[y])
    brier = np.mean((model.predict_proba(X)[:, 0] - (labels[y] == model.classes_[0])) ** 2)
    assert loss(model, path, "y", loss="brier") == pytest.approx(brier)


@pytest.mark.parametrize("labels", [["1", "2", "10"], ["1", "2", "other"]])
def test_a_text_label_that_the_file_lacks(tmp_path, labels):
    (old, old_y), (X, y) = rows(0, 3), rows(1, 3)
    labels = np.array(labels)
    model, X, y = LogisticRegression().fit(old, labels[old_y]), X[y < 2], labels[y[y < 2]]
    assert labels[2] in model.predict(X)
    assert loss(model, saved(X.assign(y=y), tmp_path / "t.csv"), "y") == error(model, X, y)


@pytest.mark.parametrize("reading", [{}, {"skipinitialspace": True}])
@pytest.mark.parametrize("header", ["plain", "spaced", "none"])
def test_a_file_with_spaces_is_read_as_for_training(tmp_path, header, reading):
    options, tables = {"target": "y"}, []
    for seed in (0, 1):
        table = jobs(seed).replace({"y": {0: "low", 1: "high"}})
        path = saved(table, tmp_path / f"{seed}.csv", ", ")
        if header == "spaced":
            path.write_text(path.read_text().replace("age,job,y", "age, job, y"))
        tables.append(pd.read_csv(path, **reading))
    if header == "none":
        path.write_text(path.read_text().partition("\n")[2])
        options = {"target": "column_3", "header_row": 0}
    old, new = tables
    model = encoded(old.columns[1]).fit(old.iloc[:, :2], old.iloc[:, 2])
    right = error(model, new.iloc[:, :2], new.iloc[:, 2])
    assert loss(model, Source(str(path), ReadOptions(**options))) == right


@pytest.mark.parametrize(
    ("values", "reading"),
    [
        (("None", "NA", "pilot", "welder"), {"keep_default_na": False}),
        (("clerk", "NA", "pilot", "welder"), {}),
        (("01", "02", "03", "04"), {}),
        (("01", "02", "03", "04"), {"dtype": {"job": str}}),
        (("2024-01-01", "2024-01-02", "2024-01-03", "2024-01-04"), {}),
        (("5%", "10%", "15%", "20%"), {}),
    ],
)
def test_other_cells_that_pandas_reads_otherwise(tmp_path, values, reading):
    paths = [saved(jobs(seed, values), tmp_path / f"{seed}.csv") for seed in (0, 1)]
    old, new = (pd.read_csv(path, **reading) for path in paths)
    paths[1].write_text("A title\n\n" + paths[1].read_text())
    model = encoded(imputed=True).fit(old[["age", "job"]], old["y"])
    assert loss(model, paths[1], "y") == error(model, new[["age", "job"]], new["y"])


@pytest.mark.parametrize("suffix", ["parquet", "xlsx"])
def test_spaces_in_other_formats(tmp_path, suffix):
    old, new = (jobs(seed, ("a ", " b", " c", " d")) for seed in (0, 1))
    path = tmp_path / f"t.{suffix}"
    (new.to_parquet if suffix == "parquet" else new.to_excel)(path, index=False)
    model = encoded().fit(old[["age", "job"]], old["y"])
    assert loss(model, path, "y") == error(model, new, new["y"])


def test_a_model_that_does_not_tell_its_reading(tmp_path):
    path, new = saved(jobs(1), tmp_path / "t.csv", ", "), jobs(1)
    right = pytest.approx(np.mean(new["job"].isin(["nurse", "welder"]) != new["y"]))
    with pytest.raises(GenboundError, match=r"'job' genbound reads '\w+' where pandas reads ' "):
        loss(lambda X: X["job"].isin([" nurse", " welder"]), path, "y")
    assert loss(lambda X: X["job"].str.strip().isin(["nurse", "welder"]), path, "y") == right
    answers = {" clerk": 0, " nurse": 1, " pilot": 0, " welder": 1}
    assert loss(lambda X: [answers[job] for job in X["job"]], path, "y") == right


def test_a_step_that_converts_a_column_itself_gets_it_unconverted(tmp_path):
    old, new = jobs(0, (1, 2, 3, 4)), jobs(1, (1, 2, 3, 4))
    as_text = FunctionTransformer(lambda X: X.clip(0, 9).astype(str))
    model = make_pipeline(as_text, encoded()).fit(old[["age", "job"]], old["y"])
    right = error(model, new[["age", "job"]], new["y"])
    assert loss(model, saved(new, tmp_path / "t.csv"), "y") == right


@pytest.mark.parametrize("learner", ["forest", encoded()])
def test_a_model_that_genbound_trained_on_such_a_file(tmp_path, learner):
    values = ("clerk", "NA", "pilot", "welder")
    old, new = (saved(jobs(seed, values), tmp_path / f"{seed}.csv", ", ") for seed in (0, 1))
    model, table = certify(learner, old, "y").model, jobs(1, values)
    assert loss(model, new, "y") == error(model, table[["age", "job"]], table["y"])


@pytest.mark.parametrize(
    ("order", "affected"), [(slice(None), False), (slice(None, None, -1), True)]
)
def test_an_older_folder_resumes_unless_its_columns_were_mixed_up(
    tmp_path, monkeypatch, order, affected
):
    model, (X, y) = lgbm().fit(*rows(0)), rows(1)
    with monkeypatch.context() as older:  # The first release gave the columns by position.
        older.setattr("genbound.learners.fitted.find_columns", lambda model, X: None)
        first = loss(model, X.iloc[:, order], y, out=tmp_path)
    if affected:
        before = snapshot(tmp_path)
        with pytest.raises(GenboundError, match="predicts otherwise than this one"):
            loss(model, X.iloc[:, order], y, out=tmp_path)
        assert snapshot(tmp_path) == before
    else:
        assert loss(model, X.iloc[:, order], y, out=tmp_path) == first


@pytest.mark.parametrize("name", ["model.pkl", "models/forest.joblib", "C:\\models\\m.json"])
def test_a_saved_model_is_refused_with_options_that_certify_has(cli, name):
    saved(jobs(0), Path("t.csv"))
    message = cli("certify", "t.csv", "--target", "y", "--model", name).err
    assert "--model shipped.py:model --already-fitted" in message
    assert "--learner" not in message


def test_categories_are_left_to_an_estimator_that_makes_them_itself(tmp_path):
    class Converting(ClassifierMixin, BaseEstimator):
        def fit(self, X, y):
            self.feature_names_in_, self.classes_ = np.array(X.columns), np.unique(y)
            self.model_ = lgbm().fit(self.converted(X), y)
            return self

        def predict(self, X):
            return self.model_.predict(self.converted(X))

        def converted(self, X):
            return X.assign(job=X["job"].str.upper().astype("category"))

    model, new = Converting().fit(jobs(0)[["age", "job"]], jobs(0)["y"]), jobs(1)
    path = saved(new[["job", "age", "y"]], tmp_path / "t.csv")
    assert loss(model, path, "y") == error(model, new[["age", "job"]], new["y"])


def test_a_modules_probabilities_are_not_taken_for_logits():
    nn = pytest.importorskip("torch.nn")
    network, rows = nn.Sequential(nn.Linear(3, 2), nn.Softmax(dim=1)), blobs()
    assert certify(network, *rows, already_fitted=True).risk_bound
    with pytest.raises(GenboundError, match="returns probabilities"):
        certify(network, *rows, already_fitted=True, loss="brier")
