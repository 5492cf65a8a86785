"""Presets, scikit-learn estimators, networks and plain functions behind one protocol."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from genbound.learners.protocol import Learner, Model

if TYPE_CHECKING:
    from genbound.learners.torch.learner import TorchLearner as TorchLearner
    from genbound.learners.torch.sgld import SGLD as SGLD

# TorchLearner and SGLD are public too, but `import *` must work without PyTorch.
__all__ = ["Learner", "Model"]
_WITH_TORCH = {"TorchLearner": "learner", "SGLD": "sgld"}


def __getattr__(name: str) -> Any:
    if name not in _WITH_TORCH:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.torch.{_WITH_TORCH[name]}"), name)
