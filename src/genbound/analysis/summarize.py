"""Stored predictions in, findings out."""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from genbound.analysis import samplewise
from genbound.analysis.cautions import (
    Observations,
    about_figures,
    about_rows,
    about_trainings,
    about_vc_dimension,
)
from genbound.analysis.evidence import Evidence, Outcomes, Reader
from genbound.analysis.exact import Enumeration, enumerate_splits, exact_figures
from genbound.analysis.flip_tally import FlipTally, stability_constants
from genbound.analysis.flips import joined
from genbound.analysis.guarantee import run_guarantee
from genbound.analysis.obstacles import obstacles, vc_obstacle
from genbound.analysis.options import AnalysisOptions
from genbound.analysis.records import (
    EpochFigures,
    Findings,
    Losses,
    LossFigures,
    RowFigures,
    Spread,
)
from genbound.analysis.rows import DEFAULT_THRESHOLD, RowTally
from genbound.analysis.state import carried_state, follows_other_coins
from genbound.analysis.tables import BoundTally
from genbound.bounds import vc_information_bound
from genbound.bounds.catalogue import HEADLINE, Values
from genbound.data.checks import reconsidered
from genbound.errors import Caution, GenboundError
from genbound.runs.folder import RunFolder


@dataclass
class _Checkpoint:
    """The losses and bounds at one checkpoint, over the supersamples."""

    bounds: BoundTally
    train_losses: list[float] = field(default_factory=list)
    heldout_losses: list[float] = field(default_factory=list)

    def add(self, evidence: Evidence, outcomes: Outcomes, more_terms: dict[str, Values]) -> None:
        estimate = samplewise.estimate(outcomes, outcomes.coins)
        settings = evidence.run.settings
        seed = (settings.seed, next(iter(evidence.splits)).supersample)
        floor = None if settings.exact else samplewise.floor(outcomes, evidence.blocks, seed)
        self.bounds.add(replace(estimate, terms=estimate.terms | more_terms), floor)
        self.train_losses.append(float(estimate.train_loss.mean()))
        self.heldout_losses.append(float(outcomes.train_losses(~outcomes.coins).mean(0).mean()))

    def spreads(self) -> tuple[Spread, Spread, Spread]:
        gaps = np.subtract(self.heldout_losses, self.train_losses).tolist()
        return Spread.of(self.train_losses), Spread.of(self.heldout_losses), Spread.of(gaps)


class _Analysis:
    def __init__(self, run: RunFolder, options: AnalysisOptions) -> None:
        self.run, self.options = run, options
        self.lipschitz = run.loss.lipschitz or options.lipschitz
        self.final = _Checkpoint(BoundTally(lipschitz=self.lipschitz))
        self.earlier = [_Checkpoint(BoundTally(HEADLINE)) for _ in run.checkpoints[:-1]]
        self.rows, self.flips, self.seen = RowTally(run), FlipTally(), Observations()
        self.enumerations: list[Enumeration] = []
        self.label_pairs = True
        self.heldout: list[Values] = []
        self.on_rows: list[tuple[float, float]] = []
        self.carried = False
        self.vc_terms: dict[str, Values] = {}
        if options.vc_dimension and not vc_obstacle(run):
            most = vc_information_bound(options.vc_dimension, n=run.settings.n)
            self.vc_terms["vc"] = np.array([most])

    def add(self, evidence: Evidence) -> None:
        for place, checkpoint in enumerate(self.earlier):
            checkpoint.add(evidence, evidence.outcomes(evidence.splits, place), {})
        outcomes = evidence.outcomes(evidence.splits)
        terms = self.vc_terms
        if self.run.settings.exact:
            self.enumerations.append(enumerate_splits(outcomes))
            terms = terms | self.enumerations[-1].terms
        self.final.add(evidence, outcomes, terms)
        heldout = outcomes.train_losses(~outcomes.coins)
        if not self.heldout and not self.run.settings.exact:
            self.carried = follows_other_coins(outcomes.coins, heldout)
        self.heldout.append(heldout.mean(axis=1))
        p, q = (outcomes.losses.mean(where=side) for side in (outcomes.trained, ~outcomes.trained))
        self.on_rows.append((p, q))
        self.rows.add(outcomes, evidence.blocks)
        self.flips.add(evidence, outcomes)
        self.seen.add(evidence, outcomes)
        self.label_pairs &= outcomes.has_label_pairs

    def finish(self, damaged: list[str]) -> tuple[Findings, pd.DataFrame]:
        run, seen = self.run, self.seen
        stability = self._close_flips()
        reasons = obstacles(run, has_flips=bool(self.flips), has_hypothesis=seen.has_hypothesis)
        *before, tables = (
            each.bounds.tables(
                exact=run.settings.exact and seen.repeatable,
                label_pairs=self.label_pairs,
                reasons=reasons,
            )
            for each in (*self.earlier, self.final)
        )
        train_loss, heldout_loss, gap = self.final.spreads()
        cautions = [
            *about_trainings(run, seen, damaged),
            *[carried_state("Trainings do better on held-out rows that others trained on.")]
            * self.carried,
            *reconsidered(run.cautions),
            *about_figures(run, seen, heldout_loss.mean, tables.bounds[HEADLINE[-1]]),
            *about_vc_dimension(gap.mean, tables.bounds.get("vc")),
            *self._about_flips(),
        ]
        task = "classification" if run.classes else "regression"
        threshold = self.options.threshold
        threshold = DEFAULT_THRESHOLD[task] if threshold is None else threshold
        rows = self.rows.table(threshold)
        cautions += about_rows(rows)
        size, groups = run.plan.size, run.data.get("groups")
        p, q = np.transpose(self.on_rows)
        by_row = Losses(Spread.of(p), Spread.of(q), Spread.of(q - p))
        findings = Findings(
            learner=run.manifest.learner_name,
            data=run.manifest.data_name,
            task=task,
            rows=len(rows),
            groups=None if groups is None else int(groups.max()) + 1,
            n=run.settings.n,
            supersamples=size.supersamples,
            splits=size.splits,
            flips=size.flips,
            coins="all" if run.settings.exact else run.settings.coins,
            seed=run.settings.seed,
            finished=seen.trainings == len(run.plan.trainings),
            trainings=seen.trainings,
            loss=self._loss_figures(),
            train_loss=train_loss,
            heldout_loss=heldout_loss,
            gap=gap,
            by_row=None if groups is None else by_row,
            carried_state=self.carried,
            heldout_guarantee=run_guarantee(
                run, np.concatenate(self.heldout), float(q.mean()), self.options.delta, cautions
            ),
            bounds=tables.bounds,
            squared_gap_bounds=tables.squared,
            not_applicable=tables.not_applicable,
            stability=stability,
            exact=exact_figures(self.enumerations) if self.enumerations else None,
            classes=self.rows.classes(rows),
            memorization=_row_figures(rows, threshold),
            by_supersample=[
                {"train_loss": p, "heldout_loss": q, "gap": q - p}
                for p, q in zip(self.final.train_losses, self.final.heldout_losses, strict=True)
            ],
            by_epoch=[
                EpochFigures(epoch, *each.spreads(), {key: table.bounds[key] for key in HEADLINE})
                for epoch, each, table in zip(
                    run.checkpoints, (*self.earlier, self.final), (*before, tables), strict=True
                )
                if epoch is not None
            ],
            notes=run.manifest.notes,
            warnings=cautions,
        )
        return findings, rows

    def _close_flips(self) -> dict[str, dict[str, float | None]] | None:
        """Add the bounds from sampled flips, and return the stability constants if any."""
        replicates = []
        if self.flips:
            mean, replicates = self.flips.mean(), self.flips.replicates()
            self.final.bounds.add_flips(mean, self.flips.by_supersample(), replicates)
        else:
            exact = joined([{k: v[None] for k, v in e.terms.items()} for e in self.enumerations])
            mean = {name: values.mean(axis=0) for name, values in exact.items()}
        return stability_constants(mean["stability"], replicates) if "stability" in mean else None

    def _about_flips(self) -> list[Caution]:
        if not self.flips or self.flips.mean()["predictions_erasure"].any():
            return []
        return [
            Caution(
                "no_flip_changed",
                f"None of the {len(self.flips)} flips changed its own pair's outcome, so the "
                "erasure bound and its sampling error read 0. Changes may only be rare: ask for "
                "more flips.",
            )
        ]

    def _loss_figures(self) -> LossFigures:
        loss, seen = self.run.loss, self.seen
        shares = (float(np.mean(x)) for x in (seen.clipped, seen.heldout_clipped, seen.baselines))
        return LossFigures(loss.name, loss.formula, loss.scale, loss.scale_from_data, *shares)


def _row_figures(rows: pd.DataFrame, threshold: float) -> RowFigures:
    scored = int(rows["memorization"].notna().sum())
    marks = int(rows["flagged"].sum()), int(rows["suspect"].sum())
    return RowFigures(scored, scored / len(rows), threshold, *marks)


def summarize(run: RunFolder, options: AnalysisOptions) -> tuple[Findings, pd.DataFrame]:
    """The findings, and a line for each row of the data."""
    analysis, reader = _Analysis(run, options), Reader(run)
    for evidence in reader:
        analysis.add(evidence)
        del evidence  # before the next one is read
    if not analysis.seen.trainings:
        damage = f" Damaged: {', '.join(reader.damaged)}." if reader.damaged else ""
        raise GenboundError(
            f"{run.path} has no whole block of finished trainings yet.{damage} Repeat the "
            "command that made it to go on, or import the predictions of an exported plan."
        )
    return analysis.finish(reader.damaged)
