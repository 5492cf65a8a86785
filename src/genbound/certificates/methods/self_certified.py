"""In the self-certified method the prior learns from some rows, and the bound counts the rest.

The prior is a reference network, which trains on some of the rows, called part A. The certified
network, the posterior, starts from the prior and trains on all the rows. The bound uses its loss
on only the n rows outside part A, so `Partition.training` holds those n rows in this method.
`pac_bayes` explains σ, K and δ.
"""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from genbound import bounds
from genbound.certificates.ledger import Vector, line
from genbound.certificates.methods.pac_bayes import PAC_BAYES, SAMPLING, Drawn, PacBayes
from genbound.certificates.partition import Partition, Rows
from genbound.certificates.records import EpochBound, LedgerLine, SingleDraw
from genbound.execution.tasks import Task

if TYPE_CHECKING:
    from genbound.certificates.job import CertificateJob


class SelfCertified(PacBayes):
    """The self-certified method holds no rows out, and follows Pérez-Ortiz et al. (2021)."""

    name = "self"
    about = (
        "The prior learns from one part of the rows. A PAC-Bayes bound on the other part leads "
        "from the training loss to the risk. The bound accounts for every choice and every "
        "sampling error, by giving each a share of δ."
    )
    holds_rows_out = False
    tested = "the prior network"
    sgd = (0.05, 0.9)  # the highest learning rate, and the momentum

    def trainings(self, rows: Partition) -> dict[str, list[Rows]]:
        """Return the rows of the prior's training. `posterior_mean` trains the posterior later."""
        return {"prior": [rows.part_a]}

    def posterior_mean(self, job: "CertificateJob", task: Task) -> Vector:
        """Return the posterior's weights, trained from a checkpoint's prior to lower the bound."""
        delta = self.ledger()[0].each  # the PAC-Bayes step's share, for one candidate prior
        confidence_term = math.log(2 * math.sqrt(self.design.n) / delta)
        seed = job.blind_seed(f"{task.keys[0]} refining")
        return job.train_on_bound(task.inputs["prior"], confidence_term, seed)

    def loss_on_unseen_rows(
        self, job: "CertificateJob", key: str, mean: Vector, prior: Vector, sigma: float
    ) -> tuple[float, float]:
        """Return the loss of the prior's network on the rows outside part A, and their number.

        The certified network trained on every row, so only the prior has rows that it never saw.
        The prior is tested without noise. So `key`, `mean` and `sigma` are unused here: the other
        methods need them to test the certified network under noise.
        """
        outside_part_a = job.partition.training
        return job.evaluator(outside_part_a, prior).loss(), self.design.n

    @property
    def priors(self) -> int:
        """The number of candidate priors, among which the PAC-Bayes bound divides its δ.

        There is a prior for each σ at each checkpoint. `searched` accounts for any other choice
        that the rows helped to make.
        """
        return super().priors * self.searched

    @property
    def posteriors(self) -> int:
        """The number of networks among which the test on unseen rows must divide δ.

        The network that is tested is the prior's, and each checkpoint has one. `searched` accounts
        for any other choice that the rows helped to make.
        """
        return self.design.checkpoints * self.searched

    def ledger(self) -> list[LedgerLine]:
        """Give half of δ to the PAC-Bayes bound, and half to the loss's sampling error."""
        half = self.design.delta / 2
        return [line(PAC_BAYES, half, self.priors), line(SAMPLING, half, self.design.checkpoints)]

    def steps(self, train_loss: ArrayLike, count: float, kl: ArrayLike) -> dict[str, Any]:
        """Return the bound after each step from the sampled training loss to the risk.

        `count` is the number of independent losses that `train_loss` is worth, and `kl` is K.
        """
        return self.first_steps(bounds.pac_bayes_kl_bound, train_loss, count, kl)

    def with_named_bounds(self, bound: EpochBound) -> EpochBound:
        """Return the record with `risk_bound` set to the value of the last step."""
        return replace(bound, risk_bound=bound.value)

    def single_draw(self, drawn: Drawn) -> SingleDraw:
        """Return the bound on the risk of one network that was drawn from the posterior."""
        forms = {"kl": bounds.pac_bayes_kl_bound}
        draw, bound = self.best_form(drawn, forms, self.design.delta, self.priors)
        return replace(draw, risk_bound=bound)
