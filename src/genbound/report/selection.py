"""MOVED"""

# ruff: noqa
from genbound.report.rows import worth_a_picture as worth_a_picture

__all__ = ["worth_a_picture"]
