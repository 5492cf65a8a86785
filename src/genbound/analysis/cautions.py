"""MOVED"""

# ruff: noqa
from genbound.analysis.bounds import MOSTLY_NOISE as MOSTLY_NOISE

__all__ = ["MOSTLY_NOISE"]
