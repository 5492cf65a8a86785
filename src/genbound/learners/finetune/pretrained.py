"""Find a pretrained model, and read its tokenizer and its weights once in each process.

Only safetensors and JSON files are read, and no code that comes with a model is run.
"""

import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import torch

from genbound.errors import GenboundError
from genbound.learners.encoders import files


@dataclass(frozen=True)
class PretrainedFiles:
    """Names a model's files, so that any worker can find the very same ones.

    Attributes:
        model: the model's name on Hugging Face, or the absolute path of its folder.
        revision: the commit on Hugging Face, or None for a folder.
        sha256: the hash of the weights, the configuration and the tokenizer.
    """

    model: str
    revision: str | None
    sha256: str

    @classmethod
    def find(cls, model: str | os.PathLike[str]) -> Self:
        """Return the files of a folder, or else of a model on the Hub, which is fetched once."""
        path = Path(model).expanduser()
        if not path.is_dir() and (path.is_absolute() or not isinstance(model, str)):
            raise GenboundError(f"There is no folder {str(path)!r}. Check the model's path.")
        if (path / "adapter_config.json").exists():  # The hash would not cover the adapter.
            raise GenboundError(
                f"The folder {model} holds an adapter. Merge it into its model with peft's "
                "merge_and_unload, and save the result in a new folder."
            )
        name = str(path.resolve()) if path.is_dir() else str(model)
        folder = files.find_folder(name, None)
        if not files.has_tokenizer(folder):
            raise _no_tokenizer(name)
        return cls(name, None if path.is_dir() else folder.name, files.digest(name, "text", folder))


@dataclass(frozen=True)
class Outline:
    """Holds all of a pretrained model but its weights.

    Attributes:
        folder: where the model's files are on this machine.
        config: transformers' configuration of the network.
        tokenizer: transformers' tokenizer.
    """

    folder: Path
    config: Any
    tokenizer: Any

    @property
    def token_limit(self) -> int:
        """The most tokens that the model can read. It is huge if the model states no limit."""
        limit = int(self.tokenizer.model_max_length)
        positions = getattr(self.config.get_text_config(), "max_position_embeddings", None) or 0
        return min(limit, positions) if positions > 0 else limit


@lru_cache(maxsize=1)
def read_outline(source: PretrainedFiles) -> Outline:
    """Return a model's configuration and tokenizer, having checked that its files are unchanged."""
    folder = files.find_folder(source.model, source.revision)
    if files.digest(source.model, "text", folder) != source.sha256:
        raise GenboundError(
            f"The files of {source.model} are not those with which this work began. Put the "
            "earlier ones back, on every machine that trains."
        )
    with files.loading_quietly(source.model) as transformers:
        config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    words = tokenizer.get_vocab().keys() - tokenizer.get_added_vocab().keys()
    if len(words) <= 1:  # Without its vocabulary's file, a tokenizer loads with no error.
        raise _no_tokenizer(source.model)
    tokenizer.truncation_side = "right"
    return Outline(folder, config, tokenizer)


def _no_tokenizer(model: str) -> GenboundError:
    """Return the error for a model whose folder lacks its tokenizer."""
    return GenboundError(
        f"The model {model} has no tokenizer, so every word would be unknown to it. Save the "
        "tokenizer in the same folder, with its save_pretrained."
    )


@lru_cache(maxsize=1)
def read_network(source: PretrainedFiles, auto_class: str) -> tuple[Any, frozenset[str]]:
    """Return the pretrained network in float32, and the names of the weights that its files lack.

    All the trainings of a process get the same network, so they must only copy from it.

    Args:
        auto_class: the name of transformers' class that loads it, such as "AutoModelForCausalLM".
    """
    with files.loading_quietly(source.model) as transformers:
        network, report = getattr(transformers, auto_class).from_pretrained(
            read_outline(source).folder,
            dtype=torch.float32,
            use_safetensors=True,
            trust_remote_code=False,
            output_loading_info=True,
        )
    return network.eval(), frozenset(report["missing_keys"])


def count_weights(source: PretrainedFiles, auto_class: str) -> int:
    """Return the number of the network's weights, without reading any or taking their memory."""
    config = read_outline(source).config
    with files.loading_quietly(source.model) as transformers, torch.device("meta"):
        network = getattr(transformers, auto_class).from_config(config, trust_remote_code=False)
    return int(network.num_parameters())


def require_weights(source: PretrainedFiles, missing: set[str] | frozenset[str]) -> None:
    """Raise an error if any weights are missing, since transformers would draw them at random."""
    if missing:
        raise GenboundError(
            f"The model {source.model} lacks weights, such as {min(missing)}. Save the whole "
            "model, or choose another."
        )
