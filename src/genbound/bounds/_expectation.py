"""These bounds hold in expectation, for the gap, its square or the held-out loss.

The rows are arranged in n pairs, which together are the supersample. In pair i, a fair coin Sᵢ
picks the row that trains, and the other row is held out. S is all the coins, F is the model's
predictions, and the hypothesis is the fitted model itself. p is the training loss, q is the
held-out loss, and the gap is q − p. E is an expectation, and I is a mutual information. Erasure
information is the information about one coin, given all the others. A samplewise information is
the information about one coin on its own. Ψ is the divergence `psi`. A bound of 1 or more is
vacuous: it says nothing about a loss in [0, 1].
"""

import numpy as np
from numpy.typing import ArrayLike

from genbound.bounds._divergence import larger_psi, raw_kl, raw_psi, upper_inverse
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


@may_overflow
def sqrt_gap_bound(information: ArrayLike, *, m: ArrayLike = 1) -> Result:
    """Return the square-root bound on the gap, for one subset of m pairs at one supersample.

        |E gap| ≤ the mean, over subsets and supersamples, of √(2I/m)

    Assumes a loss in [0, 1]. I is the information, in nats, between the subset's coins and
    the hypothesis (the CMI bound), the subset's predictions (the f-CMI bound), its losses or its
    loss differences. Call this for each subset and supersample, and average the results. Subsets
    of one pair, m = 1, give the tightest bound.

    >>> sqrt_gap_bound(0.02)
    0.2

    Reference: Harutyunyan et al. (2021), Theorems 2.6 and 3.1.
    """
    information, m = together(nonnegative("information", information), whole("m", m))
    return result(np.sqrt(2 * information / m))


@may_overflow
def squared_gap_bound(information: ArrayLike, *, n: ArrayLike) -> Result:
    """Return a bound on the mean square of the risk minus the training loss.

        E (risk − p)² ≤ 8(I + 2)/n

    Assumes a loss in [0, 1]. I is the information, in nats, between all n coins and the
    hypothesis or all the predictions, averaged over supersamples.

    >>> squared_gap_bound(3, n=1000)
    0.04

    Reference: Harutyunyan et al. (2021), Theorems 2.6 and 3.1.
    """
    information, n = together(nonnegative("information", information), whole("n", n))
    return result(8 * (information + 2) / n)


def heldout_squared_gap_bound(information: ArrayLike, *, n: ArrayLike) -> Result:
    """Return a bound on the mean square of the held-out loss minus the training loss.

        E (q − p)² ≤ 4(I + log 3)/n

    Assumes a loss in [0, 1]. I is the information, in nats, between all n coins and the
    hypothesis or all the predictions. It holds at each supersample.

    >>> round(heldout_squared_gap_bound(3, n=1000), 4)
    0.0164

    Reference: Harutyunyan et al. (2021), equations (90) and (114).
    """
    return subgaussian_squared_gap_bound(information, sigma=1, n=n)


@may_overflow
def subgaussian_gap_bound(information: ArrayLike, *, sigma: ArrayLike, m: ArrayLike = 1) -> Result:
    """Return the bound from the information that a hypothesis holds about m of its training rows.

        |E gap| ≤ the mean, over subsets of m rows, of √(2σ²I/m)

    Assumes that the loss of every hypothesis on a fresh row is σ-subgaussian. A loss in [0, 1]
    has σ = 1/2; the squared loss on Gaussian rows has no σ. I is the information, in nats,
    between the hypothesis and the m rows themselves. No supersample or coin is involved.

    >>> subgaussian_gap_bound(0.02, sigma=0.5)
    0.1

    Reference: Harutyunyan et al. (2021), Theorem 2.2.
    """
    information, sigma, m = together(
        nonnegative("information", information), positive("sigma", sigma), whole("m", m)
    )
    return result(sigma * np.sqrt(2 * information / m))


@may_overflow
def subgaussian_squared_gap_bound(
    information: ArrayLike, *, sigma: ArrayLike, n: ArrayLike
) -> Result:
    """Return a bound on the mean squared gap, from the information about all n training rows.

        E (risk − p)² ≤ 4σ²(I + log 3)/n

    Assumes that the loss of every hypothesis on a fresh row is σ-subgaussian. I is the
    information, in nats, between the hypothesis and the training rows.

    >>> round(subgaussian_squared_gap_bound(3, sigma=0.5, n=100), 4)
    0.041

    Reference: Harutyunyan et al. (2021), Theorem 2.2.
    """
    information, sigma, n = together(
        nonnegative("information", information), positive("sigma", sigma), whole("n", n)
    )
    return result(4 * (information + np.log(3)) / n * sigma * sigma)


@may_overflow
def tail_bound(squared_gap: ArrayLike, *, epsilon: ArrayLike) -> Result:
    """Return Markov's bound on the chance of a large gap.

        P(|gap| ≥ ε) ≤ E gap² / ε²

    Assumes that `squared_gap` is E gap² or a bound on it. A value of 1 or more is vacuous.

    >>> tail_bound(0.04, epsilon=0.5)
    0.16

    Reference: Harutyunyan et al. (2021), Lemma 1, equation (55).
    """
    squared_gap, epsilon = together(
        nonnegative("squared_gap", squared_gap), positive("epsilon", epsilon)
    )
    return result(squared_gap / epsilon / epsilon)


def _for_each_pair(information: ArrayLike) -> Floats:
    """Return `information` as floats, and refuse it unless it has a last axis for the pairs."""
    values = nonnegative("information", information)
    if values.ndim == 0 or values.shape[-1] == 0:
        raise GenboundError(
            f"information has shape {values.shape}. Pass one value for each pair, on the last axis."
        )
    return values


@may_overflow
def erasure_gap_bound(information: ArrayLike, *, sigma: ArrayLike | None = None) -> Result:
    """Return the bound from each pair's erasure information Iᵢ, given on the last axis.

        |E gap| ≤ (1/n) Σ √(2Iᵢ),  or with sigma, (1/n) Σ √(2σ²Iᵢ)

    Without sigma, assumes a loss in [0, 1], and Iᵢ = I(hypothesis or pair i's predictions;
    coin i | the other coins); average the results over supersamples. With sigma, assumes a
    σ-subgaussian loss, and Iᵢ = I(hypothesis; training row i | the other training rows).

    >>> round(erasure_gap_bound([0.02, 0.08]), 4)
    0.3

    Reference: Harutyunyan et al. (2021), Theorems A.1 and 3.2; with sigma, Theorem 2.3.
    """
    mean_root, scale = together(
        np.sqrt(2 * _for_each_pair(information)).mean(axis=-1),
        positive("sigma", 1 if sigma is None else sigma),
    )
    return result(scale * mean_root)


@may_overflow
def erasure_squared_gap_bound(information: ArrayLike, *, sigma: ArrayLike | None = None) -> Result:
    """Return a bound on the mean squared gap from n erasure informations on the last axis.

        E (risk − p)² ≤ 8(Σ Iᵢ + 2)/n,  or with sigma, 4σ²(Σ Iᵢ + log 3)/n

    Assumes what `erasure_gap_bound` does, except that without sigma Iᵢ is about the hypothesis
    or the predictions on *all* pairs. Pair i's own predictions are not enough.

    >>> round(erasure_squared_gap_bound([0.01] * 100), 4)
    0.24

    Reference: Harutyunyan et al. (2021), Theorems A.1 and 3.2; with sigma, Theorem 2.3.
    """
    values = _for_each_pair(information)
    total, n = values.sum(axis=-1), values.shape[-1]
    if sigma is None:
        return squared_gap_bound(total, n=n)
    return subgaussian_squared_gap_bound(total, sigma=sigma, n=n)


def erasure_information_bound(kl_forward: ArrayLike, kl_reverse: ArrayLike) -> Result:
    """Return a bound on the erasure information of a learner whose predictions are random.

        I(F; Sᵢ | the other coins) ≤ ¼ KL(F at Sᵢ=0 ‖ F at Sᵢ=1) + ¼ KL(F at Sᵢ=1 ‖ F at Sᵢ=0)

    F is the prediction, and Sᵢ is the coin that picks which row of pair i trains. Assumes that
    both divergences are averaged over the other coins, and are between distributions of the
    prediction that is scored. Class probabilities serve only if the label is drawn from them.

    >>> erasure_information_bound(0.25, 0.75)
    0.25

    Reference: Harutyunyan et al. (2021), Proposition 4.
    """
    forward, reverse = together(
        nonnegative("kl_forward", kl_forward), nonnegative("kl_reverse", kl_reverse)
    )
    return result(forward / 4 + reverse / 4)


def vc_information_bound(dimension: ArrayLike, *, n: ArrayLike) -> Result:
    """Return a bound, in nats, on the information between all the predictions and all n coins.

        I(F; S) ≤ max{(d+1) log 2, d log(2en/d)}

    F is the predictions, and S is the coins. Assumes two classes, and a learner that always picks
    from one set of classifiers, of VC dimension d. Pass the result to `sqrt_gap_bound` with m=n.

    >>> round(vc_information_bound(3, n=1000), 2)
    22.51

    Reference: Harutyunyan et al. (2021), Theorem 4.1.
    """
    d, n = together(whole("dimension", dimension, least=0), whole("n", n))
    return result(np.maximum((d + 1) * np.log(2), d * np.log(2 * np.e * n / np.maximum(d, 1))))


@may_overflow
def stability_gap_bound(
    beta: ArrayLike, *, lipschitz: ArrayLike, dimension: ArrayLike = 1
) -> Result:
    """Return the bound for a learner whose predictions move little when a training row is replaced.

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
    """Return a bound on the mean squared gap of a stable learner that trains on n rows.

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
    p, information = _loss_and_rate(train_loss, information, n=1)
    return result(upper_inverse(larger_psi, p, information))


def binary_kl_bound(train_loss: ArrayLike, information: ArrayLike) -> Result:
    """Return the binary-kl bound on one pair's expected held-out loss q, from its training loss p.

        q ≤ the largest q in [p, 1] with kl(p, (p+q)/2) ≤ I

    Assumes what `psi_bound` does, and is never below it.

    >>> round(binary_kl_bound(0.1, 0.05), 4)
    0.3402

    Reference: "The Ψ bound" in docs/theory/proofs.md, which derives it.
    """
    p, information = _loss_and_rate(train_loss, information, n=1)
    middle = upper_inverse(raw_kl, p, information)  # This is (p+q)/2.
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
    p, rate = _loss_and_rate(train_loss, information, n)
    return result(p + sqrt_gap_bound(rate))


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

    Assumes λ, γ > 0. The fast-rate bound, q ≤ γp + I/(λn), holds if the exact condition does,
    and that condition is tested by default. It allows any λ < log 2, given a large enough γ. With
    `published`, the paper's stricter condition is tested instead.

    >>> fast_rate_condition(0.5, 2.5), fast_rate_condition(0.5, 2.5, published=True)
    (True, False)

    Reference: Hellström and Durisi (2021), Theorem 2; "The fast rate" in docs/theory/proofs.md.
    """
    lam, gamma = together(positive("lam", lam), positive("gamma", gamma))
    lam = np.minimum(lam, 1.0)  # both conditions fail from log 2 upward
    if published:
        # The condition is divided by λ, so that its terms do not round to 0 when λ is tiny. `curve`
        # is (e^λ − 1 − λ)/λ, which for a tiny λ is taken from its Taylor series.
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

    The solver finds only a q below 1. But Ψ(ap, aq) = aΨ(p, q), so p and c are divided by a power
    of two, and the answer is multiplied by it. q is always below 2p + 3c, so a power that is over
    2³ times the larger of p and c is enough.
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
    `gamma`, the best λ and γ are used, and the bound is then the q ≥ p with Ψ(p, q) = I/n. A value
    of 1 or more is vacuous.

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
    """Return the constants (λ, γ) that give the lowest fast-rate bound, q ≤ γp + I/(λn).

    That bound is `fast_rate_bound`. It holds for any λ, γ > 0 with e^λ + e^(−λγ) ≤ 2, and the
    constants that are returned always meet this condition. They solve

        e^λ = 2q/(p+q) and e^(−λγ) = 2p/(p+q),  where q ≥ p solves Ψ(p, q) = I/n

    Assumes a bound on the expected loss. Do not use them in a bound that holds with probability 1 −
    δ, whose constants must be fixed before the data is seen.

    At p = 0 the bound keeps falling as γ grows, and at I = 0 it keeps falling as λ nears 0. No
    constants are best there, so the result is a finite γ and a positive λ that are nearly best.

    >>> [round(constant, 3) for constant in fast_rate_constants(0.1, 20, n=1000)]
    [0.304, 1.444]

    Reference: "The fast rate" in docs/theory/proofs.md.
    """
    p, rate = _loss_and_rate(train_loss, information, n)
    q = _uncapped_psi_inverse(p, rate)
    ratio = p / np.where(q > 0, q, 1.0)
    # With t = (q−p)/(q+p), the solution is e^λ = 1 + t and e^(−λγ) = 1 − t. t must stay off 0,
    # where λ would be 0, and off 1, where γ would be infinite.
    t = np.clip((1 - ratio) / (1 + ratio), 1e-12, 1 - 1e-12)
    # The solution makes e^λ + e^(−λγ) exactly 2. λ is lowered, so rounding cannot take it above 2.
    lam = np.log1p(t) * (1 - 1e-14)
    gamma = -np.log1p(-t) / lam
    return result(lam), result(gamma)
