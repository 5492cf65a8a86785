"""A fingerprint changes with whatever a learner does, and with nothing else."""

import json
import re
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
from scipy import sparse, special, stats
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import GridSearchCV, KFold

from genbound.errors import GenboundError
from genbound.learners.fingerprint import describe, hypothesis_digest

SOURCE = """
import functools, numpy as np
RATE = 0.1
UNUSED = 1
def helper(x): return helper(x - 1) if x else RATE
class Base:
    def size(self): return 11
class Net(Base):
    @property
    def width(self): return 22
@functools.cache
def cached(): return 33
def make(depth):
    def fit(X, y, seed, epochs=44, *, decay=55):
        return [helper(depth) + cached() + 66 for _ in X], Net(), np.mean(y)
    return fit
fit = functools.partial(make(77), decay=88)
"""


def text_of(value):
    return json.dumps(describe(value), sort_keys=True, allow_nan=False)


def described(source, name="a"):
    namespace = {"__name__": name}
    exec(compile(source, f"{name}.py", "exec"), namespace)
    return text_of(namespace["fit"])


@pytest.mark.parametrize("number", ["0.1", "11", "22", "33", "44", "55", "66", "77", "88"])
def test_every_value_that_a_function_uses_counts(number):
    assert described(SOURCE.replace(number, "9")) != described(SOURCE)


def test_names_of_files_lines_and_unused_globals_do_not_count():
    moved = "\n# a comment\n" + SOURCE.replace("UNUSED = 1", "UNUSED = 2")
    assert described(moved, "b") == described(SOURCE)
    assert described(SOURCE.replace("np.mean", "np.median")) != described(SOURCE)


def test_an_estimator_is_its_parameters():
    forest = describe(RandomForestClassifier(max_depth=3, n_jobs=4, verbose=2))
    assert forest == describe(RandomForestClassifier(max_depth=3))
    assert forest["parameters"]["max_depth"] == 3
    assert forest["class"] == "sklearn.ensemble.RandomForestClassifier"


@pytest.mark.parametrize(
    "build",
    [
        lambda k: GridSearchCV(
            RandomForestClassifier(), {}, cv=KFold(shuffle=True, random_state=k)
        ),
        lambda k: np.r_[np.zeros(5000), k, np.zeros(5000)],
        lambda k: np.array(["a", k], dtype=object),
        lambda k: pd.DataFrame({"a": ["x", None], "b": pd.array([k, None], dtype="Int64")}),
        lambda k: sparse.eye(3) * k,
        lambda k: stats.uniform(k),
        lambda k: [np.exp, np.log1p, np.sqrt][k],
        lambda k: [special.erf, special.expit, special.logit][k],
        lambda k: re.compile("a" * k),
        lambda k: namedtuple("Options", f"field{k}")(0),
        lambda k: np.random.default_rng(k),
        lambda k: {"a", k, None},
        lambda k: {0: np.nan, 1: k},
        lambda k: list(range(k, 500)),
    ],
)
def test_equal_values_match_and_others_differ(build):
    assert text_of(build(1)) == text_of(build(1)) != text_of(build(2))


def test_cycles():
    loop = [1]
    loop.append(loop)
    assert describe(loop) == [1, {"cycle": 1}]


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (0.0, -0.0),
        (1, np.float32(1)),
        (np.array(2.5), 2.5),
        (np.array([-0.0, np.nan]), np.array([0.0, -np.nan], dtype=np.float32)),
        (np.arange(6).reshape(2, 3), np.asfortranarray(np.arange(6.0).reshape(2, 3))),
        (("a", np.array(["b"])), ("a", np.array(["b"], dtype=object))),
    ],
)
def test_equal_hypotheses_have_one_digest(a, b):
    assert hypothesis_digest(a) == hypothesis_digest(b)
    assert len(hypothesis_digest(a)) == 32


def test_different_hypotheses_have_different_digests():
    values = [None, 1, "1", (1,), ("a", "b"), ("ab",), 2**60, 2**60 + 1, np.inf, -np.inf, np.nan]
    values += [np.zeros((2, 3)), np.zeros((3, 2)), np.array([2**60]), np.array([2**60 + 1])]
    assert len(set(map(hypothesis_digest, values))) == len(values)
    with pytest.raises(GenboundError, match="Return numbers"):
        hypothesis_digest(object())
