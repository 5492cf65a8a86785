"""Which rows and classes a report shows first."""

import pandas as pd

from genbound.analysis.records import ClassFigures, Findings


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


def worst_classes(findings: Findings, count: int) -> list[ClassFigures]:
    """All classes in order if they fit, else those with the highest held-out loss."""
    if len(findings.classes) <= count:
        return findings.classes
    return sorted(
        findings.classes, key=lambda each: -each.heldout_loss.mean if each.heldout_loss else 1
    )[:count]
