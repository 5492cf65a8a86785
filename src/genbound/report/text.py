"""Users' text, our numbers, and the sentences that all reports share."""

import io
import unicodedata
from collections.abc import Iterable, Sequence

from rich.console import Console, RenderableType
from rich.text import Text

from genbound.analysis.guarantee import rounded_up
from genbound.analysis.intervals import Spread
from genbound.analysis.small_cells import FEWEST
from genbound.report.blocks import Block, Heading, Items

RISK = "Risk is the loss to expect on new rows from the same population."
INTERVALS = "Brackets hold approximate 95% intervals."
GROUP_RISK = "Risk is the loss to expect on a new group from the same population."
METRIC_NAMES = {
    "roc_auc": "model's AUC",
    "average_precision": "average precision",
    "log_loss": "log loss",
    "brier": "Brier score",
    "balanced_accuracy": "balanced accuracy",
    "mae": "MAE",
    "rmse": "RMSE",
    "r2": "R²",
}
_DIRECTION_MARKS = set("\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def printable(value: object, *, keep_lines: bool = False) -> str:
    """Spell out the characters that a terminal would obey rather than show."""
    if (text := str(value)).isprintable():
        return text
    return "".join(
        character.encode("unicode_escape").decode()
        if (unicodedata.category(character) in ("Cc", "Cs") or character in _DIRECTION_MARKS)
        and not (keep_lines and character == "\n")
        else character
        for character in text
    )


def plain(value: object, style: str = "") -> Text:
    """Text in which Rich looks for no markup."""
    return Text(printable(value), style=style)


def number(value: float | None) -> str:
    if value is None or value != value:
        return "–"
    if abs(value) >= 1e5:
        return f"{value:.2g}"
    # A small figure must not read as exactly 0.
    return "<0.001" if 1e-12 < value < 5e-4 else f"{value:z.3f}"


def figure(value: Spread | None, form: str = "") -> str:
    return "–" if value is None else with_interval(value.mean, value.interval, form)


def with_interval(mean: float | None, interval: Sequence[float] | None, form: str = "") -> str:
    ends = ", ".join(format(end, form or "z.3f") for end in interval or ()).replace("inf", "∞")
    shown = format(mean, form) if form and mean is not None else number(mean)
    return f"{shown} [{ends}]" if ends else shown


def count(rows: int, *, shared: bool) -> str:
    """Return a number of rows. Where it is to be shared, a count from 1 to 9 is not given."""
    return f"fewer than {FEWEST}" if shared and 0 < rows < FEWEST else f"{rows:,}"


def percent(share: float) -> str:
    return f"{100 * share:.3g}%"


def reasons(why: Iterable[tuple[str, str | None]], stop: str = ".") -> list[str]:
    """From names and reasons, each reason once, after the names that share it."""
    names: dict[str, list[str]] = {}
    for name, reason in why:
        if reason:
            names.setdefault(reason, []).append(name)
    return [f"{', '.join(each)}{stop} {reason}" for reason, each in names.items()]


def bound(value: float, error: str = "") -> str:
    """Any upper bound on a loss, a gap or a probability: rounded up, and 1 says nothing."""
    return rounded_up(value) + error + (" (vacuous)" if value >= 1 else "")


def cell(value: object) -> str:
    """A label, an ID or a prediction."""
    return f"{value:.6g}" if isinstance(value, float) and not value.is_integer() else str(value)


def guarantee_mark(risk: float | None, kind: str) -> str:
    """Return the word that stands beside a guarantee which is less than it seems, or nothing."""
    if risk is None:
        return "withheld"
    if kind == "estimate":
        return "not a guarantee"
    return "vacuous" if risk >= 1 else ""


def assumptions(listed: Sequence[str], subject: str = "The guarantee") -> list[Block]:
    return [Heading(f"{subject} assumes that"), Items(listed)]


def as_text(renderable: RenderableType, width: int = 88) -> str:
    buffer = io.StringIO()
    Console(file=buffer, width=width, color_system=None, force_jupyter=False).print(renderable)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())
