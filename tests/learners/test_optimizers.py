"""Unusual networks and losses take the steps of PyTorch's plain loop, alone or in a stack."""

from functools import partial

import numpy as np
import pytest
from support import certify, run, stored_weights

torch = pytest.importorskip("torch")

from torch import nn, optim  # noqa: E402
from torch.nn import functional  # noqa: E402

from genbound import GenboundError  # noqa: E402
from genbound.data.source import as_dataset  # noqa: E402
from genbound.learners import TorchLearner  # noqa: E402
from genbound.learners.protocol import TrainingPath, TrainingSet  # noqa: E402
from genbound.learners.resolve import resolve_learner  # noqa: E402
from genbound.learners.torch import optimizers  # noqa: E402

X = np.random.default_rng(0).normal(size=(24, 4)).astype(np.float32)
Y = (X[:, 0] > 0).astype(int)
STEPS = 5


class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Parameter(torch.randn(32, 4) / 2)
        self.last = nn.Parameter(torch.randn(2, 32) / 4)

    def forward(self, rows):
        return (rows @ self.first.T).tanh() @ self.last.T


class Sliced(Plain):
    def __init__(self, cut=np.s_[:, :4]):
        super().__init__()
        self.first = nn.Parameter(torch.randn(32, 8)[cut])


class Transposed(Plain):
    def __init__(self):
        super().__init__()
        self.first = nn.Parameter(torch.randn(4, 32).T)


class SharedMemory(Plain):
    def __init__(self):
        super().__init__()
        self.last = nn.Parameter(self.first.T[:2])


class SkipsAtFirst(Plain):
    def __init__(self):
        super().__init__()
        self.late, self.calls = nn.Linear(2, 2), 0

    def forward(self, rows):
        self.calls += self.training
        outputs = super().forward(rows)
        return self.late(outputs) if self.calls > 1 else outputs


class ChangesLayout(Plain):
    def forward(self, rows):
        if self.training:
            is_usual = self.first.is_contiguous()
            data = self.first.data
            self.first.data = data.T.contiguous().T if is_usual else data.contiguous()
        return super().forward(rows)


NETWORKS = {
    "plain": Plain,
    "bfloat16": lambda: Plain().bfloat16(),
    "float16": lambda: Plain().half(),
    "a slice": Sliced,
    "every other column": partial(Sliced, np.s_[:, ::2]),
    "transposed": Transposed,
    "shared memory": SharedMemory,
    "a layer skipped at first": SkipsAtFirst,
    "a layout that changes": ChangesLayout,
}
OPTIMIZERS = {
    "SGD": partial(optim.SGD, lr=0.3),
    "momentum": partial(optim.SGD, lr=0.1, momentum=0.9, dampening=0.2),
    "Adam": partial(optim.Adam, lr=0.03, eps=0.01),
    "AdamW": partial(optim.AdamW, lr=0.03, eps=0.01, amsgrad=True),
}


def plain_loop(build, make_optimizer, seed, loss=functional.cross_entropy):
    """Return the weights after a few steps on all the rows, in which their order is no matter."""
    torch.manual_seed(seed)
    network = build()
    optimizer, rows = make_optimizer(network.parameters()), torch.tensor(X).to(network.first)
    for _ in range(STEPS):
        optimizer.zero_grad()
        loss(network(rows), torch.tensor(Y)).backward()
        optimizer.step()
    return weights(network)


def weights(network):
    return torch.cat([weight.detach().flatten() for weight in network.parameters()])


def resolved(build, **recipe):
    learner = TorchLearner(build, epochs=STEPS, **recipe)
    return resolve_learner(learner, as_dataset(X, Y, task=None), device="cpu").learner


@pytest.mark.parametrize("at_once", [1, 2])
@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("network", NETWORKS)
def test_the_weights_are_those_of_the_plain_loop(network, optimizer, at_once):
    build, make_optimizer = NETWORKS[network], OPTIMIZERS[optimizer]
    learner = resolved(build, optimizer=make_optimizer).on_path(TrainingPath("", at_once, "cpu"))
    for seed, _, model in learner.fit_many([TrainingSet(X, Y, seed) for seed in range(2)]):
        expected = plain_loop(build, make_optimizer, seed)
        rounding = max(1e-5, 2 * torch.finfo(expected.dtype).eps)
        torch.testing.assert_close(weights(model.network), expected, atol=rounding, rtol=0)


@pytest.mark.parametrize(("method", "key"), [("paired", "posterior"), ("self", "prior")])
@pytest.mark.parametrize("network", ["bfloat16", "a slice"])
def test_a_certificate_trains_as_with_the_plain_optimizer(network, method, key):
    found = []
    for choice in ({}, {"fused": False, "foreach": False}):
        optimizer = partial(optim.SGD, lr=0.1, momentum=0.9, **choice)
        learner = TorchLearner(NETWORKS[network], epochs=3, optimizer=optimizer)
        found.append(stored_weights(certify(learner, X, Y, method=method, sigma=0.05), key))
    np.testing.assert_array_equal(*found)


@pytest.mark.parametrize(
    ("learner", "fused"),
    [
        ("cnn", True),
        ("lenet", True),
        ("tabular-net", True),
        (TorchLearner.preset("lenet", optimizer=partial(optim.SGD, foreach=False)), None),
        (lambda: nn.Sequential(nn.Flatten(), nn.Linear(28 * 28, 2)), None),
    ],
)
def test_only_presets_get_the_fused_kernel(learner, fused, monkeypatch):
    made, make_optimizer = [], optimizers.make_optimizer

    def recording(*arguments):
        made.append(make_optimizer(*arguments))
        return made[-1]

    monkeypatch.setattr(optimizers, "make_optimizer", recording)
    images = np.zeros((24, 28, 28), np.uint8)
    dataset = as_dataset(images, Y, task=None)
    resolve_learner(learner, dataset, epochs=1, device="cpu").learner.fit(images, Y, seed=0)
    assert [optimizer.param_groups[0]["fused"] for optimizer in made] == [fused]


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize(("preset", "at_once"), [("lenet", 1), ("fcnn", 2)])
def test_a_preset_takes_the_steps_of_the_plain_optimizer(preset, at_once, optimizer):
    images = np.random.default_rng(0).integers(256, size=(24, 16, 16), dtype=np.uint8)
    found = []
    for choice in ({}, {"foreach": False}):
        given = TorchLearner.preset(preset, optimizer=partial(OPTIMIZERS[optimizer], **choice))
        learner = resolve_learner(given, as_dataset(images, Y, task=None), epochs=3).learner
        trainings = [TrainingSet(images, Y, seed) for seed in range(at_once)]
        *_, (_, _, model) = learner.on_path(TrainingPath("", at_once, "cpu")).fit_many(trainings)
        found.append(weights(model.network))
    torch.testing.assert_close(*found)


def test_adam_in_float16_names_its_epsilon():
    with pytest.raises(GenboundError, match="in float16, give the optimizer a larger eps"):
        resolved(lambda: Plain().half()).fit(X / 1000, Y, seed=0)


def test_a_module_in_bfloat16_has_a_fingerprint():
    assert resolved(Plain().bfloat16()).describe() != resolved(Plain().bfloat16()).describe()


class RunningMean:
    def __init__(self):
        self.mean = 0

    def __call__(self, outputs, targets):
        loss = functional.cross_entropy(outputs, targets)
        self.mean = (self.mean + loss.detach()) / 2
        return loss / (1 + self.mean)


class RunningBuffer(RunningMean, nn.Module):
    def __init__(self):
        nn.Module.__init__(self)
        self.register_buffer("mean", torch.zeros(()))


class Counter:
    mean = 0

    def __call__(self, outputs, targets):
        self.mean += 1
        return functional.cross_entropy(outputs, targets) / self.mean


@pytest.mark.parametrize("kind", [RunningMean, RunningBuffer, Counter])
def test_a_loss_that_keeps_state_starts_afresh_in_a_training_of_its_own(kind):
    loss, optimizer = kind(), OPTIMIZERS["SGD"]
    run(TorchLearner(Plain, epochs=2, loss=loss), X, Y, supersamples=1, splits=2)
    learner = resolved(Plain, loss=loss, optimizer=optimizer)
    assert (learner.choose_path(X, 24).at_once, loss.mean) == (1, 0)
    found = weights(learner.fit(X, Y, seed=3).network)
    torch.testing.assert_close(found, plain_loop(Plain, optimizer, 3, kind()))
