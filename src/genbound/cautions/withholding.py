"""When a guarantee is withheld, and what is said in its place.

A guarantee is either stated or withheld. It is withheld by any warning whose cause could make the
figure false. Runs and certificates follow the same rule.
"""

import math
from collections.abc import Iterable

from msgspec.structs import replace

from genbound.cautions import Caution, Effect


def judged(
    cautions: Iterable[Caution], *, heldout_loss: float, units: int, independent_rows: bool
) -> list[Caution]:
    """Return the warnings, with those signs of dependent rows excused that withhold nothing.

    Args:
        cautions: the warnings on the data, the learner and the trainings.
        heldout_loss: the lower this is, the fewer copies among the rows it takes to matter.
        units: the number of rows, or of groups.
        independent_rows: whether the user has overruled the signs of dependent rows.
    """
    marked = []
    for caution in cautions:
        share = caution.copied_share
        is_slight = share is not None and not _moves_the_loss(share, units, heldout_loss)
        is_overruled = independent_rows and caution.effect is Effect.DEPENDENT_ROWS
        marked.append(replace(caution, excused=is_slight or is_overruled))
    return marked


def _moves_the_loss(share: float, units: int, loss: float) -> bool:
    """Return whether a shift by `share` is over a third of the held-out loss's standard error."""
    loss = min(max(loss, 16 / units), 0.5)  # so that two copies never matter
    return share > math.sqrt(loss * (1 - loss) / units) / 2


def doubt_names(cautions: Iterable[Caution]) -> list[str]:
    """Return the names of the warnings that withhold the guarantee."""
    return list(dict.fromkeys(caution.name for caution in cautions if caution.doubts_guarantee))


def false_loss_names(cautions: Iterable[Caution]) -> list[str]:
    """Return the names of the warnings that show the held-out losses to be too good."""
    return doubt_names(caution for caution in cautions if caution.effect is Effect.FALSE_LOSSES)


def withheld_statement(subject: str, cautions: Iterable[Caution]) -> str:
    """Say that `subject` is withheld, with the first cause and its remedy. It quotes no row."""
    causes = [caution for caution in cautions if caution.doubts_guarantee]
    names = ", ".join(doubt_names(causes))
    return f"The {subject} is withheld ({names}). {causes[0].shareable().message}"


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
