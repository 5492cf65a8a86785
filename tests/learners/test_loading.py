import json
import os
import pickle
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from genbound.data.dataset import Dataset
from genbound.errors import GenboundError
from genbound.learners.loading import load_object, pickle_with_code
from genbound.learners.resolve import load_learner, resolve_learner

DATA = Dataset(np.eye(2), np.arange(2), np.arange(2), (0, 1), pd.RangeIndex(2))
MODEL = """
from __future__ import annotations
import dataclasses, enum, functools, logging
from random import random
import neighbour
from parts.inner import double
from sklearn.base import BaseEstimator, TransformerMixin

log = logging.getLogger(__name__)

class Mode(enum.Enum):
    FAST = 1

class Step(TransformerMixin, BaseEstimator):
    def transform(self, X):
        return X

@dataclasses.dataclass
class Settings:
    names: set = dataclasses.field(default_factory=lambda: {"a", "b", "c", "d"})

SETTINGS = Settings()

@functools.cache
def offset():
    return len(SETTINGS.names)

def fit(X, y, seed):
    log.debug("%s", (Mode.FAST, Step(), random(), seed in {"u", "v", "w"}))
    return lambda X: double(neighbour.value()) + offset()
"""


@pytest.fixture(autouse=True)
def own_import_path(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))


def project(folder, value):
    (folder / "parts").mkdir(parents=True)
    (folder / "parts" / "inner.py").write_text("def double(x):\n    return 2 * x\n")
    (folder / "neighbour.py").write_text(f"def value():\n    return {value}\n")
    (folder / "model.py").write_text(MODEL)
    return f"{folder / 'model.py'}:fit"


@pytest.mark.slow
def test_another_process_needs_no_file_and_finds_the_same_fingerprint(tmp_path):
    first = resolve_learner(load_learner(project(tmp_path / "a", 10)), DATA)
    second = resolve_learner(load_learner(project(tmp_path / "b", 20)), DATA)
    assert first.name == "model.py:fit"
    assert first.fingerprint != second.fingerprint
    sent = pickle_with_code([first.learner, second.learner, DATA])
    shutil.rmtree(tmp_path / "a")
    shutil.rmtree(tmp_path / "b")
    worker = """
import json, pickle, sys
from genbound.learners.resolve import resolve_learner
*learners, data = pickle.load(sys.stdin.buffer)
answers = [learner.fit(None, data.y, seed=0).predict(None) for learner in learners]
print(json.dumps([answers, resolve_learner(sys.argv[1], data).fingerprint]))
"""
    output = subprocess.check_output(
        [sys.executable, "-c", worker, project(tmp_path / "moved", 10)],
        input=sent,
        env=os.environ | {"PYTHONHASHSEED": "1"},
    )
    assert json.loads(output) == [[24, 44], first.fingerprint]


def test_an_edited_file_is_read_again(tmp_path):
    file = tmp_path / "a.py"
    file.write_text("x = 1")
    before = load_object(f"{file}:x")
    file.write_text("x = 2")
    after = load_object(f"{file}:x")
    assert (before.value, after.value) == (1, 2)
    assert before.file_hash != after.file_hash


@pytest.mark.parametrize(
    ("source", "spec", "message"),
    [
        ("", "absent.py:x", "Cannot read"),
        ("", "a.py", "Write file.py:object"),
        ("import os\nmodel = 1", "a.py:x", "no object named 'x'. Define"),
        ("\n1 / 0", "a.py:x", r"ZeroDivisionError.*a\.py, line 2"),
        ("def", "a.py:x", "SyntaxError"),
        ("raise SystemExit(3)", "a.py:x", "SystemExit"),
    ],
)
def test_bad_files(tmp_path, source, spec, message):
    (tmp_path / "a.py").write_text(source)
    with pytest.raises(GenboundError, match=message):
        load_learner(str(tmp_path / spec))


def test_a_cached_function_in_a_saved_model_keeps_its_stored_name():
    """Models that earlier versions saved call this function when they are unpickled."""
    rebuild = pickle.loads(b"cgenbound.learners.loading\n_cached\n.")
    assert rebuild(abs, {"maxsize": 3, "typed": False})(-2) == 2
