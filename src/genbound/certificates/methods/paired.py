"""The paired prior: trained like the posterior, but on both rows of every pair."""

from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from genbound import bounds
from genbound.certificates.ledger import line, mean_at_most
from genbound.certificates.methods.pac_bayes import (
    PAC_BAYES,
    SAMPLING,
    Drawn,
    PacBayes,
    interpolating,
)
from genbound.certificates.partition import Partition, Rows
from genbound.certificates.records import EpochBound, LedgerLine, SingleDraw

_TO_RISK = "from held-out loss to risk, over the candidate posteriors"


class Paired(PacBayes):
    name = "paired"
    about = (
        "The rows are put into pairs, and a coin for each pair picks the row that trains. The "
        "prior may learn from both rows, but never sees the coins. A PAC-Bayes bound leads from "
        "the training loss to the held-out loss, and one more step from there to the risk. Every "
        "choice and every sampling error is paid for from δ."
    )

    def trainings(self, rows: Partition) -> dict[str, list[Rows]]:
        return {"prior": list(rows.supersample), "posterior": [rows.training]}

    @property
    def posteriors(self) -> int:
        # Only this step pays for a search on these rows: the others hold for any supersample.
        return self.priors * self.searched

    def ledger(self) -> list[LedgerLine]:
        # K dwarfs the first line's logarithm, so the other two make better use of δ.
        delta = self.design.delta
        return [
            line(PAC_BAYES, delta / 5, self.priors),
            line(SAMPLING, 2 * delta / 5, self.design.checkpoints),
            line(_TO_RISK, 2 * delta / 5, self.posteriors),
        ]

    def chain(self, train_loss: ArrayLike, count: float, kl: ArrayLike) -> dict[str, Any]:
        steps = self.first_steps(bounds.pac_bayes_psi_bound, train_loss, count, kl)
        risk = mean_at_most(steps["K"], self.design.n, self.ledger()[-1].each)
        return steps | {"held-out loss to risk": risk}

    def stated(self, bound: EpochBound) -> EpochBound:
        return replace(bound, risk_bound=bound.value, heldout_loss_bound=bound.steps[-2].value)

    def single_draw(self, drawn: Drawn) -> SingleDraw:
        forms = {"Ψ": bounds.pac_bayes_psi_bound, "interpolating": interpolating}
        delta = self.design.delta
        draw, bound = self.best_form(drawn, forms, delta / 3, self.priors)
        last = line(_TO_RISK, delta - delta / 3, self.posteriors)
        risk = mean_at_most(bound, self.design.n, last.each)
        return replace(draw, risk_bound=risk, heldout_loss_bound=bound, ledger=[*draw.ledger, last])
