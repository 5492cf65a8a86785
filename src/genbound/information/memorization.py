"""The exact test that a row errs more often when held out than when trained on."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln
from scipy.stats import false_discovery_control

from genbound.bounds._numbers import Floats
from genbound.errors import GenboundError
from genbound.information.indexing import Integers, block_slices, chunks, number_keys

FALSE_DISCOVERY_RATE = 0.05


class CoinTest:
    """For each row: is its value, such as a loss, higher when it is held out than by chance?"""

    def __init__(self) -> None:
        self._counts: list[tuple[NDArray[Any], NDArray[Any]]] = []  # rising rows, their counts

    def add(
        self,
        rows: NDArray[np.intp],
        heldout: NDArray[np.bool_],
        values: NDArray[Any],
        blocks: Sequence[int],
    ) -> None:
        """One supersample: `heldout` and `values` are (splits, len(rows))."""
        order = np.argsort(rows)
        self._counts.append((rows[order], block_counts(heldout, values, blocks)[order]))

    def p_values(self, rows: NDArray[np.intp]) -> Floats:
        """A few rows at a time: a table of all rows and all blocks may be nearly all zeros."""
        blocks = sum(counts.shape[1] for _, counts in self._counts)
        found = np.ones(len(rows))
        for chunk in chunks(len(rows), blocks, 2**22):
            wanted, parts = rows[chunk], []
            for sampled, counts in self._counts:
                at = np.minimum(np.searchsorted(sampled, wanted), len(sampled) - 1)
                parts.append(counts[at] * (sampled[at] == wanted)[:, None, None])
            found[chunk] = p_values(np.concatenate(parts, axis=1))
        return found


def discoveries(p: Floats) -> NDArray[np.bool_]:
    """Which are significant. Rows share trainings, so this is Benjamini–Yekutieli."""
    return np.asarray(false_discovery_control(p, method="by") <= FALSE_DISCOVERY_RATE)


def block_counts(
    heldout: NDArray[np.bool_], losses: NDArray[Any], blocks: Sequence[int]
) -> NDArray[np.signedinteger[Any]]:
    """For each row and block: its size, times held out, errors and held-out errors.

    `heldout` and `losses` are (splits, rows); the result is (rows, blocks, 4). An error is a
    loss above the row's median, or at its maximum, so 0-1 losses that vary are themselves.
    """
    if heldout.ndim != 2 or heldout.shape != losses.shape or len(heldout) == 0:
        raise GenboundError(
            f"heldout has shape {heldout.shape} and losses {losses.shape}. "
            "Pass (splits, rows) for both, with at least one split."
        )
    splits, rows = losses.shape
    slices = block_slices(blocks, splits)
    counts = np.empty((rows, len(slices), 4), dtype=np.int16 if max(blocks) < 2**15 else np.int32)
    counts[:, :, 0] = blocks
    for chunk in chunks(rows, splits, 2**20):
        out, loss = heldout[:, chunk], losses[:, chunk]
        # Above the lower middle value is above the median, and needs no rounded average.
        ordered = np.sort(loss, axis=0)
        errors = (loss > ordered[(splits - 1) // 2]) | (loss == ordered[-1])
        for column, events in enumerate((out, errors, errors & out), start=1):
            for index, block in enumerate(slices):
                counts[chunk, index, column] = events[block].sum(axis=0)
    return counts


def p_values(counts: NDArray[np.integer[Any]]) -> Floats:
    """For each row, the chance of so many held-out errors or more, were its coin irrelevant.

    `counts` is (rows, blocks, 4), as from `block_counts`. A block of zeros was not sampled,
    and a row with no other gets 1. Only positive terms are summed, so tails keep their digits.
    """
    if counts.ndim != 3 or counts.shape[2] != 4:
        raise GenboundError(f"counts has shape {counts.shape}. Pass (rows, blocks, 4).")
    p = np.ones(len(counts))
    if counts.size == 0:
        return p
    for chunk in chunks(len(counts), counts.shape[1] * int(counts[..., 0].max()), 2**22):
        size, out, errors, observed = np.moveaxis(counts[chunk], 2, 0).astype(np.int64)
        least, most = np.maximum(out + errors - size, 0), np.minimum(out, errors)
        if ((observed < least) | (observed > most)).any():
            raise GenboundError("The counts contradict each other. Take them from block_counts.")
        excess = (observed - least).sum(axis=1)
        tested = excess > 0
        if tested.any():
            # A block with one possible count tells no more than one that was not sampled.
            margins = (np.stack([size, out, errors]) * (least < most))[:, tested]
            p[chunk][tested] = _upper_tails(margins, excess[tested])
    return np.clip(p, np.finfo(np.float64).tiny, 1.0)


def _upper_tails(margins: Integers, excess: Integers) -> Floats:
    """P(the blocks' counts, each less its least value, sum to `excess` or more).

    Blocks are merged two by two. Rows have most of their laws in common, above all once each
    row's blocks are sorted, so each distinct merge is made once.
    """
    _, rows, blocks = margins.shape
    shape = (int(margins.max()) + 1,) * 3
    keys = np.zeros((rows, max(2, 1 << (blocks - 1).bit_length())), dtype=np.int64)
    keys[:, :blocks] = np.ravel_multi_index(tuple(margins), shape)
    keys.sort(axis=1)
    distinct, which = number_keys(keys)
    laws = _hypergeometric(*np.unravel_index(distinct, shape))
    while which.shape[1] > 2:
        known = laws.shape[1]
        distinct, which = number_keys(which[:, 0::2] * known + which[:, 1::2])
        laws = _convolve(laws.take(distinct // known, axis=1), laws.take(distinct % known, axis=1))
    at_least = np.zeros((len(laws) + 1, laws.shape[1]))
    at_least[:-1] = np.cumsum(laws[::-1], axis=0)[::-1]
    first, second = np.ascontiguousarray(which.T)
    tails = np.zeros(rows)
    for count, chance in enumerate(laws):
        tails += chance[first] * at_least[np.clip(excess - count, 0, len(laws)), second]
    return tails


def _hypergeometric(size: Integers, out: Integers, errors: Integers) -> Floats:
    """One column for each block: the law of its held-out errors, from their least value."""
    least, most = np.maximum(out + errors - size, 0), np.minimum(out, errors)
    count = least + np.arange((most - least).max() + 1)[:, None]
    cells = (count, out - count, errors - count, size - out - errors + count)
    # gammaln is infinite at 0, so an impossible count gets no weight.
    log_weight = -np.sum([gammaln(np.maximum(cell + 1, 0)) for cell in cells], axis=0)
    weight = np.exp(log_weight - log_weight.max(axis=0))
    laws: Floats = weight / weight.sum(axis=0)
    return laws


def _convolve(first: Floats, second: Floats) -> Floats:
    """The law of the sum, column by column, less any last lines that are all zero."""
    total = np.zeros((len(first) + len(second) - 1, first.shape[1]))
    for chunk in chunks(first.shape[1], len(first), 2**15):
        part, other = np.zeros_like(total[:, chunk]), np.ascontiguousarray(second[:, chunk])
        for shift, chance in enumerate(first[:, chunk]):
            part[shift : shift + len(other)] += chance * other
        total[:, chunk] = part
    return total[: np.flatnonzero(total.any(axis=1))[-1] + 1]
