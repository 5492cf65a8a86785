"""What genbound adds to the trainings: a whole run against cross_validate on the same fits.

cross_validate scores only its default metric, on the held-out rows. The run makes its whole report.
"""

import tempfile

import joblib
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import cross_validate

import genbound
from benchmarks.harness import Ratio, timed

ROUNDS = 3  # a single timing varies by more than the difference that is looked for


def run() -> list[Ratio]:
    X, y = load_digits(return_X_y=True)
    forest = RandomForestClassifier()
    with tempfile.TemporaryDirectory() as scratch:
        plan = genbound.export_plan(X, y, out=scratch)
        files = (pd.read_csv(plan / name) for name in pd.read_csv(plan / "trainings.csv")["file"])
        folds = [tuple(f["row"][f["train"] == side].to_numpy() for side in (1, 0)) for f in files]

    def measure() -> None:
        with tempfile.TemporaryDirectory() as out:
            genbound.measure(forest, X, y, out=out, progress=False)

    def validate() -> None:
        # Idle workers leave, so that each round starts its own, as genbound does.
        with joblib.parallel_config("loky", idle_worker_timeout=2):
            cross_validate(forest, X, y, cv=folds, n_jobs=-1)

    rounds = [(timed(validate), timed(measure)) for _ in range(ROUNDS)]
    theirs, ours = (sum(seconds) / ROUNDS for seconds in zip(*rounds, strict=True))
    detail = (
        f"{ours:.1f} s with storing, analysis and the report, against {theirs:.1f} s; means of "
        f"{ROUNDS} rounds, whose ratios are {', '.join(f'{b / a:.2f}' for a, b in rounds)}"
    )
    return [Ratio("150 forests, time over cross_validate's", ours / theirs, "≤ 1.05", detail)]
