"""This module computes the curve that Harutyunyan et al. (2021) plot for Langevin dynamics.

Langevin dynamics (SGLD) is gradient descent with Gaussian noise in each step. A higher inverse
temperature means less noise.

The formula follows Negrea et al. (2019). It serves only to compare with the paper's plots.
"""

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
from genbound.papers.experiments import Data

REMARK = (
    "The published curve is the formula that the paper plots, after Negrea et al. (2019), taken "
    "along one of our trainings. It is no valid bound: an exact example has a larger gap."
)
# Each step estimates the gradients' variance from this many random pairs of rows. A few are enough,
# since the estimates of all the steps are summed.
_PAIRS = 4


def published_formula(total: float, n: int, batch_size: int) -> float:
    """Return √(n · total / (16 · batch_size · (n − 1)²)).

    `total` is the sum of ηβV over the steps so far. η is the learning rate, β is the inverse
    temperature, and V is the trace of the covariance of one row's gradient.
    """
    return math.sqrt(n * total / (16 * batch_size * (n - 1) ** 2))


def published_curve(learner: TorchLearner, data: Data, n: int, device: str) -> dict[int, float]:
    """Train once on n random rows, and return the published formula's value after each epoch.

    η, β and V are as in `published_formula`. As in the authors' code, a row's gradient is taken in
    evaluation mode.
    """
    (X, y), total = data, 0.0
    rows = np.random.default_rng(0).choice(len(X), n, replace=False)
    setup = Setup(learner.build, learner.recipe, np.unique(y))
    training = NetworkTraining(
        setup, TrainingSet(X[rows], y[rows], 0), devices.present(device), stacked=False
    )
    network, inputs, examples = training.network, training.inputs, training.examples

    def watch(optimizer: SGLD, which: Tensor) -> None:
        """Add the coming step's ηβV to the total. `sharpness` gives ηβ.

        `which` holds the positions of the step's rows, and is read only for its device.
        """
        nonlocal total
        # Draw a few random pairs of rows. `squares` has the squared distance between each pair's
        # gradients, in a part for each parameter.
        sides = torch.randint(n, (2, _PAIRS), device=which.device)
        batches = ((inputs.batch(examples.rows[at]), examples.targets[at]) for at in sides)
        squares = RowGradients(setup, network.eval(), batch_size=1).squares(*batches)
        network.train()
        # The squared distance between two independent rows' gradients is twice the variance.
        variance = float(sum(part.mean() for part in squares.values())) / 2
        total += optimizer.sharpness()[0] * variance

    with seeded(0), warnings.catch_warnings(action="ignore"):  # vmap warns of its slower paths.
        epochs = train_network(
            setup, network, inputs, [examples], order=training.order, watch=watch
        )
        return {at: published_formula(total, n, min(n, setup.recipe.batch_size)) for at in epochs}
