"""CSV and its relatives, as a grid."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.csv

from genbound.data.options import ReadOptions
from genbound.data.tables.grid import Grid, Remarks, Text
from genbound.data.wording import folded, quoted
from genbound.errors import GenboundError

SEPARATORS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "pipe", " ": "space"}
SEPARATOR_NAMES = {name: mark for mark, name in SEPARATORS.items()} | {"\\t": "\t"}
HEAD_LINES = 200
BATCH_ROWS = 20_000
LONGEST_FIELD = 2**31 - 1


def read_delimited(data: bytes, options: ReadOptions, remarks: Remarks) -> Grid:
    limit = csv.field_size_limit(LONGEST_FIELD)
    try:
        separator = _separator(list(itertools.islice(_lines(data), HEAD_LINES)), options)
        remarks.file.insert(0, f"{SEPARATORS.get(separator, repr(separator))}-separated text")
        grid = _read_regular(data, separator) or _read_irregular(data, separator, remarks)
    finally:
        csv.field_size_limit(limit)
    grid.point_is_usual = separator == ","
    return grid


def _lines(data: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8", newline=None)


def _records(lines: Iterable[str], separator: str, strict: bool = False) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _separator(head: list[str], options: ReadOptions) -> str:
    if options.separator is not None:
        separator = SEPARATOR_NAMES.get(options.separator.lower(), options.separator)
        if len(separator) != 1 or separator in '"\r\n' or not separator.isascii():
            raise GenboundError(
                f"--separator {quoted(options.separator)} cannot separate fields. Give one ASCII "
                f"character, or one of {', '.join(SEPARATORS.values())}."
            )
        return separator
    if declared := re.fullmatch(r'"?sep=([\t -~])"?\n', head[0]):
        return declared[1]

    # csv.Sniffer is misled by titles and decimal commas, and cannot use the target's name.
    def evidence(separator: str) -> tuple[bool, bool, int, int]:
        rows = [row for row in _records(head, separator) if len(row) > 1]
        width, count = max(Counter(map(len, rows)).items(), key=lambda i: i[::-1], default=(0, 0))
        target = folded(options.target or "")
        named = bool(target) and any(folded(cell) == target for row in rows for cell in row)
        usual = separator != " " and 2 * count >= sum(bool(line.strip()) for line in head)
        return usual and named, usual, count, width

    best = max(SEPARATORS, key=evidence)
    return best if evidence(best)[2] else ","


def _read_regular(data: bytes, separator: str) -> Grid | None:
    """The fast way, for a file with one row to a line and the same fields in each."""
    if separator == " " or (b'"' in data and f'{separator} "'.encode() in data):
        return None
    names = [str(place) for place in range(len(next(_records(_lines(data), separator))))]
    if len(names) < 2:
        return None
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(column_names=names, block_size=1 << 22),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    lines = data.count(b"\n") + (not data.endswith((b"\n", b"\r")))
    if b"\r" in data:
        lines += data.count(b"\r") - data.count(b"\r\n")
    if table.num_rows != lines:
        return None
    return Grid(table.columns, np.arange(1, lines + 1))


def _read_irregular(data: bytes, separator: str, remarks: Remarks) -> Grid:
    chunks: list[list[Text]] = []
    lines: list[int] = []
    widths: list[int] = []
    rows = _numbered_rows(data, separator, remarks)
    while batch := list(itertools.islice(rows, BATCH_ROWS)):
        columns = list(itertools.zip_longest(*(row for _, row in batch), fillvalue=""))
        chunks += [[pa.repeat("", len(lines))] for _ in range(len(columns) - len(chunks))]
        for column, cells in itertools.zip_longest(chunks, columns, fillvalue=[""] * len(batch)):
            column.append(pa.array(cells, pa.string()))
        lines += [line for line, _ in batch]
        widths += [len(row) for _, row in batch]
    return Grid([pa.chunked_array(c) for c in chunks], np.array(lines), widths=np.array(widths))


def _numbered_rows(
    data: bytes, separator: str, remarks: Remarks
) -> Iterator[tuple[int, list[str]]]:
    consumed: list[str] = []

    def watched() -> Iterator[str]:
        for text in _lines(data):
            consumed.append(text)
            yield text

    line, first_long = 1, 0
    for row in _records(watched(), separator):
        if len(consumed) > 1:
            first_long = first_long or line
            try:  # a quote left open would swallow the rows after it
                list(_records(consumed, separator, strict=True))
            except csv.Error as error:
                raise GenboundError(
                    f"A quote opens in line {line} and does not close properly: "
                    f'{quoted(consumed[0].strip())}. Close it, and write a quote within text as "".'
                ) from error
        yield line, row
        line += len(consumed)
        consumed.clear()
    if first_long:
        remarks.file.append(f"with line breaks inside quotes (first in line {first_long})")
