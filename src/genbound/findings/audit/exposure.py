"""How well does an attack tell which rows trained the audited model, and which does it pick out?

The model's test rows stand for rows that it never saw. Where they cannot, the references are
attacked in the model's place, and the figures are estimates. `leakage.py` judges the figures.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np

from genbound.evidence import Trainings
from genbound.findings import leakage
from genbound.findings.audit.epsilon import bound_on_epsilon
from genbound.findings.audit.references import ReferenceRecord
from genbound.findings.audit.tables import TableRecord
from genbound.findings.exposure import ExposureQuestion, ExposureRecord
from genbound.findings.levels import Level, worst
from genbound.findings.question import AnalysisOptions, Results
from genbound.runs.audit_evidence import AuditEvidence
from genbound.stats.arrays import Floats
from genbound.stats.attack import LEVELS, Guesses, to_levels
from genbound.stats.influence import RowParts
from genbound.stats.intervals import interval, widening_for
from genbound.stats.model_attack import ModelAttack
from genbound.stats.roc import Audit, RocTally

RATE = 0.01  # of false positives, at which rows are picked out
_MOST_CLASSES = 200  # that are each judged, since each takes half a megabyte


@dataclass(frozen=True)
class ModelAudit(Audit):
    """The attack's figures for one given model.

    Attributes:
        of: "model" if the AUC and the shares found are the model's own; or "references" if they
            are estimates, and then `why_references` gives the reason.
        exposed: how many training rows the attack picks out while it accuses 1% of other rows.
            It is 0 unless they are clearly more than chance would pick, and None if the attack
            has no threshold that holds for this model.
        epsilon: a lower bound on the learner's ε, or None.
        epsilon_statement: that bound in a sentence, or the reason why there is none.
    """

    of: str = "model"
    why_references: str | None = None
    epsilon: float | None = None
    epsilon_statement: str = ""


@dataclass(frozen=True)
class ModelExposureRecord(ExposureRecord):
    """The attack's figures, and two levels of leakage that bear on the finding.

    Attributes:
        level_in_a_class: the worst level within any one class.
        level_of_references: the level when the references are attacked.
    """

    INTERNAL = (*ExposureRecord.INTERNAL, "level_in_a_class", "level_of_references")
    audit: ModelAudit
    level_in_a_class: Level
    level_of_references: Level


class ModelExposureQuestion(ExposureQuestion):
    """Attacks the references, and then the model."""

    evidence: AuditEvidence
    _attack: ModelAttack

    def __init__(self, evidence: AuditEvidence, options: AnalysisOptions) -> None:
        super().__init__(evidence, options)
        self._attack = ModelAttack(evidence)
        self._own_guesses: Guesses | None = None  # set if the figures are the model's own
        self.exposure, self.exposed = np.full(len(evidence.ids), np.nan), None

    def add(self, trainings: Trainings) -> None:
        """Do nothing, since the attack learns from the references, in `finish`."""

    def guesses(self) -> Iterator[Guesses]:
        """Yield the guesses that the figures rest on: at the model, at the references, or none."""
        if self._own_guesses:
            yield self._own_guesses
        elif not self._obstacle:
            yield from self._guesses_at_references()

    def _guesses_at_references(self) -> Iterator[Guesses]:
        for trainings in self.evidence.references:
            yield from self._attack.guess(self._attack.targets(self._comparable(trainings)))

    def _comparable(self, trainings: Trainings) -> Trainings:
        """Drop a batch's scores unless the model and the references have the same kind."""
        return trainings if self.evidence.comparable_scores else replace(trainings, scores=None)

    def finish(self, results: Results) -> ModelExposureRecord:
        """Run the attacks, add each row's score to the results, and return the figures.

        The references are always attacked. The figures are the model's own unless `why_references`
        gives a reason against that. Training rows are then picked out above a threshold that
        accuses 1% of non-members, the rows that did not train. It is set on the model's test rows
        if it has 100 that can be used, and otherwise on the references' held-out rows, if they
        resemble the model and the tables do not differ.
        """
        evidence, references = self.evidence, results[ReferenceRecord].references
        for trainings in evidence.references:
            self._attack.learn(self._comparable(trainings))
        of_references, non_members = self._tally(self._guesses_at_references())

        why_references = self._why_not_the_model(results)
        # Fewer test rows could set no threshold, and the references' suits only their own weights.
        has_own_threshold = not why_references and RATE * evidence.manifest.test_rows >= 1
        model = self._comparable(evidence.model)
        scores = self._attack.score_model(model, adapt=has_own_threshold)
        own = Guesses(model.rows, model.units, model.trained, to_levels(scores.combined)[None])
        audit = of_references
        if not why_references:
            self._own_guesses = own
            audit, test_rows = self._tally([own])
            non_members = test_rows if has_own_threshold else non_members
        elif not references.fit_alike:
            self._obstacle = (
                f"The model itself cannot be attacked, since {why_references}. The references fit "
                "their rows otherwise than it does, so their leakage is no estimate of its own."
            )
            audit = self.blank_audit()
        if has_own_threshold:
            self._pick_rows(own, non_members, audit.tpr_interval[str(RATE)])
        elif references.resemble and not results[TableRecord].differ:
            self._pick_rows(own, non_members, None)

        attack_score = np.full(len(evidence.ids), np.nan)
        attack_score[model.rows] = scores.combined
        exposed = False if self.exposed is None else self.exposed
        results.rows = results.rows.assign(
            attack_score=attack_score, exposure=self.exposure, exposed=exposed
        )
        count = None if self.exposed is None else int(self.exposed.sum())
        audit = replace(audit, notes=self._notes(), exposed=count, threshold=1 - RATE)
        epsilon, statement = bound_on_epsilon(evidence, scores, why_references, results.warnings)
        figures = ModelAudit(
            **vars(replace(audit, rows=evidence.manifest.train_rows)),
            of="references" if why_references else "model",
            why_references=why_references,
            epsilon=epsilon,
            epsilon_statement=statement,
        )
        return ModelExposureRecord(
            figures, self._level_in_a_class(), leakage.level_of(of_references)
        )

    def _tally(self, all_guesses: Iterable[Guesses]) -> tuple[Audit, Floats]:
        """Return the attack's figures, and how many non-members have each level of score."""
        roc, non_members = RocTally(RowParts.whole(len(self.evidence.ids))), np.zeros(LEVELS)
        for guesses in all_guesses:
            roc.add(guesses)
            non_members += np.bincount(guesses.levels[~guesses.members], minlength=LEVELS)
        return roc.audit(self.blank_audit(), self.exposure, None), non_members

    def _why_not_the_model(self, results: Results) -> str | None:
        """Return why the test rows cannot stand for rows that the model never saw, if so."""
        if not self.evidence.has_test:
            return "there are no test rows to use"
        if results[ReferenceRecord].references.model_is_better:
            return "the model may have trained on the test rows"
        if results[TableRecord].differ:
            return "the two tables differ, which an attack would take for a leak"
        return None

    def _pick_rows(self, own: Guesses, non_members: Floats, ends: list[float] | None) -> None:
        """Set each training row's exposure, and mark the rows that the attack picks out.

        Args:
            own: the guesses at the model.
            non_members: how many non-members have each level of score.
            ends: the interval of the share picked out, if the threshold's own noise is known.
        """
        is_member = own.members[0]
        # The share of non-members that would be accused, with each row's score as the threshold.
        false_positives = (non_members[::-1].cumsum()[::-1] / non_members.sum())[own.levels[0]]
        self.exposure[own.rows] = np.where(is_member, 1 - false_positives, np.nan)
        picked = is_member & (false_positives <= RATE)
        share, units = picked.sum() / is_member.sum(), len(np.unique(own.units[is_member]))
        low, _ = ends or interval(share, math.sqrt(share * (1 - share) / units), units)
        # Chance alone picks out 1%, so rows are marked only if the share is surely well above that.
        self.exposed = np.zeros(len(self.exposure), dtype=bool)
        if low > leakage.FOUND[str(RATE)].notable:
            self.exposed[own.rows] = picked

    def _level_in_a_class(self) -> Level:
        """Judge the attack's AUC within each class. A rare class hardly moves the overall AUC.

        Each class is judged at the lower end of its interval, widened for the number of classes.
        """
        count = len(self.evidence.classes or ())
        if self.evidence.labels is None or not 0 < count <= _MOST_CLASSES:
            return "none"
        roc = RocTally(RowParts(self.evidence.labels, count))
        for guesses in self.guesses():
            roc.add(guesses)
        levels: list[Level] = []
        for place in range(count):
            audit = roc.audit(self.blank_audit(), self.exposure, None, place)
            if audit.auc is not None and audit.interval:
                margin = (audit.auc - audit.interval[0]) * widening_for(count)
                levels.append(leakage.AUC.level(audit.auc - margin))
        return worst(levels)
