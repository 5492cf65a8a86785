"""MOVED"""

# ruff: noqa
from genbound.report.comparison import comparison_page as comparison_page

__all__ = ["comparison_page"]
