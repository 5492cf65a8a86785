"""Checks on the numbers that go into a bound, and the form of those that come out."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from genbound.errors import GenboundError

Floats: TypeAlias = NDArray[np.float64]
# A float for scalar input, else an array. Any spares typed callers a narrowing at each call.
Result: TypeAlias = Any
Arguments = ParamSpec("Arguments")


def may_overflow(bound: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Let a bound overflow in silence: infinity is a true upper bound."""

    @wraps(bound)
    def quiet(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with np.errstate(over="ignore"):
            return bound(*args, **kwargs)

    return quiet


def checked(name: str, value: ArrayLike, wanted: str, valid: Callable[[Floats], Any]) -> Floats:
    """`value` as float64, if `valid` holds throughout. NaN fails every comparison."""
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
    return checked(name, value, "a number from 0 to 1", lambda x: (x >= 0) & (x <= 1))


def nonnegative(name: str, value: ArrayLike) -> Floats:
    # Adding zero turns -0.0 into 0.0, whose reciprocal has the right sign.
    return checked(name, value, "a number that is 0 or more", lambda x: x >= 0) + 0.0


def positive(name: str, value: ArrayLike) -> Floats:
    return checked(name, value, "a finite number above 0", lambda x: (x > 0) & (x < np.inf))


def whole(name: str, value: ArrayLike, least: int = 1) -> Floats:
    return checked(
        name,
        value,
        f"a whole number that is {least} or more",
        lambda x: (x >= least) & (x <= 2**63) & (x == np.floor(x)),
    )


def failure_chance(delta: ArrayLike) -> Floats:
    wanted = "a chance of failure strictly between 0 and 1, such as 0.05"
    return checked("delta", delta, wanted, lambda x: (x > 0) & (x < 1))


def together(*arrays: Floats) -> tuple[Floats, ...]:
    """The arrays broadcast to one shape."""
    try:
        return tuple(np.broadcast_arrays(*arrays))
    except ValueError:
        shapes = ", ".join(str(array.shape) for array in arrays)
        raise GenboundError(
            f"The arguments have shapes {shapes}, which do not broadcast. "
            "Pass single numbers, or arrays of one shape."
        ) from None


def result(array: Any) -> Result:
    return float(array) if np.ndim(array) == 0 else array
