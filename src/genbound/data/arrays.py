"""NPZ files with the arrays X and y, and perhaps groups."""

import zipfile
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from genbound.data.build import make_dataset
from genbound.data.dataset import Dataset
from genbound.data.memory import require_memory
from genbound.data.options import ReadOptions
from genbound.data.wording import listing, quoted, suggestion
from genbound.errors import GenboundError


def read_npz(path: Path, options: ReadOptions) -> Dataset:
    """--target, --groups and --id-column name arrays, as they name columns in a table."""
    if options.ignore:
        raise GenboundError("The columns of an NPZ file have no names. Leave out --ignore.")
    if not zipfile.is_zipfile(path):
        raise GenboundError(
            f"{quoted(path.name)} is not an NPZ file. Save it with numpy.savez(path, X=X, y=y)."
        )
    with np.load(path, allow_pickle=False) as archive:
        size = sum(member.file_size for member in archive.zip.infolist())
        require_memory(size, "The arrays, once unpacked,", "Save fewer rows, or a smaller type.")
        groups = options.groups or ("groups" if "groups" in archive else None)
        names = {"X": "X", "y": options.target or "y", "groups": groups, "ID": options.id_column}
        arrays = {role: _array(archive, name) for role, name in names.items() if name is not None}
    dataset = make_dataset(
        arrays["X"], arrays["y"], task=options.task, groups=arrays.get("groups"), name=path.name
    )
    if "ID" in arrays:
        if arrays["ID"].shape != (len(dataset),):
            raise GenboundError("The array named by --id-column must have one value for each row.")
        dataset = replace(dataset, index=pd.Index(arrays["ID"], name=options.id_column))
    read = ", ".join(f"{role} ({array.dtype}, {array.shape})" for role, array in arrays.items())
    return replace(dataset, notes=(f"Read as arrays: {read}.",))


def _array(archive: Any, name: str) -> NDArray[Any]:
    if name not in archive:
        raise GenboundError(
            f"The NPZ file has no array {quoted(name)}, only {listing(archive, 20)}."
            f"{suggestion(name, archive)} Save it with numpy.savez(path, X=X, y=y)."
        )
    try:
        return np.asarray(archive[name])
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise GenboundError(
            f"Cannot read the array {quoted(name)}: {error}. Save it again, as numbers or as text "
            "with astype(str). Pickled objects are not loaded, since they can run code."
        ) from error
