"""Warnings that the trainings themselves give cause for."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from genbound.analysis.evidence import Evidence, Outcomes
from genbound.analysis.guarantee import rounded_up
from genbound.analysis.records import Bound
from genbound.errors import Caution
from genbound.runs.folder import RunFolder

MOSTLY_NOISE = 0.8
_NO_BETTER = 0.98
_FEW_PAIRS = 50
_MUCH_CLIPPED = 0.1
_WHOLLY_MEMORIZED = 0.99
_SHOWN_WARNINGS = 3


@dataclass
class Observations:
    """Counts over a run's trainings."""

    trainings: int = 0
    one_class: int = 0
    rowwise: bool = True
    isolated: bool = True
    repeatable: bool = True
    has_hypothesis: bool = True
    said: Counter[str] = field(default_factory=Counter)
    baselines: list[float] = field(default_factory=list)
    clipped: list[float] = field(default_factory=list)
    heldout_clipped: list[float] = field(default_factory=list)

    def add(self, evidence: Evidence, outcomes: Outcomes) -> None:
        run, supersample = evidence.run, evidence.supersample
        for result in (*evidence.splits.values(), *evidence.flips.values()):
            self.trainings += 1
            self.rowwise &= bool(result.get("rowwise", True))
            self.isolated &= bool(result.get("isolated", True))
            self.repeatable &= bool(result.get("repeatable", True))
            self.said.update(np.asarray(result.get("warnings", ())).tolist())
        self.has_hypothesis &= outcomes.hypotheses is not None
        if run.classes:
            targets = run.data["targets"][supersample.rows]
            self.one_class += sum(not np.ptp(targets[trained]) for trained in outcomes.trained)
        weights = 1 / np.bincount(supersample.slots)[supersample.slots]
        baseline = np.average(run.data["baseline_losses"][supersample.rows], weights=weights)
        self.baselines.append(float(baseline))
        self.clipped.append(float(outcomes.clipped.mean()))
        self.heldout_clipped.append(float(outcomes.clipped.mean(where=~outcomes.trained)))


def about_trainings(run: RunFolder, seen: Observations, damaged: list[str]) -> Iterator[Caution]:
    planned = len(run.plan.trainings)
    if damaged:
        yield Caution(
            "damaged_files",
            f"Damaged, and left out with what follows in its supersample: {', '.join(damaged)}. "
            "Repeat the command that made the run to train it again.",
        )
    if seen.trainings < planned:
        yield Caution(
            "unfinished",
            f"This run is unfinished: the figures rest on {seen.trainings} of {planned} "
            "trainings, in whole blocks. If it stopped because the learner fails on some "
            "splits, they are biased. Repeat the command that made it to go on.",
            doubts_guarantee=True,
        )
    if not seen.rowwise:
        yield Caution(
            "predictions_not_rowwise",
            "A row's prediction changes with the other rows that are predicted, so the held-out "
            "loss says nothing certain about new rows, and there is no guarantee. Fit every "
            "scaler and threshold on the training rows, not while predicting.",
            doubts_guarantee=True,
        )
    if not seen.isolated:
        yield Caution(
            "shared_learner",
            "The learner cannot be copied, so all trainings used one object. If it keeps anything "
            "from one fit to the next, held-out rows leak. Create locks and the like inside fit.",
            doubts_guarantee=True,
        )
    if not seen.repeatable:
        yield Caution(
            "not_repeatable",
            "Two trainings with the same rows and seed predict differently, so flips and exact "
            "values count that noise as information, and are too high. Draw all of the learner's "
            "randomness from its seed.",
        )
    if run.settings.exact and run.draw_labels:
        yield Caution(
            "drawn_labels",
            "The gap shown is for one draw of the labels. The law_erasure bounds are on the gap "
            "averaged over draws, and may lie below it.",
        )
    if seen.one_class:
        yield Caution(
            "one_class_training",
            f"{seen.one_class} trainings saw only one class. Where the learner refused that, "
            "the training predicts that class. More rows of the rare classes would help.",
        )
    for message, count in seen.said.most_common(_SHOWN_WARNINGS):
        yield Caution("learner_warning", f"In {count} trainings: {' '.join(message.split())}")
    if len(run.manifest.versions) > 1:
        yield Caution(
            "mixed_versions",
            "The run was resumed with other library versions (run.json lists them), so its "
            "trainings may not all come from quite the same learner.",
        )


def about_figures(
    run: RunFolder, seen: Observations, heldout_loss: float, tightest: Bound
) -> Iterator[Caution]:
    n, baseline = run.settings.n, float(np.mean(seen.baselines))
    if n < _FEW_PAIRS and not run.settings.exact:
        yield Caution(
            "small_sample",
            f"With n = {n}, the figures depend heavily on which rows happen to be in the table, "
            f"and the guarantee is weak. They say little below n = {_FEW_PAIRS}.",
        )
    if heldout_loss >= _NO_BETTER * baseline:
        constant = "the majority class" if run.classes else "the median"
        yield Caution(
            "no_better_than_baseline",
            f"The held-out loss, {heldout_loss:.3f}, is no better than always predicting "
            f"{constant} ({baseline:.3f}). A small gap or bound is then no sign of a good learner.",
        )
    if tightest.gap > 0 and tightest.noise_floor >= MOSTLY_NOISE * tightest.gap:
        yield Caution(
            "mostly_noise_floor",
            f"The tightest estimate, {rounded_up(tightest.gap)}, is mostly noise floor "
            f"({tightest.noise_floor:.3f}): coins that had no effect would give about as much. "
            "More splits lower the floor.",
        )
    if (share := float(np.mean(seen.heldout_clipped))) >= _MUCH_CLIPPED:
        yield Caution(
            "much_clipped",
            f"{share:.0%} of the held-out losses were clipped at 1, and no figure sees how far "
            "above it they were. Consider a larger --loss-scale or loss_scale=.",
        )


def about_vc_dimension(gap: float, stated: Bound | None) -> Iterator[Caution]:
    if stated and gap > stated.gap:
        yield Caution(
            "vc_contradicted",
            f"The measured gap, {gap:.3f}, is above the bound for the VC dimension that was "
            f"stated ({rounded_up(stated.gap)}). That dimension is almost surely too low.",
        )


def about_rows(rows: pd.DataFrame) -> Iterator[Caution]:
    wholly = int((rows["memorization"] >= _WHOLLY_MEMORIZED).sum())
    if wholly and not rows["flagged"].any():
        yield Caution(
            "too_few_splits",
            f"No row is flagged, although {wholly:,} have a memorization near 1: with so few "
            "trainings, that is not yet significant. Raise --splits or splits=.",
        )
