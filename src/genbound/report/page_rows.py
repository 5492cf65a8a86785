"""MOVED"""

# ruff: noqa
from genbound.report.rows import Thumbnails as Thumbnails

__all__ = ["Thumbnails"]
