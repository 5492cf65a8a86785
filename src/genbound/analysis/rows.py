"""Which rows does the learner memorize, and which labels look wrong?"""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from scipy.special import expit

from genbound.analysis import suspects
from genbound.analysis.differences import Difference, against_the_rest
from genbound.analysis.influence import Floats
from genbound.analysis.intervals import Spread, holm
from genbound.analysis.losses import LossTally, ratio
from genbound.analysis.question import Found
from genbound.analysis.small_cells import units_by_class
from genbound.analysis.withholding import false_loss_names
from genbound.cautions import about_run
from genbound.information.indexing import chunks
from genbound.information.memorization import CoinTest, discoveries
from genbound.runs.evidence import Evidence, Trainings
from genbound.runs.spec import RunSpec

LEAST_CLASS_ROWS = 10  # or groups, in a supersample, for a class to be compared
_WHOLLY_MEMORIZED = 0.99
_CELLS = 2**22
_ROUNDING = 1e-12  # so that a figure at its threshold reaches it, however the sum was rounded
_LARGEST_MARGIN = 1e30  # so that a sum of margins fits a float32


@dataclass(frozen=True)
class ClassFigures:
    label: Any
    rows: int
    train_loss: Spread | None  # None if no row of the class was sampled
    heldout_loss: Spread | None
    gap: Spread | None
    memorization: float | None
    flagged: int
    suspect: int
    # Has `heldout_loss`, against the other classes, unless there are too few rows to compare.
    differences: dict[str, Difference] = field(default_factory=dict)
    labels_judged: bool = True  # False if no label of this class could have been suspect
    groups: int | None = None  # that hold the class


@dataclass(frozen=True)
class RowFigures:
    scored: int
    scored_share: float
    threshold: float
    flagged: int
    suspect: int


@dataclass(frozen=True)
class LabelQuality:
    """What the column `label_quality` is made from, and why if not from probabilities."""

    basis: Literal["probabilities", "margins", "predictions", "losses"]
    reason: str | None


@dataclass(frozen=True)
class RowFindings:
    classes: list[ClassFigures]
    memorization: RowFigures
    label_quality: LabelQuality


class RowTally:
    def __init__(self, evidence: Evidence, options: RunSpec) -> None:
        self._evidence, self._test = evidence, CoinTest()
        usual = 0.5 if evidence.classes else 0.25
        self._threshold = usual if options.threshold is None else options.threshold
        rows, classes = len(evidence.labels), len(evidence.classes or ())
        self._times = np.zeros((2, rows), dtype=np.int64)  # trained on, held out
        self._loss_sums = np.zeros((2, rows))
        # Sums over a row's held-out trainings: its predictions, or the votes for each class;
        self._said: Any = sparse.csr_array((rows, classes)) if classes else np.zeros(rows)
        self._errors = np.zeros(rows)  # its wrong predictions, or the logarithms of its errors;
        self._belief = np.zeros(rows)  # the probability of its label;
        self._columns: NDArray[np.float32] | None = None  # and the score of each class.
        self._every_column = True
        self._negligible = 0.0 if classes else suspects.negligible_error(evidence.labels)

    def add(self, trainings: Trainings) -> None:
        rows, heldout, scores = trainings.rows, ~trainings.trained, trainings.scores
        for place, side in enumerate((trainings.trained, heldout)):
            self._times[place, rows] += side.sum(axis=0)
            self._loss_sums[place, rows] += trainings.losses.sum(axis=0, where=side)
        if not self._evidence.spec.exact:
            self._test.add(rows, heldout, trainings.losses, trainings.blocks)
        if not self._evidence.classes:
            self._said[rows] += trainings.predictions.sum(axis=0, where=heldout)
            errors = np.abs(trainings.predictions - trainings.labels)
            self._errors[rows] += np.log1p(errors / self._negligible).sum(axis=0, where=heldout)
            return
        for chunk in chunks(len(heldout), len(rows), _CELLS):
            out, said = heldout[chunk], trainings.predictions[chunk]
            voters = np.broadcast_to(rows.astype(np.int32), out.shape)[out]
            votes = (np.ones(len(voters), np.float32), (voters, said[out]))
            self._said += sparse.csr_array(votes, shape=self._said.shape)
            self._errors[rows] += (said != trainings.labels).sum(axis=0, where=out)
            belief = (
                expit(scores.log_odds[chunk], dtype=float) if scores else said == trainings.labels
            )
            self._belief[rows] += (belief * out).sum(axis=0)
        if self._every_column and scores and scores.columns is not None:
            if self._columns is None:
                self._columns = np.zeros(self._said.shape, np.float32)
            for out, columns in zip(heldout, scores.columns, strict=True):
                self._columns[rows[out]] += columns[out].clip(-_LARGEST_MARGIN, _LARGEST_MARGIN)
        else:
            self._every_column, self._columns = False, None

    def finish(self, found: Found) -> RowFindings:
        """A row that was never sampled has no score, which is not a score of 0."""
        evidence = self._evidence
        train_loss, heldout_loss = ratio(self._loss_sums, self._times)
        memorization = heldout_loss - train_loss
        scored = ~np.isnan(memorization)
        p_value, significant = np.full(len(scored), np.nan), scored.copy()
        if not evidence.spec.exact and scored.any():  # that samples nothing, so tests nothing
            p_value[scored] = self._test.p_values(np.flatnonzero(scored))
            significant[scored] = discoveries(p_value[scored])
        flagged = significant & (memorization >= self._threshold - _ROUNDING) & (memorization > 0)
        suspect, quality, judged = self._judge_labels()
        labels, usual, suggested = self._labels()
        found.rows = found.rows.assign(
            label=labels,
            usual_prediction=usual,
            train_loss=train_loss,
            heldout_loss=heldout_loss,
            times_trained=self._times[0],
            times_heldout=self._times[1],
            memorization=memorization,
            p_value=p_value,
            flagged=flagged,
            suspect=suspect,
            label_quality=quality,
            suggested_label=suggested,
        )
        wholly = int(np.sum(memorization >= _WHOLLY_MEMORIZED))
        if wholly and not flagged.any():
            found.warnings.append(about_run.TooFewSplits(wholly))
        count, marks = int(scored.sum()), (int(flagged.sum()), int(suspect.sum()))
        figures = RowFigures(count, count / len(scored), self._threshold, *marks)
        return RowFindings(self._classes(found, judged), figures, _label_quality(evidence))

    def _judge_labels(self) -> tuple[NDArray[np.bool_], Floats, list[bool]]:
        """Return the suspect rows, each label's quality, and whether each class could be judged."""
        evidence, labels, times = self._evidence, self._evidence.labels, self._times[1]
        errors = ratio(self._errors, times)
        if not evidence.classes:
            # A geometric mean, since a wrong label's neighbours have huge errors too, but only in
            # the trainings that saw it.
            return *suspects.by_error(labels, self._negligible * np.expm1(errors)), []
        quality = probability = ratio(self._belief, times)
        if evidence.no_scores or (evidence.margins and self._columns is None):
            judged = ~suspects.often_missed(labels, errors)
            return suspects.by_prediction(labels, errors), quality, judged.tolist()
        if evidence.margins and self._columns is not None:
            margins = ratio(self._columns, times[:, None])
            probability = suspects.probability_from_margins(labels, margins)
        judged = suspects.class_means(labels, probability) != 0
        return suspects.by_probability(labels, errors, probability), quality, judged.tolist()

    def _labels(self) -> tuple[Any, Any, Any]:
        """Each row's own, the commonest held-out prediction, and the likeliest on average."""
        labels, classes = self._evidence.labels, self._evidence.classes
        if not classes:
            mean = ratio(self._said, self._times[1])
            return labels, mean, mean
        votes = self._said.tocoo()
        order = np.lexsort((-votes.col, votes.data))
        usual = np.full(len(labels), -1)
        usual[votes.row[order]] = votes.col[order]  # the last to be written has the most votes
        likeliest = usual
        if self._columns is not None and not self._evidence.margins:
            likeliest = self._columns.argmax(axis=1)
        nullable = pd.array(classes)
        return (
            pd.Series(classes).array.take(labels),
            nullable.take(usual, allow_fill=True),
            nullable.take(np.where(usual < 0, -1, likeliest), allow_fill=True),
        )

    def _classes(self, found: Found, judged: list[bool]) -> list[ClassFigures]:
        if not self._evidence.classes:
            return []
        by_class, figures = found.rows.groupby(self._evidence.labels), []
        sizes, marks = by_class.size().tolist(), by_class[["flagged", "suspect"]].sum().to_numpy()
        memorization = by_class["memorization"].mean().tolist()
        differences = _class_differences(found, len(self._evidence.classes))
        groups: list[Any] = [None] * len(sizes)
        if self._evidence.groups is not None:
            groups = units_by_class(self._evidence.labels, self._evidence.groups).tolist()
        for c, label in enumerate(self._evidence.classes):
            losses = found.of(LossTally).of_class(c)
            p, q, gap = vars(losses).values() if losses else (None, None, None)
            mean = None if np.isnan(memorization[c]) else memorization[c]
            flagged, suspect = marks[c].tolist()
            compared = {"heldout_loss": differences[c]} if c in differences else {}
            figures.append(
                ClassFigures(
                    label,
                    sizes[c],
                    p,
                    q,
                    gap,
                    mean,
                    flagged,
                    suspect,
                    compared,
                    judged[c],
                    groups[c],
                )
            )
        return figures


def _class_differences(found: Found, classes: int) -> dict[int, Difference]:
    """Compare each large enough class's held-out loss with the others', by the class's place."""
    measured = {}
    for place in range(classes):
        figure = found.of(LossTally).measured_class(place)
        if figure and round(figure.units) >= LEAST_CLASS_ROWS:
            measured[place] = figure
    if len(measured) < 2:
        return {}
    contrasts = against_the_rest(list(measured.values()))
    p_values = [contrast.p_value for contrast in contrasts]
    if len(contrasts) > 2:  # two classes make one comparison, seen from either side
        p_values = holm(p_values).tolist()
    sound = not false_loss_names(found.warnings)
    return {
        place: contrast.judged(p, sound=sound)
        for place, contrast, p in zip(measured, contrasts, p_values, strict=True)
    }


def _label_quality(evidence: Evidence) -> LabelQuality:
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
