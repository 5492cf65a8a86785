"""These functions check the numbers that go into a bound, and shape those that come out."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from genbound.errors import GenboundError

Floats: TypeAlias = NDArray[np.float64]
# A bound returns a float for scalar input, and otherwise an array. With `Any`, a typed caller need
# not narrow the result at each call.
Result: TypeAlias = Any

# This decorator lets a bound overflow without a warning, since infinity is a true upper bound.
may_overflow = np.errstate(over="ignore")


def checked(name: str, value: ArrayLike, wanted: str, valid: Callable[[Floats], Any]) -> Floats:
    """Return `value` as an array of float64, or raise GenboundError.

    Args:
        name: the argument's name, for the message.
        wanted: what to pass in its place, for the message.
        valid: returns True for each acceptable value. A comparison such as x > 0 also refuses NaN.
    """
    try:
        given = np.asarray(value)
        if given.dtype.kind not in "biufO":
            raise TypeError
        array = given.astype(np.float64, copy=False)
    except (TypeError, ValueError, OverflowError):
        raise GenboundError(
            f"{name} is not a real number or an array of them. Pass {wanted}."
        ) from None
    wrong = ~np.asarray(valid(array))
    if wrong.any():
        raise GenboundError(f"{name} is {float(array[wrong].flat[0])!r}. Pass {wanted}.")
    return array


def unit(name: str, value: ArrayLike) -> Floats:
    """Return `value` as floats, and refuse any outside [0, 1]."""
    return checked(name, value, "a number from 0 to 1", lambda x: (x >= 0) & (x <= 1))


def nonnegative(name: str, value: ArrayLike) -> Floats:
    """Return `value` as floats, and refuse any below 0. Infinity is allowed."""
    # Adding zero turns -0.0 into 0.0, whose reciprocal has the right sign.
    return checked(name, value, "a number that is 0 or more", lambda x: x >= 0) + 0.0


def positive(name: str, value: ArrayLike) -> Floats:
    """Return `value` as floats, and refuse any that is not finite and above 0."""
    return checked(name, value, "a finite number above 0", lambda x: (x > 0) & (x < np.inf))


def whole(name: str, value: ArrayLike, least: int = 1) -> Floats:
    """Return `value` as floats, and refuse any that is not a whole number from `least` up."""
    return checked(
        name,
        value,
        f"a whole number that is {least} or more",
        lambda x: (x >= least) & (x <= 2**63) & (x == np.floor(x)),
    )


def failure_chance(delta: ArrayLike) -> Floats:
    """Return δ as floats, and refuse any that is not strictly between 0 and 1."""
    wanted = "a chance of failure strictly between 0 and 1, such as 0.05"
    return checked("delta", delta, wanted, lambda x: (x > 0) & (x < 1))


def together(*arrays: Floats) -> tuple[Floats, ...]:
    """Return the arrays broadcast to one shape, or raise GenboundError."""
    try:
        return tuple(np.broadcast_arrays(*arrays))
    except ValueError:
        shapes = ", ".join(str(array.shape) for array in arrays)
        raise GenboundError(
            f"The arguments have shapes {shapes}, which do not broadcast. "
            "Pass single numbers, or arrays of one shape."
        ) from None


def result(array: Any) -> Result:
    """Return a single value as a Python float, and an array as it is."""
    return float(array) if np.ndim(array) == 0 else array
