"""Apply the catalogue to the terms that a run yields. What does not apply gets its reason."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from genbound.analysis.records import Bound, SquaredGapBound
from genbound.analysis.samplewise import Estimate
from genbound.bounds import tail_bound
from genbound.bounds.catalogue import CATALOGUE, TERMS, Context, Entry, Values

TAIL_WIDTHS = (0.1, 0.25, 0.5)


@dataclass
class _Tally:
    values: list[float] = field(default_factory=list)  # one for each supersample
    floors: list[float] = field(default_factory=list)
    nats: list[float] = field(default_factory=list)
    pooled: float | None = None  # replaces the mean of `values`
    standard_error: float | None = None


@dataclass(frozen=True)
class Tables:
    bounds: dict[str, Bound]
    squared: dict[str, SquaredGapBound]
    not_applicable: dict[str, str]


class BoundTally:
    """Collects each bound's value on one supersample after another."""

    def __init__(self, names: Sequence[str] | None = None, lipschitz: float | None = None) -> None:
        self._entries = [entry for entry in CATALOGUE if names is None or entry.name in names]
        self._lipschitz = lipschitz
        self._tallies: defaultdict[str, _Tally] = defaultdict(_Tally)
        self._supersamples = 0
        self._interpolates = True
        self._n = 0

    def add(self, estimate: Estimate, floor: Estimate | None) -> None:
        self._supersamples += 1
        self._interpolates &= not estimate.train_loss.any()
        self._n = len(estimate.train_loss)
        for entry in self._usable(estimate.terms):
            tally = self._tallies[entry.name]
            tally.values.append(self._value(entry, estimate.terms, estimate.train_loss))
            tally.nats.append(float(estimate.terms[entry.term].mean()))
            if floor and entry.term in floor.terms:
                tally.floors.append(self._value(entry, floor.terms, floor.train_loss))

    def add_flips(
        self, mean: dict[str, Values], by_supersample: list[dict[str, Values]],
        replicates: list[dict[str, Values]],
    ) -> None:  # fmt: skip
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

    def _usable(self, terms: dict[str, Values]) -> list[Entry]:
        return [
            entry
            for entry in self._entries
            if entry.term in terms and (entry.term != "stability" or self._lipschitz)
        ]

    def _value(self, entry: Entry, terms: dict[str, Values], train_loss: Values) -> float:
        return float(entry.form.formula(terms[entry.term], Context(train_loss, self._lipschitz)))

    def tables(self, *, exact: bool, label_pairs: bool, reasons: dict[str, str]) -> Tables:
        tables = Tables({}, {}, {})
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
                tables.squared[entry.name] = SquaredGapBound(
                    value, std, error, information, nats, kind, entry.source, tails
                )
        return tables

    def _obstacle(self, entry: Entry, tally: _Tally, reasons: dict[str, str]) -> str | None:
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
