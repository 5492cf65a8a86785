"""The arithmetic that the methods share. docs/guide/certificates.md has the proofs."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from genbound import bounds
from genbound.certificates.records import LedgerLine

Vector = NDArray[np.floating[Any]]


def line(purpose: str, delta: float, choices: int) -> LedgerLine:
    return LedgerLine(purpose, delta, choices, delta / choices)


def mean_at_most(mean: ArrayLike, count: float, delta: float) -> Any:
    """Hoeffding's bound in its kl form, on the expectation of a mean of independent losses."""
    return bounds.kl_inverse(np.minimum(mean, 1), -math.log(delta) / count)


def risk_at_most(loss: float, n: int, delta: float, *, zero_one: bool) -> float:
    """The held-out guarantee for one model."""
    if zero_one:
        return float(bounds.clopper_pearson(round(loss * n), n=n, delta=delta))
    return float(mean_at_most(loss, n, delta))


def squared_distance(a: Vector, b: Vector) -> float:
    return float(np.square(a.astype(np.float64) - b.astype(np.float64)).sum())


def gaussian_kl(distance: float, sigma: ArrayLike, prior_sigma: ArrayLike, size: int) -> Any:
    """KL(N(μ₁, σ² I) ‖ N(μ₂, σ₂² I)) in `size` dimensions, `distance` being ‖μ₁ − μ₂‖²."""
    log_ratio = 2 * (np.log(sigma) - np.log(prior_sigma))
    return (distance / np.square(prior_sigma) + size * (np.expm1(log_ratio) - log_ratio)) / 2


def log_density_ratio(
    draw: Vector, mean: Vector, sigma: float, prior_mean: Vector, prior_sigma: float
) -> float:
    """log P(w)/Q(w), which stands for the KL divergence in a single draw's bound."""
    return (
        len(draw) * math.log(prior_sigma / sigma)
        + squared_distance(draw, prior_mean) / (2 * prior_sigma**2)
        - squared_distance(draw, mean) / (2 * sigma**2)
    )
