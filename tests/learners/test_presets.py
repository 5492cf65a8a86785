import datetime
import decimal

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from genbound.learners.encoding import Encoder
from genbound.learners.presets import PRESETS, Preset

pytestmark = pytest.mark.filterwarnings("error")

ROWS = 60
RNG = np.random.default_rng(0)
BIT = np.arange(ROWS) % 2
SIGNAL = BIT + RNG.normal(0, 0.05, ROWS)
WORDS = np.array(["no", "yes"])[BIT]
GAP = np.arange(ROWS) % 15 == 0
DAYS = pd.Series(pd.to_datetime("2020-01-01") + pd.to_timedelta(BIT * 400, unit="D"))
SENTENCES = [f"{word} {word} said row{i}" for i, word in enumerate(WORDS)]
# Each column alone gives the label away, so a column that is lost or garbled shows.
COLUMNS = {
    "gaps": np.where(GAP, np.nan, SIGNAL),
    "infinities": np.where(GAP, -np.inf, SIGNAL),
    "huge": BIT * 1e300,
    "booleans": BIT == 1,
    "nullable booleans": pd.Series(BIT == 1, dtype="boolean").mask(GAP),
    "nullable integers": pd.Series(BIT, dtype="Int64").mask(GAP),
    "arrow": pd.Series(SIGNAL, dtype="float64[pyarrow]").mask(GAP),
    "decimals": [decimal.Decimal(x) for x in SIGNAL],
    "category": pd.Series(WORDS, dtype="category").mask(GAP),
    "unseen category": [*WORDS[:-1], "never seen"],
    "mixed": [1 if bit else "a" for bit in BIT],
    "lists": [[bit] for bit in BIT],
    "text": pd.Series(SENTENCES).mask(GAP),
    "dates": DAYS.mask(GAP),
    "zoned dates": DAYS.dt.tz_localize("Asia/Tokyo"),
    "date objects": [datetime.date(2020 + bit, 1, 1) for bit in BIT],
    "dates as text": DAYS.astype(str).mask(GAP),
    "periods": DAYS.dt.to_period("M"),
    "durations": (DAYS - DAYS[0]).mask(GAP),
}
TABLE = pd.DataFrame(COLUMNS).assign(
    empty=np.nan, nothing=None, blank=pd.Categorical([None] * ROWS)
)
TABLE.columns = [0, 0, ("a", 1), *TABLE.columns[3:]]
INPUTS = {
    "table": TABLE,
    "objects": np.array([SIGNAL, WORDS, [None] * ROWS], dtype=object).T,
    "strings": SENTENCES,
    "wide sparse": sparse.csr_array(np.c_[np.zeros((ROWS, 600)), BIT, np.where(GAP, np.nan, 0)]),
    "images": (BIT[:, None, None] * 200 + RNG.integers(0, 50, (ROWS, 3, 3))).astype(np.uint8),
}


@pytest.mark.parametrize("kind", COLUMNS)
def test_each_kind_of_column_is_learned_from(kind):
    X = pd.DataFrame({"x": COLUMNS[kind]})
    model = Preset("linear", "classification").fit(X[:40], WORDS[:40], seed=0)
    assert np.mean(model.predict(X[40:]) == WORDS[40:]) >= 0.9


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("name", PRESETS)
def test_each_preset_takes_each_kind_of_input(name, kind):
    X = INPUTS[kind]
    model = Preset(name, "classification").fit(X[:40], WORDS[:40], seed=0)
    assert np.mean(model.predict(X[40:]) == WORDS[40:]) >= 0.9
    assert np.array_equal(model.classes[model.scores(X[40:]).argmax(1)], model.predict(X[40:]))


@pytest.mark.parametrize("name", PRESETS)
def test_regression_on_a_large_scale(name):
    y = 1e9 + 1e6 * BIT
    model = Preset(name, "regression").fit(TABLE[:40], y[:40], seed=0)
    assert np.abs(model.predict(TABLE[40:]) - y[40:]).mean() < 2e5


@pytest.mark.parametrize("name", PRESETS)
def test_two_rows_and_one_class(name):
    X = pd.DataFrame({"a": [0.0, 1.0], "b": ["u", None]})
    for task, y in [("classification", [0.5, 7.5]), ("regression", [0.5, 7.5])]:
        predicted = Preset(name, task).fit(X, np.array(y), seed=0).predict(X)
        assert np.all((predicted > -1) & (predicted < 9))
    model = Preset(name, "classification").fit(X, np.array([7, 7]), seed=0)
    assert model.predict(X).tolist() == [7, 7]
    assert model.scores(X).tolist() == [[1], [1]]


@pytest.mark.parametrize("name", PRESETS)
def test_a_class_of_one_row_in_many(name):
    y = np.arange(20_000) % 2 * 2
    X = y[:, None].astype(float)
    y[0] = 7
    model = Preset(name, "classification").fit(X, y, seed=0)
    assert model.classes.tolist() == [0, 2, 7]
    assert np.array_equal(model.predict(X[1:50]), y[1:50])


def test_linear_is_scaled_logistic_regression():
    X, y = load_breast_cancer(return_X_y=True)
    ours = Preset("linear", "classification").fit(X[::2], y[::2], seed=0)
    theirs = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[::2], y[::2])
    np.testing.assert_allclose(ours.scores(X), theirs.predict_proba(X), atol=1e-6)


def test_a_rows_encoding_does_not_depend_on_other_heldout_rows():
    encoder = Encoder(scale=True, dense=True)
    encoder.fit_transform(TABLE[:40])
    np.testing.assert_array_equal(encoder.transform(TABLE[45:46]), encoder.transform(TABLE)[45:46])


def test_very_many_categories_stay_narrow():
    ids = pd.DataFrame({"id": [f"id{i}" for i in range(3000)]})
    assert Encoder(scale=True, dense=False).fit_transform(ids).shape == (3000, 100)
