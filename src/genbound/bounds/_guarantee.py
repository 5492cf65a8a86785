"""Guarantees on the risk from held-out rows."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from scipy.special import betainc, betainccinv, betaln, xlog1py, xlogy

from genbound.bounds._inverse import kl_inverse
from genbound.bounds._numbers import Floats, Result, failure_chance, result, together, unit, whole
from genbound.errors import GenboundError

_ROUND_UP = 1 + 1e-12  # more than the error of SciPy's beta quantile


def maurer_term(n: Floats, delta: Floats) -> Floats:
    """log(2√n/δ), without overflow at a tiny δ."""
    term: Floats = np.log(2 * np.sqrt(n)) - np.log(delta)
    return term


def heldout_guarantee(heldout_loss: ArrayLike, *, n: ArrayLike, delta: ArrayLike) -> Result:
    """A guarantee on the mean risk of several models, by Maurer's inequality.

        mean risk ≤ kl⁻¹(q, log(2√n/δ) / n),  with probability at least 1 − δ

    Assumes what `mean_risk_guarantee` does. That one is tighter from n = 2 on, and is what a run
    reports.

    >>> round(heldout_guarantee(0.05, n=1000, delta=0.05), 4)
    0.0804

    Reference: Maurer (2004), with the convexity of kl; see docs/theory.md.
    """
    q, n, delta = together(unit("heldout_loss", heldout_loss), whole("n", n), failure_chance(delta))
    return kl_inverse(q, maurer_term(n, delta) / n)


def mean_risk_guarantee(heldout_loss: ArrayLike, *, n: ArrayLike, delta: ArrayLike) -> Result:
    """A guarantee on the mean risk of several models, from their mean held-out loss q.

        mean risk ≤ kl⁻¹(q, (1 + log(1/δ)) / n),  with probability at least 1 − δ

    Assumes a loss in [0, 1], independent rows from one distribution, and that each model is
    scored on n rows that it never saw, chosen without looking at them. The models may share
    rows, so n counts one model's rows and not the sum.

    >>> round(mean_risk_guarantee(0.05, n=1000, delta=0.05), 4)
    0.0719

    Reference: "The held-out guarantee" in docs/theory.md; Vovk and Wang (2020).
    """
    q, n, delta = together(unit("heldout_loss", heldout_loss), whole("n", n), failure_chance(delta))
    return kl_inverse(q, (1 - np.log(delta)) / n)


def mean_clopper_pearson(errors: ArrayLike, *, n: ArrayLike, delta: ArrayLike) -> Result:
    """A guarantee on the mean risk of several models, from each one's errors, on the last axis.

        mean risk ≤ the largest mean of risks rⱼ for which the mean of
                    Zⱼ = −log P(Binomial(n, rⱼ) ≤ errorsⱼ) is at most 1 + log(1/δ)

    It holds with probability at least 1 − δ. Assumes the 0-1 loss, and otherwise what
    `mean_risk_guarantee` does. It is never above that.

    >>> round(mean_clopper_pearson([45, 50, 55], n=1000, delta=0.05), 4)
    0.0664

    Reference: "The held-out guarantee" in docs/theory.md.
    """
    errors = whole("errors", errors, 0)
    if errors.ndim == 0 or errors.shape[-1] == 0:
        raise GenboundError(f"errors has shape {errors.shape}. Pass a count for each model.")
    most, n, delta = together(errors.max(axis=-1), whole("n", n), failure_chance(delta))
    _require_at_most(most, n)
    dual = np.vectorize(_least_dual, otypes=[float], signature="(m),(),()->()")
    with np.errstate(all="ignore"):
        found = dual(errors, n, 1 - np.log(delta)) * _ROUND_UP
    return result(np.fmin(found, mean_risk_guarantee(errors.mean(axis=-1) / n, n=n, delta=delta)))


def _least_dual(errors: Floats, n: float, budget: float) -> float:
    """λ·budget + the mean of max_r [r − λZⱼ(r)] is an upper bound at any λ > 0: a search for the
    least can only be loose, never wrong."""
    counts, models = np.unique(errors[errors < n], return_counts=True)
    a, b = counts + 1, n - counts
    log_beta = betaln(a, b)

    def z_and_slope(risk: Floats) -> tuple[Floats, Floats]:
        tail = betainc(b, a, 1 - risk)
        z = -np.log(np.where(tail > 1e-290, tail, 0.0))  # below that, digits are lost
        return z, np.exp(xlogy(a - 1, risk) + xlog1py(b - 1, -risk) - log_beta + z)

    def dual(log_lam: float) -> float:
        lam, risk = np.exp(log_lam), np.zeros(len(counts))
        for step in 0.5 ** np.arange(1, 41):
            risk += step * (lam * z_and_slope(risk + step)[1] < 1)
        z, slope = z_and_slope(risk)
        # Z is convex, so the tangent here lies above the peak, however early the halving stopped.
        peaks = risk - lam * z + np.maximum(1 - lam * slope, 0) * (1 - risk)
        return float(lam * budget + (models @ peaks + np.sum(errors == n)) / len(errors))

    ends = (-np.log(n) - 15, 0.0)
    return float(minimize_scalar(dual, bounds=ends, options={"xatol": 1e-3}).fun)


def _require_at_most(errors: Floats, n: Floats) -> None:
    if (errors > n).any():
        raise GenboundError("errors is above n. Pass the number of errors among the n rows.")


def clopper_pearson(errors: ArrayLike, *, n: ArrayLike, delta: ArrayLike) -> Result:
    """A one-sided guarantee on the risk of one model that made `errors` errors on n rows.

        risk ≤ the r at which P(Binomial(n, r) ≤ errors) = δ,  with probability at least 1 − δ

    Assumes the 0-1 loss, and independent rows from one distribution that played no part in
    training or choosing the model.

    >>> round(clopper_pearson(0, n=100, delta=0.05), 4)
    0.0295

    Reference: Clopper and Pearson (1934).
    """
    errors, n, delta = together(whole("errors", errors, 0), whole("n", n), failure_chance(delta))
    _require_at_most(errors, n)
    upper = betainccinv(errors + 1, np.maximum(n - errors, 1), delta) * _ROUND_UP
    # Where the quantile cannot be computed, 1 is still a true bound.
    return result(np.where(errors == n, 1.0, np.fmin(upper, 1.0)))
