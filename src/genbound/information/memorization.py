"""An exact test tells whether a row errs more often when it is held out than when it trains.

In each split, a coin decides whether the row trains or is held out. The splits come in blocks,
which are independent of each other. If the coin has no effect on the row, then within each block
the row's number of held-out errors is hypergeometric, as in Fisher's exact test. The test sums
these numbers over all blocks. A supersample is the set of rows that some splits divide, and a law
is a probability distribution.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln
from scipy.stats import false_discovery_control

from genbound.bounds._numbers import Floats
from genbound.errors import GenboundError
from genbound.information.indexing import block_slices, chunks

Integers = NDArray[np.int64]
FALSE_DISCOVERY_RATE = 0.05


class CoinTest:
    """This test asks, for each row, whether a value such as its loss is higher when held out.

    Add each supersample in turn, and then ask for the p-values.
    """

    def __init__(self) -> None:
        # For each supersample: its rows in rising order, and their `block_counts`.
        self._counts: list[tuple[NDArray[Any], NDArray[Any]]] = []

    def add(
        self,
        rows: NDArray[np.intp],
        heldout: NDArray[np.bool_],
        values: NDArray[Any],
        blocks: Sequence[int],
    ) -> None:
        """Count the trainings on one supersample.

        Args:
            rows: the supersample's rows, as places in the data.
            heldout: (splits, rows), True where the row was held out.
            values: (splits, rows), such as the losses.
            blocks: the number of splits in each block.
        """
        order = np.argsort(rows)
        self._counts.append((rows[order], block_counts(heldout, values, blocks)[order]))

    def p_values(self, rows: NDArray[np.intp]) -> Floats:
        """Return the p-value of each of these rows. A row in no supersample gets 1."""
        blocks = sum(counts.shape[1] for _, counts in self._counts)
        found = np.ones(len(rows))
        # A table of all rows and all blocks could be huge, and nearly all zeros.
        for chunk in chunks(len(rows), blocks, cells=2**22):
            wanted, parts = rows[chunk], []
            for sampled, counts in self._counts:
                at = np.minimum(np.searchsorted(sampled, wanted), len(sampled) - 1)
                parts.append(np.where((sampled[at] == wanted)[:, None, None], counts[at], 0))
            found[chunk] = p_values(np.concatenate(parts, axis=1))
        return found


def discoveries(p: Floats) -> NDArray[np.bool_]:
    """Return which p-values are significant at the false discovery rate.

    Rows share trainings, so this is Benjamini and Yekutieli's rule, which allows any dependence.
    """
    return np.asarray(false_discovery_control(p, method="by") <= FALSE_DISCOVERY_RATE)


def has_likely_discoveries(p: Floats) -> bool:
    """Return whether some p-value would be significant if the rows were independent of each other.

    That is Benjamini and Hochberg's rule, which asks about ten times less than `discoveries`.
    """
    return bool((false_discovery_control(p, method="bh") <= FALSE_DISCOVERY_RATE).any())


def block_counts(
    heldout: NDArray[np.bool_], losses: NDArray[Any], blocks: Sequence[int]
) -> NDArray[np.signedinteger[Any]]:
    """Return four counts for each row and block: splits, times held out, errors, held-out errors.

    An error is a loss above the row's median, or at its maximum. So for 0-1 losses that vary, an
    error is a loss of 1.

    Args:
        heldout: (splits, rows), True where the row was held out.
        losses: (splits, rows).
        blocks: the number of splits in each block.

    Returns:
        (rows, blocks, 4).
    """
    if heldout.shape != losses.shape:
        raise GenboundError(f"heldout has shape {heldout.shape}, but losses {losses.shape}.")
    splits, rows = losses.shape
    slices = block_slices(blocks, splits)
    counts = np.empty((rows, len(slices), 4), dtype=np.int16 if max(blocks) < 2**15 else np.int32)
    counts[:, :, 0] = blocks
    for chunk in chunks(rows, splits, cells=2**20):
        out, loss = heldout[:, chunk], losses[:, chunk]
        # A loss above the lower of the two middle values is above the median. Comparing with that
        # value avoids the rounding error of averaging the two.
        ordered = np.sort(loss, axis=0)
        errors = (loss > ordered[(splits - 1) // 2]) | (loss == ordered[-1])
        events = np.stack([out, errors, errors & out])
        for index, block in enumerate(slices):
            counts[chunk, index, 1:] = events[:, block].sum(axis=1).T
    return counts


def p_values(counts: NDArray[np.integer[Any]]) -> Floats:
    """Return each row's chance of so many held-out errors or more, if its coin had no effect.

    Only positive terms are summed, so that far tails keep their digits.

    Args:
        counts: (rows, blocks, 4), as from `block_counts`. Four zeros mean that the row was not in
            that block. A row that was in no block gets 1.
    """
    p = np.ones(len(counts))
    if counts.size == 0:
        return p
    for chunk in chunks(len(counts), counts.shape[1] * int(counts[..., 0].max()), cells=2**22):
        size, out, errors, observed = np.moveaxis(counts[chunk], 2, 0).astype(np.int64)
        # These are the fewest and the most held-out errors that a block's other counts allow.
        least, most = np.maximum(out + errors - size, 0), np.minimum(out, errors)
        excess = (observed - least).sum(axis=1)
        tested = excess > 0
        if tested.any():
            # A block in which only one count is possible says nothing, so it is set to empty.
            margins = np.where(least < most, [size, out, errors], 0)[:, tested]
            p[chunk][tested] = _upper_tails(margins, excess[tested])
    return np.clip(p, np.finfo(np.float64).tiny, 1.0)


def _upper_tails(margins: Integers, excess: Integers) -> Floats:
    """Return each row's chance of `excess` or more held-out errors above the fewest possible.

    `margins` is (3, rows, blocks): the splits, the times held out and the errors. The blocks' laws
    are merged two by two. Once each row's blocks are sorted, rows have most merges in common, and
    each distinct merge is made only once. On 50,000 rows with 15 blocks, that is about four times
    as fast as adding one block at a time.
    """
    _, rows, blocks = margins.shape
    shape = (int(margins.max()) + 1,) * 3
    # Each block gets one number as its key. Empty blocks fill each row up to a power of two.
    keys = np.zeros((rows, max(2, 1 << (blocks - 1).bit_length())), dtype=np.int64)
    keys[:, :blocks] = np.ravel_multi_index(tuple(margins), shape)
    keys.sort(axis=1)
    distinct, which = np.unique(keys, return_inverse=True)  # `which` names a column of `laws`.
    laws = _hypergeometric(*np.unravel_index(distinct, shape))
    while which.shape[1] > 2:
        known = laws.shape[1]
        distinct, which = np.unique(which[:, 0::2] * known + which[:, 1::2], return_inverse=True)
        laws = _convolve(laws.take(distinct // known, axis=1), laws.take(distinct % known, axis=1))
    # Of the last merge only one tail is needed: the sum over k of P(first = k) P(second ≥ rest).
    at_least = np.zeros((len(laws) + 1, laws.shape[1]))
    at_least[:-1] = np.cumsum(laws[::-1], axis=0)[::-1]
    first, second = np.ascontiguousarray(which.T)
    tails = np.zeros(rows)
    for count, chance in enumerate(laws):
        tails += chance[first] * at_least[np.clip(excess - count, 0, len(laws)), second]
    return tails


def _hypergeometric(size: Integers, out: Integers, errors: Integers) -> Floats:
    """Return a column for each block, whose entry k is the chance of k extra held-out errors.

    Extra errors are those above the fewest possible. For each block, `size` counts the splits,
    `out` the splits that held the row out, and `errors` the splits in which the row had an error.
    """
    least, most = np.maximum(out + errors - size, 0), np.minimum(out, errors)
    count = least + np.arange((most - least).max() + 1)[:, None]
    cells = (count, out - count, errors - count, size - out - errors + count)
    # gammaln is infinite at 0, so an impossible count gets no weight.
    log_weight = -np.sum([gammaln(np.maximum(cell + 1, 0)) for cell in cells], axis=0)
    weight = np.exp(log_weight - log_weight.max(axis=0))
    return np.asarray(weight / weight.sum(axis=0))


def _convolve(first: Floats, second: Floats) -> Floats:
    """Return the law of a sum, column by column, without any last lines that are all zero."""
    total = np.zeros((len(first) + len(second) - 1, first.shape[1]))
    for shift, chance in enumerate(first):
        total[shift : shift + len(second)] += chance * second
    return total[: np.flatnonzero(total.any(axis=1))[-1] + 1]
