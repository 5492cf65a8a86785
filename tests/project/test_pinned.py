"""The figures of the stored fixtures, and of some new runs, stay as they were pinned.

Keys may be added, and sentences reworded. After a deliberate change to a figure, pin again with
`python tests/project/test_pinned.py`, and check the difference.
"""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.svm import LinearSVC

import genbound

FIXTURES = Path(__file__).parents[1] / "fixtures"
PINNED = FIXTURES / "pinned.json"
NAMES = ("name", "kind", "level", "topic", "verdict", "label", "value", "signal", "positive")
STORED = ("run-1", "run-1-groups", "run-1-no-scores", "run-2", "run-2-doubt")
STORED += ("certificate-1", "certificate-2-doubt", "certificate-2-charged")


def people(rows=200):
    generator = np.random.default_rng(0)
    table = pd.DataFrame(generator.normal(size=(rows, 3)).round(3), columns=list("abc"))
    score = table.a + table.b * table.c + generator.normal(size=rows) / 2
    return table.assign(site=generator.integers(3, size=rows)), score


def measured(learner, labels, **options):
    table, score = people()
    small = {"supersamples": 2, "splits": 12, "jobs": 1, "progress": False}
    return genbound.measure(learner, table, labels(score), **small | options)


def two(score):
    return np.where(score > 0.5, "ill", "well")


def three(score):
    return np.digitize(score, [-0.5, 0.5])


def nearest(X, y, seed):
    known = X.to_numpy()
    return lambda rows: y[((rows.to_numpy()[:, None] - known) ** 2).sum(axis=2).argmin(axis=1)]


WORK = {
    **{name: partial(genbound.load, FIXTURES / name) for name in STORED},
    "two classes": lambda: measured("knn", two, slices=["site", "a"]),
    "three classes": lambda: measured("linear", three, loss="brier", flips=4),
    "margins": lambda: measured(LinearSVC(), two, coins="independent", n=60),
    "no scores": lambda: measured(nearest, two, groups=np.arange(200) // 2, slices="site"),
    "regression": lambda: measured("knn", np.exp, slices="site"),
    "exact": lambda: measured("linear", np.asarray, n=4, exact=True, splits=None),
    "comparison": lambda: genbound.compare(measured("knn", two), measured("linear", two)),
    "holdout": lambda: genbound.certify("knn", people()[0], three(people()[1]), progress=False),
}


def leaves(value, where=""):
    """Yield every value that is no sentence, by its path."""
    if isinstance(value, dict | list):
        for key, part in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(part, f"{where}/{key}")
    elif "/roc/" in where:
        return
    elif not isinstance(value, str) or where.endswith(NAMES):
        yield where, float(f"{value:.9g}") if isinstance(value, float) else value


def figures(name):
    result = WORK[name]()
    if not isinstance(result, genbound.Run):
        return dict(leaves(result.to_dict()))
    summary = result.summary()
    sums = summary.rows.select_dtypes(["number", "bool"]).astype(float).sum().to_dict()
    return dict(leaves(summary.to_dict() | {"sums of rows": sums}))


@pytest.mark.parametrize("name", WORK)
def test_the_figures_are_as_pinned(name):
    pinned, now = json.loads(PINNED.read_text())[name], figures(name)
    assert pinned.keys() <= now.keys()
    # The attack rounds its guesses, so another processor's last bit can move one of them.
    words = ("audit", "leakage", "expos", "findings")
    attack = {key for key in pinned if any(word in key for word in words)}
    for keys, tolerance in ((pinned.keys() - attack, 1e-6), (attack, 1e-3)):
        expected = {key: pinned[key] for key in keys}
        assert {key: now[key] for key in expected} == {
            key: pytest.approx(value, tolerance, tolerance) if isinstance(value, float) else value
            for key, value in expected.items()
        }


if __name__ == "__main__":
    lines = (f"{json.dumps(name)}: {json.dumps(figures(name))}" for name in WORK)
    PINNED.write_text("{\n" + ",\n".join(lines) + "\n}\n")
