"""Bounds on the expected held-out loss, from the training loss and mutual information."""

import numpy as np
from numpy.typing import ArrayLike

from genbound.bounds._divergence import larger_psi, raw_kl
from genbound.bounds._gap import sqrt_gap_bound
from genbound.bounds._inverse import upper_inverse
from genbound.bounds._numbers import (
    Result,
    may_overflow,
    nonnegative,
    result,
    together,
    unit,
    whole,
)


def psi_bound(train_loss: ArrayLike, information: ArrayLike) -> Result:
    """The Ψ bound on one pair's expected held-out loss q, from its expected training loss p.

        q ≤ the largest q in [p, 1] with max{Ψ(p, q), Ψ(1−p, 1−q)} ≤ I

    Assumes a loss in [0, 1]. I is the information, in nats, between the pair's coin and its
    predictions, its losses or its loss difference. Average the results over pairs. It is at
    least as tight as the square-root, fast-rate, interpolating and binary-kl bounds.

    >>> round(psi_bound(0.1, 0.02), 4)
    0.2102

    Reference: "The Ψ bound" in docs/theory.md.
    """
    p, information = together(
        unit("train_loss", train_loss), nonnegative("information", information)
    )
    return result(upper_inverse(larger_psi, p, information))


def binary_kl_bound(train_loss: ArrayLike, information: ArrayLike) -> Result:
    """The binary-kl bound on one pair's expected held-out loss q, from its training loss p.

        q ≤ the largest q in [p, 1] with kl(p, (p+q)/2) ≤ I

    Assumes what `psi_bound` does, and is never below it.

    >>> round(binary_kl_bound(0.1, 0.05), 4)
    0.3402

    Reference: "The Ψ bound" in docs/theory.md, which derives it.
    """
    p, information = together(
        unit("train_loss", train_loss), nonnegative("information", information)
    )
    middle = upper_inverse(raw_kl, p, information)
    q = np.nextafter(2 * middle - p, np.inf)
    return result(np.where(middle > p, np.minimum(q, 1.0), p))


def slow_rate_bound(train_loss: ArrayLike, information: ArrayLike, *, n: ArrayLike = 1) -> Result:
    """The slow-rate bound on the expected held-out loss q, from the expected training loss p.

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
    """The bound on the expected held-out loss q of a learner that fits its training rows.

        q ≤ I / (n log 2)

    Assumes a loss in [0, 1] and a training loss of exactly 0 on every split. I is the
    information, in nats, about all n coins, or the sum of the n samplewise informations.

    >>> round(interpolating_bound(20, n=1000), 4)
    0.0289

    Reference: Hellström and Durisi (2021), Corollaries 6 and 7.
    """
    information, n = together(nonnegative("information", information), whole("n", n))
    return result(information / (n * np.log(2)))
