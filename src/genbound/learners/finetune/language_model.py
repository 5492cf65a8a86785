"""Fine-tune a causal language model, which predicts each token of a text from those before it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from genbound.data.dataset import Features
from genbound.errors import GenboundError
from genbound.learners.finetune.pretrained import PretrainedFiles, read_network, require_weights
from genbound.learners.finetune.text_model import TextModel, TextReader
from genbound.learners.finetune.texts import Tokens, padded
from genbound.learners.protocol import ModelOutput
from genbound.learners.torch.layers import copy_of


@dataclass(frozen=True)
class LanguageModel(TextModel):
    """Gives each text its mean negative log-likelihood per token. `TextModel` explains the methods.

    A start token goes before each text, so that the first word is predicted too. The end token is
    predicted after each text that is shorter than the limit, so that an empty text has a loss.
    """

    AUTO_CLASS = "AutoModelForCausalLM"
    IS_FRAMED = False

    @classmethod
    def pretrained(
        cls, source: PretrainedFiles, reader: TextReader, classes: NDArray[Any] | None
    ) -> Self:
        network, missing = read_network(source, cls.AUTO_CLASS)
        if reader.tokenizer.eos_token_id is None or _looks_ahead(network):
            raise not_causal(source)
        require_weights(source, missing)
        return cls(copy_of(network), reader)

    def tokens(self, X: Features) -> list[Tokens]:
        tokenizer = self.reader.tokenizer
        end = tokenizer.eos_token_id
        start = end if tokenizer.bos_token_id is None else tokenizer.bos_token_id
        texts = self.reader.tokens(X, framed=self.IS_FRAMED)
        return [[start, *text, end][: 1 + self.reader.max_length] for text in texts]

    def count_targets(self, texts: Sequence[Tokens]) -> int:
        return sum(len(text) - 1 for text in texts)

    def target_losses(self, texts: Sequence[Tokens], labels: NDArray[Any] | None) -> Tensor:
        return functional.cross_entropy(*self.logits_and_targets(texts), reduction="none")

    def logits_and_targets(self, texts: Sequence[Tokens]) -> tuple[Tensor, Tensor]:
        """Return the logits for each token that is predicted, and those tokens, text after text."""
        tokens, mask = padded(texts, self.reader.tokenizer.eos_token_id, self.network.device)
        has_target = mask[:, 1:].bool()

        def drop_padding(layer: Any, inputs: tuple[Tensor]) -> Tensor:
            """Give the last layer only the positions that have a target, as one long text."""
            return inputs[0][has_target][None]

        # In a small model, the last layer takes about half of the time.
        with self.network.get_output_embeddings().register_forward_pre_hook(drop_padding):
            outputs = self.network(
                input_ids=tokens[:, :-1], attention_mask=mask[:, :-1], use_cache=False
            )
        return outputs.logits.flatten(end_dim=1), tokens[:, 1:][has_target]

    def answer(self, X: Features, *, scores: bool) -> ModelOutput:
        """Return the loss of each row's text."""

        def mean_losses(texts: list[Tokens]) -> Tensor:
            return self.target_losses(texts, None).double().view(len(texts), -1).mean(dim=1)

        return ModelOutput(None, losses=self.for_each_text(X, mean_losses).numpy())


def _looks_ahead(network: Any) -> bool:
    """Return whether the network's prediction of a token can depend on that token.

    transformers loads a model such as BERT as a causal one. Its losses would mean nothing.
    """
    with torch.no_grad():
        logits = network(input_ids=torch.tensor([[2, 3], [2, 4]]), use_cache=False).logits
    return not torch.allclose(logits[0, 0], logits[1, 0], rtol=1e-4, atol=1e-4)


def not_causal(source: PretrainedFiles) -> GenboundError:
    """Return the error for a model that cannot be fine-tuned without labels."""
    return GenboundError(
        f"{source.model} is not a causal language model with an end token. Choose one, such as "
        "distilbert/distilgpt2. To train a classifier instead, give labels with y or --target."
    )
