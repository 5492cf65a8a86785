"""The four rules that make a certificate a guarantee."""

import math
from functools import partial

import numpy as np
import pandas as pd
import pytest
import torch
from certificates.stored import manifest
from scipy import stats
from support import blobs, certify, small_network, stored_weights, table
from torch import nn

import genbound
from genbound import GenboundError
from genbound.certificates import ledger, partition
from genbound.certificates.checks import dense_layers
from genbound.certificates.methods import METHODS
from genbound.certificates.methods.pac_bayes import Drawn, Measurement
from genbound.certificates.network import NoisyNetwork
from genbound.certificates.spec import Design
from genbound.learners import TorchLearner


def test_the_kl_and_the_density_ratio_agree_with_torch():
    mean, prior, draw = np.random.default_rng(0).normal(size=(3, 1000)).astype(np.float32)
    P, Q = (
        torch.distributions.Normal(torch.tensor(m).double(), s)
        for m, s in ((mean, 0.3), (prior, 0.7))
    )
    kl = ledger.gaussian_kl(ledger.squared_distance(mean, prior), 0.3, 0.7, 1000)
    assert kl == pytest.approx(float(torch.distributions.kl_divergence(P, Q).sum()), rel=1e-12)
    w = torch.tensor(draw).double()
    expected = float((P.log_prob(w) - Q.log_prob(w)).sum())
    assert ledger.log_density_ratio(draw, mean, 0.3, prior, 0.7) == pytest.approx(expected)


def with_dropout():
    return nn.Sequential(nn.LazyLinear(8), nn.Dropout(0.3), nn.ReLU(), nn.Linear(8, 2))


@pytest.mark.parametrize("method", ["paired", "published"])
def test_the_prior_does_not_depend_on_the_coins(method):
    options = {"method": method, "epochs": 3, "checkpoints": [1]}
    one, other = (certify(with_dropout, *blobs(), split=split, **options) for split in (0, 1))
    for key in ["prior"] if method == "paired" else [f"window-{k}" for k in range(10)]:
        assert stored_weights(one, key).tobytes() == stored_weights(other, key).tobytes()
    assert not np.array_equal(stored_weights(one, "posterior"), stored_weights(other, "posterior"))


@pytest.mark.parametrize("method", ["paired", "published"])
@pytest.mark.parametrize(("model", "target"), [(with_dropout, "label"), ("tabular-net", "c")])
def test_the_posterior_does_not_depend_on_the_heldout_rows(method, model, target):
    frame = table(120).assign(town=["Oslo", "Pisa", None] * 40)
    rows = partition.make_partition(120, n=None, seed=0, split=0, prior_share=None, learns=True)
    changed = frame.copy()
    changed.loc[rows.heldout, ["a", "c", "town", "label"]] = 1e3, -50.0, "Riga", "no"
    options = {"method": method, "epochs": 3, "checkpoints": [1]}
    one, other = (certify(model, each, target, **options) for each in (frame, changed))
    assert (
        stored_weights(one, "posterior").tobytes() == stored_weights(other, "posterior").tobytes()
    )
    assert one.to_dict()["loss"] == other.to_dict()["loss"]
    assert one.kl != other.kl


def test_the_paired_prior_shares_the_posteriors_noise_and_masks():
    X, y = blobs()
    rows = partition.make_partition(120, n=None, seed=0, split=0, prior_share=None, learns=False)
    first, second = rows.supersample
    X[second], y[second] = X[first], y[first]
    assert certify(with_dropout, X, y, epochs=5).kl < 1e-6


def test_the_self_prior_depends_on_part_a_alone_and_n_counts_the_rest():
    frame = table(120)
    rows = partition.make_partition(120, n=None, seed=0, split=0, prior_share=0.5, learns=True)
    changed = frame.copy()
    changed.loc[rows.training, ["a", "label"]] = 1e3, "no"
    one, other = (certify("tabular-net", t, "label", method="self") for t in (frame, changed))
    assert stored_weights(one, "prior").tobytes() == stored_weights(other, "prior").tobytes()
    assert one.to_dict()["n"] == 60
    assert not set(rows.part_a) & set(rows.training)


@pytest.mark.parametrize("method", ["paired", "self", "published"])
def test_an_embedding_of_row_numbers_gets_no_certificate(method):
    X, y = np.arange(400)[:, None], np.random.default_rng(0).integers(2, size=400)
    learner = TorchLearner(
        lambda: nn.Sequential(nn.Embedding(400, 2), nn.Flatten()),
        epochs=15,
        batch_size=400,
        optimizer=partial(torch.optim.Adam, lr=0.5),
    )
    result = certify(learner, X, y, method=method).to_dict()
    assert result["parameters"] == 800
    assert result["steps"][-1]["value"] >= 0.5
    draw = result["single_draw"]
    assert (draw["risk_bound"] or draw["heldout_loss_bound"]) >= 0.5
    assert method == "self" or result["train_loss"] < 0.1


def test_the_loss_is_the_mean_over_rows_not_batches():
    X, y = blobs(1002)  # 501 training rows: one whole batch, and one row
    certificate = certify(small_network, X, y, epochs=1)
    rows = partition.make_partition(1002, n=None, seed=0, split=0, prior_share=None, learns=False)
    said = certificate.network()(torch.tensor(X).float()).argmax(dim=1).numpy()
    draw = certificate.to_dict()["single_draw"]
    assert draw["train_loss"] == np.mean((said != y)[rows.training])
    assert draw["heldout_guarantee"]["loss"] == np.mean((said != y)[rows.heldout])


@pytest.mark.parametrize("method", ["paired", "self", "published"])
def test_extreme_values_give_a_number(method):
    accounts = METHODS[method](Design(method, 1000, 10, 0.05, 13, 1, zero_one=True))
    for sigma, kl, p in [(s, k, p) for s in (1e-8, 100) for k in (0, 1e9) for p in (0, 1)]:
        at = Measurement(1, sigma, sigma, 2 * kl * sigma**2, p, 1000, p, 1000)
        bound = accounts.epoch_bound(at)
        assert bound.kl == pytest.approx(kl)
        assert 0 < bound.value < math.inf
        assert (bound.value >= 1) == bool(kl or p)
        draw = accounts.single_draw(Drawn(kl - 100, p, p))
        assert math.isfinite(
            draw.heldout_loss_bound if draw.risk_bound is None else draw.risk_bound
        )


@pytest.mark.parametrize("sigma", [1e-8, 100])
def test_an_extreme_sigma_gives_a_vacuous_certificate(sigma):
    learner = TorchLearner(small_network, epochs=1)
    certificate = certify(learner, *blobs(20), sigma=sigma)
    assert 0.9 < certificate.risk_bound <= 1
    assert ("vacuous" in certificate.statement) == (certificate.risk_bound == 1)


class Tied(nn.Module):
    def __init__(self, use):
        super().__init__()
        self.a, self.b, self.use = nn.Linear(4, 4), nn.Linear(4, 4), use

    def forward(self, x):
        return self.b(self.use(self, x))


@pytest.mark.parametrize(
    ("use", "dense"),
    [
        (lambda net, x: net.a(x), ("a", "b")),
        (lambda net, x: net.a(net.a(x)), ("b",)),
        (lambda net, x: net.a(x) @ net.a.weight, ("b",)),
        (lambda net, x: net.a(x) @ next(net.a.parameters()).T, ()),
        (lambda net, x: net.a(torch.stack([x, x], 1)).sum(1), ("b",)),
        (lambda net, x: net.a(x.repeat(2, 1)).view(2, -1, 4).sum(0), ("b",)),
        (lambda net, x: net.a(x) if x.sum() > 0 else x, ()),
    ],
)
def test_only_a_layer_that_sees_each_row_once_draws_for_each_row(use, dense):
    assert dense_layers(Tied(use), torch.ones(3, 4)) == dense


def test_noise_on_the_outputs_has_the_law_of_a_weight_draw():
    torch.manual_seed(0)
    network, row = small_network(), torch.full((1, 3), 0.3)
    with torch.no_grad():
        drawing = NoisyNetwork(network, None, ())
        real = torch.cat([drawing(row, 0.5) for _ in range(1500)])
        local = NoisyNetwork(network, None, dense_layers(network, row.expand(3, 3)))
        assert (local.drawn_size, drawing.drawn_size) == (0, 50)
        assert stats.ks_2samp(real[:, 0], local(row.expand(20_000, 3), 0.5)[:, 0]).pvalue > 0.01


def test_rows_that_share_a_draw_count_once(monkeypatch):
    monkeypatch.setattr("genbound.certificates.network._MOST_DRAWS", 10)
    monkeypatch.setattr("genbound.certificates.network._LEAST_DRAWS", 10)
    X = np.random.default_rng(0).integers(256, size=(90, 4, 4), dtype=np.uint8)

    def convolution():
        return nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), nn.Linear(8, 2))

    certificate = certify(convolution, X, np.arange(90) % 2, epochs=1)
    assert manifest(certificate)["counts"]["checkpoints"][0]["train_count"] == 45 / 5


class Centred(nn.Linear):
    def forward(self, x):
        return super().forward(x - x.mean(dim=0))


class Counting(nn.Linear):
    def forward(self, x):
        if self.training:
            self.last = x.detach().mean(dim=0)
        return super().forward(x)


TRAINED = torch.randn(2, 3, generator=torch.Generator().manual_seed(0))


def loaded(*, frozen=False):
    layer = nn.Linear(3, 2)
    layer.weight = nn.Parameter(TRAINED.clone(), requires_grad=not frozen)
    return layer


def holding(values, *, in_dict=False):
    layer = nn.Linear(3, 2)
    if in_dict:
        layer.statistics = {"mean": values}
    else:
        layer.register_buffer("mean", values)
    return layer


class ReadsGlobal(nn.Linear):
    def forward(self, x):
        return super().forward(x - TRAINED[0])


class AlwaysDrops(nn.Linear):
    def forward(self, x):
        return super().forward(nn.functional.dropout(x))


class SetsItself(nn.Linear):
    def forward(self, x):
        if not hasattr(self, "ready"):
            self.ready = True
            self.bias.data = x.mean(dim=0)[:2]
        return super().forward(x)


def mixing_behind_zeros():
    head = nn.Linear(3, 2)
    nn.init.zeros_(head.weight)
    return nn.Sequential(nn.BatchNorm1d(3, affine=False, track_running_stats=False), head)


@pytest.mark.parametrize(
    ("model", "options", "reason"),
    [
        (lambda: nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 2)), {}, "only learned parameters"),
        (lambda: Counting(3, 2), {"pretrained_elsewhere": True}, "only learned parameters"),
        ("cnn", {}, "only learned parameters"),
        (lambda: Centred(3, 2), {}, "other rows"),
        (loaded, {}, "its seed does not set"),
        (partial(loaded, frozen=True), {}, "its seed does not set"),
        (lambda: holding(TRAINED[0]), {}, "its seed does not set"),
        (lambda: holding(torch.tensor([1.0, 0, 1])), {}, "its seed does not set"),
        (lambda: holding(TRAINED[0], in_dict=True), {}, "its seed does not set"),
        (lambda: ReadsGlobal(3, 2), {}, "its seed does not set"),
        (mixing_behind_zeros, {}, "other rows"),
        (lambda: AlwaysDrops(3, 2), {}, "random in eval mode"),
        (lambda: SetsItself(3, 2), {}, "overwrites parameters"),
        (nn.Linear(3, 2), {}, "its seed does not set"),
        (TorchLearner(small_network, target_loss=0.1), {}, "stopping time"),
        (small_network, {"loss": lambda a, b: 2.0 * (a != b)}, r"loss in \[0, 1\]"),
        (small_network, {"delta": 0}, "between 0 and 1"),
        (small_network, {"delta": 1}, "between 0 and 1"),
        (small_network, {"delta": math.nan}, "between 0 and 1"),
        (small_network, {"method": "best"}, "Choose paired"),
        (small_network, {"n": 61}, "at most 60"),
        (lambda: nn.Linear(5, 2), {}, r"shape \(3,\)"),
        (lambda: nn.Linear(3, 1), {}, "2 classes"),
        ("forest", {"method": "paired"}, "PyTorch network"),
        (small_network, {"loss": "brier"}, "class probabilities"),
    ],
)
def test_refusals_give_their_reason(model, options, reason):
    with pytest.raises(GenboundError, match=reason):
        certify(model, *blobs(), epochs=1, **options)


def test_pretrained_parts_are_accepted_on_the_users_word():
    def pretrained():
        norm = nn.BatchNorm1d(3)
        norm.running_mean += TRAINED[0]
        return nn.Sequential(norm, loaded(frozen=True))

    result = certify(pretrained, *blobs(), epochs=1, pretrained_elsewhere=True).to_dict()
    assert result["parameters"] == 3 + 3 + 2
    assert "never saw these rows" in result["assumptions"][-1]


def test_copied_rows_put_the_statement_in_doubt():
    certificate = genbound.certify(
        "tabular-net", pd.concat([table()] * 2), "label", epochs=1, jobs=1, progress=False
    )
    assert "duplicate_rows" in certificate.statement


def test_a_loss_that_keeps_state_carries_no_heldout_row_to_the_posterior():
    def posterior(y):
        counts = torch.ones(2)

        def balanced(outputs, targets):
            counts.add_(torch.bincount(targets, minlength=2))
            return nn.functional.cross_entropy(outputs, targets, weight=1 / counts)

        learner = TorchLearner(small_network, epochs=3, loss=balanced)
        return stored_weights(certify(learner, X, y), "posterior")

    X, y = blobs()
    rows = partition.make_partition(120, n=None, seed=0, split=0, prior_share=None, learns=False)
    assert np.array_equal(
        posterior(y), posterior(np.where(np.isin(range(120), rows.heldout), 0, y))
    )


def test_a_recurrent_network_with_dropout_can_be_certified():
    class Reader(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.memory = nn.Embedding(5, 4), nn.GRU(4, 4, batch_first=True)
            self.head = nn.Sequential(nn.LayerNorm(4), nn.Dropout(0.1), nn.Linear(4, 2))

        def forward(self, x):
            return self.head(self.memory(self.words(x))[1][0])

    X = np.random.default_rng(0).integers(5, size=(40, 6))
    certificate = certify(Reader, X, X[:, -1] > 2, epochs=1)
    assert certificate.to_dict()["parameters"] == sum(w.numel() for w in Reader().parameters())
    assert certificate.predict(X).shape == (40,)
