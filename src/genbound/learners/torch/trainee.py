"""One training: its network, its rows, its randomness and when it stops."""

import math
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from genbound.errors import GenboundError
from genbound.learners.encoding import Encoder
from genbound.learners.protocol import Model, TrainingSet
from genbound.learners.seeding import seeded
from genbound.learners.torch.inputs import resident, row_shape
from genbound.learners.torch.model import (
    Classifier,
    DivergedError,
    Feed,
    Regressor,
    evaluate,
    padded,
)
from genbound.learners.torch.problem import (
    Problem,
    copy_of,
    dtype_of,
    has_convolution,
    starts_with_embedding,
)
from genbound.learners.torch.tuning import tune


class Trainee:
    def __init__(
        self, problem: Problem, training: TrainingSet, device: torch.device, *, stacked: bool
    ) -> None:
        self.problem = problem
        order, noise, self.seed = map(int, np.random.SeedSequence(training.seed).generate_state(3))
        self._order = torch.Generator().manual_seed(order)  # the same order on any device
        self.noise = torch.Generator(device).manual_seed(noise)
        encoder = Encoder(scale=True, dense=True) if problem.encodes(training.X) else None
        X = padded(encoder.fit_transform(training.X)) if encoder else training.X
        with seeded(training.seed):
            self.network = problem.network(row_shape(X))
            integers = starts_with_embedding(self.network)
            rows = resident(X, "cpu", keep_integers=integers)
            self.feed = Feed(torch.device("cpu"), dtype_of(self.network), integers, False, encoder)
            self._try_network(rows[:2], channels_last=not stacked)
        self.network.to(device)
        self.feed = replace(self.feed, device=device)
        self.rows = self.feed.laid_out(rows).to(device)
        self._centre, self._spread = 0.0, 1.0
        self.targets = self._targets(training.y).to(device)
        self._validation = self._set_aside() if problem.recipe.patience else None
        self.stopped = False
        self._kept: nn.Module | None = None  # the best network so far, or the one that stopped
        self._best_loss, self._best_epoch = math.inf, 0

    def _try_network(self, rows: Tensor, *, channels_last: bool) -> None:
        """Check the outputs, size any lazy layers, and take the faster layout if it works."""
        self.network.cpu()
        outputs = evaluate(self.network, self.feed, self.feed.laid_out(rows))
        self.problem.require_outputs(outputs, len(rows))
        tune(self.network)
        if not (channels_last and rows.ndim == 4 and has_convolution(self.network)):
            return
        feed = replace(self.feed, channels_last=True)
        with suppress(RuntimeError):  # a network that calls `view` needs the usual layout
            lay_out(self.network, torch.channels_last)
            evaluate(self.network, feed, rows)
            self.feed = feed
            return
        lay_out(self.network, torch.contiguous_format)

    def _targets(self, y: Any) -> Tensor:
        if self.problem.classes is not None:
            return torch.tensor(self.problem.positions(y))
        values = np.asarray(y, dtype=np.float64)
        if self.problem.preset:
            self._centre, self._spread = float(values.mean()), float(values.std()) or 1.0
        return torch.tensor((values - self._centre) / self._spread, dtype=self.feed.dtype)

    def _set_aside(self) -> tuple[Tensor, Tensor]:
        count = max(1, round(self.problem.recipe.validation_share * len(self.rows)))
        if count >= len(self.rows):
            raise GenboundError(
                f"Early stopping would leave none of the {len(self.rows)} training rows to train "
                "on. Lower validation_share=, or raise n= / --n."
            )
        order = self.shuffled().to(self.feed.device)
        aside, kept = order[:count], order[count:]
        validation = take(self.rows, aside, self.feed), self.targets[aside]
        self.rows, self.targets = take(self.rows, kept, self.feed), self.targets[kept]
        return validation

    def shuffled(self) -> Tensor:
        return torch.randperm(len(self.rows), generator=self._order)

    def end_epoch(self, epoch: int, *, finite: bool) -> None:
        if not finite:
            raise DivergedError(f"its loss is not finite in epoch {epoch}")
        recipe = self.problem.recipe
        if recipe.target_loss is not None and self._training_loss() <= recipe.target_loss:
            self._kept, self.stopped = copy_of(self.network), True
        elif self._validation and recipe.patience:
            rows, targets = self._validation
            loss = float(self.problem.loss(self._outputs(rows), targets))
            if loss < self._best_loss:
                self._kept, self._best_loss, self._best_epoch = copy_of(self.network), loss, epoch
            elif epoch - self._best_epoch >= recipe.patience:
                self._kept, self.stopped = self._kept or copy_of(self.network), True

    def _outputs(self, rows: Tensor) -> Tensor:
        outputs = evaluate(self.network, self.feed, rows)
        if not outputs.isfinite().all():
            raise DivergedError("the network's outputs are not finite")
        return outputs

    def _training_loss(self) -> float:
        outputs, classes = self._outputs(self.rows), self.problem.classes
        if classes is None:
            return float(self.problem.loss(outputs, self.targets)) * self._spread**2
        return int((outputs[:, : len(classes)].argmax(dim=1) != self.targets).sum()) / len(outputs)

    def model(self) -> Model:
        """It shares the weights under training, so it must be used before the next epoch."""
        network = (self.network if self._kept is None else self._kept).eval()
        if not all(weight.isfinite().all() for weight in network.parameters()):
            raise DivergedError("its weights are not finite")
        if self.problem.classes is None:
            return Regressor(network, self.feed, self._centre, self._spread)
        return Classifier(network, self.feed, self.problem.classes)


def take(rows: Tensor, which: Tensor, feed: Feed) -> Tensor:
    if feed.channels_last:
        return rows.permute(0, 2, 3, 1).index_select(0, which).permute(0, 3, 1, 2)
    return rows.index_select(0, which)


def lay_out(network: nn.Module, layout: torch.memory_format) -> None:
    for weight in network.parameters():
        if weight.ndim == 4:
            weight.data = torch.empty_like(weight, memory_format=layout).copy_(weight.data)
