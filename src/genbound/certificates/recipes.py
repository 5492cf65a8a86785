"""How each method trains when the user gives no recipe."""

import math
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from genbound.learners.torch.learner import TorchLearner
from genbound.learners.torch.recipe import Recipe

_WARM_UP_STEPS = 20
_FULL_SIZE = 30_000  # the n for which the steps below were tuned
_STEPS = 2400
_RATE_TIMES_WIDTH = 16  # a step's effect on the outputs grows with the layers' width
_MOST_RATE = {"paired": 0.1, "self": 0.05}
_SIGMA_SHARE = 0.5  # of the root mean square of the initial weights


@dataclass(frozen=True)
class DownToZero:
    """A short warm-up, then a straight line to 0."""

    steps: int

    def __call__(self, step: int, epoch: int) -> float:
        return min(1, (step + 1) / min(_WARM_UP_STEPS, self.steps)) * (1 - step / self.steps)


def softened_cross_entropy(outputs: Tensor, targets: Tensor, *, power: float) -> Tensor:
    """(1 − probability^power) / power. It lets go of hopeless rows, which would add most to K."""
    surprise = functional.cross_entropy(outputs, targets, reduction="none")
    return -torch.expm1(-power * surprise).mean() / power


def default_recipe(
    method: str, network: nn.Module, rows: int, epochs: int | None, *, classifies: bool
) -> Recipe:
    """It depends on the network's shape and the number of training rows, and on nothing in them."""
    if method == "published":
        given = {} if epochs is None else {"epochs": epochs}
        return TorchLearner.preset("fcnn", **given)._recipe
    batch_size = min(256, max(16, rows // 8))
    batches = -(-rows // batch_size)
    # Fewer rows can pay for less K, so they get a shorter training.
    steps = _STEPS * math.sqrt(rows / _FULL_SIZE)
    epochs = max(1, round(steps / batches)) if epochs is None else epochs
    loss: Any = partial(softened_cross_entropy, power=0.3) if classifies else functional.huber_loss
    width = max((w[0].numel() for w in network.parameters() if w.ndim > 1 and len(w)), default=1)
    rate = min(_MOST_RATE[method], _RATE_TIMES_WIDTH / width)
    momentum = 0.9 if method == "self" else 0.0
    return TorchLearner(
        nn.Identity,
        epochs=epochs,
        batch_size=batch_size,
        optimizer=partial(torch.optim.SGD, lr=rate, momentum=momentum),
        schedule=DownToZero(epochs * batches),
        loss=loss,
    )._recipe


def default_sigma(weights: Any) -> float:
    typical = math.sqrt(float((weights.astype(float) ** 2).mean()))
    return float(f"{_SIGMA_SHARE * typical:.2g}") or 0.02
