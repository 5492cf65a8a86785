"""What was run, and did anything go wrong on the way?"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from genbound.cautions import Caution, about_learner, about_run
from genbound.data.wording import counted
from genbound.evidence import Trainings
from genbound.findings.question import PAIRS, Question, Record, Results
from genbound.runs.default_plan import default_supersamples
from genbound.runs.evidence import RunEvidence
from genbound.runs.spec import RunSpec
from genbound.runs.stored import StoredEvidence

_FEW_PAIRS = 50  # A run with a smaller n gets a warning that its sample is small.
_SHOWN_WARNINGS = 3  # how many of the learner's own warnings a report repeats


@dataclass(frozen=True)
class ScopeRecord(Record):
    """What the settings of a run and of an audit have in common.

    Attributes:
        n: how many rows, or groups, each training had.
        trainings: how many trainings the figures rest on.
        notes: remarks on how the data was read, and then the `learner_notes`.
        learner_notes: the learner's remarks on how it treats the rows, which anyone may see.
    """

    INTERNAL = ("learner_notes",)
    learner: str
    data: str
    task: str
    rows: int
    groups: int | None
    n: int
    seed: int
    finished: bool
    trainings: int
    notes: list[str]
    learner_notes: list[str]

    @property
    def title(self) -> str:
        """The learner's name, and the data's if it has one."""
        return f"{self.learner} on {self.data}" if self.data else self.learner

    @property
    def unit(self) -> str:
        """What was split: "rows" or "groups"."""
        return "groups" if self.groups else "rows"

    def sentence(self) -> str:
        """Say what the figures are for. A run and an audit each say more."""
        return f"Every figure is for training on {self.n:,} {self.unit}."


@dataclass(frozen=True)
class RunScope(ScopeRecord):
    """The settings of a run. `coins` is "balanced", "independent", or "all" for an exact run."""

    supersamples: int
    splits: int
    flips: int
    coins: str

    def sentence(self) -> str:
        """Say what size of training the figures are for, and how many splits they rest on."""
        total = self.groups or self.rows
        share = "half" if self.n == total // 2 else "out"
        part = "" if self.finished else "a part of "
        splits = f"all {self.splits:,}" if self.coins == "all" else self.splits
        sentence = (
            f"Every figure is for training on n = {self.n:,} {self.unit}, {share} of the "
            f"{total:,}, over {part}{counted(self.supersamples, 'supersample')} × {splits} splits"
        )
        if self.flips:
            sentence += f", and {self.flips} flips each"
        if self.coins == "independent":
            sentence += ", with independent coins"
        sentence += "."
        if self.supersamples == 1 and total == 2 * self.n + 1:
            odd = "group" if self.groups else "row"
            sentence += f" One {odd} is left without a partner, and so has no figures of its own."
        # These are the plans that are small by default: for a large table, or a costly learner.
        by_default = default_supersamples(self.n, units=total)
        is_small = self.supersamples in (1, by_default) and self.supersamples < RunSpec.supersamples
        if is_small and self.coins != "all":
            sentence += " To judge single rows more surely, raise --supersamples."
        return sentence


class ScopeQuestion(Question[Trainings]):
    """Reads the run's settings, and gathers the warnings about the run and its data."""

    topic, needs = "scope", (PAIRS,)
    evidence: RunEvidence
    _saw_one_class = 0  # trainings

    def add(self, trainings: Trainings) -> None:
        """Count the trainings whose training rows all have the same class."""
        if self.evidence.classes:
            labels, _ = trainings.labels_and_predictions()
            self._saw_one_class += sum(not np.ptp(labels[line]) for line in trainings.trained)

    def finish(self, results: Results) -> RunScope:
        """Return the run's settings, and add the warnings about the run and its data."""
        evidence, manifest, spec = self.evidence, self.evidence.manifest, self.evidence.spec
        results.warnings += [*self._cautions(), *manifest.cautions]
        return RunScope(
            learner=manifest.learner_name,
            data=manifest.data_name,
            task=manifest.task,
            rows=len(evidence.ids),
            groups=None if evidence.groups is None else int(evidence.groups.max()) + 1,
            n=spec.n,
            supersamples=spec.supersamples,
            splits=spec.splits,
            flips=spec.flips,
            coins="all" if spec.exact else spec.coins,
            seed=spec.seed,
            finished=evidence.finished,
            trainings=evidence.trainings,
            notes=[*manifest.notes, *manifest.learner_notes],
            learner_notes=manifest.learner_notes,
        )

    def _cautions(self) -> Iterator[Caution]:
        """Yield the warnings about how the run went.

        The check "rowwise" fails if a row's prediction depends on other rows, and "isolated" if the
        learner could not be copied for each training. An exact run trains on every possible split.
        """
        evidence, spec = self.evidence, self.evidence.spec
        planned = len(evidence.plan.trainings)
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
        if not evidence.repeatable:
            yield about_learner.NotRepeatable()
        if spec.exact and spec.draw_labels:
            yield about_run.DrawnLabels()
        if self._saw_one_class:
            yield about_run.OneClassTraining(self._saw_one_class)
        yield from learner_warnings(evidence)
        if len(evidence.manifest.versions) > 1:
            yield about_run.MixedVersions()
        if spec.n < _FEW_PAIRS and not spec.exact:
            yield about_run.SmallSample(spec.n, _FEW_PAIRS)


def learner_warnings(evidence: StoredEvidence) -> Iterator[Caution]:
    """Yield the warnings that the learner itself raised most often."""
    for message, count in evidence.learner_warnings.most_common(_SHOWN_WARNINGS):
        yield about_learner.LearnerWarning(count, " ".join(message.split()))
