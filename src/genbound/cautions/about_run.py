"""Define the warnings about how far a run or a certificate got, and how to read its figures."""

from genbound.cautions import Caution, Effect, ShareableCaution


class Unfinished(ShareableCaution, frozen=True):
    """The run stopped early, and no time limit had planned for that."""

    finished: int
    planned: int
    effect = Effect.WITHHOLDS
    text = """This run is unfinished: the figures rest on {self.finished} of {self.planned}
        trainings. If it stopped because the learner fails on some splits, they are biased. Repeat
        the command to go on, or give it a --time-limit, which a guarantee accounts for."""


class ChecksMissing(ShareableCaution, frozen=True):
    """The run stopped before the trainings that check its learner."""

    name = "unfinished"
    effect = Effect.WITHHOLDS
    text = """This run lacks its last trainings, which check that the learner uses its rows and
        keeps nothing between fits. Repeat the command that made the run to finish them."""


class TimeLimited(ShareableCaution, frozen=True):
    """The run ended at its time limit."""

    finished: int
    planned: int
    n: int
    text = """The time limit ended the run at {self.finished} of {self.planned} trainings, with
        n = {self.n:,}. Repeat the command with more time to go on."""


class DamagedFiles(ShareableCaution, frozen=True):
    """Some stored trainings cannot be read."""

    files: str
    text = """Some trainings are damaged ({self.files}). They are left out, with the later ones of
        their supersample. Repeat the command that made the run to train them again."""


class MixedVersions(ShareableCaution, frozen=True):
    """The trainings were made with several sets of libraries."""

    text = """The run was resumed with other library versions (run.json lists them), so its
        trainings may not all come from quite the same learner."""


class SmallSample(ShareableCaution, frozen=True):
    """Each training has fewer rows than the figures need."""

    n: int
    enough: int
    text = """With n = {self.n}, the figures depend heavily on which rows happen to be in the table,
        and the guarantee is weak. They say little below n = {self.enough}."""


class OneClassTraining(ShareableCaution, frozen=True):
    """Some trainings got rows of a single class."""

    trainings: int
    text = """{self.trainings} trainings saw only one class. Where the learner refused to train on
        that, the training predicts that class. More rows of the rare classes would help."""


class MuchClipped(ShareableCaution, frozen=True):
    """Many losses exceed the loss's scale."""

    share: float
    text = """{self.share:.0%} of the held-out losses were clipped at 1, and no figure shows how far
        above 1 they were. Consider a larger --loss-scale (loss_scale=)."""


class MuchClippedForBounds(MuchClipped, frozen=True):
    """Many losses lie outside the scale, in a run that reports the loss in its own units."""

    name = "much_clipped"
    text = """{self.share:.0%} of the held-out losses are below 0 or above the scale. Any bound or
        guarantee is for the clipped loss, and says nothing of how far outside they were. Consider
        another --loss-scale (loss_scale=)."""


class InfiniteLosses(ShareableCaution, frozen=True):
    """A model gave some row an infinite loss."""

    text = """Some losses are infinite, so the means that include them have no value. A density that
        is 0 on a row gives such a loss: smooth the model. The attack and the findings still count
        those rows."""


class TooFewSplits(Caution, frozen=True):
    """Rows look memorized, but the trainings are too few to show it."""

    memorized: int
    gist = "No row is flagged, as the trainings are too few. Raise --splits."
    text = """No row is flagged, although {self.memorized:,} have a memorization near 1. With so few
        trainings, that could still be chance. Raise --splits (splits=)."""


class MostlyNoiseFloor(ShareableCaution, frozen=True):
    """The tightest plug-in bound mostly measures the noise of its own estimator."""

    bound: str  # rounded up, as it is printed
    noise_floor: float
    text = """The plug-in estimates of the bounds are mostly noise floor. The tightest is
        {self.bound}, and a learner that ignored its rows would get about {self.noise_floor:#.2g}.
        Go by the pooled estimates, or lower this floor with more splits."""


class VcContradicted(ShareableCaution, frozen=True):
    """The VC dimension that the user stated does not fit the measured gap."""

    gap: float
    bound: str  # rounded up, as it is printed
    text = """The measured gap, {self.gap:.3f}, is above the bound for the VC dimension that you
        stated ({self.bound}). That dimension is almost surely too low."""


class NoFlipChanged(ShareableCaution, frozen=True):
    """The erasure bound reads 0 only because no flip had an effect."""

    flips: int
    text = """None of the {self.flips} flips changed its own pair's outcome, so the erasure bound
        and its sampling error read 0. Changes may only be rare: ask for more flips."""


class DrawnLabels(ShareableCaution, frozen=True):
    """An exact run scores labels that were drawn at random."""

    text = """The gap shown is for one draw of the labels. The law_erasure bounds are on the gap
        averaged over draws, and may lie below it."""


class MissedTarget(ShareableCaution, frozen=True):
    """A certificate's training ended above the loss at which it was to stop."""

    text = "The training ran out of epochs before it reached its target loss."


class ContradictsHeldout(ShareableCaution, frozen=True):
    """A certificate's own held-out rows refute its bound."""

    effect = Effect.WITHHOLDS
    text = """A bound lies below the 99.9% lower confidence limit of its own held-out loss, so an
        assumption has failed. The noise may have missed some of the network's weights, or state
        passed between trainings. Certify the network again in a new folder."""
