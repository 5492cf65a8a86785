"""A strided 1×1 convolution with few channels, whose backward pass can corrupt memory.

The networks train in another process, where a crash fails one test and not the whole session.
"""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest

torch = pytest.importorskip("torch")

from torch import nn  # noqa: E402

import genbound  # noqa: E402
from genbound.learners import TorchLearner  # noqa: E402

LAST = torch.channels_last
COLOUR = np.random.default_rng(0).integers(0, 256, (40, 56, 56, 3), dtype=np.uint8)
Y = np.arange(40) % 2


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


def train_each():
    for name, (build, X, augment) in CASES.items():
        print(name, flush=True)
        learner = TorchLearner(build, epochs=3, batch_size=10, augment=augment)
        genbound.measure(learner, X, Y, supersamples=1, splits=2, jobs=1, progress=False)
    for name in ("functional", "own layout"):
        print(name, "certified", flush=True)
        learner = TorchLearner(CASES[name][0], epochs=3, batch_size=10)
        genbound.certify(learner, COLOUR[:20, :28], Y[:20], jobs=1, progress=False)
    for channels in (1, 3, 8, 15):  # float64 takes another kernel, which has no such fault
        gradients = []
        for dtype in (torch.float32, torch.float64):
            torch.manual_seed(0)
            layer = nn.Conv2d(channels, 16, 1, 2).to(dtype, memory_format=LAST)
            images = torch.randn(10, 56, 56, channels).to(dtype).permute(0, 3, 1, 2)
            loss = layer(images.requires_grad_()).square().mean()
            gradients.append(torch.autograd.grad(loss, (images, *layer.parameters())))
        torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5, check_dtype=False)


def test_such_a_network_trains_however_it_reaches_channels_last():
    done = subprocess.run([sys.executable, __file__], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


if __name__ == "__main__":
    train_each()
