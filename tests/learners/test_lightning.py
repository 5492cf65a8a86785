"""A network that says itself how it trains is not trained in another way."""

import numpy as np
import pytest
from support import blobs, certify, run

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

from genbound import GenboundError  # noqa: E402
from genbound.learners import TorchLearner  # noqa: E402

X, Y = blobs(40)


class LightningModule(nn.Module):
    """Stands in for Lightning's base class, which has a stub of each method."""

    __module__ = "lightning.pytorch.core.module"

    def training_step(self, *arguments): ...

    def configure_optimizers(self): ...


class Layers(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 2)

    def forward(self, rows):
        return self.layer(rows)


class Step:
    def training_step(self, batch, index):
        return nn.functional.multi_margin_loss(self(batch[0]), batch[1])


class Optimizers:
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1)


class Lit(Step, Optimizers, Layers, LightningModule): ...


class LitWithStep(Step, Layers, LightningModule): ...


class LookAlike(Step, Optimizers, Layers): ...


class LitWithNeither(Layers, LightningModule): ...


class PlainWithStep(Step, Layers): ...


@pytest.mark.parametrize(
    "learner",
    [Lit, Lit(), lambda: Lit(), TorchLearner(Lit, epochs=1), LitWithStep, LookAlike],
    ids=["class", "instance", "function", "TorchLearner", "one method", "no base class"],
)
def test_a_run_is_refused_before_it_writes(learner, tmp_path):
    with pytest.raises(GenboundError, match=r"its own training_step.*fit\(X, y, seed\)"):
        run(learner, X, Y, out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("method", [None, "holdout", "self", "published"])
def test_a_certificate_is_refused(method):
    with pytest.raises(GenboundError, match="training_step and configure_optimizers"):
        certify(Lit, X, Y, method=method)


def test_a_fitted_one_is_certified_as_it_is():
    network = Lit()
    predictions = network(torch.tensor(X).float()).argmax(dim=1).numpy()
    np.testing.assert_array_equal(
        certify(network, X, Y, already_fitted=True).predict(X), predictions
    )


@pytest.mark.parametrize("build", [LitWithNeither, PlainWithStep])
def test_a_network_without_a_training_of_its_own_takes_the_recipe(build):
    def loss(learner):
        return run(learner, X, Y, epochs=2, supersamples=1, splits=2).summary().heldout_loss

    assert loss(build) == loss(Layers)
