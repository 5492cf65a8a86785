"""Count the test rows that a model has trained on, and so cannot be tested on.

A *record* is a row's features and label, without any column that only numbers the rows. In a table
of few distinct records, most test rows equal a training row by chance, and that is harmless.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.util import hash_array
from scipy import sparse

from genbound.cautions import about_rows
from genbound.cautions.withholding import judged
from genbound.data.checks.columns import telling_columns
from genbound.data.checks.copies import feature_hashes, unexplained_copies
from genbound.data.checks.features import Rows, as_table, feature_columns
from genbound.data.dataset import Dataset
from genbound.data.fingerprint import canonical_numbers
from genbound.data.pool import Pool

Mask = NDArray[np.bool_]

_STANDARD_ERRORS = 3.5  # A random split exceeds this about twice in 10,000 times.
_NO_COINCIDENCE = 1e-6  # What has a smaller chance than this did not happen by chance.


def rows_in_both(pool: Pool) -> int:
    """Return how many test rows void the test table, because they or their group also trained.

    The result is 0 if chance explains such rows, or if they are too few to move the test loss.

    A test row counts if its group trained, or if it has a training row's record and either chance
    does not explain that repeat or the two share an ID. An estimate from the counts of records
    replaces this number if it is larger. `members` marks the training rows.
    """
    if pool.test is None:
        return 0
    members, groups = pool.members, pool.dataset.groups
    ids = id_columns(pool, "row_id")
    dataset = without_columns(pool.dataset, ids)
    records = record_codes(dataset)
    is_matched = ~members & np.isin(records, records[members])

    is_void = np.zeros(len(members), dtype=bool)
    if groups is not None:
        is_void |= ~members & np.isin(groups, groups[members])
    if is_matched.any():
        is_void |= is_matched & copied_rows(dataset, records)
        for row_ids in _ways_to_identify(pool, ids):
            is_void |= _same_under_one_id(row_ids, records, members)
    count = max(int(is_void.sum()), _surplus_matches(dataset, records, members))
    return count if _matter(count, len(pool.test)) else 0


def id_columns(pool: Pool, *roles: str) -> list[Any]:
    """Return the names of the features that have one of these roles in either table."""
    tables = [table for table in (pool.train, pool.test) if table is not None]
    columns = [column for table in tables for column in telling_columns(replace(table, aside={}))]
    return list(dict.fromkeys(c.name for c in columns if c.is_feature and c.role in roles))


def without_columns(dataset: Dataset, names: list[Any]) -> Dataset:
    """Return the data without these features, or unchanged if it has no others."""
    table = as_table(dataset.X) if names else None
    if table is None or len(names) == table.shape[1]:
        return dataset
    if sparse.issparse(table):
        return replace(dataset, X=table[:, np.delete(np.arange(table.shape[1]), names)])
    table = table.infer_objects() if isinstance(dataset.X, np.ndarray) else table
    return replace(dataset, X=table.drop(columns=names))


def record_codes(dataset: Dataset) -> Rows:
    """Return a number for each row, from 0, which is the same for equal features and labels."""
    hashes = hash_array(feature_hashes(dataset.X, _rounded)) + _rounded(dataset.targets).view(
        np.uint64
    )
    return np.asarray(pd.factorize(hashes)[0])


def copied_rows(dataset: Dataset, records: Rows) -> Mask:
    """Mark every row of each record that recurs although chance does not explain it."""
    copies, _ = unexplained_copies(replace(dataset, groups=None))
    return np.isin(records, records[copies])


def _rounded(values: NDArray[Any]) -> NDArray[Any]:
    """Return 8-byte numbers with fractions rounded to float32, since saving may lose digits."""
    numbers = canonical_numbers(values)
    if numbers.dtype.kind == "f":
        is_fraction = numbers > np.floor(numbers)
        numbers[is_fraction] = numbers[is_fraction].astype(np.float32)
    return numbers


def _ways_to_identify(pool: Pool, id_names: list[Any]) -> list[Rows]:
    """Return the rows' IDs as numbers, by each of: line in the table, index and ID columns."""
    size = int(pool.members.sum())
    lines = np.concatenate([np.arange(size), np.arange(len(pool.members) - size)])
    X = pool.dataset.X
    places = np.flatnonzero(X.columns.isin(id_names)) if isinstance(X, pd.DataFrame) else id_names
    columns = [pool.dataset.index, *(feature_columns(X, places) if id_names else [])]
    return [lines, *(column.factorize(use_na_sentinel=False)[0] for column in columns)]


def _same_under_one_id(ids: Rows, records: Rows, members: Mask) -> Mask:
    """Mark the test rows that have the ID and the record of a training row, if that is no chance.

    Equal IDs alone show nothing, since each table may count from 1. They are the same rows only if
    every ID that is in both tables has the same record in both.
    """
    is_shared = ~members & np.isin(ids, ids[members])
    # This gives one number for each pair of an ID and a record.
    pairs = ids * len(records) + records
    if not np.isin(pairs[is_shared], pairs[members]).all():
        return np.zeros_like(is_shared)
    # The chance that all these records match by accident follows from how common each is.
    rows_with_id = np.bincount(ids[members], minlength=len(ids))[ids[is_shared]]
    record_shares = np.bincount(records)[records[is_shared]] / len(records)
    chance = np.minimum(rows_with_id * record_shares, 1).prod()
    return is_shared if chance < _NO_COINCIDENCE else np.zeros_like(is_shared)


def _surplus_matches(dataset: Dataset, records: Rows, members: Mask) -> int:
    """Estimate how many test rows were taken from the training table, from counts of records.

    A random split leaves some records in the test table alone. The result is 0 unless clearly
    fewer are there. This finds a sample of the training table even if any one of its rows could
    have recurred by chance.

    `records` has a number for each row, which is the same for equal records, and `members` marks
    the training rows.
    """
    counts = np.bincount(records)
    trained = np.bincount(records[members], minlength=len(counts))
    if (2 * trained == counts).all():  # The tables are equal, apart from their order.
        # This is about the chance that a random split halves every record's rows exactly.
        chance = np.sqrt(2 / (np.pi * counts)).prod()
        strata = 1 if dataset.classes is None else len(dataset.classes)
        # Fixed sizes of the tables, and of each class in them, make that likelier.
        if chance < _NO_COINCIDENCE / math.sqrt(len(records)) ** min(strata, 3):
            return int((~members).sum())

    classes = np.zeros_like(records) if dataset.classes is None else dataset.targets
    test_share = pd.Series(~members).groupby(classes).transform("mean").to_numpy()
    # This is, for each record, the chance that a random split makes all its rows test rows. The
    # number of such rows to be expected is then compared with the number found.
    only_in_test = test_share[np.unique(records, return_index=True)[1]] ** counts
    expected = np.sum(counts * only_in_test)
    variance = np.sum(counts**2.0 * only_in_test * (1 - only_in_test))
    unmatched = int(counts[trained == 0].sum())
    if expected - unmatched <= _STANDARD_ERRORS * math.sqrt(variance) + 1:
        return 0
    # A fresh row finds no match about as often as a training row finds no other training row.
    lone_share = max(np.sum(trained == 1), 1) / members.sum()
    fresh = unmatched / lone_share
    return round(float(max((~members).sum() - fresh, expected - unmatched)))


def _matter(count: int, test_rows: int) -> bool:
    """Return whether so many copies could move the test loss, by the rule for copies in a run.

    The loss is not known yet, and is taken as 0.5. For a smaller loss the standard error is
    smaller, but what a model gains by having memorized an ordinary row falls faster still.
    """
    copies = about_rows.DuplicateRows(count, test_rows, "", count / test_rows)
    (verdict,) = judged([copies], heldout_loss=0.5, units=test_rows, independent_rows=False)
    return not verdict.excused
