"""The default number of trainings follows the table's size, and never shrinks a stored run."""

import numpy as np
import pytest
from sklearn.dummy import DummyClassifier

import genbound
from genbound.runs.default_plan import default_supersamples, with_default_size
from genbound.runs.folder import RunFolder
from genbound.runs.spec import RunSpec

QUIET = {"splits": 2, "jobs": 1, "progress": False}


def table(rows):
    generator = np.random.default_rng(0)
    return generator.normal(size=(rows, 1)), generator.integers(2, size=rows)


@pytest.mark.parametrize(
    ("rows", "expected"), [(10, 5), (6000, 5), (6001, 4), (10_000, 3), (15_000, 2), (10**6, 1)]
)
def test_larger_tables_get_fewer_supersamples(rows, expected):
    assert default_supersamples(rows // 2, units=rows) == expected


def test_a_small_n_keeps_five_supersamples_since_each_brings_other_rows():
    assert default_supersamples(75, units=60_000) == 5


def test_a_costly_learner_gets_twenty_trainings_unless_more_are_asked_for():
    facts = {"units": 200, "costly": True, "stored": None}
    default = with_default_size(RunSpec(n=100), supersamples=None, splits=None, **facts)
    asked = with_default_size(RunSpec(n=100), supersamples=2, splits=30, **facts)
    assert (default.supersamples, default.splits) == (1, 20)
    assert (asked.supersamples, asked.splits) == (2, 30)


def test_a_large_table_says_what_was_chosen_and_that_an_odd_row_is_left_out(tmp_path):
    X, y = table(15_001)
    summary = genbound.measure(DummyClassifier(), X, y, **QUIET).summary()
    assert summary.to_dict()["supersamples"] == 1
    assert summary.rows["heldout_loss"].isna().sum() == 1
    text = " ".join(str(summary).split())
    assert "1 supersample × 2 splits. One row is left without a partner" in text
    assert "raise --supersamples" in text
    genbound.export_plan(X, y, out=tmp_path, splits=2)
    assert RunFolder(tmp_path).spec.supersamples == 1


def test_a_stored_run_keeps_a_size_that_is_above_the_default(tmp_path):
    X, y = table(15_002)
    genbound.measure(DummyClassifier(), X, y, supersamples=2, out=tmp_path, **QUIET)
    again = genbound.measure(DummyClassifier(), X, y, out=tmp_path, **QUIET)
    assert again.summary().to_dict()["supersamples"] == 2


def test_a_few_large_groups_keep_all_five_supersamples(tmp_path):
    X, y = np.random.default_rng(0).normal(size=(16_800, 2)), np.arange(16_800) % 2
    genbound.export_plan(X, y, groups=np.arange(16_800) // 800, splits=2, out=tmp_path)
    assert genbound.load(tmp_path).evidence().spec.supersamples == 5


@pytest.mark.parametrize(("memorized", "level"), [(0, "none"), (2, "unknown"), (50, "notable")])
def test_too_few_trainings_never_call_a_leak_none(memorized, level):
    """With 20 trainings of 2,000 rows, a row counts as exposed only together with five others."""

    def fit(X, y, seed):
        known = set(X[:, 0][X[:, 0] < memorized])
        return lambda rows: np.array([each in known for each in rows[:, 0]]).astype(int)

    rows = np.random.default_rng(0).permutation(2000)
    labels = (rows < memorized) | (rows % 7 == 0)
    options = {"supersamples": 1, "splits": 20, "jobs": 1, "progress": False}
    summary = genbound.measure(fit, rows[:, None] * 1.0, labels * 1, **options).summary()
    for record in (summary.to_dict(), summary.to_dict(rows=False)):
        (leakage,) = (each for each in record["findings"] if each["topic"] == "leakage")
        assert leakage["level"] == level
