"""Bounds from a property of the learner: its noise, its VC dimension or its stability."""

import numpy as np
from numpy.typing import ArrayLike

from genbound.bounds._numbers import (
    Result,
    may_overflow,
    nonnegative,
    positive,
    result,
    together,
    whole,
)


def erasure_information_bound(kl_forward: ArrayLike, kl_reverse: ArrayLike) -> Result:
    """A bound on the erasure information of a learner whose predictions are random.

        I(F; Sᵢ | the other coins) ≤ ¼ KL(F at Sᵢ=0 ‖ F at Sᵢ=1) + ¼ KL(F at Sᵢ=1 ‖ F at Sᵢ=0)

    Assumes that both divergences are averaged over the other coins, and are between laws of
    the prediction that is scored. Class probabilities serve only if the label is drawn from them.

    >>> erasure_information_bound(0.25, 0.75)
    0.25

    Reference: Harutyunyan et al. (2021), Proposition 4.
    """
    forward, reverse = together(
        nonnegative("kl_forward", kl_forward), nonnegative("kl_reverse", kl_reverse)
    )
    return result(forward / 4 + reverse / 4)


def vc_information_bound(dimension: ArrayLike, *, n: ArrayLike) -> Result:
    """A bound, in nats, on the information between all the predictions and all n coins.

        I(F; S) ≤ max{(d+1) log 2, d log(2en/d)}

    Assumes two classes, and a learner that always picks from one set of classifiers, of VC
    dimension d. Pass the result to `sqrt_gap_bound` with m=n.

    >>> round(vc_information_bound(3, n=1000), 2)
    22.51

    Reference: Harutyunyan et al. (2021), Theorem 4.1.
    """
    d, n = together(whole("dimension", dimension, 0), whole("n", n))
    return result(np.maximum((d + 1) * np.log(2), d * np.log(2 * np.e * n / np.maximum(d, 1))))


@may_overflow
def stability_gap_bound(
    beta: ArrayLike, *, lipschitz: ArrayLike, dimension: ArrayLike = 1
) -> Result:
    """The bound for a learner whose predictions move little when a training row is replaced.

        |E gap| ≤ 2^(3/2) d^(1/4) √(γβ)

    Assumes a deterministic learner, predictions in d real dimensions, and a loss in [0, 1] that
    is γ-Lipschitz in the prediction. β is the root mean square change of the prediction on the
    row that is replaced.

    >>> round(stability_gap_bound(0.005, lipschitz=1), 4)
    0.2

    Reference: Harutyunyan et al. (2021), Theorem 4.2.
    """
    beta, gamma, d = together(
        nonnegative("beta", beta), positive("lipschitz", lipschitz), whole("dimension", dimension)
    )
    return result(2**1.5 * d**0.25 * np.sqrt(gamma) * np.sqrt(beta))


@may_overflow
def stability_squared_gap_bound(
    beta: ArrayLike,
    beta_test: ArrayLike,
    beta_train: ArrayLike,
    *,
    lipschitz: ArrayLike,
    n: ArrayLike,
    dimension: ArrayLike = 1,
) -> Result:
    """A bound on the mean squared gap of a stable learner that trains on n rows.

        E (risk − p)² ≤ 32/n + 12^(3/2) γ √d √(2β² + nβ₁² + nβ₂²)

    Assumes what `stability_gap_bound` does. When one training row is replaced, the prediction
    changes, in root mean square, by β (`beta`) on that row, β₁ (`beta_test`) on a fresh row and
    β₂ (`beta_train`) on another training row.

    >>> round(stability_squared_gap_bound(1e-4, 1e-5, 1e-5, lipschitz=1, n=10_000), 4)
    0.0623

    Reference: Harutyunyan et al. (2021), Theorem 4.2.
    """
    beta, test, train, gamma, n, d = together(
        nonnegative("beta", beta),
        nonnegative("beta_test", beta_test),
        nonnegative("beta_train", beta_train),
        positive("lipschitz", lipschitz),
        whole("n", n),
        whole("dimension", dimension),
    )
    change = np.hypot(np.sqrt(2) * beta, np.sqrt(n) * np.hypot(test, train))
    return result(32 / n + change * gamma * 12**1.5 * np.sqrt(d))
