"""MOVED"""

# ruff: noqa

__all__ = []
