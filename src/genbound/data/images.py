"""MOVED"""

# ruff: noqa
from genbound.data.torch_data import from_torch_dataset as from_torch_dataset
from genbound.data.torch_data import is_torch_dataset as is_torch_dataset

__all__ = ["from_torch_dataset", "is_torch_dataset"]
