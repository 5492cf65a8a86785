"""PyTorch is seeded on every device, and also when a training is the first to import it."""

import json
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest

from genbound.learners.late_imports import seeding_corrections
from genbound.learners.seeding import seeded

torch = pytest.importorskip("torch")

SCRIPT = """
import importlib, importlib.util, json, sys
import numpy as np
import genbound

def fit(X, y, seed):
    first = "torch" not in sys.modules
    importlib.util.find_spec("torch")
    torch = importlib.import_module("helper").torch
    drawn = torch.rand(1).item(), np.random.rand()
    print(json.dumps([first, seed, *drawn, torch.get_num_threads()]))
    return lambda rows: np.zeros(len(rows), int)

X, y = np.arange(40.0).reshape(20, 2), np.arange(20) % 2
genbound.measure(fit, X, y, supersamples=1, splits=2, jobs=1, progress=False)
assert not any("genbound" in type(finder).__module__ for finder in sys.meta_path)
assert type(sys.modules["torch"].__spec__.loader).__name__ == "SourceFileLoader"
"""


@pytest.mark.slow
def test_a_function_that_is_the_first_to_import_torch_repeats(tmp_path):
    (tmp_path / "helper.py").write_text("import torch")
    (tmp_path / "script.py").write_text(SCRIPT)
    environment = os.environ | {"OMP_NUM_THREADS": "2"}
    done = subprocess.run(
        [sys.executable, tmp_path / "script.py"], capture_output=True, text=True, env=environment
    )
    assert done.returncode == 0, done.stderr
    (imported, *first), *_, (_, *repeat), _relabelled = map(json.loads, done.stdout.splitlines())
    seed, drawn, _, threads = first
    assert imported
    assert first == repeat
    assert drawn == torch.rand(1, generator=torch.Generator().manual_seed(seed)).item()
    assert threads == 1


def test_an_apple_gpu_is_seeded_and_put_back(monkeypatch):
    calls = []
    mps = SimpleNamespace(
        get_rng_state=lambda: "state", set_rng_state=calls.append, manual_seed=calls.append
    )
    monkeypatch.setattr(torch, "mps", mps)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    with seeded(7):
        assert calls == [7]
    assert calls == [7, "state"]


@pytest.mark.parametrize(
    ("body", "corrected"),
    [
        ("import torch.nn", True),
        ("from skorch import NeuralNetClassifier", True),
        ("import own_layers", True),
        ("import torch; torch.manual_seed(seed)", False),
        ("import sklearn.svm, no_such_module", False),
        ("pass", False),
    ],
)
def test_only_code_that_was_unseeded_needs_the_correction(body, corrected, tmp_path, monkeypatch):
    (tmp_path / "own_layers.py").write_text("import own_layers\nfrom torch import nn")
    monkeypatch.syspath_prepend(tmp_path)
    exec(f"def fit(X, y, seed): {body}", namespace := {})
    assert bool(seeding_corrections(namespace["fit"])) == corrected
