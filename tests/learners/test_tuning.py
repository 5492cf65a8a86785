"""Tuned layers against PyTorch's own in float64, and the lower precision."""

import copy
from functools import partial

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

import genbound  # noqa: E402
from genbound.learners import TorchLearner  # noqa: E402
from genbound.learners.torch import tuning  # noqa: E402
from genbound.learners.torch.presets import PRESETS  # noqa: E402

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")


@pytest.fixture(autouse=True)
def on_any_processor(monkeypatch):
    monkeypatch.setattr(tuning, "_HAS_AVX512", True)
    torch.manual_seed(0)


class Operators(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.seen.add(operator.__name__.partition(".")[0])
        return operator(*args, **(kwargs or {}))


class Users(nn.Module):
    """Oblong kernels and images, a ReLU before each pooling, no bias, and a `view`."""

    def __init__(self):
        super().__init__()
        self.features = nn.Sequential(
            *(nn.Conv2d(3, 18, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
            *(nn.Conv2d(18, 34, (6, 5), bias=False), nn.ReLU(), nn.MaxPool2d((2, 2))),
        )
        self.head = nn.Linear(34 * 2 * 3, 250, bias=False)

    def forward(self, images):
        return self.head(self.features(images).view(len(images), -1))


NETWORKS = {
    "lenet": (partial(PRESETS["lenet"].build, (1, 28, 28), 10), (100, 1, 28, 28)),
    "a user's": (Users, (101, 3, 18, 20)),
}


def outputs_and_gradients(network, images):
    outputs = network(images)
    return outputs, *torch.autograd.grad(outputs.sin().sum(), network.parameters())


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize(
    ("dtype", "tolerance", "detours"),
    [
        (torch.float64, 1e-12, {"bmm"}),
        (torch.float32, 1e-3, {"bmm", "mkldnn_max_pool2d", "_linear_pointwise"}),
    ],
)
def test_a_tuned_network_computes_what_the_plain_one_does(name, dtype, tolerance, detours):
    build, shape = NETWORKS[name]
    plain, images = build().double(), torch.randn(shape).double()
    images[:, :, :9] = 0  # so that the pooling meets ties
    for weight in plain.parameters():
        nn.init.normal_(weight, std=0.05)
    tuned = copy.deepcopy(plain).to(dtype)
    tuning.tune(tuned)
    with Operators() as operators:
        found = outputs_and_gradients(tuned, images.to(dtype))
    assert detours <= operators.seen
    for ours, theirs in zip(found, outputs_and_gradients(plain, images), strict=True):
        assert (ours - theirs).norm() <= tolerance * theirs.norm()
    assert repr(tuned) == repr(plain)


def test_a_tuned_dense_layer_has_a_second_derivative():
    plain, rows, found = nn.Linear(200, 200), torch.randn(128, 200, requires_grad=True), []
    tuned = copy.deepcopy(plain)
    tuning.tune(tuned)
    for layer in (tuned, plain):
        (slope,) = torch.autograd.grad(layer(rows).tanh().sum(), rows, create_graph=True)
        found.append(torch.autograd.grad(slope.square().mean(), layer.weight))
    torch.testing.assert_close(*found)


@pytest.mark.parametrize("watched", [0, 1, 2])
def test_a_hook_sees_its_layers_own_output(watched):
    network, images, seen = Users().features[:3], torch.randn(101, 3, 18, 20), []
    network[watched].register_forward_hook(lambda layer, given, output: seen.append(output))
    network(images)
    tuning.tune(network)
    network(images)
    assert torch.equal(*seen)


def recording(seen):
    """Notes (training or not, the type of the outputs) for each pass."""

    def build():
        network = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 2))
        network[2].register_forward_hook(Recorder(seen))
        return network

    return build


class Recorder:
    def __init__(self, path):
        self.path = path

    def __call__(self, layer, given, output):
        (self.path / f"{layer.training and torch.is_grad_enabled()} {output.dtype}").touch()


@pytest.mark.parametrize("method", [None, "paired"])
def test_only_training_steps_run_in_bfloat16(method, tmp_path):
    X = np.random.default_rng(0).normal(size=(200, 4))
    y, quiet = (X[:, 0] > 0).astype(int), {"jobs": 1, "progress": False}
    adam = partial(torch.optim.Adam, lr=0.05)
    learner = TorchLearner(recording(tmp_path), epochs=15, optimizer=adam, precision="bfloat16")
    if method:
        made = genbound.certify(learner, X, y, method=method, sigma=0.01, **quiet)
        loss = made.to_dict()["heldout_loss"]
    else:
        run = genbound.measure(learner, X, y, supersamples=1, splits=2, **quiet)
        loss = run.summary().heldout_loss.mean
    assert loss < 0.1
    passes = {path.name for path in tmp_path.iterdir()}
    assert "True torch.bfloat16" in passes
    assert {each for each in passes if each.startswith("False")} == {"False torch.float32"}
