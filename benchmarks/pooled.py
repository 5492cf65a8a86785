"""The pooled and the plug-in estimate from 30 splits, against the true bound on the loss pair.

A learner's truth is the plug-in estimate from 6,000 splits of the same supersample. A simulated
law's truth comes from theory. Each estimator is tried on 20 separate sets of 30 splits.
"""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.special import entr
from sklearn.datasets import load_digits
from sklearn.neural_network import MLPClassifier
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from benchmarks.harness import Ratio, timed
from benchmarks.tables import table_path
from genbound.bounds import psi_bound
from genbound.evidence.paired import PairedTrainings
from genbound.findings.bounds.terms import estimate_terms
from genbound.findings.bounds.values import BoundTally
from genbound.information.pooled import pooled_information
from genbound.information.samplewise import loss_information, shuffle_in_blocks

SPLITS, ALL_SPLITS = 30, 6000
REPEATS = 20  # how many separate sets of 30 splits each estimator is given
AGE_SCALE = 32  # in years: the loss of the regression is min(|error| / 32, 1)

Array = np.ndarray
Generator = np.random.Generator
# A learner takes the training rows, their labels, the rows to predict, and a source of randomness.
Learner = Callable[[Array, Array, Array, Generator], Array]


def ridge(X: Array, y: Array, rows: Array, generator: Generator, noise: float = 0) -> Array:
    """Fit a ridge regression, and add Gaussian noise of this size to its weights."""
    weights = np.linalg.solve(X.T @ X + 10 * np.eye(X.shape[1]), X.T @ (y - y.mean(axis=0)))
    return rows @ generator.normal(weights, noise) + y.mean(axis=0)


def ridge_classifier(
    X: Array, y: Array, rows: Array, generator: Generator, noise: float = 0
) -> Array:
    """Fit a ridge regression to each class's indicator, and predict the highest."""
    return ridge(X, np.eye(y.max() + 1)[y], rows, generator, noise).argmax(axis=1)


def from_scikit_learn(estimator: type, **settings: object) -> Learner:
    """Return a learner that fits this estimator, with a new seed each time."""

    def learner(X: Array, y: Array, rows: Array, generator: Generator) -> Array:
        model = estimator(random_state=generator.integers(2**31), **settings)
        with warnings.catch_warnings(action="ignore"):  # The network stops before it converges.
            return model.fit(X, y).predict(rows)

    return learner


def sometimes_failing(X: Array, y: Array, rows: Array, generator: Generator) -> Array:
    """Fit a small tree, except that a third of the trainings predict one class for every row."""
    if generator.random() < 1 / 3:
        return np.zeros(len(rows), int)
    return SMALL_TREE(X, y, rows, generator)


NOISY_RIDGE = partial(ridge_classifier, noise=0.02)
SMALL_TREE = from_scikit_learn(DecisionTreeClassifier, max_depth=4)
FULL_TREE = from_scikit_learn(DecisionTreeClassifier)
NETWORK = from_scikit_learn(MLPClassifier, hidden_layer_sizes=12, solver="lbfgs", max_iter=25)
REGRESSION_TREE = from_scikit_learn(DecisionTreeRegressor, max_depth=5)


@dataclass(frozen=True)
class Sample:
    """Holds many splits of one supersample, with the true bound.

    `coins` is (splits, pairs), and `losses` is (splits, pairs, 2).
    """

    coins: Array
    losses: Array
    truth: float


def balanced_coins(splits: int, n: int, generator: Generator) -> Array:
    """Return coins as a run draws them: each block of ten splits has five of each side."""
    alternating = np.tile(np.arange(splits)[:, None] % 2 == 1, n)
    return shuffle_in_blocks(alternating, [10] * (splits // 10), generator)


def plug_in(coins: Array, losses: Array) -> float:
    """Return the plug-in estimate of the bound on the loss pair."""
    return float(np.sqrt(2 * loss_information(coins, losses)[0]).mean())


def read_table(name: str, rows: int) -> tuple[Array, Array]:
    """Return random rows of a table, standardized. "age" is Adult with age as its target."""
    if name == "digits":
        frame, target = load_digits(as_frame=True).frame, "target"
    elif name == "phoneme":
        frame, target = pd.read_csv(table_path(name)), "oral"
    else:
        frame, target = pd.read_csv(table_path("adult")), "age" if name == "age" else "income"
    frame = frame.sample(rows, random_state=0)
    y = frame.pop(target)
    X = pd.get_dummies(frame).to_numpy(float)
    X = X[:, X.std(axis=0) > 0]
    y = y.to_numpy(float) if name == "age" else pd.factorize(y, sort=True)[0]
    return (X - X.mean(axis=0)) / X.std(axis=0), y


def trained(table: str, learner: Learner, n: int) -> Sample:
    """Train a learner on 6,000 splits of one supersample. Rows 2i and 2i + 1 form pair i."""
    generator = np.random.default_rng(0)
    X, y = read_table(table, 2 * n)
    coins = balanced_coins(ALL_SPLITS, n, generator)
    losses = np.empty((ALL_SPLITS, 2 * n), np.float32)
    for split, sides in enumerate(coins):
        chosen = 2 * np.arange(n) + sides
        predictions = learner(X[chosen], y[chosen], X, generator)
        if table == "age":
            losses[split] = np.minimum(np.abs(predictions - y) / AGE_SCALE, 1)
        else:
            losses[split] = predictions != y
    losses = losses.reshape(ALL_SPLITS, n, 2)
    kept = SPLITS * REPEATS
    return Sample(coins[:kept], losses[:kept].astype(float), plug_in(coins, losses))


def simulated(raised: float, n: int) -> Sample:
    """Simulate rows that err half of the time, except that training makes a share of them worse.

    That share of the rows, `raised`, errs in 0.2 of the splits when held out, and in 0.6 when
    trained on. With a share of 0, this is a learner that guesses.
    """
    generator = np.random.default_rng(0)
    is_raised = generator.random((n, 2)) < raised
    when_trained, when_held_out = np.where(is_raised, 0.6, 0.5), np.where(is_raised, 0.2, 0.5)
    # For each side of the coin, the chance that each row errs: (coin, pairs, 2).
    rates = np.where(np.eye(2, dtype=bool)[:, None], when_trained, when_held_out)
    first, second = np.stack([1 - rates, rates]).transpose(3, 0, 1, 2)
    cells = (first[:, None] * second).reshape(4, 2, n)
    information = (entr(cells.mean(axis=1)) - entr(cells).mean(axis=1)).sum(axis=0)
    coins = balanced_coins(SPLITS * REPEATS, n, generator)
    losses = generator.random((len(coins), n, 2)) < np.where(coins[..., None], rates[1], rates[0])
    return Sample(coins, losses.astype(float), np.sqrt(2 * information.clip(0)).mean())


# Each case is a name, a function that takes n and returns a sample, and the sizes to try.
CASES: list[tuple[str, Callable[[int], Sample], tuple[int, ...]]] = [
    ("guesses at random", partial(simulated, 0), (75, 500, 5000)),
    ("training raises the error", partial(simulated, 0.3), (500,)),
    ("phoneme, ridge", partial(trained, "phoneme", ridge_classifier), (500,)),
    ("phoneme, noisy ridge", partial(trained, "phoneme", NOISY_RIDGE), (500,)),
    ("phoneme, network", partial(trained, "phoneme", NETWORK), (500,)),
    ("adult, noisy ridge", partial(trained, "adult", NOISY_RIDGE), (75, 500, 5000)),
    ("adult, small tree", partial(trained, "adult", SMALL_TREE), (75, 500)),
    ("adult, full tree", partial(trained, "adult", FULL_TREE), (500,)),
    ("adult, a third of the trees fail", partial(trained, "adult", sometimes_failing), (500,)),
    ("digits, noisy ridge", partial(trained, "digits", NOISY_RIDGE), (500,)),
    ("age, ridge regression", partial(trained, "age", ridge), (500,)),
    ("age, noisy ridge regression", partial(trained, "age", partial(ridge, noise=0.5)), (500,)),
    ("age, regression tree", partial(trained, "age", REGRESSION_TREE), (500,)),
]


def estimates(coins: Array, losses: Array) -> tuple[float, float]:
    """Return the bounds `losses` and `pooled`, as a run with these splits would report them."""
    rows = np.arange(2 * coins.shape[1])
    by_row = losses.reshape(len(coins), -1)
    trainings = PairedTrainings(
        rows=rows,
        units=rows,
        blocks=(10,) * (len(coins) // 10),
        trained=np.stack([~coins, coins], axis=-1).reshape(by_row.shape),
        losses=by_row,
        supersample=0,
        coins=coins,
        outputs=by_row,
    )
    tally = BoundTally(["losses", "pooled"])
    tally.add(*estimate_terms(trainings, seed=0, exact=False))
    bounds = tally.tables(exact=False, label_pairs=False, reasons={}).bounds
    return bounds["losses"].gap, bounds["pooled"].gap


def errors(name: str, draw: Callable[[int], Sample], n: int) -> Array:
    """Print a line of the table, and return the mean absolute error of each estimator."""
    sample = draw(n)
    parts = zip(np.split(sample.coins, REPEATS), np.split(sample.losses, REPEATS), strict=True)
    values = np.array([estimates(coins, losses) for coins, losses in parts])
    (plain, pooled), spread = values.mean(axis=0), values[:, 1].std()
    cells = (name, f"{n:,}", f"{sample.truth:.3f}", f"{plain:.3f}", f"{pooled:.3f} ± {spread:.3f}")
    print(f"| {' | '.join(cells)} |", flush=True)
    return np.abs(values - sample.truth).mean(axis=0)


def _added_seconds() -> Ratio:
    """Time the pooled estimates of a default run, each with its noise floor, in the slowest case.

    That is a regression on 6,000 rows, the most that still get five supersamples.
    """
    generator = np.random.default_rng(0)
    coins = balanced_coins(SPLITS, 3000, generator)
    losses = generator.normal(generator.random((3000, 2)), 0.02, (SPLITS, 3000, 2)).clip(0, 1)

    def estimate() -> None:
        pairs = pooled_information(coins, losses, generator)
        psi_bound(pairs.train_loss, pairs.difference)

    seconds = sum(timed(estimate) for _ in range(2 * 5))
    return Ratio("seconds that the pooled estimate adds", seconds, "< 1", "5 supersamples")


def run() -> Iterator[Ratio]:
    """Print the table of all the cases, and yield the errors at n = 500 and the cost."""
    print("| learner | n | true bound | plug-in | pooled |", flush=True)
    cases = [(name, draw, n) for name, draw, sizes in CASES for n in sizes]
    found = Parallel(n_jobs=-1)(delayed(errors)(*case) for case in cases)
    at_500 = [error for error, (_, _, n) in zip(found, cases, strict=True) if n == 500]
    plain, pooled = np.mean(at_500, axis=0)
    detail = f"{pooled:.4f} against the plug-in's {plain:.4f}, over {len(at_500)} learners"
    yield Ratio("the pooled estimate's mean absolute error, n = 500", pooled, "≤ 0.012", detail)
    yield Ratio("the same, over the plug-in estimate's", pooled / plain, "≤ 0.2", detail)
    yield _added_seconds()
