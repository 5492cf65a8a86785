"""PAC-Bayes bounds, which hold with probability 1 − δ.

Each takes either the losses averaged over the posterior P, with kl = KL(P ‖ Q), or the losses
of one w drawn from P, with kl = log P(w)/Q(w), which may be negative.
"""

import numpy as np
from numpy.typing import ArrayLike

from genbound.bounds._fast_rate import checked_constants
from genbound.bounds._guarantee import maurer_term
from genbound.bounds._inverse import kl_inverse, psi_inverse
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


def _inputs(
    train_loss: ArrayLike, kl: ArrayLike, n: ArrayLike, delta: ArrayLike, least_n: int = 1
) -> tuple[Floats, ...]:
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
    """The slow-rate bound on the held-out loss q, with probability at least 1 − δ.

        q ≤ p + √(2(K + log(√n/δ)) / (n−1))

    Assumes a loss in [0, 1], n ≥ 2 pairs, and a prior that may depend on the supersample but
    not on the coins. p is the posterior's exact mean training loss and K its KL divergence from
    the prior. For a single draw, p is that draw's loss and K its log density ratio; a negative
    sum under the root counts as 0. A value of 1 or more is vacuous.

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
    """The fast-rate bound on the held-out loss q, with probability at least 1 − δ.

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
    """The bound on the held-out loss q at no training loss, with probability at least 1 − δ.

        q ≤ (K + log(1/δ)) / (n log 2),  or 0 if that is negative

    Assumes what `pac_bayes_slow_bound` does, for any n, and a training loss that is always 0.
    No Gaussian posterior has that, and a sampled loss of 0 does not show it. A single draw
    needs only its own training loss to be exactly 0. A value of 1 or more is vacuous.

    >>> round(pac_bayes_interpolating_bound(100, n=10_000, delta=0.05), 4)
    0.0149

    Reference: Hellström and Durisi (2021), Corollary 6, equations (30) and (31).
    """
    _, kl, n, delta = _inputs(0, kl, n, delta)
    return result(np.maximum(kl - np.log(delta), 0.0) / (n * np.log(2)))


def pac_bayes_psi_bound(
    train_loss: ArrayLike, kl: ArrayLike, *, n: ArrayLike, delta: ArrayLike
) -> Result:
    """The Ψ bound on the held-out loss q, with probability at least 1 − δ.

        q ≤ Ψ⁻¹(p, (K + log(2√n/δ)) / n),  a negative second argument counting as 0

    Assumes what `pac_bayes_slow_bound` does, for any n. It has no constant to choose. It is at
    most 1, which is vacuous.

    >>> round(pac_bayes_psi_bound(0.05, 100, n=10_000, delta=0.05), 4)
    0.1078

    Reference: "PAC-Bayes" in docs/theory.md.
    """
    p, kl, n, delta = _inputs(train_loss, kl, n, delta)
    return psi_inverse(p, np.maximum(kl + maurer_term(n, delta), 0) / n)


def pac_bayes_kl_bound(
    train_loss: ArrayLike, kl: ArrayLike, *, n: ArrayLike, delta: ArrayLike
) -> Result:
    """The self-certified bound on the risk, with probability at least 1 − δ.

        risk ≤ kl⁻¹(p, (K + log(2√n/δ)) / n),  a negative second argument counting as 0

    Assumes a loss in [0, 1], and n independent rows that the prior never saw; p is the loss on
    those rows. The posterior may train on them. p and K are as in `pac_bayes_slow_bound`. It is
    at most 1, which is vacuous.

    >>> round(pac_bayes_kl_bound(0.05, 100, n=10_000, delta=0.05), 4)
    0.0887

    Reference: Maurer (2004); Pérez-Ortiz et al. (2021).
    """
    p, kl, n, delta = _inputs(train_loss, kl, n, delta)
    return kl_inverse(p, np.maximum(kl + maurer_term(n, delta), 0) / n)
