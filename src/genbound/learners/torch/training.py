"""Take trainings from their rows to their models, in stacks where that is faster and works."""

import gc
import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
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
from genbound.learners.torch.loop import Examples, train_network, train_stack
from genbound.learners.torch.recipe import Setup

# docs/performance.md has the measurements behind the three limits for a CPU.
_MOST_CPU_PARAMETERS = 100_000
_MOST_CPU_WORK = 10_000_000  # parameters × rows in a batch
_MOST_CPU_ROW_VALUES = 1024
_CPU_STACK = 25  # 150 trainings make six tasks, for two, three or six workers
_GPU_STACKS = ((1_000_000, 30), (5_000_000, 10))  # (most parameters, networks at once)
# The limit on the training rows of one stack, which are held several times while they are prepared.
_MOST_BYTES = {"cpu": 2**27, "cuda": 2**30}

Checkpoint = tuple[int, int, model.TrainedNetwork]  # a training's index, an epoch, and its model


class NetworkTraining:
    """One training: a new network with its rows, its random generators, and its rule for stopping.

    Args:
        setup: the network and its recipe.
        training_set: the rows, their labels and the seed.
        device: where the network trains.
        stacked: whether the network will train in a stack, which has its own layout in memory.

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
        if setup.encodes(X):
            featurizer, X = featurize(X, scale=True, dense=True)
            X = model.padded(X)
        self._centre, self._spread = 0.0, 1.0
        if setup.built_in and setup.classes is None:  # a preset learns standardized targets
            values = np.asarray(y, dtype=np.float64)
            self._centre, self._spread = float(values.mean()), float(values.std()) or 1.0

        with seeded(seed):
            self.network = setup.network(model.row_shape(X)).to(device)
            self.inputs = setup.input_format(self.network, device)
            self.setup = setup.on_device(self.inputs)
            self.examples = self._as_examples(X, y)
            self._try_network(self.examples.rows[:2], stacked=stacked)
        self.inputs = replace(self.inputs, featurizer=featurizer)

        self.watcher = None
        if heldout := training_set.heldout:
            watched = self.setup, self.network, self.inputs, self.examples
            self.watcher = GradientWatcher(*watched, heldout, self._as_examples, seed)
        self._validation = self._set_aside() if setup.recipe.patience else None
        self.stopped = False
        self._kept: nn.Module | None = None  # the best network so far, or the one that stopped
        self._best_loss = math.inf
        self._best_epoch = 0

    def _as_examples(self, X: Any, y: Any) -> Examples:
        """Return rows and their labels as tensors on the network's device."""
        if self.setup.classes is not None:
            targets = torch.tensor(pd.Index(self.setup.classes).get_indexer(y), dtype=torch.int64)
        else:
            values = (np.asarray(y, dtype=np.float64) - self._centre) / self._spread
            targets = torch.tensor(values, dtype=self.inputs.dtype)
        return Examples(self.inputs.rows(X).to(self.inputs.device), targets.to(self.inputs.device))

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
        return model.require_finite(model.evaluate(self.network, self.inputs, rows))

    def _training_loss(self) -> float:
        """Return what `target_loss` is compared with: the error rate, or a regression's loss."""
        outputs = self._outputs(self.examples.rows)
        if self.setup.classes is None:
            return float(self.setup.loss(outputs, self.examples.targets)) * self._spread**2
        predictions = outputs[:, : len(self.setup.classes)].argmax(dim=1)
        return int((predictions != self.examples.targets).sum()) / len(outputs)

    def current_model(self) -> model.TrainedNetwork:
        """Return the model so far. It shares the live weights, so use it before the next epoch."""
        network = (self.network if self._kept is None else self._kept).eval()
        if not all(weight.isfinite().all() for weight in network.parameters()):
            raise model.DivergedError("its weights are not finite")
        scale = self._centre, self._spread
        extra_outputs = self.watcher.outputs() if self.watcher else {}
        return model.TrainedNetwork(network, self.inputs, self.setup.classes, scale, extra_outputs)


def train(
    setup: Setup, training_sets: Sequence[TrainingSet], device: torch.device, *, at_once: int
) -> Iterator[Checkpoint]:
    """Train a network on each set, and yield (the set's index, epoch, model) at each checkpoint.

    Up to `at_once` networks train in one stack. A stack that runs out of memory starts again at
    half the size, and a stack that fails otherwise starts again one network at a time. Each
    checkpoint is yielded once all the same.
    """
    waiting = list(range(len(training_sets)))
    yielded = set()
    while waiting:
        group = {index: training_sets[index] for index in waiting[:at_once]}
        try:
            for index, epoch, trained in _train_group(setup, group, device):
                if (index, epoch) not in yielded:
                    yielded.add((index, epoch))
                    yield index, epoch, trained
        except torch.OutOfMemoryError as error:
            if len(group) == 1:
                raise GenboundError(
                    "The device's memory is too small even for one training. Lower batch_size= "
                    "or n= / --n, or use device='cpu' / --device cpu."
                ) from error
            at_once = len(group) // 2
        except Exception as error:
            if len(group) == 1 or isinstance(error, GenboundError):
                raise
            at_once = 1  # if the fault is not the stack's, a network alone raises it again
        else:
            del waiting[: len(group)]
            continue
        gc.collect()  # only here has the exception let go of the failed stack
        torch.cuda.empty_cache()


def _train_group(
    setup: Setup, group: dict[int, TrainingSet], device: torch.device
) -> Iterator[Checkpoint]:
    """Yield the checkpoints of some trainings, stacking those whose rows have the same shape."""
    stacks: dict[torch.Size, dict[int, NetworkTraining]] = {}
    for index, training_set in group.items():
        training = NetworkTraining(setup, training_set, device, stacked=len(group) > 1)
        stacks.setdefault(training.examples.rows.shape, {})[index] = training
    checkpoints = setup.recipe.stored_epochs
    for stack in stacks.values():
        trainings = list(stack.values())
        with seeded(trainings[0].seed):
            epochs = _start_loop(trainings)
            for epoch in range(1, setup.recipe.epochs + 1):
                if running := [training for training in trainings if not training.stopped]:
                    next(epochs)
                for training in running:
                    training.end_epoch(epoch)
                if epoch in checkpoints:
                    for index, training in stack.items():
                        with seeded(training.seed):  # so that predicting changes no later draw
                            yield index, epoch, training.current_model()


def _start_loop(trainings: Sequence[NetworkTraining]) -> Iterator[int]:
    """Return an iterator that takes these trainings through one more epoch with each item."""
    first = trainings[0]
    if len(trainings) == 1:
        arguments = first.setup, first.network, first.inputs, [first.examples]
        return train_network(*arguments, order=first.order, noise=first.noise, watch=first.watcher)
    return train_stack(
        first.setup,
        [each.network for each in trainings],
        first.inputs,
        [each.examples for each in trainings],
        orders=[each.order for each in trainings],
        noises=[each.noise for each in trainings],
        running=lambda: [not each.stopped for each in trainings],
        watches=[each.watcher for each in trainings],
    )


def stack_size(setup: Setup, X: Any, n: int, device: str) -> int:
    """Return how many networks should train at once, each on n rows like those of X.

    The answer comes from a rule and a trial on the CPU, and not from a timing, so that a run
    repeats. This process need not have `device`.
    """
    if setup.built_in and setup.built_in.pretrained and not setup.built_in.fixed_layers:
        return 1  # the fine-tuned ResNet is too large
    # Zeros stand in for the rows: the choice must not depend on any row that may be held out.
    has_integers = isinstance(X, np.ndarray) and X.dtype.kind in "iu"
    zeros = np.zeros((4, *X.shape[1:]), X.dtype if has_integers else np.float32)
    blank = TrainingSet(zeros, np.zeros(4) if setup.classes is None else setup.classes[[0] * 4], 0)
    cpu = torch.device("cpu")
    try:
        first = NetworkTraining(setup, blank, cpu, stacked=True)
    except GenboundError:
        raise
    except Exception:
        return 1  # a training will report the fault, if real rows meet it too
    at_once = _stack_size_by_rule(first, n, device)
    if at_once > 1:
        try:
            next(_start_loop([first, NetworkTraining(setup, blank, cpu, stacked=True)]))
        except Exception:
            return 1
    return at_once


def _stack_size_by_rule(training: NetworkTraining, n: int, device: str) -> int:
    """Return the size of stack that is fastest for such a network, and whose rows fit in memory."""
    parameters = sum(weight.numel() for weight in training.network.parameters())
    row = training.examples.rows[0]
    if device == "cuda":
        at_once = next((count for most, count in _GPU_STACKS if parameters <= most), 1)
    else:
        work = parameters * min(n, training.setup.recipe.batch_size)
        is_small = parameters <= _MOST_CPU_PARAMETERS and work <= _MOST_CPU_WORK
        has_kernels = any(weight.ndim > 2 for weight in training.network.parameters())
        gains = is_small and row.numel() <= _MOST_CPU_ROW_VALUES and not has_kernels
        at_once = _CPU_STACK if gains else 1
    room = _MOST_BYTES[device] / max(1, n * row.nbytes)
    if at_once <= room:
        return at_once
    return 5 if room >= 5 else 1
