"""MOVED"""

# ruff: noqa
from genbound.learners.resolve import is_network as is_network

__all__ = ["is_network"]
