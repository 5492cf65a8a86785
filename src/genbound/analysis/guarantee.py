"""The held-out guarantee of a run, in figures and in words."""

import math
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from genbound.analysis.records import Guarantee
from genbound.bounds import mean_clopper_pearson, mean_risk_guarantee
from genbound.errors import Caution
from genbound.runs.folder import RunFolder

# The warnings that show an assumption to be false, not just doubtful.
_BROKEN = {
    "carried_state": "the learner carries state between trainings",
    "predictions_not_rowwise": "a row's prediction depends on the other rows predicted",
}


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


def run_guarantee(
    run: RunFolder, heldout: NDArray[np.float64], on_rows: float, delta: float,
    cautions: list[Caution],
) -> Guarantee:  # fmt: skip
    """`heldout` has each training's mean held-out loss."""
    grouped = "groups" in run.data
    unit = "groups" if grouped else "rows"
    assumptions = [
        f"the {unit} are independent draws from one population",
        "the learner and the loss were chosen without looking at them",
        "each training, run elsewhere, used only the rows that the plan gave it"
        if run.manifest.identity["learner"] is None
        else "each training starts afresh (state that builds up during the run is looked for, "
        "but state left from before it cannot be seen)",
        "each row is predicted on its own",
    ]
    doubts = doubt_names(cautions)
    if broken := [_BROKEN[name] for name in doubts if name in _BROKEN]:
        return Guarantee(None, delta, f"There is none: {'; '.join(broken)}.", assumptions, doubts)
    n, loss, share = run.settings.n, run.loss, 1.0
    if loss.scale and loss.scale_from_data:
        # The scale saw held-out labels, so every power of two gets a share of δ.
        power = abs(math.log2(loss.scale))
        share = 1 / (2 * (power + 1) * (power + 2))
    if loss.name == "zero_one" and not loss.own and not grouped:
        risk = mean_clopper_pearson(np.rint(heldout * n), n=n, delta=delta)
    else:
        risk = mean_risk_guarantee(heldout.mean(), n=n, delta=delta * share)
    statement = (
        f"With probability {confidence(delta)}, the mean risk of this run's models, each trained "
        f"on {n:,} {unit}, is at most {rounded_up(risk)}{', which is vacuous' * (risk >= 1)}."
    )
    if grouped:
        statement += (
            " That is for a new group: groups weigh equally, whatever their size. With rows "
            f"weighing equally the held-out loss is {on_rows:.3f}, which has no guarantee."
        )
    return Guarantee(risk, delta, statement + doubt_clause(doubts), assumptions, doubts)
