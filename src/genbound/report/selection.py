"""Which rows and classes a report shows first."""

import pandas as pd

from genbound.analysis.records import ClassFigures, Findings


def most_memorized(rows: pd.DataFrame, count: int) -> pd.DataFrame:
    """Flagged rows first, then the others that show any memorization."""
    candidates = rows[rows["memorization"] > 0]
    order = candidates.sort_values(["flagged", "memorization"], ascending=False, kind="stable")
    return order.head(count)


def most_suspect(rows: pd.DataFrame, count: int) -> pd.DataFrame:
    return rows[rows["suspect"]].nlargest(count, "heldout_loss")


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
