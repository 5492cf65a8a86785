"""Bounds on the expected held-out loss, from the training loss and mutual information."""

from numpy.typing import ArrayLike

from genbound.bounds._divergence import larger_psi
from genbound.bounds._inverse import upper_inverse
from genbound.bounds._numbers import Result, nonnegative, result, together, unit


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
