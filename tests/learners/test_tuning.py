"""The presets' faster layers against PyTorch's own, what is left alone, and the lower precision."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from support import certify, run

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import genbound  # noqa: E402
from genbound.certificates.checks import dense_layers  # noqa: E402
from genbound.learners import TorchLearner  # noqa: E402
from genbound.learners.torch.convolutions import PooledConv2d, WholeImageConv2d  # noqa: E402
from genbound.learners.torch.presets import PRESETS  # noqa: E402


def outputs_and_gradients(network, images):
    outputs = network(images)
    return outputs, *torch.autograd.grad(outputs.sin().sum(), [images, *network.parameters()])


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-12), (torch.float32, 1e-3)])
@pytest.mark.parametrize(
    ("kind", "after", "shape"),
    [
        (PooledConv2d, nn.MaxPool2d(2), (100, 3, 12, 12)),
        (PooledConv2d, nn.MaxPool2d(2), (101, 3, 9, 13)),
        (PooledConv2d, nn.MaxPool2d(2), (2, 3, 12, 12)),
        (WholeImageConv2d, nn.Identity(), (4, 3, 5, 4)),
        (WholeImageConv2d, nn.Identity(), (4, 3, 6, 4)),
    ],
)
def test_a_fast_layer_computes_what_pytorchs_own_do(kind, after, shape, dtype, tolerance):
    torch.manual_seed(0)
    fast = kind(3, 7, (5, 4)).to(dtype, memory_format=torch.channels_last)
    plain = nn.Sequential(nn.Conv2d(3, 7, (5, 4)), after).double()
    plain[0].load_state_dict(fast.state_dict())
    images = torch.randn(shape, requires_grad=True)
    found = outputs_and_gradients(fast, images.to(dtype))
    for ours, theirs in zip(found, outputs_and_gradients(plain, images.double()), strict=True):
        assert ours.shape == theirs.shape
        assert (ours - theirs).norm() <= tolerance * theirs.norm()


def test_lenet_keeps_the_names_that_stored_certificates_have_for_its_layers():
    network = PRESETS["lenet"].build((1, 28, 28), 10)
    assert [name for name in network.state_dict() if "weight" in name] == [
        f"{place}.weight" for place in (0, 2, 5, 7)
    ]
    assert dense_layers(network, torch.ones(3, 1, 28, 28)) == ("5", "7")


def layered():
    convolution = nn.Conv2d(1, 2, 3), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*convolution, nn.Flatten(), nn.Dropout(), nn.Linear(8, 2))


def test_a_users_network_keeps_its_own_layers_and_gains_no_hook():
    images = np.random.default_rng(0).integers(256, size=(20, 6, 6), dtype=np.uint8)
    network = certify(layered, images, np.arange(20) % 2, method="holdout", epochs=2).model.network
    assert list(map(type, network.modules())) == list(map(type, layered().modules()))
    assert not any(layer._forward_hooks or layer._forward_pre_hooks for layer in network.modules())


def test_the_module_that_a_user_gives_is_left_as_it_was():
    def state():
        return [
            [(type(layer), layer.training, sorted(vars(layer))) for layer in network.modules()],
            [(weight.stride(), weight.tolist(), weight.grad) for weight in network.parameters()],
        ]

    network = nn.Sequential(nn.Conv2d(3, 1, 3), *layered())
    before = state()
    images = np.random.default_rng(0).integers(256, size=(20, 8, 8, 3), dtype=np.uint8)
    run(network, images, np.arange(20) % 2, epochs=1, supersamples=1, splits=2)
    assert state() == before


UNTOUCHED = """
import numpy as np, torch
from torch import nn

def build():
    layers = nn.Conv2d(3, 4, 1, 2), nn.ReLU(), nn.Dropout(), nn.Flatten(), nn.Linear(16, 2)
    return nn.Sequential(*layers)

def state():
    operators = [name for name in torch._C._dispatch_get_all_op_names() if "conv" in name]
    homes = [nn.functional, nn.Module, *map(type, build().modules())]
    return (
        {name: torch._C._dispatch_dump(name) for name in operators},
        set(torch.library._impls),  # every kernel that was registered from Python
        [dict(vars(home)) for home in homes],
        torch._C._len_torch_function_stack(),
    )

torch.optim.Adam(build().parameters()).step()  # PyTorch registers kernels of its own on first use
before = state()
import genbound
X, y = np.random.default_rng(0).random((20, 4, 4, 3)), np.arange(20) % 2
genbound.measure(build, X, y, epochs=1, supersamples=1, splits=2, jobs=1, progress=False)
genbound.certify(build, X, y, epochs=1, method="paired", jobs=1, progress=False)
for now, then in zip(state(), before):
    assert now == then
"""


@pytest.mark.slow
def test_importing_and_running_genbound_leaves_pytorch_as_it_was():
    done = subprocess.run([sys.executable, "-c", UNTOUCHED], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def recording(seen):
    """Return a network's function. Each pass leaves a file named for its mode and its type."""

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
        made = genbound.measure(learner, X, y, supersamples=1, splits=2, **quiet)
        loss = made.summary().heldout_loss.mean
    assert loss < 0.1
    passes = {path.name for path in tmp_path.iterdir()}
    assert "True torch.bfloat16" in passes
    assert {each for each in passes if each.startswith("False")} == {"False torch.float32"}
