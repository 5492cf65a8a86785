"""Tell networks from other learners, without loading PyTorch for those others."""

import inspect
import sys
from typing import Any

from genbound.errors import GenboundError
from genbound.learners.functions import FunctionLearner, accepts
from genbound.learners.inspection import is_module
from genbound.learners.remedies import remedy_for_import
from genbound.learners.seeding import seeded

NETWORK_PRESETS = (
    "cnn",
    "cnn-wide",
    "lenet",
    "fcnn",
    "tabular-net",
    "resnet50",
    "resnet50-frozen",
)


def is_network(value: Any, name: str) -> bool:
    """Whether this is a network's name, a TorchLearner, an nn.Module, or what builds one."""
    if isinstance(value, str):
        return value in NETWORK_PRESETS
    if _is_torch_learner(value):
        return True
    if hasattr(value, "fit") or not callable(value):
        return False
    if isinstance(value, type):
        return "torch" in sys.modules and issubclass(value, sys.modules["torch"].nn.Module)
    return is_module(value) or _builds_network(value, name)


def preset_name(value: Any) -> str | None:
    """The name of a TorchLearner's built-in network."""
    if _is_torch_learner(value) and not callable(value._build):
        return str(value._build.name)
    return None


def _is_torch_learner(value: Any) -> bool:
    module = sys.modules.get("genbound.learners.torch.learner")
    return module is not None and isinstance(value, module.TorchLearner)


def _builds_network(function: Any, name: str) -> bool:
    try:
        FunctionLearner.of(function, name)
    except GenboundError:
        if not accepts(inspect.signature(function)):
            return False
    else:
        return False
    try:
        with seeded(0):
            return is_module(function())
    except Exception as error:
        remedy = remedy_for_import(error) or "Have it return an nn.Module."
        raise GenboundError(
            f"Calling {name} raised {type(error).__name__}: {str(error).rstrip('.')}. {remedy}"
        ) from error
