"""--fail-on turns the findings into an exit status."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import table

DATA = ("t.csv", "--target", "label")
QUICK = ("--supersamples", 1, "--splits", 4, "--jobs", 1)
LINEAR = ("measure", *DATA, "--learner", "linear", *QUICK)


@pytest.fixture(autouse=True)
def files(cli):
    table(300).to_csv("t.csv", index=False)
    table(300).assign(day=np.arange(300)).to_csv("days.csv", index=False)
    Path("m.py").write_text(
        "from sklearn.tree import DecisionTreeClassifier\ntree = DecisionTreeClassifier()\n"
    )


def failures(outcome):
    lines = [line for line in outcome.err.splitlines() if line.startswith("--fail-on")]
    assert outcome.code == (3 if lines else 0), outcome.err
    return lines


def test_the_gate_follows_the_levels(cli):
    outcome = cli(*LINEAR, "--out", "run", "--json", "--fail-on", "serious")
    levels = {each["topic"]: each["level"] for each in json.loads(outcome.out)["findings"]}
    assert (levels["overfitting"], levels["labels"]) == ("none", "notable")
    # Four splits are too few for the attack.
    assert failures(outcome) == ["--fail-on serious failed: the finding on leakage is unknown."]
    passing = ("--fail-on", "labels:serious", "--fail-on", "overfitting:notable")
    assert not failures(cli("report", "run", *passing))
    assert failures(cli("report", "run", *passing, "--fail-on", "labels:notable")) == [
        "--fail-on labels:notable failed: the finding on labels is notable."
    ]


def test_a_question_that_does_not_apply_fails_only_if_named(cli):
    command = ("measure", "days.csv", "--target", "label", "--learner", "linear", "--time", "day")
    plan = ("--supersamples", 1, "--splits", 20, "--out", "run")
    assert not failures(cli(*command, *plan, "--fail-on", "serious", "--fail-on", "time:notable"))
    (line,) = failures(cli("report", "run", "--fail-on", "guarantee:serious"))
    assert "does not apply" in line


def test_any_run_of_a_comparison_or_sweep_fails_the_gate(cli):
    gate = ("--fail-on", "overfitting:notable")
    tree = ("measure", *DATA, "--learner", "m.py:tree", *QUICK)
    assert not failures(cli(*LINEAR, "--out", "linear", *gate))
    assert failures(cli(*tree, "--out", "tree", *gate))
    (line,) = failures(cli("report", "linear", "tree", *gate))
    assert "failed in tree:" in line
    assert "failed in n150:" in failures(cli(*tree, "--n", "20,150", *gate))[-1]


def test_the_gate_is_no_part_of_the_folder_and_the_time_is(cli):
    command = ("measure", "days.csv", "--target", "label", "--learner", "linear", *QUICK)
    for flags, folders in [((), 1), (("--fail-on", "labels:serious"), 1), (("--time", "day"), 2)]:
        assert cli(*command, *flags).code == 0
        assert len(list(Path("genbound-runs").iterdir())) == folders


@pytest.mark.parametrize("rule", ["severe", "none", "leakage", "leak:serious", ":serious", ""])
def test_a_misspelt_rule_is_refused_before_training(cli, rule):
    outcome = cli(*LINEAR, "--out", "run", "--fail-on", rule)
    assert outcome.code == 2
    assert "--fail-on" in outcome.err
    assert not Path("run").exists()


def test_a_certificate_has_no_findings_to_gate(cli):
    assert cli("certify", *DATA, "--model", "linear", "--out", "certificate").code == 0
    outcome = cli("report", "certificate", "--fail-on", "serious")
    assert outcome.code == 2
    assert "a certificate has no findings" in outcome.err
