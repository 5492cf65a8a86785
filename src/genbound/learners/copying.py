"""MOVED"""

# ruff: noqa
from genbound.learners.loading import copier as copier

__all__ = ["copier"]
