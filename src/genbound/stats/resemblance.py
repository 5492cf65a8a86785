"""Does a given model do as well on its rows as references that were trained like it?

The references are models that genbound trained on known subsets of the same rows.
"""

import numpy as np

from genbound.stats.arrays import Codes, Floats, Mask, ratio
from genbound.stats.differences import Contrast


def excess_over_references(
    model: Floats, references: Floats, on_side: Mask, units: Codes
) -> Contrast:
    """Return the model's mean loss minus the references', on the same rows and the same side.

    The standard error allows for the sample of rows, and for how much single trainings differ.

    Args:
        model: the model's loss on each row.
        references: the references' losses on those rows, with shape (references, rows).
        on_side: of the same shape. It is True where the row was on the side that is compared: in
            training, or held out. Every row must be so at least once.
        units: each row's unit. The rows of a group share one.
    """
    usual = references.mean(axis=0, where=on_side)
    unit_of_row = np.unique(units, return_inverse=True)[1]
    by_unit = np.bincount(unit_of_row, model - usual) / np.bincount(unit_of_row)
    if len(by_unit) < 2:
        return Contrast(float(by_unit.mean()), np.inf)
    counts = on_side.sum(axis=1)
    deviations = np.where(on_side, references - usual, 0)
    by_reference = ratio(deviations.sum(axis=1), counts)[counts > 0]
    # Each reference is seen on only some of the rows. That noise is not the training's own.
    sampling = ratio((deviations**2).sum(axis=1), counts**2)[counts > 0]
    between_trainings = max(float(np.mean(by_reference**2) - sampling.mean()), 0)
    # One more differing row is allowed for, so that a few disagreements prove nothing.
    of_rows = by_unit.var(ddof=1) / len(by_unit) + 1 / len(by_unit) ** 2
    return Contrast(float(by_unit.mean()), float(np.sqrt(of_rows + between_trainings)))
