"""Define what a language model and a text classifier share: reading texts, and taking steps."""

import math
from abc import abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from genbound.data.dataset import Features
from genbound.errors import GenboundError
from genbound.learners.finetune.pretrained import PretrainedFiles
from genbound.learners.finetune.texts import Tokens, passes, texts_of
from genbound.learners.protocol import Fitted
from genbound.learners.torch.devices import repeatable
from genbound.learners.torch.layers import copy_on_cpu

_LARGEST_GRADIENT = 1.0  # The gradient of a step is clipped to this norm.


@dataclass(frozen=True)
class TextReader:
    """Turns a data set's rows into tokens.

    Attributes:
        tokenizer: transformers' tokenizer.
        column: the column that holds the texts, or None if the rows are an array of texts.
        max_length: the number of tokens after which a text is cut.
    """

    tokenizer: Any
    column: Hashable | None
    max_length: int

    def tokens(self, X: Features, *, framed: bool, cut: bool = True) -> list[Tokens]:
        """Return the tokens of each row's text.

        Args:
            framed: whether the tokenizer adds its special tokens around each text, such as [CLS].
            cut: whether to keep at most `max_length` tokens.
        """
        encoded = self.tokenizer(
            texts_of(X, self.column),
            add_special_tokens=framed,
            split_special_tokens=True,  # A text that spells out a special token stays a text.
            truncation=cut,
            max_length=self.max_length if cut else None,
            verbose=False,
        )
        return list(encoded["input_ids"])


@dataclass(frozen=True)
class TextModel(Fitted):
    """Holds a transformer that reads texts, and trains it in place.

    Attributes:
        network: transformers' module.
        reader: turns the rows into tokens.
        classes: the label of each of a classifier's logits. A language model has None.
    """

    AUTO_CLASS: ClassVar[str]  # the name of transformers' class that loads this kind of model
    IS_FRAMED: ClassVar[bool]  # whether the tokenizer adds its special tokens around each text

    network: Any
    reader: TextReader
    classes: NDArray[Any] | None = None

    @classmethod
    @abstractmethod
    def pretrained(
        cls, source: PretrainedFiles, reader: TextReader, classes: NDArray[Any] | None
    ) -> Self:
        """Return a new model on the CPU, with its own copy of the pretrained weights."""

    @abstractmethod
    def tokens(self, X: Features) -> list[Tokens]:
        """Return each row's text as the model reads it, which is never empty."""

    @abstractmethod
    def count_targets(self, texts: Sequence[Tokens]) -> int:
        """Return how many things the model must predict for these texts."""

    @abstractmethod
    def target_losses(self, texts: Sequence[Tokens], labels: NDArray[Any] | None) -> Tensor:
        """Return the cross-entropy of each of those things, from one call of the network."""

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the model as on a CPU, since the machine that loads the model may have no GPU."""
        if self.network.device.type == "cpu":
            return vars(self)
        return vars(self) | {"network": copy_on_cpu(self.network)}

    def train(
        self,
        X: Features,
        y: NDArray[Any] | None,
        *,
        epochs: int,
        learning_rate: float,
        batch_size: int,
    ) -> None:
        """Train the network on these rows, with randomness from PyTorch's global generators."""
        texts = self.tokens(X)
        weights = [weight for weight in self.network.parameters() if weight.requires_grad]
        # The faster, fused kernel is right for float32 weights, unless one of them is a slice.
        fused = all(weight.is_contiguous() for weight in weights)
        optimizer = torch.optim.AdamW(weights, learning_rate, weight_decay=0, fused=fused)
        steps = epochs * math.ceil(len(texts) / batch_size)
        schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / steps)
        self.network.train()
        with torch.enable_grad(), repeatable(self.network.device):
            for _ in range(epochs):
                for rows in torch.randperm(len(texts)).split(batch_size):  # type: ignore[no-untyped-call]
                    labels = None if y is None else y[rows.numpy()]
                    self._add_gradients([texts[row] for row in rows], labels)
                    _require_finite(torch.nn.utils.clip_grad_norm_(weights, _LARGEST_GRADIENT))
                    optimizer.step()
                    optimizer.zero_grad()
                    schedule.step()
        self.network.eval()

    def _add_gradients(self, texts: list[Tokens], labels: NDArray[Any] | None) -> None:
        """Compute the gradient of a batch's mean loss, in as many passes as memory asks for."""
        targets = self.count_targets(texts)
        for places in passes(texts, padding=True):
            own_labels = None if labels is None else labels[places]
            losses = self.target_losses([texts[place] for place in places], own_labels)
            torch.autograd.backward(losses.sum() / targets)

    def for_each_text(self, X: Features, compute: Callable[[list[Tokens]], Tensor]) -> Tensor:
        """Return what `compute` gives for each row, in float64 on the CPU and in the rows' order.

        `compute` gets texts of one length, and returns a line for each. Without padding, the
        other texts of a batch affect a text's result only through rounding.
        """
        texts = self.tokens(X)
        groups = list(passes(texts, padding=False))
        with torch.no_grad(), repeatable(self.network.device):
            results = [compute([texts[place] for place in places]).cpu() for places in groups]
        return _require_finite(torch.cat(results).double()[np.argsort(np.concatenate(groups))])


def _require_finite(values: Tensor) -> Tensor:
    """Return the values unchanged, or raise an error if any of them is not finite."""
    if not values.isfinite().all():
        raise GenboundError("The fine-tuning diverged. Lower its learning_rate.")
    return values
