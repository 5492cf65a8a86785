"""The published method is the procedure of Hellström and Durisi (2021), appendix B.2.

`pac_bayes` explains the prior, the posterior, σ and K. The paper has two bounds on the held-out
loss: the slow bound shrinks as 1/√n, and the fast bound as 1/n.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from genbound import bounds
from genbound.certificates import ledger
from genbound.certificates.ledger import Vector
from genbound.certificates.methods.method import loss_in_words
from genbound.certificates.methods.pac_bayes import Drawn, Measurement, PacBayes, interpolating
from genbound.certificates.partition import Partition, Rows
from genbound.certificates.records import EpochBound, LedgerLine, SingleDraw
from genbound.certificates.spec import CertificateSpec, Identity, Json
from genbound.display.text import rounded_up
from genbound.evidence.loss import Loss

if TYPE_CHECKING:
    from genbound.certificates.job import CertificateJob
    from genbound.certificates.network import Evaluator

_FORMS = {"slow": bounds.pac_bayes_slow_bound, "fast": bounds.pac_bayes_fast_bound}
# The prior is the mean of this many networks. Each trains on a window: n consecutive rows of 2n.
_WINDOWS = 10
_DRAWS = 5  # each loss is a mean over this many draws of the weights


class Published(PacBayes):
    """The published method estimates the paper's slow and fast bounds on the held-out loss."""

    name = "published"
    about = (
        "This is the procedure of Hellström and Durisi (2021). It bounds the loss on the held-out "
        "rows, not the risk, and does not account for every choice and sampling error. So its "
        "result is an estimate of a bound, not a guarantee."
    )
    kind = "estimate"
    sgd = None

    def trainings(self, rows: Partition) -> dict[str, list[Rows]]:
        """Return the rows of the networks that are averaged into the prior, and the posterior's.

        Each of the prior's networks trains on a window: n consecutive rows, in a list of all 2n
        rows. The windows are evenly spaced along that list.
        """
        n = len(rows.training)
        starts = np.linspace(0, n, _WINDOWS).round().astype(int)
        windows = {f"window-{k}": [rows.everything[at : at + n]] for k, at in enumerate(starts)}
        return windows | {"posterior": [rows.training]}

    @classmethod
    def count_sigmas(cls, spec: CertificateSpec) -> int:
        """Return the number of candidates for the prior's σ, which is 1 if the user gave σ."""
        return 1 if spec.sigma else len(three_decades(sigma=1))  # the same for any σ

    def choose_sigmas(
        self, job: "CertificateJob", key: str, training: "Evaluator", mean: Vector, prior: Vector
    ) -> tuple[float, float, float, float]:
        """Return the posterior's σ, the prior's σ, the training loss, and its number of draws.

        The posterior's σ is the most noise that changes the training loss by at most
        `sigma_threshold`. The same search is made for the prior's network, on all 2n rows. Of 27
        values around its result, the prior's σ is the value with the least K. If the user gave σ,
        both use it. The arguments are as in `PacBayes.choose_sigmas`.
        """

        def tolerated(evaluator: "Evaluator", centre: Vector, seed: int) -> float:
            # `whole_draws` averages the loss of a few networks, each `centre` plus noise.
            noiseless = evaluator.loss()
            return largest_tolerated(
                lambda sigma: abs(evaluator.whole_draws(centre, sigma, seed, _DRAWS) - noiseless),
                job.spec.sigma_threshold,
            )

        if job.spec.sigma:
            sigma, grid = job.spec.sigma, np.array([job.spec.sigma])
        else:
            sigma = tolerated(training, mean, job.noise_seed(f"{key} posterior σ"))
            # The prior must not know which rows train, so neither these rows nor the seed do.
            everything = job.evaluator(job.partition.everything, prior)
            grid = three_decades(tolerated(everything, prior, job.blind_seed(f"{key} prior σ")))
        loss = training.whole_draws(mean, sigma, job.noise_seed(f"{key} training"), _DRAWS)
        # Both bounds grow with K, so its least value minimizes them.
        kl = ledger.gaussian_kl(ledger.squared_distance(mean, prior), sigma, grid, len(mean))
        return sigma, float(grid[np.argmin(kl)]), loss, _DRAWS

    def chosen_index(self, checkpoints: list[Measurement]) -> int:
        """Return the last checkpoint's position, since δ is not divided among the checkpoints."""
        return len(checkpoints) - 1

    @property
    def posteriors(self) -> int:
        """The number by which the plain test on held-out rows divides δ.

        Those rows do not help to choose σ or the checkpoint, so only `searched` remains. It
        accounts for any other choice that the rows helped to make.
        """
        return self.searched

    def ledger(self) -> list[LedgerLine]:
        """Divide δ evenly among the two bounds and the candidates for the prior's σ."""
        purpose = "the slow and the fast bound, over the prior's σ"
        return [ledger.line(purpose, self.design.delta, len(_FORMS) * self.design.sigmas)]

    def _slow_and_fast(self, train_loss: ArrayLike, kl: ArrayLike) -> list[Any]:
        """Return the slow bound and the fast bound, each at its share of δ."""
        delta = self.ledger()[0].each
        return [form(train_loss, kl, n=self.design.n, delta=delta) for form in _FORMS.values()]

    def steps(self, train_loss: ArrayLike, count: float, kl: ArrayLike) -> dict[str, Any]:
        """Return the training loss, and then the lower of the slow and the fast bound.

        `kl` is K. `count` is unused, since the paper adds no margin for the loss's sampling error.
        """
        bound = np.minimum(*self._slow_and_fast(train_loss, kl))
        return {"training loss": train_loss, "K and δ": bound}

    def with_named_bounds(self, bound: EpochBound) -> EpochBound:
        """Return the record with the slow bound, the fast bound and the lower of them set."""
        slow, fast = self._slow_and_fast(bound.train_loss, bound.kl)
        return replace(bound, heldout_loss_bound=bound.value, slow=slow, fast=fast)

    def single_draw(self, drawn: Drawn) -> SingleDraw:
        """Return the bound on the held-out loss of one network drawn from the posterior."""
        forms = {**_FORMS, "interpolating": interpolating}
        draw, bound = self.best_form(drawn, forms, self.design.delta, self.design.sigmas)
        return replace(draw, heldout_loss_bound=bound)

    def claim(
        self, opening: str, predictor: str, bound: float, loss: Loss, units: str = "rows"
    ) -> str:
        """Return the sentence that states the estimated bound on the held-out loss.

        `opening` says how sure a guarantee is, so it is unused for this estimate.
        """
        mean_of = "" if self.design.zero_one else "mean of "
        vacuous = ", which is vacuous" if bound >= 1 else ""
        return (
            f"An estimate, not a guarantee: for {predictor}, the published bound on the "
            f"{mean_of}{loss_in_words(loss)} over the {self.design.n:,} held-out {units} comes to "
            f"{rounded_up(bound)}{vacuous}."
        )

    def arguments(self, identity: Identity) -> Json:
        """Return the arguments that repeat this work, including the threshold that chose σ."""
        return super().arguments(identity) | {"sigma_threshold": identity.sigma_threshold}


def _one_digit_values(lowest: int, highest: int) -> list[float]:
    """Return 1, 2, …, 9 times each power of ten from the lowest to the highest, in rising order."""
    return [float(f"{d}e{power}") for power in range(lowest, highest + 1) for d in range(1, 10)]


def three_decades(sigma: float) -> NDArray[np.float64]:
    """Return the 27 values of one significant digit in the three powers of ten around σ.

    For σ = 0.03 these are 0.001 to 0.009, 0.01 to 0.09, and 0.1 to 0.9.
    """
    decade = math.floor(math.log10(sigma) + 1e-9)  # 1e-9 keeps rounding from losing a decade
    return np.array(_one_digit_values(decade - 1, decade + 1))


def largest_tolerated(change: Callable[[float], float], threshold: float) -> float:
    """Return the largest σ of one digit at which the loss changes by at most the threshold.

    `change(σ)` returns how much noise of size σ changes the loss, and is assumed to grow with σ. So
    the search walks up or down from 0.01, through values such as 0.02 and 0.03, until it crosses
    the threshold.
    """
    sigmas = _one_digit_values(lowest=-9, highest=2)
    start = index = sigmas.index(0.01)
    while index and change(sigmas[index]) > threshold:
        index -= 1
    while start <= index < len(sigmas) - 1 and change(sigmas[index + 1]) <= threshold:
        index += 1
    return sigmas[index]
