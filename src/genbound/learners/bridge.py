"""Every resolved learner is a Trainer now. Delete this with its last import."""

from genbound.learners.protocol import Trainer


def as_trainer(learner: Trainer) -> Trainer:
    return learner
