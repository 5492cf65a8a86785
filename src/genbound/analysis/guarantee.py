"""What can be promised about the risk of a run's models, in figures and in words?"""

import math
from dataclasses import dataclass

import numpy as np

from genbound.analysis.losses import LossFindings, LossTally
from genbound.analysis.question import Found
from genbound.analysis.withholding import (
    doubt_names,
    independence_remark,
    judged,
    withheld_statement,
)
from genbound.bounds import mean_clopper_pearson, mean_risk_guarantee
from genbound.data import mnist
from genbound.runs.evidence import Evidence, Trainings
from genbound.runs.losses import Loss
from genbound.runs.spec import RunSpec, count_units


@dataclass(frozen=True)
class Guarantee:
    """A limit on the mean risk of a run's models.

    Attributes:
        risk: the limit, or None if it is withheld.
        delta: the chance that it fails.
        statement: the limit in a sentence, or why it is withheld and what to do.
        assumptions: what the limit rests on.
        doubts: the names of the warnings that withhold it.
        kind: "guarantee", or "estimate" where the learner's recipe was developed on these rows.
    """

    risk: float | None
    delta: float
    statement: str
    assumptions: list[str]
    doubts: list[str]
    kind: str = "guarantee"


@dataclass(frozen=True)
class GuaranteeFindings:
    heldout_guarantee: Guarantee


class GuaranteeTally:
    def __init__(self, evidence: Evidence, options: RunSpec) -> None:
        self._evidence, self._delta = evidence, options.delta
        self._independent_rows = options.independent_rows
        self._unit = "rows" if evidence.groups is None else "groups"

    def add(self, trainings: Trainings) -> None:
        """The losses' tally has all that is needed."""

    def finish(self, found: Found) -> GuaranteeFindings:
        units = count_units(len(self._evidence.labels), self._evidence.groups)
        loss = found.of(LossFindings).heldout_loss.mean
        found.warnings[:] = judged(
            found.warnings, heldout_loss=loss, units=units, independent_rows=self._independent_rows
        )
        assumptions = [
            f"the {self._unit} are independent draws from one population",
            "the learner, the loss and the features were chosen without looking at them",
            "each training, run elsewhere, used only the rows that the plan gave it"
            if self._evidence.manifest.learner is None
            else "each training starts afresh (state that builds up during the run is looked for, "
            "but state left from before it cannot be seen)",
            "each row is predicted on its own",
        ]
        if self._evidence.timed:
            assumptions.append("the time limit chose only n and where to stop, as δ allows for")
        developed = self._evidence.manifest.developed_on_rows
        if developed == "perhaps":
            assumptions.append(mnist.NOT_MNIST)
        kind = "estimate" if developed == "yes" else "guarantee"
        if doubts := doubt_names(found.warnings):
            risk, statement = None, withheld_statement("guarantee", found.warnings)
        else:
            risk, statement = self._stated(found, kind)
        return GuaranteeFindings(Guarantee(risk, self._delta, statement, assumptions, doubts, kind))

    def _stated(self, found: Found, kind: str) -> tuple[float, str]:
        delta = self._delta
        n, loss = self._evidence.spec.n, self._evidence.loss
        left = delta * self._evidence.delta_share * scale_share(loss)
        heldout, by_row = found.of(LossTally).final.heldout(), found.of(LossFindings).by_row
        if loss == Loss("zero_one") and self._unit == "rows":
            risk = mean_clopper_pearson(np.rint(heldout * n), n=n, delta=left)
        else:
            risk = mean_risk_guarantee(heldout.mean(), n=n, delta=left)
        claim = (
            f"the mean risk of this run's models, each trained on {n:,} {self._unit}, is at most "
            f"{rounded_up(risk)}{', which is vacuous' if risk >= 1 else ''}."
        )
        statement = f"With probability {confidence(delta)}, {claim}"
        if kind == "estimate":
            statement = f"By the formula for δ = {delta:g}, {claim} {mnist.ESTIMATE}"
        if by_row:
            statement += (
                " That is for a new group: groups weigh equally, whatever their size. With rows "
                f"weighing equally the held-out loss is {by_row.heldout_loss.mean:.3f}, which has "
                "no guarantee."
            )
        return risk, statement + independence_remark(
            independent_rows=self._independent_rows,
            rows_checked=self._evidence.manifest.rows_checked,
        )


def scale_share(loss: Loss) -> float:
    """The share of δ that a guarantee gets. A scale 2^k that saw held-out labels is paid for."""
    if not (loss.scale and loss.scale_from_data):
        return 1.0
    k = abs(math.log2(loss.scale))
    return 1 / (2 * (k + 1) * (k + 2))


def rounded_up(value: float, digits: int = 3) -> str:
    """A bound for people to read. Rounding it down would claim more than was shown."""
    scale = 10**digits
    return f"{math.ceil(value * scale) / scale:.{digits}f}"


def confidence(delta: float) -> str:
    return f"{100 * (1 - delta):.12g}%" if delta >= 1e-9 else f"1 − {delta:g}"
