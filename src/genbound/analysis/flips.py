"""The terms that need trainings which share a seed and differ in one coin: sampled flips, and
exact runs, which hold them all."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import rel_entr

from genbound.bounds import erasure_information_bound, heldout_squared_gap_bound, sqrt_gap_bound
from genbound.bounds.catalogue import Values
from genbound.information.exact import labels, subset_information
from genbound.information.samplewise import loss_information
from genbound.runs.evidence import Trainings

Lines = NDArray[np.intp]
Terms = dict[str, Values]  # by their names in the catalogue
TAIL_WIDTHS = (0.1, 0.25, 0.5)
_REPLICATES = 200
_SUMMED = ("predictions_erasure_sum", "law_erasure_sum", "stability")


def has_label_pairs(trainings: Trainings) -> bool:
    """Whether a pair's outputs are two labels. Real numbers and groups never repeat."""
    return trainings.outputs.dtype.kind != "f" and not trainings.grouped


def flip_terms(a: Trainings, in_a: Lines, b: Trainings, in_b: Lines, pair: int) -> Terms:
    """Each term's value, (flips, 1) or (flips, 3), for flips of one pair's coin.

    The mean over flips of random pairs is the term itself, with sums over pairs scaled by n.
    """
    n = a.coins.shape[1]
    own = a.slots >> 1 == pair
    before, after = a.outputs[in_a], b.outputs[in_b]
    changed = before != after
    terms: Terms = {"predictions_erasure_sum": n * math.log(2) * changed.any(axis=1)}
    if has_label_pairs(a):
        terms["predictions_erasure"] = math.log(2) * changed[:, own].any(axis=1)
    else:
        both = np.stack([a.pair_losses[in_a, pair], b.pair_losses[in_b, pair]])
        sides = np.tile([[False], [True]], len(in_a))
        terms["predictions_erasure"] = loss_information(sides, both)[0]
    if a.hypotheses is not None and b.hypotheses is not None:
        moved = (a.hypotheses[in_a] != b.hypotheses[in_b]).any(axis=1)
        # A hypothesis that stays while the predictions change is not the whole hypothesis.
        if not (changed.any(axis=1) & ~moved).any():
            terms["weights_erasure"] = math.log(2) * moved
    if a.laws is not None and b.laws is not None and not a.loss_of_scores:
        one, other = _normalized(a.laws[in_a]), _normalized(b.laws[in_b])
        forward, reverse = (
            np.maximum(rel_entr(p, q).sum(axis=2), 0) for p, q in ((one, other), (other, one))
        )
        by_row = np.asarray(erasure_information_bound(forward, reverse))
        terms["law_erasure"] = by_row[:, own].sum(axis=1)
        terms["law_erasure_sum"] = n * by_row.sum(axis=1)
    terms = {name: values[:, None] for name, values in terms.items()}
    here, there = _points(a), _points(b)
    if here is not None and there is not None and not a.grouped:
        moves = here[in_a].astype(np.float64) - there[in_b]
        squares, trained = (moves**2).sum(axis=2), a.trained[in_a]
        places = (np.broadcast_to(own, squares.shape), ~own & ~trained, ~own & trained)
        terms["stability"] = np.stack([squares.mean(axis=1, where=at) for at in places], axis=1)
    return terms


def _points(trainings: Trainings) -> NDArray[Any] | None:
    """(trainings, rows, coordinates): the real predictions that the loss reads, if it reads any."""
    if trainings.loss_of_scores:
        return trainings.laws
    return trainings.predictions[..., None] if trainings.predictions.dtype.kind == "f" else None


def _normalized(laws: NDArray[np.float32]) -> Values:
    exact = laws.astype(np.float64)
    return np.asarray(exact / exact.sum(axis=2, keepdims=True))


def joined(parts: list[Terms]) -> Terms:
    """The terms that every part has, end to end."""
    names = [name for name in parts[0] if all(name in part for part in parts)] if parts else []
    return {name: np.concatenate([part[name] for part in parts]) for name in names}


@dataclass
class SampledFlips:
    """The mean of each term over a run's flips, and its sampling error."""

    _by_supersample: list[Terms] = field(default_factory=list)
    _bases: list[tuple[int, int]] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self._bases)

    def add(self, trainings: Trainings) -> None:
        parts = []
        for flip, flipped in trainings.flips.items():
            base, only = np.array([flip.base]), np.array([0])
            parts.append(flip_terms(trainings, base, flipped, only, flip.flipped))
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


@dataclass(frozen=True)
class Enumeration:
    terms: Terms
    by_m: Terms  # the square-root bound for m = 1, ..., n
    gaps: Values  # of each split


def enumerate_splits(trainings: Trainings) -> Enumeration:
    """Split s has bit i of s as coin i."""
    n = trainings.coins.shape[1]
    splits = np.arange(2**n)
    pair_of_row = trainings.slots >> 1
    by_pair = np.stack([labels(trainings.outputs[:, pair_of_row == i]) for i in range(n)], 1)
    subsets = {"fcmi": subset_information(by_pair)}
    terms = {"predictions_joint": subsets["fcmi"][-1:]}

    flips = []
    for pair in range(n):
        zeros = splits[splits >> pair & 1 == 0]
        each = flip_terms(trainings, zeros, trainings, zeros | 1 << pair, pair)
        flips.append({name: values.mean(axis=0, keepdims=True) for name, values in each.items()})
    for name, values in joined(flips).items():
        terms[name] = values.mean(axis=0) if name in _SUMMED else values[:, 0]

    terms_of_weights = _weight_information(trainings, by_pair)
    if terms_of_weights is None:
        terms.pop("weights_erasure", None)
    else:
        subsets["cmi"] = terms_of_weights
        terms["weights"] = terms_of_weights[1 << np.arange(n)]
        terms["weights_joint"] = terms_of_weights[-1:]

    sizes = np.bitwise_count(splits)
    by_m = {
        name: np.array([np.mean(sqrt_gap_bound(each[sizes == m], m=m)) for m in range(1, n + 1)])
        for name, each in subsets.items()
    }
    gaps = trainings.train_losses(~trainings.coins) - trainings.train_losses(trainings.coins)
    return Enumeration(terms, by_m, gaps.mean(axis=1))


def _weight_information(trainings: Trainings, by_pair: Any) -> Values | None:
    """None unless there is a hypothesis, and it fixes the predictions."""
    if trainings.hypotheses is None:
        return None
    hypotheses = labels(trainings.hypotheses)
    with_predictions = labels(np.column_stack([hypotheses, by_pair]))
    if len(np.unique(with_predictions)) > len(np.unique(hypotheses)):
        return None
    return subset_information(hypotheses)


def exact_figures(enumerations: list[Enumeration]) -> dict[str, Any]:
    by_m = joined([{name: row[None] for name, row in e.by_m.items()} for e in enumerations])
    n = by_m["fcmi"].shape[1]
    gaps = np.concatenate([each.gaps for each in enumerations])
    information = np.mean([each.terms["predictions_joint"] for each in enumerations])
    return {
        "by_m": [
            {"m": m + 1} | {name: float(values[:, m].mean()) for name, values in by_m.items()}
            for m in range(n)
        ],
        "heldout_squared_gap": float(np.mean(gaps**2)),
        "heldout_squared_gap_bound": float(heldout_squared_gap_bound(information, n=n)),
        "heldout_tails": [
            {"epsilon": width, "probability": float(np.mean(np.abs(gaps) >= width - 1e-12))}
            for width in TAIL_WIDTHS
        ],
    }
