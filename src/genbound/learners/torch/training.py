"""Prepare one training of a network, decide when it stops, and hand over its model."""

import math
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from genbound.errors import GenboundError
from genbound.learners.featurizer import featurize
from genbound.learners.protocol import TrainingSet
from genbound.learners.seeding import seeded
from genbound.learners.torch import model
from genbound.learners.torch.convolutions import lay_out, suits_channels_last
from genbound.learners.torch.gradients import GradientWatcher
from genbound.learners.torch.layers import copy_of
from genbound.learners.torch.recipe import Examples, Setup


class NetworkTraining:
    """Holds one training's new network, its rows, its random generators and its rule for stopping.

    Args:
        setup: the network and its recipe, which says how the network is trained.
        training_set: the rows, their labels and the seed.
        device: where the network trains.
        stacked: whether the network will train together with others, in a stack. Its weights then
            keep the usual layout in memory.

    Attributes:
        examples: the rows to train on, without any that early stopping sets aside.
        order: draws the order of the rows, which is the same on any device.
        noise: draws dropout's masks and SGLD's noise.
        seed: seeds the global generators while the network trains.
        watcher: sums the gradients for the gradient bound, if the run gave held-out rows.
        stopped: whether `target_loss` or `patience` has ended the training.
    """

    def __init__(
        self, setup: Setup, training_set: TrainingSet, device: torch.device, *, stacked: bool
    ) -> None:
        X, y, seed = training_set.X, training_set.y, training_set.seed
        order_seed, noise_seed, self.seed = np.random.SeedSequence(seed).generate_state(3).tolist()
        self.order = torch.Generator().manual_seed(order_seed)
        self.noise = torch.Generator(device).manual_seed(noise_seed)

        featurizer = None
        # Some built-in networks learn from these rows how to turn a table into numbers.
        if setup.encodes(X):
            featurizer, X = featurize(X, scale=True, dense=True)
            X = model.padded(X)
        self._scale = setup.target_scale(y)

        with seeded(seed):
            self.network = setup.network(model.row_shape(X)).to(device)
            self.inputs = setup.input_format(self.network, device)
            self.setup = setup.on_device(self.inputs)
            as_examples = partial(self.setup.examples, self.inputs, self._scale)
            self.examples = as_examples(X, y)
            self._try_network(self.examples.rows[:2], stacked=stacked)
        # X was encoded above, so the featurizer is attached only now, for new rows.
        self.inputs = replace(self.inputs, featurizer=featurizer)

        self.watcher = None
        if training_set.heldout:
            watched = self.setup, self.network, self.inputs, self.examples
            self.watcher = GradientWatcher(*watched, training_set.heldout, as_examples, seed)
        self._validation = self._set_aside() if setup.recipe.patience else None
        self.stopped = False
        self._kept: nn.Module | None = None  # the best network so far, or the one that stopped
        self._best_loss = math.inf
        self._best_epoch = 0

    def _try_network(self, rows: Tensor, *, stacked: bool) -> None:
        """Check the outputs on a few rows, size any lazy layers, and choose the weights' layout."""
        self.setup.require_outputs(model.evaluate(self.network, self.inputs, rows), len(rows))
        is_safe = self.setup.built_in or suits_channels_last(self.network)
        if is_safe and rows.ndim == 4 and not stacked:
            with suppress(RuntimeError):  # a network that calls `view` needs the usual layout
                lay_out(self.network, channels_last=True)
                model.evaluate(self.network, self.inputs, rows)
                return
        lay_out(self.network, channels_last=False)

    def _set_aside(self) -> Examples:
        """Take a random part out of the training rows, and return that part for early stopping."""
        rows, targets = self.examples.rows, self.examples.targets
        count = max(1, round(self.setup.recipe.validation_share * len(rows)))
        if count >= len(rows):
            raise GenboundError(
                f"Early stopping would leave none of the {len(rows)} training rows to train "
                "on. Lower validation_share=, or raise n= / --n."
            )
        order = torch.randperm(len(rows), generator=self.order).to(rows.device)
        self.examples = Examples(rows[order[count:]], targets[order[count:]])
        return Examples(rows[order[:count]], targets[order[:count]])

    def end_epoch(self, epoch: int) -> None:
        """Apply the recipe's rules for stopping, and keep a copy of the network if it may be final.

        A copy is needed because a stack goes on training a network that has stopped.
        """
        recipe = self.setup.recipe
        if recipe.target_loss is not None and self._training_loss() <= recipe.target_loss:
            self._kept = copy_of(self.network)
            self.stopped = True
        # Stop once the loss on the rows set aside has not fallen for `patience` epochs.
        elif self._validation and recipe.patience:
            outputs = self._outputs(self._validation.rows)
            loss = float(self.setup.loss(outputs, self._validation.targets))
            if loss < self._best_loss:
                self._kept = copy_of(self.network)
                self._best_loss, self._best_epoch = loss, epoch
            elif epoch - self._best_epoch >= recipe.patience:
                self._kept = self._kept or copy_of(self.network)
                self.stopped = True

    def _outputs(self, rows: Tensor) -> Tensor:
        """Return the network's outputs in eval mode, which must be finite."""
        return model.require_finite(model.evaluate(self.network, self.inputs, rows))

    def _training_loss(self) -> float:
        """Return what `target_loss` is compared with: the error rate, or a regression's loss."""
        outputs = self._outputs(self.examples.rows)
        if self.setup.classes is None:
            return float(self.setup.loss(outputs, self.examples.targets)) * self._scale[1] ** 2
        predictions = outputs[:, : len(self.setup.classes)].argmax(dim=1)
        return int((predictions != self.examples.targets).sum()) / len(outputs)

    def current_model(self) -> model.TrainedNetwork:
        """Return the model so far. It shares the live weights, so use it before the next epoch."""
        network = (self.network if self._kept is None else self._kept).eval()
        for weight in network.parameters():
            model.require_finite(weight, "weights")
        extra = self.watcher.outputs() if self.watcher else {}
        return model.TrainedNetwork(network, self.inputs, self.setup.classes, self._scale, extra)
