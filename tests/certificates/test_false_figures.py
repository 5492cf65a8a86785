"""Networks and stored certificates that would state less than the true risk."""

import json
import math
import re
import shutil
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from certificates.stored import manifest
from scipy import stats
from support import blobs, certify, small_network, snapshot, table, warned
from torch import nn
from torch.nn import functional

import genbound
from genbound import GenboundError
from genbound.learners import TorchLearner

FIXTURES = Path(__file__).parent / "fixtures"


class Listed(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(200, 6), nn.Linear(6, 2)
        self.kept = list(self.parameters())

    def forward(self, x):
        a, b, c, d = self.kept
        return functional.linear(functional.linear(x, a, b).relu(), c, d)


@pytest.mark.parametrize("method", ["paired", "self", "published"])
def test_a_network_that_computes_from_a_list_of_its_weights_is_refused(method, tmp_path):
    generator = np.random.default_rng(0)
    X, y = generator.normal(size=(2000, 200)), generator.integers(2, size=2000)
    with pytest.raises(GenboundError, match="noise does not reach"):
        certify(Listed, X, y, sigma=5, method=method, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


class Routed(nn.Module):
    """`route(network, x)` is the forward pass. `hidden()` is the weight, by a closure."""

    def __init__(self, route):
        super().__init__()
        self.layer, self.route, self.copy = nn.Linear(3, 2), route, []
        weight = self.layer.weight
        self.hidden = lambda: weight

    def forward(self, x):
        return self.route(self, x)


def on_first_forward(net, x):
    if not net.copy and not net.training:
        net.copy.append(net.layer.weight.tolist())
    return x @ (net.layer.weight if net.training else torch.tensor(net.copy[0])).T


def for_one_row(net, x):
    return torch.where(x[:, :1] == 7, x @ net.hidden().T, x @ net.layer.weight.T)


def far_from_the_start(net, x):
    far = net.hidden().detach().abs().max() > 1.2
    return x @ (net.hidden() if far else net.layer.weight).T


ROUTES = {
    "closure": lambda net, x: x @ net.hidden().T,
    "data": lambda net, x: net.layer(x) + x @ net.hidden().data.T,
    "numbers": lambda net, x: net.layer(x) + x @ torch.tensor(net.hidden().tolist()).T,
    "first forward": on_first_forward,
    "one row": for_one_row,
    "trained weights": far_from_the_start,
    "behind a huge logit": lambda net, x: functional.pad(x @ net.hidden().T, (0, 1), value=-1e9),
    "behind an offset": lambda net, x: x @ net.hidden().T + 1000,
}


@pytest.mark.parametrize("method", ["paired", "self"])
@pytest.mark.parametrize("route", ROUTES)
def test_every_route_that_the_noise_misses_is_refused(route, method):
    X, y = blobs(200, shift=6)
    X -= 3  # so that the weights grow
    X[190:, 0] = 7
    fast = partial(torch.optim.Adam, lr=1)
    learner = TorchLearner(partial(Routed, ROUTES[route]), epochs=8, optimizer=fast)
    with pytest.raises(GenboundError, match="noise does not reach"):
        certify(learner, X, y, method=method, sigma=0.1, seed=1)


def centred_once(net, x):
    net.copy.append(float(x.mean()))
    return net.layer(x - net.copy[0])


@pytest.mark.parametrize(
    ("route", "reason"),
    [
        (lambda net, x: x @ (net.hidden() if len(x) == 1 else net.layer.weight).T, "noise does"),
        (lambda net, x: functional.pad(net.layer(x - x.mean(0)), (0, 1), value=-1e9), "other rows"),
        (lambda net, x: net.layer(x) * (-1 if len(x) == 1 else 1), "other rows"),
        (centred_once, "other rows"),
    ],
)
def test_a_network_that_minds_its_batch_is_refused(route, reason):
    with pytest.raises(GenboundError, match=reason):
        certify(partial(Routed, route), *blobs(), epochs=1)


def test_a_certificate_from_before_the_noise_was_checked_is_withheld_until_resumed(tmp_path):
    folder = shutil.copytree(FIXTURES / "own-network-1", tmp_path / "c")
    opened, prior = genbound.load(folder), snapshot(folder)[folder / "trainings" / "prior.npz"]
    assert (opened.risk_bound, opened.to_dict()["doubts"]) == (None, ["noise_unchecked"])
    stated = json.loads((folder / "certificate.json").read_text())["result"]["risk_bound"]
    again = certify(
        small_network, *blobs(), method="self", epochs=2, learner_id="small", out=folder
    )
    assert (again.warnings, again.risk_bound) == ([], pytest.approx(stated, rel=0.02))
    assert snapshot(folder)[folder / "trainings" / "prior.npz"] == prior
    with np.load(folder / "trainings" / "measure-2.npz") as measured:
        assert "real_draws" in measured


def test_a_dense_layer_that_runs_twice_once_trained_gets_real_draws():
    def twice(net, x):
        far = net.hidden().detach().abs().max() > 1.2
        return net.layer(x) + net.layer(x) if far else net.layer(x)

    fast = partial(torch.optim.Adam, lr=1)
    learner = TorchLearner(partial(Routed, twice), epochs=8, optimizer=fast)
    certificate = certify(learner, *blobs(40), sigma=0.1)
    assert manifest(certificate)["network"]["dense"] == []


def test_a_network_that_resumes_from_a_file_is_refused(tmp_path):
    path, latest = tmp_path / "checkpoint.pt", {}

    def build():
        network = small_network()
        if path.exists():
            nn.utils.vector_to_parameters(torch.load(path), network.parameters())
        return network

    def optimizer(weights):
        latest["weights"] = weights
        return torch.optim.SGD(weights, lr=0.1)

    def saving(step, epoch):
        if epoch == 2:
            torch.save(nn.utils.parameters_to_vector(latest["weights"]).detach(), path)
        return 1

    with pytest.raises(GenboundError, match="State is carried between trainings"):
        certify(TorchLearner(build, epochs=3, schedule=saving, optimizer=optimizer), *blobs())


@pytest.mark.parametrize("method", ["paired", "self"])
def test_a_lookup_table_in_a_class_is_refused(method):
    class Remembers(nn.Linear):
        labels, batch = {}, []

        def forward(self, x):
            Remembers.batch = x[:, 0].tolist()
            known = [Remembers.labels.get(key, 0.5) for key in Remembers.batch]
            return super().forward(x) + torch.tensor([[-9 * k, 9 * k - 9] for k in known])

    def noting(outputs, targets):
        Remembers.labels |= dict(zip(Remembers.batch, targets.tolist(), strict=True))
        return functional.cross_entropy(outputs, targets)

    with pytest.raises(GenboundError, match="State is carried between trainings"):
        certify(TorchLearner(partial(Remembers, 3, 2), loss=noting), *blobs(), method=method)


def test_a_loss_that_keeps_counts_in_its_class_is_refused():
    class Balanced:
        counts = torch.ones(2)

        def __call__(self, outputs, targets):
            Balanced.counts += torch.bincount(targets, minlength=2)
            return functional.cross_entropy(outputs, targets, weight=1 / Balanced.counts)

    learner = TorchLearner(small_network, epochs=1, loss=Balanced(), optimizer=torch.optim.SGD)
    with pytest.raises(GenboundError, match="State is carried between trainings"):
        certify(learner, *blobs())


def test_a_stored_certificate_that_contradicts_its_heldout_rows_is_withheld(cli, tmp_path):
    folder = shutil.copytree(FIXTURES / "noise-missed-1", tmp_path / "c")
    stated = json.loads((folder / "certificate.json").read_text())["result"]
    assert stated["risk_bound"] < 0.45 < stated["heldout_loss"]
    opened = genbound.load(folder)
    assert opened.risk_bound is None
    assert list(warned(opened)) == ["noise_unchecked", "contradicts_heldout"]
    outcome = cli("report", folder, "--json")
    assert outcome.code == 3
    result = json.loads(outcome.out)
    bounded = [result, result["single_draw"], *result["by_epoch"]]
    assert {each[key] for each in bounded for key in ("risk_bound", "heldout_loss_bound")} == {None}
    assert str(stated["risk_bound"])[:8] not in json.dumps(result)
    for text in (cli("report", folder).out, (folder / "report.html").read_text()):
        assert "withheld" in text
        assert f"{math.ceil(stated['risk_bound'] * 1000) / 1000:.3f}" not in text


@pytest.mark.parametrize("more", [0, 1])
def test_the_single_draw_is_withheld_just_beyond_the_limit(more):
    made = certify(small_network, *blobs(600, shift=3), epochs=3)
    bound = made.to_dict()["single_draw"]["risk_bound"]
    errors = stats.binom.isf(0.001, 300, bound) + more
    stored = manifest(made) | {"result": {}}  # so that no stated figure disagrees
    stored["counts"]["draw"]["heldout_loss"] = errors / 300
    (made.path / "certificate.json").write_text(json.dumps(stored))
    again = genbound.load(made.path)
    assert (again.to_dict()["single_draw"]["risk_bound"] is None) == bool(more)


def test_a_doubt_withholds_every_guarantee(cli):
    pd.concat([table()] * 2).to_csv("t.csv", index=False)
    command = "certify t.csv --target label --model tabular-net --epochs 1 --jobs 1 --out c"
    made, reported = cli(*command.split()), cli("report", "c", "--json")
    assert (made.code, reported.code) == (3, 3)
    for text in (made.out, Path("c/report.html").read_text()):
        assert re.search(r"withheld\s+\(duplicate_rows\)", text)
        assert not re.search(r"at\s+most\s+\d|≤\s*\d", text)
    result = json.loads(reported.out)
    draw = result["single_draw"]
    assert (result["risk_bound"], result["heldout_guarantee"]["risk"]) == (None, None)
    assert (draw["risk_bound"], draw["heldout_guarantee"]["risk"]) == (None, None)
    for each in (result, result["heldout_guarantee"], draw, draw["heldout_guarantee"]):
        assert each["doubts"] == ["duplicate_rows"]


def test_a_second_name_for_a_layer_changes_no_certificate():
    class Net(nn.Module):
        def __init__(self, aliased):
            super().__init__()
            self.body = nn.Sequential(nn.Conv1d(1, 2, 1), nn.Flatten(), nn.LazyLinear(2))
            self.first = self.body[0] if aliased else None

        def forward(self, rows):
            return self.body(rows[:, None])

    X = np.random.default_rng(0).normal(size=(40, 3))
    plain, aliased = (certify(partial(Net, each), X, X[:, 0] > 0, epochs=2) for each in (0, 1))
    assert aliased.to_dict()["steps"] == plain.to_dict()["steps"]
