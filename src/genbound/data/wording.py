"""This module formats lists, counts and suggestions for messages, and finds columns by name."""

import difflib
import unicodedata
from collections.abc import Iterable, Sequence

from genbound.errors import GenboundError

LISTED_COLUMNS = 40  # the most column names that a message lists


def listing(items: Iterable[object], limit: int = 5) -> str:
    """Return the first `limit` items as text, followed by the number of items left out.

    >>> listing(["a", 2, "c", "d"], limit=2)
    "'a', 2 and 2 more"
    """
    items = list(items)
    shown = ", ".join(quoted(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"


def quoted(item: object) -> str:
    """Return an item as a message shows it. Text is quoted, escaped and cut to 60 characters."""
    if not isinstance(item, str):
        return str(item)
    return repr(str(item) if len(item) <= 60 else item[:57] + "...")


def counted(number: int, noun: str) -> str:
    """Return a number with its noun, as in "1 row" or "1,200 rows"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def folded(text: str) -> str:
    """Return text in a form for comparing names, in which case and spacing do not count."""
    return " ".join(unicodedata.normalize("NFKC", text).split()).casefold()


def tidied(text: str) -> str:
    """Return the text without stray spaces, and with one spelling of each accent and space."""
    return " ".join(unicodedata.normalize("NFC", text).split())


def suggestion(wanted: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the known name nearest to `wanted`, or "" if none is near.

    >>> suggestion("speceis", ["length", "species"])
    " Did you mean 'species'?"
    """
    spellings = {folded(name): name for name in known}
    near = difflib.get_close_matches(folded(wanted), spellings, n=1)
    return f" Did you mean {quoted(spellings[near[0]])}?" if near else ""


def find_column(wanted: str, columns: Sequence[str], flag: str, noun: str = "column") -> str:
    """Return the column that the user means by `wanted`, whatever its case and stray spaces.

    Sheets are found in the same way, with the `noun` "sheet" for messages.

    Raises:
        GenboundError: if no column or several columns match. The message names `flag`, the
            option that `wanted` was given to.
    """
    if wanted in columns:
        return wanted
    alike = [name for name in columns if folded(name) == folded(wanted)]
    if len(alike) == 1:
        return alike[0]
    if alike:
        raise GenboundError(
            f"{flag} {quoted(wanted)} could be any of {listing(alike)}. Spell it as in the file."
        )
    known = f"The {noun}s are {listing(columns, LISTED_COLUMNS)}."
    raise GenboundError(
        f"There is no {noun} {quoted(wanted)} ({flag}).{suggestion(wanted, columns)} "
        + (known if columns else "This data has no named columns. Give it as a table.")
    )


def abridged(cell: object, most: int) -> str:
    """Return a cell's text on one line, cut after `most` characters."""
    text = " ".join(str(cell).split())
    return text if len(text) <= most else f"{text[:most]}…"
