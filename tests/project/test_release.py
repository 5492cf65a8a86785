"""A program written against the first release keeps working, and gets the same figures."""

import json
import re
from pathlib import Path

import pytest
from project import release

THEN = json.loads((Path(__file__).parents[1] / "fixtures" / "release-1.json").read_text())
# A later release may ask for less: the method now follows from the model.
NEW_DEFAULTS = {("genbound.certify", "method")}
# Keys that must stay, with other values: warnings are added, and a run's guarantee is tighter.
FREE = re.compile(r"/warnings/|/doubts|/assumptions/|/notes/|/experiments/")
# Suspect labels follow another rule today, which tests/analysis/test_suspects.py checks.
REDEFINED = "suspect"
TIGHTER = re.compile(r"^(/results/\d+)?/heldout_guarantee/risk$")
NAMES = ("name", "kind", "method", "task", "coins", "label", "form")


def leaves(value, where=""):
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(part, f"{where}/{key}")
    else:
        yield where, value


def test_python_names_and_arguments():
    now = release.python_surface()
    for name, parameters in THEN["python"].items():
        assert name in now
        for parameter, (kind, default) in parameters.items():
            assert now[name][parameter][0] == kind, (name, parameter)
            if default != "required" and (name, parameter) not in NEW_DEFAULTS:
                assert now[name][parameter][1] == default, (name, parameter)
        positional = [key for key, (kind, _) in parameters.items() if "POSITIONAL_OR" in kind]
        assert list(now[name])[: len(positional)] == positional
        added = [each for key, each in now[name].items() if key not in parameters]
        assert all(default != "required" or "VAR" in kind for kind, default in added), name


def test_commands_and_flags():
    now = release.command_surface()
    for command, flags in THEN["commands"].items():
        for flag, then in flags.items():
            assert now[command][flag]["takes_value"] == then["takes_value"], (command, flag)
            assert now[command][flag]["required"] <= then["required"], (command, flag)
            assert set(then["choices"]) <= set(now[command][flag]["choices"]), (command, flag)
        assert not any(now[command][flag]["required"] for flag in now[command].keys() - flags)


@pytest.mark.parametrize("name", release.WORK)
def test_identities_keys_and_figures(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    then, now = THEN["work"][name], release.WORK[name]()
    # With these the same, a folder of the release resumes.
    assert now.get("identity") == then.get("identity")
    assert now.get("folders") == then.get("folders")
    assert now.get("columns", [])[: len(then.get("columns", []))] == then.get("columns", [])
    sums = {key: total for key, total in then.get("row_sums", {}).items() if key != REDEFINED}
    assert {key: now["row_sums"][key] for key in sums} == pytest.approx(sums)

    assert then["figures"].keys() <= now["figures"].keys()
    found, certificate = dict(leaves(now["figures"])), "ledger" in then["figures"]
    for path, value in leaves(then["figures"]):
        if FREE.search(path):
            continue
        if path.endswith(f"/{REDEFINED}"):
            assert isinstance(found[path], int), path
        elif TIGHTER.search(path) and not certificate:
            assert found[path] <= value, path
        elif isinstance(value, float):  # processors round a network's sums differently
            assert found[path] == pytest.approx(value, rel=2e-3 if certificate else 1e-6), path
        elif isinstance(value, str) and not path.endswith(NAMES):
            assert isinstance(found[path], str), path
        else:
            assert found[path] == value, path
