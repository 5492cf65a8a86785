"""How well flipped labels are found and right ones spared, against cleanlab with one learner."""

from collections.abc import Iterator

import numpy as np
from cleanlab.filter import find_label_issues
from cleanlab.rank import get_label_quality_scores
from sklearn.base import BaseEstimator
from sklearn.metrics import average_precision_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict

import genbound
from benchmarks.harness import Ratio
from benchmarks.tables import LEARNERS, TABLES, table

FLIPPED = 0.05
RARE = 0.04
DRAWS = 4  # of the rare class, whose 60 rows leave much to chance


def run() -> Iterator[Ratio]:
    yield from flipped_labels()
    yield from rare_class()


def five_folds(model: BaseEstimator, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return the held-out probabilities that cleanlab asks for."""
    folds = StratifiedKFold(5, shuffle=True, random_state=0)
    np.random.seed(0)  # noqa: NPY002 (the learner draws its seeds from it)
    return cross_val_predict(model, X, y, cv=folds, method="predict_proba")


def rare_class() -> Iterator[Ratio]:
    """Thin out one class, flip no label, and count the labels of that class that are accused."""
    for name in ("adult", "phoneme"):
        for learner, model in LEARNERS.items():
            accused = [share_accused(model, *thinned(name, seed)) for seed in range(DRAWS)]
            ours, theirs = np.mean(accused, axis=0)
            case = f"{name}, {learner}: labels of a rare class accused, over cleanlab's"
            yield Ratio(case, ours / theirs, "< 1", f"{ours:.0%} against {theirs:.0%}")


def thinned(name: str, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a table with so few rows of its rarer class, labelled 1, that they make up RARE."""
    X, y = table(name)
    is_rare = y == np.bincount(y).argmin()
    count = round(RARE / (1 - RARE) * np.sum(~is_rare))
    kept = ~is_rare
    kept[np.random.default_rng(seed).choice(np.flatnonzero(is_rare), count, replace=False)] = True
    return X[kept], is_rare[kept].astype(int)


def share_accused(model: BaseEstimator, X: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """Return the share of the labels 1 that genbound accuses, and the share that cleanlab does."""
    rows = genbound.measure(model, X, y, supersamples=1, progress=False).summary().rows
    issues = find_label_issues(y, five_folds(model, X, y), n_jobs=1)
    return rows["suspect"][y == 1].mean(), issues[y == 1].mean()


def flipped_labels() -> Iterator[Ratio]:
    """Flip some labels, and score each ranking by its average precision on them."""
    for name in TABLES:
        X, true = table(name)
        generator, classes = np.random.default_rng(0), true.max() + 1
        flipped = generator.permutation(len(true)) < FLIPPED * len(true)
        y = (true + flipped * generator.integers(1, classes, len(true))) % classes
        for learner, model in LEARNERS.items():
            rows = genbound.measure(model, X, y, progress=False).summary().rows
            probabilities = five_folds(model, X, y)
            ours, theirs = (
                average_precision_score(flipped, -quality)
                for quality in (rows["label_quality"], get_label_quality_scores(y, probabilities))
            )
            case = f"{name}, {learner}: average precision on flipped labels, over cleanlab's"
            yield Ratio(case, ours / theirs, "> 1", f"{ours:.3f} against {theirs:.3f}")
