"""MOVED"""

# ruff: noqa
from genbound.execution.files import Store as Store

__all__ = ["Store"]
