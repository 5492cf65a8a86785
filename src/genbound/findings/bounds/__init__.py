"""What do the catalogue's bounds on the gap give for this run?

A bound is a formula applied to a term, which is an amount of information about the coins.
`terms.py` and `flips.py` estimate the terms, `values.py` applies the formulas, and `reasons.py`
says why a bound does not apply.

The coins pick which row of each pair trains. A flip is a training that is repeated with one coin
changed. A noise floor is the value that a bound's estimate would have from sampling noise alone.
"""

from collections.abc import Iterator

import numpy as np

from genbound.bounds import vc_information_bound
from genbound.bounds.catalogue import BY_EPOCH
from genbound.cautions import Caution, about_run
from genbound.display.text import rounded_up
from genbound.evidence.paired import PairedTrainings
from genbound.findings.bounds import flips, reasons
from genbound.findings.bounds.records import Bound, BoundRecord, BoundTables, CurvePoint
from genbound.findings.bounds.terms import Terms, estimate_terms, has_label_pairs, joined
from genbound.findings.bounds.values import BoundTally
from genbound.findings.losses import LossRecord
from genbound.findings.question import PAIRS, SCALE, AnalysisOptions, Question, Results
from genbound.runs.evidence import RunEvidence
from genbound.stats.sides import LossTally

MOSTLY_NOISE = 0.8  # A noise floor of this share of its bound gets a warning.
# Why a gradient bound that the measured gap contradicts is not reported.
_BELOW_THE_GAP = "It lies far below the measured gap, so the rows reach the model by another way."


class BoundQuestion(Question[PairedTrainings]):
    """Evaluates every bound for the final models, and a few at each earlier checkpoint."""

    topic, needs = "bounds", (PAIRS, SCALE)
    evidence: RunEvidence

    def __init__(self, evidence: RunEvidence, options: AnalysisOptions) -> None:
        """Set up one tally of bounds for the final models, and one for each earlier checkpoint."""
        super().__init__(evidence, options)
        self._epochs = [epoch for epoch in evidence.manifest.checkpoints if epoch is not None]
        self._losses_by_epoch = [LossTally() for _ in self._epochs]
        self._earlier = [BoundTally(BY_EPOCH) for _ in self._epochs[:-1]]
        # The probabilities of C classes sum to 1, so they have C − 1 dimensions.
        dimension = max(len(evidence.classes or ()) - 1, 1)
        self._lipschitz = evidence.loss.lipschitz or options.lipschitz
        self._final = BoundTally(None, self._lipschitz, dimension)
        self._flips = flips.SampledFlips()
        # An exact run, which trains on every possible split, adds one of these for each
        # supersample.
        self._enumerations: list[flips.Enumeration] = []
        self._has_label_pairs = self._has_hypothesis = True
        # This term follows from the VC dimension that the user states, and is not estimated.
        self._stated: Terms = {}
        if options.vc_dimension and not reasons.against_vc(evidence):
            information = vc_information_bound(options.vc_dimension, n=evidence.spec.n)
            self._stated["vc"] = np.array([information])

    def add(self, trainings: PairedTrainings) -> None:
        """Estimate the terms from one supersample's trainings, at every checkpoint.

        `floor` has the same terms for shuffled coins, which give the noise floor. An exact run,
        which has every possible split, has no floor but gives further terms.
        """
        trainings = self.evidence.scaled(trainings)
        spec, checkpoints = self.evidence.spec, (*trainings.earlier, trainings)
        for losses, checkpoint in zip(self._losses_by_epoch, checkpoints, strict=False):
            losses.add_units(checkpoint)
        for tally, checkpoint in zip(self._earlier, trainings.earlier, strict=True):
            tally.add(*estimate_terms(checkpoint, seed=spec.seed, exact=spec.exact))
        estimate, floor = estimate_terms(trainings, seed=spec.seed, exact=spec.exact)
        estimate.terms.update(self._stated)
        if spec.exact:
            self._enumerations.append(flips.enumerate_splits(trainings))
            estimate.terms.update(self._enumerations[-1].terms)
        self._final.add(estimate, floor)
        self._flips.add(trainings)
        self._has_label_pairs &= has_label_pairs(trainings)
        self._has_hypothesis &= trainings.hypotheses is not None

    def finish(self, results: Results) -> BoundRecord:
        """Return every bound, averaged over the supersamples, and add any warnings about them.

        The terms that compare trainings one coin apart come from sampled flips, whose bootstrap
        `replicates` give standard errors, or else from all the splits of an exact run. `tables` has
        the bounds of each checkpoint, and the last is the final models'.
        """
        replicates = []
        if self._flips:
            flip_terms, replicates = self._flips.mean(), self._flips.replicates()
            self._final.add_flips(flip_terms, self._flips.by_supersample(), replicates)
        else:
            flip_terms = flips.means(joined([each.terms for each in self._enumerations], np.stack))
        tables = self._tables(results)
        results.warnings += self._cautions(tables[-1].bounds, results[LossRecord].gap.mean)
        by_epoch = []
        for epoch, losses, table in zip(self._epochs, self._losses_by_epoch, tables, strict=False):
            bounds = {name: each for name, each in table.bounds.items() if name in BY_EPOCH}
            by_epoch.append(CurvePoint(**vars(losses.losses()), bounds=bounds, epoch=epoch))
        squares = flip_terms.get("stability")
        has_two_labels = self._has_label_pairs and len(self.evidence.classes or ()) == 2
        return BoundRecord(
            **vars(tables[-1]),
            counts_predictions=self._has_label_pairs,
            losses_tell_predictions=has_two_labels and self.evidence.loss.formula == "0-1 loss",
            stability=None if squares is None else flips.stability_constants(squares, replicates),
            exact=flips.exact_figures(self._enumerations) if self._enumerations else None,
            by_epoch=by_epoch,
        )

    def _tables(self, results: Results) -> list[BoundTables]:
        """Return the bounds of each checkpoint, without a gradient bound that the gap refutes."""
        missing = reasons.for_missing_terms(
            self.evidence,
            has_flips=bool(self._flips),
            has_hypothesis=self._has_hypothesis,
            has_lipschitz=bool(self._lipschitz),
        )
        exact = self.evidence.exact and self.evidence.repeatable
        tables = [
            tally.tables(exact=exact, label_pairs=self._has_label_pairs, reasons=missing)
            for tally in (*self._earlier, self._final)
        ]
        gap, gradient = results[LossRecord].gap, tables[-1].bounds.get("gradient")
        # The bound is refuted if it lies below the measured gap by more than twice the margin of
        # the gap's interval, which chance would hardly cause.
        if gradient and gap.interval and gradient.gap < 2 * gap.interval[0] - gap.mean:
            for table in tables:
                del table.bounds["gradient"]
                table.not_applicable["gradient"] = _BELOW_THE_GAP
        return tables

    def _cautions(self, bounds: dict[str, Bound], gap: float) -> Iterator[Caution]:
        """Yield a warning for each sign that a bound says little, or is wrong.

        The signs are a bound that is mostly noise, a measured `gap` above the bound from the user's
        VC dimension, and flips that changed no prediction.
        """
        tightest, stated = bounds["difference_psi"], bounds.get("vc")
        if tightest.gap > 0 and tightest.noise_floor >= MOSTLY_NOISE * tightest.gap:
            yield about_run.MostlyNoiseFloor(rounded_up(tightest.gap), tightest.noise_floor)
        if stated and gap > stated.gap:
            yield about_run.VcContradicted(gap, rounded_up(stated.gap))
        if self._flips and not self._flips.mean()["predictions_erasure"].any():
            yield about_run.NoFlipChanged(len(self._flips))
