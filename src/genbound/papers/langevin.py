"""The gradient bound that Harutyunyan et al. (2021) plot, after Negrea et al. (2019)."""

import math
import warnings

import numpy as np
import torch
from torch import Tensor

from genbound.learners import SGLD, TorchLearner
from genbound.learners.protocol import TrainingSet
from genbound.learners.seeding import seeded
from genbound.learners.torch import devices
from genbound.learners.torch.gradients import RowGradients
from genbound.learners.torch.loop import train_network
from genbound.learners.torch.recipe import Setup
from genbound.learners.torch.training import NetworkTraining
from genbound.papers.lab import Data

REMARK = (
    "The published curve is the formula that the paper plots, after Negrea et al. (2019), taken "
    "along one of our trainings. It is no valid bound: an exact example has a larger gap."
)
_PAIRS = 4  # in each step. All steps share one root, so their errors average out


def published_formula(total: float, n: int, batch_size: int) -> float:
    """`total` sums ηβV over the steps, V being the trace of a row's gradient's covariance."""
    return math.sqrt(n * total / (16 * batch_size * (n - 1) ** 2))


def published_curve(learner: TorchLearner, data: Data, n: int, device: str) -> dict[int, float]:
    """By epoch. As in the authors' code, a row's gradient is taken in evaluation mode."""
    (X, y), total = data, 0.0
    rows = np.random.default_rng(0).choice(len(X), n, replace=False)
    setup = Setup(learner.build, learner.recipe, np.unique(y))
    one = NetworkTraining(
        setup, TrainingSet(X[rows], y[rows], 0), devices.present(device), stacked=False
    )
    network, examples = one.network, one.examples

    def watch(optimizer: SGLD, which: Tensor) -> None:
        nonlocal total
        sides = torch.randint(n, (2, _PAIRS), device=which.device)
        batches = ((one.inputs.batch(examples.rows[at]), examples.targets[at]) for at in sides)
        squares = RowGradients(setup, network.eval(), batch_size=1).squares(*batches)
        network.train()
        variance = float(sum(part.mean() for part in squares.values())) / 2  # of two free draws
        total += optimizer.sharpness()[0] * variance

    with seeded(0), warnings.catch_warnings(action="ignore"):  # of vmap's slower ways
        epochs = train_network(setup, network, one.inputs, [examples], order=one.order, watch=watch)
        return {at: published_formula(total, n, min(n, setup.recipe.batch_size)) for at in epochs}
