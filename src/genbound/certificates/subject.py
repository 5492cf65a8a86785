"""The network that is certified: how to build it, and how rows reach it."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from genbound.certificates.initial import initialize
from genbound.certificates.noisy import NoisyNetwork
from genbound.certificates.preprocessing import Preprocessing
from genbound.errors import GenboundError
from genbound.learners.seeding import seeded
from genbound.learners.torch import paths
from genbound.learners.torch.inputs import resident
from genbound.learners.torch.model import Feed, outputs_of
from genbound.learners.torch.problem import Problem, dtype_of, starts_with_embedding
from genbound.learners.torch.trainee import lay_out


@dataclass(frozen=True)
class Subject:
    problem: Problem
    preprocessing: Preprocessing
    shape: tuple[int, ...]  # of one row, as the network gets it
    seed: int  # of the initial weights, which the posterior and the prior share
    reinitialized: bool
    device: str = "auto"
    dense: tuple[str, ...] = ()  # the layers whose noise can be drawn for each row

    def build(self, seed: int) -> nn.Module:
        with seeded(seed):
            network = self.problem.network(self.shape)
            if self.reinitialized:
                initialize(network, self.shape)
            if any(map(nn.parameter.is_lazy, network.parameters())):
                integers = starts_with_embedding(network)
                blank = torch.zeros(2, *self.shape, dtype=torch.int64 if integers else None)
                with torch.no_grad():
                    network.eval()(blank)
        return network

    def start(self) -> tuple[NoisyNetwork, Feed]:
        """A new network at its initial weights. Nothing but a loaded vector can carry over."""
        device = paths.present(self.device)
        network = self.build(self.seed)
        if self.problem.preset:  # much faster for convolutions, but a user's `view` would fail
            lay_out(network, torch.channels_last)
        feed = replace(feed_for(network), device=device)
        return NoisyNetwork(network.to(device), self.dense), feed

    def predictions(self, outputs: Tensor) -> NDArray[Any]:
        """Positions among the classes, or numbers on the target's scale."""
        if not outputs.isfinite().all():
            raise GenboundError(
                "The network's outputs are not finite. Lower sigma or the learning rate."
            )
        if self.problem.classes is not None:
            return outputs[:, : len(self.problem.classes)].argmax(dim=1).cpu().numpy()
        scale = self.preprocessing
        numbers = outputs.flatten().double().cpu().numpy()
        return np.asarray(scale.target_centre + scale.target_spread * numbers)

    def check_outputs(self, network: nn.Module, batch: Tensor) -> None:
        try:
            with torch.no_grad():
                outputs = outputs_of(network.eval()(batch))
        except GenboundError:
            raise
        except Exception as error:
            raise GenboundError(
                f"The network raised {type(error).__name__}: {str(error).rstrip('.')}. It is "
                f"given rows of shape {tuple(batch.shape[1:])}; nn.LazyLinear fits any width."
            ) from error
        self.problem.require_outputs(outputs, len(batch))


def feed_for(network: nn.Module) -> Feed:
    integers = starts_with_embedding(network)
    return Feed(torch.device("cpu"), dtype_of(network), integers, False, None)


def tensor_rows(X: Any, feed: Feed) -> Tensor:
    return feed.laid_out(resident(X, feed.device, keep_integers=feed.keep_integers))
