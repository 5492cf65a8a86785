"""Hold and check the settings of a fine-tuning, as a user gives them in Python or as text."""

import math
import os
import re
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from genbound.cautions import Caution, about_learner
from genbound.data.dataset import Dataset
from genbound.errors import GenboundError, whole_number
from genbound.extras import require

if TYPE_CHECKING:
    from genbound.learners.finetune.trainer import FineTuner

PREFIX = "finetune:"  # begins a learner's name on the command line
# These read each setting's value from the command line.
_TYPES = {
    "epochs": int,
    "learning_rate": float,
    "batch_size": int,
    "max_length": int,
    "lora_rank": int,
}
_BEFORE_A_SETTING = re.compile(r",\s*(?=[\w-]+=)")  # Any other comma is part of a folder's name.


@dataclass(frozen=True)
class FineTune:
    """Describes how to fine-tune a pretrained Hugging Face model on texts.

    Without labels, it trains a causal language model, and a text's loss is its mean negative
    log-likelihood per token. With labels, it trains a text classifier. Every training starts from
    the pretrained weights. It uses AdamW without weight decay, a learning rate that falls evenly to
    0, and gradients that are clipped to a norm of 1.

    Attributes:
        model: the model's name on Hugging Face, or a folder that `save_pretrained` wrote. It needs
            weights in the safetensors format, and a tokenizer. No code of the model's is run.
        epochs: the number of passes over the training texts, each in a new order.
        learning_rate: the rate of the first step. The default is 0.00005, or 0.0005 with LoRA.
        batch_size: the number of texts in a step.
        max_length: the number of tokens after which a text is cut. The default is 512, or the
            model's own limit if that is lower.
        lora_rank: freeze the pretrained weights, and train a LoRA adapter of this rank on each of
            the body's linear layers. A classifier's new layers train in full. By default all the
            weights train.

    Examples:
        >>> learner = FineTune("distilbert/distilgpt2", epochs=3, lora_rank=8)
    """

    model: str | os.PathLike[str]
    _: KW_ONLY
    epochs: int = 2
    learning_rate: float | None = None
    batch_size: int = 8
    max_length: int | None = None
    lora_rank: int | None = None

    def __post_init__(self) -> None:
        model: object = self.model
        if not isinstance(model, str | os.PathLike) or not os.fspath(model).strip():
            raise GenboundError(
                f"The model to fine-tune is {model!r:.60}. Give its name on Hugging Face, such as "
                "distilbert/distilgpt2, or a folder that save_pretrained wrote."
            )
        whole_number("epochs= / --epochs", self.epochs, least=1)
        whole_number("batch_size=", self.batch_size, least=1)
        if self.max_length is not None:
            whole_number("max_length=", self.max_length, least=1)
        if self.lora_rank is not None:
            whole_number("lora_rank=", self.lora_rank, least=1)
        rate: object = self.learning_rate
        if rate is not None and not (isinstance(rate, Real) and 0 <= float(rate) < math.inf):
            raise GenboundError(f"learning_rate= is {rate!r}. Give a finite number of at least 0.")

    @classmethod
    def from_text(cls, text: str) -> Self:
        """Return the learner that the command line's `--learner` names.

        Examples:
            >>> FineTune.from_text("finetune:distilbert/distilgpt2,lora_rank=8").lora_rank
            8
        """
        model, *assignments = _BEFORE_A_SETTING.split(text.removeprefix(PREFIX))
        settings: dict[str, Any] = {}
        for assignment in assignments:
            name, _, value = assignment.partition("=")
            name = name.replace("-", "_")
            try:
                settings[name] = _TYPES[name](value)
            except (KeyError, ValueError):
                raise GenboundError(
                    f"Cannot read the setting {assignment!r}. Give a number for any of "
                    f"{', '.join(_TYPES)}, as in {PREFIX}MODEL,lora_rank=8,learning_rate=1e-4."
                ) from None
        return cls(model, **settings)

    @property
    def name(self) -> str:
        """What reports call the learner. Of a folder's path, only the last part is shown."""
        folder = Path(self.model).expanduser()
        return PREFIX + (folder.resolve().name if folder.is_dir() else os.fspath(self.model))

    def bind(
        self, dataset: Dataset, *, device: str = "auto", epochs: int | None = None, **others: Any
    ) -> tuple["FineTuner", tuple[Caution, ...]]:
        """Return the trainer for this data set, and the caution that the model is pretrained.

        Args:
            dataset: the texts, with or without labels.
            device: "auto", "cpu" or "cuda".
            epochs: replaces the learner's own epochs, unless it is None.
            **others: a run's further options for networks, which are refused unless they are None.
        """
        for option, given in others.items():
            if given is not None:
                raise GenboundError(f"FineTune takes no {option}= / --{option}. Leave it out.")
        for library in ("torch", "transformers", "peft"):
            require(library, "finetune", "Fine-tuning")
        from genbound.learners.finetune.trainer import FineTuner

        settings = self if epochs is None else replace(self, epochs=epochs)
        caution = about_learner.Pretrained(f"the model {self.name.removeprefix(PREFIX)}")
        return FineTuner.of(settings, dataset, device), (caution,)
