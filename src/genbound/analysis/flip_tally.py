"""Sampled flips: their mean over a run, and its sampling error."""

from dataclasses import dataclass, field

import numpy as np

from genbound.analysis.evidence import Evidence, Outcomes
from genbound.analysis.flips import flip_terms, joined
from genbound.bounds.catalogue import Values

Terms = dict[str, Values]
_REPLICATES = 200


@dataclass
class FlipTally:
    _by_supersample: list[Terms] = field(default_factory=list)
    _bases: list[tuple[int, int]] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self._bases)

    def add(self, evidence: Evidence, splits: Outcomes) -> None:
        parts = []
        for flip, result in evidence.flips.items():
            flipped = evidence.outcomes({flip: result})
            base, only = np.array([flip.base]), np.array([0])
            parts.append(flip_terms(splits, base, flipped, only, flip.flipped))
            self._bases.append((flip.supersample, flip.base))
        if parts:
            self._by_supersample.append(joined(parts))

    def mean(self) -> Terms:
        return _means(joined(self._by_supersample))

    def by_supersample(self) -> list[Terms]:
        return [_means(terms) for terms in self._by_supersample]

    def replicates(self) -> list[Terms]:
        """Bootstrap means. Flips of one split are alike, so they are resampled together."""
        cluster = np.unique(self._bases, axis=0, return_inverse=True)[1].ravel()
        count = int(cluster.max()) + 1
        if count < 2:
            return []
        terms = {k: v for k, v in joined(self._by_supersample).items() if np.isfinite(v).all()}
        draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _REPLICATES)
        return [
            {
                name: np.average(values, axis=0, weights=draw[cluster])
                for name, values in terms.items()
            }
            for draw in draws
        ]


def _means(terms: Terms) -> Terms:
    return {name: values.mean(axis=0) for name, values in terms.items()}


def stability_constants(
    squares: Values, replicates: list[Terms]
) -> dict[str, dict[str, float | None]]:
    """β, β₁ and β₂: the root mean squared change on the replaced, a fresh and a training row."""
    roots = np.sqrt([each["stability"] for each in replicates if "stability" in each])
    return {
        name: {
            "value": float(np.sqrt(squares[place])),
            "standard_error": float(roots[:, place].std(ddof=1)) if len(roots) else None,
        }
        for place, name in enumerate(("beta", "beta_test", "beta_train"))
    }
