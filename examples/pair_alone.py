"""Corollaries 4 and 7 of Hellström and Durisi (2021), which condition on a coin's own pair alone.

That needs the law of the rows, so no run can estimate it. Here there are four possible rows, and
every supersample and split is enumerated. A run conditions on the whole supersample instead.
"""

import itertools

import numpy as np

from genbound import bounds

N = 3
X = np.arange(4)
CHANCE = np.array([0.4, 0.1, 0.2, 0.3])
THRESHOLDS = (np.arange(5)[:, None] <= X).astype(int)  # each hypothesis's prediction for each row


def learn(rows, labels):
    """Return the first threshold with the fewest errors on `rows`, which has shape (..., N)."""
    return (labels != THRESHOLDS)[:, rows].sum(axis=-1).argmin(axis=0)


def conditional_information(chance, hypothesis, coin, given):
    """Return I(hypothesis; coin | given) in nats, over outcomes with these chances."""

    def log_chance(*parts):
        cell = np.ravel_multi_index(parts, [part.max() + 1 for part in parts])
        return np.log(np.bincount(cell, chance)[cell])

    joint = log_chance(hypothesis, coin, given) + log_chance(given)
    return max(chance @ (joint - log_chance(hypothesis, given) - log_chance(coin, given)), 0)


def figures(labels):
    """Return the training loss, the risk and its bounds, as means over all possible draws."""
    outcomes = np.array(list(itertools.product(*[X] * (2 * N), *[(0, 1)] * N)))
    first, second, coins = np.split(outcomes, 3, axis=1)
    chance = CHANCE[first].prod(axis=1) * CHANCE[second].prod(axis=1) / 2**N
    rows = np.where(coins, second, first)
    hypothesis, wrong = learn(rows, labels), labels != THRESHOLDS
    train_loss = chance @ wrong[hypothesis[:, None], rows].mean(axis=1)
    found = {"train_loss": train_loss, "risk": chance @ (wrong @ CHANCE)[hypothesis]}
    pairs = len(X) * first + second
    everything = np.unique(pairs, axis=0, return_inverse=True)[1].ravel()
    for name, givens in (("pair", pairs.T), ("supersample", [everything] * N)):
        nats = sum(
            conditional_information(chance, hypothesis, coin, given)
            for coin, given in zip(coins.T, givens, strict=True)
        )
        found[f"nats_{name}"] = nats
        found[f"corollary_4_{name}"] = bounds.fast_rate_bound(
            train_loss, nats, n=N, lam=1 / 2.98, gamma=1.795
        )
        if train_loss == 0:
            found[f"corollary_7_{name}"] = bounds.interpolating_bound(nats, n=N)
    return found


if __name__ == "__main__":
    for labels in ([0, 0, 1, 1], [0, 1, 0, 1]):
        print("labels", labels)
        for name, value in figures(np.array(labels)).items():
            print(f"  {name:24} {value:.3f}")
