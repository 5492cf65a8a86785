"""Choose what a frozen pretrained model encodes, and put its features in place of those columns.

A row's features depend on that row alone, up to a rounding that no coin affects. So they may be
computed before the rows are split.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
from msgspec import Struct
from numpy.typing import NDArray

from genbound.cautions import about_learner
from genbound.data.dataset import Dataset, Features, as_images
from genbound.data.source import as_features
from genbound.data.structures import image_columns
from genbound.data.wording import counted, listing
from genbound.errors import Correction, GenboundError
from genbound.learners.encoders import files
from genbound.learners.encoders.cache import (
    ROWS_IN_A_FILE,
    Compute,
    Matrix,
    cached_features,
    is_cached,
)
from genbound.learners.featurizer import as_texts, is_free_text

Kind = Literal["text", "images"]
Say = Callable[[str], None]

_RECIPE = 1  # stored identities hold this. A change to the features is declared as a Correction
_TEXTS_IN_A_FILE = 2048  # so that many texts have the same length, and can share a batch
_WHOLE_TEXTS = Correction(
    "sentence_transformers",
    "An earlier version gave texts other features: it cut them at the token limit, and could "
    "ignore a model's own pooling, layers and prompt.",
)
_ALL_PATCHES = Correction(
    "vit_mae_masks",
    "An earlier version let ViT-MAE hide most of each image, at random.",
)


class Encoder(Struct, frozen=True):
    """Which model encodes which columns. A certificate stores this, to predict with."""

    model: str  # its name on Hugging Face, or its folder
    revision: str | None  # None for a folder
    sha256: str  # of its files
    kind: Kind
    columns: tuple[str, ...] | None  # None if X is one array of texts or images
    corrections: tuple[str, ...] = ()  # the names of the fixes that its features had

    def transform(self, X: Any, device: str = "auto") -> Features:
        """Return the features of new rows, if this version gives those that were certified."""
        folder = files.find_folder(self.model, self.revision)
        for correction in _corrections(self.kind, folder):
            if correction.name not in self.corrections:
                raise GenboundError(
                    "This model cannot predict, since it was certified on features that "
                    f"{self.model} no longer gives. {correction.reason} Certify it again, in a new "
                    "folder."
                )
        if _checked_digest(self.model, self.kind, folder) != self.sha256:
            raise GenboundError(
                f"The files of the encoder {self.model} have changed since it was used. Put the "
                "earlier ones back."
            )
        return self._encode(as_features(X), folder, device, lambda _: None)

    def _encode(self, X: Features, folder: Path, device: str, say: Say) -> Features:
        from genbound.learners.torch.devices import present

        place = present(device)
        load = cache(lambda: _load(self, folder, place))
        key = " ".join([_cache_key(self.sha256, place.type), *self.corrections])

        def encoded(rows: Any) -> Matrix:
            cells = _texts(rows) if self.kind == "text" else _pixels(rows)

            @cache
            def start() -> Compute:
                say(f"Encoding {counted(len(rows), 'row')} with {self.model}, once.")
                if reasons := self._why_not_reused(cells, folder, place.type):
                    say(f"The features of these rows in the cache are not reused. {reasons}")
                return load()

            size = _TEXTS_IN_A_FILE if self.kind == "text" else ROWS_IN_A_FILE
            return cached_features(cells, lambda part: start()(part), key=key, rows_in_a_file=size)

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

    def _why_not_reused(self, cells: NDArray[Any], folder: Path, device: str) -> str:
        """Return the reasons of the fixes, if the cache has these rows' features without them."""
        if not self.corrections:
            return ""
        uncorrected = _cache_key(files.digest(folder, files.MODEL_FILES), device)
        if not is_cached(cells, key=uncorrected):
            return ""
        return " ".join(correction.reason for correction in _corrections(self.kind, folder))


@dataclass(frozen=True)
class Encoded:
    dataset: Dataset  # with features in place of its texts or images, a note and a caution
    encoder: Encoder

    @property
    def fingerprint(self) -> dict[str, Any]:
        """Without the name, so that a copy of the model in a folder resumes the same run."""
        columns = self.encoder.columns and list(self.encoder.columns)
        return {"sha256": self.encoder.sha256, "columns": columns, "recipe": _RECIPE}


def encode_dataset(
    dataset: Dataset, model: str | Path, *, device: str = "auto", say: Say = lambda _: None
) -> Encoded:
    """Encode the texts or the images, whichever `model` takes. `say` is told of slow work."""
    local = Path(model).expanduser().is_dir()
    model = str(Path(model).expanduser().resolve() if local else model)
    folder = files.find_folder(model, None)
    from genbound.learners.torch.devices import require_device

    require_device(device)
    kind, name = _kind(dataset.X, folder), folder.name if local else model
    sha256, corrections = _checked_digest(model, kind, folder), _corrections(kind, folder)
    encoder = Encoder(
        model,
        revision=None if local else folder.name,
        sha256=sha256,
        kind=kind,
        columns=_columns(dataset.X, kind, name),
        corrections=tuple(correction.name for correction in corrections),
    )
    where = f" in {listing(encoder.columns)}" if encoder.columns else ""
    note = f"Encoded the {kind}{where} with {name}."
    if kind == "text":
        note += " A text beyond its token limit counts whole, as a mean over windows."
    encoded = replace(
        dataset,
        X=encoder._encode(dataset.X, folder, device, say),
        notes=(*dataset.notes, note),
        cautions=(*dataset.cautions, about_learner.Pretrained(f"the encoder {name}")),
        corrections=(*dataset.corrections, *corrections),
    )
    return Encoded(encoded, encoder)


def _kind(X: Features, folder: Path) -> Kind:
    """Return what to encode. A model for both, such as CLIP, takes the images if there are any."""
    if not files.takes_images(folder):
        return "text"
    has_images = image_columns(X) if isinstance(X, pd.DataFrame) else as_images(X) is not None
    return "images" if has_images or not files.has_tokenizer(folder) else "text"


def _corrections(kind: Kind, folder: Path) -> tuple[Correction, ...]:
    if kind == "text":
        return (_WHOLE_TEXTS,)
    return (_ALL_PATCHES,) if files.configuration(folder).get("model_type") == "vit_mae" else ()


def _checked_digest(model: str, kind: Kind, folder: Path) -> str:
    """Return the hash of the files that decide the features, once none is found missing."""
    if kind == "images":
        return files.digest(folder, files.image_files(folder))
    files.require_text_files(model, folder)
    return files.digest(folder, files.text_files(folder))


def _cache_key(sha256: str, device: str) -> str:
    return f"{sha256} {_RECIPE} {device}"


def _columns(X: Features, kind: Kind, model: str) -> tuple[str, ...] | None:
    """Return the columns to encode, or None if all of X is one array of texts or images."""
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
        if not found and len(strings) == 1:
            found = list(strings)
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
    top = 1 if images is not None and images.dtype.kind == "f" else 255
    if images is None or not 0 <= images.min(initial=0) <= images.max(initial=0) <= top:
        raise GenboundError(
            "The encoder takes images, as whole numbers from 0 to 255 or as fractions from 0 to "
            "1. Give it pixels in one of those ranges: it standardizes them itself."
        )
    return (images if top == 255 else np.rint(images * 255)).astype(np.uint8, copy=False)


def _load(encoder: Encoder, folder: Path, device: Any) -> Compute:
    """Return the function that computes the features of some rows."""
    from genbound.learners.encoders.images import ImageModel
    from genbound.learners.encoders.text import TextModel
    from genbound.learners.torch.devices import repeatable

    @contextmanager
    def running() -> Iterator[None]:
        try:
            with repeatable(device):
                yield
        except GenboundError:
            raise
        except Exception as error:
            raise GenboundError(
                f"On the {encoder.kind}, the encoder {encoder.model} raised "
                f"{type(error).__name__}: {str(error).rstrip('.')}. Choose another model."
            ) from error

    with running():
        model = (TextModel if encoder.kind == "text" else ImageModel)(encoder.model, folder, device)

    def compute(rows: NDArray[Any]) -> Matrix:
        with running():
            return model(rows)

    return compute
