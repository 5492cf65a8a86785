"""MOVED"""

# ruff: noqa
from genbound.errors import checked_delta as checked_delta

__all__ = ["checked_delta"]
