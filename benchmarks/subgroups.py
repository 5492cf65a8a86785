"""The rates of Adult's subgroups, against Fairlearn's on the same predictions."""

import os
import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
from fairlearn.metrics import MetricFrame, false_positive_rate, selection_rate, true_positive_rate
from sklearn.metrics import precision_score

import genbound
from benchmarks.harness import Ratio

RATES = {
    "recall": true_positive_rate,
    "false_positive_rate": false_positive_rate,
    "precision": precision_score,
    "selection_rate": selection_rate,
}


def run() -> Iterator[Ratio]:
    path = Path(os.environ.get("GENBOUND_DATA", "."), "tables", "adult.csv.gz")
    if not path.exists():
        sys.exit(f"There is no {path}. docs/performance.md says what it holds.")
    people, crossings = pd.read_csv(path), [["sex"], ["sex", "race"]]
    options = {"supersamples": 1, "splits": 4, "progress": False}
    measured = genbound.measure("linear", people, "income", slices=crossings, **options)
    summary = measured.summary()
    for columns in crossings:
        theirs = fairlearns(measured, people[columns], summary.positive)
        ours = {
            (each.value, name): each.metrics[name].heldout.mean
            for each in summary.slices
            for name in RATES
            if each.column == "+".join(columns)
        }
        furthest = max(ours, key=lambda key: abs(ours[key] - theirs.loc[key]))
        case = f"adult by {'+'.join(columns)}: the rate furthest from Fairlearn's, over Fairlearn's"
        distance = abs(ours[furthest] - theirs.loc[furthest])
        detail = f"{len(ours)} held-out rates differ by at most {distance:.1g}"
        yield Ratio(case, ours[furthest] / theirs.loc[furthest], "1", detail)


def fairlearns(measured: genbound.Run, columns: pd.DataFrame, positive: object) -> pd.DataFrame:
    """Return Fairlearn's mean held-out rates over the trainings, with a line for each slice."""
    evidence, frames = measured.evidence(), []
    code = evidence.classes.index(positive)
    for batch in evidence:
        for trained, predictions in zip(batch.trained, batch.predictions, strict=True):
            frame = MetricFrame(
                metrics=RATES,
                y_true=batch.labels[~trained] == code,
                y_pred=predictions[~trained] == code,
                sensitive_features=columns.iloc[batch.rows[~trained]],
            )
            frames.append(frame.by_group)
    means = pd.concat(frames).groupby(list(columns)).mean()
    return means.set_axis(means.index.to_frame().agg(" & ".join, axis=1))
