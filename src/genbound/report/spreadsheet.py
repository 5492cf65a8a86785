"""rows.csv, in which no user's text can become a formula."""

import re

import pandas as pd

from genbound.report.text import printable

_FORMULA_MARKS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


def rows_csv(rows: pd.DataFrame) -> bytes:
    table = rows.reset_index(drop=True)
    table.insert(1, "id", rows.index)
    for name in ("id", "label", "usual_prediction"):
        if table[name].dtype.kind not in "biufM":
            table[name] = table[name].map(_inert, na_action="ignore")
    return str(table.to_csv(index=False, lineterminator="\n")).encode()


def _inert(value: object) -> object:
    if not isinstance(value, str) or _NEGATIVE_NUMBER.fullmatch(value):
        return value
    text = value if value.isprintable() else printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_MARKS) else text
