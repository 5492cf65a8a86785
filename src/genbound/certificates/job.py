"""This module trains and tests the network of a PAC-Bayes certificate, in any process.

The posterior is a Gaussian around the trained weights. The prior is a Gaussian around the weights
of a reference training, which must not know the coins that pick the training rows. The bound grows
with K, the KL divergence of the posterior from the prior. A task is one unit of work whose result
is stored: a training, a measurement of the losses, or the test of one draw of the weights.
"""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from genbound.certificates import checks, recipes
from genbound.certificates.ledger import Vector
from genbound.certificates.network import Evaluator, NetworkBuilder
from genbound.certificates.partition import Partition, Rows, seed_for
from genbound.certificates.spec import CertificateSpec, Json
from genbound.data.dataset import Dataset, take_rows
from genbound.errors import GenboundError
from genbound.evidence.loss import Loss
from genbound.execution.tasks import Task, TaskResults
from genbound.learners.loading import copier
from genbound.learners.seeding import seeded
from genbound.learners.torch.devices import repeatable
from genbound.learners.torch.layers import fixed_state
from genbound.learners.torch.loop import train_network
from genbound.learners.torch.model import require_finite
from genbound.learners.torch.recipe import Examples
from genbound.runs.losses import LossFunction, call_loss_function, require_rowwise
from genbound.runs.trainings import blamed_on_learner

_PROBED_ROWS = 500  # the rows on which `_behaviour` takes a new network's outputs
_ROWWISE_ROWS = 16  # the rows on which `test_draw` checks that each row is predicted on its own
# These three are the settings of `train_on_bound`.
_MOST_STEPS = 500
_LEARNING_RATE = 0.02
_BATCH_SIZE = 256


@dataclass(frozen=True)
class CertificateJob:
    """A job holds the network and the rows. A method calls it to train and to measure.

    Attributes:
        dataset: the rows, with X as the network takes it.
        loss_function: the user's own loss, if there is one.
        sigma: the standard deviation of the weight noise in training, which may be 0.
        has_own_code: whether the network or the recipe is the user's.
    """

    spec: CertificateSpec
    builder: NetworkBuilder
    dataset: Dataset
    partition: Partition
    loss: Loss
    loss_function: LossFunction | None
    sigma: float
    has_own_code: bool

    def run(self, compute: Callable[["CertificateJob", Task], Json], task: Task) -> TaskResults:
        """Return `compute(job, task)` as the task's result, and refuse code that carries state.

        The prior trains on held-out rows. So each task gets a new copy of the user's code, and a
        new network must behave after the task as it did before.

        The prior may see those rows, but the certified network must not, not even through something
        that the code remembers. `_behaviour` records what a new network outputs and, for a
        training, how it takes one step.
        """
        copy_builder = copier(self.builder)
        if copy_builder is None:
            raise GenboundError(
                "The network's function or its recipe cannot be copied, so state could pass from "
                "one training to the next. Create locks and the like inside the function."
            )
        key, started = task.keys[0], time.process_time()
        job = replace(self, builder=copy_builder())
        is_training = not task.inputs  # Every other task takes weights as its input.
        with blamed_on_learner(key), seeded(self.blind_seed(f"{key} globals")):
            before = self._behaviour(copy_builder(), takes_step=is_training)
            result = compute(job, task)
            after = self._behaviour(copy_builder(), takes_step=is_training)
            if not all(map(np.array_equal, before, after)):
                raise GenboundError(
                    "State is carried between trainings: after this training, a new network "
                    "starts, predicts or learns differently, so held-out rows could reach the "
                    "certified network. Keep nothing in a file, a class or a module, and draw "
                    "random numbers from PyTorch's global generator."
                )
        result["seconds"] = time.process_time() - started
        return {key: {name: np.asarray(value) for name, value in result.items()}}

    def blind_seed(self, purpose: str) -> int:
        """Return a seed that does not depend on the coins, so that the prior may use it."""
        return seed_for(self.spec.seed, purpose)

    def noise_seed(self, purpose: str) -> int:
        """Return a seed for draws from the posterior, which differs from split to split.

        A split is one toss of the coins. If several splits drew the same noise, their bounds would
        seem to vary less than they do.
        """
        return self.blind_seed(f"{purpose} {self.spec.split}" if self.spec.split else purpose)

    def evaluator(self, rows: Rows, weights: Vector | None = None) -> Evaluator:
        """Return an evaluator of the loss on the rows. `weights` defaults to the initial ones."""
        evaluator = self.builder.evaluator(take_rows(self.dataset.X, rows), weights)
        return replace(evaluator, losses_of=partial(self._losses, rows))

    def _losses(self, rows: Rows, predictions: NDArray[Any]) -> NDArray[np.float64]:
        """Return the loss in [0, 1] of each prediction, for as many rows as were predicted."""
        rows, loss = rows[: len(predictions)], self.loss
        if self.loss_function is None:
            return loss.clip(loss.of_predictions(self.dataset.targets[rows], predictions))
        if self.builder.setup.classes is not None:
            predictions = self.builder.setup.classes[predictions]
        require_rowwise(self.loss_function, loss, self.dataset.labels[rows], predictions)
        return loss.clip(
            call_loss_function(self.loss_function, loss, self.dataset.labels[rows], predictions)
        )

    def _examples(self, evaluator: Evaluator, rows: Rows) -> Examples:
        """Return the rows and their targets as tensors, for the evaluator's network to train on."""
        X, y = take_rows(self.dataset.X, rows), self.dataset.labels[rows]
        return self.builder.setup.examples(evaluator.noisy.inputs, self.builder.target_scale, X, y)

    def train(self, key: str, sides: list[Rows]) -> Vector:
        """Train a new network, and return its weights with the shape (checkpoints, parameters).

        Rows come in pairs, and a coin picks the row of each pair that the posterior trains on. The
        seed is blind to those coins, which means that it does not depend on them. The trainings
        "prior" and "posterior" get the same seed, and so the same noise, dropout masks and order of
        rows. If the prior trains on both rows of each pair, that keeps their weights near each
        other.

        Args:
            key: the training's name.
            sides: the training rows, as one or more lists of equal length. Each step takes a batch
                from the same places in every list, and follows the mean of their losses. There is
                one list, except that a prior that trains on both rows of each pair has two.
        """
        recipe = self.builder.setup.recipe
        seed = self.blind_seed("training" if key in ("prior", "posterior") else key)
        evaluator = self.evaluator(sides[0])
        noisy = evaluator.noisy
        # The bound covers only the learned weights. So all other arrays, such as buffers and frozen
        # parameters, are copied now, and must be the same after the training.
        state, weights = fixed_state(noisy.network), []
        epochs = train_network(
            self.builder.setup,
            noisy.network,
            noisy.inputs,
            [self._examples(evaluator, rows) for rows in sides],
            order=torch.Generator().manual_seed(seed),
            forward=partial(noisy, sigma=self.sigma),
            train_mode=partial(checks.start_training, noisy.network),
        )
        with seeded(seed ^ 1):  # The noise gets another seed than the order of the rows.
            for epoch in epochs:
                if recipe.target_loss is not None and evaluator.loss() <= recipe.target_loss:
                    break
                if epoch in recipe.stored_epochs:
                    weights.append(noisy.vector())
        checks.require_unchanged(noisy.network, state)
        # A training that stopped early has its last weights at all the later checkpoints.
        weights += [noisy.vector()] * (len(recipe.stored_epochs) - len(weights))
        return require_finite(torch.from_numpy(np.stack(weights)), "weights").numpy()

    def train_on_bound(self, prior: Vector, confidence_term: float, seed: int) -> Vector:
        """Train from the prior's weights to lower the self-certified bound, and return the weights.

        The objective is (√(p + c) + √c)², a smooth upper limit on that bound. Here p is a smooth
        loss in [0, 1] over all the rows, n is the number of rows that the prior never saw, and
        c = (K + confidence_term) / 2n. `confidence_term` is log(2√n/δ).
        """
        sigma, n = self.sigma, len(self.partition.training)
        # Only the evaluator's network is needed, so one row is enough to make the evaluator.
        evaluator = self.evaluator(self.partition.part_a[:1], prior)
        noisy, examples = evaluator.noisy, self._examples(evaluator, self.partition.everything)
        # `state` copies the arrays that are not learned, which training must leave unchanged.
        weights, state = list(noisy.weights.values()), fixed_state(noisy.network)
        origins = [weight.detach().clone() for weight in weights]  # the prior's weights
        batches = math.ceil(len(examples.rows) / _BATCH_SIZE)
        # With few rows, train for only five times as many epochs as the prior did.
        steps = min(_MOST_STEPS, 5 * self.builder.setup.recipe.epochs * batches)
        checks.start_training(noisy.network)
        with seeded(seed), torch.enable_grad(), repeatable(noisy.inputs.device):
            for step in range(steps):
                batch = torch.randint(len(examples.rows), [_BATCH_SIZE], device=noisy.inputs.device)
                outputs = noisy(noisy.inputs.batch(examples.rows[batch]), sigma)
                p = self._smooth_loss(outputs, examples.targets[batch])
                gradients = torch.autograd.grad(p, weights, materialize_grads=True)
                with torch.no_grad():
                    distance = sum(float(each) ** 2 for each in map(torch.dist, weights, origins))
                    c = (distance / (2 * sigma**2) + confidence_term) / (2 * n)
                    root = math.sqrt(float(p) + c)
                    # These are the objective's derivatives by p and by c.
                    slope_in_p = 1 + math.sqrt(c) / root
                    slope_in_c = slope_in_p * (1 + root / math.sqrt(c))
                    rate = _LEARNING_RATE * recipes.DownToZero(steps)(step, epoch=0)
                    # A plain gradient step on K would overshoot the prior when σ is small. So the
                    # weights move the share `pull` of the way to the prior, which is below 1.
                    pull = 1 - 1 / (1 + rate * slope_in_c / (2 * n * sigma**2))
                    for weight, gradient, origin in zip(weights, gradients, origins, strict=True):
                        weight.add_(gradient, alpha=-rate * slope_in_p).lerp_(origin, pull)
        checks.require_unchanged(noisy.network, state)
        return require_finite(torch.from_numpy(noisy.vector()), "weights").numpy()

    def _smooth_loss(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Return a batch's mean loss in [0, 1], in a form that has a useful gradient."""
        if self.dataset.classes is not None:
            # This loss is at most 1/power = 2, so it is halved.
            return recipes.softened_cross_entropy(outputs, targets, power=0.5) * 0.5
        _, spread = self.builder.target_scale  # The network's targets were divided by this.
        error_scale = (self.loss.scale or 1) / spread
        return ((outputs.flatten() - targets).abs() / error_scale).clamp_max(1).mean()

    def test_draw(self, draw: Vector) -> Json:
        """Return the drawn weights, their training loss, and their held-out loss if there is one.

        The weights are returned as well, so that the user gets the very weights that were tested.
        """
        evaluator = self.evaluator(self.partition.training, draw)
        batch = evaluator.noisy.inputs.batch(evaluator.rows[:_ROWWISE_ROWS])
        checks.require_rowwise_predictions(evaluator.noisy.network, batch)
        result = {"draw": draw, "train_loss": evaluator.loss()}
        if len(self.partition.heldout):
            result["heldout_loss"] = self.evaluator(self.partition.heldout, draw).loss()
        return result

    def _behaviour(self, builder: NetworkBuilder, *, takes_step: bool) -> list[NDArray[Any]]:
        """Return a new network's outputs and, if asked, its weights after one step of training.

        `run` compares these before and after a task, to detect state that the user's code kept.
        """
        # genbound's own networks and recipes keep no state.
        if not self.has_own_code:
            return []
        recipe = replace(builder.setup.recipe, epochs=1, checkpoints=(), augment=None)
        setup, observed = replace(builder.setup, recipe=recipe), []
        job = replace(self, builder=replace(builder, device="cpu"))  # A GPU's rounding varies.
        rows = self.partition.everything[:_PROBED_ROWS]
        with seeded(0), suppress(Exception):  # A user's loss may fail on a batch of two rows.
            evaluator = job.evaluator(rows)
            # Use some noise even if the training has none, so that the noisy code runs too.
            observed.append(evaluator.outputs(self.sigma or 0.1).double().nan_to_num().numpy())
            if takes_step:
                noisy, side = evaluator.noisy, job._examples(evaluator, rows[:2])
                # The labels are made up, so that this step cannot itself leak a held-out label.
                side.targets = torch.arange(2).to(side.targets)
                order, forward = torch.Generator().manual_seed(0), partial(noisy, sigma=0)
                epochs = train_network(
                    setup, noisy.network, noisy.inputs, [side], order=order, forward=forward
                )
                next(epochs)  # This runs the one epoch, which is a single step.
                observed.append(np.nan_to_num(noisy.vector()))
        return observed
