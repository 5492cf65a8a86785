"""In the paired method, the prior trains like the posterior, but on both rows of every pair.

`pac_bayes` explains the prior, the posterior and K. "The steps of `paired`" in
docs/theory/proofs.md has the formulas, and Ψ is the divergence `bounds.psi`.
"""

from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from genbound import bounds
from genbound.certificates.ledger import line, mean_at_most
from genbound.certificates.methods import pac_bayes
from genbound.certificates.partition import Partition, Rows
from genbound.certificates.records import EpochBound, LedgerLine, SingleDraw

_TO_RISK = "from held-out loss to risk, over the candidate posteriors"


class Paired(pac_bayes.PacBayes):
    """The paired method bounds the held-out loss by PAC-Bayes, and the risk by that loss."""

    name = "paired"
    about = (
        "The rows are put into pairs, and a coin for each pair picks the row that trains. The "
        "prior may learn from both rows, but never sees the coins. A PAC-Bayes bound leads from "
        "the training loss to the held-out loss, and one more step from there to the risk. The "
        "bound accounts for every choice and every sampling error, by giving each a share of δ."
    )

    def trainings(self, rows: Partition) -> dict[str, list[Rows]]:
        """Return the prior's rows, which are both rows of each pair, and the posterior's rows."""
        return {"prior": list(rows.supersample), "posterior": [rows.training]}

    @property
    def posteriors(self) -> int:
        """The number of candidate posteriors, among which the step to the risk divides its δ.

        Each candidate prior has one posterior. `searched` accounts for any other choice that the
        rows helped to make.
        """
        # Only the last step divides δ by `searched`. The other steps hold for any fixed set of
        # pairs, and so for any choice that was made from the rows without the coins.
        return self.priors * self.searched

    def ledger(self) -> list[LedgerLine]:
        """Divide δ among the PAC-Bayes bound, the sampling error and the step to the risk."""
        # The first step adds log(1/δ) to K, which is far larger, so a small share costs it little.
        delta = self.design.delta
        return [
            line(pac_bayes.PAC_BAYES, delta / 5, self.priors),
            line(pac_bayes.SAMPLING, 2 * delta / 5, self.design.checkpoints),
            line(_TO_RISK, 2 * delta / 5, self.posteriors),
        ]

    def steps(self, train_loss: ArrayLike, count: float, kl: ArrayLike) -> dict[str, Any]:
        """Return the bound after each step from the sampled training loss to the risk.

        `count` is the number of independent losses that `train_loss` is worth, and `kl` is K.
        """
        steps = self.first_steps(bounds.pac_bayes_psi_bound, train_loss, count, kl)
        heldout_bound = steps["K"]  # Each step is named for what it adds, and K is added last.
        risk = mean_at_most(heldout_bound, self.design.n, self.ledger()[-1].each)
        return steps | {"held-out loss to risk": risk}

    def with_named_bounds(self, bound: EpochBound) -> EpochBound:
        """Return the record with its last two steps named: the held-out loss, then the risk."""
        return replace(bound, risk_bound=bound.value, heldout_loss_bound=bound.steps[-2].value)

    def single_draw(self, drawn: pac_bayes.Drawn) -> SingleDraw:
        """Return the bounds for one network that was drawn from the posterior.

        A third of δ goes to the better of two bounds on that network's held-out loss. The rest goes
        to the step from the held-out loss to the risk.
        """
        forms = {"Ψ": bounds.pac_bayes_psi_bound, "interpolating": pac_bayes.interpolating}
        delta = self.design.delta
        draw, bound = self.best_form(drawn, forms, delta / 3, self.priors)
        last = line(_TO_RISK, delta - delta / 3, self.posteriors)
        risk = mean_at_most(bound, self.design.n, last.each)
        return replace(draw, risk_bound=risk, heldout_loss_bound=bound, ledger=[*draw.ledger, last])
