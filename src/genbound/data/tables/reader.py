"""MOVED"""

# ruff: noqa
from genbound.data.source import read_cells as read_cells

__all__ = ["read_cells"]
