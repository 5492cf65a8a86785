"""The procedure of Hellström and Durisi (2021), appendix B.2. It gives an estimate."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from genbound import bounds
from genbound.analysis.guarantee import rounded_up
from genbound.certificates import ledger
from genbound.certificates.ledger import Vector
from genbound.certificates.methods.pac_bayes import Drawn, Measured, PacBayes, interpolating
from genbound.certificates.partition import Partition, Rows
from genbound.certificates.records import EpochBound, LedgerLine, SingleDraw
from genbound.certificates.spec import Identity, Json

if TYPE_CHECKING:
    from genbound.certificates.job import CertificateJob
    from genbound.certificates.network import Evaluator

_FORMS = {"slow": bounds.pac_bayes_slow_bound, "fast": bounds.pac_bayes_fast_bound}
_WINDOWS = 10
_DRAWS = 5
_ONE_DIGIT = [float(f"{digit}e{power}") for power in range(-9, 3) for digit in range(1, 10)]


class Published(PacBayes):
    name = "published"
    about = (
        "This is the procedure of Hellström and Durisi (2021). It bounds the loss on the held-out "
        "rows, not the risk, and does not pay for every choice and sampling error. So its result "
        "is an estimate of a bound, not a guarantee."
    )
    kind = "estimate"
    trains_under_noise = False

    def trainings(self, rows: Partition) -> dict[str, list[Rows]]:
        starts = np.linspace(0, rows.n, _WINDOWS).round().astype(int)
        windows = {
            f"window-{k}": [rows.everything[at : at + rows.n]] for k, at in enumerate(starts)
        }
        return windows | {"posterior": [rows.training]}

    @classmethod
    def sigmas(cls, sigma: float | None) -> NDArray[np.float64]:
        """Unless the user fixes σ, their decades are not known yet."""
        return three_decades(1) if sigma is None else np.array([sigma])

    def choose(
        self, job: "CertificateJob", key: str, training: "Evaluator", mean: Vector, prior: Vector
    ) -> tuple[float, float, float, float]:
        def tolerated(on: "Evaluator", centre: Vector, seed: int) -> float:
            base = on.loss()
            return largest_tolerated(
                lambda sigma: abs(on.whole_draws(centre, sigma, seed, _DRAWS) - base),
                job.spec.sigma_threshold,
            )

        sigma, grid = job.sigma, self.sigmas(job.sigma)
        if sigma is None:
            sigma = tolerated(training, mean, job.noise_seed(f"{key} posterior σ"))
            everything = job.evaluator(job.partition.everything, prior)
            grid = three_decades(tolerated(everything, prior, job.blind_seed(f"{key} prior σ")))
        loss = training.whole_draws(mean, sigma, job.noise_seed(f"{key} training"), _DRAWS)
        # Both bounds grow with K, so its least value minimizes them.
        kl = ledger.gaussian_kl(ledger.squared_distance(mean, prior), sigma, grid, len(mean))
        return sigma, float(grid[np.argmin(kl)]), loss, _DRAWS

    def chosen_place(self, measured: list[Measured]) -> int:
        return len(measured) - 1

    @property
    def posteriors(self) -> int:
        return self.searched

    def ledger(self) -> list[LedgerLine]:
        purpose = "the slow and the fast bound, over the prior's σ"
        return [ledger.line(purpose, self.design.delta, len(_FORMS) * self.design.sigmas)]

    def _both(self, train_loss: ArrayLike, kl: ArrayLike) -> list[Any]:
        delta = self.ledger()[0].each
        return [form(train_loss, kl, n=self.design.n, delta=delta) for form in _FORMS.values()]

    def chain(self, train_loss: ArrayLike, count: float, kl: ArrayLike) -> dict[str, Any]:
        return {"training loss": train_loss, "K and δ": np.minimum(*self._both(train_loss, kl))}

    def stated(self, bound: EpochBound) -> EpochBound:
        slow, fast = self._both(bound.train_loss, bound.kl)
        return replace(bound, heldout_loss_bound=bound.value, slow=slow, fast=fast)

    def single_draw(self, drawn: Drawn) -> SingleDraw:
        forms = {**_FORMS, "interpolating": interpolating}
        draw, bound = self.best_form(drawn, forms, self.design.delta, self.design.sigmas)
        return replace(draw, heldout_loss_bound=bound)

    def sentence(
        self, opening: str, predictor: str, value: float, what: str, where: str = ""
    ) -> str:
        return (
            f"An estimate, not a guarantee: for {predictor}, the published bound on the "
            f"{'' if self.design.zero_one else 'mean of '}{what} over the {self.design.n:,} "
            f"held-out rows comes to {rounded_up(value)}{', which is vacuous' * (value >= 1)}."
        )

    def arguments(self, identity: Identity) -> Json:
        return super().arguments(identity) | {"sigma_threshold": identity.sigma_threshold}


def three_decades(sigma: float) -> NDArray[np.float64]:
    """The 27 published candidates: one digit, in σ's decade and in those beside it."""
    decade = math.floor(math.log10(sigma) + 1e-9)
    return np.array(
        [float(f"{a}e{b}") for b in range(decade - 1, decade + 2) for a in range(1, 10)]
    )


def largest_tolerated(change: Callable[[float], float], threshold: float) -> float:
    """The largest σ of one digit at which the loss changes by no more than the threshold.

    The change grows with σ, so the search walks from 0.01 to the first value on the other side.
    """
    place = _ONE_DIGIT.index(0.01)
    if change(_ONE_DIGIT[place]) <= threshold:
        while place + 1 < len(_ONE_DIGIT) and change(_ONE_DIGIT[place + 1]) <= threshold:
            place += 1
        return _ONE_DIGIT[place]
    place -= 1
    while place and change(_ONE_DIGIT[place]) > threshold:
        place -= 1
    return _ONE_DIGIT[place]
