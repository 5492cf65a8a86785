"""These functions bound the expected held-out loss, from the training loss and information."""

import numpy as np
from numpy.typing import ArrayLike

from genbound.bounds._divergence import larger_psi, raw_kl, raw_psi, upper_inverse
from genbound.bounds._gap import sqrt_gap_bound
from genbound.bounds._numbers import (
    Floats,
    Result,
    may_overflow,
    nonnegative,
    positive,
    result,
    together,
    unit,
    whole,
)
from genbound.errors import GenboundError

# The best constants may be limits, λ → 0 or γ → ∞. Usable ones stop this far short.
_SHORT_OF_LIMIT = 1e-12
_INSIDE_CONDITION = 1 - 1e-14


def psi_bound(train_loss: ArrayLike, information: ArrayLike) -> Result:
    """Return the Ψ bound on one pair's expected held-out loss q, from its expected training loss p.

        q ≤ the largest q in [p, 1] with max{Ψ(p, q), Ψ(1−p, 1−q)} ≤ I

    Assumes a loss in [0, 1]. I is the information, in nats, between the pair's coin and its
    predictions, its losses or its loss difference. Average the results over pairs. It is at
    least as tight as the square-root, fast-rate, interpolating and binary-kl bounds.

    >>> round(psi_bound(0.1, 0.02), 4)
    0.2102

    Reference: "The Ψ bound" in docs/theory/proofs.md.
    """
    p, information = together(
        unit("train_loss", train_loss), nonnegative("information", information)
    )
    return result(upper_inverse(larger_psi, p, information))


def binary_kl_bound(train_loss: ArrayLike, information: ArrayLike) -> Result:
    """Return the binary-kl bound on one pair's expected held-out loss q, from its training loss p.

        q ≤ the largest q in [p, 1] with kl(p, (p+q)/2) ≤ I

    Assumes what `psi_bound` does, and is never below it.

    >>> round(binary_kl_bound(0.1, 0.05), 4)
    0.3402

    Reference: "The Ψ bound" in docs/theory/proofs.md, which derives it.
    """
    p, information = together(
        unit("train_loss", train_loss), nonnegative("information", information)
    )
    middle = upper_inverse(raw_kl, p, information)
    q = np.nextafter(2 * middle - p, np.inf)
    return result(np.where(middle > p, np.minimum(q, 1.0), p))


def slow_rate_bound(train_loss: ArrayLike, information: ArrayLike, *, n: ArrayLike = 1) -> Result:
    """Return the slow-rate bound on the expected held-out loss q, at expected training loss p.

        q ≤ p + √(2I/n)

    Assumes a loss in [0, 1]. I is the information, in nats, about all n coins, or the sum of
    the n samplewise informations. A value of 1 or more is vacuous.

    >>> round(slow_rate_bound(0.1, 20, n=1000), 4)
    0.3

    Reference: Hellström and Durisi (2021), equation (1).
    """
    p, information, n = together(
        unit("train_loss", train_loss), nonnegative("information", information), whole("n", n)
    )
    return result(p + sqrt_gap_bound(information, m=n))


@may_overflow
def interpolating_bound(information: ArrayLike, *, n: ArrayLike = 1) -> Result:
    """Return the bound on the expected held-out loss q of a learner that fits its training rows.

        q ≤ I / (n log 2)

    Assumes a loss in [0, 1] and a training loss of exactly 0 on every split. I is the
    information, in nats, about all n coins, or the sum of the n samplewise informations.

    >>> round(interpolating_bound(20, n=1000), 4)
    0.0289

    Reference: Hellström and Durisi (2021), Corollaries 6 and 7.
    """
    information, n = together(nonnegative("information", information), whole("n", n))
    return result(information / (n * np.log(2)))


@may_overflow
def fast_rate_condition(lam: ArrayLike, gamma: ArrayLike, *, published: bool = False) -> Result:
    """Return whether λ and γ may serve in a fast-rate bound.

        exact:      e^λ + e^(−λγ) ≤ 2
        published:  λ(1−γ) + (e^λ − 1 − λ)(1 + γ²) ≤ 0

    Assumes λ, γ > 0. The published condition implies the exact one, which allows any λ < log 2.

    >>> fast_rate_condition(0.5, 2.5), fast_rate_condition(0.5, 2.5, published=True)
    (True, False)

    Reference: Hellström and Durisi (2021), Theorem 2; "The fast rate" in docs/theory/proofs.md.
    """
    lam, gamma = together(positive("lam", lam), positive("gamma", gamma))
    lam = np.minimum(lam, 1.0)  # both conditions fail from log 2 upward
    if published:
        # Divided by λ, so that a tiny λ leaves something to compare.
        series = lam * np.polyval([1 / 120, 1 / 24, 1 / 6, 1 / 2], lam)
        curve = np.where(lam < 1e-3, series, np.expm1(lam) / lam - 1)
        holds = curve + curve * gamma * gamma <= gamma - 1
    else:
        holds = np.expm1(lam) + np.expm1(-lam * gamma) <= 0
    holds = holds & (gamma > 1)
    return bool(holds) if np.ndim(holds) == 0 else holds


def checked_constants(lam: ArrayLike | None, gamma: ArrayLike | None) -> tuple[Floats, Floats]:
    """Return λ and γ as arrays of one shape, and refuse any that break `fast_rate_condition`."""
    if lam is None or gamma is None:
        raise GenboundError("One of lam and gamma is missing. Pass both, or neither.")
    lam, gamma = together(positive("lam", lam), positive("gamma", gamma))
    wrong = ~np.asarray(fast_rate_condition(lam, gamma))
    if wrong.any():
        raise GenboundError(
            f"lam={lam[wrong][0]:g} and gamma={gamma[wrong][0]:g} break the fast-rate condition "
            "exp(lam) + exp(-lam*gamma) <= 2. Pass lam below log 2 and gamma above "
            "-log(2 - exp(lam))/lam, or pass neither."
        )
    return lam, gamma


def _loss_and_rate(
    train_loss: ArrayLike, information: ArrayLike, n: ArrayLike
) -> tuple[Floats, Floats]:
    """Return the checked training loss, and the information for each pair, I/n."""
    p, information, n = together(
        unit("train_loss", train_loss), nonnegative("information", information), whole("n", n)
    )
    return p, information / n


def _uncapped_psi_inverse(p: Floats, c: Floats) -> Floats:
    """Return the q ≥ p with Ψ(p, q) = c, even where that q is above 1.

    Ψ is homogeneous, so p and c are scaled by a power of two until the root is below 1. The root is
    always below 2p + 3c.
    """
    finite = np.where(np.isinf(c), 0.0, c)
    power = np.maximum(np.frexp(np.maximum(p, finite))[1] + 3, 0)
    root = upper_inverse(raw_psi, np.ldexp(p, -power), np.ldexp(c, -power))
    return np.where(np.isinf(c), np.inf, np.ldexp(root, power))


@may_overflow
def fast_rate_bound(
    train_loss: ArrayLike,
    information: ArrayLike,
    *,
    n: ArrayLike = 1,
    lam: ArrayLike | None = None,
    gamma: ArrayLike | None = None,
) -> Result:
    """Return the fast-rate bound on the expected held-out loss q, at expected training loss p.

        q ≤ γp + I/(λn),  for any λ, γ > 0 with e^λ + e^(−λγ) ≤ 2

    Assumes a loss in [0, 1]. I, in nats, is the information about all n coins, the mean KL
    divergence to any prior, or the sum of the n samplewise informations. Without `lam` and
    `gamma` it is the least over all constants: the q ≥ p with Ψ(p, q) = I/n. A value of 1 or
    more is vacuous.

    >>> round(fast_rate_bound(0.1, 20, n=1000, lam=1 / 3, gamma=2), 4)
    0.26
    >>> round(fast_rate_bound(0.1, 20, n=1000), 4)
    0.2102

    Reference: Hellström and Durisi (2021), equation (2), Corollaries 3 and 4.
    """
    p, rate = _loss_and_rate(train_loss, information, n)
    if lam is None and gamma is None:
        return result(_uncapped_psi_inverse(p, rate))
    p, rate, lam, gamma = together(p, rate, *checked_constants(lam, gamma))
    return result(gamma * p + rate / lam)


@may_overflow
def fast_rate_constants(
    train_loss: ArrayLike, information: ArrayLike, *, n: ArrayLike = 1
) -> Result:
    """Return the (λ, γ) that make the fast-rate bound least.

        e^λ = 2q/(p+q) and e^(−λγ) = 2p/(p+q),  where q ≥ p solves Ψ(p, q) = I/n

    Assumes a bound in expectation: a guarantee must fix its constants before it sees the data.
    At p = 0 or I = 0 the best are limits, and these are finite constants just short of them.
    They always meet the exact condition.

    >>> [round(constant, 3) for constant in fast_rate_constants(0.1, 20, n=1000)]
    [0.304, 1.444]

    Reference: "The fast rate" in docs/theory/proofs.md.
    """
    p, rate = _loss_and_rate(train_loss, information, n)
    q = _uncapped_psi_inverse(p, rate)
    ratio = p / np.where(q > 0, q, 1.0)
    tilt = np.clip((1 - ratio) / (1 + ratio), _SHORT_OF_LIMIT, 1 - _SHORT_OF_LIMIT)
    lam = np.log1p(tilt) * _INSIDE_CONDITION
    return result(lam), result(-np.log1p(-tilt) / lam)
