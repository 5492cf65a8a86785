"""Turn images into features with transformers, and texts with sentence-transformers."""

import re
from collections.abc import Iterable, Iterator
from importlib import import_module
from itertools import pairwise
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from genbound.errors import GenboundError
from genbound.extras import require
from genbound.learners.encoders import files
from genbound.learners.encoders.cache import Matrix
from genbound.learners.seeding import seeded

_DEFAULT_LIMIT = 512  # tokens, for a model that states no limit
_NO_LIMIT = 10**9  # a tokenizer that states none has a limit far above this
_TOKENS_IN_A_BATCH = 2048
_LAST_WORD = re.compile(r"\s\S{0,40}\Z")  # A word of over 40 characters may be cut anywhere.
_PROBE = "a"  # a text on which to count what the model adds to every text


class ImageModel:
    """Gives each image a frozen model's pooled output, or else the output for its first token.

    Args:
        model: the model's name or path, for messages.
        folder: where its files are.
        device: where it computes.
    """

    def __init__(self, model: str, folder: Path, device: torch.device) -> None:
        with files.loading_quietly(model) as transformers:
            network, loaded = transformers.AutoModel.from_pretrained(
                folder, use_safetensors=True, output_loading_info=True, trust_remote_code=False
            )
            # In some releases the top-level name demands torchvision, though the class needs none.
            processors = import_module("transformers.models.auto.image_processing_auto")
            self._prepare = processors.AutoImageProcessor.from_pretrained(
                folder, trust_remote_code=False
            )
        _require_weights(model, loaded["missing_keys"])
        if network.config.model_type == "vit_mae":
            network.config.mask_ratio = 0.0  # it would hide most patches, even in eval mode
        self._network = network.to(device, torch.float32).eval()
        self._has_pooler = not loaded["missing_keys"]  # only a pooler's weights may be missing

    def __call__(self, images: NDArray[np.uint8]) -> Matrix:
        """Return the features of images that have the shape (rows, height, width, channels)."""
        with torch.inference_mode():
            return torch.stack([self._features(pixels) for pixels in images]).cpu().numpy()

    def _features(self, pixels: NDArray[np.uint8]) -> Any:
        """Return one image's features. Each image is encoded alone, so no other can affect it."""
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGB")
        inputs = self._prepare(images=image, return_tensors="pt").to(self._network.device)
        # The forward pass of a model like CLIP wants a text too.
        forward: Any = getattr(self._network, "get_image_features", self._network)
        with seeded(0):  # ViT-MAE still shuffles its patches, which would change the rounding
            outputs = forward(**inputs)
        pooled = outputs.get("pooler_output") if self._has_pooler else None
        return outputs.last_hidden_state[0, 0] if pooled is None else pooled.flatten()


class Window(NamedTuple):
    """Holds a text, or a part of a text, with its length in tokens."""

    text: str
    tokens: int  # with the prompt's, but without the special tokens


class TextModel:
    """Gives each text a frozen model's features, as from `SentenceTransformer.encode`.

    A text beyond the token limit gets the mean over its windows, weighted by their tokens.

    Args:
        model: the model's name or path, for messages.
        folder: where its files are.
        device: where it computes.
    """

    def __init__(self, model: str, folder: Path, device: torch.device) -> None:
        self._model = _load_text_model(model, folder, device)
        self._prompt = self._model.prompts.get(self._model.default_prompt_name) or ""
        empty, probe = self._as_windows(["", _PROBE])
        self._prompt_tokens = empty.tokens
        # Count the frame: the special tokens and any chat template around each text. The room is
        # what the token limit leaves for the prompt and the text.
        framed = self._model.preprocess([_PROBE], prompt=self._prompt)["attention_mask"]
        self._frame_tokens = int(framed.sum()) - probe.tokens
        self._room = _token_limit(self._model) - self._frame_tokens
        if self._room <= self._prompt_tokens:
            raise GenboundError(
                f"The token limit of the encoder {model} leaves no room for a text beside its "
                "prompt and special tokens. Raise its max_seq_length."
            )
        self._width = self._model.encode(_PROBE, show_progress_bar=False).size

    def __call__(self, texts: NDArray[Any]) -> Matrix:
        """Return the features of these texts, with the shape (texts, features)."""
        by_text = [list(self._split(whole)) for whole in self._as_windows(texts.tolist())]
        encoded = self._encode([window for windows in by_text for window in windows])
        features = np.empty((len(texts), self._width), np.float32)
        start = 0
        for row, windows in enumerate(by_text):
            weights = [max(1, window.tokens - self._prompt_tokens) for window in windows]
            features[row] = np.average(encoded[start : start + len(windows)], 0, weights)
            start += len(windows)
        return features

    def _as_windows(self, texts: list[str]) -> list[Window]:
        """Return each text as one window, however long, with the prompt's tokens counted in."""
        prompted = [self._prompt + text for text in texts]
        tokens = self._model.tokenizer(prompted, add_special_tokens=False, verbose=False)
        return list(map(Window, texts, map(len, tokens["input_ids"])))

    def _split(self, whole: Window) -> Iterator[Window]:
        """Yield parts of the text that each fit the model, and that together are all of it."""
        if whole.tokens <= self._room or len(whole.text) < 2:
            yield whole
            return
        count = ceil((whole.tokens - self._prompt_tokens) / (self._room - self._prompt_tokens))
        for part in self._as_windows(_cut(whole.text, count)):
            yield from self._split(part)

    def _encode(self, windows: list[Window]) -> Matrix:
        """Return each window's features. A window without any token gets zeros.

        A batch holds windows of one length. Padding would take time, and in some models, such as
        those that pad on the left, it would let a window's neighbours change its features.
        """
        features = np.zeros((len(windows), self._width), np.float32)
        lengths = np.array([window.tokens + self._frame_tokens for window in windows])
        for length in np.unique(lengths[lengths > 0]):
            places = np.flatnonzero(lengths == length)
            features[places] = self._model.encode(
                [windows[place].text for place in places],
                batch_size=max(1, _TOKENS_IN_A_BATCH // int(length)),
                show_progress_bar=False,
            )
        return features


def _cut(text: str, count: int) -> list[str]:
    """Cut a text into about `count` parts of equal length, between words where possible."""
    count = min(count, len(text))
    ends = [0]
    for part in range(1, count):
        end = part * len(text) // count
        word = _LAST_WORD.search(text, max(ends[-1] + 1, end - 50), end + 1)
        ends.append(word.start() if word else end)
    return [text[start:end] for start, end in pairwise([*ends, len(text)]) if start < end]


def _token_limit(model: Any) -> int:
    """Return the most tokens that a SentenceTransformer reads of one text."""
    limit = model[0].processing_kwargs.get("text", {}).get("max_length") or model.max_seq_length
    if limit < _NO_LIMIT:
        return int(limit)
    text_config = model.transformers_model.config.get_text_config()  # CLIP has one for images too
    positions = getattr(text_config, "max_position_embeddings", None) or 0
    return int(positions) if positions > 0 else _DEFAULT_LIMIT


def _load_text_model(name: str, folder: Path, device: torch.device) -> Any:
    """Return the SentenceTransformer, which reads only the folder and takes only text.

    A model that the libraries would load in silence with random weights or an empty tokenizer is
    refused.
    """
    require("sentence_transformers", "encoder", "A text encoder")
    with files.loading_quietly(name):
        model = import_module("sentence_transformers").SentenceTransformer(
            str(folder),
            device=str(device),
            local_files_only=True,
            trust_remote_code=False,
            model_kwargs={"use_safetensors": True, "dtype": torch.float32},
        )
    network = model.transformers_model
    if network is None or not model.supports("text"):
        raise GenboundError(
            f"The encoder {name} is not a transformer that reads text. Choose a model such as "
            "sentence-transformers/all-MiniLM-L6-v2."
        )
    # sentence-transformers does not tell which weights the files lack.
    with files.loading_quietly(name):
        _, loaded = type(network).from_pretrained(
            folder, config=network.config, use_safetensors=True, output_loading_info=True
        )
    _require_weights(name, loaded["missing_keys"])

    tokenizer = model.tokenizer
    words = tokenizer.get_vocab().keys() - tokenizer.get_added_vocab().keys()
    if len(words) <= 1:  # without its vocabulary's file, a tokenizer loads with no error
        raise files.no_tokenizer(name)
    # GPT-2, for example, has no padding token, and the library demands one even if nothing is
    # padded.
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token or tokenizer.convert_ids_to_tokens(0)
    # A model like CLIP would open a text that looks like an image's path or address.
    first = model[0]
    textual = [modality for modality in first.modalities if modality in ("text", "message")]
    first.modality_config = {modality: first.modality_config[modality] for modality in textual}
    first.input_formatter.supported_modalities = textual
    return model


def _require_weights(model: str, missing: Iterable[str]) -> None:
    """Raise an error if the files lack weights, since transformers would draw those at random.

    Only the weights of the final pooling layer may be missing. That layer then goes unused.
    """
    needed = sorted(name for name in missing if "pooler" not in name)
    if needed:
        raise GenboundError(
            f"The encoder {model} lacks weights, such as {needed[0]}. Choose another model."
        )
