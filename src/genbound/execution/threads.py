"""MOVED"""

# ruff: noqa
from genbound.execution.process import one_thread as one_thread

__all__ = ["one_thread"]
