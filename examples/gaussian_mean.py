"""Harutyunyan et al. (2021), Theorems 2.2 and 2.3, on a learner with closed-form information.

The rows are n standard normal numbers. The hypothesis W is their mean plus Gaussian noise. The
loss is min((W − z)², 1): unclipped it is not subgaussian, and clipped it has σ = 1/2.

    python examples/gaussian_mean.py
"""

import numpy as np
from scipy.stats import chi2

from genbound import bounds

SIGMA = 0.5


def information(n: int, noise: float, m: int) -> float:
    """Return I(W; m rows): half the log of W's variance over its variance given those rows."""
    return float(np.log1p(m / (n - m + (n * noise) ** 2)) / 2)


def erasure_information(n: int, noise: float) -> float:
    """Return I(W; one row | the others). Given the others, only the noise hides that row."""
    return float(np.log1p(1 / (n * noise) ** 2) / 2)


def mean_loss(variance: float) -> float:
    """Return E min(X², 1) for a centred Gaussian X."""
    return float(variance * chi2.cdf(1 / variance, df=3) + chi2.sf(1 / variance, df=1))


def gap(n: int, noise: float) -> float:
    """Return the expected gap. W − z is narrower for a training row z than for a fresh row."""
    return mean_loss(1 + 1 / n + noise**2) - mean_loss(1 - 1 / n + noise**2)


def gap_bounds(n: int, noise: float) -> dict[str, float]:
    """Return three bounds on the expected gap, by name."""
    return {
        "m = 1": bounds.subgaussian_gap_bound(information(n, noise, 1), sigma=SIGMA),
        "m = n": bounds.subgaussian_gap_bound(information(n, noise, n), sigma=SIGMA, m=n),
        "erasure": bounds.erasure_gap_bound([erasure_information(n, noise)] * n, sigma=SIGMA),
    }


def squared_gap_bounds(n: int, noise: float) -> dict[str, float]:
    """Return two bounds on the mean squared gap, by name."""
    erased = [erasure_information(n, noise)] * n
    return {
        "m = n": bounds.subgaussian_squared_gap_bound(information(n, noise, n), sigma=SIGMA, n=n),
        "erasure": bounds.erasure_squared_gap_bound(erased, sigma=SIGMA),
    }


def main(noise: float = 0.1) -> None:
    """Print the true gap and its bounds, for three sizes of the training set."""
    for n in (10, 100, 1000):
        print(f"n = {n}, noise = {noise}: the expected gap is {gap(n, noise):.5f}")
        for name, value in gap_bounds(n, noise).items():
            print(f"  |E gap| <= {value:.5f}  ({name})")
        for name, value in squared_gap_bounds(n, noise).items():
            print(f"  E gap^2 <= {value:.5f}  ({name})")


if __name__ == "__main__":
    main()
