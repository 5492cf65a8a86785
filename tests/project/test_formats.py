"""What was stored in each format version still opens, with the figures that it had then.

Never regenerate a fixture: add one for a new version.
"""

import json
from pathlib import Path

import pandas as pd
import pytest
from support import table

import genbound

FIXTURES = Path(__file__).parents[1] / "fixtures"
_RISK = "/heldout_guarantee/risk"


def figures(value, where=""):
    """Numbers, booleans and nulls by their paths. Sentences may be reworded."""
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from figures(part, f"{where}/{key}")
    elif not isinstance(value, str):
        yield where, value


@pytest.mark.parametrize("name", ["run-1", "run-1-groups", "certificate-1"])
def test_the_figures_are_as_they_were(name):
    opened = genbound.load(FIXTURES / name)
    now = dict(figures((opened.summary() if name.startswith("run") else opened).to_dict()))
    then = dict(figures(json.loads((FIXTURES / name / "summary.json").read_text())))
    # NumPy may change how it shuffles and resamples.
    steady = {k: v for k, v in then.items() if not k.endswith(("noise_floor", "standard_error"))}
    assert then.keys() <= now.keys()
    if name.startswith("run"):  # the same theorem may come to be applied more tightly
        assert now["/heldout_loss/mean"] < now[_RISK] <= steady.pop(_RISK)
    assert {key: now[key] for key in steady} == pytest.approx(steady, abs=1e-9)


@pytest.mark.parametrize("name", ["run-1", "run-1-groups"])
def test_the_rows_are_as_they_were(name):
    then = pd.read_csv(FIXTURES / name / "rows.csv", index_col="id").rename_axis(None)
    now = genbound.load(FIXTURES / name).summary().rows
    pd.testing.assert_frame_equal(
        now[then.columns], then, check_dtype=False, check_index_type=False
    )


def test_a_stored_certificate_still_predicts():
    folder = FIXTURES / "certificate-1"
    said = genbound.load(folder).predict(table(12, seed=1).assign(town="Oslo"), single_draw=True)
    assert said.tolist() == json.loads((folder / "predictions.json").read_text())
