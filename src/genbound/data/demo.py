"""MOVED"""

# ruff: noqa
from genbound.data.builtin import flipped_breast_cancer as flipped_breast_cancer

__all__ = ["flipped_breast_cancer"]
