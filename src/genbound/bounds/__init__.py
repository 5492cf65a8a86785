"""The theorems: numbers in, numbers out.

Information is in nats. Arguments broadcast as NumPy's do, and scalars give a float. A number
out of range, or NaN, raises GenboundError. Infinite information is allowed.
"""

from genbound.bounds._divergence import kl, psi
from genbound.bounds._gap import sqrt_gap_bound
from genbound.bounds._guarantee import clopper_pearson, heldout_guarantee
from genbound.bounds._heldout import psi_bound
from genbound.bounds._inverse import kl_inverse, psi_inverse

__all__ = [
    "clopper_pearson",
    "heldout_guarantee",
    "kl",
    "kl_inverse",
    "psi",
    "psi_bound",
    "psi_inverse",
    "sqrt_gap_bound",
]
