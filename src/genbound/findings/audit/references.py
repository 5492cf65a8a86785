"""Do the references resemble the model? Much of the audit takes them to show how it would act."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import expit

from genbound.cautions import about_audit
from genbound.display import blocks as b
from genbound.display.text import figure, number, with_interval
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
from genbound.stats.intervals import Spread
from genbound.stats.resemblance import excess_over_references
from genbound.stats.sides import Losses, LossTally

_CLEARLY = 3  # standard errors
# A smaller difference does not matter, however sure it is: in the loss's own units, and as a share
# of the references' gap. References may train on a tenth fewer rows, which alone moves the losses.
_SLIGHT, _SLIGHT_SHARE = 0.005, 0.25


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
    """The figures of the references. `judged_gap` is their gap in a loss from 0 to 1."""

    INTERNAL = ("judged_gap",)
    references: ReferenceFigures
    judged_gap: Spread


class ReferenceQuestion(Question[Trainings]):
    """Compares the model with the references row by row, on its training rows and its test rows."""

    topic, reads_references = "references", True

    def __init__(self, evidence: Evidence, options: AnalysisOptions) -> None:
        super().__init__(evidence, options)
        self._tally, self._standardized = LossTally(), LossTally()
        self._trained: list[Mask] = []
        self._losses: list[Floats] = []
        self._finer_losses: list[Floats] = []
        self._typical_error = 0.0  # of a regression's references

    def add(self, trainings: Trainings) -> None:
        """Keep the losses of a block of references, for each row or group."""
        self._tally.add_units(trainings)
        trainings = self.evidence.standardized(trainings)
        self._standardized.add_units(trainings)
        units, finer = trainings.by_unit(), self._finer(trainings)
        self._trained.append(units.trained)
        self._losses.append(units.losses)
        if finer is not None:
            self._finer_losses.append(finer)

    def _finer(self, trainings: Trainings) -> Floats | None:
        """Return a second loss for each unit, which shows differences that the usual one hides.

        For classes it is (1 − p)², for the probability p of the row's label. For regression it is
        the error on the scale of the references' typical error, however small that is. Without
        labels there is none.
        """
        if self.evidence.own_units:
            return None
        labels, predictions = trainings.labels_and_predictions()
        if not self.evidence.classes:
            errors = np.abs(predictions - labels)
            self._typical_error = self._typical_error or float(np.mean(errors[~trainings.trained]))
            losses = errors / (errors + (self._typical_error or 1))
        elif trainings.scores and not trainings.scores.margins:
            losses = expit(-trainings.scores.log_odds, dtype=float) ** 2
        else:
            return None
        return replace(trainings, losses=losses).by_unit().losses

    def finish(self, results: Results) -> ReferenceRecord:
        """Compare the model with the references, and warn of any clear difference.

        The references are models that were trained like the audited one. On its training rows, the
        model is compared with the references that trained on those rows, and on its test rows with
        those that held them out. This is done for the usual loss and for a finer one. A difference
        counts if it is clear and more than slight, but any clear advantage on the test rows
        suggests that the model saw them.
        """
        audited = results.evidence
        assert isinstance(audited, AuditEvidence)
        model = self.evidence.standardized(audited.model).by_unit()
        trained = np.concatenate(self._trained)
        measures = [(model.losses, self._losses)]
        finer = self._finer(audited.model)
        if finer is not None and self._finer_losses:
            measures.append((finer, self._finer_losses))
        differs = {True: False, False: False}  # on the model's training rows, and on its test rows
        is_better = False
        for own, by_block in measures:
            theirs = np.concatenate(by_block)
            slight = max(
                _SLIGHT, _SLIGHT_SHARE * (theirs[~trained].mean() - theirs[trained].mean())
            )
            for in_training in np.unique(model.trained[0]).tolist():
                units = model.trained[0] == in_training
                on_side = trained[:, units] == in_training
                excess = excess_over_references(own[0, units], theirs[:, units], on_side)
                is_clear = abs(excess.mean) > _CLEARLY * excess.error
                differs[in_training] |= is_clear and abs(excess.mean) > slight
                is_better |= is_clear and not in_training and excess.mean < 0

        difference = None
        if differs[True]:
            difference = "they fit its training rows more closely, or less closely, than it does"
        elif differs[False]:
            difference = "they predict its test rows better than it does"
        elif not audited.comparable_scores and audited.model.scores:
            difference = "they give no scores of the same kind"
        if is_better:
            results.warnings.insert(0, about_audit.SawTestRows())
        elif difference and not results[TableRecord].differ:  # A shift explains any difference.
            results.warnings.append(about_audit.UnlikeReferences(difference))
        losses, resemble = self._tally.losses(), not (is_better or difference)
        sides = losses.train_loss, losses.heldout_loss, losses.gap
        figures = ReferenceFigures(*sides, resemble, not differs[True], is_better)
        return ReferenceRecord(figures, self._standardized.losses().gap)


def overfitting_finding(results: Results) -> Finding:
    """Judge the model's gap. If the tables differ, or may, that gap need not be overfitting.

    The gap of the reference models is then judged instead, since they train on random splits of
    both tables together. That is done if the tables differ, or if they may and the references do
    not confirm the model's gap. It needs references that fit their training rows as the model does.
    """
    finding, tables = overfitting.finding(results), results[TableRecord]
    losses, references = results[LossRecord], results[ReferenceRecord].references
    gap, judged_gap = references.gap, results[ReferenceRecord].judged_gap
    level = overfitting.GAP.level(lower_end(judged_gap.mean, judged_gap.interval))
    is_unconfirmed = tables.may_differ and finding.level != "none" and level == "none"
    if not (tables.differ or is_unconfirmed):
        return _marked_if_estimated(finding, results)
    form, guess = (
        results.loss_format,
        f", where a constant guess gets {number(losses.loss.baseline)}",
    )
    sentences = [
        f"The {results.loss_name} is {with_interval(losses.train_loss.mean, None, form)} in "
        f"training and {figure(losses.heldout_loss, form)} on the test rows"
        f"{'' if results.evidence.own_units else guess}."
    ]
    verb = "differ" if tables.differ else "may differ"
    sentences.append(f"The tables {verb}, so that gap need not be overfitting.")
    if not references.fit_alike:
        sentences.append("The references cannot tell, as they fit their rows otherwise.")
        return Finding("overfitting", "unknown", " ".join(sentences))
    sentences.append(f"On random splits, the references have a gap of {figure(gap, form)}.")
    if level == "none" and (is_unconfirmed or not references.resemble):
        level = "unknown"
    if not results[overfitting.OverfittingRecord].has_learned and finding.level == "serious":
        level = "serious"
        sentences.append("On the test rows, the model is no better than that constant guess.")
    return Finding("overfitting", level, " ".join(sentences), gap.mean, gap.interval)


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
        "subset of all the rows. The attack, and the figures of single rows, rest on them."
    )
    compared: dict[str, Losses] = {"this model": model} if scope.test_rows else {}
    lines = [
        sides_line(name, each.train_loss, each.heldout_loss, each.gap, results.loss_format)
        for name, each in (compared | {"references": references}).items()
    ]
    yield b.Table(("loss", "training", "held-out", "gap"), lines)
    if references.resemble:
        yield b.Note("The model's losses agree with the references', as far as these rows show.")
    else:
        yield b.Note("The model does not act like the references, on the same rows.")
