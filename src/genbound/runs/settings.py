"""BRIDGE"""

# ruff: noqa
from types import SimpleNamespace
from typing import Any

from genbound.errors import whole_number as whole_number
from genbound.runs.spec import choose_n, count_units as count_units


def choose_settings(*, units: int, grouped: bool, n: int | None, seed: int = 0) -> Any:
    return SimpleNamespace(n=choose_n(units, n, grouped=grouped))
