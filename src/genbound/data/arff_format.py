"""This module reads Weka's ARFF files.

An ARFF file declares its columns, which it calls attributes, and then lists the rows. The library
liac-arff does the parsing, but it knows only part of the format. So each line is first rewritten
without comments, tabs and row weights, and dates are parsed here.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from genbound.data.columns import narrowed
from genbound.data.files import File, Remarks, require_columns, require_memory
from genbound.data.spellings import date_readings, tidy_series
from genbound.data.wording import quoted
from genbound.errors import Correction, GenboundError

DECLARED_DATES = Correction(
    "arff_declared_dates", "An earlier version ignored the date format that an ARFF file declares."
)

_QUOTED = r"'(?:[^'\\]|\\.)*'" + "|" + r'"(?:[^"\\]|\\.)*"'
# The next two patterns match quoted text first, as group 1, so that it can be left as it is.
# A % that ends a bare value, as in 50%, is part of that value.
_COMMENT = re.compile(rf"""({_QUOTED})|(?<![^\s'"}}])%.*""")
_SEPARATOR = re.compile(rf"({_QUOTED})|\s*,\s+|\s+,?")
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_WEIGHT = re.compile(r"(?<=[^\s,])\s*,?\s*\{\s*(\d*\.?\d+(?:e[-+]?\d+)?)\s*\}$", re.IGNORECASE)
# The fields of Java's SimpleDateFormat, as patterns, and how strptime writes each.
_DATE_FIELDS = {
    "yy": "%y",
    "y+": "%Y",
    "MM?": "%m",
    "MMM": "%b",
    "M+": "%B",
    "d+": "%d",
    "D+": "%j",
    "E{1,3}": "%a",
    "E+": "%A",
    "H+": "%H",
    "h+": "%I",
    "a+": "%p",
    "m+": "%M",
    "s+": "%S",
    "SSS": "%f",
    "Z+|X+": "%z",
    "z+": "%Z",
}


def read_arff(file: File) -> pd.DataFrame:
    """Return an ARFF file's table. Categories (nominal values) stay text, even digits.

    This also changes `file.options`: the last attribute becomes the default target, unless the
    task is unsupervised, and a column of row weights is ignored.
    """
    import arff

    lines, declared_types, weights = _simplified_lines(file)
    require_columns(len(declared_types), "The file")
    # There is a weight for each row, and a parsed cell takes about 24 bytes.
    require_memory(24 * len(declared_types) * len(weights), "The table", "Save it as libsvm.")
    try:
        content = arff.load(lines)
    except (arff.ArffException, ValueError) as error:
        raise GenboundError(f"Cannot read the ARFF file: {error!s:.200} Correct it.") from error
    cells = np.array(content["data"], dtype=object).reshape(-1, len(declared_types))
    columns: dict[str, Any] = {}
    for place, (name, kind) in enumerate(content["attributes"]):
        if declared_types[place].lower().startswith("date"):
            java_format = declared_types[place][len("date") :].strip()
            columns[name] = _dates(pa.array(cells[:, place], "string"), java_format, file.remarks)
        elif kind in ("NUMERIC", "REAL"):
            columns[name] = narrowed(cells[:, place].astype(np.float64))
        else:
            columns[name] = tidy_series(pa.array(cells[:, place], "string"))
    # The remarks become notes for the user, which here begin "Read as ARFF".
    file.remarks.file.insert(0, "ARFF")
    if not file.options.target and file.options.task != "unsupervised":
        file.options = replace(file.options, target=next(reversed(columns)))
    if any(weight != 1 for weight in weights):
        name = "row_weight"
        while name in columns:
            name += "_"
        columns[name] = weights
        file.options = replace(file.options, ignore=(*file.options.ignore, name))
        file.remarks.others.append(
            f"The rows' weights are the column {quoted(name)}. They are used only with "
            f"--sample-weight {name}."
        )
    return pd.DataFrame(columns)


def _simplified_lines(file: File) -> tuple[list[str], list[str], list[float]]:
    """Return the lines that liac-arff is to parse, the columns' declared types, and row weights.

    No line is dropped, so that liac-arff's messages give the right line number.
    """
    lines, declared, weights, in_data = [], [], [], False
    for line in map(str.strip, file.lines()):
        if "%" in line:
            line = _COMMENT.sub(lambda found: found[1] or "", line).strip()
        if in_data and line:
            weight = _WEIGHT.search(line) if line.endswith("}") else None
            weights.append(float(weight[1]) if weight else 1.0)
            line = line[: weight.start()] if weight else line
            if not line.startswith("{"):  # a sparse row has spaces within its entries
                line = _with_commas(line)
        elif attribute := _ATTRIBUTE.match(line):
            declared.append(attribute[2])
            line = f"@attribute {attribute[1]} {_type_to_parse(attribute[2])}"
        elif line.lower().startswith("@relation"):
            line = "@relation table"
        elif line.lower().startswith("@data"):
            in_data = True
        lines.append(line)
    return lines, declared, weights


def _type_to_parse(declared: str) -> str:
    """Return the type that liac-arff is to read an attribute as, given its declared type."""
    if declared.startswith("{") and declared.endswith("}"):
        return "{" + _with_commas(declared[1:-1].strip()) + "}"
    first_word = re.split(r"\s", declared.lower())[0]
    return {"date": "string", "integer": "numeric"}.get(first_word, declared)


def _with_commas(values: str) -> str:
    """Return a list of values with commas where it had tabs or spaces outside quotes."""
    return _SEPARATOR.sub(lambda found: found[1] or ",", values)


def _dates(cells: Any, java_format: str, remarks: Remarks) -> Any:
    """Return dates in UTC, parsed by their declared format, or otherwise by a common format.

    If the declared format fails, and either the day or the month could come first, the dates stay
    text.
    """
    text = tidy_series(cells)
    day_first, month_first = date_readings(cells.fill_null(""))
    # The dates are certain if each is the same whether the day or the month comes first.
    are_certain = ((day_first == month_first) | text.isna()).all()
    try:
        times = pd.to_datetime(text, format=_strptime_format(java_format), utc=True)
    except (ValueError, re.error):
        return day_first if are_certain else text
    declared = np.asarray(times.dt.tz_localize(None), dtype="datetime64[us]")
    if not are_certain or not np.array_equal(declared, day_first, equal_nan=True):
        # An earlier version read these dates differently, so its runs must not be resumed.
        remarks.corrections.append(DECLARED_DATES)
    return declared


def _strptime_format(java_format: str) -> str:
    """Translate a date format of Java, which may be in ARFF's quotes, for strptime.

    Raises:
        ValueError: if the format is empty, or has a field that strptime lacks.

    >>> _strptime_format("dd/MM/yyyy'T'HH")
    '%d/%m/%YT%H'
    """
    if re.fullmatch(_QUOTED, java_format):
        java_format = re.sub(r"\\(.)", r"\1", java_format[1:-1])
    if not java_format:
        raise ValueError("no format is declared")

    def translate(found: re.Match[str]) -> str:
        if found[1] is not None:
            return found[1] or "'"  # two quotes stand for one
        for pattern, code in _DATE_FIELDS.items():
            if re.fullmatch(pattern, found[0]):
                return code
        raise ValueError(f"strptime has no field {found[0]!r}")

    # Text in single quotes is literal, and a run of one letter is a field.
    return re.sub(r"'([^']*)'|([A-Za-z])\2*", translate, java_format.replace("%", "%%"))
