"""Exact values, from all 2^n splits of a supersample. Split s has bit i of s as coin i."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from genbound.analysis.evidence import Outcomes
from genbound.analysis.flips import flip_terms, joined
from genbound.analysis.tables import TAIL_WIDTHS
from genbound.bounds import heldout_squared_gap_bound, sqrt_gap_bound
from genbound.bounds.catalogue import Values
from genbound.information.exact import labels, subset_information

_SUMMED = ("predictions_erasure_sum", "law_erasure_sum", "stability")


@dataclass(frozen=True)
class Enumeration:
    terms: dict[str, Values]
    by_m: dict[str, Values]  # the square-root bound for m = 1, ..., n
    gaps: Values  # of each split


def enumerate_splits(outcomes: Outcomes) -> Enumeration:
    n = outcomes.coins.shape[1]
    splits = np.arange(2**n)
    pair_of_row = outcomes.supersample.slots >> 1
    by_pair = np.stack([labels(outcomes.predictions[:, pair_of_row == i]) for i in range(n)], 1)
    subsets = {"fcmi": subset_information(by_pair)}
    terms = {"predictions_joint": subsets["fcmi"][-1:]}

    flips = []
    for pair in range(n):
        zeros = splits[splits >> pair & 1 == 0]
        each = flip_terms(outcomes, zeros, outcomes, zeros | 1 << pair, pair)
        flips.append({name: values.mean(axis=0, keepdims=True) for name, values in each.items()})
    for name, values in joined(flips).items():
        terms[name] = values.mean(axis=0) if name in _SUMMED else values[:, 0]

    terms_of_weights = _weight_information(outcomes, by_pair)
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
    gaps = outcomes.train_losses(~outcomes.coins) - outcomes.train_losses(outcomes.coins)
    return Enumeration(terms, by_m, gaps.mean(axis=1))


def _weight_information(outcomes: Outcomes, by_pair: Any) -> Values | None:
    """None unless there is a hypothesis, and it fixes the predictions."""
    if outcomes.hypotheses is None:
        return None
    hypotheses = labels(outcomes.hypotheses)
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
