"""MOVED"""

# ruff: noqa
from genbound.learners.torch.learner import NetworkLearner as NetworkLearner
from genbound.learners.torch.learner import bind as bind

__all__ = ["NetworkLearner", "bind"]
