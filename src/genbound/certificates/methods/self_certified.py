"""In the self-certified method the prior learns from some rows, and the bound counts the rest.

The prior's rows are called part A. `pac_bayes` explains the prior and the posterior.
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
        return {"prior": [rows.part_a]}

    def posterior_mean(self, job: "CertificateJob", task: Task) -> Vector:
        """Return weights that are trained on the bound itself, from this checkpoint's prior."""
        confidence_term = math.log(2 * math.sqrt(self.design.n) / self.ledger()[0].each)
        seed = job.blind_seed(f"{task.keys[0]} refining")
        return job.train_on_bound(task.inputs["prior"], confidence_term, seed)

    def test(
        self, job: "CertificateJob", key: str, mean: Vector, prior: Vector, sigma: float
    ) -> tuple[float, float]:
        """Return the loss of the prior's network on the rows outside part A, and their number."""
        return job.evaluator(job.partition.training, prior).loss(), self.design.n

    @property
    def priors(self) -> int:
        return super().priors * self.searched

    @property
    def posteriors(self) -> int:
        return self.design.checkpoints * self.searched

    def ledger(self) -> list[LedgerLine]:
        half = self.design.delta / 2
        return [line(PAC_BAYES, half, self.priors), line(SAMPLING, half, self.design.checkpoints)]

    def steps(self, train_loss: ArrayLike, count: float, kl: ArrayLike) -> dict[str, Any]:
        return self.first_steps(bounds.pac_bayes_kl_bound, train_loss, count, kl)

    def with_named_bounds(self, bound: EpochBound) -> EpochBound:
        return replace(bound, risk_bound=bound.value)

    def single_draw(self, drawn: Drawn) -> SingleDraw:
        forms = {"kl": bounds.pac_bayes_kl_bound}
        draw, bound = self.best_form(drawn, forms, self.design.delta, self.priors)
        return replace(draw, risk_bound=bound)
