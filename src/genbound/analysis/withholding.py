"""When a guarantee is withheld, and what is said in its place.

A guarantee is either stated or withheld. It is withheld by any warning whose cause could make the
figure false. Runs and certificates follow the same rule.
"""

import math
from collections.abc import Iterable
from dataclasses import replace

from genbound.errors import Caution

# The signs that rows depend on each other. No test can be sure of them, so a user may overrule.
DEPENDENT_ROWS = frozenset(
    {"duplicate_rows", "id_column", "line_order", "near_copies", "possible_groups", "time_order"}
)
# With these, the held-out losses are themselves false, and not only the guarantee.
FALSE_LOSSES = frozenset({"carried_state", "ignores_rows", "predictions_not_rowwise"})

_COPIES = (
    "Some rows are copies of others, and fall on both sides of a split. Remove the copies, or keep "
    "them together with --groups (groups=)."
)


def judged(
    cautions: Iterable[Caution], *, heldout_loss: float, units: int, independent_rows: bool
) -> list[Caution]:
    """Return the warnings, each marked with whether it withholds the guarantee.

    Args:
        cautions: the warnings on the data, the learner and the trainings.
        heldout_loss: the lower this is, the fewer copies among the rows it takes to matter.
        units: the number of rows, or of groups.
        independent_rows: whether the user has overruled the signs of dependent rows.
    """
    marked = []
    for caution in cautions:
        withholds = caution.doubts_guarantee
        if caution.copied_share is not None:
            withholds = withholds or _moves_the_loss(caution.copied_share, units, heldout_loss)
        if independent_rows and caution.name in DEPENDENT_ROWS:
            withholds = False
        marked.append(replace(caution, doubts_guarantee=withholds))
    return marked


def _moves_the_loss(share: float, units: int, loss: float) -> bool:
    """Return whether a shift by `share` is over a third of the held-out loss's standard error."""
    loss = min(max(loss, 16 / units), 0.5)  # so that two copies never matter
    return share > math.sqrt(loss * (1 - loss) / units) / 2


def doubt_names(cautions: Iterable[Caution]) -> list[str]:
    """Return the names of the warnings that withhold the guarantee."""
    return list(dict.fromkeys(caution.name for caution in cautions if caution.doubts_guarantee))


def has_false_losses(cautions: Iterable[Caution]) -> bool:
    """Return whether a warning shows that the held-out losses are too good."""
    return any(caution.name in FALSE_LOSSES for caution in cautions)


def withheld_statement(subject: str, cautions: Iterable[Caution]) -> str:
    """Say that `subject` is withheld, with the first cause and its remedy. It quotes no row."""
    causes = [caution for caution in cautions if caution.doubts_guarantee]
    names = ", ".join(doubt_names(causes))
    message = _COPIES if causes[0].name == "duplicate_rows" else causes[0].message
    return f"The {subject} is withheld ({names}). {message}"


def independence_remark(*, independent_rows: bool, rows_checked: bool) -> str:
    """Return what a stated guarantee must add about its rows, with a leading space, or nothing."""
    if independent_rows:
        return " You stated that the rows are independent, which overrules any sign against that."
    if not rows_checked:
        return (
            " The checks of independence in this version of genbound have not run on these rows: "
            "repeat the command that made the folder to run them."
        )
    return ""
