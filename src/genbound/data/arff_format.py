"""Weka's ARFF files.

liac-arff does the parsing, but it knows only part of the format. So each line is first rewritten
without comments, tabs and row weights, and dates are read here.
"""

import re
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from genbound.data.columns import narrowed
from genbound.data.files import File, Remarks, require_columns, require_memory
from genbound.data.spellings import Times, date_readings, tidy_series
from genbound.data.wording import quoted
from genbound.errors import Correction, GenboundError

DECLARED_DATES = Correction(
    "arff_declared_dates", "An earlier version ignored the date format that an ARFF file declares."
)

_QUOTED = r"'(?:[^'\\]|\\.)*'" + "|" + r'"(?:[^"\\]|\\.)*"'
# A % that ends a bare value, as in 50%, is part of that value.
_COMMENT = re.compile(rf"""({_QUOTED})|(?<![^\s'"}}])%.*""")
_SEPARATOR = re.compile(rf"({_QUOTED})|\s*,\s*|\s+")
_ATTRIBUTE = re.compile(rf"@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*)", re.IGNORECASE)
_WEIGHT = re.compile(r"(?<=[^\s,])\s*,?\s*\{\s*(\d*\.?\d+(?:e[-+]?\d+)?)\s*\}$", re.IGNORECASE)
_NEEDS_REWRITING = re.compile(r"[\s%{]")
# The fields of Java's SimpleDateFormat, as strptime writes them.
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


@dataclass
class _Rewritten:
    """A file's lines as liac-arff takes them, and what was taken out of them."""

    lines: list[str] = field(default_factory=list)
    kinds: list[str] = field(default_factory=list)  # of each attribute, such as "nominal"
    date_formats: dict[int, str] = field(default_factory=dict)  # by the attribute's place
    weights: list[float] = field(default_factory=list)  # of each row


def read_arff(file: File) -> pd.DataFrame:
    """Nominal values are text, even if they are digits. The last attribute is the usual target."""
    import arff

    rewritten = _rewrite(file)
    kinds = rewritten.kinds
    require_columns(len(kinds), "The file")
    require_memory(24 * len(kinds) * len(rewritten.weights), "The table", "Save it as libsvm.")
    try:
        content = arff.load(rewritten.lines)
    except (arff.ArffException, ValueError) as error:
        raise GenboundError(f"Cannot read the ARFF file: {error!s:.200} Correct it.") from error
    cells = np.array(content["data"], dtype=object).reshape(-1, len(kinds))
    columns: dict[str, Any] = {}
    for place, (name, _) in enumerate(content["attributes"]):
        if kinds[place] == "date":
            text = pa.array(cells[:, place], pa.string())
            columns[name] = _dates(text, rewritten.date_formats[place], file.remarks)
        elif kinds[place] in ("nominal", "string"):
            columns[name] = tidy_series(pa.array(cells[:, place], pa.string()))
        else:
            columns[name] = narrowed(cells[:, place].astype(np.float64))
    file.remarks.file.insert(0, "ARFF")
    file.options = replace(file.options, target=file.options.target or next(reversed(columns)))
    if any(weight != 1 for weight in rewritten.weights):
        _set_weights_aside(rewritten.weights, columns, file)
    return pd.DataFrame(columns)


def _rewrite(file: File) -> _Rewritten:
    """Each line keeps its place, so that liac-arff's messages give the right number."""
    rewritten, in_data = _Rewritten(), False
    for line in map(str.strip, file.lines()):
        if "%" in line:
            line = _COMMENT.sub(lambda found: found[1] or "", line).strip()
        if in_data and line:
            line, weight = _row(line)
            rewritten.weights.append(weight)
        elif attribute := _ATTRIBUTE.match(line):
            line = f"@attribute {attribute[1]} {_declare(attribute[2], rewritten)}"
        elif line.lower().startswith("@relation"):
            line = "@relation table"
        elif line.lower().startswith("@data"):
            in_data = True
        rewritten.lines.append(line)
    return rewritten


def _declare(declared: str, rewritten: _Rewritten) -> str:
    """Record an attribute's type, and return the type that liac-arff is to read it as."""
    if declared.startswith("{") and declared.endswith("}"):
        rewritten.kinds.append("nominal")
        return "{" + _with_commas(declared[1:-1].strip()) + "}"
    kind, *rest = declared.split(maxsplit=1) or [""]
    kind = kind.lower()
    if kind == "date":
        date_format = "".join(rest)
        if re.fullmatch(_QUOTED, date_format):
            date_format = re.sub(r"\\(.)", r"\1", date_format[1:-1])
        rewritten.date_formats[len(rewritten.kinds)] = date_format
    rewritten.kinds.append(kind)
    return {"date": "string", "integer": "numeric"}.get(kind, declared)


def _row(line: str) -> tuple[str, float]:
    """Return a line of data with commas between its values, and the row's weight."""
    if not _NEEDS_REWRITING.search(line):
        return line, 1.0
    weight = 1.0
    if line.endswith("}") and (found := _WEIGHT.search(line)):
        line, weight = line[: found.start()], float(found[1])
    is_sparse = line.startswith("{")
    return line if is_sparse else _with_commas(line), weight


def _with_commas(values: str) -> str:
    return _SEPARATOR.sub(lambda found: found[1] or ",", values)


def _set_weights_aside(weights: list[float], columns: dict[str, Any], file: File) -> None:
    name = "row_weight"
    while name in columns:
        name += "_"
    columns[name] = weights
    file.options = replace(file.options, ignore=(*file.options.ignore, name))
    file.remarks.others.append(
        f"The rows' weights are the column {quoted(name)}. They are used only with "
        f"--sample-weight {name}."
    )


def _dates(cells: Any, java_format: str, remarks: Remarks) -> Any:
    """Read dates by their declared format, or else by their looks. Doubtful ones stay text."""
    text = tidy_series(cells)
    day_first, month_first = date_readings(cells.fill_null(""))
    are_plain = ((day_first == month_first) | text.isna()).all()
    declared = _declared_dates(text, java_format)
    if declared is None:
        return day_first if are_plain else text
    if not are_plain or not np.array_equal(declared, day_first, equal_nan=True):
        remarks.corrections.append(DECLARED_DATES)
    return declared


def _declared_dates(text: pd.Series, java_format: str) -> Times | None:
    """Return the times in UTC, or None if there is no format that all the values follow."""
    pieces = []
    for found in re.finditer(r"'([^']*)'|([A-Za-z])\2*|.", java_format):
        if found[2]:
            fields = (code for run, code in _DATE_FIELDS.items() if re.fullmatch(run, found[0]))
            if (code := next(fields, None)) is None:
                return None
            pieces.append(code)
        elif found[1] is not None:
            pieces.append(found[1].replace("%", "%%") or "'")  # two quotes stand for one
        else:
            pieces.append(found[0].replace("%", "%%"))
    if not pieces:
        return None
    try:
        times = pd.to_datetime(text, format="".join(pieces), utc=True)
    except (ValueError, re.error):
        return None
    return np.asarray(times.dt.tz_localize(None), dtype="datetime64[us]")
