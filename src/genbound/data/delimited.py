"""CSV and its relatives, as a grid."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from genbound.data.files import LONGEST_LINE, MOST_COLUMNS, File, require_columns
from genbound.data.grid import Grid
from genbound.data.wording import folded, quoted
from genbound.errors import GenboundError

SEPARATORS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "pipe", " ": "space"}
SEPARATOR_NAMES = {name: mark for mark, name in SEPARATORS.items()} | {"\\t": "\t"}
HEAD_ROWS = 200


def read_delimited(file: File) -> Grid:
    if not file.head.strip():
        raise GenboundError(f"{quoted(file.path.name)} is empty. Save or export it again.")
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    separator = _separator(file)
    file.remarks.file.insert(0, f"{SEPARATORS.get(separator, repr(separator))}-separated text")
    return Grid.of_text(_numbered_rows(file, separator), point_is_usual=separator == ",")


def _parser(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _with_leading_spaces(row: list[str], lines: list[str], separator: str) -> list[str]:
    """Parse a row's lines again as pandas does, unless that would give them other fields."""
    spaced = next(csv.reader(lines, delimiter=separator), [])
    return spaced if len(spaced) == len(row) else row


def _separator(file: File) -> str:
    if (given := file.options.separator) is not None:
        separator = SEPARATOR_NAMES.get(given.lower(), given)
        if len(separator) != 1 or separator in '"\r\n' or not separator.isascii():
            raise GenboundError(
                f"--separator {quoted(given)} cannot separate fields. Give one ASCII "
                f"character, or one of {', '.join(SEPARATORS.values())}."
            )
        return separator
    if declared := re.match(r'"?sep=([\t -~])"?\n', file.head):
        return declared[1]
    target = folded(file.options.target or "")

    # csv.Sniffer is misled by titles and decimal commas, and cannot use the target's name.
    def evidence(separator: str) -> tuple[bool, bool, int, int]:
        head = list(itertools.islice(_parser(io.StringIO(file.head), separator), HEAD_ROWS))
        rows = [row for row in head if len(row) > 1]
        width, count = max(Counter(map(len, rows)).items(), key=lambda i: i[::-1], default=(0, 0))
        usual = separator != " " and 2 * count >= sum(
            len(r) > 1 or bool(r and r[0].strip()) for r in head
        )
        named = usual and bool(target) and any(folded(c) == target for row in rows for c in row)
        return named, usual, count, width

    found = {separator: evidence(separator) for separator in SEPARATORS if separator in file.head}
    best = max(found, key=found.__getitem__, default=None)
    return best if best and found[best][2] else ","


def _numbered_rows(file: File, separator: str) -> Iterator[tuple[int, list[str]]]:
    consumed: list[str] = []

    def watched() -> Iterator[str]:
        for text in file.lines():
            if len(text) >= MOST_COLUMNS:  # counted here, since parsing it could exhaust memory
                require_columns(text.count(separator) + 1, f"Line {line}")
            consumed.append(text)
            yield text

    line, first_long = 1, 0
    try:
        for row in _parser(watched(), separator):
            if len(consumed) > 1:  # a quote left open would swallow the rows after it
                first_long = first_long or line
                next(_parser(consumed, separator, strict=True))
            yield line, _with_leading_spaces(row, consumed, separator) if file.verbatim else row
            line += len(consumed)
            consumed.clear()
    except csv.Error as error:
        raise GenboundError(
            f"A quote opens in line {line} and does not close properly: "
            f'{quoted(consumed[0].strip())}. Close it, and write a quote within text as "".'
        ) from error
    if first_long:
        file.remarks.file.append(f"with line breaks inside quotes (first in line {first_long})")
    del file.content  # the grid needs the room
