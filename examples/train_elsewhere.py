"""Train an exported plan with nothing but pandas and scikit-learn.

Usage: python train_elsewhere.py TABLE.csv TARGET RUN/plan PREDICTIONS.csv
"""

import sys
from pathlib import Path

import pandas as pd
from sklearn.ensemble import RandomForestClassifier


def main(table: str, target: str, plan: str, out: str) -> None:
    """Fit a forest for each training in the plan, and write all predictions to one CSV file."""
    X = pd.read_csv(table)
    y = X.pop(target)
    parts = []
    for training in pd.read_csv(Path(plan, "trainings.csv")).itertuples():
        rows = pd.read_csv(Path(plan, training.file))
        used = rows["row"][rows["train"] == 1]
        model = RandomForestClassifier(20, random_state=training.seed)
        predictions = model.fit(X.iloc[used], y.iloc[used]).predict(X.iloc[rows["row"]])
        parts.append(rows[["row"]].assign(training=training.training, prediction=predictions))
    pd.concat(parts).to_csv(out, index=False)


if __name__ == "__main__":
    main(*sys.argv[1:])
