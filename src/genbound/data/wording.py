"""Short lists and suggestions for messages about a user's data."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence

from genbound.errors import GenboundError

LISTED_COLUMNS = 40


def listing(items: Iterable[object], limit: int = 5) -> str:
    """The first few items, and how many more there are. Text is quoted and escaped."""
    items = list(items)
    shown = ", ".join(quoted(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def quoted(item: object) -> str:
    if not isinstance(item, str):
        return str(item)
    return repr(str(item) if len(item) <= 60 else item[:57] + "...")


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def folded(text: str) -> str:
    """The text without its differences of case and spacing."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold()


def tidied(text: str) -> str:
    """Return the text without stray spaces, and with one spelling of each accent and space."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def suggestion(wanted: str, known: Iterable[str]) -> str:
    """A question that offers the nearest known name, or nothing if none is near."""
    spellings = {folded(name): name for name in known}
    near = difflib.get_close_matches(folded(wanted), spellings, n=1)
    return f" Did you mean {quoted(spellings[near[0]])}?" if near else ""


def find_column(wanted: str, columns: Sequence[str], flag: str) -> str:
    """The column that an option names, whatever its letter case and stray spaces."""
    if wanted in columns:
        return wanted
    alike = [name for name in columns if folded(name) == folded(wanted)]
    if len(alike) == 1:
        return alike[0]
    if alike:
        raise GenboundError(
            f"{flag} {quoted(wanted)} could be any of {listing(alike)}. Spell it as in the file."
        )
    raise GenboundError(
        f"There is no column {quoted(wanted)} ({flag}).{suggestion(wanted, columns)} "
        f"The columns are {listing(columns, LISTED_COLUMNS)}."
    )
