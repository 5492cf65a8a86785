"""The f-CMI estimate against a loop over pairs, and its memory with many classes."""

import tracemalloc

import numpy as np
from sklearn.metrics import mutual_info_score

from benchmarks.harness import Ratio, timed
from genbound.information.samplewise import outcome_information

PAIRS, SPLITS = 20_000, 40


def sample(classes: int) -> tuple[np.ndarray, np.ndarray]:
    generator = np.random.default_rng(0)
    coins = generator.integers(2, size=(SPLITS, PAIRS), dtype=bool)
    return coins, generator.integers(classes, size=(SPLITS, PAIRS, 2))


def peak_megabytes(classes: int) -> float:
    coins, outcomes = sample(classes)
    tracemalloc.start()
    outcome_information(coins, outcomes)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def run() -> list[Ratio]:
    coins, outcomes = sample(10)
    codes = 10 * outcomes[..., 0] + outcomes[..., 1]
    ours = timed(lambda: outcome_information(coins, outcomes))
    loop = timed(lambda: [mutual_info_score(coins[:, i], codes[:, i]) for i in range(PAIRS)])
    few, many = peak_megabytes(10), peak_megabytes(1000)
    return [
        Ratio(
            "f-CMI estimate, speed-up", loop / ours, "≥ 50", f"{ours:.3f} s against {loop:.1f} s"
        ),
        Ratio(
            "f-CMI estimate, memory at 1,000 classes over 10",
            many / few,
            "≤ 2",
            f"{many:.1f} MB against {few:.1f} MB",
        ),
    ]
