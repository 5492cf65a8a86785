"""A trained network, as a Model."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from genbound.errors import GenboundError
from genbound.learners.encoding import Encoder
from genbound.learners.fingerprint import describe
from genbound.learners.torch.inputs import network_input, resident

_VALUES_IN_A_BATCH = 200_000
_FARTHEST = 1e6  # in standard deviations: a held-out outlier must not overflow float32


class DivergedError(GenboundError):
    def __init__(self, sign: str) -> None:
        super().__init__(
            f"The training diverged: {sign}. Lower the learning rate, or scale the features."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return GenboundError, self.args


@dataclass(frozen=True)
class Feed:
    """How rows reach one network."""

    device: torch.device
    dtype: torch.dtype
    keep_integers: bool
    channels_last: bool
    encoder: Encoder | None

    def laid_out(self, rows: Tensor) -> Tensor:
        if rows.ndim == 4 and not self.channels_last:
            return rows.clone(memory_format=torch.contiguous_format)
        return rows

    def rows(self, X: Any) -> Tensor:
        """On the CPU: a batch moves to the device when it is needed."""
        features = padded(self.encoder.transform(X)) if self.encoder else X
        return self.laid_out(resident(features, "cpu", keep_integers=self.keep_integers))

    def batch(self, rows: Tensor) -> Tensor:
        batch = network_input(rows.to(self.device))
        return batch.to(self.dtype) if batch.is_floating_point() else batch


def padded(features: NDArray[np.float64]) -> NDArray[np.float64]:
    """Zeros up to a multiple of 8 columns, so that trainings with a category more still stack."""
    clipped = np.clip(features, -_FARTHEST, _FARTHEST)
    return np.pad(clipped, ((0, 0), (0, -features.shape[1] % 8)))


def outputs_of(result: Any) -> Tensor:
    outputs = getattr(result, "logits", result)
    if not isinstance(outputs, Tensor):
        raise GenboundError(
            f"The network returned {type(result).__name__}. Have it return one tensor."
        )
    return outputs


def evaluate(network: nn.Module, feed: Feed, rows: Tensor) -> Tensor:
    """The outputs in eval mode, computed in batches that shrink if memory runs out."""
    network.eval()
    size = min(4096, max(16, _VALUES_IN_A_BATCH // max(1, rows.shape[1:].numel())))
    while True:
        try:
            with torch.no_grad():
                batches = rows.tensor_split(list(range(size, len(rows), size)))
                return torch.cat([outputs_of(network(feed.batch(each))) for each in batches])
        except torch.OutOfMemoryError:
            if size == 1:
                raise
            size //= 2


@dataclass(frozen=True)
class _Trained:
    network: nn.Module
    feed: Feed

    def _outputs(self, X: Any) -> Tensor:
        outputs = evaluate(self.network, self.feed, self.feed.rows(X)).cpu().double()
        if not outputs.isfinite().all():
            raise DivergedError("the network's outputs are not finite")
        return outputs

    def hypothesis(self) -> tuple[Any, ...]:
        digest = hashlib.sha256()
        loose = [v for m in self.network.modules() for v in vars(m).values() if torch.is_tensor(v)]
        for tensor in (*self.network.parameters(), *self.network.buffers(), *loose):
            values = tensor.detach().to_dense().cpu().flatten().contiguous()
            digest.update(values.view(torch.uint8).numpy().data)
        return digest.digest(), describe(self.feed.encoder)


@dataclass(frozen=True)
class Classifier(_Trained):
    classes: NDArray[Any]

    def predict(self, X: Any) -> Any:
        return self.classes[self._outputs(X)[:, : len(self.classes)].argmax(dim=1).numpy()]

    def scores(self, X: Any) -> Any:
        return self._outputs(X)[:, : len(self.classes)].softmax(dim=1).numpy()


@dataclass(frozen=True)
class Regressor(_Trained):
    centre: float
    spread: float

    def predict(self, X: Any) -> Any:
        return self.centre + self.spread * self._outputs(X).flatten().numpy()

    def hypothesis(self) -> tuple[Any, ...]:
        return *super().hypothesis(), self.centre, self.spread
