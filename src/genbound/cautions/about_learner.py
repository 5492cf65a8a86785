"""Define the warnings about what a learner holds before it trains, and how it then behaves."""

from genbound.cautions import Caution, Effect, ShareableCaution


class Pretrained(ShareableCaution, frozen=True):
    """A part of the learner, such as an encoder, was trained beforehand on other rows."""

    part: str
    text = """A part of the learner was trained beforehand ({self.part}). The guarantees rest on
        that part never having seen these rows, which genbound cannot check."""


class FittedPart(ShareableCaution, frozen=True):
    """The learner holds something fitted, and the user has not said on which rows."""

    part: str
    effect = Effect.WITHHOLDS
    text = """The learner holds a fitted estimator or a network's weights ({self.part}). If that
        part saw these rows and is used as it is, the held-out rows are not new to the learner.
        Build the part inside fit or build, or state that it never saw these rows with
        pretrained_elsewhere=True / --pretrained-elsewhere."""


class WarmStart(ShareableCaution, frozen=True):
    """The user's code holds an estimator that would go on from its last fit."""

    part: str
    effect = Effect.WITHHOLDS
    text = """The learner holds an estimator with warm_start=True ({self.part}). Unless it is
        cloned, each training goes on from the last, and so knows its held-out rows. Build the
        estimator inside fit."""


class SharedLearner(ShareableCaution, frozen=True):
    """The trainings could not be kept apart."""

    effect = Effect.WITHHOLDS
    text = """The learner cannot be copied, so all trainings used one object. If it keeps anything
        between fits, it knows its held-out rows. Create locks and the like inside fit."""


class CarriedState(ShareableCaution, frozen=True):
    """The learner keeps something between trainings, as the coins of other trainings show."""

    effect = Effect.FALSE_LOSSES
    sign = "Trainings do better on the held-out rows that other trainings saw."
    text = """The learner carries state between trainings. {self.sign} So it has seen its held-out
        rows: every figure is too good, and there is no guarantee. Keep nothing between fits: no
        checkpoint file, cache, class attribute or global. Remove what was kept, and measure again
        in a new folder."""


class FallingLosses(CarriedState, frozen=True):
    """The learner keeps something between trainings, as their order shows."""

    name = "carried_state"
    sign = "Losses fell during the run, and when the first training was repeated after the last."


class RepeatDiffers(ShareableCaution, frozen=True):
    """The first training did better the second time, which may be luck or carried state."""

    first_loss: float
    repeated_loss: float
    effect = Effect.WITHHOLDS
    text = """The first training was repeated after the last, with the same rows and seed, and its
        held-out loss fell from {self.first_loss:.3f} to {self.repeated_loss:.3f}. Either the
        learner ignores its seed, or it keeps rows from one training to the next. Draw its
        randomness from the seed, keep nothing between fits, and measure again with more splits."""


class SameModel(ShareableCaution, frozen=True):
    """All trainings may share the model of the pilot training, which a time limit runs first."""

    effect = Effect.WITHHOLDS
    text = """Every training predicts exactly alike. The learner may have kept the model of the
        pilot training, which chose n for the time limit and saw other rows. Keep nothing between
        fits. If the learner ignores its rows, give n, which needs no pilot."""


class IgnoresRows(ShareableCaution, frozen=True):
    """Wrong labels did not change what the learner predicts."""

    effect = Effect.FALSE_LOSSES
    text = """The learner ignores its training rows: given wrong labels, it predicts much as it did
        with the right ones. If it loads a model that was fitted on these rows, every figure is too
        good. Have it train on the rows that it is given. If what it knows comes from other rows,
        state --pretrained-elsewhere (pretrained_elsewhere=True)."""


class IgnoresFeatures(IgnoresRows, frozen=True):
    """Other training rows did not change the losses of a model that has no labels."""

    name = "ignores_rows"
    text = """The learner ignores its training rows: given only copies of one row, it has much the
        same losses as before. If it loads a model that saw these rows, every figure is too good.
        Have it train on the rows that it is given. If what it knows comes from other rows, state
        --pretrained-elsewhere (pretrained_elsewhere=True)."""


class PredictionsNotRowwise(ShareableCaution, frozen=True):
    """The model does not predict each row on its own."""

    effect = Effect.FALSE_LOSSES
    text = """A row's prediction changes with the other rows that are predicted, or shares a random
        draw with them. So the held-out loss says nothing certain about new rows. Fit every scaler
        and threshold on the training rows, not while predicting, and draw noise for each row."""


class NotRepeatable(ShareableCaution, frozen=True):
    """The learner has randomness that its seed does not fix."""

    text = """Two trainings with the same rows and seed predict differently. Flips and exact values
        count that noise as information, and so are too high. Draw all of the learner's randomness
        from its seed."""


class LearnerWarning(Caution, frozen=True):
    """The learner raised a Python warning of its own."""

    trainings: int
    warning: str
    gist = "The learner gave a warning while it trained."
    text = "In {self.trainings} trainings: {self.warning}"


class NoBetterThanBaseline(ShareableCaution, frozen=True):
    """Nothing shows that the learner beats the best constant `guess`."""

    heldout_loss: float
    guess: str
    baseline_loss: float
    text = """The held-out loss, {self.heldout_loss:.3f}, is no better than always predicting
        {self.guess} ({self.baseline_loss:.3f}). A small gap or bound is then no sign of a good
        learner."""
