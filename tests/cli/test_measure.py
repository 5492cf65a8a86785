import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import table

import genbound

QUICK = ("--learner", "knn", "--supersamples", 2, "--splits", 4, "--jobs", 1)
MODELS = """
import ctypes, numpy as np
print("while loading")
def raises(X, y, seed): raise RuntimeError("no licence")
def exits(X, y, seed): raise SystemExit(0)
def nan(X, y, seed): return lambda rows: np.full(len(rows), np.nan)
def short(X, y, seed): return lambda rows: y
def wide(X, y, seed): return lambda rows: np.ones((len(rows), 2))
def codes(X, y, seed): return lambda rows: np.ones(len(rows))
def noisy(X, y, seed):
    print("from Python")
    ctypes.CDLL(None).puts(b"from C")
    return lambda rows: [y[0]] * len(rows)
def large(labels, predictions): return 3.0 * (labels != predictions)
def mean(labels, predictions): return np.mean(labels != predictions)
"""


@pytest.fixture(autouse=True)
def files(cli):
    frame = table()
    frame.to_csv("t.csv", index=False)
    frame.assign(label="no").to_csv("one.csv", index=False)
    frame[:8].to_csv("few.csv", index=False)
    frame.assign(label=frame["label"].mask(frame.index == 4)).to_csv("gap.csv", index=False)
    Path("m.py").write_text(MODELS)


def test_the_json_and_the_files(cli):
    result = cli("measure", "t.csv", "--target", "label", *QUICK, "--out", "run", "--json").json
    assert [result[key] for key in ("rows", "n", "supersamples", "splits")] == [80, 40, 2, 4]
    for key in ("train_loss", "heldout_loss", "gap"):
        assert set(result[key]) == {"mean", "std", "interval"}
    assert result["heldout_guarantee"]["delta"] == 0.05
    assert {"fcmi", "fcmi_psi", "difference_psi"} <= set(result["bounds"])
    for bound in result["bounds"].values():
        assert {"gap", "std", "noise_floor", "information"} <= set(bound)
    assert json.loads(Path("run/summary.json").read_text()) == result
    assert cli("report", "run", "--json").json == result
    rows = pd.read_csv("run/rows.csv")
    assert rows["row"].tolist() == list(range(80))
    assert (rows["times_heldout"] == 4).all()
    assert rows["memorization"].mean() == pytest.approx(result["gap"]["mean"])
    assert {"train_loss", "heldout_loss", "p_value", "flagged", "suspect"} <= set(rows)


def test_parquet_gives_what_csv_gives(cli):
    table().to_parquet("t.parquet")
    csv, parquet = (
        cli("measure", name, "--target", "label", *QUICK, "--json").json["bounds"]
        for name in ("t.csv", "t.parquet")
    )
    assert csv == parquet


def test_the_terminal_tells_estimates_from_guarantees(cli):
    outcome = cli("measure", "t.csv", "--target", "label", *QUICK)
    text = " ".join(outcome.out.split())
    for words in ("not guarantees", "With probability 95%", "n = 40 rows, half of the 80"):
        assert words in text
    assert "small_sample" in outcome.err
    assert "small_sample" not in text


@pytest.mark.slow
def test_repeating_a_command_resumes_its_default_folder(cli):
    command = ("measure", "t.csv", "--target", "label", *QUICK)
    cli(*command)
    assert "Resuming: 8 of 12" in cli(*command, "--splits", 6).err
    assert cli(*command, "--seed", 1).code == 0
    assert len(list(Path("genbound-runs").iterdir())) == 2


@pytest.mark.slow
def test_report_takes_other_options_and_shows_every_bound(cli):
    cli("measure", "t.csv", "--target", "label", *QUICK, "--n", 4, "--exact", "--splits", 16,
        "--out", "run")  # fmt: skip
    usual, strict = (cli("report", "run", "--json", *more).json for more in ((), ("--delta", 1e-3)))
    assert strict["heldout_guarantee"]["risk"] > usual["heldout_guarantee"]["risk"]
    text = cli("report", "run").out
    for name in (*usual["bounds"], *usual["squared_gap_bounds"], *usual["not_applicable"]):
        assert name in text


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("nowhere.csv --target label", "no file 'nowhere.csv'"),
        ("t.csv --target lable", "Did you mean 'label'"),
        ("t.csv", "--target"),
        ("one.csv --target label", "one class"),
        ("few.csv --target label", "too few rows"),
        ("gap.csv --target label", "missing"),
        ("t.csv --target label --n 41", "at most 40"),
        ("t.csv --target label --splits 7", "must be even"),
        ("t.csv --target label --supersamples 0", "at least 1"),
        ("t.csv --target label --seed -1", "at least 0"),
        ("t.csv --target label --jobs 0", "number of workers"),
        ("t.csv --target label --delta 1", "between 0 and 1"),
        ("t.csv --target label --groups label", "label"),
        ("t.csv --target label --out t.csv", "is a file"),
        ("t.csv --target label --learner froest", "forest"),
        ("t.csv --target label --learner m.py:raises", "RuntimeError: no licence"),
        ("t.csv --target label --learner m.py:exits", "SystemExit"),
        ("t.csv --target label --learner m.py:nan", "NaN for 80 of 80 rows"),
        ("t.csv --target label --learner m.py:short", "shape (40,) for 80 rows"),
        ("t.csv --target label --learner m.py:wide", "not class probabilities"),
        ("t.csv --target label --learner m.py:codes", "not one of the labels"),
        ("t.csv --target label --loss hinge", "zero_one"),
        ("t.csv --target label --loss m.py:large", "--loss-scale"),
        ("t.csv --target label --loss m.py:mean", "not their mean"),
    ],
)
def test_a_mistake_exits_2_with_its_cause(cli, arguments, words):
    outcome = cli("measure", *QUICK, "--json", *arguments.split())
    assert (outcome.code, outcome.out) == (2, "")
    assert words in outcome.err


def test_report_on_a_folder_that_is_no_run(cli):
    outcome = cli("report", ".")
    assert outcome.code == 2
    assert "run.json" in outcome.err


@pytest.mark.slow
def test_a_learners_prints_do_not_spoil_the_json():
    Path("m.py").write_text(MODELS + 'ctypes.CDLL(None).puts(b"from C, while loading")')
    command = "measure t.csv --target label --learner m.py:noisy --splits 2 --json --jobs 1"
    done = subprocess.run(
        [sys.executable, "-m", "genbound", *command.split(), "--time-limit", "600"],
        capture_output=True,
        check=True,
        text=True,
    )
    assert json.loads(done.stdout)["rows"] == 80
    printed = {"while loading", "from C, while loading", "from Python", "from C"}
    assert printed <= set(done.stderr.splitlines())


def test_the_version_and_a_missing_command(cli):
    assert cli("--version").out == f"genbound {genbound.__version__}\n"
    outcome = cli()
    assert "Commands:" in outcome.out + outcome.err


@pytest.mark.slow
def test_the_demo_finds_the_flipped_labels(cli):
    result = cli("demo", "--json", "--out", "demo").json
    suspects = np.flatnonzero(pd.read_csv("demo/rows.csv")["suspect"])
    found = np.intersect1d(suspects, result["demo"]["flipped_rows"])
    assert len(found) == result["demo"]["found"] >= 16
    assert len(suspects) < 40
    assert result["heldout_guarantee"]["risk"] <= 0.120
    difference = result["demo"]["difference"]
    assert difference["leakage"]["interval"][1] < -0.05
    assert difference["verdict"] == "cannot_tell"
    assert f"{len(found)} of them" in " ".join(cli("demo", "--out", "demo").out.split())


def test_help_loads_none_of_the_library():
    code = "import sys, genbound.cli.app; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize("command", [("measure", "--learner"), ("certify", "--model")])
def test_the_precision_is_part_of_what_a_folder_holds(cli, command):
    pytest.importorskip("torch")
    name, flag = command
    call = [
        name,
        "t.csv",
        "--target",
        "label",
        "--learner-id",
        "mine",
        "--out",
        "run",
        "--jobs",
        "1",
    ]
    call += (
        ["--splits", "2", "--supersamples", "1"] if name == "measure" else ["--method", "holdout"]
    )
    assert "is for networks" in cli(*call, flag, "linear", "--precision", "bfloat16").err
    call += [flag, "fcnn", "--epochs", "1"]
    assert cli(*call, "--precision", "bfloat16").code == 0
    assert "precision" in cli(*call).err
