"""What was run, and what the trainings and the data give cause to warn of."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from genbound.analysis.question import Found
from genbound.errors import Caution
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
    spec, planned = evidence.spec, len(evidence.plan.trainings)
    if evidence.damaged:
        yield Caution(
            "damaged_files",
            "Damaged, and left out with what follows in its supersample: "
            f"{', '.join(evidence.damaged)}. Repeat the command that made the run to train it "
            "again.",
        )
    if not evidence.finished and evidence.timed:
        yield Caution(
            "time_limited",
            f"The time limit ended the run at {evidence.trainings} of {planned} trainings, with "
            f"n = {spec.n:,}. Repeat the command with more time to go on.",
        )
    elif not evidence.finished:
        yield Caution(
            "unfinished",
            f"This run is unfinished: the figures rest on {evidence.trainings} of {planned} "
            "trainings, in whole blocks. If it stopped because the learner fails on some "
            "splits, they are biased. Repeat the command that made it to go on, or give it a "
            "--time-limit, which a guarantee allows for.",
            doubts_guarantee=True,
        )
    if not evidence.checked and (evidence.finished or evidence.timed):
        yield Caution(
            "unfinished",
            "This run lacks its last trainings, which check that the learner uses its rows and "
            "keeps nothing between fits. Repeat the command that made the run to finish them.",
            doubts_guarantee=True,
        )
    if "rowwise" in evidence.failed_checks:
        yield Caution(
            "predictions_not_rowwise",
            "A row's prediction changes with the other rows that are predicted, or shares a "
            "random draw with them. So the held-out loss says nothing certain about new rows, and "
            "there is no guarantee. Fit every scaler and threshold on the training rows, not while "
            "predicting, and draw any noise for each row.",
            doubts_guarantee=True,
        )
    if "isolated" in evidence.failed_checks:
        yield Caution(
            "shared_learner",
            "The learner cannot be copied, so all trainings used one object. If it keeps anything "
            "from one fit to the next, held-out rows leak. Create locks and the like inside fit.",
            doubts_guarantee=True,
        )
    if "repeatable" in evidence.failed_checks:
        yield Caution(
            "not_repeatable",
            "Two trainings with the same rows and seed predict differently, so flips and exact "
            "values count that noise as information, and are too high. Draw all of the learner's "
            "randomness from its seed.",
        )
    if spec.exact and spec.draw_labels:
        yield Caution(
            "drawn_labels",
            "The gap shown is for one draw of the labels. The law_erasure bounds are on the gap "
            "averaged over draws, and may lie below it.",
        )
    if one_class:
        yield Caution(
            "one_class_training",
            f"{one_class} trainings saw only one class. Where the learner refused that, "
            "the training predicts that class. More rows of the rare classes would help.",
        )
    for message, count in evidence.learner_warnings.most_common(_SHOWN_WARNINGS):
        yield Caution("learner_warning", f"In {count} trainings: {' '.join(message.split())}")
    if len(evidence.manifest.versions) > 1:
        yield Caution(
            "mixed_versions",
            "The run was resumed with other library versions (run.json lists them), so its "
            "trainings may not all come from quite the same learner.",
        )
    if spec.n < _FEW_PAIRS and not spec.exact:
        yield Caution(
            "small_sample",
            f"With n = {spec.n}, the figures depend heavily on which rows happen to be in the "
            f"table, and the guarantee is weak. They say little below n = {_FEW_PAIRS}.",
        )
