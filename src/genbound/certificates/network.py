"""Build a network whose learned weights carry Gaussian noise, and measure its loss.

A PAC-Bayes certificate is for a randomized network, whose weights are drawn afresh for each row
from a Gaussian with standard deviation σ. Its loss can only be sampled, and the certificate
accounts for the sampling error. So each measurement comes with a count of the independent losses
that the measurement is worth.

The Gaussian around the trained weights is called the posterior. The prior is a second Gaussian,
which the bound compares with the posterior.
"""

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
from genbound.data.dataset import Features
from genbound.errors import GenboundError
from genbound.learners.featurizer import Featurizer
from genbound.learners.seeding import seeded
from genbound.learners.torch import devices
from genbound.learners.torch.convolutions import SafeConvolutions, lay_out
from genbound.learners.torch.layers import call_with
from genbound.learners.torch.model import InputFormat, outputs_of
from genbound.learners.torch.recipe import Setup

Noise = dict[Tensor, Tensor]  # a standard normal draw for each weight, keyed by the weight
BATCH = 500  # the most rows that are evaluated at once
_ROWS_TO_CHOOSE = 10_000  # choosing σ needs only a rough loss: the final one is measured afresh
_LOSSES_PER_ROW = 8  # the most passes over the rows: more would hardly tighten the bound
_MOST_LOSSES = 250_000  # on many rows, the passes are reduced to sample about this many losses
# These limit a measurement that must draw the weights themselves. It makes as many draws as
# _DRAWN_NUMBERS random numbers allow, but stays between the least and the most.
_MOST_DRAWS = 20_000
_LEAST_DRAWS = 2_000
_DRAWN_NUMBERS = 2e9


class NoisyNetwork:
    """Runs a network with N(0, σ²) added to each learned weight, drawn from the global generator.

    There is a shortcut for a dense layer that is called once, on one vector for each row: the
    noise is added to its outputs. The outputs then have exactly the distribution that a separate
    draw of the weights for each row would give, at far less cost. Any other weight is "really
    drawn": the noise is added to the weight itself, and the whole batch shares that draw.

    Args:
        network: the module, whose own weights are the Gaussian's mean.
        inputs: how rows reach the module.
        dense: the names of the layers that get their noise on their outputs.

    Attributes:
        weights: the learned weights, by name, in the order of `vector`.
        shortcut_is_valid: true until a `dense` layer is called twice in one forward pass, or on
            anything but one vector for each row.
    """

    def __init__(self, network: nn.Module, inputs: InputFormat, dense: tuple[str, ...]) -> None:
        self.network = network
        self.inputs = inputs
        self.weights = {name: w for name, w in network.named_parameters() if w.requires_grad}
        layers = [network.get_submodule(name) for name in dense]
        per_row = {id(weight) for layer in layers for weight in layer.parameters()}
        self._drawn = {name: w for name, w in self.weights.items() if id(w) not in per_row}
        self.shortcut_is_valid = True
        self._sigma = 0.0  # `__call__` sets this, and the hook `_add_noise` reads it.
        for layer in layers:
            layer.register_forward_hook(self._add_noise)

    @property
    def drawn_size(self) -> int:
        """Return the number of weights that are really drawn, once for all the rows of a batch."""
        return sum(weight.numel() for weight in self._drawn.values())

    def __call__(self, batch: Tensor, sigma: float, noise: Noise | None = None) -> Tensor:
        """Return the outputs under noise of size `sigma`, drawn afresh unless `noise` is given."""
        self._sigma, self._noise, self._rows = sigma, noise, len(batch)
        self._called: list[nn.Module] = []
        with SafeConvolutions():
            if not (sigma and self._drawn):
                return outputs_of(self.network(batch))
            drawn = {
                name: weight.add(noise[weight] if noise else torch.randn_like(weight), alpha=sigma)
                for name, weight in self._drawn.items()
            }
            return outputs_of(call_with(self.network, drawn, batch))

    def _add_noise(self, layer: Any, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        """Return a dense layer's output as if the layer's weights had been drawn for each row.

        For an input x, noise on the weights adds N(0, σ²‖x‖²) to each output. A bias adds σ² more
        to that variance.
        """
        if not self._sigma:
            return output
        self.shortcut_is_valid &= layer not in self._called and output.shape[:-1] == (self._rows,)
        self._called.append(layer)
        # A check may give one fixed draw for each weight, whose exact effect is then added.
        if self._noise:
            effect = functional.linear(inputs[0], *(self._noise[w] for w in layer.parameters()))
            return output.add(effect, alpha=self._sigma)
        spread = torch.linalg.vector_norm(inputs[0], dim=-1, keepdim=True)
        if layer.bias is not None:
            spread = (spread.square() + 1).sqrt()
        return torch.addcmul(output, spread, torch.randn_like(output), value=self._sigma)

    def vector(self) -> Vector:
        """Return the learned weights as one flat array, in at least float32."""
        flat = torch.cat([weight.detach().flatten() for weight in self.weights.values()]).cpu()
        return (flat if flat.dtype == torch.float64 else flat.float()).numpy()

    def load(self, vector: Vector) -> None:
        """Set the learned weights from a flat array such as `vector` returns."""
        parts = torch.split(torch.tensor(vector), [w.numel() for w in self.weights.values()])
        with torch.no_grad():
            for weight, part in zip(self.weights.values(), parts, strict=True):
                weight.copy_(part.view(weight.shape))


@dataclass(frozen=True)
class NetworkBuilder:
    """Builds the certified network again, with the same initial weights in any process.

    Attributes:
        setup: the function that builds the network, and the settings with which it trains.
        featurizer: turns a table into numbers. It was fitted on rows that the bound does not use.
        target_scale: for regression, the centre and the spread that turn an output into a target.
            They too come from rows that the bound does not use.
        shape: the shape of one row, as the network takes it.
        seed: gives the initial weights, which the posterior and the prior share.
        reinitialized: whether `recipes.initialize` replaces the network's own initial weights.
        device: "auto", "cpu" or "cuda".
        dense: the layers whose noise can be drawn for each row, as `NoisyNetwork` explains.
    """

    setup: Setup
    featurizer: Featurizer | None
    target_scale: tuple[float, float]
    shape: tuple[int, ...]
    seed: int
    reinitialized: bool = False
    device: str = "auto"
    dense: tuple[str, ...] = ()

    def build(self, seed: int) -> nn.Module:
        """Return a new module from this seed, on the device, with any lazy layers sized."""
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
        """Return a new noisy network with these weights, or by default the initial weights."""
        network = self.build(self.seed)
        # The channels-last layout can make `view` fail in a user's code, so only presets get it.
        lay_out(network, channels_last=self.setup.built_in is not None)
        inputs = self.setup.input_format(network, devices.present(self.device))
        noisy = NoisyNetwork(network, inputs, self.dense)
        if weights is not None:
            noisy.load(weights)
        return noisy

    def evaluator(self, X: Features, weights: Vector | None = None) -> "Evaluator":
        """Return an evaluator for the rows X and a new noisy network with these weights."""
        noisy = self.start(weights)
        return Evaluator(self, noisy, noisy.inputs.rows(X).to(noisy.inputs.device))

    def made_up_rows(self, inputs: InputFormat) -> Tensor:
        """Return four fixed rows that come from no data, and are all 0 for an embedding."""
        waves = torch.arange(4 * math.prod(self.shape), dtype=torch.float64).sin() * 2
        rows = waves.view(4, *self.shape)
        return rows.long() * 0 if inputs.keep_integers else rows

    def signature(self, weights: Vector) -> NDArray[np.float64]:
        """Return up to 100 outputs on made-up rows, by which to recognize this network later.

        An edit of the forward pass shows in these outputs, even if the layers are the same.
        """
        noisy = self.start(weights)
        outputs = Evaluator(self, noisy, self.made_up_rows(noisy.inputs)).outputs()
        return outputs.flatten()[:100].double().nan_to_num().cpu().numpy()


@dataclass(frozen=True)
class Evaluator:
    """Measures the loss of one noisy network on some rows.

    Several methods take a `chunk`. The rows are evaluated in chunks of that size, and each chunk
    gets its own draw of the weights that cannot be drawn for each row.

    Attributes:
        builder: what built the network.
        noisy: the network.
        rows: the rows, as `InputFormat.rows` gives them.
        losses_of: returns each row's loss, from the predictions for all the rows or the first few.
    """

    builder: NetworkBuilder
    noisy: NoisyNetwork
    rows: Tensor
    losses_of: Callable[[NDArray[Any]], NDArray[np.float64]] | None = None

    def outputs(self, sigma: float = 0, chunk: int = BATCH, noise: Noise | None = None) -> Tensor:
        """Return the outputs in eval mode under noise of size `sigma`, as (rows, outputs)."""
        self.noisy.network.eval()
        with torch.no_grad(), devices.repeatable(self.noisy.inputs.device):
            batches = map(self.noisy.inputs.batch, torch.split(self.rows, chunk))
            outputs = torch.cat([self.noisy(batch, sigma, noise) for batch in batches])
        return outputs.reshape(len(self.rows), outputs.shape[1:].numel())

    def predictions(self, sigma: float, chunk: int) -> NDArray[Any]:
        """Return each row's class as a position among the classes, or its predicted number."""
        outputs = self.outputs(sigma, chunk)
        if not outputs.isfinite().all():
            raise GenboundError(
                "The network's outputs are not finite. Lower sigma or the learning rate."
            )
        if (classes := self.builder.setup.classes) is not None:
            return outputs[:, : len(classes)].argmax(dim=1).cpu().numpy()
        centre, spread = self.builder.target_scale
        return np.asarray(centre + spread * outputs.flatten().double().cpu().numpy())

    def loss(self, sigma: float = 0, chunk: int = BATCH) -> float:
        """Return the mean loss over the rows, from one pass under noise of size `sigma`."""
        assert self.losses_of
        return float(self.losses_of(self.predictions(sigma, chunk)).mean())

    def rough_loss(self, sigma: float, seed: int) -> float:
        """Return a quick estimate of the loss under noise, which serves only to choose σ.

        Most layers get new noise for every row. If some cannot, which `drawn_size` tells, the rows
        of a chunk share one draw of those layers' noise. Chunks are then kept small, so that the
        estimate rests on many draws: a chunk has at most 100 rows, or a twentieth of all.
        """
        chunk = min(100, math.ceil(len(self.rows) / 20)) if self.noisy.drawn_size else BATCH
        with seeded(seed):
            return replace(self, rows=self.rows[:_ROWS_TO_CHOOSE]).loss(sigma, chunk)

    def sampling(self, *, most_passes: int = _LOSSES_PER_ROW) -> tuple[int, int, float]:
        """Return how to sample the loss: the passes over the rows, the chunk, and the count.

        The chunk is the number of rows that are evaluated together. The count is the number of
        independent losses that the sample is worth. If some weights must be drawn for a whole
        chunk (`drawn_size` is not 0), its rows count as one loss, so the chunks are made small.
        """
        n = len(self.rows)
        if not self.noisy.drawn_size:
            passes = min(most_passes, max(1, _MOST_LOSSES // n))
            return passes, BATCH, n * passes
        affordable = np.clip(_DRAWN_NUMBERS / self.noisy.drawn_size, _LEAST_DRAWS, _MOST_DRAWS)
        draws = min(int(affordable), most_passes * n)
        passes = max(1, draws // n)
        chunk = min(BATCH, math.ceil(n / draws))
        return passes, chunk, n * passes / chunk

    def measure(
        self, sigma: float, seed: int, *, most_passes: int = _LOSSES_PER_ROW
    ) -> tuple[float, float]:
        """Return the mean loss under fresh noise, and the count that `sampling` gives for it."""
        passes, chunk, count = self.sampling(most_passes=most_passes)
        with seeded(seed):
            return float(np.mean([self.loss(sigma, chunk) for _ in range(passes)])), count

    def whole_draws(self, mean: Vector, sigma: float, seed: int, draws: int) -> float:
        """Return the mean loss of `draws` networks, whose weights are `mean` plus noise of size σ.

        Each network predicts every row, as in the published method.
        """
        generator = np.random.default_rng(seed)
        losses = []
        for _ in range(draws):
            self.noisy.load(mean + sigma * generator.standard_normal(len(mean), np.float32))
            losses.append(self.loss())
        self.noisy.load(mean)
        return float(np.mean(losses))
