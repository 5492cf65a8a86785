"""A network whose learned weights carry Gaussian noise: building it, and measuring its loss."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from genbound.certificates.ledger import Vector
from genbound.certificates.recipes import initialize
from genbound.data.dataset import Features, as_images
from genbound.errors import GenboundError
from genbound.learners.featurizer import Featurizer
from genbound.learners.protocol import Trainer
from genbound.learners.seeding import seeded
from genbound.learners.torch import devices
from genbound.learners.torch.layers import call_with, lay_out
from genbound.learners.torch.learner import NetworkLearner
from genbound.learners.torch.model import InputFormat, TrainedNetwork, evaluate, outputs_of
from genbound.learners.torch.recipe import Setup

Noise = dict[Tensor, Tensor]  # standard normal, for each weight
BATCH = 500
_ROWS_TO_CHOOSE = 10_000  # choosing σ needs only a rough loss: the final one is measured afresh
_LOSSES_PER_ROW = 8  # more would tighten the bound by far less than 1/√n
_MOST_LOSSES = 250_000
_MOST_DRAWS = 20_000
_LEAST_DRAWS = 2_000
_DRAWN_NUMBERS = 2e9


class NoisyNetwork:
    """Each call adds N(0, σ²) to every learned weight, from PyTorch's global generator.

    A dense layer that sees one vector for each row, once, gets its noise on its outputs: that is
    exactly a weight draw for each row. Any other weight is really drawn, once for the batch.
    """

    def __init__(self, network: nn.Module, inputs: InputFormat, dense: tuple[str, ...]) -> None:
        self.network, self.inputs = network, inputs
        self.weights = {name: w for name, w in network.named_parameters() if w.requires_grad}
        layers = [network.get_submodule(name) for name in dense]
        per_row = {id(weight) for layer in layers for weight in layer.parameters()}
        self._drawn = {name: w for name, w in self.weights.items() if id(w) not in per_row}
        self._sigma, self._rows = 0.0, 0
        self._given: Noise | None = None
        self._called: list[nn.Module] = []
        self.exact = True  # until a dense layer is seen to break its condition
        for layer in layers:
            layer.register_forward_hook(self._add_noise)

    @property
    def drawn_size(self) -> int:
        """How many weights the rows of a batch share a draw of."""
        return sum(weight.numel() for weight in self._drawn.values())

    def __call__(self, batch: Tensor, sigma: float, given: Noise | None = None) -> Tensor:
        """`given` takes the place of a fresh draw."""
        self._sigma, self._given, self._rows, self._called = sigma, given, len(batch), []
        if not (sigma and self._drawn):
            return outputs_of(self.network(batch))
        drawn = {
            name: w.add(given[w] if given else torch.randn_like(w), alpha=sigma)
            for name, w in self._drawn.items()
        }
        return outputs_of(call_with(self.network, drawn, batch))

    def _add_noise(self, layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        if not self._sigma:
            return output
        self.exact &= layer not in self._called and output.shape[:-1] == (self._rows,)
        self._called.append(layer)
        if self._given:
            implied = functional.linear(inputs[0], *(self._given[w] for w in layer.parameters()))
            return output.add(implied, alpha=self._sigma)
        spread = torch.linalg.vector_norm(inputs[0], dim=-1, keepdim=True)
        if layer.bias is not None:
            spread = (spread.square() + 1).sqrt()
        return torch.addcmul(output, spread, torch.randn_like(output), value=self._sigma)

    def vector(self) -> Vector:
        flat = torch.cat([weight.detach().flatten() for weight in self.weights.values()]).cpu()
        return (flat if flat.dtype == torch.float64 else flat.float()).numpy()

    def load(self, vector: Vector) -> None:
        parts = torch.split(torch.tensor(vector), [w.numel() for w in self.weights.values()])
        with torch.no_grad():
            for weight, part in zip(self.weights.values(), parts, strict=True):
                weight.copy_(part.view(weight.shape))


@dataclass(frozen=True)
class NetworkBuilder:
    setup: Setup
    featurizer: Featurizer | None  # fitted on rows outside the bound, like the next
    target_scale: tuple[float, float]  # for regression, the centre and spread of the outputs
    shape: tuple[int, ...]  # of one row, as the network gets it
    seed: int  # of the initial weights, which the posterior and the prior share
    reinitialized: bool = False
    device: str = "auto"
    dense: tuple[str, ...] = ()  # the layers whose noise can be drawn for each row

    def build(self, seed: int) -> nn.Module:
        with seeded(seed):
            network = self.setup.network(self.shape)
            if self.reinitialized:
                initialize(network, self.shape)
            if any(map(nn.parameter.is_lazy, network.parameters())):
                inputs = self.setup.input_format(network, torch.device("cpu"))
                with torch.no_grad():
                    network.eval()(inputs.batch(self.made_up_rows(inputs) * 0))
        return network.to(devices.present(self.device))

    def start(self, weights: Vector | None = None) -> NoisyNetwork:
        """A new network. Nothing but `weights` can carry over."""
        network = self.build(self.seed)
        if self.setup.built_in:  # much faster for convolutions, but a user's `view` would fail
            lay_out(network, torch.channels_last)
        inputs = self.setup.input_format(network, devices.present(self.device))
        noisy = NoisyNetwork(network, inputs, self.dense)
        if weights is not None:
            noisy.load(weights)
        return noisy

    def evaluator(self, X: Features, weights: Vector | None = None) -> "Evaluator":
        noisy = self.start(weights)
        return Evaluator(self, noisy, noisy.inputs.rows(X).to(noisy.inputs.device))

    def made_up_rows(self, inputs: InputFormat) -> Tensor:
        waves = torch.arange(4 * math.prod(self.shape), dtype=torch.float64).sin() * 2
        rows = waves.view(4, *self.shape)
        return rows.long() * 0 if inputs.keep_integers else rows

    def signature(self, weights: Vector) -> NDArray[np.float64]:
        """The outputs on made-up rows. An edited forward pass gives others."""
        noisy = self.start(weights)
        outputs = Evaluator(self, noisy, self.made_up_rows(noisy.inputs)).outputs()
        return outputs.flatten()[:100].double().nan_to_num().cpu().numpy()


def as_trained(learner: Trainer, X: Features) -> TrainedNetwork:
    """A copy of the user's trained nn.Module, where it is plain what that takes and says."""
    assert isinstance(learner, NetworkLearner)
    setup, device = learner.setup, devices.present(learner.device)
    network = setup.network(()).to(device).eval()
    inputs, width = (
        setup.input_format(network, device),
        1 if setup.classes is None else len(setup.classes),
    )
    if as_images(X) is not None:
        fault = "genbound cannot know how its images were scaled and laid out"
    elif (outputs := evaluate(network, inputs, inputs.rows(X[:2])).numel() // 2) != width:
        fault = f"it has {outputs} outputs, where these labels call for {width}"
    else:
        return TrainedNetwork(network, inputs, setup.classes, (0.0, 1.0))
    raise GenboundError(
        f"This fitted network cannot be certified as it is: {fault}. Give a function predict(X) "
        "that prepares the rows, calls it, and returns the labels."
    )


@dataclass(frozen=True)
class Evaluator:
    """Measures one noisy network on some rows."""

    builder: NetworkBuilder
    noisy: NoisyNetwork
    rows: Tensor
    # Each row's loss, from the predictions for the first rows.
    losses_of: Callable[[NDArray[Any]], NDArray[np.float64]] | None = None

    def outputs(self, sigma: float = 0, chunk: int = BATCH, noise: Noise | None = None) -> Tensor:
        """Each `chunk` of rows gets its own draw of the weights that have no draw for each row."""
        noisy, parts = self.noisy, torch.split(self.rows, chunk)
        noisy.network.eval()
        with torch.no_grad(), devices.repeatable(noisy.inputs.device):
            outputs = [noisy(noisy.inputs.batch(part), sigma, noise) for part in parts]
        joined = torch.cat(outputs)
        return joined.reshape(len(self.rows), joined.shape[1:].numel())

    def predictions(self, sigma: float, chunk: int) -> NDArray[Any]:
        """Positions among the classes, or numbers on the target's scale."""
        outputs, classes = self.outputs(sigma, chunk), self.builder.setup.classes
        if not outputs.isfinite().all():
            raise GenboundError(
                "The network's outputs are not finite. Lower sigma or the learning rate."
            )
        if classes is not None:
            return outputs[:, : len(classes)].argmax(dim=1).cpu().numpy()
        centre, spread = self.builder.target_scale
        return np.asarray(centre + spread * outputs.flatten().double().cpu().numpy())

    def loss(self, sigma: float = 0, chunk: int = BATCH) -> float:
        """The mean over rows, whatever the size of the last chunk."""
        assert self.losses_of
        return float(self.losses_of(self.predictions(sigma, chunk)).mean())

    def rough_loss(self, sigma: float, seed: int) -> float:
        chunk = min(100, -(-len(self.rows) // 20)) if self.noisy.drawn_size else BATCH
        with seeded(seed):
            return replace(self, rows=self.rows[:_ROWS_TO_CHOOSE]).loss(sigma, chunk)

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
            return float(np.mean([self.loss(sigma, chunk) for _ in range(passes)])), count

    def whole_draws(self, mean: Vector, sigma: float, seed: int, draws: int) -> float:
        """The published estimate: the mean loss of a few networks, each used on every row."""
        generator, losses = np.random.default_rng(seed), []
        for _ in range(draws):
            self.noisy.load(mean + sigma * generator.standard_normal(len(mean), np.float32))
            losses.append(self.loss())
        self.noisy.load(mean)
        return float(np.mean(losses))
