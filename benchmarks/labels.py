"""How well `label_quality` ranks flipped labels, against cleanlab with the same learner."""

from collections.abc import Iterator

import numpy as np
from cleanlab.rank import get_label_quality_scores
from sklearn.metrics import average_precision_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict

import genbound
from benchmarks.harness import Ratio
from benchmarks.tables import LEARNERS, TABLES, table

FLIPPED = 0.05


def run() -> Iterator[Ratio]:
    for name in TABLES:
        X, true = table(name)
        generator, classes = np.random.default_rng(0), true.max() + 1
        flipped = generator.permutation(len(true)) < FLIPPED * len(true)
        y = (true + flipped * generator.integers(1, classes, len(true))) % classes
        for learner, model in LEARNERS.items():
            rows = genbound.measure(model, X, y, progress=False).summary().rows
            folds = StratifiedKFold(5, shuffle=True, random_state=0)
            np.random.seed(0)  # noqa: NPY002 (the learner draws its seeds from it)
            probabilities = cross_val_predict(model, X, y, cv=folds, method="predict_proba")
            ours, theirs = (
                average_precision_score(flipped, -quality)
                for quality in (rows["label_quality"], get_label_quality_scores(y, probabilities))
            )
            case = f"{name}, {learner}: average precision on flipped labels, over cleanlab's"
            yield Ratio(case, ours / theirs, "> 1", f"{ours:.3f} against {theirs:.3f}")
