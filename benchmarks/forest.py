"""What genbound adds to the trainings: a whole run against cross_validate on the same fits."""

import tempfile

import pandas as pd
from sklearn.datasets import load_breast_cancer
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import cross_validate

import genbound
from benchmarks.harness import Ratio, timed


def run() -> list[Ratio]:
    X, y = load_breast_cancer(return_X_y=True)
    forest = RandomForestClassifier()
    with tempfile.TemporaryDirectory() as scratch:
        plan = genbound.export_plan(X, y, out=f"{scratch}/plan")
        files = (pd.read_csv(plan / name) for name in pd.read_csv(plan / "trainings.csv")["file"])
        folds = [tuple(f["row"][f["train"] == side].to_numpy() for side in (1, 0)) for f in files]
        ours = timed(lambda: genbound.measure(forest, X, y, out=f"{scratch}/run", progress=False))
    theirs = timed(
        lambda: cross_validate(forest, X, y, cv=folds, n_jobs=-1, return_train_score=True)
    )
    detail = (
        f"{ours:.1f} s with storing and analysis, against {theirs:.1f} s; both start their workers"
    )
    return [Ratio("150 forests, time over cross_validate's", ours / theirs, "≤ 1.1", detail)]
