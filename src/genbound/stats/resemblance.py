"""Does a given model do as well on its rows as references that were trained like it?"""

import numpy as np

from genbound.stats.arrays import Floats, Mask, ratio
from genbound.stats.differences import Contrast


def excess_over_references(model: Floats, references: Floats, on_side: Mask) -> Contrast:
    """Return the model's mean loss minus the references', on the same units and the same side.

    The standard error is what it would be if the model were just one more reference.

    Args:
        model: the model's loss on each unit, which is a row or a group.
        references: the references' losses on those units, with shape (references, units).
        on_side: of the same shape. It is True where the unit was on the side that is compared: in
            training, or held out. Every unit must be so at least twice.
    """
    times, units = on_side.sum(axis=0), len(model)
    usual = references.mean(axis=0, where=on_side)
    deviations = np.where(on_side, references - usual, 0)
    # The variance of a unit's loss around the references' mean, which is itself a little off.
    variances = (deviations**2).sum(axis=0) / (times - 1) * (1 + 1 / times)
    # Whole trainings differ too, by more than the units that each reference has would explain.
    counts = on_side.sum(axis=1)
    by_reference = ratio(deviations.sum(axis=1), counts)[counts > 0]
    from_units = ratio((deviations**2).sum(axis=1), counts**2)[counts > 0]
    between_trainings = max(float(np.mean(by_reference**2) - from_units.mean()), 0)
    # One more differing unit is allowed for, so that a few disagreements prove nothing.
    error = np.sqrt((variances.sum() + 1) / units**2 + between_trainings)
    return Contrast(float(np.mean(model - usual)), float(error))
