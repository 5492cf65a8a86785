"""Which labels look wrong, going by what the models predict while each row is held out?

A suspect label is one that looks wrong. Margins are class scores that are no probabilities, as from
`decision_function`.

`results.is_shared` is True when the report is the copy that the user may hand to other people. That
copy must not reveal any single row of the data, so it lists no rows and hides counts from 1 to 9.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit

from genbound.cautions.about_learner import NoBetterThanBaseline
from genbound.data.wording import listing
from genbound.display import blocks as b
from genbound.display.rows import SHOWN, Thumbnails, wrong_labels
from genbound.display.text import with_interval
from genbound.evidence import Evidence, Trainings
from genbound.findings.levels import Finding, Level, against_dropping
from genbound.findings.memorization import LabelledRowFigures, MemorizationRecord
from genbound.findings.metrics import MetricRecord
from genbound.findings.question import LABELS, AnalysisOptions, Question, Record, Results
from genbound.information.indexing import chunks
from genbound.stats import suspects
from genbound.stats.arrays import Floats, Mask, ratio
from genbound.stats.intervals import interval
from genbound.stats.small_cells import FEWEST

# A larger share of suspect labels is notable. No share is serious, since a hard row looks like a
# wrong label.
_NOTABLE_SHARE = 0.01
_LARGEST_MARGIN = 1e30  # so that a sum of margins fits a float32


@dataclass(frozen=True)
class LabelQuality:
    """What the column `label_quality` is computed from. Unless probabilities, `reason` says why."""

    basis: Literal["probabilities", "margins", "predictions", "losses"]
    reason: str | None


@dataclass(frozen=True)
class LabelRecord(Record):
    """How the labels were judged. No label of an `unjudged` class could have been suspect."""

    INTERNAL = ("unjudged",)
    label_quality: LabelQuality
    unjudged: list[Any]


class LabelQuestion(Question[Trainings]):
    """Sums up each row's held-out predictions, and judges the row's label by them."""

    topic, needs, reads_references = "labels", (LABELS,), True

    def __init__(self, evidence: Evidence, options: AnalysisOptions) -> None:
        """Start each row's sums of held-out errors, predictions and scores at 0."""
        super().__init__(evidence, options)
        assert evidence.labels is not None
        self._labels, rows = evidence.labels, len(evidence.ids)
        self._times_held_out = np.zeros(rows, dtype=np.int64)
        self._errors = np.zeros(rows)  # the wrong predictions, or the logarithms of the errors
        if evidence.classes:
            self._votes = sparse.csr_array((rows, len(evidence.classes)))
            self._label_probabilities = np.zeros(rows)
        else:
            self._predictions = np.zeros(rows)
            self._negligible = suspects.negligible_error(self._labels)
        self._class_scores: NDArray[np.float32] | None = None  # (rows, classes)
        self._has_class_scores = True  # whether every batch so far had them

    def add(self, trainings: Trainings) -> None:
        """Add what a batch's models predicted for the rows that they held out."""
        rows, heldout = trainings.rows, ~trainings.trained
        self._times_held_out[rows] += heldout.sum(axis=0)
        if self.evidence.classes:
            self._add_votes(trainings)
            self._add_class_scores(trainings)
        else:  # In regression, an error counts by its logarithm, above a negligible size.
            labels, predictions = trainings.labels_and_predictions()
            self._predictions[rows] += predictions.sum(axis=0, where=heldout)
            log_errors = np.log1p(np.abs(predictions - labels) / self._negligible)
            self._errors[rows] += log_errors.sum(axis=0, where=heldout)

    def _add_votes(self, trainings: Trainings) -> None:
        """For each held-out row, count the classes predicted, and add its label's probability.

        A model without scores gives a probability of 1 where it is right, and 0 otherwise.
        """
        rows, scores = trainings.rows, trainings.scores
        labels, predictions = trainings.labels_and_predictions()
        for chunk in chunks(len(predictions), len(rows), 2**22):
            heldout, is_right = ~trainings.trained[chunk], predictions[chunk] == labels
            row_of_vote = np.broadcast_to(rows.astype(np.int32), heldout.shape)[heldout]
            votes = (
                np.ones(len(row_of_vote), np.float32),
                (row_of_vote, predictions[chunk][heldout]),
            )
            self._votes += sparse.csr_array(votes, shape=self._votes.shape)
            self._errors[rows] += (~is_right).sum(axis=0, where=heldout)
            probabilities = expit(scores.log_odds[chunk], dtype=float) if scores else is_right
            self._label_probabilities[rows] += (probabilities * heldout).sum(axis=0)

    def _add_class_scores(self, trainings: Trainings) -> None:
        """Add up each held-out row's score for every class, as long as all batches have those."""
        by_class = trainings.scores.columns if trainings.scores else None
        if by_class is None or not self._has_class_scores:
            self._has_class_scores, self._class_scores = False, None
            return
        if self._class_scores is None:
            self._class_scores = np.zeros(self._votes.shape, np.float32)
        sums = np.zeros(by_class.shape[1:], np.float32)
        for heldout, scores in zip(~trainings.trained, by_class, strict=True):
            sums += scores.clip(-_LARGEST_MARGIN, _LARGEST_MARGIN) * heldout[:, None]
        self._class_scores[trainings.rows] += sums

    def finish(self, results: Results) -> LabelRecord:
        """Add the columns on each row's label to `results.rows`, and return how it was judged.

        A label is suspect if it looks wrong, and its quality is lower the less the held-out
        predictions support it. A class is unjudged if the models do too badly on it to suspect any
        of its labels.
        """
        classes, errors = self.evidence.classes, ratio(self._errors, self._times_held_out)
        if classes:
            suspect, quality, is_judged = self._judge_classes(errors)
            unjudged = [classes[place] for place in np.flatnonzero(~is_judged)]
            labels = pd.Series(classes).array.take(self._labels)
            usual, suggested = self._favoured_classes(classes)
        else:
            # A geometric mean, since a wrong label's neighbours have huge errors too, but only in
            # the trainings that saw it.
            suspect, quality = suspects.by_error(self._labels, self._negligible * np.expm1(errors))
            unjudged, labels = [], self._labels
            usual = suggested = ratio(self._predictions, self._times_held_out)
        results.rows = results.rows.assign(
            label=labels,
            usual_prediction=usual,
            suspect=suspect,
            label_quality=quality,
            suggested_label=suggested,
        )
        return LabelRecord(_label_quality(self.evidence), unjudged)

    def _judge_classes(self, missed: Floats) -> tuple[Mask, Floats, Mask]:
        """Return the suspect rows, each label's quality, and whether each class could be judged.

        `missed` is the share of each row's held-out predictions that are wrong.

        With scores, a label is suspect if it is mostly missed and unusually unlikely for its class.
        Margins are first calibrated into probabilities, which needs every class's margin. Otherwise
        only the misses count.
        """
        evidence, labels, times = self.evidence, self._labels, self._times_held_out
        quality = probability = ratio(self._label_probabilities, times)
        if evidence.no_scores or (evidence.margins and self._class_scores is None):
            is_judged = ~suspects.often_missed(labels, missed)
            return suspects.by_prediction(labels, missed), quality, is_judged
        if evidence.margins and self._class_scores is not None:
            margins = ratio(self._class_scores, times[:, None])
            probability = suspects.probability_from_margins(labels, margins)
        is_judged = suspects.class_means(labels, probability) != 0
        return suspects.by_probability(labels, missed, probability), quality, is_judged

    def _favoured_classes(self, classes: list[Any]) -> tuple[Any, Any]:
        """Return each row's commonest held-out prediction, and its likeliest class on average."""
        votes = self._votes.tocoo()
        order = np.lexsort((-votes.col, votes.data))
        usual = np.full(len(self._labels), -1)  # for a row that was never held out
        usual[votes.row[order]] = votes.col[order]  # The last to be written has the most votes.
        likeliest = usual
        if self._class_scores is not None and not self.evidence.margins:
            likeliest = np.where(usual < 0, -1, self._class_scores.argmax(axis=1))
        names = pd.array(classes)
        return names.take(usual, allow_fill=True), names.take(likeliest, allow_fill=True)


def _label_quality(evidence: Evidence) -> LabelQuality:
    """Return what the labels' quality is computed from, given the outputs that the models have."""
    if not evidence.classes:
        how = "Regression has no probabilities, so it falls from 1 as the held-out error grows."
        return LabelQuality("losses", how)
    if evidence.no_scores:
        how = "It is the share of held-out predictions that are right, which ranks less well."
        return LabelQuality("predictions", f"{how} {evidence.no_scores}")
    if evidence.margins:
        how = "The learner gives margins, so it ranks the rows but is no probability."
        return LabelQuality("margins", how)
    return LabelQuality("probabilities", None)


def finding(results: Results) -> Finding:
    """Judge the share of the labels that look wrong.

    The level is "unknown" if the models learned nothing. It is so too if few labels look wrong but
    some class is `unjudged`: missed too often for any of its labels to be suspected.
    """
    rows, unjudged = results[MemorizationRecord].memorization, results[LabelRecord].unjudged
    assert isinstance(rows, LabelledRowFigures)
    share = rows.suspect / rows.scored
    learned_nothing = not results[MetricRecord].beating_chance() and any(
        isinstance(each, NoBetterThanBaseline) for each in results.warnings
    )
    level: Level = "unknown" if learned_nothing or unjudged else "none"
    if share > _NOTABLE_SHARE and not learned_nothing:
        level = "notable"

    remark = ""
    if learned_nothing:
        remark = " A learner that is no better than a constant guess cannot judge labels."
    elif unjudged:
        remark = f" The models miss {listing(unjudged)} too often to judge those labels."
    elif rows.suspect:
        remark = " Such a label may be wrong, or only hard."
    next_step = _next_step(level, rows.suspect)
    labels = f"of the {rows.scored:,} labels scored"
    if results.is_shared and 0 < rows.suspect < FEWEST:
        statement = f"Fewer than {FEWEST} {labels} deserve a look.{remark}"
        return Finding("labels", level, statement, next_step=next_step)
    ends = interval(share, math.sqrt(share * (1 - share) / rows.scored), rows.scored)
    verb = "deserves" if rows.suspect == 1 else "deserve"
    opening = f"{rows.suspect:,} {labels} {verb} a look: {with_interval(share, ends, '.1%')}."
    return Finding("labels", level, opening + remark, share, ends, next_step)


def _next_step(level: Level, suspect_rows: int) -> str | None:
    """Return advice on what to do about the labels, or None if there is nothing to do."""
    steps = []
    if level == "notable":
        steps.append("Check them, from the lowest label_quality in rows.csv.")
    elif level == "unknown":
        steps.append("Try a better learner, which for classes should give probabilities.")
    if suspect_rows:
        steps.append(against_dropping("suspect"))
    return " ".join(steps) or None


def section(results: Results, thumbnails: Thumbnails) -> Iterator[b.Block]:
    """Yield the least likely labels. The terminal lists them only if columns were asked for."""
    if results.is_shared or LabelRecord not in results:
        return
    blocks = list(wrong_labels(results.rows, thumbnails, results[LabelRecord].label_quality.reason))
    if any(name.startswith(SHOWN) for name in results.rows):
        yield from blocks
    elif blocks:
        yield b.PageOnly(blocks)
