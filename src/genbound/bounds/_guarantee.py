"""These bounds hold with probability 1 − δ. They come from held-out rows, or from PAC-Bayes.

p is the training loss, q is the held-out loss, and the risk is the loss to expect on new rows. kl⁻¹
and Ψ⁻¹ are `kl_inverse` and `psi_inverse`. A PAC-Bayes bound is for a model that is drawn from a
distribution, the posterior. K is the KL divergence of the posterior from a reference distribution,
the prior. The supersample is n pairs of rows, in each of which a coin picks the row that trains.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import minimize_scalar
from scipy.special import betainc, betainccinv, betaln, xlog1py, xlogy

from genbound.bounds._divergence import kl_inverse, psi_inverse
from genbound.bounds._expectation import checked_constants
from genbound.bounds._numbers import (
    Floats,
    Result,
    checked,
    failure_chance,
    may_overflow,
    result,
    together,
    unit,
    whole,
)
from genbound.errors import GenboundError

_ROUND_UP = 1 + 1e-12  # raises a bound by more than SciPy's beta quantile can be in error


def _maurer_term(n: Floats, delta: Floats) -> Floats:
    """Return log(2√n/δ), without overflow at a tiny δ."""
    return np.asarray(np.log(2 * np.sqrt(n)) - np.log(delta))


def heldout_guarantee(heldout_loss: ArrayLike, *, n: ArrayLike, delta: ArrayLike) -> Result:
    """Return a guarantee on the mean risk of several models, by Maurer's inequality.

        mean risk ≤ kl⁻¹(q, log(2√n/δ) / n),  with probability at least 1 − δ

    Assumes what `mean_risk_guarantee` does. A run reports `mean_risk_guarantee`, which is tighter
    than this bound whenever n ≥ 2.

    >>> round(heldout_guarantee(0.05, n=1000, delta=0.05), 4)
    0.0804

    Reference: Maurer (2004), with the convexity of kl; see docs/theory/proofs.md.
    """
    q, n, delta = together(unit("heldout_loss", heldout_loss), whole("n", n), failure_chance(delta))
    return kl_inverse(q, _maurer_term(n, delta) / n)


def mean_risk_guarantee(heldout_loss: ArrayLike, *, n: ArrayLike, delta: ArrayLike) -> Result:
    """Return a guarantee on the mean risk of several models, from their mean held-out loss q.

        mean risk ≤ kl⁻¹(q, (1 + log(1/δ)) / n),  with probability at least 1 − δ

    Assumes a loss in [0, 1], independent rows from one distribution, and that each model is
    scored on n rows that it never saw, chosen without looking at them. The models may share
    rows, so n counts one model's rows and not the sum.

    >>> round(mean_risk_guarantee(0.05, n=1000, delta=0.05), 4)
    0.0719

    Reference: "The held-out guarantee" in docs/theory/methods.md; Vovk and Wang (2020).
    """
    q, n, delta = together(unit("heldout_loss", heldout_loss), whole("n", n), failure_chance(delta))
    return kl_inverse(q, (1 - np.log(delta)) / n)


def mean_clopper_pearson(errors: ArrayLike, *, n: ArrayLike, delta: ArrayLike) -> Result:
    """Return a guarantee on the mean risk of models whose errors are counted on the last axis.

        mean risk ≤ the largest mean of risks rⱼ for which the mean of
                    Zⱼ = −log P(Binomial(n, rⱼ) ≤ errorsⱼ) is at most 1 + log(1/δ)

    Model j has the risk rⱼ, and made errorsⱼ errors on its n held-out rows. Zⱼ says how surprising
    so few errors would be at that risk. The bound holds with probability at least 1 − δ. Assumes
    the 0-1 loss, and otherwise what `mean_risk_guarantee` does. It is never above that guarantee.

    >>> round(mean_clopper_pearson([45, 50, 55], n=1000, delta=0.05), 4)
    0.0664

    Reference: "The held-out guarantee" in docs/theory/methods.md.
    """
    errors = whole("errors", errors, least=0)
    if errors.ndim == 0 or errors.shape[-1] == 0:
        raise GenboundError(f"errors has shape {errors.shape}. Pass a count for each model.")
    most, n, delta = together(errors.max(axis=-1), whole("n", n), failure_chance(delta))
    _require_at_most(most, n)
    dual = np.vectorize(_least_dual, otypes=[float], signature="(m),(),()->()")
    with np.errstate(all="ignore"):
        found = dual(errors, n, 1 - np.log(delta)) * _ROUND_UP
    return result(np.fmin(found, mean_risk_guarantee(errors.mean(axis=-1) / n, n=n, delta=delta)))


def _least_dual(errors: Floats, n: float, budget: float) -> float:
    """Return an upper bound on the largest mean risk that `mean_clopper_pearson` allows.

    Model j made errorsⱼ errors on n rows, and Zⱼ(r) = −log P(Binomial(n, r) ≤ errorsⱼ). The risks
    that are allowed are those at which the mean of the Zⱼ is at most `budget`. At any λ > 0, their
    mean is at most the Lagrange dual, λ·budget + the mean of max_r [r − λZⱼ(r)]. This function
    searches for the λ with the least dual. A poor λ makes the bound loose, but never false.
    """
    counts, models = np.unique(errors[errors < n], return_counts=True)
    a, b = counts + 1, n - counts
    log_beta = betaln(a, b)

    def z_and_slope(risk: Floats) -> tuple[Floats, Floats]:
        tail = betainc(b, a, 1 - risk)
        z = -np.log(np.where(tail > 1e-290, tail, 0.0))  # a smaller tail is imprecise
        return z, np.exp(xlogy(a - 1, risk) + xlog1py(b - 1, -risk) - log_beta + z)

    def dual(log_lam: float) -> float:
        lam, risk = np.exp(log_lam), np.zeros(len(counts))
        # Bisect for the risk at which r − λZ(r) peaks, where Z's slope is 1/λ.
        for step in 0.5 ** np.arange(1, 41):
            risk += step * (lam * z_and_slope(risk + step)[1] < 1)
        z, slope = z_and_slope(risk)
        # Z is convex, so the tangent here lies above the peak, however early the halving stopped.
        peaks = risk - lam * z + np.maximum(1 - lam * slope, 0) * (1 - risk)
        return float(lam * budget + (models @ peaks + np.sum(errors == n)) / len(errors))

    ends = (-np.log(n) - 15, 0.0)  # the range of log λ to search
    return float(minimize_scalar(dual, bounds=ends, options={"xatol": 1e-3}).fun)


def _require_at_most(errors: Floats, n: Floats) -> None:
    """Raise an error if there are more errors than rows."""
    if (errors > n).any():
        raise GenboundError("errors is above n. Pass the number of errors among the n rows.")


def clopper_pearson(errors: ArrayLike, *, n: ArrayLike, delta: ArrayLike) -> Result:
    """Return a one-sided guarantee on the risk of one model that made `errors` errors on n rows.

        risk ≤ the r at which P(Binomial(n, r) ≤ errors) = δ,  with probability at least 1 − δ

    Assumes the 0-1 loss, and independent rows from one distribution that played no part in
    training or choosing the model.

    >>> round(clopper_pearson(0, n=100, delta=0.05), 4)
    0.0295

    Reference: Clopper and Pearson (1934).
    """
    errors, n, delta = together(
        whole("errors", errors, least=0), whole("n", n), failure_chance(delta)
    )
    _require_at_most(errors, n)
    upper = betainccinv(errors + 1, np.maximum(n - errors, 1), delta) * _ROUND_UP
    # Where the quantile cannot be computed, 1 is still a true bound.
    return result(np.where(errors == n, 1.0, np.fmin(upper, 1.0)))


def _inputs(
    train_loss: ArrayLike, kl: ArrayLike, n: ArrayLike, delta: ArrayLike, least_n: int = 1
) -> tuple[Floats, ...]:
    """Return a PAC-Bayes bound's arguments, checked and broadcast.

    `kl` may be negative. In a bound for one drawn model it is no KL divergence, but the log of the
    posterior's density over the prior's at that model.
    """
    return together(
        unit("train_loss", train_loss),
        checked("kl", kl, "a KL divergence or one draw's log density ratio", lambda x: x > -np.inf),
        whole("n", n, least_n),
        failure_chance(delta),
    )


@may_overflow
def pac_bayes_slow_bound(
    train_loss: ArrayLike, kl: ArrayLike, *, n: ArrayLike, delta: ArrayLike
) -> Result:
    """Return the slow-rate bound on the held-out loss q, with probability at least 1 − δ.

        q ≤ p + √(2(K + log(√n/δ)) / (n−1))

    Assumes a loss in [0, 1], n ≥ 2 pairs, and a prior that may depend on the supersample but
    not on the coins. p is the posterior's exact mean training loss and K its KL divergence from
    the prior. The bound also holds for one model that is drawn from the posterior. p is then that
    model's training loss, and K is the log of the posterior's density over the prior's at that
    model. A negative sum under the root counts as 0. A value of 1 or more is vacuous.

    >>> round(pac_bayes_slow_bound(0.05, 100, n=10_000, delta=0.05), 4)
    0.1967

    Reference: Hellström and Durisi (2021), Theorem 1, equation (4), and Corollary 3.
    """
    p, kl, n, delta = _inputs(train_loss, kl, n, delta, least_n=2)
    return result(p + np.sqrt(2 * np.maximum(kl + np.log(n) / 2 - np.log(delta), 0) / (n - 1)))


@may_overflow
def pac_bayes_fast_bound(
    train_loss: ArrayLike,
    kl: ArrayLike,
    *,
    n: ArrayLike,
    delta: ArrayLike,
    lam: ArrayLike = 1 / 2.98,
    gamma: ArrayLike = 1.795,
) -> Result:
    """Return the fast-rate bound on the held-out loss q, with probability at least 1 − δ.

        q ≤ γp + (K + log(1/δ)) / (λn),  or 0 if that is negative

    Assumes what `pac_bayes_slow_bound` does, for any n, and constants that meet
    `fast_rate_condition` and were fixed before the coins were seen. The defaults are the
    published ones. A value of 1 or more is vacuous.

    >>> round(pac_bayes_fast_bound(0.05, 100, n=10_000, delta=0.05), 4)
    0.1204

    Reference: Hellström and Durisi (2021), Theorem 1, equation (5), and Corollary 3.
    """
    p, kl, n, delta, lam, gamma = together(
        *_inputs(train_loss, kl, n, delta), *checked_constants(lam, gamma)
    )
    return result(np.maximum(gamma * p + (kl - np.log(delta)) / (lam * n), 0.0))


@may_overflow
def pac_bayes_interpolating_bound(kl: ArrayLike, *, n: ArrayLike, delta: ArrayLike) -> Result:
    """Return the bound on the held-out loss q at no training loss, with probability at least 1 − δ.

        q ≤ (K + log(1/δ)) / (n log 2),  or 0 if that is negative

    Assumes what `pac_bayes_slow_bound` does, for any n, and that every model that the posterior
    can draw has a training loss of 0. That is not so for a Gaussian posterior, even if a sample
    of its models makes no error. If the bound is for one drawn model, only that model's training
    loss must be 0. A value of 1 or more is vacuous.

    >>> round(pac_bayes_interpolating_bound(100, n=10_000, delta=0.05), 4)
    0.0149

    Reference: Hellström and Durisi (2021), Corollary 6, equations (30) and (31).
    """
    _, kl, n, delta = _inputs(0, kl, n, delta)
    return result(np.maximum(kl - np.log(delta), 0.0) / (n * np.log(2)))


def pac_bayes_psi_bound(
    train_loss: ArrayLike, kl: ArrayLike, *, n: ArrayLike, delta: ArrayLike
) -> Result:
    """Return the Ψ bound on the held-out loss q, with probability at least 1 − δ.

        q ≤ Ψ⁻¹(p, (K + log(2√n/δ)) / n),  a negative second argument counting as 0

    Assumes what `pac_bayes_slow_bound` does, for any n. It has no constant to choose. It is at
    most 1, which is vacuous.

    >>> round(pac_bayes_psi_bound(0.05, 100, n=10_000, delta=0.05), 4)
    0.1078

    Reference: "PAC-Bayes" in docs/theory/proofs.md.
    """
    p, kl, n, delta = _inputs(train_loss, kl, n, delta)
    return psi_inverse(p, np.maximum(kl + _maurer_term(n, delta), 0) / n)


def pac_bayes_kl_bound(
    train_loss: ArrayLike, kl: ArrayLike, *, n: ArrayLike, delta: ArrayLike
) -> Result:
    """Return the self-certified bound on the risk, with probability at least 1 − δ.

        risk ≤ kl⁻¹(p, (K + log(2√n/δ)) / n),  a negative second argument counting as 0

    Assumes a loss in [0, 1], and n independent rows that the prior never saw; p is the loss on
    those rows. The posterior may train on them. p and K are as in `pac_bayes_slow_bound`. It is
    at most 1, which is vacuous.

    >>> round(pac_bayes_kl_bound(0.05, 100, n=10_000, delta=0.05), 4)
    0.0887

    Reference: Maurer (2004); Pérez-Ortiz et al. (2021).
    """
    p, kl, n, delta = _inputs(train_loss, kl, n, delta)
    return kl_inverse(p, np.maximum(kl + _maurer_term(n, delta), 0) / n)
