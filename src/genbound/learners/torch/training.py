"""Trainings, from their rows to their models: stacked where that is faster and works."""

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
from genbound.learners.torch.gradients import Watcher
from genbound.learners.torch.layers import copy_of, has_convolution, lay_out
from genbound.learners.torch.loop import Examples, train_network, train_stack
from genbound.learners.torch.model import (
    DivergedError,
    TrainedNetwork,
    evaluate,
    finite,
    padded,
    row_shape,
)
from genbound.learners.torch.recipe import Setup

# docs/performance.md has the measurements behind the three limits for a CPU.
_MOST_CPU_PARAMETERS = 100_000
_MOST_CPU_WORK = 10_000_000  # parameters × rows in a batch
_MOST_CPU_ROW_VALUES = 1024
_CPU_STACK = 25  # 150 trainings make six tasks, for two, three or six workers
_GPU_STACKS = ((1_000_000, 30), (5_000_000, 10))  # (most parameters, models at once)
# Of the training rows in one task, which are held several times over while they are prepared.
_MOST_BYTES = {"cpu": 2**27, "cuda": 2**30}

Checkpoint = tuple[int, int, TrainedNetwork]  # a training's index, an epoch, and the model after it


class Training:
    """One network with its rows, its randomness, and when it stops."""

    def __init__(
        self, setup: Setup, given: TrainingSet, device: torch.device, *, stacked: bool
    ) -> None:
        order, noise, self.seed = map(int, np.random.SeedSequence(given.seed).generate_state(3))
        self.order = torch.Generator().manual_seed(order)  # the same order on any device
        self.noise = torch.Generator(device).manual_seed(noise)
        featurizer, X = None, given.X
        if setup.encodes(X):
            featurizer, X = featurize(X, scale=True, dense=True)
            X = padded(X)
        with seeded(given.seed):
            self.network = setup.network(row_shape(X)).to(device)
            self.inputs = setup.input_format(self.network, device)
            self.setup = setup.placed(self.inputs)
            rows = replace(self.inputs, channels_last=True).rows(X)
            self._try_network(rows[:2], channels_last=not (stacked or setup.own_shape))
        self.inputs = replace(self.inputs, featurizer=featurizer)
        self._centre, self._spread = 0.0, 1.0
        if self.setup.built_in and self.setup.classes is None:
            values = np.asarray(given.y, dtype=np.float64)
            self._centre, self._spread = float(values.mean()), float(values.std()) or 1.0
        self.examples = self._examples(self.inputs.laid_out(rows), given.y)
        self.watcher = self._watcher(given)
        self._validation = self._set_aside() if setup.recipe.patience else None
        self.stopped = False
        self._kept: nn.Module | None = None  # the best network so far, or the one that stopped
        self._best_loss, self._best_epoch = math.inf, 0

    def _try_network(self, rows: Tensor, *, channels_last: bool) -> None:
        """Check the outputs, size any lazy layers, and take the faster layout if it works."""
        outputs = evaluate(self.network, self.inputs, self.inputs.laid_out(rows))
        self.setup.require_outputs(outputs, len(rows))
        if not (channels_last and rows.ndim == 4 and has_convolution(self.network)):
            return
        faster = replace(self.inputs, channels_last=True)
        with suppress(RuntimeError):  # a network that calls `view` needs the usual layout
            lay_out(self.network, torch.channels_last)
            evaluate(self.network, faster, rows)
            self.inputs = faster
            return
        lay_out(self.network, torch.contiguous_format)

    def _examples(self, rows: Tensor, y: Any) -> Examples:
        if self.setup.classes is not None:
            targets = torch.tensor(pd.Index(self.setup.classes).get_indexer(y), dtype=torch.int64)
        else:
            values = (np.asarray(y, dtype=np.float64) - self._centre) / self._spread
            targets = torch.tensor(values, dtype=self.inputs.dtype)
        return Examples(rows.to(self.inputs.device), targets.to(self.inputs.device))

    def _watcher(self, given: TrainingSet) -> Watcher | None:
        def prepared() -> Examples:
            assert callable(given.partners)
            X, y = given.partners()
            return self._examples(self.inputs.rows(X), y)

        if given.partners is None:
            return None
        partners = given.partners if isinstance(given.partners, str) else prepared
        return Watcher(self.setup, self.network, self.inputs, self.examples, partners, given.seed)

    def _set_aside(self) -> Examples:
        rows, targets = self.examples.rows, self.examples.targets
        count = max(1, round(self.setup.recipe.validation_share * len(rows)))
        if count >= len(rows):
            raise GenboundError(
                f"Early stopping would leave none of the {len(rows)} training rows to train "
                "on. Lower validation_share=, or raise n= / --n."
            )
        order = torch.randperm(len(rows), generator=self.order).to(rows.device)
        aside, self.examples = (
            Examples(self.inputs.take(rows, which), targets[which])
            for which in (order[:count], order[count:])
        )
        return aside

    def end_epoch(self, epoch: int) -> None:
        recipe = self.setup.recipe
        if recipe.target_loss is not None and self._training_loss() <= recipe.target_loss:
            self._kept, self.stopped = copy_of(self.network), True
        elif (aside := self._validation) and recipe.patience:
            loss = float(self.setup.loss(self._outputs(aside.rows), aside.targets))
            if loss < self._best_loss:
                self._kept, self._best_loss, self._best_epoch = copy_of(self.network), loss, epoch
            elif epoch - self._best_epoch >= recipe.patience:
                self._kept, self.stopped = self._kept or copy_of(self.network), True

    def _outputs(self, rows: Tensor) -> Tensor:
        return finite(evaluate(self.network, self.inputs, rows))

    def _training_loss(self) -> float:
        outputs, targets = self._outputs(self.examples.rows), self.examples.targets
        if (classes := self.setup.classes) is None:
            return float(self.setup.loss(outputs, targets)) * self._spread**2
        return int((outputs[:, : len(classes)].argmax(dim=1) != targets).sum()) / len(outputs)

    def model(self) -> TrainedNetwork:
        """It shares the weights under training, so it must be used before the next epoch."""
        network = (self.network if self._kept is None else self._kept).eval()
        if not all(weight.isfinite().all() for weight in network.parameters()):
            raise DivergedError("its weights are not finite")
        scale = self._centre, self._spread
        seen = self.watcher.information() if self.watcher else None
        return TrainedNetwork(network, self.inputs, self.setup.classes, scale, seen)


def train(
    setup: Setup, trainings: Sequence[TrainingSet], device: torch.device, *, at_once: int
) -> Iterator[Checkpoint]:
    """Yield (index, checkpoint, model), once for each. A stack that fails starts again."""
    waiting, given = list(range(len(trainings))), set()
    while waiting:
        group = {index: trainings[index] for index in waiting[:at_once]}
        try:
            for index, epoch, model in _attempt(setup, group, device):
                if (index, epoch) not in given:
                    given.add((index, epoch))
                    yield index, epoch, model
        except torch.OutOfMemoryError as error:
            if len(group) == 1:
                raise GenboundError(
                    "The device's memory is too small even for one training. Lower batch_size= "
                    "or n= / --n, or use device='cpu' / --device cpu."
                ) from error
            at_once = len(group) // 2
        except GenboundError:
            raise
        except Exception:
            if len(group) == 1:
                raise
            at_once = 1  # if the fault is not vmap's, it is raised again by a network alone
        else:
            del waiting[: len(group)]
            continue
        gc.collect()  # only here has the exception let go of the failed stack
        torch.cuda.empty_cache()


def _attempt(
    setup: Setup, group: dict[int, TrainingSet], device: torch.device
) -> Iterator[Checkpoint]:
    alike: dict[torch.Size, dict[int, Training]] = {}
    for index, given in group.items():
        training = Training(setup, given, device, stacked=len(group) > 1)
        alike.setdefault(training.examples.rows.shape, {})[index] = training
    checkpoints = setup.recipe.stored_epochs
    for numbered in alike.values():
        trainings = list(numbered.values())
        with seeded(trainings[0].seed):
            epochs = _epochs(trainings)
            for epoch in range(1, setup.recipe.epochs + 1):
                if running := [training for training in trainings if not training.stopped]:
                    next(epochs)
                for training in running:
                    training.end_epoch(epoch)
                for index, training in numbered.items() if epoch in checkpoints else ():
                    with seeded(training.seed):  # so that a checkpoint leaves the training as it is
                        yield index, epoch, training.model()


def _epochs(trainings: Sequence[Training]) -> Iterator[int]:
    first = trainings[0]
    if len(trainings) == 1:
        given = first.setup, first.network, first.inputs, [first.examples]
        return train_network(*given, order=first.order, noise=first.noise, watch=first.watcher)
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
    """How many networks train at once on `device`, which this process need not have.

    It is a rule and not a timing, so that a run repeats.
    """
    if setup.built_in and setup.built_in.pretrained and not setup.built_in.fixed_layers:
        return 1
    # Zeros stand in for the rows: the choice must not depend on any that may be held out.
    integers = isinstance(X, np.ndarray) and X.dtype.kind in "iu"
    blank = np.zeros((4, *X.shape[1:]), X.dtype if integers else np.float32)
    labels = np.zeros(4) if setup.classes is None else setup.classes[[0] * 4]

    def training() -> Training:
        return Training(setup, TrainingSet(blank, labels, 0), torch.device("cpu"), stacked=True)

    try:
        first = training()
    except GenboundError:
        raise
    except Exception:
        return 1  # a training will report the fault, if real rows meet it too
    size = sum(weight.numel() for weight in first.network.parameters())
    row = first.examples.rows[0]
    if device == "cuda":
        at_once = next((count for most, count in _GPU_STACKS if size <= most), 1)
    else:
        work = size * min(n, setup.recipe.batch_size)
        small = size <= _MOST_CPU_PARAMETERS and work <= _MOST_CPU_WORK
        dense = row.numel() <= _MOST_CPU_ROW_VALUES and not has_convolution(first.network)
        at_once = _CPU_STACK if small and dense else 1
    fitting = _MOST_BYTES[device] / max(1, n * row.nbytes)
    if at_once > fitting:
        at_once = 5 if fitting >= 5 else 1
    if at_once > 1:
        try:
            next(_epochs([first, training()]))
        except Exception:
            return 1
    return at_once
