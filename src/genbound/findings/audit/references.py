"""Do the references resemble the model? Much of the audit takes them to show how it would act."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from genbound.cautions import about_audit
from genbound.display import blocks as b
from genbound.display.text import figure, number
from genbound.evidence import Evidence, Trainings
from genbound.findings import overfitting, subgroups
from genbound.findings.audit.scope import AuditScope
from genbound.findings.audit.tables import TableRecord
from genbound.findings.levels import Finding, lower_end
from genbound.findings.losses import LossRecord
from genbound.findings.metrics import sides_line
from genbound.findings.question import AnalysisOptions, Question, Record, Results
from genbound.runs.audit_evidence import AuditEvidence
from genbound.stats.arrays import Floats, Mask
from genbound.stats.differences import Contrast
from genbound.stats.resemblance import excess_over_references
from genbound.stats.sides import Losses, LossTally

_CLEARLY = 3  # standard errors
_SLIGHT = 0.005  # A smaller difference in loss is not worth a warning, however sure it is.


@dataclass(frozen=True)
class ReferenceFigures(Losses):
    """The references' mean losses, and how the model's compare with them.

    Attributes:
        resemble: False if the model's training or test loss differs clearly from theirs.
        fit_alike: False if its training loss does, so that it was surely trained in another way.
        model_is_better: whether its test loss is clearly below their held-out loss, as it would be
            if the model had trained on the test rows.
    """

    resemble: bool
    fit_alike: bool
    model_is_better: bool


@dataclass(frozen=True)
class ReferenceRecord(Record):
    """The figures of the references."""

    references: ReferenceFigures


class ReferenceQuestion(Question[Trainings]):
    """Compares the model with the references row by row, on its training rows and its test rows."""

    topic, reads_references = "references", True

    def __init__(self, evidence: Evidence, options: AnalysisOptions) -> None:
        super().__init__(evidence, options)
        self._tally = LossTally()
        self._trained: list[Mask] = []
        self._losses: list[Floats] = []
        self._doubts: list[Floats] = []

    def add(self, trainings: Trainings) -> None:
        self._tally.add_units(trainings)
        self._trained.append(trainings.trained)
        self._losses.append(trainings.losses)
        if trainings.scores:
            self._doubts.append(_doubt(trainings))

    def finish(self, results: Results) -> ReferenceRecord:
        audited = results.evidence
        assert isinstance(audited, AuditEvidence)
        in_training = self._excesses(audited, trained=True)
        on_test = self._excesses(audited, trained=False) if audited.has_test else []
        is_better = any(excess.mean < -_CLEARLY * excess.error for excess in on_test)
        fit_alike, difference = not any(map(_is_clear, in_training)), None
        if not fit_alike:
            difference = "they fit its training rows more closely, or less closely, than it does"
        elif any(map(_is_clear, on_test)):
            difference = "they predict its test rows better than it does"
        elif not audited.comparable_scores and audited.model.scores:
            difference = "they give no scores of the same kind"
        if is_better:
            results.warnings.insert(0, about_audit.SawTestRows())
        elif difference and not results[TableRecord].differ:  # A shift explains any difference.
            results.warnings.append(about_audit.UnlikeReferences(difference))
        resemble = not (is_better or difference)
        losses = self._tally.losses()
        sides = losses.train_loss, losses.heldout_loss, losses.gap
        return ReferenceRecord(ReferenceFigures(*sides, resemble, fit_alike, is_better))

    def _excesses(self, audited: AuditEvidence, *, trained: bool) -> list[Contrast]:
        """Compare on the model's rows of one side: by the loss, and by probabilities if any."""
        model, rows = audited.model, audited.model.trained[0] == trained
        on_side = np.concatenate(self._trained)[:, rows] == trained
        measures = [(model.losses, self._losses)]
        if audited.comparable_scores and not audited.margins:
            measures.append((_doubt(model), self._doubts))
        return [
            excess_over_references(
                own[0, rows], np.concatenate(theirs)[:, rows], on_side, model.units[rows]
            )
            for own, theirs in measures
        ]


def _doubt(trainings: Trainings) -> Floats:
    """Return (1 − p)², for the probability p of each row's label. It shows more than an error."""
    assert trainings.scores is not None
    return np.asarray(expit(-trainings.scores.log_odds, dtype=float) ** 2)


def _is_clear(excess: Contrast) -> bool:
    return abs(excess.mean) > max(_CLEARLY * excess.error, _SLIGHT)


def overfitting_finding(results: Results) -> Finding:
    """Judge the model's gap. If the tables differ, that gap is not all overfitting."""
    finding = overfitting.finding(results)
    is_learning = results[overfitting.OverfittingRecord].has_learned
    if not (results[TableRecord].differ and is_learning):
        return _marked_if_estimated(finding, results)
    losses, references = results[LossRecord], results[ReferenceRecord].references
    level = overfitting.GAP.level(lower_end(references.gap.mean, references.gap.interval))
    statement = (
        f"The {results.loss_name} is {number(losses.train_loss.mean)} in training and "
        f"{figure(losses.heldout_loss)} on the test rows. The tables differ, so overfitting is "
        f"judged by the references, whose gap on random splits is {figure(references.gap)}."
    )
    if level == "none" and not references.resemble:
        level = "unknown"
    return Finding("overfitting", level, statement, references.gap.mean, references.gap.interval)


def subgroups_finding(results: Results) -> Finding | str:
    """Judge the classes and subgroups as a run does, and say so if the figures are estimates."""
    finding = subgroups.finding(results)
    return finding if isinstance(finding, str) else _marked_if_estimated(finding, results)


def _marked_if_estimated(finding: Finding, results: Results) -> Finding:
    """Without test rows, say that a finding rests on the references, or that it cannot."""
    if results[AuditScope].test_rows:
        return finding
    if results[ReferenceRecord].references.resemble:
        remark = "The held-out figures are estimates, from the references."
        return replace(finding, statement=f"{finding.statement} {remark}")
    statement = (
        "There are no test rows to use, and the references do not resemble the model, so its "
        "held-out figures are not known."
    )
    return Finding(finding.topic, "unknown", statement, next_step="Give test rows, with --test.")


def section(results: Results) -> Iterator[b.Block]:
    """Yield a table of the model's losses beside the references'."""
    scope, model = results[AuditScope], results[LossRecord]
    references = results[ReferenceRecord].references
    yield (
        f"genbound trained {scope.trainings} reference models ({scope.learner}), each on a random "
        "subset of all the rows. The attack, and the suspect and flagged rows, rest on them."
    )
    lines = [
        sides_line("references", references.train_loss, references.heldout_loss, references.gap)
    ]
    if scope.test_rows:
        lines.insert(0, sides_line("this model", model.train_loss, model.heldout_loss, model.gap))
    yield b.Table(("loss", "training", "held-out", "gap"), lines)
    if references.resemble:
        yield b.Note("The model's losses agree with the references', as far as these rows show.")
    else:
        yield b.Note("The model does not act like the references, on the same rows.")
