"""What changes between two trainings that share a seed and differ in one coin."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy.special import rel_entr

from genbound.analysis.evidence import Outcomes
from genbound.bounds import erasure_information_bound
from genbound.bounds.catalogue import Values
from genbound.information.samplewise import loss_information

Lines = NDArray[np.intp]


def flip_terms(a: Outcomes, in_a: Lines, b: Outcomes, in_b: Lines, pair: int) -> dict[str, Values]:
    """Each term's value, (flips, 1) or (flips, 3), for flips of one pair's coin.

    The mean over flips of random pairs is the term itself, with sums over pairs scaled by n.
    """
    n = a.coins.shape[1]
    own = a.supersample.slots >> 1 == pair
    before, after = a.predictions[in_a], b.predictions[in_b]
    changed = before != after
    terms: dict[str, Values] = {"predictions_erasure_sum": n * math.log(2) * changed.any(axis=1)}
    if a.has_label_pairs:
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
    if a.laws is not None and b.laws is not None:
        one, other = _normalized(a.laws[in_a]), _normalized(b.laws[in_b])
        forward, reverse = (
            np.maximum(rel_entr(p, q).sum(axis=2), 0) for p, q in ((one, other), (other, one))
        )
        by_row = np.asarray(erasure_information_bound(forward, reverse))
        terms["law_erasure"] = by_row[:, own].sum(axis=1)
        terms["law_erasure_sum"] = n * by_row.sum(axis=1)
    terms = {name: values[:, None] for name, values in terms.items()}
    if before.dtype.kind == "f" and not a.grouped:
        squares, trained = (before - after) ** 2, a.trained[in_a]
        places = (np.broadcast_to(own, squares.shape), ~own & ~trained, ~own & trained)
        terms["stability"] = np.stack([squares.mean(axis=1, where=at) for at in places], axis=1)
    return terms


def _normalized(laws: NDArray[np.float32]) -> Values:
    exact = laws.astype(np.float64)
    return np.asarray(exact / exact.sum(axis=2, keepdims=True))


def joined(parts: list[dict[str, Values]]) -> dict[str, Values]:
    """The terms that every part has, end to end."""
    names = [name for name in parts[0] if all(name in part for part in parts)] if parts else []
    return {name: np.concatenate([part[name] for part in parts]) for name in names}
