"""MOVED"""

# ruff: noqa
import torch
from genbound.learners.torch.model import row_shape as row_shape

__all__ = ["resident", "row_shape"]


def resident(X: object, device: torch.device, *, keep_integers: bool = False) -> "torch.Tensor":
    """A bridge for certificates/: use InputFormat.rows(X).to(device)."""
    from genbound.learners.torch.model import InputFormat

    return InputFormat(device, keep_integers=keep_integers, channels_last=True).rows(X).to(device)
