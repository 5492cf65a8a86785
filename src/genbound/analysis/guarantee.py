"""What can be promised about the risk of a run's models, in figures and in words?"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from genbound.analysis.losses import LossFindings, LossTally
from genbound.analysis.question import Found
from genbound.bounds import mean_clopper_pearson, mean_risk_guarantee
from genbound.data.checks import reconsidered
from genbound.errors import Caution
from genbound.runs.evidence import Evidence, Trainings
from genbound.runs.losses import Loss
from genbound.runs.spec import RunSpec, count_units

# The warnings that show an assumption to be false, not just doubtful.
_BROKEN = {
    "carried_state": "the learner carries state between trainings",
    "predictions_not_rowwise": "a row's prediction depends on the other rows predicted",
}


@dataclass(frozen=True)
class Guarantee:
    risk: float | None  # None if an assumption was seen to fail
    delta: float
    statement: str
    assumptions: list[str]
    doubts: list[str]  # the warnings that bear on the assumptions


@dataclass(frozen=True)
class GuaranteeFindings:
    heldout_guarantee: Guarantee


class GuaranteeTally:
    def __init__(self, evidence: Evidence, options: RunSpec) -> None:
        self._evidence, self._delta = evidence, options.delta
        self._unit = "rows" if evidence.groups is None else "groups"

    def add(self, trainings: Trainings) -> None:
        """The losses' tally has all that is needed."""

    def finish(self, found: Found) -> GuaranteeFindings:
        units = count_units(len(self._evidence.labels), self._evidence.groups)
        loss = found.of(LossFindings).heldout_loss.mean
        found.warnings[:] = reconsidered(found.warnings, loss, units)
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
            assumptions.append("the time limit chose only n and where to stop, which is paid for")
        risk, statement = self._stated(found)
        doubts = doubt_names(found.warnings)
        return GuaranteeFindings(Guarantee(risk, self._delta, statement, assumptions, doubts))

    def _stated(self, found: Found) -> tuple[float | None, str]:
        doubts, delta = doubt_names(found.warnings), self._delta
        if broken := [_BROKEN[name] for name in doubts if name in _BROKEN]:
            return None, f"There is none: {'; '.join(broken)}."
        n, loss = self._evidence.spec.n, self._evidence.loss
        left = delta * self._evidence.delta_share * scale_share(loss)
        heldout, by_row = found.of(LossTally).final.heldout(), found.of(LossFindings).by_row
        if loss == Loss("zero_one") and self._unit == "rows":
            risk = mean_clopper_pearson(np.rint(heldout * n), n=n, delta=left)
        else:
            risk = mean_risk_guarantee(heldout.mean(), n=n, delta=left)
        statement = (
            f"With probability {confidence(delta)}, the mean risk of this run's models, each "
            f"trained on {n:,} {self._unit}, is at most {rounded_up(risk)}"
            + (", which is vacuous." if risk >= 1 else ".")
        )
        if by_row:
            statement += (
                " That is for a new group: groups weigh equally, whatever their size. With rows "
                f"weighing equally the held-out loss is {by_row.heldout_loss.mean:.3f}, which has "
                "no guarantee."
            )
        return risk, statement + doubt_clause(doubts)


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


def doubt_names(cautions: Iterable[Caution]) -> list[str]:
    return list(dict.fromkeys(caution.name for caution in cautions if caution.doubts_guarantee))


def doubt_clause(doubts: list[str]) -> str:
    return f" Its assumptions are in doubt: see {', '.join(doubts)}." if doubts else ""
