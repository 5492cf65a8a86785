"""The presets and their featurizer learn from every kind of column."""

import datetime
import decimal

import msgspec
import numpy as np
import pandas as pd
import polars as pl
import pytest
from PIL import Image
from scipy import sparse
from sklearn.datasets import load_breast_cancer
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from genbound import migrations
from genbound.data.source import as_features
from genbound.errors import GenboundError
from genbound.learners.featurizer import (
    Featurizer,
    certificate_featurizer,
    featurize,
)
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
    "vectors": pd.Series(list(np.c_[SIGNAL, -SIGNAL])).mask(GAP),
    "images": [Image.new("RGB", (2, 2), (200 * int(bit), 0, 0)) for bit in BIT],
    "ragged lists": [[0] * (1 + bit) for bit in BIT],
    "numbered category with a late gap": pd.Categorical([*BIT[:-1], None]),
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
    answer = model.answer(X[40:], scores=True)
    assert np.array_equal(answer.classes[answer.scores.argmax(1)], model.predict(X[40:]))
    assert np.array_equal(answer.predictions, model.predict(X[40:]))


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
    assert model.predict_proba(X).tolist() == [[1], [1]]


@pytest.mark.parametrize("name", PRESETS)
def test_a_class_of_one_row_in_many(name):
    y = np.arange(20_000) % 2 * 2
    X = y[:, None].astype(float)
    y[0] = 7
    model = Preset(name, "classification").fit(X, y, seed=0)
    assert model.classes_.tolist() == [0, 2, 7]
    assert np.array_equal(model.predict(X[1:50]), y[1:50])


def test_linear_is_scaled_logistic_regression():
    X, y = load_breast_cancer(return_X_y=True)
    ours = Preset("linear", "classification").fit(X[::2], y[::2], seed=0)
    theirs = make_pipeline(StandardScaler(), LogisticRegression()).fit(X[::2], y[::2])
    np.testing.assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-6)


FITS = {
    "scaled": lambda X: featurize(X, scale=True, dense=True)[0],
    "unscaled": lambda X: featurize(X, scale=False, dense=True)[0],
    "certificate": certificate_featurizer,
}


@pytest.mark.parametrize("fit", FITS)
@pytest.mark.parametrize("kind", INPUTS)
def test_a_stored_featurizer_encodes_a_row_alone_as_among_others(fit, kind):
    X = pd.DataFrame(COLUMNS) if kind == "table" else INPUTS[kind]
    fitted = FITS[fit](X[:40])
    stored = msgspec.json.decode(msgspec.json.encode(fitted), type=Featurizer)
    np.testing.assert_array_equal(stored.transform(X[45:46]), fitted.transform(X)[45:46])


def test_very_many_categories_stay_narrow():
    ids = pd.DataFrame({"id": [f"id{i}" for i in range(3000)]})
    assert featurize(ids, scale=True, dense=False)[1].shape == (3000, 100)


def test_text_is_scikit_learns_tf_idf_and_vectors_are_their_columns():
    words = TfidfVectorizer(token_pattern=r"\w+").fit(SENTENCES[:40]).transform(SENTENCES)
    fitted = FITS["unscaled"](SENTENCES[:40])
    np.testing.assert_array_equal(fitted.transform(SENTENCES), words.toarray())
    assert certificate_featurizer(SENTENCES[:40]).transform(SENTENCES[40:]).any(axis=1).all()
    numbers = RNG.normal(size=(ROWS, 16))
    column = pd.DataFrame({"x": list(numbers)})
    for fit in FITS.values():
        np.testing.assert_allclose(fit(column).transform(column), fit(numbers).transform(numbers))


@pytest.mark.parametrize("fit", FITS)
def test_categories_as_another_reader_spells_them(fit):
    ours = pd.DataFrame({"word": WORDS, "code": pd.Categorical(BIT)})
    theirs = pd.DataFrame({"word": [f" {word}" for word in WORDS], "code": BIT.astype(float)})
    fitted = FITS[fit](ours)
    np.testing.assert_array_equal(fitted.transform(theirs), fitted.transform(ours))
    with pytest.warns(UserWarning, match="every value in column 'word' is new"):
        fitted.transform(ours.assign(word=np.char.upper(WORDS)))
    ids = pd.DataFrame({"id": [f"id{row}" for row in range(ROWS)]})
    assert not FITS[fit](ids[:20]).transform(ids[20:]).any()  # as expected, so no warning


def test_new_rows_may_come_as_the_user_first_gave_them():
    given = pl.DataFrame({"word": WORDS, "vector": np.c_[SIGNAL, BIT].tolist()})
    fitted, features = featurize(as_features(given), scale=True, dense=True)
    np.testing.assert_array_equal(fitted.transform(given[["vector", "word"]]), features)


def test_a_format_1_certificates_columns_keep_their_order_and_are_found_by_name():
    stored = [
        {"name": "town", "categories": ["", "Oslo"]},
        {"name": "day", "centre": 1.0, "spread": 0.5},
    ]
    days = pd.to_datetime(["1970-01-03", None, "2020-01-01"])
    rows = pd.DataFrame({"other": 0, "day": days, "town": ["Oslo", None, ""]})
    fitted = msgspec.convert(migrations._featurizer(stored), Featurizer)
    assert fitted.transform(rows).tolist() == [[0, 1, 2], [0, 0, 0], [1, 0, 100]]
    with pytest.raises(GenboundError, match=r"lacks the columns .*day"):
        fitted.transform(rows[["town"]])
    with pytest.raises(GenboundError, match="'day' held numbers or dates"):
        fitted.transform(rows.assign(day="soon"))
