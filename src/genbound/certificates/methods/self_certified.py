"""Self-certified: the prior learns from part A of the rows, and the bound counts the others."""

import math
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from genbound import bounds
from genbound.certificates.ledger import Vector, line
from genbound.certificates.methods.pac_bayes import PAC_BAYES, SAMPLING, Drawn, PacBayes
from genbound.certificates.partition import Partition, Rows
from genbound.certificates.records import EpochBound, LedgerLine, SingleDraw

if TYPE_CHECKING:
    from genbound.certificates.job import CertificateJob


class SelfCertified(PacBayes):
    name = "self"
    about = (
        "The prior learns from one part of the rows. A PAC-Bayes bound on the other part leads "
        "from the training loss to the risk. Every choice and every sampling error is paid for "
        "from δ."
    )
    holds_rows_out = False
    tested = "the prior network"
    sgd = (0.05, 0.9)

    def trainings(self, rows: Partition) -> dict[str, list[Rows]]:
        return {"prior": [rows.part_a]}

    def refine(self, job: "CertificateJob", key: str, prior: Vector) -> Vector:
        confidence_term = math.log(2 * math.sqrt(self.design.n) / self.ledger()[0].each)
        return job.train_on_bound(prior, confidence_term, job.blind_seed(f"{key} refining"))

    def test(
        self, job: "CertificateJob", key: str, mean: Vector, prior: Vector, sigma: float
    ) -> tuple[float, float]:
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

    def chain(self, train_loss: ArrayLike, count: float, kl: ArrayLike) -> dict[str, Any]:
        return self.first_steps(bounds.pac_bayes_kl_bound, train_loss, count, kl)

    def stated(self, bound: EpochBound) -> EpochBound:
        return replace(bound, risk_bound=bound.value)

    def single_draw(self, drawn: Drawn) -> SingleDraw:
        forms = {"kl": bounds.pac_bayes_kl_bound}
        draw, bound = self.best_form(drawn, forms, self.design.delta, self.priors)
        return replace(draw, risk_bound=bound)

    def rows_used(self) -> str:
        return f"The bound counts the n = {self.design.n:,} rows that the prior never saw"
