"""Fine-tune a text classifier: a pretrained model under a new last layer."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd
import torch
import transformers
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.nn import functional

from genbound.data.dataset import Features
from genbound.learners.finetune.pretrained import PretrainedFiles, read_network, require_weights
from genbound.learners.finetune.text_model import TextModel, TextReader
from genbound.learners.finetune.texts import Tokens, padded
from genbound.learners.protocol import ModelOutput


@dataclass(frozen=True)
class TextClassifier(TextModel):
    """Gives each text a class, and each class's probability. `TextModel` explains the methods.

    The layers after the pretrained body are drawn anew for each training, from PyTorch's global
    generator. That holds even if the files have such layers, since those are for other classes.
    """

    AUTO_CLASS = "AutoModelForSequenceClassification"
    IS_FRAMED = True

    @classmethod
    def pretrained(
        cls, source: PretrainedFiles, reader: TextReader, classes: NDArray[Any] | None
    ) -> Self:
        assert classes is not None
        original, missing = read_network(source, cls.AUTO_CLASS)
        prefix = f"{original.base_model_prefix}."
        absent = {name.removeprefix(prefix) for name in missing if name.startswith(prefix)}
        # Some models are published without their pooling layer, which is then drawn anew too.
        require_weights(source, {name for name in absent if "pooler" not in name})

        config = copy.deepcopy(original.config)
        config.num_labels = len(classes)
        text_config = config.get_text_config()
        # GPT-2 has no padding token, and yet needs one to find where a text ends.
        if getattr(text_config, "pad_token_id", None) not in range(text_config.vocab_size):
            known = (reader.tokenizer.pad_token_id, reader.tokenizer.eos_token_id, 0)
            text_config.pad_token_id = next(token for token in known if token is not None)
        network = getattr(transformers, cls.AUTO_CLASS).from_config(config, trust_remote_code=False)
        body = original.base_model.state_dict()
        present = {name: weight for name, weight in body.items() if name not in absent}
        network.base_model.load_state_dict(present, strict=False)
        return cls(network.eval(), reader, classes)

    @property
    def _filler(self) -> int:
        """The token that pads a text."""
        return int(self.network.config.get_text_config().pad_token_id)

    def tokens(self, X: Features) -> list[Tokens]:
        return [text or [self._filler] for text in self.reader.tokens(X, framed=self.IS_FRAMED)]

    def count_targets(self, texts: Sequence[Tokens]) -> int:
        return len(texts)

    def target_losses(self, texts: Sequence[Tokens], labels: NDArray[Any] | None) -> Tensor:
        codes = torch.tensor(pd.Index(self.classes).get_indexer(labels), device=self.network.device)
        return functional.cross_entropy(self._logits(texts), codes, reduction="none")

    def _logits(self, texts: Sequence[Tokens]) -> Tensor:
        """Return each text's logits, with the shape (texts, classes)."""
        tokens, mask = padded(texts, self._filler, self.network.device)
        logits: Tensor = self.network(input_ids=tokens, attention_mask=mask).logits
        return logits

    def answer(self, X: Features, *, scores: bool) -> ModelOutput:
        """Return each row's likeliest class, with the probabilities if `scores` asks for them."""
        assert self.classes is not None
        logits = self.for_each_text(X, self._logits)
        predictions = self.classes[logits.argmax(dim=1).numpy()]
        return ModelOutput(predictions, logits.softmax(dim=1).numpy() if scores else None)

    def scores(self, X: Features) -> ArrayLike | None:
        """Return each row's probabilities, with a column for each of `classes`."""
        return self.answer(X, scores=True).scores
