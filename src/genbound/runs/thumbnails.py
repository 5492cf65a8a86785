"""Small copies of a few images: the only features in a run folder, and safe to delete."""

import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from genbound.data.dataset import as_images
from genbound.execution.files import Arrays, DamagedFileError, read_arrays, write_arrays
from genbound.runs.folder import RunFolder

MOST_ROWS = 256
_SIDE = 64
_SMALLEST_SIDE = 4  # anything narrower is a short series, not a picture
_FILE = "thumbnails.npz"


def store_thumbnails(run: RunFolder, X: Any, rows: Sequence[int]) -> None:
    """Keep the first MOST_ROWS of `rows`. If X holds no images, remove any that were kept."""
    images, kept = as_images(X), list(dict.fromkeys(rows))[:MOST_ROWS]
    if images is None or not kept or min(images.shape[1:3]) < _SMALLEST_SIDE:
        (run.path / _FILE).unlink(missing_ok=True)
        return
    pixels = np.stack([_shrunk(_eight_bits(images[row])) for row in kept])
    arrays: Arrays = {"rows": np.array(kept, dtype=np.int64), "pixels": pixels}
    write_arrays(run.path / _FILE, arrays, label=f"{run.id}/thumbnails")


def read_thumbnails(run: RunFolder) -> dict[int, bytes]:
    """A PNG file for each row that has one. No figure rests on them, so none is no fault."""
    try:
        arrays = read_arrays(run.path / _FILE, label=f"{run.id}/thumbnails")
        return dict(zip(arrays["rows"].tolist(), map(_png, arrays["pixels"]), strict=True))
    except (DamagedFileError, KeyError, TypeError, ValueError, OSError):
        return {}


def _eight_bits(image: NDArray[Any]) -> NDArray[np.uint8]:
    """Stretched over the whole range, as the pixels may have been scaled in any way."""
    values = image[..., :3].astype(np.float64)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 0)
    if image.dtype == np.uint8 and high > 16:  # some sets count only up to 1, or 16
        return image[..., :3]
    values = np.nan_to_num(values, nan=low, posinf=high, neginf=low)
    return np.asarray(np.round((values - low) / (high - low or 1) * 255), dtype=np.uint8)


def _shrunk(pixels: NDArray[np.uint8]) -> NDArray[np.uint8]:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    image.thumbnail((_SIDE, _SIDE))
    return np.asarray(image)


def _png(pixels: NDArray[np.uint8]) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "PNG")
    return buffer.getvalue()
