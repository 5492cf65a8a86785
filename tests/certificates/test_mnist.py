"""genbound's own recipes were developed on MNIST, so there they give estimates."""

import json
import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from support import certify, summary
from torch import nn

import genbound
from genbound.learners import TorchLearner

CHARGED = Path(__file__).parents[1] / "fixtures" / "certificate-2-charged"
IMAGES = np.random.default_rng(0).integers(256, size=(120, 28, 28), dtype=np.uint8)
LABELS = np.arange(120) % 2
needs_mnist = pytest.mark.skipif(
    not any(Path(os.environ.get("GENBOUND_DATA", "no data")).glob("mnist/train-*")),
    reason="needs mnist under GENBOUND_DATA",
)


def linear():
    return nn.Sequential(nn.Flatten(), nn.LazyLinear(10))


@needs_mnist
@pytest.mark.parametrize(("model", "method"), [(linear, "paired"), ("fcnn", "self")])
def test_a_recipe_of_genbounds_gives_an_estimate_with_no_charge(model, method):
    made = certify(model, "mnist", n=200, epochs=1, method=method)
    result = made.to_dict()
    assert made.kind == result["heldout_guarantee"]["kind"] == "estimate"
    assert 0 < made.risk_bound <= 1
    assert "the recipe was developed on these rows" in made.statement
    assert max(line["choices"] for line in result["ledger"]) == 13
    assert "ith probability 95" not in str(made)
    assert "ith probability at least" not in str(made)


@needs_mnist
def test_a_recipe_of_the_users_keeps_its_guarantee():
    assert certify(TorchLearner(linear, epochs=1), "mnist", n=200).kind == "guarantee"


@needs_mnist
def test_a_run_of_a_preset_gives_an_estimate_too():
    found = summary("fcnn", "mnist", n=50, epochs=1, supersamples=1, splits=2).heldout_guarantee
    assert (found.kind, found.doubts) == ("estimate", [])
    assert "With probability" not in found.statement


@pytest.mark.parametrize(("images", "listed"), [(IMAGES, True), (IMAGES[:, :20], False)])
@pytest.mark.parametrize("method", ["paired", "holdout"])
def test_images_that_could_be_mnist_add_an_assumption(images, listed, method):
    result = partial(certify, "fcnn", epochs=1, method=method)(images, LABELS).to_dict()
    assert result["kind"] == "guarantee"
    assert any("not MNIST's" in each for each in result["assumptions"]) == listed


def test_a_stored_certificate_opens_with_its_stored_ledger():
    then, now = json.loads((CHARGED / "summary.json").read_text()), genbound.load(CHARGED).to_dict()
    assert now["ledger"] == then["ledger"]
    assert now["ledger"][-1]["choices"] == 13 * 10**30
    assert (now["risk_bound"], now["kind"]) == (pytest.approx(then["risk_bound"]), "estimate")
