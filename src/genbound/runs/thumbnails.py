"""A run keeps small copies of a few images or texts, so that its page of rows can show them.

No figure depends on these copies, so their file is safe to delete.
"""

import io
import json
from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from genbound.data.dataset import as_images, as_texts
from genbound.data.wording import abridged
from genbound.execution.files import Arrays, DamagedFileError, read_arrays, write_arrays
from genbound.runs.table_folder import TableFolder

MOST_ROWS = 256  # whose images are kept
_LONGEST_SIDE = 64  # pixels
_SMALLEST_SIDE = 4  # anything narrower is a short series, not a picture
_LONGEST_TEXT = 600  # characters
_FILE = "thumbnails.npz"


def store_thumbnails(run: TableFolder[Any], X: Any, rows: Sequence[int]) -> None:
    """Store small copies of the first `MOST_ROWS` distinct `rows`.

    Those are images, or texts if the rows have no labels. If X holds neither, any copies that were
    stored before are removed.
    """
    images, kept = as_images(X), list(dict.fromkeys(rows))[:MOST_ROWS]
    texts = None if run.manifest.has_labels else as_texts(X)
    arrays: Arrays = {"rows": np.array(kept, dtype=np.int64)}
    if kept and images is not None and min(images.shape[1:3]) >= _SMALLEST_SIDE:
        arrays["pixels"] = np.stack([_shrink(_to_eight_bits(images[row])) for row in kept])
    elif kept and texts is not None:
        excerpts = [abridged(text, _LONGEST_TEXT) for text in texts[kept]]
        arrays["texts_json"] = np.frombuffer(json.dumps(excerpts).encode(), np.uint8)
    else:
        (run.path / _FILE).unlink(missing_ok=True)
        return
    write_arrays(run.path / _FILE, arrays, label=f"{run.id}/thumbnails")


def read_thumbnails(run: TableFolder[Any]) -> dict[int, bytes | str]:
    """Return the stored texts, or images as PNG, by row. A missing or damaged file gives none."""
    try:
        arrays = read_arrays(run.path / _FILE, label=f"{run.id}/thumbnails")
        rows = arrays["rows"].tolist()
        if "texts_json" in arrays:
            texts = msgspec.convert(json.loads(arrays["texts_json"].tobytes()), list[str])
            return dict(zip(rows, texts, strict=True))
        return dict(zip(rows, map(_encode_png, arrays["pixels"]), strict=True))
    except (DamagedFileError, KeyError, TypeError, ValueError, OSError, RecursionError):
        return {}


def _to_eight_bits(image: NDArray[Any]) -> NDArray[np.uint8]:
    """Return an image with values from 0 to 255, and without an alpha channel.

    Unless it is an ordinary 8-bit image, its values are stretched over that whole range.
    """
    values = image[..., :3].astype(np.float64)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    if image.dtype == np.uint8 and high > 16:  # The pixels of some sets only reach 1, or 16.
        return image[..., :3]
    values = np.nan_to_num(values, nan=low, posinf=high, neginf=low)
    return np.asarray(np.round((values - low) / (high - low or 1) * 255), dtype=np.uint8)


def _shrink(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Return the image scaled down, if need be, so that no side is above 64 pixels."""
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
    return np.asarray(image)


def _encode_png(pixels: NDArray[np.uint8]) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return buffer.getvalue()
