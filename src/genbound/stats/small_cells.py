"""Count the people behind a figure. A figure that rests on a few is nearly their own.

A report that other people may see must not reveal any person's row, so it hides such figures. A
side is either the training rows or the held-out rows.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from genbound.evidence import Evidence
from genbound.stats.arrays import Codes, Mask

FEWEST = 10  # the fewest rows, or groups, behind a figure that other people may see


def units_by_class(
    labels: NDArray[Any], groups: NDArray[np.int64] | None, among: NDArray[np.bool_] | None = None
) -> NDArray[np.intp]:
    """Return how many rows each class has, or how many groups hold it if there are groups.

    Args:
        labels: each row's position among the classes.
        groups: each row's group, or None.
        among: the rows to count. By default, all.
    """
    classes, chosen = labels.max() + 1, slice(None) if among is None else among
    if groups is None:
        return np.bincount(labels[chosen], minlength=classes)
    pairs = np.unique(groups[chosen] * classes + labels[chosen])
    return np.bincount(pairs % classes, minlength=classes)


def fixed_sides(evidence: Evidence) -> Codes:
    """Return 1 for each row that trained an audited model, and 0 for any other row.

    Each figure of an audited model rests on its training rows alone, or its test rows alone. So
    each of those sides needs ten rows of its own before a figure may be shared. In a run with
    random splits, every row enters the figures of both sides, and all rows get 0.
    """
    if evidence.members is None:
        return np.zeros(len(evidence.ids), dtype=np.intp)
    return evidence.members.astype(np.intp)


def rows_of_rare_classes(evidence: Evidence) -> Mask:
    """Return, for each row, whether its class has fewer than ten rows or groups on some side."""
    labels, sides = evidence.labels, fixed_sides(evidence)
    if not evidence.classes or labels is None:
        return np.zeros(len(sides), dtype=bool)
    sizes = [units_by_class(labels, evidence.groups, sides == side) for side in np.unique(sides)]
    return np.asarray((np.min(sizes, axis=0) < FEWEST)[labels])


def shareable_parts(
    divisions: Sequence[Codes],
    candidates: Sequence[Mask],
    kinds: Codes,
    groups: NDArray[np.int64] | None,
    among: Mask,
) -> list[Mask]:
    """Return, for each division of the rows, which of its parts may be shown.

    A part needs ten rows, or groups, of every kind. A reader can also subtract the shown parts
    from all rows, or from a part of another division that holds them, as "Female" holds
    "Female & White". While that would leave only a few rows, the smallest shown part is hidden.

    Args:
        divisions: for each division, such as a column's slices, the number of each row's part.
        candidates: for each division, which of its parts have figures to show.
        kinds: a number for each row, such as its side. Each kind of row has its own figures.
        groups: each row's group, or None.
        among: the rows that enter the figures.
    """
    occurring = np.unique(kinds[among])

    def count(rows: Mask) -> Codes:
        return units_by_class(kinds, groups, rows & among)[occurring]

    all_shown = []
    for codes, is_candidate in zip(divisions, candidates, strict=True):
        sizes = np.bincount(codes, minlength=len(is_candidate))
        shown = is_candidate & [
            (count(codes == part) >= FEWEST).all() for part in range(len(sizes))
        ]
        totals = [np.ones(len(codes), dtype=bool)]
        for other in divisions:
            if other is not codes:
                totals += [other == part for part in np.unique(other)]
        # Each total has the parts that lie wholly inside it.
        nested = [
            (rows, np.bincount(codes[rows], minlength=len(sizes)) == sizes) for rows in totals
        ]
        is_settled = False
        while not is_settled:
            is_settled = True
            for rows, is_inside in nested:
                subtracted = np.flatnonzero(shown & is_inside)
                if not len(subtracted):
                    continue
                left = count(rows & ~np.isin(codes, subtracted))
                if ((left > 0) & (left < FEWEST)).any():
                    shown[subtracted[sizes[subtracted].argmin()]] = False
                    is_settled = False
        all_shown.append(shown)
    return all_shown
