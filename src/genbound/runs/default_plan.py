"""Choose how many trainings a run makes, where the user has not said.

A supersample is one draw of 2n rows, and a split is one training on half of those rows. The choice
follows a fixed rule and never a timing, so the same command always makes the same trainings.
"""

from dataclasses import replace

from genbound.runs.spec import RunSpec

_UNITS_IN_ALL = 30_000  # A table gets as many supersamples as hold this many rows, or groups.
_COSTLY_SPLITS = 20  # two blocks, which is the least that the attack needs


def default_supersamples(n: int, *, units: int) -> int:
    """Return the number of supersamples for a table: five if it is small, and down to one.

    The figures of a large table are steady after one supersample, which holds all its rows. But
    where n is less than half of the table, each supersample brings in other rows, so all five stay.

    Args:
        units: the number of rows, or of groups, from which the pairs are drawn.

    Examples:
        >>> [default_supersamples(rows // 2, units=rows) for rows in (6000, 9000, 16000)]
        [5, 3, 1]
    """
    if n < units // 2:
        return RunSpec.supersamples
    return max(1, min(RunSpec.supersamples, _UNITS_IN_ALL // units))


def with_default_size(
    spec: RunSpec,
    *,
    supersamples: int | None,
    splits: int | None,
    units: int,
    costly: bool,
    stored: RunSpec | None,
) -> RunSpec:
    """Return the spec with the default for each of `supersamples` and `splits` that is None.

    Args:
        supersamples, splits: what the user asked for.
        units: the number of rows, or of groups, from which the pairs are drawn.
        costly: whether the learner is of a slow kind, such as fine-tuning. It gets a small plan.
        stored: the spec of the run that is resumed, if any. A default never makes that run smaller.
    """
    if supersamples is None:
        supersamples = 1 if costly else default_supersamples(spec.n, units=units)
        if stored:
            supersamples = max(supersamples, stored.supersamples)
    if splits is None:
        splits = _COSTLY_SPLITS if costly and not spec.exact else spec.splits
        if stored:
            splits = max(splits, stored.splits)
    return replace(spec, supersamples=supersamples, splits=splits)
