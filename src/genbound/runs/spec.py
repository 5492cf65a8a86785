"""The options of runs and audits are declared, given defaults and checked here alone.

A spec is a checked set of options. A run's identity is all that must stay the same when the run is
resumed. Its hash is stored in each of the run's files.
"""

from collections.abc import Callable
from dataclasses import MISSING, dataclass, field, fields
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray

from genbound.errors import GenboundError, checked_delta, positive_number, whole_number
from genbound.information.exact import MOST_PAIRS
from genbound.splits.paired import BLOCK, PairedScheme
from genbound.splits.paired import Coins as Coins

DEFAULT_SPLITS = 30  # for each supersample
_FEWEST_UNITS = 10  # the fewest rows, or groups, that a run takes, unless it is exact
# The options that are part of a run's identity even when they have their default values.
_ALWAYS_HASHED = ("n", "seed", "coins", "fixed_seed", "exact", "draw_labels", "keep_scores")


def _option(default: Any, check: Callable[[str, Any], Any], *, free: bool = False) -> Any:
    """Declare a field of a spec.

    Args:
        check: takes the option's name and value, and returns the value in its stored form, or
            raises GenboundError.
        free: whether the option may change when a run is resumed. If not, the option is part of
            the run's identity.
    """
    return field(default=default, metadata={"check": check, "free": free})


def _count(least: int) -> Callable[[str, Any], int]:
    """Return the check for a whole number that is `least` or more."""
    return partial(whole_number, least=least)


def _switch(name: str, value: Any) -> bool:
    return bool(value)


def _coins(name: str, value: Any) -> Any:
    if value not in ("balanced", "independent"):
        raise GenboundError(f"coins is {value!r}. Use 'balanced' or 'independent'.")
    return value


def _threshold(name: str, value: Any) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise GenboundError(f"threshold is {value!r}. Give a memorization from 0 to 1.")
    return float(value)


def _label(name: str, value: Any) -> str | int | float:
    """Return a class label as a plain Python value, which JSON can hold."""
    label = value.item() if isinstance(value, np.generic) else value
    if not isinstance(label, str | int | float):
        raise GenboundError(f"{name} is {value!r}. Give one of the two labels.")
    return label


def _references(name: str, value: Any) -> int:
    """Return the number of an audit's reference models, which must be 20, 30, 40 or so on."""
    if whole_number(name, value, least=2 * BLOCK) % BLOCK:
        raise GenboundError(f"references is {value}. They come in tens: use 20, 30, 40 or so on.")
    return int(value)


def _check_options(spec: Any) -> None:
    """Check each field of a frozen spec, and replace its value by the stored form."""
    for option in fields(spec):
        value = getattr(spec, option.name)
        if value is not None or option.default is not None:
            object.__setattr__(spec, option.name, option.metadata["check"](option.name, value))


@dataclass(frozen=True, kw_only=True)
class AuditSpec:
    """Holds an audit's checked options. Each is the argument of `audit` of that name."""

    references: int = _option(30, _references, free=True)
    seed: int = _option(0, _count(0))
    keep_scores: bool = _option(False, _switch)
    delta: float = _option(0.05, lambda _, value: checked_delta(value), free=True)
    threshold: float | None = _option(None, _threshold, free=True)
    independent_rows: bool = _option(False, _switch, free=True)
    positive: str | int | float | bool | None = _option(None, _label, free=True)

    def __post_init__(self) -> None:
        _check_options(self)


@dataclass(frozen=True, kw_only=True)
class RunSpec(PairedScheme):
    """A spec holds a run's checked options. Each is the argument of `measure` of that name."""

    n: int = _option(MISSING, _count(2))
    supersamples: int = _option(5, _count(1), free=True)
    splits: int = _option(DEFAULT_SPLITS, _count(2), free=True)
    flips: int = _option(0, _count(0), free=True)
    seed: int = _option(0, _count(0))
    coins: Coins = _option("balanced", _coins)  # noqa: RUF009
    fixed_seed: bool = _option(False, _switch)
    exact: bool = _option(False, _switch)
    draw_labels: bool = _option(False, _switch)
    keep_scores: bool = _option(False, _switch)
    delta: float = _option(0.05, lambda _, value: checked_delta(value), free=True)
    threshold: float | None = _option(None, _threshold, free=True)
    vc_dimension: int | None = _option(None, _count(1), free=True)
    lipschitz: float | None = _option(None, positive_number, free=True)
    independent_rows: bool = _option(False, _switch, free=True)
    positive: str | int | float | bool | None = _option(None, _label, free=True)

    def __post_init__(self) -> None:
        """Check each option, and raise GenboundError for options that do not go together.

        An exact run trains on all 2ⁿ ways to pick one row from each of its n pairs. A flip is a
        training that repeats a split with one pair's rows swapped.
        """
        _check_options(self)
        if self.exact and self.coins != "balanced":
            raise GenboundError("An exact run draws no coins. Leave out --coins or coins=.")
        # Capping n avoids computing a huge power of two. `choose_n` refuses so large an n, with a
        # message of its own.
        if self.exact and (self.flips or self.splits != 2 ** min(self.n, MOST_PAIRS + 1)):
            raise GenboundError(
                "An exact run already holds every split and every flip. Leave out splits and flips."
            )
        if self.splits % 2:
            raise GenboundError(
                f"splits is {self.splits}, but must be even, so that each row can train as often "
                f"as it is held out. Use {self.splits + 1}."
            )
        if self.flips == 1:
            raise GenboundError("One flip shows no sampling error. Ask for at least 2, say 30.")

    @classmethod
    def for_rows(
        cls,
        rows: int,
        groups: NDArray[np.int64] | None,
        *,
        n: int | None,
        supersamples: int | None,
        splits: int | None,
        exact: bool,
        **options: Any,
    ) -> "RunSpec":
        """Return the spec for data of this size, with a default for each size that is None.

        These are the defaults of a small table. `default_plan` lowers them where they cost much.
        """
        n = choose_n(count_units(rows, groups), n, grouped=groups is not None, exact=exact)
        if splits is None:
            splits = 2**n if exact else DEFAULT_SPLITS
        if supersamples is None:
            supersamples = cls.supersamples
        return cls(n=n, supersamples=supersamples, splits=splits, exact=exact, **options)

    def identity_options(self) -> dict[str, Any]:
        """Return the options that are part of the run's identity.

        An option that is not in `_ALWAYS_HASHED` is left out at its default. So adding an option to
        this class does not change the identity of any stored folder.
        """
        return {
            option.name: getattr(self, option.name)
            for option in fields(self)
            if not option.metadata["free"]
            and (option.name in _ALWAYS_HASHED or getattr(self, option.name) != option.default)
        }


# The options that may change when a run is resumed.
FREE_OPTIONS = tuple(option.name for option in fields(RunSpec) if option.metadata["free"])


def count_units(rows: int, groups: NDArray[np.int64] | None) -> int:
    """Return how many units can be paired: the groups if there are any, and otherwise the rows."""
    return rows if groups is None else int(groups.max()) + 1


def choose_n(units: int, n: int | None, *, grouped: bool = False, exact: bool = False) -> int:
    """Return the number of pairs, which is `n` if it is given, and otherwise half of the units.

    A unit is a row, or a group if `grouped`. An exact run trains on all 2ⁿ splits.

    Raises:
        GenboundError: if there are too few units, or too many pairs for an exact run.
    """
    unit = "groups" if grouped else "rows"
    if units < (4 if exact else _FEWEST_UNITS):
        raise GenboundError(
            f"There are too few {unit}: {units}. Half of them train and half are held out, so bring"
            f" at least {_FEWEST_UNITS} (4 for an exact run), and 100 or more for useful figures."
        )
    n = units // 2 if n is None else whole_number("n", n, least=2)
    if 2 * n > units:
        raise GenboundError(
            f"n is {n}, but a supersample takes 2n different {unit}, and there are {units}. "
            f"Use an n of at most {units // 2}, half of them."
        )
    if exact and n > MOST_PAIRS:
        raise GenboundError(
            f"An exact run trains on all 2^n splits, and n is {n}. Set --n or n= to at most "
            f"{MOST_PAIRS}, or sample the splits by leaving out --exact or exact=."
        )
    return n
