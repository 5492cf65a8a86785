"""Guarantees on the risk from held-out rows."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betainccinv

from genbound.bounds._inverse import kl_inverse
from genbound.bounds._numbers import Floats, Result, failure_chance, result, together, unit, whole
from genbound.errors import GenboundError

_ROUND_UP = 1 + 1e-12  # more than the error of SciPy's beta quantile


def maurer_term(n: Floats, delta: Floats) -> Floats:
    """log(2√n/δ), without overflow at a tiny δ."""
    term: Floats = np.log(2 * np.sqrt(n)) - np.log(delta)
    return term


def heldout_guarantee(heldout_loss: ArrayLike, *, n: ArrayLike, delta: ArrayLike) -> Result:
    """A guarantee on the mean risk of a run's models, from their mean held-out loss q.

        mean risk ≤ kl⁻¹(q, log(2√n/δ) / n),  with probability at least 1 − δ

    Assumes a loss in [0, 1], independent rows from one distribution, and that each model is
    scored on n rows that it never saw, chosen without looking at them. n counts pairs, not
    trainings. The models may share rows.

    >>> round(heldout_guarantee(0.05, n=1000, delta=0.05), 4)
    0.0804

    Reference: Maurer (2004), with the convexity of kl; see docs/theory.md.
    """
    q, n, delta = together(unit("heldout_loss", heldout_loss), whole("n", n), failure_chance(delta))
    return kl_inverse(q, maurer_term(n, delta) / n)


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
    if (errors > n).any():
        raise GenboundError("errors is above n. Pass the number of errors among the n rows.")
    upper = betainccinv(errors + 1, np.maximum(n - errors, 1), delta) * _ROUND_UP
    # Where the quantile cannot be computed, 1 is still a true bound.
    return result(np.where(errors == n, 1.0, np.fmin(upper, 1.0)))
