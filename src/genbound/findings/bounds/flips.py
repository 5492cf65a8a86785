"""The terms that compare two trainings which share a seed and differ in one coin.

Such a pair of trainings is a flip. A run may sample some flips, and an exact run holds them all.

A coin picks which row of a pair trains, and a term is an amount of information about the coins. An
"erasure" term is what the outputs tell of one coin when all other coins are known. A "law" is a
model's class probabilities, and a hypothesis is a hash of the fitted model.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import rel_entr

from genbound.bounds import erasure_information_bound, heldout_squared_gap_bound, sqrt_gap_bound
from genbound.evidence.paired import PairedTrainings
from genbound.findings.bounds.terms import Terms, has_label_pairs, joined
from genbound.information.exact import labels, subset_information
from genbound.information.samplewise import loss_information
from genbound.stats.arrays import Codes, Floats

TAIL_WIDTHS = (0.1, 0.25, 0.5)  # the sizes of gap whose chance of being reached is reported
_REPLICATES = 200  # bootstrap samples, for a standard error
# The terms that are averaged over the flipped pairs. Any other keeps a value for each pair.
_SUMMED = ("predictions_erasure_sum", "law_erasure_sum", "stability")


def flip_terms(
    before: PairedTrainings, lines: Codes, after: PairedTrainings, flipped_lines: Codes, pair: int
) -> Terms:
    """Return each term's value for some flips of one pair's coin, as (flips, 1) or (flips, 3).

    The mean over flips of random pairs is the term itself, with sums over pairs scaled by n.

    A flip that changes an output reveals the coin, which is log 2 nats. A term whose name ends in
    "_sum" looks at all rows, and "predictions_erasure" and "law_erasure" at the flipped pair's
    alone. "stability" is the mean squared change of a real prediction: on that pair, on the other
    held-out rows, and on the other training rows.

    Args:
        before: the trainings before the flips, which stand at its `lines`.
        after: the trainings after the flips, which stand at its `flipped_lines`.
        pair: the pair whose coin was flipped.
    """
    n, in_pair = before.coins.shape[1], before.slots // 2 == pair
    changed = before.outputs[lines] != after.outputs[flipped_lines]
    terms: Terms = {"predictions_erasure_sum": n * math.log(2) * changed.any(axis=1)}
    if has_label_pairs(before):
        terms["predictions_erasure"] = math.log(2) * changed[:, in_pair].any(axis=1)
    else:
        both = np.stack([before.pair_losses[lines, pair], after.pair_losses[flipped_lines, pair]])
        sides = np.tile([[False], [True]], len(lines))
        terms["predictions_erasure"] = loss_information(sides, both)[0]
    if before.hypotheses is not None and after.hypotheses is not None:
        moved = (before.hypotheses[lines] != after.hypotheses[flipped_lines]).any(axis=1)
        # A hypothesis that stays while the predictions change is not the whole hypothesis.
        if not (changed.any(axis=1) & ~moved).any():
            terms["weights_erasure"] = math.log(2) * moved
    laws, flipped_laws = before.probabilities, after.probabilities
    if laws is not None and flipped_laws is not None and not before.loss_of_scores:
        one, other = _normalized(laws[lines]), _normalized(flipped_laws[flipped_lines])
        forward = np.maximum(rel_entr(one, other).sum(axis=2), 0)
        reverse = np.maximum(rel_entr(other, one).sum(axis=2), 0)
        by_row = np.asarray(erasure_information_bound(forward, reverse))
        terms["law_erasure"] = by_row[:, in_pair].sum(axis=1)
        terms["law_erasure_sum"] = n * by_row.sum(axis=1)
    terms = {name: values[:, None] for name, values in terms.items()}
    points, flipped_points = _points(before), _points(after)
    if points is not None and flipped_points is not None and not before.grouped:
        moves = points[lines].astype(np.float64) - flipped_points[flipped_lines]
        squares, trained = (moves**2).sum(axis=2), before.trained[lines]
        kinds = (np.broadcast_to(in_pair, squares.shape), ~in_pair & ~trained, ~in_pair & trained)
        terms["stability"] = np.stack([squares.mean(axis=1, where=rows) for rows in kinds], axis=1)
    return terms


def _points(trainings: PairedTrainings) -> NDArray[Any] | None:
    """Return the real predictions that the loss reads, as (trainings, rows, coordinates)."""
    if trainings.loss_of_scores:
        return trainings.probabilities
    return trainings.outputs[..., None] if trainings.outputs.dtype.kind == "f" else None


def _normalized(laws: NDArray[np.float32]) -> Floats:
    """Return the class probabilities in float64, rescaled so that each row's sum to 1."""
    exact = laws.astype(np.float64)
    return np.asarray(exact / exact.sum(axis=2, keepdims=True))


@dataclass
class SampledFlips:
    """The mean of each term over a run's flips, and its sampling error."""

    _by_supersample: list[Terms] = field(default_factory=list)
    _bases: list[tuple[int, int]] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self._bases)

    def add(self, trainings: PairedTrainings) -> None:
        """Add the flips of one supersample."""
        parts = []
        for base, pair, flipped in trainings.flips:
            parts.append(flip_terms(trainings, np.array([base]), flipped, np.array([0]), pair))
            self._bases.append((trainings.supersample, base))
        if parts:
            self._by_supersample.append(joined(parts))

    def mean(self) -> Terms:
        """Return each term's mean over all flips."""
        return means(joined(self._by_supersample))

    def by_supersample(self) -> list[Terms]:
        """Return each term's mean within each supersample."""
        return [means(terms) for terms in self._by_supersample]

    def replicates(self) -> list[Terms]:
        """Return bootstrap means. Flips of one split are alike, so they are resampled together."""
        cluster = np.unique(self._bases, axis=0, return_inverse=True)[1].ravel()
        count = int(cluster.max()) + 1
        if count < 2:
            return []
        terms = joined(self._by_supersample)
        terms = {name: values for name, values in terms.items() if np.isfinite(values).all()}
        draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), _REPLICATES)
        return [
            {
                name: np.average(values, axis=0, weights=draw[cluster])
                for name, values in terms.items()
            }
            for draw in draws
        ]


def means(terms: Terms) -> Terms:
    """Average each term over its first axis."""
    return {name: values.mean(axis=0) for name, values in terms.items()}


def stability_constants(
    squares: Floats, replicates: list[Terms]
) -> dict[str, dict[str, float | None]]:
    """Return β, β₁ and β₂, with standard errors from the bootstrap `replicates`.

    They are the root mean squared change of a prediction when one training row is replaced: on
    that row, on a fresh row, and on another training row.
    """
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
    """What all 2^n splits of one supersample give.

    Attributes:
        terms: the exact terms.
        by_m: the square-root bounds that take m = 1, ..., n pairs together.
        gaps: each split's held-out loss minus its training loss.
    """

    terms: Terms
    by_m: Terms
    gaps: Floats


def enumerate_splits(trainings: PairedTrainings) -> Enumeration:
    """Compute the terms of an exact run, in which coin i of split s is bit i of s.

    `subsets` has the information about each subset of the coins: in the predictions ("fcmi"), and
    in the fitted model ("cmi"). Subsets are numbered by their bits too, so the last is all the
    coins. Every two splits that differ in one coin make a flip.
    """
    n = trainings.coins.shape[1]
    splits = np.arange(2**n)
    pair_of_row = trainings.slots // 2
    by_pair = np.stack([labels(trainings.outputs[:, pair_of_row == i]) for i in range(n)], 1)
    subsets = {"fcmi": subset_information(by_pair)}
    terms = {"predictions_joint": subsets["fcmi"][-1:]}

    flips = []
    for pair in range(n):
        zeros = splits[splits >> pair & 1 == 0]
        each = flip_terms(trainings, zeros, trainings, zeros | 1 << pair, pair)
        flips.append(means(each))
    for name, values in joined(flips, np.stack).items():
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


def _weight_information(trainings: PairedTrainings, by_pair: Any) -> Floats | None:
    """Return what the hypothesis tells of each subset of the coins.

    It is None unless there is a hypothesis, and the hypothesis decides the predictions.
    """
    if trainings.hypotheses is None:
        return None
    hypotheses = labels(trainings.hypotheses)
    with_predictions = labels(np.column_stack([hypotheses, by_pair]))
    if len(np.unique(with_predictions)) > len(np.unique(hypotheses)):
        return None
    return subset_information(hypotheses)


def exact_figures(enumerations: list[Enumeration]) -> dict[str, Any]:
    """Return the figures that only an exact run has, averaged over its supersamples.

    `by_m` has the bounds that take m pairs together. The others are the true mean squared gap over
    all splits, the bound on it, and how often the gap reaches each of a few sizes.
    """
    by_m = joined([each.by_m for each in enumerations], np.stack)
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
