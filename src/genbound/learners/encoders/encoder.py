"""Choose what a frozen pretrained model encodes, and put its features in place of those columns.

A row's features depend on that row alone, apart from rounding. The rounding does not depend on
which rows are held out, so the features may be computed before the rows are split.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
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
from genbound.data.wording import listing
from genbound.errors import Correction, GenboundError
from genbound.learners.encoders import cache, files
from genbound.learners.featurizer import as_texts, is_free_text

Kind = Literal["text", "images"]
Say = Callable[[str], None]  # shows the user a line about slow work

# Stored runs hold this version number, so never increase it. Declare any change to the features as
# a `Correction`, as below.
_FEATURES_VERSION = 1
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
    """Records which model encodes which columns. A certificate stores the record, to predict with.

    Attributes:
        model: the model's name on Hugging Face, or the absolute path of its folder.
        revision: the commit on Hugging Face, or None for a folder.
        sha256: the hash of the model's files.
        kind: whether texts or images are encoded.
        columns: the columns that are encoded, or None if X is one array of texts or images.
        corrections: the names of the bug fixes that genbound's encoding already had when this
            record was made. A later fix changes the features, and the record is then refused.
    """

    model: str
    revision: str | None
    sha256: str
    kind: Kind
    columns: tuple[str, ...] | None
    corrections: tuple[str, ...] = ()

    def transform(self, X: Any) -> Features:
        """Return the features of new rows.

        An error is raised if the model's files, or genbound's way of encoding, have changed since
        this record was made.
        """
        folder = files.find_folder(self.model, self.revision)
        # A correction is a bug fix in genbound that changed this model's features.
        for correction in _corrections(self.kind, folder):
            if correction.name not in self.corrections:
                raise GenboundError(
                    "This model cannot predict, since it was certified on features that "
                    f"{self.model} no longer gives. {correction.reason} Certify it again, in a new "
                    "folder."
                )
        if files.digest(self.model, self.kind, folder) != self.sha256:
            raise GenboundError(
                f"The files of the encoder {self.model} have changed since it was used. Put the "
                "earlier ones back."
            )
        return self._encode(as_features(X), self._column_encoder(folder, "auto", lambda _: None))

    def _encode(self, X: Features, encode_column: Callable[[Any], cache.Matrix]) -> Features:
        """Return X with features in place of the encoder's columns, or in place of all of X."""
        if self.columns is None:
            return encode_column(X)
        names = [str(name) for name in X] if isinstance(X, pd.DataFrame) else []
        absent = [name for name in self.columns if name not in names]
        if absent:
            raise GenboundError(f"X lacks the encoded columns {listing(absent)}. Add them.")
        parts = [
            pd.DataFrame(encode_column(X.iloc[:, position]), X.index).add_prefix(f"{name}.")
            if name in self.columns
            else X.iloc[:, [position]]
            for position, name in enumerate(names)
        ]
        return pd.concat(parts, axis=1).copy()  # the copy joins the columns' blocks

    def _column_encoder(self, folder: Path, device: str, say: Say) -> Callable[[Any], cache.Matrix]:
        """Return a function from a column of texts or images to the column's features.

        The function loads the model only once the cache lacks some of the features.
        """
        from genbound.learners.encoders.models import ImageModel, TextModel
        from genbound.learners.torch.devices import present, repeatable

        place = present(device)
        as_cells, load = (_texts, TextModel) if self.kind == "text" else (_pixels, ImageModel)
        # The cache's key names all that decides the features, apart from the rows.
        key = " ".join([self.sha256, str(_FEATURES_VERSION), place.type, *self.corrections])

        @functools.cache
        def loaded_model() -> cache.Compute:
            say(f"Encoding the {self.kind} with {self.model}, once.")
            return load(self.model, folder, place)

        def compute(rows: NDArray[Any]) -> cache.Matrix:
            with files.blamed_on_model(self.model, "run"), repeatable(place):
                return loaded_model()(rows)

        return lambda column: cache.cached_features(as_cells(column), compute, key=key)


@dataclass(frozen=True)
class Encoded:
    """Holds a data set with features in place of its texts or images, and their encoder."""

    dataset: Dataset
    encoder: Encoder

    @property
    def fingerprint(self) -> dict[str, Any]:
        """The values that identify the features: the model's files count, but not its name."""
        columns = self.encoder.columns and list(self.encoder.columns)
        return {"sha256": self.encoder.sha256, "columns": columns, "recipe": _FEATURES_VERSION}


def encode_dataset(
    dataset: Dataset, model: str | Path, *, device: str = "auto", say: Say = lambda _: None
) -> Encoded:
    """Encode a data set's texts or its images, whichever the model takes.

    The new data set also has a note on what was encoded, and the caution that the model is
    pretrained.

    Args:
        dataset: the data as they were read.
        model: a name on Hugging Face, or a folder.
        device: "auto", "cpu" or "cuda".
        say: is given a line for the user before slow work starts.
    """
    is_local = Path(model).expanduser().is_dir()
    model = str(Path(model).expanduser().resolve() if is_local else model)
    folder = files.find_folder(model, None)
    from genbound.learners.torch.devices import require_device

    require_device(device)
    name = folder.name if is_local else model
    kind = _kind(dataset.X, folder)
    # The record lists genbound's bug fixes so far, so that a later fix to the features is noticed.
    corrections = _corrections(kind, folder)
    encoder = Encoder(
        model,
        revision=None if is_local else folder.name,
        sha256=files.digest(model, kind, folder),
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
        X=encoder._encode(dataset.X, encoder._column_encoder(folder, device, say)),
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
    """Return the bug fixes that changed this model's features since an earlier genbound."""
    if kind == "text":
        return (_WHOLE_TEXTS,)
    return (_ALL_PATCHES,) if files.configuration(folder).get("model_type") == "vit_mae" else ()


def _columns(X: Features, kind: Kind, model: str) -> tuple[str, ...] | None:
    """Return the columns to encode, or None if all of X is one array of texts or images."""
    if not isinstance(X, pd.DataFrame):
        is_one_column_of_text = X.size == X.shape[0] and _is_text(X)
        suits_model = is_one_column_of_text if kind == "text" else as_images(X) is not None
        if suits_model:
            return None
        found = []
    elif kind == "images":
        found = image_columns(X)
    else:
        strings = {name: column for name, column in X.items() if _is_text(column)}
        found = [
            name for name, column in strings.items() if is_free_text(as_texts(column.dropna()))
        ]
        # If no column holds varied phrases, a lone column of strings is taken for the text.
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
    """Return whether an array or a column holds strings, apart from missing values."""
    return cells.dtype.kind in "OU" and pd.api.types.infer_dtype(np.ravel(cells)) == "string"


def _texts(rows: Any) -> NDArray[Any]:
    """Return one string for each row, with the empty text for a missing value."""
    if np.size(rows) != len(rows):
        raise GenboundError(
            f"X has the shape {rows.shape}. Give the encoder one text for each row."
        )
    return np.asarray(as_texts(pd.Series(np.ravel(rows), dtype=object)))


def _pixels(rows: Any) -> NDArray[np.uint8]:
    """Return an array or a column of images as 8-bit pixels: (rows, height, width, channels)."""
    images = as_images(np.stack(list(rows)) if isinstance(rows, pd.Series) else rows)
    top = 1 if images is not None and images.dtype.kind == "f" else 255
    if images is None or not 0 <= images.min(initial=0) <= images.max(initial=0) <= top:
        raise GenboundError(
            "The encoder takes images, as whole numbers from 0 to 255 or as fractions from 0 to "
            "1. Give it pixels in one of those ranges: it standardizes them itself."
        )
    return (images if top == 255 else np.rint(images * 255)).astype(np.uint8, copy=False)
