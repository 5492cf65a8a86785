"""Each guarantee fails no more often than δ allows, where the true risk is known.

A row is one of finitely many points, with a known chance of each label, and the network has a
weight for each point and class. It can memorize, and its risk has a closed form.
"""

from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch
from certificates.stored import tensors
from scipy import stats
from support import certify
from torch import nn

from genbound.certificates import ledger
from genbound.learners import TorchLearner

DELTA = 0.2


def failures(method, seed, *, points, rows):
    generator = np.random.default_rng(seed)
    chance = np.where(np.arange(points) % 2, 0.9, 0.1)
    drawn = generator.integers(points, size=rows)
    X, y = np.eye(points, dtype=np.float32)[drawn], generator.random(rows) < chance[drawn]
    learner = TorchLearner(
        partial(nn.Linear, points, 2, bias=False),
        epochs=2,
        batch_size=rows,
        optimizer=partial(torch.optim.SGD, lr=2 * points),
    )
    certificate = certify(learner, X, y, method=method, delta=DELTA, sigma=0.3, seed=seed)
    result = certificate.to_dict()
    # These rows are independent, so only a bound that is too low may be withheld.
    assert result["doubts"] in ([], ["contradicts_heldout"])

    def risk(name, sigma=1e-30):
        no, yes = tensors(certificate, name)["weight"].astype(float)
        says_yes = stats.norm.cdf((yes - no) / (sigma * 2**0.5))
        return np.mean(says_yes * (1 - chance) + (1 - says_yes) * chance)

    randomized, draw = risk("posterior", result["sigma"]), result["single_draw"]
    tested = risk("prior") if method == "self" else randomized
    bound = result["risk_bound"] or 0  # one that its held-out rows contradict has failed too
    failed = {
        "certificate": bound < randomized,
        "withheld": result["withheld"],
        "held-out guarantee": (result["heldout_guarantee"]["risk"] or 0) < tested,
        "single draw": not result["withheld"] and draw["risk_bound"] < risk("draw"),
        "informative": bound < 0.5,
    }
    if method == "paired":
        failed["single draw, held out"] = (draw["heldout_guarantee"]["risk"] or 0) < risk("draw")
    return Counter(name for name, happened in failed.items() if happened)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["paired", "self"])
def test_coverage(method):
    sets = 200
    count = sum(
        (failures(method, seed, points=(4, 20, 300)[seed % 3], rows=800) for seed in range(sets)),
        Counter(),
    )
    assert count.pop("informative") > sets / 4
    assert count["withheld"] <= 2
    assert max(count.values(), default=0) <= stats.binom.ppf(0.999, sets, DELTA), count


@pytest.mark.slow
@pytest.mark.parametrize("broken", [False, True])
def test_leaving_k_out_is_caught(monkeypatch, broken):
    if broken:
        monkeypatch.setattr(ledger, "gaussian_kl", lambda distance, sigma, *_: 0 * sigma)
    sets = 8
    count = sum(
        (failures("paired", seed, points=2000, rows=1200) for seed in range(sets)), Counter()
    )
    assert (count["certificate"] > stats.binom.ppf(0.999, sets, DELTA)) == broken
    assert bool(count["withheld"]) == broken
