"""Check a fine-tuning against a data set, and run its trainings."""

import hashlib
import json
import math
import warnings
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd
import transformers
from numpy.typing import ArrayLike, NDArray

from genbound.data.dataset import Dataset, Features, class_labels
from genbound.data.wording import counted, quoted
from genbound.errors import GenboundError
from genbound.learners.finetune.classifier import TextClassifier
from genbound.learners.finetune.language_model import LanguageModel, not_causal
from genbound.learners.finetune.pretrained import PretrainedFiles, count_weights, read_outline
from genbound.learners.finetune.settings import FineTune
from genbound.learners.finetune.text_model import TextModel, TextReader
from genbound.learners.finetune.texts import TOKENS_IN_A_PASS, text_column, texts_of
from genbound.learners.protocol import Fitted, Trainer, TrainingSet
from genbound.learners.seeding import seeded
from genbound.learners.torch import devices

# Increase this when a training takes different steps, so that a run that began with the old steps
# cannot resume.
_RECIPE_VERSION = 1
_LEARNING_RATE = 5e-5
_LORA_LEARNING_RATE = 5e-4
_MAX_LENGTH = 512
_LIBRARY_BYTES = 2**29  # what PyTorch and transformers take before any model is loaded


@dataclass(frozen=True)
class FineTuner(Trainer):
    """Fine-tunes a pretrained model on one data set's texts. `Trainer` explains the methods.

    It holds no weights, so that it is cheap to copy and to send to a worker. `FineTune` explains
    the settings from `epochs` to `lora_rank`, whose defaults are filled in here.

    Attributes:
        source: the pretrained model's files.
        column: the column that holds the texts, or None if the rows are an array of texts.
        classes: all the data's labels, sorted, or None for a language model.
        device: "auto", "cpu" or "cuda".
    """

    source: PretrainedFiles
    column: Hashable | None
    classes: NDArray[Any] | None
    device: str
    epochs: int
    learning_rate: float
    batch_size: int
    max_length: int
    lora_rank: int | None

    is_costly = True
    has_own_code = False
    needs_labels = False
    loss_name = "negative log-likelihood per token"

    @classmethod
    def of(cls, settings: FineTune, dataset: Dataset, device: str) -> Self:
        """Return the trainer for this data set, or raise an error if the two do not go together."""
        devices.require_device(device)
        column = text_column(dataset.X)
        if dataset.task == "regression":
            raise GenboundError(
                "With labels, FineTune trains a classifier, and these labels are taken for "
                "regression. Give task='classification' / --task classification if they are "
                "classes."
            )
        classes = None if dataset.classes is None else class_labels(dataset)
        source = PretrainedFiles.find(settings.model)
        config = read_outline(source).config
        if classes is None and type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
            raise not_causal(source)
        rate = settings.learning_rate
        if rate is None:
            rate = _LORA_LEARNING_RATE if settings.lora_rank else _LEARNING_RATE
        return cls(
            source,
            column,
            classes,
            device,
            epochs=int(settings.epochs),
            learning_rate=float(rate),
            batch_size=int(settings.batch_size),
            max_length=_max_length(settings.max_length, source, framed=classes is not None),
            lora_rank=int(settings.lora_rank) if settings.lora_rank else None,
        )

    def fit_many(self, trainings: Sequence[TrainingSet]) -> Iterator[tuple[int, None, Fitted]]:
        for place, training in enumerate(trainings):
            with seeded(training.seed):
                model = self._pretrained_model()
                if self.lora_rank:
                    _add_adapters(model, self.lora_rank)
                model.network.to(devices.present(self.device))
                model.train(
                    training.X,
                    training.y,
                    epochs=self.epochs,
                    learning_rate=self.learning_rate,
                    batch_size=self.batch_size,
                )
            yield place, None, model

    def losses_before_training(self, X: Features) -> ArrayLike | None:
        if self.classes is not None:
            return None
        model = self._pretrained_model()
        model.network.to(devices.present(self.device))
        return model.losses(X)

    @property
    def _kind(self) -> type[TextModel]:
        """The class of the models that are trained."""
        return LanguageModel if self.classes is None else TextClassifier

    @property
    def _reader(self) -> TextReader:
        """What turns the rows into tokens."""
        return TextReader(read_outline(self.source).tokenizer, self.column, self.max_length)

    def _pretrained_model(self) -> TextModel:
        """Return a new model on the CPU, which has seen none of the rows."""
        return self._kind.pretrained(self.source, self._reader, self.classes)

    @property
    def loss_scale(self) -> float | None:
        """The loss of a language model that gives all tokens the same probability."""
        if self.classes is not None:
            return None
        return math.log(read_outline(self.source).config.get_text_config().vocab_size)

    @property
    def loss_space(self) -> str:
        """The vocabulary and the limit, since a loss per token changes with either of them."""
        vocabulary = json.dumps(self._reader.tokenizer.get_vocab(), sort_keys=True)
        digest = hashlib.sha256(vocabulary.encode()).hexdigest()[:16]
        return f"the first {self.max_length} tokens, in the vocabulary {digest}"

    @property
    def max_workers(self) -> int | None:
        """Return 1 on a GPU, which several workers would only compete for, and otherwise None."""
        return 1 if devices.present(self.device).type == "cuda" else None

    @property
    def worker_memory(self) -> int:
        """An estimate of a worker's peak memory, for texts as long as `max_length` allows."""
        weights = count_weights(self.source, self._kind.AUTO_CLASS)
        numbers = 2 * weights  # the pretrained weights, and a training's copy of them
        if devices.present(self.device).type == "cpu":
            if not self.lora_rank:
                numbers += 3 * weights  # the gradients, and AdamW's two averages
            numbers += self._numbers_in_a_pass()
        return _LIBRARY_BYTES + 4 * numbers

    def _numbers_in_a_pass(self) -> int:
        """Return about how many numbers one call of the network keeps for its gradients."""
        config = read_outline(self.source).config.get_text_config()
        # A layer keeps about 40 vectors for each token, and three copies of its attention.
        in_a_layer = 40 * getattr(config, "hidden_size", 0)
        in_a_layer += 3 * getattr(config, "num_attention_heads", 0) * self.max_length
        for_a_token = getattr(config, "num_hidden_layers", 0) * in_a_layer
        if self.classes is None:
            for_a_token += 3 * config.vocab_size  # the log-probabilities, and two gradients
        return int(for_a_token * max(TOKENS_IN_A_PASS, self.max_length))

    def notes(self, X: Features) -> list[str]:
        notes = []
        if isinstance(X, pd.DataFrame) and X.shape[1] > 1:
            notes.append(f"The model reads only the column {quoted(self.column)}.")
        whole_texts = self._reader.tokens(X, framed=self._kind.IS_FRAMED, cut=False)
        too_long = sum(len(tokens) > self.max_length for tokens in whole_texts)
        if too_long:
            notes.append(
                f"Cut {too_long:,} of the {len(whole_texts):,} texts after {self.max_length:,} "
                "tokens (max_length). The rest of such a text is neither trained on nor measured."
            )
        empty = sum(not text.strip() for text in texts_of(X, self.column))
        if empty:
            notes.append(f"Kept {counted(empty, 'row')} with an empty or missing text.")
        return notes

    def settings(self) -> dict[str, Any]:
        """Return the settings, which stay in the fingerprint even beside a `learner_id`."""
        return {
            "epochs": self.epochs,
            "learning_rate": self.learning_rate,
            "batch_size": self.batch_size,
            "max_length": self.max_length,
            "lora_rank": self.lora_rank,
        }

    def describe(self) -> dict[str, Any]:
        """Return the fingerprint, in which the model's files count, but not its name or folder."""
        return {
            "finetune": "language model" if self.classes is None else "classifier",
            "sha256": self.source.sha256,
            "column": None if self.column is None else str(self.column),
            "recipe": _RECIPE_VERSION,
            **self.settings(),
        }

    def parameters(self, n: int) -> str:
        listed = (f"{name}={value}" for name, value in self.settings().items() if value is not None)
        return f"FineTune({', '.join(listed)})"


def _max_length(wanted: int | None, source: PretrainedFiles, *, framed: bool) -> int:
    """Return the number of tokens after which a text is cut, which the model must be able to read.

    With `framed`, the tokenizer's special tokens count towards that number.
    """
    outline = read_outline(source)
    if wanted is None:
        return min(_MAX_LENGTH, outline.token_limit)
    least = 1 + outline.tokenizer.num_special_tokens_to_add() if framed else 1
    if wanted < least:
        raise GenboundError(
            f"max_length= {wanted} leaves no room for a text. Give {least} or more."
        )
    if wanted > outline.token_limit:
        raise GenboundError(
            f"max_length= is {wanted:,}, and {source.model} reads at most {outline.token_limit:,} "
            "tokens. Lower it."
        )
    return int(wanted)


def _add_adapters(model: TextModel, rank: int) -> None:
    """Freeze the pretrained weights, and give each linear layer of the body a LoRA adapter.

    A classifier's new layers go on training.
    """
    import peft

    if model.classes is None:
        model.network.requires_grad_(False)
    config = peft.LoraConfig(r=rank, lora_alpha=2 * rank, target_modules="all-linear")
    with warnings.catch_warnings():
        # peft adapts itself to GPT-2's transposed layers, and warns that it does.
        warnings.filterwarnings("ignore", "fan_in_fan_out")
        peft.inject_adapter_in_model(config, model.network.base_model)
