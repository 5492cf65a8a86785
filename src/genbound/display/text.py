"""All reports share these ways of writing users' text, numbers and common sentences."""

import io
import math
import re
from collections.abc import Iterable, Sequence

from rich.console import Console, RenderableType
from rich.text import Text

from genbound.display.blocks import Block, Heading, Items
from genbound.stats.intervals import Spread
from genbound.stats.small_cells import FEWEST

# Sentences that explain a report's terms. `GROUP_RISK` replaces `RISK` if the data has groups.
RISK = "Risk is the loss to expect on new rows from the same population."
INTERVALS = "Brackets hold approximate 95% intervals."
GROUP_RISK = "Risk is the loss to expect on a new group from the same population."
# What a report calls each metric, keyed by the metric's name in the JSON.
METRIC_NAMES = {
    "roc_auc": "model's AUC",
    "average_precision": "average precision",
    "log_loss": "log loss",
    "brier": "Brier score",
    "balanced_accuracy": "balanced accuracy",
    "recall": "recall",
    "false_positive_rate": "false-positive rate",
    "precision": "precision",
    "selection_rate": "selection rate",
    "mae": "MAE",
    "rmse": "RMSE",
    "r2": "R²",
}
# Control characters, lone surrogates, and the marks that change the direction of writing.
_UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff\u202a-\u202e\u2066-\u2069]")


def printable(value: object, *, keep_lines: bool = False) -> str:
    """Return a value's text, with escapes for the characters that a terminal would obey."""
    if keep_lines:
        return "\n".join(map(printable, str(value).split("\n")))
    return _UNPRINTABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), str(value))


def plain(value: object, style: str = "") -> Text:
    """Return a value as printable text, in which Rich looks for no markup."""
    return Text(printable(value), style=style)


def number(value: float | None) -> str:
    """Return a number with three decimals, or a dash for None and NaN.

    A very large number gets two digits and an exponent.
    """
    if value is None or value != value:
        return "–"
    if abs(value) >= 1e5:
        return f"{value:.2g}".replace("inf", "∞")
    # A small figure must not read as exactly 0.
    return "<0.001" if 1e-12 < value < 5e-4 else f"{value:z.3f}"


def figure(value: Spread | None, form: str = "") -> str:
    """Return a measured figure as `with_interval` writes it, or a dash for None."""
    return "–" if value is None else with_interval(value.mean, value.interval, form)


def with_interval(mean: float | None, interval: Sequence[float] | None, form: str = "") -> str:
    """Return a mean and any interval, as in "0.100 [0.080, 0.120]".

    `form` is a format specification such as ".1%". By default there are three decimals.
    """
    ends = ", ".join(format(end, form or "z.3f") for end in interval or ()).replace("inf", "∞")
    shown = format(mean, form) if form and mean is not None and mean == mean else number(mean)
    return f"{shown} [{ends}]" if ends else shown


def count(rows: int | None, *, shared: bool) -> str:
    """Return a number of rows as text.

    `shared` means that the text is for the report that other people may see. A count from 1 to 9
    could point to single rows there, and so is written as "fewer than 10".
    """
    if rows is None:
        return "not judged"
    return f"fewer than {FEWEST}" if shared and 0 < rows < FEWEST else f"{rows:,}"


def percent(share: float) -> str:
    """Return a share from 0 to 1 as a percentage, with at most three digits."""
    return f"{100 * share:.3g}%"


def reasons(why: Iterable[tuple[str, str | None]], stop: str = ".") -> list[str]:
    """Return each distinct reason once, after the names that share it.

    Args:
        why: pairs of a name and its reason. A name without a reason is left out.
        stop: the punctuation between the names and the reason.
    """
    names: dict[str, list[str]] = {}
    for name, reason in why:
        if reason:
            names.setdefault(reason, []).append(name)
    return [f"{', '.join(each)}{stop} {reason}" for reason, each in names.items()]


def rounded_up(value: float, digits: int = 3) -> str:
    """Return an upper bound as text. To round it down would claim more than was shown."""
    scale = 10**digits
    return f"{math.ceil(value * scale) / scale:.{digits}f}"


def confidence(delta: float) -> str:
    """Return the probability 1 − δ as text, such as "95%"."""
    return f"{100 * (1 - delta):.12g}%" if delta >= 1e-9 else f"1 − {delta:g}"


def bound(value: float, error: str = "") -> str:
    """Return an upper bound on a loss, a gap or a probability, rounded upward.

    `error` is written after the number. A bound of 1 or more is marked as vacuous.
    """
    return rounded_up(value) + error + (" (vacuous)" if value >= 1 else "")


def cell(value: object) -> str:
    """Return a label, an ID or a prediction as text. A fraction keeps six digits."""
    return f"{value:.6g}" if isinstance(value, float) and not value.is_integer() else str(value)


def guarantee_mark(risk: float | None, kind: str) -> str:
    """Return "withheld", "not a guarantee" or "vacuous" for a guarantee, or "" if none applies.

    A guarantee is vacuous if its limit on the risk is 1 or more, since no loss is above 1.
    """
    if risk is None:
        return "withheld"
    if kind == "estimate":
        return "not a guarantee"
    return "vacuous" if risk >= 1 else ""


def assumptions(listed: Sequence[str], subject: str = "The guarantee") -> list[Block]:
    """Return a heading, and the list of what a guarantee assumes."""
    return [Heading(f"{subject} assumes that"), Items(listed)]


def as_text(renderable: RenderableType, width: int = 88) -> str:
    """Return what Rich would print at this width, without colour or trailing spaces."""
    buffer = io.StringIO()
    Console(file=buffer, width=width, color_system=None, force_jupyter=False).print(renderable)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())
