"""Which model was audited, on which tables, and did anything go wrong on the way?"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from genbound.cautions import Caution, about_audit, about_learner, about_run
from genbound.evidence import Trainings
from genbound.findings.question import Question, Results
from genbound.findings.scope import ScopeRecord, learner_warnings
from genbound.runs.audit_evidence import AuditEvidence
from genbound.runs.spec import count_units


@dataclass(frozen=True)
class AuditScope(ScopeRecord):
    """The settings of an audit. `learner` and `trainings` are those of the references.

    Attributes:
        model: the audited model's name.
        test_rows: how many test rows the figures use.
        heldout_from: "test" if the held-out figures are the model's own, on the test rows; or
            "references" if they are estimates.
    """

    model: str
    train_rows: int
    test_rows: int
    heldout_from: str

    @property
    def title(self) -> str:
        """The model's name, and the data's if it has one."""
        return f"{self.model} on {self.data}" if self.data else self.model

    def sentence(self) -> str:
        """Say which rows the figures are for, and where the held-out figures come from."""
        opening = (
            f"These figures are for this one model, with its {self.train_rows:,} training rows"
        )
        if self.test_rows:
            return (
                f"{opening}. Its held-out figures are those on {self.test_rows:,} test rows, and "
                "counts of rows cover both tables."
            )
        return (
            f"{opening}. No test row was used, so the held-out figures are estimates, from "
            f"{self.trainings} reference models that each trained on 90% of those rows."
        )


class AuditScopeQuestion(Question[Trainings]):
    """Reads the audit's settings, and gathers the warnings about the model and the tables."""

    topic = "scope"
    evidence: AuditEvidence

    def finish(self, results: Results) -> AuditScope:
        """Return the audit's settings, and add its warnings and two columns to the results.

        The columns say whether each row trained the model, and give the model's loss on it. The
        training rows come first in the data, and test rows that were not used get no loss.
        """
        evidence, manifest, groups = self.evidence, self.evidence.manifest, self.evidence.groups
        results.warnings += [*self._cautions(), *manifest.cautions]
        is_member = np.arange(len(evidence.ids)) < manifest.train_rows
        loss = np.full(len(is_member), np.nan)
        loss[evidence.model.rows] = evidence.model.losses[0]
        results.rows = results.rows.assign(member=is_member, loss=loss)
        return AuditScope(
            learner=manifest.learner_name,
            data=manifest.data_name,
            task=manifest.task,
            rows=manifest.rows_used,
            groups=None if groups is None else count_units(0, groups[: manifest.rows_used]),
            n=len(np.unique(evidence.model.units[evidence.model.trained[0]])),
            seed=evidence.spec.seed,
            finished=evidence.finished,
            trainings=evidence.trainings,
            notes=[*manifest.notes, *manifest.learner_notes],
            learner_notes=manifest.learner_notes,
            model=manifest.model_name,
            train_rows=manifest.train_rows,
            test_rows=manifest.rows_used - manifest.train_rows,
            heldout_from="test" if evidence.has_test else "references",
        )

    def _cautions(self) -> Iterator[Caution]:
        """Yield the warnings about the tables, the model and its reference models.

        The check "rowwise" fails if a row's prediction depends on other rows, and "isolated" if the
        references' learner could not be copied for each training.
        """
        evidence, references = self.evidence, self.evidence.references
        if evidence.manifest.rows_in_both:
            yield about_audit.TablesOverlap()
        if evidence.damaged:
            yield about_run.DamagedFiles(", ".join(evidence.damaged))
        if not evidence.finished:
            yield about_audit.UnfinishedAudit(evidence.trainings, evidence.spec.references)
        if "rowwise" in evidence.failed_checks:
            yield about_learner.PredictionsNotRowwise()
        if "isolated" in references.failed_checks:
            yield about_learner.SharedLearner()
        yield from learner_warnings(references)
        if len(evidence.manifest.versions) > 1:
            yield about_run.MixedVersions()
