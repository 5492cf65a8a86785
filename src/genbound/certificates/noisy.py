"""A network whose learned weights carry Gaussian noise."""

import warnings
from collections import Counter
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from genbound.certificates.gaussians import Vector
from genbound.learners.torch.model import outputs_of
from genbound.learners.torch.problem import copy_of


class NoisyNetwork:
    """Each call adds N(0, σ²) to every learned weight, from PyTorch's global generator.

    A dense layer that sees one vector for each row, once, gets its noise on its outputs: that is
    exactly a weight draw for each row. Any other weight is really drawn, once for the batch.
    """

    def __init__(self, network: nn.Module, dense: tuple[str, ...]) -> None:
        self.network = network
        self.weights = {name: w for name, w in network.named_parameters() if w.requires_grad}
        layers = [network.get_submodule(name) for name in dense]
        per_row = {id(weight) for layer in layers for weight in layer.parameters()}
        self._drawn = {name: w for name, w in self.weights.items() if id(w) not in per_row}
        self._sigma, self._rows = 0.0, 0
        self._given: dict[Tensor, Tensor] | None = None
        self._called: list[nn.Module] = []
        self.exact = True  # until a dense layer is seen to break its condition
        for layer in layers:
            layer.register_forward_hook(self._add_noise)

    @property
    def drawn_size(self) -> int:
        """How many weights the rows of a batch share a draw of."""
        return sum(weight.numel() for weight in self._drawn.values())

    def __call__(
        self, batch: Tensor, sigma: float, given: dict[Tensor, Tensor] | None = None
    ) -> Tensor:
        """`given` has each weight's standard normal noise, in place of a fresh draw."""
        self._sigma, self._given, self._rows, self._called = sigma, given, len(batch), []
        if not (sigma and self._drawn):
            return outputs_of(self.network(batch))
        drawn = {
            name: w.add(given[w] if given else torch.randn_like(w), alpha=sigma)
            for name, w in self._drawn.items()
        }
        return outputs_of(torch.func.functional_call(self.network, drawn, (batch,)))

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


def dense_layers(network: nn.Module, batch: Tensor) -> tuple[str, ...]:
    """The layers that provably see one vector for each row, once. `batch` has three rows."""
    probe = copy_of(network).eval()
    if type(probe) is nn.Linear:
        called, read = Counter([""]), set[str]()
    else:
        try:
            with warnings.catch_warnings(action="ignore"):
                nodes = fx.Tracer().trace(probe).nodes
        except Exception:  # what it runs depends on the rows, so no trace can show it
            return ()
        called = Counter(str(node.target) for node in nodes if node.op == "call_module")
        read = {str(node.target) for node in nodes if node.op == "get_attr"}
    named = {name for name, _ in (*network.named_parameters(), *network.named_buffers())}
    if read - named or any(m._forward_hooks or m._forward_pre_hooks for m in probe.modules()):
        return ()  # a weight may be used where the trace does not say
    uses = Counter(id(weight) for _, weight in probe.named_parameters(remove_duplicate=False))
    shapes: dict[str, list[tuple[int, ...]]] = {}
    for name, times in called.items():
        layer = probe.get_submodule(name)
        if (
            times == 1
            and type(layer) is nn.Linear
            and all(w.requires_grad and uses[id(w)] == 1 for w in layer.parameters())
            and not any(target.startswith(f"{name}.") for target in read)
        ):
            seen = shapes[name] = []
            layer.register_forward_pre_hook(
                lambda _, given, seen=seen: seen.append(tuple(given[0].shape[:-1]) if given else ())
            )
    with torch.no_grad():
        probe(batch[:2])
        probe(batch[:3])
    return tuple(name for name, seen in shapes.items() if seen == [(2,), (3,)])
