"""Find a pretrained model's files, check that they are all there, and hash them."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from genbound.errors import GenboundError
from genbound.extras import require

_IMAGE_SETTINGS = "preprocessor_config.json"
_PROCESSOR_SETTINGS = "processor_config.json"  # of a model for both texts and images
_MODULES = "modules.json"  # the layers that sentence-transformers puts after the transformer
_POOLING = "1_Pooling/config.json"
_SENTENCE_SETTINGS = "config_sentence_transformers.json"
# None of the files below can hold code. Stored hashes cover exactly these, so do not change them.
_TOKENIZER_FILES = ["tokenizer*", "vocab.*", "merges.txt", "*_tokens*.json"]
_TOKENIZER_FILES += ["spiece.model", "sentencepiece*"]
_MODEL_FILES = ["config.json", "model*.safetensors*", "sentence_bert_config.json"]
_MODEL_FILES += [_IMAGE_SETTINGS, _POOLING, *_TOKENIZER_FILES]
_TEXT_FILES = [_MODULES, _SENTENCE_SETTINGS, _PROCESSOR_SETTINGS, "sentence_*_config.json"]
_TEXT_FILES += ["chat_template.*", "spm.model", "bpe.codes"]
_MODULE_FILES = ("config.json", "model.safetensors")


def find_folder(model: str, revision: str | None) -> Path:
    """Return the folder of a model's files. A model that is named on the Hub is fetched once.

    Args:
        model: a name on the Hugging Face Hub, or the absolute path of a folder.
        revision: the Hub's commit, or None for the latest.
    """
    for library in ("torch", "transformers"):
        require(library, "encoder", "An encoder")
    folder = Path(model)
    if not folder.is_absolute():
        folder = _snapshot(model, revision, [*_MODEL_FILES, *_TEXT_FILES])
        if (folder / _MODULES).exists():
            # Only now is it known which further layers the model has.
            _snapshot(model, folder.name, _text_files(folder))
    if not (folder / "config.json").is_file() or not any(folder.glob("model*.safetensors")):
        raise GenboundError(
            f"The model {model} lacks config.json or model.safetensors. Give a model's name on "
            "Hugging Face, or a folder that save_pretrained wrote."
        )
    return folder


def _snapshot(model: str, revision: str | None, patterns: list[str]) -> Path:
    """Return the Hub's cached folder for a model, having fetched the files that match."""
    hub = import_module("huggingface_hub")
    # The Hub would show a progress bar in each run, even with nothing to fetch.
    with blamed_on_model(model), import_module("huggingface_hub.utils").disable_progress_bars():
        return Path(hub.snapshot_download(model, revision=revision, allow_patterns=patterns))


def _require_text_files(model: str, folder: Path) -> None:
    """Raise an error if a text model lacks a file that decides its features.

    The libraries would load such a model without an error, and then give other features.

    A model that is named by the Hub, and not by an absolute path, may be only partly cached.
    `_MODULES` is the file that lists the layers after the transformer, such as the pooling.
    """
    if not Path(model).is_absolute():
        _require_whole_snapshot(model, folder)
    if not has_tokenizer(folder):
        raise no_tokenizer(model)
    if (folder / _POOLING).exists() and not (folder / _MODULES).exists():
        raise GenboundError(
            f"The encoder {model} has {_POOLING} but no {_MODULES}, so its own pooling would be "
            "ignored. Copy the whole model, or save it with SentenceTransformer.save."
        )
    for module in _module_folders(folder):
        path = folder / module
        if (path / "pytorch_model.bin").exists() and not (path / "model.safetensors").exists():
            raise GenboundError(
                f"The encoder {model} keeps the weights of {module} in a pickle, which genbound "
                "does not read. Save it again with SentenceTransformer.save."
            )


def _require_whole_snapshot(model: str, folder: Path) -> None:
    """Raise an error if the cached copy of a Hub model may lack a file that the model has.

    Offline, the Hub's client checks this itself only if it has cached the model's list of files.
    """
    hub = import_module("huggingface_hub")
    with suppress(import_module("huggingface_hub.errors").CachedRepoTreeNotFoundError):
        hub.get_cached_repo_tree(model, revision=folder.name)
        return
    # There is no such list, so look for each file that could change the features.
    needed = ["tokenizer_config.json", _MODULES]
    if (folder / _MODULES).exists():
        needed += [_SENTENCE_SETTINGS, "sentence_bert_config.json"]
        layers = [each for each in _module_folders(folder) if not each.endswith("Normalize")]
        needed += [f"{each}/config.json" for each in layers]  # Normalize may have no file
    for name in needed:
        # The cache also remembers the files that the Hub has said a model lacks.
        if hub.try_to_load_from_cache(model, name, revision=folder.name) is None:
            raise GenboundError(
                f"Cannot load {model} offline, since the cached copy may be partial: no {name}. "
                "Connect to the Hugging Face Hub once."
            )


def no_tokenizer(model: str) -> GenboundError:
    """Return the error for a text model whose folder lacks its tokenizer."""
    return GenboundError(
        f"The encoder {model} has no tokenizer, so every word would be unknown to it. Save the "
        "tokenizer in the same folder, with its save_pretrained. A model for images needs "
        f"{_IMAGE_SETTINGS} there."
    )


def has_tokenizer(folder: Path) -> bool:
    """Return whether the folder has any of a tokenizer's files."""
    return bool(_matching(folder, _TOKENIZER_FILES))


def takes_images(folder: Path) -> bool:
    """Return whether the model in this folder can encode images."""
    # A model from the library timm keeps its settings for images in config.json.
    if (folder / _IMAGE_SETTINGS).exists() or "pretrained_cfg" in configuration(folder):
        return True
    if not (folder / _PROCESSOR_SETTINGS).exists():
        return False
    with _reading(folder / _PROCESSOR_SETTINGS) as settings:
        return "image_processor" in settings


def configuration(folder: Path) -> dict[str, Any]:
    """Return the contents of the model's config.json."""
    with _reading(folder / "config.json") as content:
        return dict(content)


def _text_files(folder: Path) -> list[str]:
    """Return patterns for all the files that decide a text model's features."""
    of_modules = [f"{each}/{name}" for each in _module_folders(folder) for name in _MODULE_FILES]
    return [*_MODEL_FILES, *_TEXT_FILES, *of_modules]


def _module_folders(folder: Path) -> list[str]:
    """Return the subfolders of the layers that sentence-transformers adds to the transformer."""
    if not (folder / _MODULES).exists():
        return []
    with _reading(folder / _MODULES) as modules:
        paths = [Path(module["path"]) for module in modules]
        if any(path.anchor or ".." in path.parts for path in paths):
            raise ValueError("it names a folder outside the model's")
        return [path.as_posix() for path in paths if path.parts]


@contextmanager
def _reading(path: Path) -> Iterator[Any]:
    """Yield a JSON file's content. A failure inside the block is blamed on the file."""
    try:
        yield json.loads(path.read_bytes())
    except (OSError, ValueError, TypeError, LookupError) as error:
        raise GenboundError(f"Cannot read {path} ({error}). Fetch the encoder again.") from error


def digest(model: str, kind: str, folder: Path) -> str:
    """Return one SHA-256 for the files that decide the features of "text" or of "images".

    A text model that lacks some of those files is refused.
    """
    patterns = _MODEL_FILES
    if kind == "text":
        _require_text_files(model, folder)
        patterns = _text_files(folder)
    elif not (folder / _IMAGE_SETTINGS).exists():
        patterns = [*_MODEL_FILES, _PROCESSOR_SETTINGS]
    whole = hashlib.sha256()
    for path in _matching(folder, patterns):
        with path.open("rb") as file:
            whole.update(hashlib.file_digest(file, "sha256").digest())
    return whole.hexdigest()


def _matching(folder: Path, patterns: Iterable[str]) -> list[Path]:
    """Return the folder's files that match any of the patterns, in a fixed order."""
    return sorted({path for name in patterns for path in folder.glob(name) if path.is_file()})


@contextmanager
def blamed_on_model(model: str, action: str = "load") -> Iterator[None]:
    """Turn a library's failure inside the block into a GenboundError that names the model.

    `action` is a verb for what the block does with the model.
    """
    try:
        yield
    except GenboundError:
        raise
    except Exception as error:
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise GenboundError(
            f"Cannot {action} {model} ({type(error).__name__}: {cause}). Check that the whole "
            "model is in that folder, on the Hugging Face Hub or in HF_HOME. Install any library "
            "that the error names, or choose another model."
        ) from error


@contextmanager
def loading_quietly(model: str) -> Iterator[Any]:
    """Yield the module `transformers`, with its logs and bars off, to load this model.

    Any failure inside the block becomes a GenboundError that names the model.
    """
    import torch

    transformers = import_module("transformers")
    logs = transformers.utils.logging
    verbosity, had_bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()  # it would report that the model's head goes unused
    logs.disable_progress_bar()
    try:
        # Loading draws random numbers, and may happen inside a training. Fork the generator, so
        # that the training's own random numbers stay the same.
        with blamed_on_model(model), torch.random.fork_rng(devices=[]):
            yield transformers
    finally:
        logs.set_verbosity(verbosity)
        if had_bars:
            logs.enable_progress_bar()
