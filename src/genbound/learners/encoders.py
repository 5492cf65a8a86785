"""Features from a frozen pretrained model: computed once for all rows, and cached.

A row's features depend on that row alone, so they may be computed before the rows are split.
"""

import hashlib
import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any, Literal
from zipfile import BadZipFile

import numpy as np
import pandas as pd
import platformdirs
from msgspec import Struct
from numpy.typing import NDArray
from PIL import Image

from genbound.data.dataset import Dataset, Features, as_images
from genbound.data.source import as_features
from genbound.data.structures import image_columns
from genbound.data.wording import counted, listing
from genbound.errors import Caution, GenboundError
from genbound.extras import require
from genbound.learners.featurizer import as_texts, is_free_text

Matrix = NDArray[np.float32]
Say = Callable[[str], None]

_VERSION = 1  # raise this when the features change, so that cached ones are not used
_ROWS_IN_A_FILE = 256
_IMAGE_SETTINGS = "preprocessor_config.json"
_TEXT_SETTINGS = "sentence_bert_config.json"
_POOLING = "1_Pooling/config.json"
# All that is read of a model. None of these files can hold code.
_FILES = (
    *("config.json", "model*.safetensors*", _IMAGE_SETTINGS, _TEXT_SETTINGS, _POOLING),
    *("tokenizer*", "vocab.*", "merges.txt", "*_tokens*.json", "spiece.model", "sentencepiece*"),
)


class Encoder(Struct, frozen=True):
    """Which model encodes which columns. A certificate stores this, to predict with."""

    model: str  # its name on Hugging Face, or its folder
    revision: str | None  # None for a folder
    sha256: str  # of its files
    kind: Literal["text", "images"]
    columns: tuple[str, ...] | None  # None if X is one array of texts or images

    def transform(self, X: Any, device: str = "auto") -> Features:
        folder = _folder(self.model, self.revision)
        if _digest(folder) != self.sha256:
            raise GenboundError(
                f"The files of the encoder {self.model} have changed since it was used. Put the "
                "earlier ones back."
            )
        return self._encode(as_features(X), folder, device, lambda _: None)

    def _encode(self, X: Features, folder: Path, device: str, say: Say) -> Features:
        from genbound.learners.torch.devices import present

        place = present(device)
        load = cache(lambda: _load(self, folder, place))

        def encoded(rows: Any) -> Matrix:
            @cache
            def start() -> Callable[[NDArray[Any]], Matrix]:
                say(f"Encoding {counted(len(rows), 'row')} with {self.model}, once.")
                return load()

            cells = _texts(rows) if self.kind == "text" else _pixels(rows)
            key = f"{self.sha256} {_VERSION} {place.type}"
            return cached_features(cells, lambda chunk: start()(chunk), key=key)

        if self.columns is None:
            return encoded(X)
        names = [str(name) for name in X] if isinstance(X, pd.DataFrame) else []
        if absent := [name for name in self.columns if name not in names]:
            raise GenboundError(f"X lacks the columns {listing(absent)}. Give it those encoded.")
        parts = [
            pd.DataFrame(encoded(X.iloc[:, at]), X.index).add_prefix(f"{name}.")
            if name in self.columns
            else X.iloc[:, [at]]
            for at, name in enumerate(names)
        ]
        return pd.concat(parts, axis=1).copy()  # the copy joins the columns' blocks


@dataclass(frozen=True)
class Encoded:
    dataset: Dataset  # with features in place of its texts or images, a note and a caution
    encoder: Encoder

    @property
    def fingerprint(self) -> dict[str, Any]:
        """Without the name, so that a copy of the model in a folder resumes the same run."""
        columns = self.encoder.columns and list(self.encoder.columns)
        return {"sha256": self.encoder.sha256, "columns": columns, "recipe": _VERSION}


def encode_dataset(
    dataset: Dataset, model: str | Path, *, device: str = "auto", say: Say = lambda _: None
) -> Encoded:
    """Encode the texts or the images, whichever `model` takes. `say` is told of slow work."""
    local = Path(model).expanduser().is_dir()
    model = str(Path(model).expanduser().resolve() if local else model)
    folder = _folder(model, None)
    from genbound.learners.torch.devices import require_device

    require_device(device)
    kind: Literal["text", "images"] = "images" if (folder / _IMAGE_SETTINGS).exists() else "text"
    name = folder.name if local else model
    columns = _columns(dataset.X, kind, name)
    encoder = Encoder(model, None if local else folder.name, _digest(folder), kind, columns)
    what = f"the {kind}" + (f" in {listing(columns)}" if columns else "")
    cut = f", which reads at most the first {_most_tokens(folder):,} tokens" * (kind == "text")
    caution = Caution(
        "pretrained",
        f"The encoder {name} was trained beforehand. The guarantees rest on none of these rows "
        "being among those that it saw.",
    )
    encoded = replace(
        dataset,
        X=encoder._encode(dataset.X, folder, device, say),
        notes=(*dataset.notes, f"Encoded {what} with {name}{cut}."),
        cautions=(*dataset.cautions, caution),
    )
    return Encoded(encoded, encoder)


def cached_features(
    rows: NDArray[Any], compute: Callable[[NDArray[Any]], Matrix], *, key: str
) -> Matrix:
    """`compute(rows)`, a few rows at a time. `key` names all else that matters, the device too."""
    folder = platformdirs.user_cache_path("genbound", appauthor=False) / "features"
    parts = []
    for start in range(0, len(rows), _ROWS_IN_A_FILE):
        chunk = np.ascontiguousarray(rows[start : start + _ROWS_IN_A_FILE])
        digest = hashlib.sha256(f"{key} {chunk.shape} {chunk.dtype}".encode())
        digest.update(json.dumps(chunk.tolist()).encode() if chunk.dtype == object else chunk.data)
        path = folder / f"{digest.hexdigest()}.npz"
        try:
            with path.open("rb") as file:
                parts.append(np.load(file)["features"])  # the archive checks its CRC
            continue
        except (OSError, ValueError, EOFError, LookupError, RuntimeError, BadZipFile):
            pass
        parts.append(compute(chunk))
        with suppress(OSError):  # without a cache, a later run only takes longer
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder) as scratch:
                np.savez(Path(scratch) / path.name, features=parts[-1])
                (Path(scratch) / path.name).replace(path)
    return np.concatenate(parts)


@contextmanager
def loading_quietly(model: str) -> Iterator[Any]:
    """Yields `transformers`, without its logs and bars. A failure names the model."""
    import torch

    transformers = import_module("transformers")
    logs = transformers.utils.logging
    verbosity, had_bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()  # it would report that the model's head goes unused
    logs.disable_progress_bar()
    try:
        with torch.random.fork_rng(devices=[]):  # a training may be the first to load it
            yield transformers
    except Exception as error:
        raise _cannot_load(model, error) from error
    finally:
        logs.set_verbosity(verbosity)
        if had_bars:
            logs.enable_progress_bar()


def _cannot_load(model: str, cause: object) -> GenboundError:
    reason = str(cause).strip().partition("\n")[0].rstrip(".")
    return GenboundError(
        f"Cannot load {model} ({reason}). Check the name, and connect to the Hugging Face Hub "
        "once or point HF_HOME at a cache that has the model."
    )


def _folder(model: str, revision: str | None) -> Path:
    for library in ("torch", "transformers"):
        require(library, "encoder", "An encoder")
    folder = Path(model)
    if not folder.is_absolute():
        hub, bars = import_module("huggingface_hub"), import_module("huggingface_hub.utils")
        had_bars = not bars.are_progress_bars_disabled()
        bars.disable_progress_bars()  # it would show one for each run, with nothing to fetch
        try:
            folder = Path(hub.snapshot_download(model, revision=revision, allow_patterns=[*_FILES]))
        except Exception as error:
            raise _cannot_load(model, error) from error
        finally:
            if had_bars:
                bars.enable_progress_bars()
    if not (folder / "config.json").is_file() or not any(folder.glob("model*.safetensors")):
        raise GenboundError(
            f"The encoder {model} lacks config.json or model.safetensors. Give a model's name on "
            "Hugging Face, or a folder that save_pretrained wrote."
        )
    return folder


def _digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted({path for name in _FILES for path in folder.glob(name) if path.is_file()}):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def _settings(path: Path) -> dict[str, Any]:
    try:
        return dict(json.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError) as error:
        raise GenboundError(f"Cannot read {path} ({error}). Fetch the encoder again.") from error


def _most_tokens(folder: Path) -> int:
    return int(_settings(folder / _TEXT_SETTINGS).get("max_seq_length") or 512)


def _columns(X: Features, kind: str, model: str) -> tuple[str, ...] | None:
    if not isinstance(X, pd.DataFrame):
        if as_images(X) is not None if kind == "images" else X.size == X.shape[0] and _is_text(X):
            return None
        found = []
    elif kind == "images":
        found = image_columns(X)
    else:
        strings = {name: column for name, column in X.items() if _is_text(column)}
        found = [
            name for name, column in strings.items() if is_free_text(as_texts(column.dropna()))
        ]
        found = found or list(strings) * (len(strings) == 1)
    if not found:
        lacking = "images" if kind == "images" else "column of free text"
        raise GenboundError(
            f"The encoder {model} takes {kind}, and the data has no {lacking}. Choose another "
            "model, or leave out encoder= / --encoder."
        )
    return tuple(map(str, found))


def _is_text(cells: Any) -> bool:
    return cells.dtype.kind in "OU" and pd.api.types.infer_dtype(np.ravel(cells)) == "string"


def _texts(rows: Any) -> NDArray[Any]:
    if np.size(rows) != len(rows):
        raise GenboundError(
            f"X has the shape {rows.shape}. Give the encoder one text for each row."
        )
    return np.asarray(as_texts(pd.Series(np.ravel(rows), dtype=object)))


def _pixels(rows: Any) -> NDArray[np.uint8]:
    images = as_images(np.stack(list(rows)) if isinstance(rows, pd.Series) else rows)
    if images is None or not 0 <= images.min() <= images.max() <= (
        top := 1 if images.dtype.kind == "f" else 255
    ):
        raise GenboundError(
            "The encoder takes images, as whole numbers from 0 to 255 or as fractions from 0 to "
            "1. Give it pixels in one of those ranges: it standardizes them itself."
        )
    return (images if top == 255 else np.rint(images * 255)).astype(np.uint8, copy=False)


def _load(encoder: Encoder, folder: Path, device: Any) -> Callable[[NDArray[Any]], Matrix]:
    import torch

    from genbound.learners.torch.devices import repeatable

    is_text, safely = encoder.kind == "text", {"trust_remote_code": False}
    with loading_quietly(encoder.model) as transformers:
        network, loaded = transformers.AutoModel.from_pretrained(
            folder, use_safetensors=True, output_loading_info=True, **safely
        )
        reader = transformers.AutoTokenizer if is_text else transformers.AutoImageProcessor
        prepare = reader.from_pretrained(folder, **safely)
    # Weights that the files lack are drawn at random, so a pooler of that sort is passed over.
    if missing := sorted(key for key in loaded["missing_keys"] if "pooler" not in key):
        raise GenboundError(
            f"The encoder {encoder.model} lacks weights, such as {missing[0]}. Choose another."
        )
    network.to(device, torch.float32).eval()

    first_token = _settings(folder / _POOLING).get("pooling_mode_cls_token")
    longest = min(_most_tokens(folder), prepare.model_max_length) if is_text else None

    def of_text(text: str) -> Any:
        tokens = prepare(text, truncation=True, max_length=longest, return_tensors="pt")
        states = network(**tokens.to(device)).last_hidden_state[0]
        return torch.nn.functional.normalize(states[0] if first_token else states.mean(0), dim=0)

    def of_image(pixels: NDArray[np.uint8]) -> Any:
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGB")
        outputs = network(**prepare(images=image, return_tensors="pt").to(device))
        pooled = None if loaded["missing_keys"] else outputs.get("pooler_output")
        return outputs.last_hidden_state[0, 0] if pooled is None else pooled.flatten()

    def compute(rows: NDArray[Any]) -> Matrix:
        # One row at a time: in a batch, its neighbours would change its padding and its rounding.
        try:
            with torch.inference_mode(), repeatable(device):
                return torch.stack(list(map(of_text if is_text else of_image, rows))).cpu().numpy()
        except Exception as error:
            raise GenboundError(
                f"The encoder {encoder.model} raised {type(error).__name__}: "
                f"{str(error).rstrip('.')}. Choose a model that encodes {encoder.kind} alone, "
                "such as a BERT for text or a ViT for images."
            ) from error

    return compute
