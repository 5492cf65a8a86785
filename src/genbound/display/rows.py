"""Single rows: which ones a report shows, their tables, and rows.csv.

A row is flagged if the learner memorizes it, exposed if an attack can tell when it trained a model,
and suspect if its label looks wrong.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from genbound.display.blocks import Block, Folded, Heading, Note, PageOnly, Picture, Table
from genbound.display.text import cell, number, printable

Thumbnails = Mapping[int, bytes | str]  # for some of the rows, a PNG file or the start of a text
# In the table of rows, this prefix marks a column that the user asked to see with --show.
SHOWN = "shown "
_LISTED, _BRIEF = 10, 3  # how many rows a table lists on a page, and in the terminal
# A spreadsheet runs a cell as a formula if it starts with one of these.
_FORMULA_MARKS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")  # starts with "-", but is no formula


def most_memorized(rows: pd.DataFrame, count: int) -> pd.DataFrame:
    """Return the flagged rows, and then the others that show any memorization."""
    return _highest(rows[rows["memorization"] > 0], ["flagged", "memorization"], count)


def most_exposed(rows: pd.DataFrame, count: int) -> pd.DataFrame:
    """Return the exposed rows, from the highest exposure."""
    return _highest(rows[rows["exposed"]], ["exposure"], count)


def nearest_to_exposed(rows: pd.DataFrame, count: int) -> pd.DataFrame:
    """Return the exposed rows, and then the others that the attack guesses better than chance."""
    return _highest(rows[rows["exposure"] > 0.5], ["exposed", "exposure"], count)


def least_likely(rows: pd.DataFrame, count: int) -> pd.DataFrame:
    """Return the rows with the least likely labels, of those that the models doubt at all."""
    doubted = rows[rows["suspect"] | (rows["label_quality"] < 0.5)]
    return _highest(doubted, [], count)


def _highest(rows: pd.DataFrame, by: list[str], count: int) -> pd.DataFrame:
    """Return the rows with the highest values in the columns `by`.

    Of tied rows, the one with the lower `label_quality` goes first. Rows that still tie are taken
    from each class in turn. Otherwise data sorted by class would show only the first class.
    Without labels, the more memorized row goes first.
    """
    if "label" not in rows:
        keys = rows.reset_index(drop=True)
        by = list(dict.fromkeys([*by, "memorization"]))
        return rows.iloc[keys.sort_values(by, ascending=False, kind="stable").index[:count]]
    by = [*by, "doubt"]
    keys = rows.assign(doubt=-rows["label_quality"])[[*by, "label"]].reset_index(drop=True)
    keys["turn"] = -keys.groupby([*by, "label"], sort=False).cumcount()
    return rows.iloc[keys.sort_values([*by, "turn"], ascending=False, kind="stable").index[:count]]


def worth_a_picture(rows: pd.DataFrame, count: int) -> list[int]:
    """Return the numbers of the rows whose images or texts should be stored, at most `count`.

    These are the rows that this report, or a later one with another threshold, may list.
    """
    lists = (
        least_likely(rows, count // 4) if "label" in rows else nearest_to_exposed(rows, count // 4),
        most_exposed(rows, 2 * _LISTED),
        most_memorized(rows, count),
    )
    return list(dict.fromkeys(row for each in lists for row in each["row"].tolist()))[:count]


def has_ids(rows: pd.DataFrame) -> bool:
    """Return whether the index says more than the row number."""
    return not rows.index.equals(pd.Index(rows["row"]))


def row_table(
    shown: pd.DataFrame, columns: Mapping[str, Sequence[str]], thumbnails: Thumbnails, *, ids: bool
) -> Table:
    """Return a table that says which rows these are, then has `columns`, then the user's own.

    `shown` has the rows to list, and `columns` their cells under each heading. `ids` says whether
    to show the index as an ID. The user's own columns are those of `shown` whose names start with
    `SHOWN`. A heading that starts with "<" marks a column of text.
    """
    numbers = shown["row"].tolist()
    identifying: dict[str, Sequence[str | Picture]] = {"row": [str(row) for row in numbers]}
    samples = {row: thumbnails[row] for row in numbers if row in thumbnails}
    images = {row: each for row, each in samples.items() if isinstance(each, bytes)}
    texts = {row: each for row, each in samples.items() if isinstance(each, str)}
    if images:
        identifying["image"] = [
            Picture(images[row], f"row {row}") if row in images else "–" for row in numbers
        ]
    if ids:
        identifying["ID"] = [cell(each) for each in shown.index]
    if texts:
        identifying["text"] = [texts.get(row, "–") for row in numbers]
    if "label" in shown:
        identifying["label"] = [cell(each) for each in shown["label"]]
    # In a list, since a user's column may have the name of one of ours.
    own = [
        (f"<{name.removeprefix(SHOWN)}", shown[name]) for name in shown if name.startswith(SHOWN)
    ]
    cells = (["" if pd.isna(each) else cell(each) for each in values] for _, values in own)
    lines = list(zip(*identifying.values(), *columns.values(), *cells, strict=True))
    headings = [*identifying, *columns, *(name for name, _ in own)]
    return Table(headings, lines, left=len(identifying), brief_lines=_BRIEF)


def wrong_labels(rows: pd.DataFrame, thumbnails: Thumbnails, caveat: str | None) -> Iterator[Block]:
    """Yield a table of the least likely labels. `caveat` says how their quality was judged."""
    shown = least_likely(rows, _LISTED)
    if shown.empty:
        return
    # A heading that starts with "<" marks a column of text, which is aligned left.
    columns = {
        "<suggested label": [cell(each) for each in shown["suggested_label"]],
        "label quality": [number(each) for each in shown["label_quality"]],
        "suspect": ["yes" if each else "no" for each in shown["suspect"]],
    }
    note = (
        "Quality is how likely the models find the label while the row is held out, and the "
        "suggestion is what they then favour. A label is suspect if it fits far worse than those "
        "of similar rows: it may be wrong, or only hard. Rows are counted from 0, and rows.csv has "
        "them all."
    )
    table = row_table(shown, columns, thumbnails, ids=has_ids(rows))
    yield from (table, PageOnly([Note(f"{note} {caveat or ''}".strip())]))


def listed(rows: pd.DataFrame, thumbnails: Thumbnails) -> Iterator[Block]:
    """Yield tables of the most memorized rows, and of the most exposed among the others."""
    if "label" not in rows:
        yield from _listed_without_labels(rows, thumbnails)
        return
    memorized = most_memorized(rows, _LISTED)
    exposed = most_exposed(rows[~rows["row"].isin(memorized["row"])], _LISTED)
    others = "Other exposed rows" if memorized["exposed"].any() else "The most exposed"
    for title, shown in (("The most memorized", memorized), (others, exposed)):
        if len(shown):
            columns = {
                "memorization": [number(each) for each in shown["memorization"]],
                "flagged": ["yes" if each else "no" for each in shown["flagged"]],
                "exposure": [number(each) for each in shown["exposure"]],
                "label quality": [number(each) for each in shown["label_quality"]],
            }
            table = row_table(shown, columns, thumbnails, ids=has_ids(rows))
            # In HTML, this second table stays hidden until its title is clicked.
            if shown is exposed:
                yield Folded(title, [table])
            else:
                yield from (Heading(title), table)
    if (rows["memorization"] > 0).any():
        yield Note("Of rows with the same figure, the one with the less likely label comes first.")


def _listed_without_labels(rows: pd.DataFrame, thumbnails: Thumbnails) -> Iterator[Block]:
    """Yield tables of the most exposed rows, and of the flagged rows among the others."""
    exposed = nearest_to_exposed(rows, 2 * _LISTED)
    others = rows[rows["flagged"] & ~rows["row"].isin(exposed["row"])]
    tables = {"The most exposed": exposed, "Other memorized rows": most_memorized(others, _LISTED)}
    for title, shown in tables.items():
        if len(shown):
            columns = {
                "exposure": [number(each) for each in shown["exposure"]],
                "exposed": ["yes" if each else "no" for each in shown["exposed"]],
                "memorization": [
                    f"{each:z.3g}".replace("inf", "∞") for each in shown["memorization"]
                ],
                "flagged": ["yes" if each else "no" for each in shown["flagged"]],
            }
            yield from (Heading(title), row_table(shown, columns, thumbnails, ids=has_ids(rows)))


def rows_csv(rows: pd.DataFrame) -> bytes:
    """Return the bytes of rows.csv, in which no user's text can become a spreadsheet's formula."""
    table = rows.reset_index(drop=True)
    table.insert(1, "id", rows.index)
    for name, dtype in table.dtypes.items():
        if dtype.kind not in "biufM":
            table[name] = table[name].map(_inert, na_action="ignore")
        elif dtype == np.float64:
            # Writing a float is slow, and most figures repeat, so each is written only once.
            codes, figures = pd.factorize(table[name])
            table[name] = np.array([*map(str, figures.tolist()), ""], object)[codes]
    return str(table.to_csv(index=False, lineterminator="\n")).encode()


def _inert(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not isinstance(value, str) or _NEGATIVE_NUMBER.fullmatch(value):
        return value
    text = value if value.isprintable() else printable(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_MARKS) else text
