"""What was run, and what the trainings and the data give cause to warn of."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from genbound.analysis.question import Found
from genbound.cautions import Caution, about_learner, about_run
from genbound.runs.evidence import Evidence, Trainings
from genbound.runs.spec import RunSpec

_FEW_PAIRS = 50
_SHOWN_WARNINGS = 3


@dataclass(frozen=True)
class ScopeFindings:
    learner: str
    data: str
    task: str
    rows: int
    groups: int | None
    n: int
    supersamples: int
    splits: int
    flips: int
    coins: str  # "balanced", "independent" or "all"
    seed: int
    finished: bool
    trainings: int  # that these figures rest on
    notes: list[str]


class ScopeTally:
    def __init__(self, evidence: Evidence, options: RunSpec) -> None:
        self._evidence, self._one_class = evidence, 0

    def add(self, trainings: Trainings) -> None:
        if self._evidence.classes:
            self._one_class += sum(not np.ptp(trainings.labels[each]) for each in trainings.trained)

    def finish(self, found: Found) -> ScopeFindings:
        evidence, manifest, spec = self._evidence, self._evidence.manifest, self._evidence.spec
        found.warnings += [*_cautions(evidence, self._one_class), *manifest.cautions]
        return ScopeFindings(
            learner=manifest.learner_name,
            data=manifest.data_name,
            task="classification" if evidence.classes else "regression",
            rows=len(evidence.labels),
            groups=None if evidence.groups is None else int(evidence.groups.max()) + 1,
            n=spec.n,
            supersamples=spec.supersamples,
            splits=spec.splits,
            flips=spec.flips,
            coins="all" if spec.exact else spec.coins,
            seed=spec.seed,
            finished=evidence.finished,
            trainings=evidence.trainings,
            notes=manifest.notes,
        )


def _cautions(evidence: Evidence, one_class: int) -> Iterator[Caution]:
    """Yield the warnings about how the run went. `one_class` trainings saw a single class."""
    spec, planned = evidence.spec, len(evidence.plan.trainings)
    if evidence.damaged:
        yield about_run.DamagedFiles(", ".join(evidence.damaged))
    if not evidence.finished and evidence.timed:
        yield about_run.TimeLimited(evidence.trainings, planned, spec.n)
    elif not evidence.finished:
        yield about_run.Unfinished(evidence.trainings, planned)
    if not evidence.checked and (evidence.finished or evidence.timed):
        yield about_run.ChecksMissing()
    if "rowwise" in evidence.failed_checks:
        yield about_learner.PredictionsNotRowwise()
    if "isolated" in evidence.failed_checks:
        yield about_learner.SharedLearner()
    if "repeatable" in evidence.failed_checks:
        yield about_learner.NotRepeatable()
    if spec.exact and spec.draw_labels:
        yield about_run.DrawnLabels()
    if one_class:
        yield about_run.OneClassTraining(one_class)
    for message, count in evidence.learner_warnings.most_common(_SHOWN_WARNINGS):
        yield about_learner.LearnerWarning(count, " ".join(message.split()))
    if len(evidence.manifest.versions) > 1:
        yield about_run.MixedVersions()
    if spec.n < _FEW_PAIRS and not spec.exact:
        yield about_run.SmallSample(spec.n, _FEW_PAIRS)
