"""Which rows does the learner memorize: get right only when it has trained on them?

A row's memorization is its mean loss when held out, minus its mean loss when trained on.

`results.is_shared` is True when the report is the copy that the user may hand to other people. That
copy must not reveal any single row of the data, so it lists no rows and hides counts from 1 to 9.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from genbound.cautions import about_run
from genbound.display import blocks as b
from genbound.display.rows import Thumbnails, listed
from genbound.display.text import count
from genbound.evidence import Evidence, Trainings
from genbound.findings.question import AnalysisOptions, Question, Record, Results
from genbound.information.memorization import CoinTest, discoveries
from genbound.stats.arrays import ratio
from genbound.stats.sides import HELD_OUT, TRAINED
from genbound.stats.small_cells import FEWEST

# If rows reach this memorization and yet no row is flagged, the user is warned that the splits are
# too few.
_WHOLLY_MEMORIZED = 0.99
_ROUNDING = 1e-12  # so that a figure at its threshold reaches it, however the sum was rounded
_BINS = 10  # in the histogram of memorization


@dataclass(frozen=True)
class RowFigures:
    """Counts of rows.

    Attributes:
        scored: the rows that were both trained on and held out, and so have a memorization.
        flagged: the rows whose memorization is `threshold` or more, beyond chance.
    """

    scored: int
    scored_share: float
    threshold: float
    flagged: int


@dataclass(frozen=True)
class LabelledRowFigures(RowFigures):
    """Counts of rows that have labels. `suspect` counts those whose labels look wrong."""

    suspect: int


@dataclass(frozen=True)
class MemorizationRecord(Record):
    """The counts. Each row's own figures are columns of the rows' table."""

    memorization: RowFigures


class MemorizationQuestion(Question[Trainings]):
    """Sets each row's mean loss when held out against its mean loss when trained on."""

    topic, reads_references = "memorization", True

    def __init__(self, evidence: Evidence, options: AnalysisOptions) -> None:
        """Start each row's count and sum of losses at 0, both as trained and as held out."""
        super().__init__(evidence, options)
        self._test = CoinTest()
        self._times = np.zeros((2, len(evidence.ids)), dtype=np.int64)  # by side
        self._loss_sums = np.zeros((2, len(evidence.ids)))

    def add(self, trainings: Trainings) -> None:
        """Add a batch's losses to each row's sums, and to the test of whether they differ."""
        rows, heldout = trainings.rows, ~trainings.trained
        for side, cells in ((TRAINED, trainings.trained), (HELD_OUT, heldout)):
            self._times[side, rows] += cells.sum(axis=0)
            with np.errstate(invalid="ignore"):  # A row may have losses of both ∞ and −∞.
                self._loss_sums[side, rows] += trainings.losses.sum(axis=0, where=cells)
        if not self.evidence.exact:
            self._test.add(rows, heldout, trainings.losses, trainings.blocks)

    def finish(self, results: Results) -> MemorizationRecord:
        """Add each row's memorization to `results.rows`, and return the counts of rows.

        A row is flagged if its memorization reaches the threshold and is statistically significant.
        For a loss in its own units, the threshold is a share of the evidence's `loss_unit`.
        """
        threshold = self.options.threshold
        if threshold is None:
            threshold = 0.5 if self.evidence.classes else 0.25
        rounding = _ROUNDING * self.evidence.loss_unit
        if self.evidence.own_units:
            threshold = float(f"{threshold * self.evidence.loss_unit:.2g}")
        train_loss, heldout_loss = ratio(self._loss_sums, self._times)
        with np.errstate(invalid="ignore"):  # Both means may be infinite.
            memorization = heldout_loss - train_loss  # NaN, and not 0, for a row never sampled
        scored = ~np.isnan(memorization)
        p_value, significant = np.full(len(scored), np.nan), scored.copy()
        if not self.evidence.exact and scored.any():  # An exact run leaves nothing to chance.
            p_value[scored] = self._test.p_values(np.flatnonzero(scored))
            significant[scored] = discoveries(p_value[scored])
        flagged = significant & (memorization >= threshold - rounding) & (memorization > 0)
        results.rows = results.rows.assign(
            train_loss=train_loss,
            heldout_loss=heldout_loss,
            times_trained=self._times[TRAINED],
            times_heldout=self._times[HELD_OUT],
            memorization=memorization,
            p_value=p_value,
            flagged=flagged,
        )
        figures = RowFigures(int(scored.sum()), float(scored.mean()), threshold, int(flagged.sum()))
        if self.evidence.own_units:
            return MemorizationRecord(figures)
        wholly_memorized = int(np.sum(memorization >= _WHOLLY_MEMORIZED))
        # In an audit this question reads the references, and the warning does not apply.
        if wholly_memorized and not flagged.any() and results.evidence is self.evidence:
            results.warnings.append(about_run.TooFewSplits(wholly_memorized))
        suspect = int(np.sum(results.rows.get("suspect", 0)))
        return MemorizationRecord(LabelledRowFigures(**vars(figures), suspect=suspect))


def section(results: Results, thumbnails: Thumbnails, by_class: b.Bars | str) -> Iterator[b.Block]:
    """Yield the blocks on memorized rows. `by_class` is a further chart, or why there is none.

    `shared` is True in the report for other people, which lists no rows. An exact run has every
    possible split, and so needs no test against chance.
    """
    figures, shared = results[MemorizationRecord].memorization, results.is_shared
    memorization = results.rows["memorization"]
    meaning = "Near 1, the learner gets the row right only if it has seen it."
    if results.evidence.own_units:
        meaning = "It is in the loss's own units."
    yield (
        "A row's memorization is its mean loss when held out, minus its mean loss when trained "
        f"on. {meaning}"
    )
    charts = [chart(results)] if (memorization > 0).any() else []
    yield b.Beside(charts if isinstance(by_class, str) else [*charts, by_class])
    test = "" if results.evidence.exact else ", and beyond chance"
    reaching = count((memorization >= figures.threshold).sum(), shared=shared)
    yield b.Note(
        f"Flagged as memorized: {count(figures.flagged, shared=shared)} of the "
        f"{figures.scored:,} rows scored ({figures.scored_share:.1%} of all). A row is flagged if "
        f"its memorization is {figures.threshold:g} or more{test}. Rows with that much, by chance "
        f"or not: {reaching}. Rows with 0 or less: "
        f"{count((memorization <= 0).sum(), shared=shared)}."
    )
    if not shared:
        yield from listed(results.rows, thumbnails)


def chart(results: Results) -> b.Bars:
    """Chart the rows with a memorization above 0. Those at 0 would dwarf the others."""

    def length(rows: int) -> float:
        """Return a bar's length, which must not show a count that its text hides."""
        return FEWEST / 2 if results.is_shared and 0 < rows < FEWEST else rows

    above = results.rows[results.rows["memorization"] > 0]
    values, is_flagged = above["memorization"].to_numpy(), above["flagged"].to_numpy()
    if results.evidence.own_units:
        # The last bin is open, since an end that followed the values would show the largest.
        edges = np.r_[np.arange(_BINS) * results.evidence.loss_unit / 8, np.inf]
        edges = np.array([float(f"{edge:.2g}") for edge in edges])
    else:
        # The axis ends at the first of 0.1, 0.2, 0.5 and 1 that holds every value.
        top = next(end for end in (0.1, 0.2, 0.5, np.inf) if values.max(initial=0) <= end)
        edges = np.linspace(0, min(top, 1), _BINS + 1).round(2)
        values = values.round(12)  # so that 0.3 lies in one bin however it was summed
    counts = np.histogram(values, edges)[0].tolist()
    flagged_counts = np.histogram(values[is_flagged], edges)[0].tolist()
    bars = []
    for (low, high), rows, flagged in zip(pairwise(edges), counts, flagged_counts, strict=True):
        label = f"{low:g} or more" if np.isinf(high) else f"{low:g} to {high:g}"
        text = count(rows, shared=results.is_shared)
        bars.append(b.Bar(label, length(rows), text, "faint", part=length(flagged)))
    legend: list[tuple[b.Tone, str]] = [("flagged", "flagged"), ("faint", "not flagged")]
    return b.Bars("Rows by memorization, where it is above 0", "rows", bars, legend, "flagged")
