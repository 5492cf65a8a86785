"""What do the catalogue's bounds give for this run? One that does not apply gets its reason."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genbound.analysis import flips
from genbound.analysis.flips import TAIL_WIDTHS, Terms, has_label_pairs, joined
from genbound.analysis.guarantee import rounded_up
from genbound.analysis.intervals import Spread
from genbound.analysis.losses import LossFindings, LossTally
from genbound.analysis.question import Found
from genbound.bounds import sqrt_gap_bound, tail_bound, vc_information_bound
from genbound.bounds.catalogue import BY_EPOCH, CATALOGUE, HEADLINE, TERMS, Context, Entry, Values
from genbound.cautions import Caution, about_run
from genbound.information.samplewise import loss_information, outcome_information, shuffle_in_blocks
from genbound.runs.evidence import Evidence, Trainings
from genbound.runs.spec import RunSpec

MOSTLY_NOISE = 0.8
NO_SGLD = "Needs the gradients that a TorchLearner whose optimizer is SGLD stores."
_PAIRS_FOR_FLOOR = 1000  # fewer pairs are shuffled several times, to steady the floor
_MOST_SHUFFLES = 10
_BELOW_THE_GAP = "It lies far below the measured gap, so the rows reach the model by another way."
_NEEDS = {
    "splits": "Needs a finished block of splits.",
    "flips": "Needs flips (--flips or flips=) or an exact run (--exact or exact=True).",
    "exact": "Needs an exact run (--exact or exact=True).",
    "sgld": NO_SGLD,
    "vc_dimension": "Needs the learner's VC dimension (--vc-dimension or vc_dimension=).",
    "closed_form": "Needs information about the rows themselves, which no run can estimate. "
    "Work it out, and call genbound.bounds.subgaussian_gap_bound.",
}


@dataclass(frozen=True)
class Bound:
    """A bound on the expected gap. Never a guarantee: it has no confidence level."""

    gap: float
    std: float
    noise_floor: float
    standard_error: float | None  # from sampling the flips, or the pairs whose gradients are seen
    information: str
    nats: float | None
    form: str
    kind: str  # "estimate", "exact" or "stated"
    source: str


@dataclass(frozen=True)
class SquaredGapBound:
    squared_gap: float
    std: float
    standard_error: float | None
    information: str
    nats: float | None
    kind: str
    source: str
    tails: list[dict[str, float]]  # P(|gap| ≥ epsilon) ≤ probability


@dataclass(frozen=True)
class EpochFigures:
    epoch: int
    train_loss: Spread
    heldout_loss: Spread
    gap: Spread
    bounds: dict[str, Bound]


@dataclass(frozen=True)
class BoundTables:
    bounds: dict[str, Bound]
    squared_gap_bounds: dict[str, SquaredGapBound]
    not_applicable: dict[str, str]


@dataclass(frozen=True)
class BoundFindings(BoundTables):
    stability: dict[str, dict[str, float | None]] | None
    exact: dict[str, Any] | None
    by_epoch: list[EpochFigures]


class BoundTally:
    def __init__(self, evidence: Evidence, options: RunSpec) -> None:
        self._evidence, self._flips = evidence, flips.SampledFlips()
        self._earlier = [_Checkpoint(BY_EPOCH) for _ in evidence.manifest.checkpoints[:-1]]
        # The probabilities of C classes sum to 1, so they have C − 1 dimensions.
        dimension = max(len(evidence.classes or ()) - 1, 1)
        self._lipschitz = evidence.loss.lipschitz or options.lipschitz
        self._final = _Checkpoint(None, self._lipschitz, dimension)
        self._enumerations: list[flips.Enumeration] = []
        self._label_pairs = self._has_hypothesis = True
        self._stated: Terms = {}
        if options.vc_dimension and not _vc_obstacle(evidence):
            self._stated["vc"] = np.array([vc_information_bound(options.vc_dimension, n=options.n)])

    def add(self, trainings: Trainings) -> None:
        spec, terms = self._evidence.spec, self._stated
        for checkpoint, earlier in zip(self._earlier, trainings.earlier, strict=True):
            checkpoint.add(*_estimate_and_floor(earlier, spec))
        if spec.exact:
            self._enumerations.append(flips.enumerate_splits(trainings))
            terms = terms | self._enumerations[-1].terms
        estimate, floor = _estimate_and_floor(trainings, spec)
        self._final.add(_Estimate(estimate.terms | terms, estimate.train_loss), floor)
        self._flips.add(trainings)
        self._label_pairs &= has_label_pairs(trainings)
        self._has_hypothesis &= trainings.hypotheses is not None

    def finish(self, found: Found) -> BoundFindings:
        evidence, replicates = self._evidence, []
        if self._flips:
            mean, replicates = self._flips.mean(), self._flips.replicates()
            self._final.add_flips(mean, self._flips.by_supersample(), replicates)
        else:
            each = joined([{k: v[None] for k, v in e.terms.items()} for e in self._enumerations])
            mean = {name: values.mean(axis=0) for name, values in each.items()}
        reasons = _obstacles(
            evidence,
            has_flips=bool(self._flips),
            has_hypothesis=self._has_hypothesis,
            has_lipschitz=bool(self._lipschitz),
        )
        exact = evidence.spec.exact and "repeatable" not in evidence.failed_checks
        tables = [
            checkpoint.tables(exact=exact, label_pairs=self._label_pairs, reasons=reasons)
            for checkpoint in (*self._earlier, self._final)
        ]
        gap, gradient = found.of(LossFindings).gap, tables[-1].bounds.get("gradient")
        # At twice the interval's reach, chance will not do it.
        if gradient and gap.interval and gradient.gap < 2 * gap.interval[0] - gap.mean:
            for table in tables:
                del table.bounds["gradient"]
                table.not_applicable["gradient"] = _BELOW_THE_GAP
        found.warnings += self._cautions(tables[-1].bounds, gap.mean)
        epochs = zip(
            evidence.manifest.checkpoints, found.of(LossTally).by_checkpoint, tables, strict=True
        )
        squares = mean.get("stability")
        return BoundFindings(
            **vars(tables[-1]),
            stability=None if squares is None else flips.stability_constants(squares, replicates),
            exact=flips.exact_figures(self._enumerations) if self._enumerations else None,
            by_epoch=[
                EpochFigures(
                    epoch,
                    **vars(sides.losses()),
                    bounds={name: each for name, each in table.bounds.items() if name in BY_EPOCH},
                )
                for epoch, sides, table in epochs
                if epoch is not None
            ],
        )

    def _cautions(self, bounds: dict[str, Bound], gap: float) -> Iterator[Caution]:
        tightest, stated = bounds[HEADLINE[-1]], bounds.get("vc")
        if tightest.gap > 0 and tightest.noise_floor >= MOSTLY_NOISE * tightest.gap:
            yield about_run.MostlyNoiseFloor(rounded_up(tightest.gap), tightest.noise_floor)
        if stated and gap > stated.gap:
            yield about_run.VcContradicted(gap, rounded_up(stated.gap))
        if self._flips and not self._flips.mean()["predictions_erasure"].any():
            yield about_run.NoFlipChanged(len(self._flips))


@dataclass(frozen=True)
class _Estimate:
    terms: Terms  # from one supersample
    train_loss: Values  # of each pair


def _estimate_and_floor(trainings: Trainings, spec: RunSpec) -> tuple[_Estimate, _Estimate | None]:
    """Each pair's information; and the same with shuffled coins, where the truth is 0."""
    codes = None
    if has_label_pairs(trainings):
        # Numbered as they appear, so that the classes' names cannot move even a last bit.
        codes = pd.factorize(trainings.outputs.ravel())[0].astype(trainings.outputs.dtype)
        codes = codes.reshape(trainings.pair_losses.shape)

    def estimate(coins: NDArray[np.bool_]) -> _Estimate:
        losses, difference = loss_information(coins, trainings.pair_losses)
        predictions = losses if codes is None else outcome_information(coins, codes)
        terms = {"predictions": predictions, "losses": losses, "difference": difference}
        return _Estimate(terms, trainings.train_losses(coins).mean(axis=0))

    real = estimate(trainings.coins)
    if trainings.gradients is not None:  # the mean over splits stays inside the root
        real.terms["gradients"] = trainings.gradients.mean(axis=0)
    if spec.exact:
        return real, None
    generator = np.random.default_rng((spec.seed, trainings.supersample))
    shuffles = [
        estimate(shuffle_in_blocks(trainings.coins, trainings.blocks, generator))
        for _ in range(min(_MOST_SHUFFLES, -(-_PAIRS_FOR_FLOOR // spec.n)))
    ]
    train_loss = np.concatenate([each.train_loss for each in shuffles])
    return real, _Estimate(joined([e.terms for e in shuffles]), train_loss)


@dataclass
class _Values:
    values: list[float] = field(default_factory=list)  # one for each supersample
    floors: list[float] = field(default_factory=list)
    nats: list[float] = field(default_factory=list)
    pooled: float | None = None  # replaces the mean of `values`
    standard_error: float | None = None
    variance: float = 0  # of the sum of `values`, where each rests on a sample of the pairs


class _Checkpoint:
    """Collects each bound's value on one supersample after another."""

    def __init__(
        self, names: Sequence[str] | None, lipschitz: float | None = None, dimension: int = 1
    ) -> None:
        self._entries = [entry for entry in CATALOGUE if names is None or entry.name in names]
        self._lipschitz, self._dimension = lipschitz, dimension
        self._tallies: defaultdict[str, _Values] = defaultdict(_Values)
        self._supersamples = 0
        self._interpolates = True
        self._n = 0

    def add(self, estimate: _Estimate, floor: _Estimate | None) -> None:
        self._supersamples += 1
        self._interpolates &= not estimate.train_loss.any()
        self._n = len(estimate.train_loss)
        for entry in self._usable(estimate.terms):
            tally = self._tallies[entry.name]
            tally.values.append(self._value(entry, estimate.terms, estimate.train_loss))
            tally.nats.append(float(estimate.terms[entry.term].mean()))
            if floor and entry.term in floor.terms:
                tally.floors.append(self._value(entry, floor.terms, floor.train_loss))
            if entry.term == "gradients" and (seen := len(estimate.terms[entry.term])) < self._n:
                roots = sqrt_gap_bound(estimate.terms[entry.term])
                tally.variance += float(np.var(roots, ddof=1)) * (1 / seen - 1 / self._n)
                tally.standard_error = tally.variance**0.5 / self._supersamples

    def add_flips(self, mean: Terms, by_supersample: list[Terms], replicates: list[Terms]) -> None:
        """Flips are too few to take a root for each pair or supersample: it would come out low.

        So their mean goes inside the root, which by concavity can only raise the bound.
        """
        unused = np.zeros(self._n)
        for entry in self._usable(mean):
            tally = self._tallies[entry.name]
            tally.pooled = self._value(entry, mean, unused)
            tally.nats = [float(mean[entry.term].mean())]
            tally.values = [self._value(entry, each, unused) for each in by_supersample]
            if np.isfinite(tally.pooled) and replicates:
                spread = np.std([self._value(entry, each, unused) for each in replicates], ddof=1)
                tally.standard_error = float(spread)

    def _usable(self, terms: Terms) -> list[Entry]:
        return [
            entry
            for entry in self._entries
            if entry.term in terms and (entry.term != "stability" or self._lipschitz)
        ]

    def _value(self, entry: Entry, terms: Terms, train_loss: Values) -> float:
        context = Context(train_loss, self._lipschitz, self._dimension)
        return float(entry.form.formula(terms[entry.term], context))

    def tables(self, *, exact: bool, label_pairs: bool, reasons: dict[str, str]) -> BoundTables:
        tables = BoundTables({}, {}, {})
        for entry in self._entries:
            tally = self._tallies[entry.name]
            if reason := self._obstacle(entry, tally, reasons):
                tables.not_applicable[entry.name] = reason
                continue
            value = float(np.mean(tally.values)) if tally.pooled is None else tally.pooled
            std, error = float(np.std(tally.values)), tally.standard_error
            information = _information(entry.term, label_pairs)
            nats = None if entry.term == "stability" else float(np.mean(tally.nats))
            kind = "stated" if entry.term == "vc" else "exact" if exact else "estimate"
            if entry.form.bounds == "gap":
                floor = float(np.mean(tally.floors or [0.0]))
                tables.bounds[entry.name] = Bound(
                    value, std, floor, error, information, nats, entry.form.title, kind,
                    entry.source,
                )  # fmt: skip
            else:
                tails = [
                    {"epsilon": width, "probability": float(tail_bound(value, epsilon=width))}
                    for width in TAIL_WIDTHS
                ]
                tables.squared_gap_bounds[entry.name] = SquaredGapBound(
                    value, std, error, information, nats, kind, entry.source, tails
                )
        return tables

    def _obstacle(self, entry: Entry, tally: _Values, reasons: dict[str, str]) -> str | None:
        if tally.pooled is None and len(tally.values) < self._supersamples:
            return reasons[entry.term]
        if entry.form.needs_zero_train_loss and not self._interpolates:
            return "The training loss is not always 0."
        if not np.isfinite(tally.values).all():
            return "Infinite: a flip makes possible a label that had probability 0."
        return None


def _information(term: str, label_pairs: bool) -> str:
    name = TERMS[term][0]
    if term in ("predictions", "predictions_erasure") and not label_pairs:
        return name.replace("predictions", "rounded losses")
    return name


def _vc_obstacle(evidence: Evidence) -> str | None:
    if evidence.classes is None or len(evidence.classes) != 2:
        return "The VC dimension is for two classes."
    if evidence.groups is not None:
        return "The theorem counts predictions on 2n rows, and groups have more."
    if evidence.loss_of_scores:
        return "The VC dimension limits the labels, and this loss reads the probabilities."
    if evidence.spec.draw_labels:
        return "Labels drawn at random do not come from a class of that VC dimension."
    return None


def _obstacles(
    evidence: Evidence, *, has_flips: bool, has_hypothesis: bool, has_lipschitz: bool
) -> dict[str, str]:
    """For each term, the reason to give if it turns out to be missing."""
    has = {"flips": has_flips or evidence.spec.exact, "exact": evidence.spec.exact}
    reasons = {term: _NEEDS[needs] for term, (_, needs) in TERMS.items()}
    for term, (_, needs) in TERMS.items():
        if term.startswith("weights") and has[needs]:
            reasons[term] = (
                "Two trainings have the same hypothesis() and different predictions."
                if has_hypothesis
                else "The model has no hypothesis() to compare."
            )
        elif term.startswith("law") and evidence.loss_of_scores:
            reasons[term] = "Needs a loss of drawn labels, and this one reads the probabilities."
        elif term.startswith("law") and has[needs]:
            reasons[term] = (
                "Needs the law of the prediction that is scored: draw the labels from the class "
                "probabilities (--draw-labels or draw_labels=True)."
            )
    if evidence.classes and not evidence.loss_of_scores:
        reasons["stability"] = (
            "Needs real predictions and a Lipschitz loss, and these are labels. A loss of the "
            "probabilities has them, such as --loss brier or loss='brier'."
        )
    elif evidence.groups is not None:
        reasons["stability"] = "Needs one prediction for each side of a pair, not a group's."
    elif has["flips"] and evidence.classes and has_lipschitz:
        reasons["stability"] = (
            "Needs every class's probability (--keep-scores or keep_scores=True)."
        )
    elif has["flips"]:
        reasons["stability"] = "Needs the loss's Lipschitz constant (--lipschitz or lipschitz=)."
    reasons["gradients"] = evidence.no_gradients or NO_SGLD
    reasons["vc"] = _vc_obstacle(evidence) or reasons["vc"]
    return reasons
