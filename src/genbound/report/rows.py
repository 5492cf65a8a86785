"""Single rows: which ones a report shows, their tables, and rows.csv."""

import re
from collections.abc import Iterator, Mapping, Sequence

import pandas as pd

from genbound.report.blocks import Block, Heading, Note, PageOnly, Picture, Table
from genbound.report.text import cell, number, printable

Thumbnails = Mapping[int, bytes]  # a PNG file for some of the rows
_MEMORIZED, _SUSPECT, _BRIEF = 12, 8, 5
_FORMULA_MARKS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


def most_memorized(rows: pd.DataFrame, count: int) -> pd.DataFrame:
    """Flagged rows first, then the others that show any memorization."""
    return _highest(rows[rows["memorization"] > 0], ["flagged", "memorization"], count)


def most_suspect(rows: pd.DataFrame, count: int) -> pd.DataFrame:
    return _highest(rows[rows["suspect"]], ["heldout_loss"], count)


def _highest(rows: pd.DataFrame, by: list[str], count: int) -> pd.DataFrame:
    """Tied rows take turns by label, or data sorted by class would show only the first class."""
    keys = rows[[*by, "label"]].reset_index(drop=True)
    keys["turn"] = -keys.groupby([*by, "label"], sort=False).cumcount()
    return rows.iloc[keys.sort_values([*by, "turn"], ascending=False, kind="stable").index[:count]]


def worth_a_picture(rows: pd.DataFrame, count: int) -> list[int]:
    """The rows that this report, or a later one with another threshold, is likely to show."""
    suspect = most_suspect(rows, count // 4)["row"].tolist()
    return list(dict.fromkeys([*suspect, *most_memorized(rows, count)["row"].tolist()]))[:count]


def has_ids(rows: pd.DataFrame) -> bool:
    """Whether the index says more than the row number."""
    return not rows.index.equals(pd.Index(rows["row"]))


def row_table(
    shown: pd.DataFrame, columns: Mapping[str, Sequence[str]], thumbnails: Thumbnails, *, ids: bool
) -> Table:
    """Which rows these are, followed by `columns`."""
    numbers = shown["row"].tolist()
    which: dict[str, Sequence[str | Picture]] = {"row": [str(row) for row in numbers]}
    if any(row in thumbnails for row in numbers):
        which["image"] = [
            Picture(thumbnails[row], f"row {row}") if row in thumbnails else "–" for row in numbers
        ]
    if ids:
        which["ID"] = [cell(each) for each in shown.index]
    which["label"] = [cell(each) for each in shown["label"]]
    lines = list(zip(*which.values(), *columns.values(), strict=True))
    return Table([*which, *columns], lines, left=len(which), brief_lines=_BRIEF)


def listed(rows: pd.DataFrame, thumbnails: Thumbnails) -> Iterator[Block]:
    memorized = most_memorized(rows, _MEMORIZED)
    suspect = most_suspect(rows[~rows["row"].isin(memorized["row"])], _SUSPECT)
    others = "Other suspect labels" if memorized["suspect"].any() else "The most suspect labels"
    for title, shown in (("The most memorized", memorized), (others, suspect)):
        if len(shown):
            columns = {
                "<usual prediction": [cell(each) for each in shown["usual_prediction"]],
                "held-out loss": [number(each) for each in shown["heldout_loss"]],
                "memorization": [number(each) for each in shown["memorization"]],
                "flagged": ["yes" if each else "no" for each in shown["flagged"]],
            }
            yield Heading(title)
            yield row_table(shown, columns, thumbnails, ids=has_ids(rows))
    if len(memorized) or len(suspect):
        note = (
            "Rows are counted from 0. The usual prediction is the one made while the row was "
            "held out. A label is suspect if its held-out loss is 0.8 or more: it may be wrong, "
            "or only rare or hard. rows.csv has every row."
        )
        yield PageOnly([Note(note)])


def rows_csv(rows: pd.DataFrame) -> bytes:
    """No user's text in it can become a formula."""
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
