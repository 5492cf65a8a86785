"""MOVED"""

# ruff: noqa
from genbound.data.dataset import as_images as as_images

__all__ = ["as_images"]
