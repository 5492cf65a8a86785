"""Define the warnings about an audit's test table and its references."""

from genbound.cautions import Effect, ShareableCaution


class TablesOverlap(ShareableCaution, frozen=True):
    """Test rows are training rows too."""

    effect = Effect.WITHHOLDS
    text = """Some test rows are in the training table too, or belong to a group that is. The model
        has seen them, so the test table was not used, and the held-out figures are estimates from
        the references. Give a test table without such rows."""


class SawTestRows(ShareableCaution, frozen=True):
    """The model does far better on its test rows than references that never saw them."""

    effect = Effect.FALSE_LOSSES
    text = """The model does clearly better on the test rows than references that did not train on
        them. It may have been fitted on those rows, and its test figures would then be too good.
        Give test rows that it never saw. If it is simply a better model than the references, name
        the learner that really made it, with --learner (learner=)."""


class UnlikeReferences(ShareableCaution, frozen=True):
    """The references do not behave like the model."""

    difference: str
    text = """The references do not resemble the model: {self.difference}. The attack is then
        weaker than it could be. Name the learner that made the model with --learner (learner=),
        and give all of its training rows."""


class UnfinishedAudit(ShareableCaution, frozen=True):
    """Some references are missing."""

    finished: int
    planned: int
    name = "unfinished"
    effect = Effect.WITHHOLDS
    text = """This audit is unfinished: the figures rest on {self.finished} of {self.planned}
        references. Repeat the command that made it to go on."""
