"""Each theorem is a function that takes numbers and returns its bound.

Information is in nats. Arguments broadcast as NumPy's do, and scalars give a float. A number
out of range, or NaN, raises GenboundError. Infinite information is allowed.
"""

from genbound.bounds._divergence import kl, kl_inverse, psi, psi_inverse
from genbound.bounds._expectation import (
    binary_kl_bound,
    erasure_gap_bound,
    erasure_information_bound,
    erasure_squared_gap_bound,
    fast_rate_bound,
    fast_rate_condition,
    fast_rate_constants,
    heldout_squared_gap_bound,
    interpolating_bound,
    psi_bound,
    slow_rate_bound,
    sqrt_gap_bound,
    squared_gap_bound,
    stability_gap_bound,
    stability_squared_gap_bound,
    subgaussian_gap_bound,
    subgaussian_squared_gap_bound,
    tail_bound,
    vc_information_bound,
)
from genbound.bounds._guarantee import (
    clopper_pearson,
    heldout_guarantee,
    mean_clopper_pearson,
    mean_risk_guarantee,
    pac_bayes_fast_bound,
    pac_bayes_interpolating_bound,
    pac_bayes_kl_bound,
    pac_bayes_psi_bound,
    pac_bayes_slow_bound,
)

__all__ = [
    "binary_kl_bound",
    "clopper_pearson",
    "erasure_gap_bound",
    "erasure_information_bound",
    "erasure_squared_gap_bound",
    "fast_rate_bound",
    "fast_rate_condition",
    "fast_rate_constants",
    "heldout_guarantee",
    "heldout_squared_gap_bound",
    "interpolating_bound",
    "kl",
    "kl_inverse",
    "mean_clopper_pearson",
    "mean_risk_guarantee",
    "pac_bayes_fast_bound",
    "pac_bayes_interpolating_bound",
    "pac_bayes_kl_bound",
    "pac_bayes_psi_bound",
    "pac_bayes_slow_bound",
    "psi",
    "psi_bound",
    "psi_inverse",
    "slow_rate_bound",
    "sqrt_gap_bound",
    "squared_gap_bound",
    "stability_gap_bound",
    "stability_squared_gap_bound",
    "subgaussian_gap_bound",
    "subgaussian_squared_gap_bound",
    "tail_bound",
    "vc_information_bound",
]
