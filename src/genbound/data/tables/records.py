"""JSON Lines, or one JSON array of objects, as a grid whose first row holds the keys."""

import json
import re
from collections.abc import Iterator
from typing import Any

from genbound.data.tables.grid import Grid, Remarks, grid_of_values
from genbound.data.wording import quoted
from genbound.errors import Caution, GenboundError


def looks_like_json(data: bytes) -> bool:
    return re.match(rb'\s*(\[\s*)?\{\s*"', data) is not None


def read_records(data: bytes, remarks: Remarks) -> Grid:
    is_array = re.match(rb"\s*\[\s*\{", data) is not None
    unit = "record" if is_array else "line"
    numbered = enumerate(_parse(data, 1), 1) if is_array else _json_lines(data)
    columns: dict[str, list[Any]] = {}
    lines = [0]
    for line, record in numbered:
        if not isinstance(record, dict):
            raise GenboundError(
                f"{unit.capitalize()} {line} is {quoted(json.dumps(record))}, not a JSON object. "
                'Write each row as {"column": value, ...}.'
            )
        for key, value in _flattened(record):
            values = columns.setdefault(key, [key])
            values += [None] * (len(lines) - len(values))
            values[len(lines) :] = [value]
        lines.append(line)
    for key, values in columns.items():
        values += [None] * (len(lines) - len(values))
        if any(isinstance(value, list) for value in values):
            message = (
                f"Column {quoted(key)} holds lists, which are not taken apart but read as text. "
                "Give each item a key of its own, or leave the column out with --ignore."
            )
            remarks.cautions.append(Caution("list_column", message))
    remarks.file.insert(0, "a JSON array" if is_array else "JSON Lines")
    grid = grid_of_values(columns.values(), lines, unit)
    grid.point_is_usual = True
    return grid


def _json_lines(data: bytes) -> Iterator[tuple[int, Any]]:
    for line, text in enumerate(data.splitlines(), 1):
        if text.strip():
            yield line, _parse(text, line)


def _parse(text: bytes, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        found = error.doc[max(0, error.pos - 20) : error.pos + 20]
        raise GenboundError(
            f"Line {first_line + error.lineno - 1} is not valid JSON ({error.msg}, near "
            f"{quoted(found)}). Correct it: each line must hold one object."
        ) from error


def _flattened(record: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
