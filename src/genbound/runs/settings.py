"""The choices that fix a plan, checked."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from numpy.typing import NDArray

from genbound.errors import GenboundError
from genbound.information.exact import MOST_PAIRS

DEFAULT_SUPERSAMPLES = 5
DEFAULT_SPLITS = 30
_MIN_UNITS = 10


@dataclass(frozen=True)
class Settings:
    """What cannot change once a run has begun."""

    n: int
    seed: int = 0
    coins: str = "balanced"  # or "independent"
    fixed_seed: bool = False
    exact: bool = False


@dataclass(frozen=True)
class Size:
    """What a later command may raise, without retraining anything."""

    supersamples: int
    splits: int
    flips: int = 0  # for each supersample


def whole_number(name: str, value: Any, *, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise GenboundError(f"{name} is {value!r}. Give a whole number of at least {least}.")
    return int(value)


def count_units(rows: int, groups: NDArray[np.int64] | None) -> int:
    """How many things there are to pair: groups if there are any, else rows."""
    return rows if groups is None else int(groups.max()) + 1


def choose_settings(
    *,
    units: int,
    grouped: bool,
    n: int | None,
    seed: int = 0,
    coins: str = "balanced",
    fixed_seed: bool = False,
    exact: bool = False,
) -> Settings:
    unit = "groups" if grouped else "rows"
    if units < (4 if exact else _MIN_UNITS):
        raise GenboundError(
            f"There are too few {unit}: {units}. Half of them train and half are held out, so "
            f"bring at least {_MIN_UNITS} (4 for an exact run), and 100 or more for useful figures."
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
    if coins not in ("balanced", "independent"):
        raise GenboundError(f"coins is {coins!r}. Use 'balanced' or 'independent'.")
    if exact and coins != "balanced":
        raise GenboundError("An exact run draws no coins. Leave out --coins or coins=.")
    return Settings(n, whole_number("seed", seed, least=0), coins, bool(fixed_seed), bool(exact))


def choose_size(settings: Settings, *, supersamples: int, splits: int | None, flips: int) -> Size:
    supersamples = whole_number("supersamples", supersamples, least=1)
    flips = whole_number("flips", flips, least=0)
    if settings.exact:
        if flips or splits not in (None, 2**settings.n):
            raise GenboundError(
                "An exact run already holds every split and every flip. Leave out splits and flips."
            )
        return Size(supersamples, 2**settings.n)
    splits = DEFAULT_SPLITS if splits is None else whole_number("splits", splits, least=2)
    if splits % 2:
        raise GenboundError(
            f"splits is {splits}, but must be even, so that each row can train as often as it is "
            f"held out. Use {splits + 1}."
        )
    if flips == 1:
        raise GenboundError("One flip shows no sampling error. Ask for at least 2, say 30.")
    return Size(supersamples, splits, flips)
