"""Apply each bound's formula to the terms, and average the values over the supersamples.

A term is an amount of information, in nats, about the coins that pick which row of each pair
trains. A supersample is one draw of the pairs. A flip is a training that is repeated with one coin
changed.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from genbound.bounds import sqrt_gap_bound, tail_bound
from genbound.bounds.catalogue import CATALOGUE, TERMS, Ceiling, Context, Entry
from genbound.findings.bounds.flips import TAIL_WIDTHS
from genbound.findings.bounds.records import Bound, BoundTables, SquaredGapBound
from genbound.findings.bounds.terms import PairTerms, Terms
from genbound.stats.arrays import Floats


@dataclass
class _ValuesSoFar:
    """One bound's values, noise floors and nats, with an entry for each supersample.

    Attributes:
        overall: the value from all flips together, which replaces the mean of `values`.
        variance: of the sum of `values`, where each rests on a sample of the pairs.
    """

    values: list[float] = field(default_factory=list)
    floors: list[float] = field(default_factory=list)
    nats: list[float] = field(default_factory=list)
    overall: float | None = None
    standard_error: float | None = None
    variance: float = 0


class BoundTally:
    """Collects each bound's value on one supersample after another.

    Args:
        names: the bounds to evaluate, or None for all.
        lipschitz: the loss's Lipschitz constant, which the bounds from stability need.
        dimension: the number of coordinates of a real prediction, for the same bounds.
    """

    def __init__(
        self, names: Sequence[str] | None, lipschitz: float | None = None, dimension: int = 1
    ) -> None:
        """Pick the named bounds from the catalogue, and start with no values."""
        self._entries = [entry for entry in CATALOGUE if names is None or entry.name in names]
        self._lipschitz, self._dimension = lipschitz, dimension
        self._so_far: defaultdict[str, _ValuesSoFar] = defaultdict(_ValuesSoFar)
        self._supersamples = self._n = 0
        self._interpolates = True  # whether the training loss was always 0

    def add(self, estimate: PairTerms, floor: PairTerms | None) -> None:
        """Evaluate the bounds on one supersample's terms.

        `floor` has the same terms for shuffled coins, which give each bound's noise floor.
        """
        self._supersamples += 1
        self._interpolates &= not estimate.train_loss.any()
        self._n = len(estimate.train_loss)
        for entry in self._usable(estimate.terms):
            so_far, term = self._so_far[entry.name], estimate.terms[entry.term]
            so_far.values.append(self._value(entry, estimate))
            # The pooled information is at most the plug-in information.
            most = estimate.terms[(entry.ceiling or entry).term].mean()
            so_far.nats.append(float(min(term.mean(), most)))
            if floor and entry.term in floor.terms:
                so_far.floors.append(self._value(entry, floor))
            # Gradients are kept for only a sample of the pairs, which adds a sampling error.
            if entry.term == "gradients" and len(term) < self._n:
                spread = float(np.var(sqrt_gap_bound(term), ddof=1))
                so_far.variance += spread * (1 / len(term) - 1 / self._n)
                so_far.standard_error = so_far.variance**0.5 / self._supersamples

    def add_flips(self, mean: Terms, by_supersample: list[Terms], replicates: list[Terms]) -> None:
        """Add the terms from sampled flips: overall, for each supersample, and bootstrapped.

        A bound is a square root of its term. A pair or a supersample has so few flips that the mean
        of their roots would come out too low. So the root is taken of the mean over all flips,
        which can only raise the bound. The `replicates` give its standard error.
        """
        unused = np.zeros(self._n)  # No formula for these terms reads the training loss.
        for entry in self._usable(mean):
            so_far = self._so_far[entry.name]
            so_far.overall = self._value(entry, PairTerms(mean, unused))
            so_far.nats = [float(mean[entry.term].mean())]
            so_far.values = [self._value(entry, PairTerms(each, unused)) for each in by_supersample]
            if np.isfinite(so_far.overall) and replicates:
                values = [self._value(entry, PairTerms(each, unused)) for each in replicates]
                so_far.standard_error = float(np.std(values, ddof=1))

    def _usable(self, terms: Terms) -> list[Entry]:
        """Return the bounds that can be computed from these terms."""
        entries = [entry for entry in self._entries if entry.term in terms]
        return [entry for entry in entries if entry.term != "stability" or self._lipschitz]

    def _value(self, entry: Entry, estimate: PairTerms) -> float:
        """Return one bound's value for these terms.

        A pooled estimate is kept between the measured gap, which no true bound is below on average,
        and its `Ceiling`.
        """

        def evaluate(bound: Entry | Ceiling, train_loss: Floats) -> float:
            context = Context(train_loss, self._lipschitz, self._dimension)
            return float(bound.form.formula(estimate.terms[bound.term], context))

        if entry.ceiling is None:
            return evaluate(entry, estimate.train_loss)
        assert estimate.pooled is not None
        pooled = max(evaluate(entry, estimate.pooled.train_loss), estimate.pooled.gap)
        return min(pooled, evaluate(entry.ceiling, estimate.train_loss))

    def tables(self, *, exact: bool, label_pairs: bool, reasons: dict[str, str]) -> BoundTables:
        """Return every bound, or the reason why it does not apply.

        A bound's value is its mean over the supersamples, or its `overall` value from all flips. A
        bound on the squared gap also gives `tails`: limits on the chance that the gap reaches each
        of a few sizes.

        Args:
            exact: whether the terms were computed, and not estimated.
            label_pairs: whether a pair's predictions were used, and not its rounded losses.
            reasons: for each term, what to say if some supersample lacked it.
        """
        tables = BoundTables({}, {}, {})
        for entry in self._entries:
            so_far = self._so_far[entry.name]
            if reason := self._obstacle(entry, so_far, reasons):
                tables.not_applicable[entry.name] = reason
                continue
            value = float(np.mean(so_far.values)) if so_far.overall is None else so_far.overall
            information, _ = TERMS[entry.term]
            if entry.term in ("predictions", "predictions_erasure") and not label_pairs:
                information = information.replace("predictions", "rounded losses")
            kind = "exact" if exact else "estimate"
            common: dict[str, Any] = {
                "std": float(np.std(so_far.values)),
                "standard_error": so_far.standard_error,
                "information": information,
                "nats": None if entry.term == "stability" else float(np.mean(so_far.nats)),
                "kind": "stated" if entry.term == "vc" else kind,
                "source": entry.source,
            }
            if entry.form.bounds == "gap":
                floor, form = float(np.mean(so_far.floors or [0.0])), entry.form.title
                tables.bounds[entry.name] = Bound(value, noise_floor=floor, form=form, **common)
            else:
                tails = [
                    {"epsilon": width, "probability": float(tail_bound(value, epsilon=width))}
                    for width in TAIL_WIDTHS
                ]
                squared = SquaredGapBound(value, tails=tails, **common)
                tables.squared_gap_bounds[entry.name] = squared
        return tables

    def _obstacle(self, entry: Entry, so_far: _ValuesSoFar, reasons: dict[str, str]) -> str | None:
        """Return why this bound does not apply to the run, or None if it does."""
        if so_far.overall is None and len(so_far.values) < self._supersamples:
            return reasons[entry.term]
        if entry.form.needs_zero_train_loss and not self._interpolates:
            return "The training loss is not always 0."
        if not np.isfinite(so_far.values).all():
            return "Infinite: a flip makes possible a label that had probability 0."
        return None
