"""MOVED"""

# ruff: noqa
from genbound.errors import COMMAND as COMMAND

__all__ = ["COMMAND"]
