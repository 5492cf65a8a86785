"""Unpack columns whose cells are not single values: vectors become numbers, and images pixels."""

from collections.abc import Collection, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from PIL import Image

from genbound.data.dataset import CHANNEL_COUNTS, Features
from genbound.data.files import Remarks, require_columns
from genbound.data.pixels import ImageSource, Pixels, as_image, is_image_file, read_images
from genbound.data.spellings import BARE_NUMBER, is_missing_mark, matches, sample
from genbound.data.wording import listing, quoted
from genbound.errors import GenboundError

_LEAVE_OUT = "or leave the column out (--ignore)."
_ITEM = rf"(?:np\.\w+\()?(?:{BARE_NUMBER}|-?inf|nan|null|none)\)?"
# This matches text such as [0.1, 0.2]. Anything may follow the second item, so that a damaged
# vector is refused and not taken for text.
_WRITTEN_VECTOR = rf"(?s)\[[\[\s]*{_ITEM}[\s,]+{_ITEM}(?:[\s,\]].*)?\]"


def unpacked(
    X: pd.DataFrame, remarks: Remarks, side: int | None = None, folder: Path = Path()
) -> Features:
    """Return the table with its vectors and images unpacked, or X itself if it holds neither.

    A column `v` of vectors becomes the columns `v.0`, `v.1`, …. If the only column holds images,
    the result is their array of pixels. Beside other features, images stay a column of PIL images.
    Any other cell with parts, such as a dict or a list of words, is refused.

    Args:
        X: the features.
        remarks: receives a note on each column that is unpacked.
        side: the height and width to which images are resized, or None to choose a size.
        folder: where relative paths to images start.
    """
    parts, done, has_images = [], 0, False  # `parts` holds the first `done` columns, unpacked
    for place in np.flatnonzero([dtype.kind in "OSU" for dtype in X.dtypes]).tolist():
        column = X.iloc[:, place]
        # This is the first cell that has parts. Without one, vectors may still be written as text.
        first = _first_structure(column)
        if _is_image(first):
            images, has_images = _column_pixels(column, side, folder, remarks), True
            if X.shape[1] == 1:
                return images
            cells = np.fromiter(map(as_image, images), object, len(images))
            part = pd.DataFrame({column.name: cells}, index=X.index)
        else:
            vectors = _written_vectors(column) if first is None else _stored_vectors(column, first)
            if vectors is None:
                continue
            part = _vectors_as_columns(column, vectors, remarks)
        parts += [X.iloc[:, done:place], part]
        done = place + 1
    if side is not None and not has_images:
        raise GenboundError("--image-size is for images, and this table has none. Leave it out.")
    if not parts:
        return X
    result = pd.concat([*parts, X.iloc[:, done:]], axis=1)
    if X.columns.is_unique and not result.columns.is_unique:
        raise GenboundError(
            "The items of a vector would take the names of other columns: "
            f"{listing(result.columns[result.columns.duplicated()])}. Rename those columns."
        )
    return result


def image_columns(X: pd.DataFrame) -> list[Hashable]:
    """Return the names of the columns that hold PIL images, in a table that was unpacked."""
    places = np.flatnonzero([dtype.kind == "O" for dtype in X.dtypes])
    return [X.columns[place] for place in places if isinstance(X.iat[0, place], Image.Image)]


def _first_structure(column: pd.Series) -> Any:
    """Return a column's first cell that is a collection, an image or binary data, or else None."""
    if isinstance(column.dtype, pd.StringDtype | pd.CategoricalDtype):
        return None
    for cell in column.tolist():
        if isinstance(cell, bytes):  # some programs save text as bytes
            if b"\0" in cell or cell.decode(errors="ignore").encode() != cell:
                return cell
        elif not isinstance(cell, str) and isinstance(cell, Collection | Image.Image):
            return cell
    return None


def _is_image(cell: Any) -> bool:
    """Return whether a cell holds an image: as pixels, a file's bytes, a record or a PIL image."""
    if isinstance(cell, np.ndarray):
        shaped = cell.ndim == 2 or (cell.ndim == 3 and cell.shape[2] in CHANNEL_COUNTS)
        return shaped and cell.dtype == np.uint8
    if isinstance(cell, bytes):
        return is_image_file(cell)
    # Hugging Face saves an image, but also a sound, as {"bytes": ..., "path": ...}.
    if isinstance(cell, dict) and cell.keys() == {"bytes", "path"}:
        return not cell["bytes"] or is_image_file(cell["bytes"])
    return isinstance(cell, Image.Image)


def _column_pixels(column: pd.Series, side: int | None, folder: Path, remarks: Remarks) -> Pixels:
    """Return a column of images as one (rows, height, width, channels) array.

    `side` and `folder` are as for `unpacked`.
    """

    def source(cell: Any) -> ImageSource:
        """Return a cell in a form that `read_images` takes."""
        if isinstance(cell, dict) and (cell.get("bytes") or cell.get("path")):
            cell = cell.get("bytes") or folder / str(cell["path"])
        if isinstance(cell, np.ndarray) and _is_image(cell):
            return as_image(cell)
        return cell if isinstance(cell, ImageSource) else b""  # refused as an empty image

    sources = {f"row {row}": source(cell) for row, cell in enumerate(column.tolist())}
    return read_images(sources, side, f"column {quoted(column.name)}", remarks)


def _stored_vectors(column: pd.Series, first: Any) -> Any:
    """Return a column of lists or arrays as Arrow lists of numbers, or refuse the column.

    `first` is the column's first cell that has parts, which the error shows as an example.
    """
    # A cell with `detach` is a PyTorch tensor.
    cells = [np.asarray(cell) if hasattr(cell, "detach") else cell for cell in column.tolist()]
    with suppress(pa.ArrowException, TypeError, OverflowError):
        lists = pa.array(cells, from_pandas=True)
        if pa.types.is_list(lists.type) and not isinstance(first, set | frozenset):
            kind = np.dtype(lists.type.value_type.to_pandas_dtype())
            if kind.kind in "biuf":
                return lists
    shown = first.tolist() if isinstance(first, np.ndarray) else first
    raise GenboundError(
        f"Column {quoted(column.name)} holds structures such as {quoted(repr(shown))}, and is not "
        f"all vectors of numbers or all images. Give each part a column of its own, {_LEAVE_OUT}"
    )


def _written_vectors(column: pd.Series) -> Any:
    """Return texts such as "[0.1, 0.2]" or "[0.1 0.2]" as Arrow lists, or None for other texts."""
    if not any(isinstance(cell, str) and cell.startswith("[") for cell in column.dropna()[:20]):
        return None
    cells = pa.array(column.astype(object).fillna("").map(str).tolist(), pa.large_string())
    missing = is_missing_mark(cells)
    if matches(sample(cells.filter(pa.array(~missing))), _WRITTEN_VECTOR).mean() <= 0.5:
        return None
    # The brackets go, and so do wrappers such as np.float64(…), which leaves the bare numbers.
    inside = pc.replace_substring_regex(cells, r"^\[|\]$|np\.\w+\(|\)", "")
    inside = pc.replace_substring_regex(inside, "None|null", "nan")
    inside = pc.ascii_trim_whitespace(pc.replace_substring(inside, ",", " "))
    items = pc.ascii_split_whitespace(pc.if_else(missing, None, inside))
    try:
        return items.cast(pa.large_list(pa.float64()))
    except pa.ArrowInvalid as error:
        raise GenboundError(
            f"Column {quoted(column.name)} holds vectors, but not only of numbers "
            f"({error!s:.100}). Save each in full, as in [0.1, 0.2], {_LEAVE_OUT}"
        ) from error


def _vectors_as_columns(column: pd.Series, lists: Any, remarks: Remarks) -> pd.DataFrame:
    """Return a table with a column for each item of the vectors, which come as Arrow `lists`.

    A missing vector has a missing value in every column.
    """
    name, index = column.name, column.index
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    rows = np.flatnonzero(lengths)
    size = int(lengths[rows[0]])
    unlike = rows[lengths[rows] != size]
    if len(unlike):
        raise GenboundError(
            f"Column {quoted(name)} holds lists of {size:,} numbers in row {rows[0]} and of "
            f"{lengths[unlike[0]]:,} in row {unlike[0]} (counted from 0). Give them one length, "
            + _LEAVE_OUT
        )
    require_columns(size, f"The vector in {quoted(name)}")
    items: NDArray[Any] = lists.flatten().to_numpy(zero_copy_only=False)
    is_narrow = items.dtype.kind == "f" and items.itemsize <= 4
    numbers = np.full((len(index), size), np.nan, np.float32 if is_narrow else np.float64)
    numbers[rows] = items.reshape(-1, size)
    remarks.spelling(f"vectors as {size:,} columns of numbers", str(name))
    return pd.DataFrame(numbers, index, [f"{name}.{item}" for item in range(size)], copy=False)
