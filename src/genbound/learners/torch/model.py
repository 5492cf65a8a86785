"""Turn rows into a network's inputs, and its outputs into predictions.

Saved models name `InputFormat` and `TrainedNetwork` by this module's path, and hold their fields.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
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
from genbound.data.dictionaries import Layout
from genbound.errors import GenboundError
from genbound.learners.featurizer import Featurizer
from genbound.learners.fingerprint import hypothesis_digest
from genbound.learners.protocol import Fitted, ModelOutput
from genbound.learners.torch.devices import repeatable
from genbound.learners.torch.dictionaries import as_rows
from genbound.learners.torch.layers import copy_on_cpu

_VALUES_IN_A_BATCH = 200_000  # when a network is evaluated
_FARTHEST = 1e6  # in standard deviations: a held-out outlier must not overflow float32
# Means and standard deviations of pixels in [0, 1], by channel count. They are fixed, since
# statistics of the data would carry held-out rows into a training.
_PIXEL_MOMENTS = {
    1: ((0.1307,), (0.3081,)),
    3: ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    4: ((0.485, 0.456, 0.406, 0.5), (0.229, 0.224, 0.225, 0.5)),
}


class DivergedError(GenboundError):
    """A training reached numbers that are not finite. The argument says which numbers."""

    def __str__(self) -> str:
        return (
            f"The training diverged: {self.args[0]}. Lower the learning rate, or scale the "
            "features. With weights in float16, give the optimizer a larger eps, such as 1e-4."
        )


@dataclass(frozen=True)
class InputFormat:
    """Converts rows to the form in which a network takes them.

    `rows` converts a whole table once, to a compact tensor. `batch` then converts a few of those
    rows at a time to what the network takes, so that 8-bit images are never all held as floats.

    Attributes:
        device: where the network is.
        dtype: the type of the network's weights.
        keep_integers: whether integers stay integers, as an embedding needs.
        featurizer: the preprocessing that a built-in network fitted on its training rows.
        own_shape: the shape of a row, for a network that takes an array of several axes as the
            user gave it, and not as an image.
        layout: the tensors in a row, if the user gave a dictionary of them.
    """

    device: torch.device
    dtype: torch.dtype = torch.float32
    keep_integers: bool = False
    featurizer: Featurizer | None = None
    own_shape: tuple[int, ...] | None = None
    layout: Layout = ()

    def rows(self, X: Any) -> Tensor:
        """Return a copy of X on the CPU, in which images are (rows, channels, height, width).

        8-bit images stay uint8, and kept integers become int64. All else becomes float32.
        """
        if self.layout and isinstance(X, Mapping):
            X = as_rows(X, self.layout)
        array = _as_numbers(padded(self.featurizer.transform(X)) if self.featurizer else X)
        images = as_images(array)
        is_eight_bit = images is not None and images.dtype == np.uint8
        if self.keep_integers and array.dtype.kind in "iu" and not is_eight_bit:
            return torch.from_numpy(np.array(array, np.int64, order="C"))
        if images is not None:
            array = images.transpose(0, 3, 1, 2)
        with np.errstate(over="ignore"):
            values = np.array(array, np.uint8 if is_eight_bit else np.float32, order="C")
        if not is_eight_bit and not np.isfinite(values).all():
            raise GenboundError(
                "X has missing or infinite values, which a network cannot take. Fill them in, "
                "or use the preset tabular-net, which does so in each training."
            )
        return torch.from_numpy(values)

    def batch(self, rows: Tensor) -> Tensor:
        """Convert a slice of what `InputFormat.rows` returned to the network's input.

        The slice moves to the network's device, and 8-bit pixels are standardized.
        """
        batch = rows.to(self.device)
        if batch.dtype == torch.uint8:
            scale, shift = _pixel_scaling(batch.shape[1], batch.device)
            batch = batch.float().mul_(scale).add_(shift)
        # A dictionary's tensors each get their own type as they enter the network.
        if self.layout or not batch.is_floating_point():
            return batch
        # `rows` took the array for images, and put the channels first. Undo that.
        if self.own_shape:
            batch = batch.permute(0, 2, 3, 1).contiguous().view(-1, *self.own_shape)
        return batch.to(self.dtype)


def row_shape(X: Any) -> tuple[int, ...]:
    """Return the shape of one row of `InputFormat.rows(X)`, without looking at any value."""
    images = as_images(X)
    if images is None:
        return tuple(X.shape[1:]) or (1,)
    return (images.shape[3], images.shape[1], images.shape[2])


@cache
def _pixel_scaling(channels: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the factor and the offset that standardize each channel of an 8-bit image."""
    mean, spread = torch.tensor(_PIXEL_MOMENTS[channels], device=device)[..., None, None]
    return 1 / (255 * spread), -mean / spread


def _as_numbers(X: Any) -> NDArray[Any]:
    """Return X as a dense array of numbers that has at least two axes."""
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
    """Return standardized features, clipped, and padded with zeros to a multiple of 8 columns.

    One training's rows may have more categories than another's, and so more features. With the
    padding, their networks usually still have the same shape, and so can train together.
    """
    clipped = np.clip(np.asarray(features), -_FARTHEST, _FARTHEST)
    return np.pad(clipped, ((0, 0), (0, -features.shape[1] % 8)))


def outputs_of(result: Any) -> Tensor:
    """Return the tensor in a network's result, which is the result itself or its `logits`."""
    outputs = getattr(result, "logits", result)
    if not isinstance(outputs, Tensor):
        raise GenboundError(
            f"The network returned {type(result).__name__}. Have it return one tensor."
        )
    return outputs


def evaluate(network: nn.Module, inputs: InputFormat, rows: Tensor) -> Tensor:
    """Return the network's outputs in eval mode, from batches that shrink if memory runs out."""
    network.eval()
    size = min(4096, max(16, _VALUES_IN_A_BATCH // max(1, rows.shape[1:].numel())))
    while True:
        try:
            with torch.no_grad(), repeatable(inputs.device):
                batches = torch.split(rows, size)
                return torch.cat([outputs_of(network(inputs.batch(each))) for each in batches])
        except torch.OutOfMemoryError:
            if size == 1:
                raise
            size //= 2


def require_finite(values: Tensor, what: str = "outputs") -> Tensor:
    """Return the values unchanged, or raise `DivergedError` if any is not finite.

    `what` names the values in the message.
    """
    if not values.isfinite().all():
        raise DivergedError(f"the network's {what} are not finite")
    return values


@dataclass(frozen=True)
class TrainedNetwork(Fitted):
    """Predicts for new rows with a trained network, in eval mode.

    Attributes:
        network: the trained module.
        inputs: how rows reach the module.
        classes: the label of each logit, or None for regression.
        target_scale: for regression, the centre and the spread that turn an output into a target.
        extra_outputs: what the training recorded beside the model, such as SGLD's gradient sums.
    """

    network: nn.Module
    inputs: InputFormat
    classes: NDArray[Any] | None
    target_scale: tuple[float, float]
    extra_outputs: Mapping[str, NDArray[Any]] = field(default_factory=dict)

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the model as on a CPU, since the machine that loads the model may have no GPU."""
        if self.inputs.device.type == "cpu":
            return vars(self)
        inputs = replace(self.inputs, device=torch.device("cpu"))
        return vars(self) | {"network": copy_on_cpu(self.network), "inputs": inputs}

    def answer(self, X: Features, *, scores: bool) -> ModelOutput:
        """Return the predictions for X, with the class probabilities if `scores` asks for them."""
        outputs = evaluate(self.network, self.inputs, self.inputs.rows(X))
        outputs = require_finite(outputs.cpu().double())
        if self.classes is None:
            centre, spread = self.target_scale
            return ModelOutput(centre + spread * outputs.flatten().numpy())
        logits = outputs[:, : len(self.classes)]
        predictions = self.classes[logits.argmax(dim=1).numpy()]
        return ModelOutput(predictions, logits.softmax(dim=1).numpy() if scores else None)

    def scores(self, X: Features) -> ArrayLike | None:
        """Return each row's probabilities, with a column for each of `classes`."""
        return self.answer(X, scores=True).scores

    def hypothesis_digest(self) -> bytes:
        """Return a hash of all that decides the predictions: the tensors and the preprocessing."""
        tensors = [*self.network.parameters(), *self.network.buffers()]
        for module in self.network.modules():
            tensors += filter(torch.is_tensor, vars(module).values())
        digest = hashlib.sha256()
        for tensor in tensors:
            values = tensor.detach().to_dense().cpu().flatten().contiguous()
            digest.update(values.view(torch.uint8).numpy().data)
        featurizer = self.inputs.featurizer
        parts = digest.digest(), featurizer and msgspec.json.encode(featurizer)
        return hypothesis_digest((*parts, *self.target_scale) if self.classes is None else parts)
