"""Dependence is found in texts, in a single feature and in spreads, and look-alikes are spared."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import Ridge
from sklearn.mixture import GaussianMixture

from genbound.cautions.withholding import doubt_names, judged
from genbound.data.checks import check_rows
from genbound.data.source import as_dataset
from genbound.learners.remedies import remedy_for

DAYS = pd.date_range("2020", periods=400, name="date")


@pytest.fixture
def generator():
    return np.random.default_rng(0)


@pytest.fixture(params=[False, True], ids=["no labels", "labels"])
def labelled(request):
    return request.param


def cautions(X, y=None):
    return check_rows(as_dataset(X, y, task="unsupervised" if y is None else None, unpack=False))


def signs(X, y=None):
    marked = judged(cautions(X, y), heldout_loss=0.5, units=len(X), independent_rows=False)
    return doubt_names(marked)


def shuffled_signs(rows, labelled, copies=1):
    """The rows list the same records `copies` times over, and a record keeps its label."""
    generator = np.random.default_rng(1)
    order = generator.permutation(len(rows))
    labels = np.tile(generator.integers(2, size=len(rows) // copies), copies)
    return signs(np.asarray(rows)[order], labels[order] if labelled else None)


def texts(generator, rows, words=15):
    return [" ".join(f"w{n}" for n in row) for row in generator.integers(500, size=(rows, words))]


@pytest.mark.parametrize("records", [100, 1500])
@pytest.mark.parametrize(
    ("copies", "change"),
    [
        (2, lambda text, row, copy: text + " " * copy),
        (3, lambda text, row, copy: f"{text} #{row}"),
        (3, lambda text, row, copy: f"{text} w{(row + copy) % 499}"),
        (3, lambda text, row, copy: f"w{(row + copy) % 499} {text}"),
    ],
    ids=["space", "counter", "last word", "first word"],
)
def test_near_copies_of_texts(generator, labelled, records, copies, change):
    originals = texts(generator, records) * copies
    rows = [change(text, row, row // records) for row, text in enumerate(originals)]
    assert shuffled_signs(rows, labelled, copies) == ["near_copies"]


def test_near_copies_of_texts_without_spaces(generator, labelled):
    originals = ["".join(map(chr, row)) for row in 0x4E00 + generator.integers(900, size=(99, 30))]
    rows = originals + [text + "\u3002" for text in originals]
    assert shuffled_signs(rows, labelled, 2) == ["near_copies"]


@pytest.mark.parametrize(("records", "words", "copies"), [(10, 15, 25), (100, 4, 3)])
def test_a_table_of_nothing_but_copied_texts(generator, labelled, records, words, copies):
    rows = texts(generator, records, words) * copies
    assert shuffled_signs(rows, labelled, copies) == ["duplicate_rows"]


@pytest.mark.parametrize(("noise", "sign"), [(0, "duplicate_rows"), (0.01, "near_copies")])
def test_many_copies_of_a_few_records(generator, labelled, noise, sign):
    rows = np.tile(generator.normal(size=(20, 3)), (25, 1))
    assert shuffled_signs(rows + noise * generator.normal(size=rows.shape), labelled, 25) == [sign]


@pytest.mark.parametrize("components", [2, 5, 10])
def test_a_tight_mixture_of_a_few_components_is_no_sign(generator, labelled, components):
    centres = generator.normal(size=(components, 3))[generator.integers(components, size=500)]
    assert not shuffled_signs(centres + 0.01 * generator.normal(size=(500, 3)), labelled)


def test_independent_texts_and_categories_are_no_sign(generator, labelled):
    own = texts(generator, 400)
    stock = generator.choice(["ok", "Ok.", "fine", "no comment", "I have nothing to add"], 400)
    answers = [f"I would give this a mark of {mark}" for mark in range(5)]
    form = "The {} customer ordered {} boxes of item {} from shop {} on day {} of the sale"
    for rows in (
        own,
        stock,
        np.where(generator.random(400) < 0.8, stock, own),
        [f"{own[0]} {own[1]} {text}" for text in texts(generator, 400, 3)],
        sorted({form.format(*slots) for slots in generator.integers(6, size=(400, 5))}),
        [f"town {number}" for number in generator.integers(60, size=400)],
        generator.choice(answers, (400, 1)),
        generator.choice(answers, (400, 2)),
    ):
        assert not shuffled_signs(rows, labelled)


@pytest.mark.parametrize("columns", [40, 300])
@pytest.mark.parametrize("place", [0, 17, -1])
def test_one_feature_among_many_carries_the_patient(generator, columns, place):
    patients = pd.Index(np.arange(1000) // 100, name="patient_id")
    rows = generator.normal(size=(1000, columns))
    assert not signs(pd.DataFrame(rows, index=patients))
    rows[:, place] = generator.normal(size=10)[patients] + 0.001 * rows[:, place]
    assert signs(pd.DataFrame(rows, index=patients)) == ["possible_groups"]
    assert signs(pd.DataFrame(rows).assign(patient_id=patients)) == ["possible_groups"]
    assert signs(pd.DataFrame(rows, index=patients), rows[:, place] > 0) == ["possible_groups"]


@pytest.mark.parametrize("sign", ["time_order", "possible_groups"])
def test_rows_that_differ_only_in_spread(generator, sign):
    index, scales = DAYS, np.linspace(0.3, 3, 400)
    if sign == "possible_groups":
        index = pd.Index(np.arange(400) // 20, name="patient_id")
        scales = np.exp(generator.normal(size=20))[index]
    rows = generator.normal(size=(400, 4))
    scaled = pd.DataFrame(rows * scales[:, None], index=index)
    assert signs(scaled) == [sign]
    features = pd.DataFrame(generator.normal(size=(400, 3)), index=index)
    assert signs(features, scaled[0].to_numpy()) == [sign]
    assert not signs(features)
    assert not signs(features, generator.normal(size=400))


@pytest.mark.parametrize(
    ("name", "values"),
    [("timestamp", 1.6e9 + 86400 * np.arange(400)), ("date", DAYS.strftime("%Y%m%d").astype(int))],
)
def test_a_modelled_date_is_pointed_out(generator, name, values):
    table = pd.DataFrame(generator.normal(size=(400, 3))).assign(**{name: values})
    (caution,) = cautions(table)
    assert (caution.name, caution.doubts_guarantee) == ("time_column", False)
    assert repr(name) in caution.message
    assert not cautions(table.set_index(name))


@pytest.mark.parametrize("learner", [GaussianMixture, Ridge])
@pytest.mark.parametrize("dates", [DAYS, DAYS.tz_localize("UTC"), DAYS.date, DAYS.to_period()])
def test_a_learner_that_refuses_dates_gets_a_remedy(learner, dates):
    with pytest.raises(TypeError) as raised:
        learner().fit(pd.DataFrame({"x": np.arange(400.0), "date": dates}), np.arange(400))
    assert "X has dates" in remedy_for(raised.value)
