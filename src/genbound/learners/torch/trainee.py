"""MOVED"""

# ruff: noqa
from genbound.learners.torch.layers import lay_out as lay_out

__all__ = ["lay_out"]
