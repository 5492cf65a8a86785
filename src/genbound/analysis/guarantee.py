"""The held-out guarantee of a run, in figures and in words."""

import math
from collections.abc import Iterable

from genbound.analysis.records import Guarantee
from genbound.bounds import heldout_guarantee
from genbound.errors import Caution
from genbound.runs.folder import RunFolder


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
    run: RunFolder, heldout_loss: float, delta: float, cautions: list[Caution], *, rowwise: bool
) -> Guarantee:
    unit = "groups" if "groups" in run.data else "rows"
    elsewhere = run.manifest.identity["learner"] is None
    assumptions = [
        f"the {unit} are independent draws from one population",
        "the learner and the loss were chosen without looking at them",
        "each training, run elsewhere, used only the rows that the plan gave it"
        if elsewhere
        else "each training starts afresh",
        "each row is predicted on its own",
    ]
    doubts = doubt_names(cautions)
    if not rowwise:
        statement = "There is none: a row's prediction depends on the other rows predicted."
        return Guarantee(None, delta, statement, assumptions, doubts)
    n = run.settings.n
    risk = float(heldout_guarantee(heldout_loss, n=n, delta=delta / run.loss.choices))
    statement = (
        f"With probability {confidence(delta)}, the mean risk of this run's models, each trained "
        f"on {n:,} {unit}, is at most {rounded_up(risk)}"
        + (", which is vacuous." if risk >= 1 else ".")
        + doubt_clause(doubts)
    )
    return Guarantee(risk, delta, statement, assumptions, doubts)
