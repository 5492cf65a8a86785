"""A network at work: how rows reach it, and how its outputs become predictions."""

import hashlib
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import msgspec
import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from torch import Tensor, nn

from genbound.data.dataset import Features, as_images
from genbound.errors import GenboundError
from genbound.learners.featurizer import Featurizer
from genbound.learners.fingerprint import hypothesis_digest
from genbound.learners.protocol import Answer, Fitted
from genbound.learners.torch.devices import repeatable
from genbound.learners.torch.layers import copy_on_cpu

_VALUES_IN_A_BATCH = 200_000
_FARTHEST = 1e6  # in standard deviations: a held-out outlier must not overflow float32
# Means and standard deviations of pixels in [0, 1], by channel count. They are fixed, since
# statistics of the data would carry held-out rows into a training.
_PIXEL_MOMENTS = {
    1: ((0.1307,), (0.3081,)),
    3: ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    4: ((0.485, 0.456, 0.406, 0.5), (0.229, 0.224, 0.225, 0.5)),
}


class DivergedError(GenboundError):
    def __init__(self, sign: str) -> None:
        super().__init__(
            f"The training diverged: {sign}. Lower the learning rate, or scale the features."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return GenboundError, self.args


@dataclass(frozen=True)
class InputFormat:
    """The form in which one network takes its rows: stored compactly, converted by the batch."""

    device: torch.device
    dtype: torch.dtype = torch.float32
    keep_integers: bool = False  # for a network that starts with an embedding
    channels_last: bool = False
    featurizer: Featurizer | None = None
    own_shape: tuple[int, ...] | None = None  # of a row, for a network that takes no images

    def rows(self, X: Any) -> Tensor:
        """A copy on the CPU, in which images are (rows, channels, height, width).

        8-bit images stay uint8, and kept integers become int64. All else becomes float32.
        """
        array = _numbers(padded(self.featurizer.transform(X)) if self.featurizer else X)
        images = as_images(array)
        if images is not None and images.dtype == np.uint8:
            values = np.array(images, order="C")
        elif self.keep_integers and array.dtype.kind in "iu":
            return torch.from_numpy(np.array(array, np.int64, order="C"))
        else:
            with np.errstate(over="ignore"):
                values = np.array(array if images is None else images, np.float32, order="C")
            if not np.isfinite(values).all():
                raise GenboundError(
                    "X has missing or infinite values, which a network cannot take. Fill them in, "
                    "or use the preset tabular-net, which does so in each training."
                )
        rows = torch.from_numpy(values)
        return rows if images is None else self.laid_out(rows.permute(0, 3, 1, 2))

    def laid_out(self, rows: Tensor) -> Tensor:
        if rows.ndim == 4 and not self.channels_last:
            return rows.clone(memory_format=torch.contiguous_format)
        return rows

    def take(self, rows: Tensor, which: Tensor) -> Tensor:
        """`rows[which]`, in the same layout."""
        if self.channels_last:
            return rows.permute(0, 2, 3, 1).index_select(0, which).permute(0, 3, 1, 2)
        return rows.index_select(0, which)

    def batch(self, rows: Tensor) -> Tensor:
        """Some of the `rows` as the network gets them: 8-bit images are standardized."""
        batch = rows.to(self.device)
        if batch.dtype == torch.uint8:
            scale, shift = _pixel_scaling(batch.shape[1], batch.device)
            batch = batch.float().mul_(scale).add_(shift)
        if not batch.is_floating_point():
            return batch
        if self.own_shape:
            batch = batch.permute(0, 2, 3, 1).contiguous().view(-1, *self.own_shape)
        return batch.to(self.dtype)


def row_shape(X: Any) -> tuple[int, ...]:
    """The shape of one row of `InputFormat.rows(X)`, read without looking at any value."""
    images = as_images(X)
    if images is None:
        return tuple(X.shape[1:]) or (1,)
    return (images.shape[3], images.shape[1], images.shape[2])


@cache
def _pixel_scaling(channels: int, device: torch.device) -> tuple[Tensor, Tensor]:
    with torch.inference_mode(False):
        mean, spread = torch.tensor(_PIXEL_MOMENTS[channels], device=device)[..., None, None]
        return 1 / (255 * spread), -mean / spread


def _numbers(X: Any) -> NDArray[Any]:
    array = np.asarray(X.toarray() if sparse.issparse(X) else X)
    if array.dtype.kind not in "biuf":
        try:
            array = np.where(pd.isna(array), np.nan, array).astype(np.float64)
        except (TypeError, ValueError):
            raise GenboundError(
                "X has text or dates, and a network takes only numbers. Encode them, or use the "
                "preset tabular-net, which does so in each training."
            ) from None
    return array[:, None] if array.ndim == 1 else array


def padded(features: Features) -> NDArray[np.float64]:
    """Zeros up to a multiple of 8 columns, so that trainings with a category more still stack."""
    clipped = np.clip(np.asarray(features), -_FARTHEST, _FARTHEST)
    return np.pad(clipped, ((0, 0), (0, -features.shape[1] % 8)))


def outputs_of(result: Any) -> Tensor:
    outputs = getattr(result, "logits", result)
    if not isinstance(outputs, Tensor):
        raise GenboundError(
            f"The network returned {type(result).__name__}. Have it return one tensor."
        )
    return outputs


def evaluate(network: nn.Module, inputs: InputFormat, rows: Tensor) -> Tensor:
    """The outputs in eval mode, computed in batches that shrink if memory runs out."""
    network.eval()
    size = min(4096, max(16, _VALUES_IN_A_BATCH // max(1, rows.shape[1:].numel())))
    while True:
        try:
            with torch.no_grad(), repeatable(inputs.device):
                batches = rows.tensor_split(list(range(size, len(rows), size)))
                return torch.cat([outputs_of(network(inputs.batch(each))) for each in batches])
        except torch.OutOfMemoryError:
            if size == 1:
                raise
            size //= 2


def finite(outputs: Tensor) -> Tensor:
    if not outputs.isfinite().all():
        raise DivergedError("the network's outputs are not finite")
    return outputs


@dataclass(frozen=True)
class TrainedNetwork(Fitted):
    """A network in eval mode, with all that it takes to predict for rows like its training's."""

    network: nn.Module
    inputs: InputFormat
    classes: NDArray[Any] | None  # None for regression
    target_scale: tuple[float, float]  # for regression, the centre and spread of its outputs
    gradient_information: NDArray[np.float64] | str | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the model as on a CPU, since the machine that loads it may have no GPU."""
        if self.inputs.device.type == "cpu":
            return vars(self)
        inputs = replace(self.inputs, device=torch.device("cpu"))
        return vars(self) | {"network": copy_on_cpu(self.network), "inputs": inputs}

    def answer(self, X: Features, *, scores: bool) -> Answer:
        outputs = finite(evaluate(self.network, self.inputs, self.inputs.rows(X)).cpu().double())
        if self.classes is None:
            centre, spread = self.target_scale
            return Answer(centre + spread * outputs.flatten().numpy())
        logits = outputs[:, : len(self.classes)]
        predictions = self.classes[logits.argmax(dim=1).numpy()]
        return Answer(predictions, logits.softmax(dim=1).numpy() if scores else None)

    def scores(self, X: Features) -> ArrayLike | None:
        """Each row's probabilities, with a column for each of `classes`."""
        return self.answer(X, scores=True).scores

    def hypothesis_digest(self) -> bytes:
        network, featurizer, digest = self.network, self.inputs.featurizer, hashlib.sha256()
        loose = [v for m in network.modules() for v in vars(m).values() if torch.is_tensor(v)]
        for tensor in (*network.parameters(), *network.buffers(), *loose):
            values = tensor.detach().to_dense().cpu().flatten().contiguous()
            digest.update(values.view(torch.uint8).numpy().data)
        parts = digest.digest(), featurizer and msgspec.json.encode(featurizer)
        return hypothesis_digest((*parts, *self.target_scale) if self.classes is None else parts)
