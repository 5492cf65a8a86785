"""The tables and learners on which genbound is compared with its peers."""

import os
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from lightgbm import LGBMClassifier
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

TABLES = ("adult", "phoneme", "digits")
LEARNERS = {
    "forest": RandomForestClassifier(30),
    "LightGBM": LGBMClassifier(n_estimators=60, n_jobs=1, verbose=-1),
    "linear": make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000)),
}
ROWS = 2000
_TARGETS = {"adult": "income", "phoneme": "oral"}


def table(name: str) -> tuple[np.ndarray, np.ndarray]:
    """ROWS rows at random, with categories one-hot; of digits, all but the odd one."""
    if name == "digits":
        X, y = load_digits(return_X_y=True)
        return X[:-1], y[:-1]
    frame = pd.read_csv(table_path(name)).sample(ROWS, random_state=0)
    y = pd.factorize(frame.pop(_TARGETS[name]), sort=True)[0]
    return pd.get_dummies(frame).to_numpy(float), y


def table_path(name: str) -> Path:
    """Return the file of a table that the user has put in $GENBOUND_DATA."""
    path = Path(os.environ.get("GENBOUND_DATA", "."), "tables", f"{name}.csv.gz")
    if not path.exists():
        sys.exit(f"There is no {path}. docs/performance.md says what it holds.")
    return path
