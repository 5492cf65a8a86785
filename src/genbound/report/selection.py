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
