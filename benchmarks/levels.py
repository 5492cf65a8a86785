"""The attack's AUC from counts of rounded guesses, against scikit-learn's sort of all guesses."""

import numpy as np
from sklearn.metrics import roc_auc_score

from benchmarks.harness import Ratio, timed
from genbound.stats.attack import LEVELS, to_levels

GUESSES = 150 * 32_000  # as many as a default run on Adult makes


def auc_from_levels(members: np.ndarray, guesses: np.ndarray) -> float:
    cells = LEVELS * members + to_levels(guesses)
    others, found = np.bincount(cells, minlength=2 * LEVELS).reshape(2, -1)
    return found @ (others.cumsum() - others / 2) / (found.sum() * others.sum())


def run() -> list[Ratio]:
    generator = np.random.default_rng(0)
    members = generator.random(GUESSES) < 0.5
    guesses = (generator.normal(size=GUESSES) + members).astype(np.float32)
    ours = timed(lambda: auc_from_levels(members, guesses))
    theirs = timed(lambda: roc_auc_score(members, guesses))
    error = abs(auc_from_levels(members, guesses) - roc_auc_score(members, guesses))
    detail = f"{ours:.2f} s against {theirs:.1f} s; the AUCs differ by {error:.0e}"
    return [Ratio("the attack's AUC from levels, speed-up", theirs / ours, "≥ 5", detail)]
