"""What was stored in each format version still opens, with the figures that it had then.

Never regenerate a fixture: add one for a new version.
"""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import snapshot, summary, table

import genbound
from genbound import migrations
from genbound.cautions.withholding import independence_remark

FIXTURES = Path(__file__).parents[1] / "fixtures"
_RISK = "/heldout_guarantee/risk"
# These follow other rules today, which tests/analysis/test_suspects.py and test_tails.py check.
_REDEFINED = re.compile(r"/suspect$|^/findings/labels/|^/metrics/(log_loss|brier)/\w+/interval")


def figures(value, where=""):
    """Numbers, booleans and nulls by their paths. Sentences may be reworded."""
    if where == "/findings":  # their order follows their levels
        value = {finding["topic"]: finding for finding in value}
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from figures(part, f"{where}/{key}")
    elif not isinstance(value, str):
        yield where, value


@pytest.mark.parametrize("name", ["run-1", "run-1-groups", "run-2", "certificate-1"])
def test_the_figures_are_as_they_were(name):
    opened = genbound.load(FIXTURES / name)
    if name.startswith("run"):  # run-2's figures were stored for the last class
        opened = opened.summary(positive="yes" if name == "run-2" else None)
    now = dict(figures(opened.to_dict()))
    then = dict(figures(json.loads((FIXTURES / name / "summary.json").read_text())))
    # NumPy may change how it shuffles and resamples.
    steady = {k: v for k, v in then.items() if not k.endswith(("noise_floor", "standard_error"))}
    steady = {key: value for key, value in steady.items() if not _REDEFINED.search(key)}
    assert then.keys() <= now.keys()
    if name.startswith("run"):  # the same theorem may come to be applied more tightly
        assert now["/heldout_loss/mean"] < now[_RISK] <= steady.pop(_RISK)
    assert {key: now[key] for key in steady} == pytest.approx(steady, abs=1e-9)


@pytest.mark.parametrize("name", ["run-1", "run-1-groups", "run-2"])
def test_the_rows_are_as_they_were(name):
    then = pd.read_csv(FIXTURES / name / "rows.csv", index_col="id").rename_axis(None)
    then = then.drop(columns="suspect")  # it follows another rule today
    now = genbound.load(FIXTURES / name).summary().rows
    pd.testing.assert_frame_equal(
        now[then.columns], then, check_dtype=False, check_index_type=False
    )


@pytest.mark.parametrize("name", ["run-3", "certificate-3", "audit-1"])
def test_a_folder_of_the_present_formats_has_its_stored_figures_and_warnings(name):
    opened = genbound.load(FIXTURES / name)
    now = (opened if name.startswith("certificate") else opened.summary()).to_dict()
    then = json.loads((FIXTURES / name / "summary.json").read_text())
    assert [each["name"] for each in now["warnings"]] == [each["name"] for each in then["warnings"]]
    assert dict(figures(then)).keys() <= dict(figures(now)).keys()
    for key in then.keys() & {"train_loss", "heldout_loss", "risk_bound", "forward", "shift"}:
        assert dict(figures(now[key])) == pytest.approx(dict(figures(then[key])), abs=1e-6)


def test_a_stored_certificate_still_predicts():
    folder = FIXTURES / "certificate-1"
    said = genbound.load(folder).predict(table(12, seed=1).assign(town="Oslo"), single_draw=True)
    assert said.tolist() == json.loads((folder / "predictions.json").read_text())


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("run-1", {"splits": 2, "flips": 2, "draw_labels": True}),
        ("run-2", {"splits": 12, "slices": "a", "show": "b"}),
    ],
)
def test_a_stored_run_resumes_and_grows(tmp_path, name, options):
    folder = shutil.copytree(FIXTURES / name, tmp_path / "run")
    before = snapshot(folder / "trainings")
    resumed = summary("linear", table(40), "label", out=folder, supersamples=1, **options)
    # Only the remark goes that the checks of independence have not run.
    stored = json.dumps(genbound.load(FIXTURES / name).summary().to_dict())
    unchecked = independence_remark(independent_rows=False, rows_checked=False)
    assert "have not run" in unchecked
    assert unchecked in stored
    assert resumed.to_dict() == json.loads(stored.replace(unchecked, ""))
    grown = summary("linear", table(40), "label", out=folder, **options | {"supersamples": 2})
    assert before.items() < snapshot(folder / "trainings").items()
    fresh = summary("linear", table(40), "label", **options | {"supersamples": 2})
    assert (grown.gap, grown.bounds["fcmi"]) == (fresh.gap, fresh.bounds["fcmi"])


@pytest.mark.parametrize("data_name", ["mnist", "mnist (not the published set)"])
def test_an_old_folder_of_a_preset_on_mnist_is_known_as_developed_on_its_rows(data_name):
    preset = {"network": "cnn"}
    stored = {"cautions": [], "data_name": data_name}
    run = migrations.run_manifest(stored | {"learner": preset}, version=2)
    certificate = migrations.certificate_manifest(stored | {"identity": {"model": preset}}, 2)
    assert run["developed_on_rows"] == certificate["developed_on_rows"] == "yes"


def test_a_plan_of_format_1_takes_its_predictions(tmp_path):
    folder = shutil.copytree(FIXTURES / "plan-1", tmp_path / "run")
    always = np.full(20, "yes")
    np.savez(tmp_path / "said.npz", **{"s0-split0": always, "s0-split1": always})
    found = genbound.import_predictions(folder, tmp_path / "said.npz").summary()
    assert found.heldout_loss.mean == pytest.approx((table(20)["label"] == "no").mean())


def test_a_lost_plan_of_format_1_is_not_guessed_at(tmp_path):
    """That format does not say how the run grew, and the coins depend on it."""
    folder = shutil.copytree(FIXTURES / "run-1", tmp_path / "run")
    (folder / "plan.npz").unlink()
    options = {"supersamples": 1, "splits": 2, "flips": 2, "draw_labels": True}
    with pytest.raises(genbound.GenboundError, match=r"plan\.npz is lost"):
        summary("linear", table(40), "label", out=folder, **options)
