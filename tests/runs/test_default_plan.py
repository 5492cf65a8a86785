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
    assert default_supersamples(rows // 2, rows=rows, units=rows) == expected


def test_a_small_n_keeps_five_supersamples_since_each_brings_other_rows():
    assert default_supersamples(75, rows=60_000, units=60_000) == 5


def test_a_costly_learner_gets_twenty_trainings_unless_more_are_asked_for():
    facts = {"rows": 200, "units": 200, "costly": True, "stored": None}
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
