"""MOVED"""

# ruff: noqa
from genbound.learners.torch.devices import has_gpu as has_gpu
from genbound.learners.torch.devices import require_device as require_device
from genbound.learners.torch.devices import present as present

__all__ = ["has_gpu", "require_device", "present"]
