"""MOVED"""

# ruff: noqa
from genbound.learners.torch.recipe import Setup as Problem
from genbound.learners.torch.layers import copy_of as copy_of
from genbound.learners.torch.layers import dtype_of as dtype_of
from genbound.learners.torch.layers import starts_with_embedding as starts_with_embedding

__all__ = ["Problem", "copy_of", "dtype_of", "starts_with_embedding"]
