"""Presets, scikit-learn estimators and plain functions behind one protocol."""

from genbound.learners.protocol import Learner, Model

__all__ = ["Learner", "Model"]
