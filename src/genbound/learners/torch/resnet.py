"""The pretrained ResNet-50: fine-tuned, or frozen with its features computed once."""

import copy
import hashlib
import tempfile
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import platformdirs
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from genbound.data.dataset import as_images
from genbound.errors import Caution, GenboundError
from genbound.learners.torch.devices import keep_freed_memory
from genbound.learners.torch.model import InputFormat, evaluate

MODEL = "microsoft/resnet-50"
CAUTION = Caution(
    "pretrained",
    f"{MODEL} was pretrained on ImageNet. The guarantees rest on none of these rows being among "
    "its images.",
)
IMAGENET_SIDE = 224
_SIDES = (64, IMAGENET_SIDE)  # the frozen network sees the images' longer side, within these
_FEATURES_VERSION = 1  # raise this when the features change, so that cached ones are not used
_ROWS_IN_A_FILE = 1024


class _Pooled(nn.Module):
    """Images of one, three or four channels in, the last stage's mean out."""

    def __init__(self, body: nn.Module, side: int) -> None:
        super().__init__()
        self.body, self.side = body, side

    def forward(self, images: Tensor) -> Tensor:
        images = images.expand(-1, 3, -1, -1) if images.shape[1] == 1 else images[:, :3]
        size = (self.side, self.side)
        images = functional.interpolate(images, size, mode="bilinear", antialias=True)
        images = images.contiguous(memory_format=torch.channels_last)
        pooled: Tensor = self.body(images).pooler_output
        return pooled.flatten(1)


def require(name: str, X: Any) -> None:
    if find_spec("transformers") is None:
        raise GenboundError(f'{name} needs transformers. Install it with: pip install ".[resnet]"')
    if as_images(X) is None:
        raise GenboundError(
            f"{name} needs images, but a row has the shape {tuple(X.shape[1:])}. Give it an "
            "image folder or an array of images, or choose tabular-net."
        )


@cache
def pretrained() -> Any:
    transformers = import_module("transformers")
    logs = transformers.utils.logging
    verbosity, had_bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()  # it would report that the ImageNet head goes unused
    logs.disable_progress_bar()
    try:
        with torch.random.fork_rng(devices=[]):  # only a process's first training loads it
            with suppress(OSError):
                return transformers.ResNetModel.from_pretrained(MODEL, local_files_only=True)
            return transformers.ResNetModel.from_pretrained(MODEL)
    except Exception as error:
        reason = str(error).strip().partition("\n")[0].rstrip(".")
        raise GenboundError(
            f"Cannot load {MODEL} ({reason}). Connect to the Hugging Face Hub once, or point "
            "HF_HOME at a cache that has the model."
        ) from error
    finally:
        logs.set_verbosity(verbosity)
        if had_bars:
            logs.enable_progress_bar()


def classifier(outputs: int, side: int) -> nn.Module:
    body = copy.deepcopy(pretrained())
    return nn.Sequential(_Pooled(body, side), nn.Linear(body.config.hidden_sizes[-1], outputs))


def features(X: Any, device: torch.device) -> NDArray[np.float32]:
    """Each row's features depend on that row alone, so all may be computed before the split."""
    images = as_images(X)
    assert images is not None
    side = int(np.clip(max(images.shape[1:3]), *_SIDES))
    parts = []
    for start in range(0, len(images), _ROWS_IN_A_FILE):
        chunk = np.ascontiguousarray(images[start : start + _ROWS_IN_A_FILE])
        key = hashlib.sha256(f"{MODEL} {_FEATURES_VERSION} {chunk.shape} {chunk.dtype}".encode())
        key.update(chunk.data)
        path = _cache_folder() / f"{key.hexdigest()}.npz"
        if (part := _read(path)) is None:
            part = _compute(chunk, side, device)
            _write(path, part)
        parts.append(part)
    return np.concatenate(parts)


def _compute(images: NDArray[Any], side: int, device: torch.device) -> NDArray[np.float32]:
    keep_freed_memory()
    network: Any = _Pooled(copy.deepcopy(pretrained()), side)
    network.to(device, memory_format=torch.channels_last)
    inputs = InputFormat(device, channels_last=True)
    return evaluate(network, inputs, inputs.rows(images)).cpu().numpy()


def _cache_folder() -> Path:
    return platformdirs.user_cache_path("genbound", appauthor=False) / "features"


def _read(path: Path) -> NDArray[np.float32] | None:
    try:
        with path.open("rb") as file:
            return np.asarray(np.load(file)["features"])  # the archive checks its CRC
    except (OSError, ValueError, EOFError, LookupError, RuntimeError, BadZipFile):
        return None


def _write(path: Path, values: NDArray[np.float32]) -> None:
    with suppress(OSError):  # without a cache, a later run only takes longer
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
            np.savez(Path(scratch) / path.name, features=values)
            (Path(scratch) / path.name).replace(path)
