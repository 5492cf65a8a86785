"""Users' text, our numbers, and the sentences that all reports share."""

import io
import unicodedata
from collections.abc import Sequence

from rich.console import Console, RenderableType
from rich.text import Text

from genbound.analysis.bounds import Bound
from genbound.analysis.guarantee import rounded_up
from genbound.analysis.intervals import Spread
from genbound.report.blocks import Block, Heading, Items

RISK = "Risk is the loss to expect on new rows from the same population."
GROUP_RISK = "Risk is the loss to expect on a new group from the same population."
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


def spread(value: Spread | None, supersamples: int) -> str:
    if value is None:
        return "–"
    return number(value.mean) + (f" ± {value.std:.3f}" if supersamples > 1 else "")


def bound(value: float, error: str = "") -> str:
    """Any upper bound on a loss, a gap or a probability: rounded up, and 1 says nothing."""
    return rounded_up(value) + error + (" (vacuous)" if value >= 1 else "")


def bound_with_error(each: Bound, supersamples: int) -> str:
    if each.standard_error is not None:
        return bound(each.gap, f" (s.e. {number(each.standard_error)})")
    return bound(each.gap, f" ± {each.std:.3f}" if supersamples > 1 else "")


def cell(value: object) -> str:
    """A label, an ID or a prediction."""
    return f"{value:.6g}" if isinstance(value, float) and not value.is_integer() else str(value)


def guarantee_mark(risk: float | None, *, doubted: bool) -> str:
    if risk is None:
        return "none"
    return ", ".join(["vacuous"] * (risk >= 1) + ["in doubt"] * doubted)


def assumptions(listed: Sequence[str], subject: str = "The guarantee") -> list[Block]:
    return [Heading(f"{subject} assumes that"), Items(listed)]


def as_text(renderable: RenderableType, width: int = 88) -> str:
    buffer = io.StringIO()
    Console(file=buffer, width=width, color_system=None, force_jupyter=False).print(renderable)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())
