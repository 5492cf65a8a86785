"""MOVED"""

# ruff: noqa
from genbound.papers.experiments import reproduce as reproduce

__all__ = ["reproduce"]
