"""A strided 1×1 convolution with few channels, whose backward pass can corrupt memory.

These tests look at the tensors that reach PyTorch's kernel, and fail before it runs on unsafe ones.
"""

from functools import partial

import numpy as np
import pytest
from support import certify, run

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402
from torch._prims_common import suggest_memory_format  # noqa: E402
from torch.utils._python_dispatch import TorchDispatchMode  # noqa: E402

from genbound.data.source import as_dataset  # noqa: E402
from genbound.learners import SGLD, TorchLearner  # noqa: E402
from genbound.learners.resolve import resolve_learner  # noqa: E402
from genbound.learners.torch.convolutions import SafeConvolutions  # noqa: E402

LAST = torch.channels_last
COLOUR = np.random.default_rng(0).integers(0, 256, (20, 8, 8, 3), dtype=np.uint8)
Y = np.arange(20) % 2


class Backwards(TorchDispatchMode):
    """Records whether each backward pass of the faulty kind of convolution is channels-last."""

    def __init__(self):
        super().__init__()
        self.unsafe = []

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        if operator is torch.ops.aten.convolution_backward.default:
            _, images, weight, _, stride, *_ = args
            if weight.shape[2:].numel() == 1 and max(stride) > 1 and weight.shape[1] < 16:
                self.unsafe.append(LAST in map(suggest_memory_format, (images, weight)))
                assert not self.unsafe[-1], "an unsafe layout"
        return operator(*args, **(kwargs or {}))


@pytest.fixture
def only_safe_layouts():
    with Backwards() as backwards:
        yield
    assert set(backwards.unsafe) == {False}


def with_head(*layers):
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.LazyLinear(2))


def strided(channels=3, **options):
    return with_head(nn.Conv2d(channels, 16, 1, 2, **options))


class Functional(nn.Module):
    def __init__(self, only_in_training=False):
        super().__init__()
        self.weight, self.only_in_training = nn.Parameter(torch.randn(16, 3)), only_in_training

    def forward(self, images):
        stride = 2 if self.training or not self.only_in_training else 1
        permuted = images.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
        return nn.functional.conv2d(permuted, self.weight[:, :, None, None], stride=stride)


CASES = {
    "a layer": (strided, COLOUR, None),
    "one channel": (partial(strided, 1), COLOUR[..., :1], None),
    "groups": (lambda: with_head(nn.Conv2d(3, 8, 1), strided(8, groups=2)[0]), COLOUR, None),
    "own layout": (lambda: with_head(strided()[0].to(memory_format=LAST)), COLOUR, None),
    "functional": (lambda: with_head(Functional()), COLOUR, None),
    "only in training": (lambda: with_head(Functional(True)), COLOUR, None),
    "augmented": (strided, COLOUR, lambda batch: batch.contiguous(memory_format=LAST)),
}


def fit(learner, X=COLOUR):
    dataset = as_dataset(X, Y, task=None)
    return resolve_learner(learner, dataset, epochs=1, device="cpu").learner.fit(X, Y, seed=0)


def test_the_check_sees_an_unsafe_layout():
    layer = nn.Conv2d(3, 16, 1, 2).to(memory_format=LAST)
    with Backwards(), pytest.raises(AssertionError, match="unsafe"):
        layer(torch.ones(2, 3, 8, 8)).sum().backward()


@pytest.mark.parametrize("name", CASES)
def test_such_a_network_trains_safely_however_it_reaches_channels_last(name, only_safe_layouts):
    build, X, augment = CASES[name]
    fit(TorchLearner(build, augment=augment), X)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_scripted_network_gets_the_usual_layout(only_safe_layouts):
    fit(lambda: with_head(torch.jit.script(nn.Conv2d(3, 16, 1, 2).to(memory_format=LAST))))


@pytest.mark.slow
@pytest.mark.parametrize("method", ["paired", "self"])
@pytest.mark.parametrize("name", ["functional", "own layout"])
def test_a_certificate_trains_such_a_network_safely(name, method, only_safe_layouts):
    certify(TorchLearner(CASES[name][0], epochs=1), COLOUR, Y, method=method)


def test_the_gradient_bound_differentiates_such_a_network_safely(only_safe_layouts):
    langevin = partial(SGLD, lr=0.01, inverse_temperature=100)
    learner = TorchLearner(CASES["functional"][0], epochs=1, optimizer=langevin)
    (trainings,) = run(learner, COLOUR, Y, supersamples=1, splits=2).evidence()
    assert trainings.gradients.all()


@pytest.mark.parametrize("channels", [1, 3, 8, 15])
def test_the_gradients_are_those_of_float64(channels, only_safe_layouts):
    gradients = []
    for dtype in (torch.float32, torch.float64):  # float64 takes another kernel, without the fault
        torch.manual_seed(0)
        layer = nn.Conv2d(channels, 16, 1, 2).to(dtype, memory_format=LAST)
        images = torch.randn(10, 56, 56, channels).to(dtype).permute(0, 3, 1, 2)
        with SafeConvolutions():
            loss = layer(images.requires_grad_()).square().mean()
        gradients.append(torch.autograd.grad(loss, (images, *layer.parameters())))
    torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5, check_dtype=False)


@pytest.mark.parametrize(
    ("last_layer", "channels_last"),
    [
        (nn.Identity, True),
        (partial(nn.Conv2d, 3, 4, 1), True),
        (partial(nn.Conv2d, 3, 4, 1, 2), False),
        (Functional, False),
    ],
)
def test_only_a_network_that_is_known_to_be_safe_gets_channels_last(last_layer, channels_last):
    model = fit(lambda: with_head(nn.Conv2d(3, 3, 3), last_layer()))
    assert model.network[0].weight.is_contiguous(memory_format=LAST) == channels_last
