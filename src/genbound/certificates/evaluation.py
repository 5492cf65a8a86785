"""The loss of a network under weight noise, and how many independent losses it rests on."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from genbound.certificates.gaussians import Vector
from genbound.certificates.noisy import NoisyNetwork
from genbound.certificates.subject import Subject
from genbound.learners.seeding import seeded
from genbound.learners.torch.model import Feed

BATCH = 500
_LOSSES_PER_ROW = 8  # more would tighten the bound by far less than 1/√n
_MOST_LOSSES = 250_000
_MOST_DRAWS = 20_000
_LEAST_DRAWS = 2_000
_DRAWN_NUMBERS = 2e9


def predict(
    subject: Subject, noisy: NoisyNetwork, feed: Feed, rows: Tensor, sigma: float, chunk: int
) -> NDArray[Any]:
    """Each `chunk` of rows gets its own draw of the weights that have no draw for each row."""
    noisy.network.eval()
    with torch.no_grad():
        outputs = [noisy(feed.batch(part), sigma) for part in torch.split(rows, chunk)]
    return subject.predictions(torch.cat(outputs))


@dataclass(frozen=True)
class Evaluator:
    """Measures `noisy` on some rows."""

    subject: Subject
    noisy: NoisyNetwork
    feed: Feed
    rows: Tensor
    losses_of: Callable[[NDArray[Any]], NDArray[np.float64]]  # of predictions for the first rows

    def loss(self, sigma: float = 0, *, chunk: int = BATCH, first: int | None = None) -> float:
        """The mean over rows, whatever the size of the last chunk."""
        said = predict(self.subject, self.noisy, self.feed, self.rows[:first], sigma, chunk)
        return float(self.losses_of(said).mean())

    def sampling(self, *, most_passes: int = _LOSSES_PER_ROW) -> tuple[int, int, float]:
        """Passes, chunk, and the count of independent losses that they are worth."""
        n = len(self.rows)
        if not self.noisy.drawn_size:
            passes = min(most_passes, max(1, _MOST_LOSSES // n))
            return passes, BATCH, n * passes
        affordable = np.clip(_DRAWN_NUMBERS / self.noisy.drawn_size, _LEAST_DRAWS, _MOST_DRAWS)
        draws = min(int(affordable), most_passes * n)
        passes, chunk = max(1, draws // n), min(BATCH, -(-n // draws))
        return passes, chunk, n * passes / chunk

    def measure(
        self, sigma: float, seed: int, *, most_passes: int = _LOSSES_PER_ROW
    ) -> tuple[float, float]:
        """The mean loss under fresh noise, and its count."""
        passes, chunk, count = self.sampling(most_passes=most_passes)
        with seeded(seed):
            return float(np.mean([self.loss(sigma, chunk=chunk) for _ in range(passes)])), count

    def noise_reaches_weights(self, mean: Vector, sigma: float) -> bool:
        """Whether a draw gives the outputs of a new network that has the drawn weights.

        The second draw finds out a network that kept something of the first.
        """
        with torch.no_grad(), seeded(0):
            centre = self.outputs(0)
            for _ in range(2):
                noise: dict[Tensor, Tensor] = {
                    w: torch.randn_like(w) for w in self.noisy.weights.values()
                }
                new, _ = replace(self.subject, dense=()).start()
                new.load(mean)
                for weight, each in zip(new.weights.values(), noise.values(), strict=True):
                    weight.add_(each, alpha=sigma)
                found, true = self.outputs(sigma, noise), replace(self, noisy=new).outputs(0)
                size = true.abs().amax(dim=1)
                rounding = 100 * torch.finfo(true.dtype).eps * size.clamp_min(size.median())
                effect = (true - centre).abs().amax(dim=1)
                if ((found - true).abs().amax(dim=1) > rounding + effect / 1000).any():
                    return False
        return self.noisy.exact

    def outputs(self, sigma: float, noise: dict[Tensor, Tensor] | None = None) -> Tensor:
        self.noisy.network.eval()
        with torch.no_grad():
            parts = [
                self.noisy(self.feed.batch(x), sigma, noise) for x in torch.split(self.rows, BATCH)
            ]
        return torch.cat(parts).reshape(len(self.rows), -1)

    def whole_draws(self, mean: Vector, sigma: float, seed: int, draws: int = 5) -> float:
        """The published estimate: the mean loss of five networks, each used on every row."""
        generator, losses = np.random.default_rng(seed), []
        for _ in range(draws):
            self.noisy.load(mean + sigma * generator.standard_normal(len(mean), np.float32))
            losses.append(self.loss())
        self.noisy.load(mean)
        return float(np.mean(losses))
