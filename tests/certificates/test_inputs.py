"""Networks and data as people bring them."""

from functools import partial

import numpy as np
import pytest
import torch
from certificates.stored import manifest, reviews
from support import blobs, certify, small_network, warned
from torch import nn

import genbound
from genbound import GenboundError
from genbound.certificates.partition import make_partition
from genbound.learners import TorchLearner


def test_an_optimizer_that_needs_a_closure():
    lbfgs = partial(torch.optim.LBFGS, lr=0.3, max_iter=4)
    learner = TorchLearner(small_network, epochs=2, batch_size=100, optimizer=lbfgs)
    assert certify(learner, *blobs(200, shift=3), sigma=0.05).to_dict()["heldout_loss"] < 0.1


def test_text_is_encoded_by_the_words_of_the_rows_set_aside():
    frame, fresh = reviews(600), reviews(100, seed=1)
    aside = make_partition(600, n=None, seed=0, split=0, prior_share=None, learns=True).aside
    certificate = certify("tabular-net", frame, "label")
    (rule,) = manifest(certificate)["network"]["featurizer"]["rules"]
    assert set(rule["words"]) == set(" ".join(frame["text"][aside]).split())
    assert np.mean(genbound.load(certificate.path).predict(fresh, seed=0) != fresh["label"]) < 0.2


def test_rows_of_steps_keep_their_shape():
    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            self.memory, self.head = nn.GRU(3, 4, batch_first=True), nn.LazyLinear(2)

        def forward(self, x):
            return self.head(self.memory(x)[1][0])

    X = np.random.default_rng(0).normal(size=(20, 5, 3))
    made = certify(Reader, X, X[:, -1, 0] > 0, epochs=1)
    said = genbound.load(made.path, model=Reader).predict(X, single_draw=True)
    assert said.tolist() == (made.network()(torch.tensor(X).float()).argmax(dim=1) == 1).tolist()


@pytest.mark.parametrize("model", ["tabular-net", "linear"])
def test_an_encoder_counts_as_pretrained_and_serves_new_rows(model, tmp_path, monkeypatch):
    pytest.importorskip("transformers")
    monkeypatch.setattr(
        "platformdirs.user_cache_path", lambda *_, **__: tmp_path.parent / "encoded"
    )
    frame, out = reviews(60).drop(columns="price"), tmp_path / "c"
    try:
        made = certify(
            model, frame, "label", encoder="sentence-transformers/all-MiniLM-L6-v2", out=out
        )
    except GenboundError as error:
        if "Cannot load" not in str(error):
            raise
        pytest.skip(str(error))
    assert "pretrained" in warned(made)
    assert "pretrained" in made.to_dict()["assumptions"][-1]
    assert np.mean(made.model.predict(frame[["text"]]) != frame["label"]) < 0.35
    with pytest.raises(GenboundError, match="holds other work"):
        certify(model, frame, "label", out=out)
