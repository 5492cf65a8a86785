"""MOVED"""

# ruff: noqa
from genbound.data.files import ReadOptions as ReadOptions

__all__ = ["ReadOptions"]
