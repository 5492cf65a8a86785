"""MOVED"""

# ruff: noqa
from genbound.report.rows import rows_csv as rows_csv

__all__ = ["rows_csv"]
