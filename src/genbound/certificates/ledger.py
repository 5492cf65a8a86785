"""This module has the arithmetic that the certificate methods share.

A certificate's ledger lists how δ, the chance that the guarantee fails, is divided among the steps
of its proof. "The steps of a certificate" in docs/theory/proofs.md explains those steps.

The posterior and the prior are two Gaussians over a network's weights. The posterior has the mean
μ₁ and the standard deviation σ (`sigma`). The prior has μ₂ and σ₂ (`prior_sigma`).
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from genbound import bounds
from genbound.certificates.records import LedgerLine

Vector = NDArray[np.floating[Any]]  # all of a network's learned weights, flat


def line(purpose: str, delta: float, choices: int) -> LedgerLine:
    """Return a line of the ledger that divides `delta` evenly among the choices."""
    return LedgerLine(purpose, delta, choices, delta / choices)


def mean_at_most(mean: ArrayLike, count: float, delta: float) -> Any:
    """Return an upper limit on the expectation of a mean of `count` independent losses in [0, 1].

    The limit is Hoeffding's in its kl form, kl⁻¹(mean, log(1/δ) / count).
    """
    return bounds.kl_inverse(np.minimum(mean, 1), -math.log(delta) / count)


def risk_at_most(loss: float, n: int, delta: float, *, zero_one: bool) -> float:
    """Return an upper limit on one model's risk, from its mean loss on n held-out rows."""
    if zero_one:
        return float(bounds.clopper_pearson(round(loss * n), n=n, delta=delta))
    return float(mean_at_most(loss, n, delta))


def flatten(tensors: Mapping[str, Vector], names: list[str]) -> Vector:
    """Return the named tensors as one vector, in the order of the names."""
    return np.concatenate([tensors[name].ravel() for name in names])


def squared_distance(a: Vector, b: Vector) -> float:
    """Return ‖a − b‖², computed in float64."""
    return float(np.square(a.astype(np.float64) - b.astype(np.float64)).sum())


def gaussian_kl(distance: float, sigma: ArrayLike, prior_sigma: ArrayLike, size: int) -> Any:
    """Return KL(N(μ₁, σ² I) ‖ N(μ₂, σ₂² I)) in `size` dimensions. `distance` is ‖μ₁ − μ₂‖²."""
    log_ratio = 2 * (np.log(sigma) - np.log(prior_sigma))
    return (distance / np.square(prior_sigma) + size * (np.expm1(log_ratio) - log_ratio)) / 2


def log_density_ratio(
    draw: Vector, mean: Vector, sigma: float, prior_mean: Vector, prior_sigma: float
) -> float:
    """Return the log of the posterior's density over the prior's, at the drawn weights.

    In the bound for a single draw, this ratio takes the place of the KL divergence.
    """
    return (
        len(draw) * math.log(prior_sigma / sigma)
        + squared_distance(draw, prior_mean) / (2 * prior_sigma**2)
        - squared_distance(draw, mean) / (2 * sigma**2)
    )
