"""Put presets, scikit-learn estimators, networks and plain functions behind one protocol.

A preset is a ready-made learner that a user chooses by name, such as "forest".

Start with `protocol`, which says what a `Trainer` is, and `resolve`, which makes a trainer from
whatever a user gives. The other modules fall into four groups.

- Trainers: `presets` with its `featurizer`, `estimators` with its `routing` and `renumbering`,
  `trainers` for the user's own code, and the packages `torch` for networks and `finetune` for
  pretrained models of text.
- Models: `adapter` and `probabilities` ask any model in one way. `fitted`, with `columns` and
  `boosters`, prepares a model that was fitted elsewhere.
- The user's code: `loading`, `inspection`, `fingerprint`, `seeding`, `late_imports` and `remedies`.
- Pretrained features: the package `encoders`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from genbound.learners.finetune import FineTune
from genbound.learners.protocol import Learner, Model

if TYPE_CHECKING:
    from genbound.learners.torch.learner import TorchLearner as TorchLearner
    from genbound.learners.torch.sgld import SGLD as SGLD

# TorchLearner and SGLD are public too, but `import *` must work without PyTorch.
__all__ = ["FineTune", "Learner", "Model"]
_WITH_TORCH = {"TorchLearner": "learner", "SGLD": "sgld"}


def __getattr__(name: str) -> Any:
    """Return a name that needs PyTorch, which is imported only now."""
    if name not in _WITH_TORCH:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.torch.{_WITH_TORCH[name]}"), name)
