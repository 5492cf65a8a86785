"""The audit of one given model: against a prototype, against SACRO-ML, and at 100,000 rows."""

import logging
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Iterator

import numpy as np
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split

import genbound
from benchmarks.harness import Ratio
from benchmarks.tables import LEARNERS, table

TARGETS = 10
# The mean AUC of a prototype with 20 references. The audit may fall 0.01 short of it.
PROTOTYPE = {
    ("adult", "forest"): 0.864,
    ("adult", "LightGBM"): 0.741,
    ("phoneme", "forest"): 0.835,
    ("phoneme", "LightGBM"): 0.751,
    ("digits", "forest"): 0.902,
    ("digits", "LightGBM"): 0.828,
}


def targets(name: str, learner: str) -> Iterator[tuple]:
    """Yield models that each trained on a random 80% of the table, with both of their tables."""
    X, y = table(name)
    distinct = np.sort(np.unique(X, axis=0, return_index=True)[1])  # Copies void a test table.
    for seed in range(TARGETS):
        X_train, X_test, y_train, y_test = train_test_split(
            X[distinct], y[distinct], test_size=0.2, random_state=seed
        )
        model = clone(LEARNERS[learner]).set_params(random_state=seed).fit(X_train, y_train)
        yield model, X_train, y_train, X_test, y_test


def ours(target: tuple, seed: int) -> tuple[float, float, float]:
    """Return the AUC with 20 references and with 30, and the seconds that the whole audit took."""
    started = time.perf_counter()
    result = genbound.audit(*target, seed=seed, jobs=1, progress=False)
    with_30, seconds = result.summary().audit.auc, time.perf_counter() - started
    (result.path / "trainings" / "reference20.npz").unlink()  # This leaves two whole blocks.
    with warnings.catch_warnings(action="ignore"):
        return result.summary().audit.auc, with_30, seconds


def sacroml(target: tuple) -> tuple[float, float]:
    """Return the AUC of SACRO-ML's online LiRA with its default shadow models, and its seconds."""
    from sacroml.attacks.likelihood_attack import LIRAAttack
    from sacroml.attacks.target import Target

    names = ("model", "X_train", "y_train", "X_test", "y_test")
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as out:
        attack = LIRAAttack(out, write_report=False, mode="online-carlini")
        attack.attack(Target(**dict(zip(names, target, strict=True))))
    return attack.attack_metrics[0]["AUC"], time.perf_counter() - started


def against_peers(name: str, learner: str) -> Iterator[Ratio]:
    logging.disable(logging.INFO)
    figures = [(*ours(each, k), *sacroml(each)) for k, each in enumerate(targets(name, learner))]
    with_20, with_30, seconds, theirs, their_seconds = np.mean(figures, axis=0)
    case, prototype = f"{name}, {learner}:", PROTOTYPE[name, learner]
    for subject, auc, other in (
        ("20 references over the prototype's", with_20, prototype),
        ("30 references over SACRO-ML's", with_30, theirs),
    ):
        target, detail = f"≥ {1 - 0.01 / other:.3f}", f"{auc:.3f} against {other:.3f}"
        yield Ratio(f"{case} the AUC with {subject}", auc / other, target, detail)
    detail = f"{seconds:.1f} s against {their_seconds:.1f} s, each on one core"
    yield Ratio(f"{case} time over SACRO-ML's", seconds / their_seconds, "≤ 0.5", detail)


def audit_of_size(rows: int) -> None:
    """Audit a linear model in this process, and print the seconds and the peak memory in GiB."""
    X, y = make_classification(rows, random_state=0)
    X_train, X_test, y_train, y_test = train_test_split(X, y, test_size=0.2, random_state=0)
    model, started = LogisticRegression().fit(X_train, y_train), time.perf_counter()
    with tempfile.TemporaryDirectory() as out:
        options = {"slices": X[:, 0] > 0, "out": out, "jobs": 1, "progress": False}
        genbound.audit(model, X_train, y_train, X_test, y_test, **options)
    print(time.perf_counter() - started, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)


def at_scale() -> Iterator[Ratio]:
    def measured(rows: int) -> list[float]:
        code = f"from benchmarks.shipped import audit_of_size; audit_of_size({rows})"
        return [
            float(word) for word in subprocess.check_output([sys.executable, "-c", code]).split()
        ]

    (short, _), (long, memory) = measured(25_000), measured(100_000)
    detail = f"{long:.1f} s against {short:.1f} s"
    yield Ratio("an audit of 100,000 rows, time over 25,000", long / short, "≤ 4.4", detail)
    yield Ratio("its peak memory over 2 GiB", memory / 2, "≤ 1", f"{memory:.2f} GiB")


def run() -> Iterator[Ratio]:
    yield from at_scale()
    for name, learner in PROTOTYPE:
        yield from against_peers(name, learner)
