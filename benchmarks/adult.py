"""Compare the default run on Adult with five-fold cross-validation, and with 150 trainings.

5% of the labels are flipped for the second comparison, so that their ranking can be judged too.
"""

import tempfile
from collections.abc import Iterator

import joblib
import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import average_precision_score
from sklearn.model_selection import cross_validate

import genbound
from benchmarks.harness import Ratio, timed
from benchmarks.tables import table_path

FOREST = RandomForestClassifier(50)
ROUNDS = 2


def adult() -> tuple[np.ndarray, np.ndarray]:
    """Return all of Adult's rows as numbers, with their labels."""
    frame = pd.read_csv(table_path("adult"))
    y = pd.factorize(frame.pop("income"), sort=True)[0]
    return pd.get_dummies(frame).to_numpy(np.float32), y


def cost() -> Ratio:
    """Return the time of a default run with its reports, over that of `cross_validate`."""
    X, y = adult()

    def measure() -> None:
        with tempfile.TemporaryDirectory() as out:
            genbound.measure(FOREST, X, y, out=out, progress=False)

    def validate() -> None:
        # Idle workers leave, so that each round starts its own, as genbound does.
        with joblib.parallel_config("loky", idle_worker_timeout=2):
            cross_validate(FOREST, X, y, n_jobs=-1)

    theirs, ours = np.mean([(timed(validate), timed(measure)) for _ in range(ROUNDS)], axis=0)
    detail = f"{ours:.1f} s against {theirs:.1f} s; means of {ROUNDS} rounds"
    return Ratio("the default run, time over cross_validate's", ours / theirs, "≤ 3.5", detail)


def quality() -> Iterator[Ratio]:
    """Print the findings of both plans, and yield what the smaller one loses."""
    X, y = adult()
    flipped = np.random.default_rng(0).random(len(y)) < 0.05
    figures = []
    with tempfile.TemporaryDirectory() as out:
        for supersamples in (None, 5):  # The second run adds to the first one's trainings.
            options = {"supersamples": supersamples, "out": out, "progress": False}
            summary = genbound.measure(FOREST, X, y ^ flipped, **options).summary()
            doubt = 1 - summary.rows["label_quality"].fillna(1)
            figures.append((summary.audit.auc, average_precision_score(flipped, doubt)))
            counts = summary.rows[["exposed", "flagged", "suspect"]].sum().to_dict()
            levels = {each.topic: each.level for each in summary.findings}
            trainings, loss = summary.to_dict()["trainings"], summary.heldout_loss.mean
            print(f"{trainings} trainings: error {loss:.3f}, {counts}, {levels}", flush=True)
    names = ("the attack's AUC", "the average precision on flipped labels")
    for name, default, full in zip(names, *figures, strict=True):
        detail = f"{default:.3f} against {full:.3f}"
        yield Ratio(f"{name}, fall from 150 trainings", full - default, "≤ 0.01", detail)


def run() -> Iterator[Ratio]:
    """Yield the default run's cost, and what it loses."""
    yield cost()
    yield from quality()
