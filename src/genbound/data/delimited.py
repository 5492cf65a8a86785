"""This module reads CSV, and text with other separators, into a `Grid` of text cells."""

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
TRIED_ROWS = 200  # each separator is tried on this many rows


def read_delimited(file: File) -> Grid:
    """Return the cells of a text file. The separator is detected unless the user gave it."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    separator = _separator(file)
    file.remarks.file.insert(0, f"{SEPARATORS.get(separator, repr(separator))}-separated text")
    return Grid.of_text(_numbered_rows(file, separator), point_is_usual=separator == ",")


def _parser(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    """Return a CSV reader that drops the spaces after each separator."""
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _separator(file: File) -> str:
    """Return the user's separator, or that of Excel's line `sep=;`, or the best candidate."""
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
    scores = {each: _separator_score(each, file) for each in SEPARATORS if each in file.head}
    # A score ends with the commonest number of cells in a split row, or 0 if no row is split.
    splitting = [each for each, (*_, width) in scores.items() if width]
    best = max(splitting, key=scores.__getitem__, default=",")
    # Without a target, a table may be one column of texts, which spaces would seem to split.
    may_be_one_column = file.options.target is None and not file.options.needs_labels
    if may_be_one_column and splitting:
        _, is_regular, count, _ = scores[best]
        lines = [line.split() for line in file.head.split("\n", TRIED_ROWS)[:TRIED_ROWS]]
        lines = [words for words in lines if words]
        # Spaces separate columns only if they split the first line too, and all but two alike.
        is_spaced = best == " " and len(lines[0]) > 1 and count >= len(lines) - 2
        if not (is_regular or is_spaced):
            return ","
    return best


def _separator_score(separator: str, file: File) -> tuple[bool, bool, int, int]:
    """Return how well a separator splits the first rows, as a tuple that is larger if better.

    The entries, from the most to the least important, are:

    1. whether the rows are regular, as in 2, and a cell is the name of the target column;
    2. whether the rows are regular, which means that at least half have the same number of cells;
    3. how many rows have the commonest number of cells;
    4. that number of cells.

    Spaces split prose too, so for a space the first two entries are always False.

    csv.Sniffer is not used: titles and decimal commas mislead it, and it does not know the target.
    """
    head = list(itertools.islice(_parser(io.StringIO(file.head), separator), TRIED_ROWS))
    filled = [row for row in head if len(row) > 1 or "".join(row).strip()]
    widths = Counter(len(row) for row in filled if len(row) > 1)
    count, width = max(((count, width) for width, count in widths.items()), default=(0, 0))
    is_regular = separator != " " and 2 * count >= len(filled)
    target = folded(file.options.target or "")
    cells = (folded(cell) for row in filled if len(row) > 1 for cell in row)
    return is_regular and bool(target) and target in cells, is_regular, count, width


def _numbered_rows(file: File, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row's first line number and its cells. A quoted cell may span several lines."""
    consumed: list[str] = []  # the lines of the row that is being parsed

    def watched() -> Iterator[str]:
        """Yield the lines of the file to the parser, and keep each in `consumed`."""
        for text in file.lines():
            if len(text) >= MOST_COLUMNS:  # counted here, since parsing it could exhaust memory
                require_columns(text.count(separator) + 1, f"Line {line}")
            consumed.append(text)
            yield text

    line, first_multiline = 1, 0
    try:
        for row in _parser(watched(), separator):
            if len(consumed) > 1:
                first_multiline = first_multiline or line
                # A quote left open would swallow later rows. The strict parser raises for that.
                next(_parser(consumed, separator, strict=True))
            # With `verbatim`, cells keep their leading spaces, unless a quoted cell would split.
            spaced = next(csv.reader(consumed, delimiter=separator)) if file.verbatim else row
            yield line, spaced if len(spaced) == len(row) else row
            line += len(consumed)
            consumed.clear()
    except csv.Error as error:
        raise GenboundError(
            f"A quote opens in line {line} and does not close properly: "
            f'{quoted(consumed[0].strip())}. Close it, and write a quote within text as "".'
        ) from error
    if first_multiline:
        file.remarks.file.append(f"with line breaks in quotes (first in line {first_multiline})")
    del file.content  # the grid needs the memory
