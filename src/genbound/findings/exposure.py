"""How well does an attack tell the rows that trained a model, and which rows does it expose?

`leakage.py` judges these figures, together with those of the slices.

A row's references are other trainings, which show how models answer on that row when they have
trained on it and when they have not. A row's exposure is the attack's AUC on that row alone. An
`Audit` holds the attack's figures.

`results.is_shared` is True when the report is the copy that the user may hand to other people. That
copy must not reveal any single row of the data, so it lists no rows and hides counts from 1 to 9.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from genbound.display import blocks as b
from genbound.display.text import count, percent, with_interval
from genbound.evidence import Evidence, Trainings
from genbound.findings.question import AnalysisOptions, Question, Record, Results
from genbound.information.memorization import (
    FALSE_DISCOVERY_RATE,
    CoinTest,
    discoveries,
    has_likely_discoveries,
)
from genbound.stats.arrays import Floats, Mask, ratio
from genbound.stats.attack import Attack, Guesses, Targets
from genbound.stats.influence import RowParts
from genbound.stats.roc import LEAST_EXPOSURE, Audit, RocTally

# Why there is no attack on a run of all possible splits, if its learner is not deterministic.
_NOT_EXACT = (
    "The learner does not repeat itself, so an exact run would take its noise for a leak. Seed "
    "it, or leave out --exact."
)
# The next three are notes on the attack's limits, which `_notes` chooses from.
_NEVER_PRIVACY = "An attack shows a leak, never privacy: a stronger one may find more."
_LABELS_ONLY = "This attack saw only whether each prediction is right, which understates the leak."
_ROW_BY_ROW = "The attack sees one row at a time. Whoever holds all of a group's rows learns more."
# The note for a run whose trainings are too few for one row to pass the test on its own.
_ONLY_TOGETHER = (
    "With so few trainings of so many rows, no row counts as exposed unless about {:,} do. To find "
    "fewer, raise --splits."
)
# The attack keeps up to this many signals, of 5 bytes each. A larger run is read a second time.
_KEPT_SIGNALS = 2**25


@dataclass(frozen=True)
class ExposureRecord(Record):
    """The attack's figures over all rows.

    `may_expose` is True if some rows look exposed, whether or not the trainings suffice to be sure.
    """

    INTERNAL: ClassVar[tuple[str, ...]] = ("may_expose",)
    audit: Audit
    may_expose: bool = field(default=False, kw_only=True)


class ExposureQuestion(Question[Trainings]):
    """`add` learns each row's references. `finish` then attacks every training.

    Attributes:
        exposure: once finished, the attack's AUC on each single row.
        exposed: once finished, whether each row's exposure is high beyond chance.
    """

    topic = "audit"
    exposure: Floats
    exposed: Mask | None

    def __init__(self, evidence: Evidence, options: AnalysisOptions) -> None:
        super().__init__(evidence, options)
        self._attack, self._test = Attack(evidence), CoinTest()
        self._kept: list[Targets] | None = []  # None once there are too many
        self._least_p_values = np.ones(len(evidence.ids))  # that the test could give each row
        self._obstacle = _NOT_EXACT if evidence.exact and not evidence.repeatable else None

    def add(self, trainings: Trainings) -> None:
        """Add a batch to each row's references, and to the test of whether the row is exposed."""
        batch = self._attack.learn(trainings)
        if self._kept is not None:
            self._kept.append(batch)
            if sum(each.signals.size for each in self._kept) > _KEPT_SIGNALS:
                self._kept = None
        if not self.evidence.exact:
            self._test.add(trainings.rows, ~trainings.trained, -batch.signals, trainings.blocks)
            for block in trainings.blocks:
                self._least_p_values[trainings.rows] *= 1 / math.comb(block, block // 2)

    def guesses(self) -> Iterator[Guesses]:
        """Yield the attack's guesses of which rows trained, for one block of trainings at a time.

        Nothing is yielded if this evidence allows no attack.
        """
        if self._obstacle:
            return
        for batch in self._kept or map(self._attack.targets, self.evidence):
            yield from self._attack.guess(batch)

    def blank_audit(self) -> Audit:
        """Return an audit that names the attack, and has no figures yet."""
        return Audit(self._attack.name, self._attack.signal, reason=self._obstacle)

    def finish(self, results: Results) -> ExposureRecord:
        """Run the attack, add each row's exposure to `results.rows`, and return the figures.

        A contest sets a model that trained on a row against one that did not, and the attack wins
        if it is surer of the first. A row's exposure is its share of wins. The row is exposed if
        that share is at least 0.9 and, unless the run has every possible split, also statistically
        significant.
        """
        evidence, rows = self.evidence, len(self.evidence.ids)
        roc, wins_and_contests = RocTally(RowParts.whole(rows)), np.zeros((2, rows))
        for guesses in self.guesses():
            roc.add(guesses)
            wins_and_contests[:, guesses.rows] += guesses.wins()
        self.exposure = ratio(*wins_and_contests)
        self.exposed = self.exposure >= LEAST_EXPOSURE
        may_expose = False
        if self.exposed.any() and not evidence.exact:
            # The test uses the models' outputs, and not the attack's guesses. Each block's guesses
            # depend on the other blocks' splits, so the distribution of a row's exposure under pure
            # chance is not known.
            p_values, scored = np.ones(rows), ~np.isnan(self.exposure)
            p_values[self.exposed] = self._test.p_values(np.flatnonzero(self.exposed))
            self.exposed[scored] = discoveries(p_values[scored])
            may_expose = has_likely_discoveries(p_values[scored])
        results.rows = results.rows.assign(exposure=self.exposure, exposed=self.exposed)
        audit = roc.audit(self.blank_audit(), self.exposure, self.exposed)
        return ExposureRecord(replace(audit, notes=self._notes()), may_expose=may_expose)

    def _notes(self) -> list[str]:
        """Return what a reader should know of the attack's limits."""
        notes = [_NEVER_PRIVACY]
        if self._attack.signal == "labels":
            notes.append(f"{_LABELS_ONLY} {self.evidence.no_scores or ''}".rstrip())
        tested = self._least_p_values[self._least_p_values < 1]
        if len(tested):
            # Benjamini and Yekutieli's rule passes k rows if their p-values are k times this.
            step = FALSE_DISCOVERY_RATE / (len(tested) * np.sum(1 / np.arange(1, len(tested) + 1)))
            if (fewest := math.ceil(np.median(tested) / step)) > 1:
                notes.append(_ONLY_TOGETHER.format(fewest))
        if self.evidence.groups is not None:
            notes.append(_ROW_BY_ROW)
        return notes


def section(results: Results) -> Iterator[b.Block]:
    """Yield the attack's method, figures and curve; or nothing if there was no attack."""
    audit = results[ExposureRecord].audit
    if audit.auc is None:
        return
    test = "" if results.evidence.exact else ", and beyond chance"
    yield (
        f"The attack ({audit.attack}) sees a model's {audit.signal} on a row, and guesses "
        "whether the row trained it. A row's exposure is the attack's AUC on that row alone. It is "
        f"exposed if that is {audit.threshold:g} or more{test}."
    )
    yield from figures(results)


def figures(results: Results) -> Iterator[b.Block]:
    """Yield a table of the attack's figures, its curve, and the notes on it.

    "Found" is the share of training rows that the attack picks out, while it wrongly accuses the
    stated share of other rows.
    """
    audit = results[ExposureRecord].audit
    lines = [("attack's AUC", with_interval(audit.auc, audit.interval))]
    for rate, share in audit.tpr.items():
        found = with_interval(share, audit.tpr_interval[rate], ".1%")
        lines.append((f"found at {percent(float(rate))} false positives", found))
    exposed = count(audit.exposed, shared=results.is_shared)
    yield b.Table(
        ("", ""),
        [
            *lines,
            ("exposed rows", exposed if audit.exposed is None else f"{exposed} of {audit.rows:,}"),
        ],
    )
    drawn = chart(results)
    if isinstance(drawn, b.Curves):
        curve = drawn.curves[-1]
        points = [(percent(x), percent(y)) for x, y in zip(curve.x, curve.values, strict=True)]
        table = b.Table((drawn.axis, drawn.upward), points, left=0)
        yield drawn
        yield b.Folded("The figures of this curve", [table])
    yield b.Note(" ".join(filter(None, [*audit.notes, audit.reason])))


def chart(results: Results) -> b.Curves | str:
    """Return the attack's ROC curve on logarithmic axes, or the reason why there is none.

    The curve sets the share of training rows found (`tpr`) against the share of other rows that are
    wrongly accused (`fpr`). Guessing gives the diagonal.
    """
    audit = results[ExposureRecord].audit
    if audit.auc is None:
        return str(audit.reason)
    # The curve pools all trainings, but a rate below one row's share says little.
    points = zip(audit.roc.fpr, audit.roc.tpr, strict=True)
    shown = [point for point in points if min(point) >= max(1 / audit.rows, 1e-4)]
    if len(shown) < 2:
        return "The attack gives too few different answers for a curve. See summary.audit."
    ticks = [10.0**power for power in range(math.floor(math.log10(min(shown[0]))), 1)]
    fpr, tpr = zip(*shown, strict=True)
    curves = [
        b.Curve("guessing", ticks, "estimate", dashed=True),
        b.Curve(f"the attack's AUC: {audit.auc:.3f}", tpr, "flagged", x=fpr),
    ]
    title, upward = "The attack's ROC curve", "training rows found"
    return b.Curves(title, "false positives", ticks, curves, logarithmic=True, upward=upward)
